"""SMOTE: new rows on the segments between a class's rows and their neighbours."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import numpy as np

from gpuforest._backends.protocol import Interpolations
from gpuforest._core.random import hash64
from gpuforest._core.seeds import RandomState
from gpuforest._core.warn import warn_caller
from gpuforest._model.trees import Array
from gpuforest.sampling._base import BaseSampler, check_flag
from gpuforest.sampling._donors import donated_shares, pick_donors
from gpuforest.sampling._input import Input, read_for_interpolation
from gpuforest.sampling._metric import Space, make_space
from gpuforest.sampling._neighbors import check_neighbor_count
from gpuforest.sampling._plan import Plan, Problem, SyntheticRows, stream
from gpuforest.sampling._strategy import Strategy

ROWS_PER_QUERY = 4  # a class with more for each new row searches only from the rows that are picked
HASH_BLOCK = 2**14  # hashes that stay in the cache


@dataclass(frozen=True, eq=False)
class Demand:
    """A class that gets new rows."""

    problem: Problem
    number: int
    members: np.ndarray  # its rows in the table
    n_new: int
    space: Space  # of the members
    table_space: Callable[[], Space]  # of all rows; made when a class first asks

    @property
    def label(self) -> Any:
        return self.problem.labels[self.number]


class SMOTE(BaseSampler):
    """Enlarge rare classes with rows that lie between a real row and one of its neighbours.

    Unlike imbalanced-learn's, it takes categories, dates, NaN and GPU arrays, rounds integers
    instead of truncating them, and lowers `k_neighbors` for a class that is too small. Resample
    training rows only: a score on resampled rows, out-of-bag ones included, is far too high.

    Parameters
    ----------
    sampling_strategy : str, float, dict or callable, default="auto"
        "minority", "not minority", "not majority" (or "auto") and "all" name the classes to bring
        up to the largest. With two classes, a float is the wanted ratio of minority to majority.
        A dict, or a function of `y` that returns one, gives classes their numbers of rows.
    target_share : float, default=None
        Instead, enlarge the smallest class until it has at least this share of all rows.
    k_neighbors : int, default=5
        A row is interpolated with one of this many nearest rows of its class. At most 1,024.
    categorical_features : "from_dtype", None, or names, positions or a mask, default="from_dtype"
        As in the forests. A new row takes its levels from the nearer of its two parents, or from
        any row of `X` where a column has so many levels that the class holds them by chance.
    scale : bool, default=False
        Whether to standardise the columns, within the class, for the distances.
    random_state : int, RandomState, Generator or None, default=None
        An integer gives the same rows on every device.
    device : {"auto", "cpu", "cuda", "cuda:N"}, default="auto"
        Where neighbours are found and rows are interpolated.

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
        categorical_features: Any = "from_dtype",
        scale: bool = False,
        random_state: RandomState = None,
        device: str = "auto",
    ) -> None:
        self.sampling_strategy = sampling_strategy
        self.target_share = target_share
        self.k_neighbors = k_neighbors
        self.categorical_features = categorical_features
        self.scale = scale
        self.random_state = random_state
        self.device = device

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_neighbor_count("k_neighbors", self.k_neighbors)
        check_flag("scale", self.scale)

    def _read(self, X: Any) -> Input:
        return read_for_interpolation(X, self.categorical_features, self.device)

    def _plan(self, problem: Problem, totals: Mapping[Any, int], seed: int) -> Plan:
        space_of = partial(
            make_space,
            problem.backend,
            is_categorical=problem.is_categorical,
            scale=self.scale or problem.scale,
        )
        table_space = cache(lambda: space_of(problem.table))
        synthetic_rows = []
        for number, members, n_new in problem.changes(totals):
            rows = problem.take(members)
            shares = donated_shares(problem, members, rows)
            space = space_of(rows, ignored=[column for column in shares if shares[column] == 1])
            demand = Demand(problem, number, members, n_new, space, table_space)
            # Each class has its own stream, so its rows do not depend on what the others get.
            key = stream(seed, number)
            synthetic = self._synthesize(demand, key, rows)
            donors = pick_donors(problem, synthetic, shares, stream(key, 1))
            synthetic_rows.append(replace(synthetic, donors=donors))
        only_copies = bool(synthetic_rows) and not any(
            synthetic.donors for synthetic in synthetic_rows
        )
        if only_copies and problem.is_categorical is not None and problem.is_categorical.all():
            warn_caller(
                f"Every column is categorical, so {type(self).__name__} cannot interpolate and "
                "its new rows are copies. RandomOverSampler makes copies without a search.",
            )
        return Plan(synthetic_rows=synthetic_rows)

    @property
    def _k(self) -> int:
        """The neighbours that were asked for."""
        return self.k_neighbors

    def _synthesize(self, demand: Demand, key: np.uint64, rows: Array) -> SyntheticRows:
        """`rows` are the class's, on the device."""
        return SyntheticRows(demand.number, demand.members, self._pair(demand, key), rows)

    def _choose_starts(self, demand: Demand, key: np.uint64) -> np.ndarray | None:
        """Each new row's first parent, as a place among the members; None to pick them evenly."""
        return None

    def _pair(self, demand: Demand, key: np.uint64) -> Interpolations:
        backend, (points, metric) = demand.problem.backend, demand.space
        k = self._usable_neighbors(demand)
        starts = self._choose_starts(demand, stream(key, 0))
        neighbors = None
        if demand.n_new * ROWS_PER_QUERY >= len(points):
            _, neighbors = backend.find_neighbors(points, None, k, metric)
        # The pairs are picked while a GPU is still searching.
        pairs, steps = pick_pairs(key, len(points) * k if starts is None else k, demand.n_new)
        if starts is not None:
            pairs += starts * k
        firsts = backend.asarray(pairs // k)
        if neighbors is not None:
            seconds = backend.take(neighbors.reshape(-1), backend.asarray(pairs))
        else:  # these queries may find themselves, and then count on by one
            _, found = backend.find_neighbors(points, backend.take(points, firsts), k + 1, metric)
            found, rows = backend.to_host(found), np.arange(len(pairs))
            has_passed = (found == (pairs // k)[:, None]).cumsum(axis=1)[rows, pairs % k]
            seconds = backend.asarray(found[rows, pairs % k + has_passed])
        return Interpolations(firsts, seconds, backend.asarray(steps))

    def _usable_neighbors(self, demand: Demand) -> int:
        n_others = len(demand.members) - 1
        if n_others == 0:
            raise ValueError(
                f"Class {demand.label!r} has one row, and SMOTE needs two to make a row between "
                "them. Drop the class, or leave it out with sampling_strategy."
            )
        if n_others < self._k:
            warn_caller(
                f"Class {demand.label!r} has only {n_others + 1} rows, "
                f"so its k_neighbors is now {n_others}.",
            )
        return min(int(self._k), n_others)


def pick_pairs(key: np.uint64, n_pairs: int, n_new: int) -> tuple[np.ndarray, np.ndarray]:
    """New row i takes the pair `hash64(key, i) % n_pairs`, and the top 32 bits as its step."""
    pairs, steps = np.empty(n_new, np.int64), np.empty(n_new, np.uint32)
    for start in range(0, n_new, HASH_BLOCK):
        stop = min(start + HASH_BLOCK, n_new)
        hashes = hash64(key, np.arange(start, stop, dtype=np.uint64))
        pairs[start:stop] = hashes - hashes // n_pairs * n_pairs  # faster than NumPy's %
        steps[start:stop] = hashes >> 32
    return pairs, steps
