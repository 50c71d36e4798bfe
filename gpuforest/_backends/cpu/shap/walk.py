"""SHAP values in NumPy, a depth at a time. The twin of `kernels/shap/walk.cu`.

The names are those of `_backends/shap.py`. The walk's arrays are (nodes, rows, points).
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import pairwise

import numpy as np
from scipy.sparse import csc_array

from gpuforest._backends.cpu.shap.paths import Paths, find_cases, trace_paths
from gpuforest._backends.protocol import InfiniteValueError
from gpuforest._backends.protocol.shap import Readout
from gpuforest._backends.shap import (
    count_points,
    explained_columns,
    quadrature,
    read_leaves,
)
from gpuforest._core.threads import map_threads, stop_if_abandoned
from gpuforest._model.trees import Trees, group_trees, take_trees

GROUP_LEAVES = 2**12  # small trees are walked together
FEW_ROWS = 6  # share no tables, and need larger groups to make up for the cost of a NumPy call
FEW_ROWS_LEAVES = 2**15
GROUP_CELLS = 2**20  # of the leaves' table in a larger group
BLOCK_CELLS = 2**19  # means times rows times points in one walk, which should stay in the cache
BLOCK_ROWS = 32  # fewer are slower still, so a block of large trees may grow to
MOST_BLOCK_CELLS = 2**22
CASE_CELLS = 2**21  # splits times rows whose cases are found at once
CHUNK_PAIRS = 2**25  # leaves times rows in a thread's part of a chunk
LEAST_CHUNK_ROWS = 128  # a chunk sets up each tree anew, which costs as much as several rows
CHUNK_CELLS = 2**22  # of a chunk's result

# From the last depth to the first, each mean's `chance`, and its `slope * doubt**2 * reach`.
Steps = Iterator[tuple[np.ndarray, np.ndarray]]


@dataclass(frozen=True, eq=False)
class _Depth:
    """A depth's means: one for each split and each value that is not zero in all its leaves.

    They are made from an array of the next depth's means, followed by `leaf_values`.
    """

    splits: slice
    edges: np.ndarray  # those into the next depth, among the first edges and then the second
    owner: np.ndarray  # of each mean, among this depth's splits
    value: np.ndarray  # which of the explained values it is
    first: np.ndarray  # where its children's means are in that array
    second: np.ndarray
    leaf_values: np.ndarray

    def by_mean(self, by_split: np.ndarray) -> np.ndarray:
        return by_split.take(self.owner, axis=0) if len(self.owner) > len(by_split) else by_split


class Explainer:
    def __init__(self, trees: Trees, dtype: np.dtype, hard_votes: bool, n_threads: int) -> None:
        self._dtype, self._n_threads, self._n_trees = dtype, n_threads, len(trees)
        self._n_leaves = int(trees.leaf_starts[-1])
        self._n_values = len(range(trees.width)[explained_columns(trees)])
        self._trees, self._hard_votes = trees, hard_votes
        self._few_rows_leaves = min(max(GROUP_CELLS // trees.width, GROUP_LEAVES), FEW_ROWS_LEAVES)
        if self._n_leaves >= FEW_ROWS_LEAVES * len(trees):  # either way, each tree is a group
            self._few_rows_leaves = GROUP_LEAVES
        runs = group_trees(trees, GROUP_LEAVES)
        self.expected = np.sum([read_leaves(trees, run, hard_votes)[1] for run in runs], axis=0)
        self._groups: dict[int, list[_Group]] = {}  # by their size, once they are needed

    def chunk_rows(self, n_features: int, interactions: bool) -> int:
        row_cells = self._n_values * n_features ** (1 + interactions)
        wanted = max(CHUNK_PAIRS // self._n_leaves, LEAST_CHUNK_ROWS)
        return max(min(wanted, CHUNK_CELLS // row_cells), 1) * self._n_threads

    def shap_values(self, X: np.ndarray, interactions: bool, readout: Readout) -> np.ndarray:
        columns = np.asarray(X).T.astype(self._dtype, order="C")
        if (infinite := np.isinf(columns).any(axis=1)).any():
            raise InfiniteValueError(int(infinite.argmax()))
        parts = np.array_split(columns, min(self._n_threads, len(X)), axis=1)
        are_few = len(X) <= FEW_ROWS and not interactions
        if (size := self._few_rows_leaves if are_few else GROUP_LEAVES) not in self._groups:
            self._groups[size] = self._prepare(size)
        explain = partial(self._sum_groups, self._groups[size], interactions, are_few)
        sums = np.concatenate(list(map_threads(explain, parts, len(parts))))
        if interactions:  # so far, the diagonal holds the SHAP values
            diagonal = np.arange(len(columns))
            totals = sums[:, diagonal, diagonal]
            sums = (sums + sums.swapaxes(1, 2)) / 2
            sums[:, diagonal, diagonal] = 0
            sums[:, diagonal, diagonal] = totals - sums.sum(axis=2)
        return sums.take(readout.sources, axis=-1) * (readout.factors / self._n_trees)

    def _prepare(self, n_leaves: int) -> list["_Group"]:
        trees = self._trees
        # Targets far from zero would lose digits. The zeros of classes must stay zeros.
        centre = np.zeros(1) if trees.class_counts else self.expected
        return [
            _Group(
                trace_paths(take_trees(trees, run), self._dtype),
                read_leaves(trees, run, self._hard_votes)[0] - centre,
            )
            for run in group_trees(trees, n_leaves)
            if trees.split_starts[run.stop] > trees.split_starts[run.start]
        ]

    def _sum_groups(
        self, groups: list["_Group"], interactions: bool, are_few: bool, columns: np.ndarray
    ) -> np.ndarray:
        n_features, n_rows = columns.shape
        sums = np.zeros((*[n_features] * (1 + interactions), self._n_values, n_rows))
        for group in groups:
            stop_if_abandoned()
            group.add_shap_values(columns, sums, are_few)
        return np.moveaxis(sums, -1, 0)


class _Group:
    """A split's *kind* is three times its number, plus a row's case."""

    def __init__(self, paths: Paths, values: np.ndarray) -> None:
        self._paths = paths
        self._depths = _plan_depths(paths, values)
        self._odds, self._root_reach = quadrature(count_points(paths.n_columns))
        # Those of interactions are too many to keep.
        self._plain = self._destinations((int(paths.feature.max()) + 1, values.shape[1]), None)

    def add_shap_values(self, columns: np.ndarray, sums: np.ndarray, are_few: bool) -> None:
        """Add to (features, values, rows). With interactions, the features come twice."""
        paths, interactions = self._paths, sums.ndim == 4
        earlier = _earlier_edges(paths) if interactions else None
        cells, spread = self._destinations(sums.shape[:-1], earlier) if earlier else self._plain
        first_kinds = np.arange(0, 3 * len(paths), 3)[:, None]
        chances = self._chances if are_few else _Tables(paths, self._odds, interactions)
        sums = sums.reshape(-1, columns.shape[1])
        row_cells = spread.shape[1] * len(self._odds)
        size = max(BLOCK_CELLS // row_cells, min(BLOCK_ROWS, MOST_BLOCK_CELLS // row_cells), 1)
        run = size * max(CASE_CELLS // (size * len(paths)), 1)
        for start in range(0, columns.shape[1], run):
            cases = find_cases(paths, columns[:, start : start + run])
            parts = [
                spread @ self._walk(chances, cases[:, row : row + size] + first_kinds, earlier)
                for row in range(0, cases.shape[1], size)
            ]
            sums[cells, start : start + run] += np.hstack(parts)

    @cached_property
    def _chances(self) -> "_Chances":
        """Kept only for few rows, whose walk takes less time than this."""
        return _Chances(self._paths, self._odds)

    def _walk(
        self, chances: "_Chances | _Tables", kinds: np.ndarray, earlier: list[np.ndarray] | None
    ) -> np.ndarray:
        """What each mean takes from its column for each row, from the last depth to the first."""
        shape, ones = (kinds.shape[1], len(self._odds)), np.ones(len(self._odds))
        reach = np.tile(self._root_reach, (self._depths[0].splits.stop, shape[0], 1))
        steps = chances.descend(self._depths, kinds, reach)
        added = []
        below = np.empty((len(self._depths[-1].leaf_values), *shape))
        for number in reversed(range(len(self._depths))):
            depth, (chance, terms) = self._depths[number], next(steps)
            n_means, n_leaves = len(depth.owner), len(depth.leaf_values)
            below[len(below) - n_leaves :] = depth.leaf_values[:, None, None]
            means = np.empty((n_means + len(self._depths[number - 1].leaf_values), *shape))
            first = below.take(depth.first, axis=0, out=means[:n_means], mode="wrap")
            gap = below.take(depth.second, axis=0, mode="wrap")
            gap -= first

            terms *= gap
            added.append((terms.reshape(-1, shape[1]) @ ones).reshape(n_means, -1))
            if earlier and isinstance(chances, _Tables):
                lifts = chances.lift.take(_edge_kinds(kinds, earlier[number][depth.owner]), axis=0)
                added.append(np.einsum("merp,mrp->mer", lifts, terms).reshape(-1, shape[0]))

            gap *= chance
            first += gap
            below = means
        return np.concatenate(added)

    def _destinations(
        self, shape: tuple[int, ...], earlier: list[np.ndarray] | None
    ) -> tuple[np.ndarray, csc_array]:
        """The cells that a row's sums have in use, and what subtracts a walk's results there."""
        feature, cells, counted = self._paths.feature.astype(np.intp), [], []
        for number, depth in reversed(list(enumerate(self._depths))):
            own = feature[depth.splits][depth.owner]
            cells.append(np.ravel_multi_index((*[own] * (len(shape) - 1), depth.value), shape))
            counted.append(np.ones(len(own)))
            if earlier is not None:
                others = feature.take(earlier[number][depth.owner] >> 1)
                pairs = np.ravel_multi_index((own[:, None], others, depth.value[:, None]), shape)
                cells.append(pairs.ravel())
                counted.append((others != own[:, None]).ravel())
        flat = np.concatenate(cells)
        is_used = np.bincount(flat) > 0
        places = (is_used.cumsum() - 1).take(flat)
        spread = csc_array((-np.concatenate(counted), places, np.arange(len(flat) + 1)))
        return np.flatnonzero(is_used), spread


class _Chances:
    """Each kind's `offset` and `slope`, from which a few rows work out their own chances."""

    def __init__(self, paths: Paths, odds: np.ndarray) -> None:
        (first_share, second_share), zeros = paths.shares.T, np.zeros(len(paths))
        self.slope = np.stack([paths.cover * second_share, -paths.cover * first_share, zeros], 1)
        self.offset = np.stack([zeros, zeros + 1, second_share], axis=1)
        self.doubt = np.add(odds, paths.cover[:, None])
        np.reciprocal(self.doubt, out=self.doubt)

    def descend(self, depths: list[_Depth], kinds: np.ndarray, reach: np.ndarray) -> Steps:
        slope, offset, steps = self.slope.take(kinds), self.offset.take(kinds), []
        for depth in depths:
            doubt = self.doubt[depth.splits]
            terms = np.einsum("sr,sp->srp", slope[depth.splits], doubt)
            chance = offset[depth.splits].repeat(doubt.shape[1]).reshape(terms.shape)
            chance += terms
            terms *= doubt[:, None]
            terms *= reach
            sides = np.empty((2, *reach.shape))
            np.subtract(reach, np.multiply(reach, chance, out=sides[1]), out=sides[0])
            reach = sides.reshape(-1, *reach.shape[1:]).take(depth.edges, axis=0, mode="wrap")
            steps.append((chance, terms))
        for depth in reversed(depths):
            chance, terms = steps.pop()
            yield depth.by_mean(chance), depth.by_mean(terms)


class _Tables:
    """A row of points for each kind, or for each edge of each: first edges, then second."""

    def __init__(self, paths: Paths, odds: np.ndarray, interactions: bool) -> None:
        given, self._parent = _Chances(paths, odds), paths.parent
        offset, doubt = given.offset.reshape(-1, 1), given.doubt[:, None]
        sloped = given.slope[:, :, None] * doubt
        self._effect = (sloped * doubt).reshape(-1, len(odds))
        sloped = sloped.reshape(-1, len(odds))
        self._chance = np.concatenate([(1 - offset) - sloped, offset + sloped])
        self._second_chance = self._chance[len(sloped) :]
        if interactions:
            change = np.concatenate([self._effect, -self._effect]) * (1 + odds) ** 2
            self.lift = np.divide(change, self._chance, out=0 * change, where=self._chance > 0)

    def descend(self, depths: list[_Depth], kinds: np.ndarray, reach: np.ndarray) -> Steps:
        reaches = [reach]
        for above, depth in pairwise(depths):
            edges = self._parent[depth.splits]
            reach = reach.take((edges >> 1) - above.splits.start, axis=0, mode="wrap")
            reach *= self._chance.take(_edge_kinds(kinds, edges), axis=0, mode="wrap")
            reaches.append(reach)
        for depth in reversed(depths):
            terms, own = reaches.pop(), kinds[depth.splits]
            terms *= self._effect.take(own, axis=0, mode="wrap")
            chance = self._second_chance.take(depth.by_mean(own), axis=0, mode="wrap")
            yield chance, depth.by_mean(terms)


def _edge_kinds(kinds: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Each row's place in a table of edges."""
    return kinds.take(edges >> 1, axis=0) + (3 * len(kinds) * (edges & 1))[..., None]


def _earlier_edges(paths: Paths) -> list[np.ndarray]:
    """For each depth, the edges from the root to each of its splits: (n_splits, depth)."""
    edges = [np.empty((paths.depths[0].stop, 0), np.intp)]
    for above, splits in pairwise(paths.depths):
        parent = paths.parent[splits]
        edges.append(np.column_stack([edges[-1][(parent >> 1) - above.start], parent]))
    return edges


def _plan_depths(paths: Paths, values: np.ndarray) -> list[_Depth]:
    """A small subtree has few classes, so many classes cost little more than a few."""
    depths = []
    # Where the array below holds each value of each split: -1 is the zero that it ends in.
    below, n_below = np.empty((0, values.shape[1]), np.intp), 0
    for splits in reversed(paths.depths):
        children = paths.children[splits].ravel()
        leaf_values = values.take(~children[children < 0], axis=0)
        is_held = leaf_values != 0
        places = np.empty((len(children), values.shape[1]), np.intp)
        places[children < 0], places[children >= 0] = _number(is_held, n_below), below
        first, second = places[::2], places[1::2]
        has_mean = (first >= 0) | (second >= 0)
        has_mean[:, 0] |= ~has_mean.any(axis=1)  # so that every split has one
        owner, value = has_mean.nonzero()
        leaf_values = np.append(leaf_values[is_held], 0)
        (inner,) = (children >= 0).nonzero()
        edges = (inner >> 1) + len(first) * (inner & 1)
        first, second = first[has_mean], second[has_mean]
        depths.append(_Depth(splits, edges, owner, value, first, second, leaf_values))
        below, n_below = _number(has_mean, 0), len(owner)
    return depths[::-1]


def _number(mask: np.ndarray, start: int) -> np.ndarray:
    """Consecutive numbers for the marked cells, and -1 for the others."""
    return np.where(mask, mask.cumsum().reshape(mask.shape) + (start - 1), -1)
