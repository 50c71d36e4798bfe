"""SMOTE from the middle of each of a class's clusters."""

from numbers import Integral
from typing import Any

import numpy as np

from gpuforest._backends.moments import fixed_point_steps
from gpuforest._backends.protocol import Backend
from gpuforest._core.seeds import RandomState
from gpuforest.sampling._metric import Space
from gpuforest.sampling._neighbors import check_neighbor_count
from gpuforest.sampling._plan import pick_distinct, pick_from, stream
from gpuforest.sampling._smote import SMOTE, Demand
from gpuforest.sampling._strategy import Strategy

SAMPLE_ROWS = 512  # for each cluster; more would hardly move a centre
MAX_ROUNDS = 30


class ClusterSMOTE(SMOTE):
    """SMOTE from the rows nearest the centres of a class's clusters, so that strays breed nothing.

    k-means runs on the class alone, so this is not imbalanced-learn's `KMeansSMOTE`. A cluster
    with at most half the rows of the average one counts as strays.

    Parameters
    ----------
    n_clusters : int, default=5
        A small class gets fewer: at most one for every `k_neighbors + 1` rows.
    n_core : int, default=None
        New rows start from this many rows of each cluster, those nearest its centre. By default
        it is half the cluster.

    The other parameters and the attributes are those of `SMOTE`.
    """

    def __init__(
        self,
        *,
        sampling_strategy: Strategy = "auto",
        target_share: float | None = None,
        k_neighbors: int = 5,
        n_clusters: int = 5,
        n_core: int | None = None,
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
        self.n_clusters = n_clusters
        self.n_core = n_core

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_neighbor_count("n_clusters", self.n_clusters)
        n_core = 1 if self.n_core is None else self.n_core
        if isinstance(n_core, bool) or not isinstance(n_core, Integral) or n_core < 1:
            raise ValueError(f"n_core must be None or a positive integer, not {n_core!r}.")

    def _choose_starts(self, demand: Demand, key: np.uint64) -> np.ndarray | None:
        backend, n_rows = demand.problem.backend, len(demand.members)
        n_clusters = min(int(self.n_clusters), max(n_rows // (int(self.k_neighbors) + 1), 1))
        centres = find_centres(backend, demand.space, n_clusters, stream(key, 0))
        distances, clusters = _assign(backend, demand.space, centres)
        sizes = np.bincount(clusters, minlength=n_clusters)
        quotas = (sizes + 1) // 2 if self.n_core is None else min(int(self.n_core), n_rows)
        quotas = np.where(2 * n_clusters * sizes > n_rows, quotas, 0)
        order = np.lexsort((distances, clusters))
        ranks = np.arange(n_rows) - (np.cumsum(sizes) - sizes).repeat(sizes)
        return pick_from(stream(key, 1), order[ranks < quotas.repeat(sizes)], demand.n_new)


def find_centres(backend: Backend, space: Space, n_clusters: int, key: np.uint64) -> np.ndarray:
    """Lloyd's k-means on a sample of the points. The sums are integers, so they are exact.

    It starts from random rows, since k-means++ seeks out strays.
    """
    n_rows = len(space.points)
    chosen = pick_distinct(stream(key, 0), n_rows, min(n_rows, SAMPLE_ROWS * n_clusters))
    sample = Space(backend.take(space.points, backend.asarray(chosen)), space.metric)
    values = backend.to_host(sample.points).astype(np.float64)
    np.copyto(values, space.metric.fills, where=np.isnan(values))
    lows, highs = values.min(axis=0), values.max(axis=0)
    steps = fixed_point_steps(lows, highs)
    fixed = ((values - lows) / steps).astype(np.int64)

    centres = values[pick_distinct(stream(key, 1), len(values), n_clusters)]
    previous = np.full(len(values), -1)
    for _ in range(MAX_ROUNDS):
        _, clusters = _assign(backend, sample, centres)
        if (clusters == previous).all():
            break
        used, sizes = np.unique(clusters, return_counts=True)  # an empty cluster keeps its centre
        sums = np.add.reduceat(fixed[np.argsort(clusters)], np.cumsum(sizes) - sizes)
        centres[used], previous = lows + sums / sizes[:, None] * steps, clusters
    return centres


def _assign(backend: Backend, space: Space, centres: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each point's distance to the nearest centre, and which that is; on the host."""
    found = backend.find_neighbors(backend.asarray(centres), space.points, 1, space.metric)
    return backend.to_host(found[0])[:, 0], backend.to_host(found[1])[:, 0]
