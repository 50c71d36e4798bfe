"""Take many rows through the busiest splits of each tree, its *crown*, at one bit for a row.

A split costs a walker several look-ups, but a whole column is compared with a limit some thirty
times as fast. So a split that enough rows visit is cheaper to decide for all of them.
"""

from itertools import pairwise

import numpy as np

from gpuforest._backends.cpu.predict.nodes import PackedTrees
from gpuforest._backends.cpu.predict.walk import DenseReader
from gpuforest._model.trees import Trees

LEAST_SHARE = 0.03  # of the training rows visit a split of the crown, on average over the trees
MOST_SPLITS = 255  # a place fits in a byte
WALKERS_PER_CALL = 300  # save the time that a step or a column takes however few the rows are
COMPARED_CELLS = 2**18  # stay in the cache


class Crowns:
    """The crowns of a run of trees.

    All rows start in place 0. Step k splits one place of each tree: the rows that go left stay,
    and the others move to place k + 1. A tree that has run out of splits takes a leaf for one.
    In the end, place p of tree t holds the slot `exits[t, p]`.
    """

    def __init__(self, trees: Trees, packed: PackedTrees, run: range) -> None:
        self.run = run
        places, splits, self.exits = _choose_steps(trees, packed, run)
        self._parents = places * len(run) + np.arange(len(run))
        # Splits that read the same values share them, and with the same limit also the answer.
        splits = splits.ravel()
        sources, limits = packed.sources(splits), packed.limit[splits]
        order = np.lexsort((limits, sources))
        sources, limits = sources[order], limits[order]
        is_new = np.ones(len(order), bool)
        is_new[1:] = (sources[1:] != sources[:-1]) | (limits[1:] != limits[:-1])
        self._questions = np.empty(places.shape, np.intp)
        self._questions.flat[order] = is_new.cumsum() - 1
        self._splits, self._limits = splits[order[is_new]], limits[is_new, None]
        self._source_starts = np.flatnonzero(np.diff(sources[is_new], prepend=-1, append=-1))

    def pays_for(self, n_rows: int) -> bool:
        n_steps, n_trees = self._parents.shape
        return n_rows * n_trees >= WALKERS_PER_CALL * (n_steps + len(self._source_starts))

    def descend(self, reader: DenseReader, n_rows: int) -> np.ndarray:
        """The place where each row leaves each crown: uint8 (n_trees, n_rows)."""
        goes_right = self._answer(reader, n_rows)
        n_steps, n_trees = self._parents.shape
        members = np.empty((n_steps + 1, n_trees, goes_right.shape[1]), np.uint8)
        members[0] = 255
        by_cell = members.reshape(-1, goes_right.shape[1])
        for parents, questions, movers in zip(
            self._parents, self._questions, members[1:], strict=True
        ):
            stayers = by_cell.take(parents, axis=0)
            np.bitwise_and(stayers, goes_right.take(questions, axis=0), out=movers)
            stayers ^= movers
            by_cell[parents] = stayers

        # From the highest bit of a place down: the upper half has it set, and joins the lower.
        places = np.zeros((n_trees, n_rows), np.uint8)
        for bit in reversed(range(n_steps.bit_length())):
            members, upper = members[: 1 << bit], members[1 << bit :]
            members[: len(upper)] |= upper
            places += places
            places |= np.unpackbits(np.bitwise_or.reduce(upper), axis=1, count=n_rows)
        return places

    def _answer(self, reader: DenseReader, n_rows: int) -> np.ndarray:
        """For each distinct question, a bit for each row that goes right."""
        bits = np.empty((len(self._limits), -(-n_rows // 8)), np.uint8)
        size = max(COMPARED_CELLS // n_rows, 1)
        for first, stop in pairwise(self._source_starts.tolist()):
            values = reader.read_all(self._splits[first])
            for start in range(first, stop, size):
                part = slice(start, min(start + size, stop))
                bits[part] = np.packbits(values > self._limits[part], axis=1)
        return bits


def _choose_steps(
    trees: Trees, packed: PackedTrees, run: range
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Always split the place with most training rows.

    Returns each step's places and their slots, both (n_steps, n_trees), and the exits.
    """
    each = np.arange(len(run))
    starts = trees.split_starts[run.start : run.stop + 1] + np.arange(run.start, run.stop + 1)
    leaf_rows = trees.leaf_rows[starts[0] : starts[-1]]
    rows_before = np.cumulative_sum(leaf_rows, dtype=np.int64, include_initial=True)
    starts -= starts[0]
    # A place covers a range of its tree's training rows, listed leaf by leaf.
    slots, lows, highs, sizes = np.zeros((4, len(run), MOST_SPLITS + 1), np.intp)

    def fill(place: np.ndarray | int, slot: np.ndarray, low: np.ndarray, high: np.ndarray) -> None:
        slots[each, place], lows[each, place], highs[each, place] = slot, low, high
        sizes[each, place] = (high - low) * (packed.link[slot] >= 0)

    fill(0, packed.roots[run], rows_before[starts[:-1]], rows_before[starts[1:]])
    places, splits = np.empty((2, MOST_SPLITS, len(run)), np.intp)
    step = 0
    while step < MOST_SPLITS:
        place = sizes[:, : step + 1].argmax(axis=1)
        if sizes[each, place].sum() < LEAST_SHARE * rows_before[-1]:
            break
        slot, low, high = slots[each, place], lows[each, place], highs[each, place]
        places[step], splits[step] = place, slot
        step += 1
        middle = rows_before[starts[:-1] + np.maximum(packed.link[slot] + 1, 0)]
        fill(place, packed.child[slot], low, middle)
        fill(step, packed.child[slot] + (packed.limit[slot] < packed.no_limit), middle, high)
    return places[:step], splits[:step], slots[:, : step + 1].copy()
