"""Bring each bag to the balance of classes that a sampler asks for.

See docs/internals/specification.md.
"""

from dataclasses import dataclass

import numpy as np

from gpuforest._backends.protocol import Backend, BagRule
from gpuforest._core.random import Stream, stream_keys
from gpuforest._model.trees import Array

MAX_SYNTHETIC_DRAWS = 30  # of one row; the histograms' 32-bit cells rely on fewer than 32
USUAL_SYNTHETIC_DRAWS = 8  # the most that is planned for, which leaves room for unlucky bags


@dataclass(frozen=True, eq=False)
class Balance:
    """What a sampler asks of a table. The sizes are on the host."""

    sizes: np.ndarray  # int64 (n_classes,) the real rows
    targets: np.ndarray  # int64 (n_classes,) the rows that it would leave
    seed: np.uint64  # the sampler's own
    labels: Array  # uint16: the real rows' classes, then the synthetic ones'
    parents: Array | None = None  # int32 (2, n_synthetic) for an over-sampler
    rates: np.ndarray | None = None  # float64 (n_classes,) the draws that weights leave a row

    def thin(self, backend: Backend, keys: np.ndarray, counts: Array | None) -> Array:
        """The bags with fewer draws of the classes that shrink."""
        keys = stream_keys(keys, Stream.BALANCE) ^ self.seed
        drawn = np.broadcast_to(self._count(backend, counts), (len(keys), len(self.sizes)))
        shares = np.minimum(self._wanted(drawn) / np.maximum(drawn, 1), 1)
        shares[:, self.targets == self.sizes] = 1
        thinned = backend.thin_bags(keys, counts, self.labels, _as_rates(shares))
        is_empty = ~self._count(backend, thinned).any(axis=1)
        if not is_empty.any():
            return thinned
        shares[is_empty] = 1
        return backend.thin_bags(keys, counts, self.labels, _as_rates(shares))

    def extend(self, backend: Backend, keys: np.ndarray, counts: Array) -> Array:
        """The bags, followed by draws of the synthetic rows that have both parents in them."""
        keys = stream_keys(keys, Stream.BALANCE) ^ self.seed
        drawn = self._count(backend, counts)

        def draw(means: np.ndarray) -> Array:
            return backend.extend_bags(keys, counts, self.labels, self.parents, _as_rates(means))

        n_usable = self._count(backend, draw(np.ones(drawn.shape))) - drawn
        means = (self._wanted(drawn) - drawn) / np.maximum(n_usable, 1)
        return draw(means.clip(0, MAX_SYNTHETIC_DRAWS))

    def _count(self, backend: Backend, counts: Array | None) -> np.ndarray:
        labels = self.labels if counts is None else self.labels[: counts.shape[1]]
        return backend.sum_classes(labels, None, len(self.sizes), counts, 1.0)

    def _wanted(self, drawn: np.ndarray) -> np.ndarray:
        """The targets, scaled as each bag scales the classes that stay; if it has none, all."""
        anchors = np.tile(self.targets == self.sizes, (len(drawn), 1))
        anchors[~(drawn * anchors).any(axis=1)] = True
        rates = 1 if self.rates is None else self.rates
        # A running sum has one order on every machine.
        expected = (self.sizes * rates * anchors).cumsum(axis=1)[:, -1]
        scales = (drawn * anchors).sum(axis=1) / expected
        return np.asarray(scales[:, None] * self.targets * rates)


def count_synthetic_rows(n_new: np.ndarray, rule: BagRule | None) -> np.ndarray:
    """How many rows to make for classes that lack `n_new`, given that a bag can use only some.

    A bag then finds about as many as it would hold if they had been real rows.
    """
    if rule is None:
        return n_new
    draws = rule.n_draws / rule.n_units
    held = min(draws / (1 + draws / 2), 1) if rule.replace else draws  # near 1 - exp(-draws)
    factor = max(min(1 / held, 2), draws / (held * held * USUAL_SYNTHETIC_DRAWS))
    return np.asarray(np.ceil(n_new * factor), np.int64)


def _as_rates(means: np.ndarray) -> np.ndarray:
    return np.asarray(means * 2**32, np.uint64)
