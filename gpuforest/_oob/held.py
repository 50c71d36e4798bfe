"""What a quantile forest holds of its training rows: their targets, weights and leaves."""

import threading
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any

import numpy as np

from gpuforest._backends.protocol import Backend
from gpuforest._backends.protocol.quantiles import PLACE_BITS, Members, Reached
from gpuforest._fit.bagging import Bagging, Bags
from gpuforest._fit.tree_inputs import TOTAL_BITS
from gpuforest._fit.weights import fixed_point
from gpuforest._oob.intervals import Calibration

MAX_HELD_ROWS = 2**PLACE_BITS - 1
BATCH_CELLS = 2**25  # trees times rows, whose bags are drawn at a time


@dataclass(frozen=True, eq=False)
class HeldFit:
    """The rows of positive weight of one fit, in some of its trees. On the host."""

    targets: np.ndarray  # float64 (n_rows,)
    weights: np.ndarray | None  # float64 (n_rows,) that a draw carries; None if they are equal
    leaves: np.ndarray  # int32 (n_rows, n_trees), whether or not the row is in the tree's bag
    bagging: Bagging
    keys: np.ndarray  # uint64 (n_trees,)

    def batches(self) -> Iterator[slice]:
        size = min(max(BATCH_CELLS // len(self.targets), 1), 2**15)
        return (slice(first, first + size) for first in range(0, len(self.keys), size))


class HeldRows:
    """One HeldFit for each run of trees that were fitted together. Threads may share it."""

    def __init__(self, fits: tuple[HeldFit, ...]) -> None:
        check_held_rows(sum(len(fit.targets) for fit in fits))
        self.fits = fits
        self.calibrations: dict[float, Calibration] = {}  # of intervals, by their coverage
        self.thinned: Any = None  # the fitted record of the trees that intervals use
        self._lock = threading.Lock()
        self._listed: tuple[str, Members] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return HeldRows, (self.fits,)

    def followed_by(self, later: "HeldRows") -> "HeldRows":
        return HeldRows(self.fits + later.fits)

    def take(self, trees: np.ndarray) -> "HeldRows":
        owners = [(fit, tree) for fit in self.fits for tree in range(len(fit.keys))]
        fits = []
        for fit, run in groupby((owners[tree] for tree in trees), lambda owner: owner[0]):
            chosen = [tree for _, tree in run]
            fits.append(replace(fit, leaves=fit.leaves.take(chosen, axis=1), keys=fit.keys[chosen]))
        return HeldRows(tuple(fits))

    def members(self, backend: Backend, n_leaves: np.ndarray) -> Members:
        """The rows in each leaf, given each tree's number of leaves. The last result is kept."""
        with self._lock:
            if self._listed is None or self._listed[0] != backend.name:
                self._listed = None  # frees the old one first
                members = self._list_members(backend, n_leaves)
                backend.synchronize()  # other threads may read them from streams of their own
                self._listed = backend.name, members
            return self._listed[1]

    def out_of_bag_leaves(self, backend: Backend, rows: np.ndarray) -> np.ndarray:
        """The leaves of some rows that all fits share, with -1 where a tree drew the row."""
        parts = []
        for fit in self.fits:
            with backend.activate():
                bags, leaves = Bags(backend, fit.bagging), fit.leaves[rows]
                for trees in fit.batches():
                    counts = bags.draw_seen(fit.keys[trees])
                    is_seen = True if counts is None else backend.to_host(counts)[:, rows].T > 0
                    np.copyto(leaves[:, trees], -1, where=is_seen)
            parts.append(leaves)
        return np.hstack(parts)

    def _list_members(self, backend: Backend, n_leaves: np.ndarray) -> Members:
        targets = np.concatenate([fit.targets for fit in self.fits])
        order = targets.argsort()  # no result depends on the order of equal targets
        places = np.empty(len(order), np.int32)
        places[order] = np.arange(len(order), dtype=np.int32)
        entries, ends, n_entries = [], [backend.asarray(np.zeros(1, np.int64))], 0
        first_leaves = n_leaves.cumsum() - n_leaves
        for fit in self.fits:
            own, places = np.split(places, [len(fit.targets)])
            sizes, n_leaves = np.split(n_leaves, [len(fit.keys)])
            weights = None
            if fit.weights is not None:
                by_place = np.ones(len(order), np.int64)
                by_place[own] = np.ceil(fit.weights * fixed_point(fit.weights, TOTAL_BITS))
                weights = backend.asarray(by_place)
            rows = Reached(backend.asarray(fit.leaves), backend.asarray(own), weights)
            bags = Bags(backend, fit.bagging)
            for trees in fit.batches():
                if (counts := bags.draw(keys := fit.keys[trees])) is None:
                    counts = backend.asarray(np.ones((len(keys), len(own)), np.uint8))
                listed = backend.list_members(rows, trees.start, counts, sizes[trees], n_entries)
                entries.append(listed[0])
                ends.append(listed[1])
                n_entries += len(listed[0])
        return Members(
            backend.concatenate(entries),
            backend.concatenate(ends),
            backend.asarray(first_leaves),
            backend.asarray(targets[order]),
        )


def check_held_rows(n_rows: int) -> None:
    if n_rows > MAX_HELD_ROWS:
        raise ValueError(
            f"A quantile forest would hold {n_rows:,} rows, and the limit is {MAX_HELD_ROWS:,}."
        )
