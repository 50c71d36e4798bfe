"""From a user's `random_state` to the seed of the counter-based generator."""

from numbers import Integral

import numpy as np
from sklearn.utils import check_random_state

RandomState = int | np.random.RandomState | np.random.Generator | None


def check_seed(random_state: object) -> None:
    """Refuse what `resolve_seed` cannot take. This leaves a generator as it is."""
    is_seed = isinstance(random_state, Integral) and 0 <= int(random_state) < 2**64
    if not is_seed and not isinstance(
        random_state, np.random.RandomState | np.random.Generator | None
    ):
        raise ValueError(
            "random_state must be None, an integer from 0 to 2**64 - 1, or a NumPy RandomState or "
            f"Generator, not {random_state!r}."
        )


def resolve_seed(random_state: object) -> int:
    """A seed in [0, 2**64). A generator gives one number, and None means NumPy's global one."""
    check_seed(random_state)
    if isinstance(random_state, Integral):
        return int(random_state)
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(2**64, dtype=np.uint64))
    return int(check_random_state(random_state).randint(2**64, dtype=np.uint64))
