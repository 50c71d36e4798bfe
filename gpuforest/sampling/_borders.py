"""Kinds of SMOTE that start new rows where a class meets the others."""

from typing import Any

import numpy as np

from gpuforest._backends.protocol import Interpolations
from gpuforest._core.seeds import RandomState
from gpuforest._core.warn import warn_caller
from gpuforest._model.trees import Array
from gpuforest.sampling._neighbors import check_neighbor_count
from gpuforest.sampling._plan import SyntheticRows, hashes_of, pick_from, stream
from gpuforest.sampling._smote import SMOTE, Demand, pick_pairs
from gpuforest.sampling._strategy import Strategy


class BorderlineSMOTE(SMOTE):
    """SMOTE from the rows in danger: half or more of their neighbours, but not all, are strangers.

    Where imbalanced-learn's would add nothing, as no row is in danger, this warns and starts from
    all rows.

    Parameters
    ----------
    m_neighbors : int, default=10
        How many nearest rows of all classes judge a row. At most 1,023.
    kind : {"borderline-1", "borderline-2"}, default="borderline-1"
        With "borderline-2", the second parent is a near row of any class, and a new row goes less
        than half of the way to a stranger.

    The other parameters and the attributes are those of `SMOTE`.
    """

    def __init__(
        self,
        *,
        sampling_strategy: Strategy = "auto",
        target_share: float | None = None,
        k_neighbors: int = 5,
        m_neighbors: int = 10,
        kind: str = "borderline-1",
        categorical_features: Any = "from_dtype",
        scale: bool = False,
        random_state: RandomState = None,
        device: str = "auto",
    ) -> None:
        super().__init__(
            sampling_strategy=sampling_strategy,
            target_share=target_share,
            k_neighbors=k_neighbors,
            categorical_features=categorical_features,
            scale=scale,
            random_state=random_state,
            device=device,
        )
        self.m_neighbors = m_neighbors
        self.kind = kind

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_neighbor_count("m_neighbors", self.m_neighbors, n_spare=1)
        if self.kind not in ("borderline-1", "borderline-2"):
            raise ValueError(f'kind must be "borderline-1" or "borderline-2", not {self.kind!r}.')
        if self.kind == "borderline-2":
            check_neighbor_count("k_neighbors", self.k_neighbors, n_spare=1)

    def _synthesize(self, demand: Demand, key: np.uint64, rows: Array) -> SyntheticRows:
        if self.kind == "borderline-1":
            return super()._synthesize(demand, key, rows)
        problem, members, k = demand.problem, demand.members, self._usable_neighbors(demand)
        starts = self._choose_starts(demand, stream(key, 0))
        if starts is None:
            starts = pick_from(stream(key, 0), np.arange(len(members)), demand.n_new)
        used, places = np.unique(starts, return_inverse=True)
        ranks, steps = pick_pairs(key, k, demand.n_new)
        ends = _nearest_rows(demand, members[used], k)[places, ranks]
        is_stranger = problem.codes[ends] != demand.number
        shortened = steps * (hashes_of(stream(key, 2), demand.n_new) >> 32) >> 33
        steps = np.where(is_stranger, shortened, steps).astype(np.uint32)
        strangers, places = np.unique(ends[is_stranger], return_inverse=True)
        seconds = np.searchsorted(members, ends)
        seconds[is_stranger] = len(members) + places
        parents = Interpolations(*map(problem.backend.asarray, (starts, seconds, steps)))
        return SyntheticRows(demand.number, np.concatenate([members, strangers]), parents)

    def _choose_starts(self, demand: Demand, key: np.uint64) -> np.ndarray | None:
        is_stranger = _find_strangers(demand, int(self.m_neighbors))
        counts, m = is_stranger.sum(axis=1), is_stranger.shape[1]
        in_danger = np.flatnonzero((2 * counts >= m) & (counts < m))
        if not len(in_danger):
            _warn_of_no_border(demand, "is in danger")
            return None
        return pick_from(key, in_danger, demand.n_new)


class ADASYN(SMOTE):
    """SMOTE in which a row starts new rows in proportion to the strangers among its neighbours.

    Unlike imbalanced-learn's, it makes exactly the rows asked for, and if no row has a stranger
    nearby it warns and starts from all rows.

    Parameters
    ----------
    n_neighbors : int or None, default=None
        imbalanced-learn's name for `k_neighbors`. Set one of the two, to at most 1,023.

    The other parameters and the attributes are those of `SMOTE`.
    """

    def __init__(
        self,
        *,
        sampling_strategy: Strategy = "auto",
        target_share: float | None = None,
        k_neighbors: int = 5,
        n_neighbors: int | None = None,
        categorical_features: Any = "from_dtype",
        scale: bool = False,
        random_state: RandomState = None,
        device: str = "auto",
    ) -> None:
        super().__init__(
            sampling_strategy=sampling_strategy,
            target_share=target_share,
            k_neighbors=k_neighbors,
            categorical_features=categorical_features,
            scale=scale,
            random_state=random_state,
            device=device,
        )
        self.n_neighbors = n_neighbors

    @property
    def _k(self) -> int:
        return self.k_neighbors if self.n_neighbors is None else self.n_neighbors

    def _check_parameters(self) -> None:
        name = "k_neighbors" if self.n_neighbors is None else "n_neighbors"
        check_neighbor_count(name, self._k, n_spare=1)
        super()._check_parameters()
        if self.k_neighbors not in (5, self._k):
            raise ValueError("n_neighbors is another name for k_neighbors. Set only one of them.")

    def _choose_starts(self, demand: Demand, key: np.uint64) -> np.ndarray | None:
        weights = _find_strangers(demand, int(self._k)).sum(axis=1)
        if not weights.any():
            _warn_of_no_border(demand, "has a neighbour of another class")
            weights += 1
        # Rounding the running totals rounds each row's share up or down, and keeps their sum.
        total = int(weights.sum())
        ends = (np.cumsum(weights) * demand.n_new + int(key) % total) // total
        return np.repeat(np.arange(len(weights)), np.diff(ends, prepend=0))


def _find_strangers(demand: Demand, k: int) -> np.ndarray:
    """Which of each member's nearest rows in the whole table are of another class: (n, k) bool."""
    codes = demand.problem.codes
    return codes[_nearest_rows(demand, demand.members, min(k, len(codes) - 1))] != demand.number


def _nearest_rows(demand: Demand, rows: np.ndarray, k: int) -> np.ndarray:
    """For each of these rows, the nearest others in the whole table: (n, k), on the host."""
    backend = demand.problem.backend
    points, metric = demand.table_space()
    queries = backend.take(points, backend.asarray(rows))
    found = backend.to_host(backend.find_neighbors(points, queries, k + 1, metric)[1])
    is_self = found == rows[:, None]
    is_self[:, -1] |= ~is_self.any(axis=1)  # equal rows that come first can crowd a row out
    return found[~is_self].astype(np.int64).reshape(-1, k)


def _warn_of_no_border(demand: Demand, what: str) -> None:
    warn_caller(
        f"No row of class {demand.label!r} {what}, so its new rows are spread evenly.",
    )
