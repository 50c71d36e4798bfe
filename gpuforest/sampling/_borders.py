"""Kinds of SMOTE that start new rows where a class meets the others."""

from typing import Any

import numpy as np

from gpuforest._core.seeds import RandomState
from gpuforest._core.warn import warn_caller
from gpuforest.sampling._neighbors import check_neighbor_count
from gpuforest.sampling._plan import pick_from
from gpuforest.sampling._smote import SMOTE, Demand
from gpuforest.sampling._strategy import Strategy


class BorderlineSMOTE(SMOTE):
    """SMOTE from the rows in danger: half or more of their neighbours, but not all, are strangers.

    This is imbalanced-learn's "borderline-1". Where that would add nothing, as no row is in
    danger, this warns and starts from all rows.

    Parameters
    ----------
    m_neighbors : int, default=10
        How many nearest rows of all classes judge a row. At most 1,023.

    The other parameters and the attributes are those of `SMOTE`.
    """

    def __init__(
        self,
        *,
        sampling_strategy: Strategy = "auto",
        target_share: float | None = None,
        k_neighbors: int = 5,
        m_neighbors: int = 10,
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

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_neighbor_count("m_neighbors", self.m_neighbors, n_spare=1)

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
    nearby it warns and starts from all rows. `k_neighbors`, at most 1,023, is its `n_neighbors`.
    The parameters and the attributes are those of `SMOTE`.
    """

    def _check_parameters(self) -> None:
        check_neighbor_count("k_neighbors", self.k_neighbors, n_spare=1)
        super()._check_parameters()

    def _choose_starts(self, demand: Demand, key: np.uint64) -> np.ndarray | None:
        weights = _find_strangers(demand, int(self.k_neighbors)).sum(axis=1)
        if not weights.any():
            _warn_of_no_border(demand, "has a neighbour of another class")
            weights += 1
        # Rounding the running totals rounds each row's share up or down, and keeps their sum.
        total = int(weights.sum())
        ends = (np.cumsum(weights) * demand.n_new + int(key) % total) // total
        return np.repeat(np.arange(len(weights)), np.diff(ends, prepend=0))


def _find_strangers(demand: Demand, k: int) -> np.ndarray:
    """Which of each member's nearest rows in the whole table are of another class: (n, k) bool."""
    backend, codes, members = demand.problem.backend, demand.problem.codes, demand.members
    k = min(k, len(codes) - 1)
    points, metric = demand.table_space()
    queries = backend.take(points, backend.asarray(members))
    found = backend.to_host(backend.find_neighbors(points, queries, k + 1, metric)[1])
    is_self = found == members[:, None]
    is_self[:, -1] |= ~is_self.any(axis=1)  # equal rows that come first can crowd a row out
    return np.not_equal(codes[found[~is_self]], demand.number).reshape(-1, k)


def _warn_of_no_border(demand: Demand, what: str) -> None:
    warn_caller(
        f"No row of class {demand.label!r} {what}, so its new rows are spread evenly.",
    )
