"""Take sparse rows through the crowns of all trees, at a cost that follows their entries.

A *chain* is the path that a row of zeros takes from some node on. Only an entry can make a row
*turn* off it, onto another chain, and it does so at the splits of its column whose limits lie
between it and zero. A row goes from one chain's first turn to the next's, however long they are.
"""

from itertools import pairwise

import numpy as np

from gpuforest._backends.cpu.predict.nodes import PackedTrees
from gpuforest._backends.sparse import SparseTable
from gpuforest._model.trees import Trees

LEAST_SHARE = 0.002  # of a tree's training rows visit each split of its crown
TURN_STEPS = 0.15  # noting a turn takes as long as this many steps of a walk
CELLS = 2**17  # turns and chains of the rows that go together; they stay in the cache


class Chains:
    """The chains in the crowns of trees whose splits are on numbers.

    A row takes one *way* after another. Way k is the turn at the k-th busiest split. The ways out
    of the chains' ends come after those, and last the ways into the trees.
    """

    def __init__(self, trees: Trees, packed: PackedTrees) -> None:
        splits = _choose_splits(trees, packed)
        each, limits = np.arange(len(splits)), packed.limit[splits]
        number = np.zeros(len(packed.child), np.int32)  # of a slot's split, counted from 1
        number[splits] = each + 1
        stays, turns = packed.child[splits] + (limits < 0), packed.child[splits] + (limits >= 0)
        lasts = np.where(number[stays], number[stays] - 1, each)
        while not np.array_equal(further := lasts[lasts], lasts):  # each pass doubles the stride
            lasts = further
        is_last = lasts == each
        chains = is_last.cumsum()[lasts] - 1
        self._slots = np.concatenate([turns, stays[is_last], packed.roots])  # where each way leads
        self._next_chains = np.append(-1, chains)[number[self._slots]]
        self._ends = np.arange(len(splits), len(self._slots) - len(trees), dtype=np.int32)
        self._entrances = np.arange(len(self._slots) - len(trees), len(self._slots))

        # List 2i has the splits on the i-th column by their limits, and list 2i + 1 has those at
        # which NaN turns. With limits below zero, these all lie between it and NaN.
        columns, lists = np.unique(packed.feature[splits], return_inverse=True)
        (by_nan,) = (packed.missing_right[splits] != (limits < 0)).nonzero()
        ways, lists = np.append(each, by_nan), np.append(2 * lists, 2 * lists[by_nan] + 1)
        limits, is_negative = limits[ways], np.append(limits < 0, np.ones(len(by_nan), bool))
        order = np.lexsort((limits, lists))
        self._ways, self._chains = ways[order].astype(np.int32), chains[ways[order]]
        self._limits = limits[order]
        sizes = np.bincount(lists, minlength=2 * len(columns))
        self._starts = np.cumulative_sum(sizes, include_initial=True)
        self._zeros = self._starts[:-1] + np.bincount(lists[is_negative], minlength=len(sizes))
        self._lists = np.zeros(columns.max(initial=0) + 2, np.int32)
        self._lists[columns] = 2 * np.arange(1, len(columns) + 1)

    def descend(self, X: SparseTable, has_nan: bool) -> np.ndarray:
        """The slot where each row leaves each crown: (n_trees, n_rows)."""
        firsts, counts, row_starts = self._find_turns(X, has_nan)
        before = np.cumulative_sum(counts, include_initial=True)
        firsts -= before[:-1]
        turn_starts = before.take(row_starts)
        costs = turn_starts[:-1] + np.arange(len(X)) * len(self._ends) // 2
        bounds = np.flatnonzero(np.diff(costs // CELLS, prepend=-1)).tolist()
        slots = np.empty((len(self._entrances), len(X)), np.intp)
        for first, stop in pairwise([*bounds, len(X)]):
            entries = slice(row_starts[first], row_starts[stop])
            turns = firsts[entries].repeat(counts[entries])
            turns += np.arange(turn_starts[first], turn_starts[stop])
            slots[:, first:stop] = self._follow(turns, np.diff(turn_starts[first : stop + 1]))
        return slots

    def _find_turns(self, X: SparseTable, has_nan: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        matrix = X.matrix
        lists = self._lists.take(matrix.indices[: matrix.nnz], mode="clip")
        (used,) = (lists > 0).nonzero()
        lists, values = lists.take(used).astype(np.intp) - 2, matrix.data.take(used)
        values = values.astype(self._limits.dtype)
        if has_nan:
            lists += np.isnan(values)
        places, zeros = self._starts.take(lists), self._zeros.take(lists)
        sizes = self._starts.take(lists + 1) - places
        for _ in range(int(sizes.max(initial=0)).bit_length()):
            half = sizes >> 1
            sizes -= half
            places += sizes * (values > self._limits.take(places + half, mode="clip"))
            sizes = half
        return np.minimum(places, zeros), np.abs(places - zeros), used.searchsorted(matrix.indptr)

    def _follow(self, turns: np.ndarray, counts: np.ndarray) -> np.ndarray:
        origins = np.arange(len(counts)) * len(self._ends)
        cells = self._chains.take(turns, mode="wrap")
        cells += origins.repeat(counts)
        ways_out = np.tile(self._ends, len(counts))
        np.minimum.at(ways_out, cells, self._ways.take(turns, mode="wrap"))

        ways = latest = self._entrances.repeat(len(counts))
        walkers, origins = np.arange(len(ways)), np.tile(origins, len(self._entrances))
        while len(kept := ((chains := self._next_chains.take(latest)) >= 0).nonzero()[0]):
            walkers, origins = walkers.take(kept), origins.take(kept)
            ways[walkers] = latest = ways_out.take(chains.take(kept) + origins).astype(np.intp)
        return self._slots.take(ways).reshape(-1, len(counts))


def _choose_splits(trees: Trees, packed: PackedTrees) -> np.ndarray:
    """The slots of the busiest splits, busiest first, as far as they save more than they cost.

    A split saves a step for each row that visits it, and costs for each row that would turn there.
    """
    rows_before = np.cumulative_sum(trees.leaf_rows, dtype=np.int64, include_initial=True)
    n_rows, starts = max(rows_before[-1] / len(trees), 1), trees.leaf_starts
    # A node is its slot, its tree's second leaf, and its range of training rows.
    nodes = np.array([packed.roots, starts[:-1] + 1, *rows_before[[starts[:-1], starts[1:]]]])
    found = [np.empty((5, 0), np.intp)]
    while True:
        is_split = packed.limit.take(nodes[0]) < packed.no_limit
        nodes = nodes.compress(is_split & (nodes[3] - nodes[2] > LEAST_SHARE * n_rows), axis=1)
        if not nodes.size:
            break
        slots, second_leaves, lows, highs = nodes
        middles = rows_before.take(second_leaves + packed.link.take(slots))
        found.append(np.array([slots, second_leaves, lows, middles, highs]))
        nodes = nodes.repeat(2, axis=1)
        nodes[0, ::2] = lefts = packed.child.take(slots)
        nodes[0, 1::2] = lefts + 1
        nodes[3, ::2] = nodes[2, 1::2] = middles

    slots, _, lows, middles, highs = np.hstack(found)
    turning = np.where(packed.limit[slots] < 0, middles - lows, highs - middles)
    savings = (highs - lows) / n_rows - TURN_STEPS * turning / (highs - lows)
    order = np.argsort(lows - highs, kind="stable")  # a split comes before those below it
    return slots[order[: np.cumulative_sum(savings[order], include_initial=True).argmax()]]
