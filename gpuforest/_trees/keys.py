"""The keys of the choices that a tree makes before it grows. See docs/plans.md."""

from enum import IntEnum

import numpy as np

from gpuforest._core.random import hash64


class Stream(IntEnum):
    """A choice that a tree makes once, apart from its bag."""

    SUBSPACE = 0
    CLASS = 1
    LEVELS = 2
    BALANCE = 3
    REDRAW = 4


def stream_keys(keys: np.ndarray, stream: Stream) -> np.ndarray:
    """Each tree's uint64 key for one choice."""
    return hash64(~keys, np.array([stream], np.uint64))
