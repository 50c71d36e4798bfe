"""SMOTE: new rows on the segments between a class's rows and their neighbours."""

import warnings

import numpy as np

from gpuforest._backends.cpu.random import hash64
from gpuforest._backends.protocol import Backend, Blends
from gpuforest._seeds import RandomState
from gpuforest._trees.nodes import Array
from gpuforest.sampling._base import BaseOverSampler, Demand
from gpuforest.sampling._metric import choose_metric, shift_wide_integers
from gpuforest.sampling._neighbors import check_neighbor_count
from gpuforest.sampling._strategy import Strategy

DRAW_BLOCK = 2**14  # hashes that stay in the cache


class SMOTE(BaseOverSampler):
    """Enlarge rare classes with rows that lie between a real row and one of its neighbours.

    Unlike imbalanced-learn's, it takes NaN and GPU arrays, rounds integers instead of truncating
    them, and lowers `k_neighbors` for a class that is too small. Resample training rows only: a
    score on resampled rows, out-of-bag ones included, is far too high.

    Parameters
    ----------
    sampling_strategy : str, float, dict or callable, default="auto"
        "minority", "not minority", "not majority" (or "auto") and "all" name the classes to bring
        up to the largest. With two classes, a float is the wanted ratio of minority to majority.
        A dict, or a function of `y` that returns one, gives classes their numbers of rows.
    target_share : float, default=None
        Instead, enlarge the smallest class until it has at least this share of all rows.
    k_neighbors : int, default=5
        A row is blended with one of this many nearest rows of its class. At most 1,024.
    scale : bool, default=False
        Whether to standardise the columns, within the class, for the distances.
    random_state : int, RandomState, Generator or None, default=None
        An integer gives the same rows on every device.
    device : {"auto", "cpu", "cuda", "cuda:N"}, default="auto"
        Where neighbours are found and rows are blended.

    Attributes
    ----------
    sampling_strategy_ : dict
        The number of new rows for each class that the strategy aims at.
    n_features_in_ : int
    feature_names_in_ : ndarray of str
        Only if `X` has column names that are strings.
    """

    def __init__(
        self,
        *,
        sampling_strategy: Strategy = "auto",
        target_share: float | None = None,
        k_neighbors: int = 5,
        scale: bool = False,
        random_state: RandomState = None,
        device: str = "auto",
    ) -> None:
        self.sampling_strategy = sampling_strategy
        self.target_share = target_share
        self.k_neighbors = k_neighbors
        self.scale = scale
        self.random_state = random_state
        self.device = device

    def _check_parameters(self) -> None:
        check_neighbor_count("k_neighbors", self.k_neighbors)
        if not isinstance(self.scale, bool | np.bool_):
            raise ValueError(f"scale must be True or False, not {self.scale!r}.")

    def _plan(self, backend: Backend, rows: Array, demand: Demand, key: np.uint64) -> Blends:
        k = self._usable_neighbors(demand)
        rows, _ = shift_wide_integers(backend, rows)
        metric = choose_metric(backend, rows, scale=self.scale)
        _, neighbors = backend.find_neighbors(rows, None, k, metric)
        pairs, steps = _draw(key, len(rows) * k, demand.n_new)  # while a GPU is still searching
        return Blends(
            firsts=backend.asarray(pairs // k),
            seconds=backend.take(neighbors.reshape(-1), backend.asarray(pairs)),
            steps=backend.asarray(steps),
        )

    def _usable_neighbors(self, demand: Demand) -> int:
        n_others = len(demand.members) - 1
        if n_others == 0:
            raise ValueError(
                f"Class {demand.label!r} has one row, and SMOTE needs two to make a row between "
                "them. Drop the class, or leave it out with sampling_strategy."
            )
        if n_others < self.k_neighbors:
            warnings.warn(
                f"Class {demand.label!r} has only {n_others + 1} rows, "
                f"so its k_neighbors is now {n_others}.",
                stacklevel=6,
            )
        return min(int(self.k_neighbors), n_others)


def _draw(key: np.uint64, n_pairs: int, n_new: int) -> tuple[np.ndarray, np.ndarray]:
    """New row i takes the pair `hash64(key, i) % n_pairs`, and the top 32 bits as its step."""
    pairs, steps = np.empty(n_new, np.int64), np.empty(n_new, np.uint32)
    for start in range(0, n_new, DRAW_BLOCK):
        stop = min(start + DRAW_BLOCK, n_new)
        draws = hash64(key, np.arange(start, stop, dtype=np.uint64))
        pairs[start:stop] = draws - draws // n_pairs * n_pairs  # faster than NumPy's %
        steps[start:stop] = draws >> 32
    return pairs, steps
