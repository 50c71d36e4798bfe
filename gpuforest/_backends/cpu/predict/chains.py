"""Take sparse rows through the crowns of all trees, at a cost that follows their entries.

A *chain* is the path that a row of zeros takes from some node on. Only an entry can make a row
*turn* off it, onto another chain, and it does so at the splits on its column whose limits lie
between it and zero. A row goes from one chain's first turn to the next's, however long they are.
"""

from itertools import pairwise

import numpy as np

from gpuforest._backends.cpu.predict.nodes import PackedTrees
from gpuforest._backends.sparse import SparseTable
from gpuforest._model.traversal import path_ends
from gpuforest._model.trees import Trees

LEAST_SHARE = 0.002  # of a tree's training rows visit each split of its crown
TURN_STEPS = 0.15  # noting a turn takes as long as this many steps of a walk
GROUP_CELLS = 2**17  # turns and chains of the rows that go together; they stay in the cache


class Chains:
    """The chains in the crowns of trees whose splits are on numbers.

    A row takes one *way* after another. Way k is the turn at the k-th busiest split, so a chain's
    first turn is its least. Then come the ways out of the chains' ends, and those into the trees.
    """

    def __init__(self, trees: Trees, packed: PackedTrees) -> None:
        splits = _choose_splits(trees, packed)
        each, limits = np.arange(len(splits)), packed.limit[splits]
        number = np.zeros(len(packed.child), np.int32)  # of a slot's split, counted from 1
        number[splits] = each + 1
        stays, turns = packed.child[splits] + (limits < 0), packed.child[splits] + (limits >= 0)
        lasts = path_ends(np.where(number[stays], number[stays] - 1, each))  # of the chains
        is_last = lasts == each
        chains = is_last.cumsum()[lasts] - 1
        # Where each way leads: to a slot, and to its chain or to -1 below the crown.
        self._slots = np.concatenate([turns, stays[is_last], packed.roots])
        self._next_chains = np.append(-1, chains)[number[self._slots]]
        self._entrances = np.arange(len(self._slots) - len(trees), len(self._slots))
        self._ends = np.arange(len(splits), self._entrances[0], dtype=np.int32)

        # A column has a list of its splits by their limits, and then one of those where NaN turns.
        # NaN exceeds no limit, and zero counts as exceeding all of the second list's.
        columns, lists = np.unique(packed.feature[splits], return_inverse=True)
        self._lists = np.zeros(columns.max(initial=0) + 2, np.int32)  # the others share list 0
        self._lists[columns] = 2 * np.arange(1, len(columns) + 1)
        (by_nan,) = (packed.missing_right[splits] != (limits < 0)).nonzero()
        ways, lists = np.append(each, by_nan), np.append(2 * lists + 2, 2 * lists[by_nan] + 3)
        sizes = np.bincount(lists, minlength=2 * len(columns) + 2)
        self._starts = np.cumulative_sum(sizes, include_initial=True)
        exceeded = lists[(limits[ways] < 0) | (lists % 2 == 1)]
        self._zero_places = self._starts[:-1] + np.bincount(exceeded, minlength=len(sizes))
        ways = ways[np.lexsort((limits[ways], lists))]
        self._ways, self._chains, self._limits = ways.astype(np.int32), chains[ways], limits[ways]

    def descend(self, X: SparseTable, has_nan: bool) -> np.ndarray:
        """The slot where each CSR row leaves each crown: (n_trees, n_rows)."""
        firsts, counts, row_starts = self._find_turns(X, has_nan)
        turns_before = np.cumulative_sum(counts, include_initial=True)
        shifts, turn_starts = firsts - turns_before[:-1], turns_before.take(row_starts)
        cells_before = turn_starts[:-1] + np.arange(len(X)) * len(self._ends) // 2
        groups = np.flatnonzero(np.diff(cells_before // GROUP_CELLS, prepend=-1)).tolist()
        slots = np.empty((len(self._entrances), len(X)), np.intp)
        for first, stop in pairwise([*groups, len(X)]):
            entries = slice(row_starts[first], row_starts[stop])
            turns = shifts[entries].repeat(counts[entries])
            turns += np.arange(turn_starts[first], turn_starts[stop])
            slots[:, first:stop] = self._follow(turns, np.diff(turn_starts[first : stop + 1]))
        return slots

    def _find_turns(self, X: SparseTable, has_nan: bool) -> tuple[np.ndarray, ...]:
        """Each listed entry's first turn and count of turns, and where each row's entries start."""
        rows = X.matrix
        lists = self._lists.take(rows.indices[: rows.nnz], mode="clip")
        (listed,) = (lists > 0).nonzero()
        lists = lists.take(listed).astype(np.intp)
        values = rows.data.take(listed).astype(self._limits.dtype)
        if has_nan:
            lists += np.isnan(values)
        places, zeros = self._starts.take(lists), self._zero_places.take(lists)
        sizes = self._starts.take(lists + 1) - places
        while sizes.any():  # a binary search for the first limit that each does not exceed
            halves = sizes >> 1
            places += (sizes - halves) * (values > self._limits.take(places + halves, mode="clip"))
            sizes = halves
        return np.minimum(places, zeros), np.abs(places - zeros), listed.searchsorted(rows.indptr)

    def _follow(self, turns: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """As `descend`, from each row's `counts` turns, which are places in the lists."""
        origins = np.arange(len(counts)) * len(self._ends)
        cells = self._chains.take(turns, mode="wrap")
        cells += origins.repeat(counts)
        ways_out = np.tile(self._ends, len(counts))  # of each chain, for each row
        np.minimum.at(ways_out, cells, self._ways.take(turns, mode="wrap"))

        ways = latest = self._entrances.repeat(len(counts))
        walkers, origins = np.arange(len(ways)), np.tile(origins, len(self._entrances))
        while (goes_on := (chains := self._next_chains.take(latest)) >= 0).any():
            (kept,) = goes_on.nonzero()
            walkers, origins = walkers.take(kept), origins.take(kept)
            ways[walkers] = latest = ways_out.take(chains.take(kept) + origins).astype(np.intp)
        return self._slots.take(ways).reshape(-1, len(counts))


def _choose_splits(trees: Trees, packed: PackedTrees) -> np.ndarray:
    """The slots of the busiest splits, busiest first, as far as they save more than they cost.

    A split saves a step for each row that visits it, and costs for each row that would turn there.
    """
    rows_before = np.cumulative_sum(trees.leaf_rows, dtype=np.int64, include_initial=True)
    n_rows, starts = max(rows_before[-1] / len(trees), 1), trees.leaf_starts
    # A node is its slot, its tree's first leaf, and its range of training rows, listed by leaf.
    nodes = np.array([packed.roots, starts[:-1], rows_before[starts[:-1]], rows_before[starts[1:]]])
    found = []
    while nodes.size:
        is_split = packed.limit.take(nodes[0]) < packed.no_limit
        nodes = nodes.compress(is_split & (nodes[3] - nodes[2] > LEAST_SHARE * n_rows), axis=1)
        slots, first_leaves, lows, highs = nodes
        middles = rows_before[1:].take(first_leaves + packed.link.take(slots))
        found.append((slots, lows, middles, highs))
        nodes = nodes.repeat(2, axis=1)
        nodes[0, ::2] = lefts = packed.child.take(slots)
        nodes[0, 1::2] = lefts + 1
        nodes[3, ::2] = nodes[2, 1::2] = middles

    slots, lows, middles, highs = map(np.concatenate, zip(*found, strict=True))
    turning = np.where(packed.limit[slots] < 0, middles - lows, highs - middles)
    savings = (highs - lows) / n_rows - TURN_STEPS * turning / (highs - lows)
    order = np.argsort(lows - highs, kind="stable")  # a split stays before those below it
    n_chosen = np.cumulative_sum(savings[order], include_initial=True).argmax()
    return np.asarray(slots[order[:n_chosen]])
