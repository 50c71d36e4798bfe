"""Prediction in NumPy, a block of rows at a time."""

import threading
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property, partial
from itertools import pairwise

import numpy as np

from gpuforest._backends.cpu.coding import standardize
from gpuforest._backends.cpu.oob.importance import sum_increases
from gpuforest._backends.cpu.oob.sums import RunningSums
from gpuforest._backends.cpu.predict.chains import Chains
from gpuforest._backends.cpu.predict.crowns import Crowns
from gpuforest._backends.cpu.predict.nodes import DENSE_COLUMNS, PackedTrees
from gpuforest._backends.cpu.predict.sweep import Sweep
from gpuforest._backends.cpu.predict.walk import Reader, SparseReader, Translator, make_reader, walk
from gpuforest._backends.importance import Permutation
from gpuforest._backends.prediction import (
    Splits,
    cells_per_row,
    check_voting,
    comparison_dtype,
    kind_of_splits,
    result_layout,
    walks_entries,
)
from gpuforest._backends.protocol import BaggedRows, InfiniteValueError, OobSums, Output, Scoring
from gpuforest._backends.sparse import SparseTable
from gpuforest._backends.sweep import sweep_copies
from gpuforest._core.constants import MISSING_CODE
from gpuforest._core.threads import map_threads
from gpuforest._model.leaves import with_hard_votes
from gpuforest._model.traversal import node_numbers
from gpuforest._model.trees import Array, Trees

WALKERS = 2**17  # enough to hide the cost of a NumPy call, and of threads taking turns at it
BLOCK_ROWS = 2**14  # likewise, for a column at a time
BLOCK_CELLS = 2**20  # of a block's rows, of its sums, or of the slots where its chains end
CROWN_TREES = 64  # at most this many have their crowns together
CROWN_WALKERS = 2**16  # fewer are not worth choosing crowns for
VOTE_CELLS = 2**18  # of the leaf values of out-of-bag pairs that are added up at once
WALKS_PER_THREAD = 2**19  # fewer are not worth starting a thread for
FORK_VALUES = 4  # for fewer values of a sweep, a walk for each is quicker
FEW_CELLS = 2**15  # rows with categories are copied for each tree, if the copies hold no more
FEW_SUMS = 128  # a block with fewer sums adds up its trees in one call


class Predictor:
    def __init__(self, trees: Trees, n_threads: int) -> None:
        self._trees = trees
        self._n_threads = n_threads
        self._splits = kind_of_splits(trees)
        self._packed: dict[tuple[np.dtype, bool], PackedTrees] = {}
        self._crowns: dict[PackedTrees, list[Crowns]] = {}
        self._chains: dict[PackedTrees, Chains] = {}
        self._lock = threading.Lock()

    def predict(self, X: Array, output: Output, hard_votes: bool = False) -> np.ndarray:
        packed = self._packed_for(X, hard_votes)
        row_shape, result_dtype = result_layout(self._trees, output)
        result = np.empty((len(X), *row_shape), result_dtype)

        def predict_block(block: slice, rows: np.ndarray, has_nan: bool) -> None:
            self._predict_block(packed, rows, has_nan, output, result[block])

        self._map_blocks(packed, X, predict_block)
        return result

    def sweep(self, X: np.ndarray, column: int, values: np.ndarray, hard_votes: bool) -> np.ndarray:
        predict = partial(self.predict, output="values", hard_votes=hard_votes)
        is_missing = values != values  # to any tree
        starts, ranks = self._trees.columns.level_starts, self._trees.columns.level_ranks
        if starts is not None and ranks is not None and starts[column + 1] > starts[column]:
            places = starts[column] + np.nan_to_num(values).astype(np.intp)
            is_missing |= (ranks[:, places] == MISSING_CODE).any(axis=0)
        if self._splits == Splits.OBLIQUE or np.count_nonzero(~is_missing) < FORK_VALUES:
            return sweep_copies(predict, X, column, values)
        packed = self._packed_for(X, hard_votes)
        result = np.empty((len(X), len(values), packed.values.width))
        filled = np.where(is_missing, values[is_missing.argmin()], values)
        fill = Sweep(packed, column, filled.astype(packed.limit.dtype)).predict
        self._map_blocks(packed, X, lambda block, rows, has_nan: fill(rows, has_nan, result[block]))
        if is_missing.any():
            result[:, is_missing] = sweep_copies(predict, X, column, values[is_missing])
        return result

    def sum_out_of_bag(self, blocks: Iterable[BaggedRows], scoring: Scoring) -> OobSums:
        running = RunningSums(scoring, self._trees)
        for given in blocks:
            packed = self._packed_for(given.X, scoring.hard_votes)
            self._map_blocks(packed, given.X, partial(_add_block, running, packed, given))
        return running.finish()

    def sum_increases(self, permutation: Permutation) -> np.ndarray:
        packed = self._packed_for(permutation.table, permutation.hard_votes)
        return sum_increases(packed, self._trees, permutation, self._n_threads)

    @cached_property
    def _leaf_nodes(self) -> np.ndarray:
        return node_numbers(self._trees)[1].astype(np.int32)

    def _packed_for(self, X: np.ndarray, hard_votes: bool) -> PackedTrees:
        check_voting(self._trees, hard_votes)
        dtype = comparison_dtype(self._splits, X.dtype)
        with self._lock:
            if (dtype, hard_votes) not in self._packed:
                trees = with_hard_votes(self._trees) if hard_votes else self._trees
                self._packed[dtype, hard_votes] = PackedTrees(trees, dtype)
        return self._packed[dtype, hard_votes]

    def _map_blocks(
        self, packed: PackedTrees, X: Array, job: Callable[[slice, Array, bool], None]
    ) -> None:
        """Give `job` each block of `X`, its rows as the walk reads them, and whether any is NaN."""
        centres, factors = self._trees.columns.centres, self._trees.columns.factors
        if isinstance(X, SparseTable):
            X.refuse_infinity()
        X = X.by_rows() if isinstance(X, SparseTable) else np.asarray(X)  # stacks a ColumnTable
        by_entries = walks_entries(self._splits, X)

        def run(block: slice) -> None:
            rows = X[block]
            if by_entries:
                job(block, rows, bool(np.isnan(rows.matrix.data).any()))
                return
            rows = rows.matrix.toarray() if isinstance(rows, SparseTable) else rows
            has_nan = not np.isfinite(rows).all()
            if has_nan and np.isinf(rows).any():
                raise InfiniteValueError(_first_infinite_column(X))
            if centres is not None and factors is not None:
                rows = standardize(rows, centres, factors)
            job(block, np.require(rows, packed.limit.dtype, ["C_CONTIGUOUS", "ALIGNED"]), has_nan)

        n_threads = max(1, min(self._n_threads, len(X) * len(self._trees) // WALKS_PER_THREAD))
        row_cells = max(cells_per_row(self._splits, X), packed.values.width)
        if by_entries:
            row_cells = max(row_cells, DENSE_COLUMNS, len(self._trees))
        fitting_rows = BLOCK_CELLS // row_cells
        most_rows = max(1, min(max(BLOCK_ROWS, WALKERS // len(self._trees)), fitting_rows))
        n_blocks = n_threads * -(-len(X) // (n_threads * most_rows))
        size = -(-len(X) // n_blocks)
        blocks = [slice(start, start + size) for start in range(0, len(X), size)]
        list(map_threads(run, blocks, n_threads))

    def _predict_block(
        self, packed: PackedTrees, X: np.ndarray, has_nan: bool, output: Output, out: np.ndarray
    ) -> None:
        groups = self._find_leaves(packed, X, has_nan)
        if output in ("leaves", "nodes"):
            for trees, ends in groups:
                leaves = ~packed.link.take(ends)
                if output == "nodes":
                    leaves = self._leaf_nodes.take(
                        leaves + self._trees.leaf_starts[:-1][trees, None]
                    )
                out[:, trees] = leaves.T
            return

        sums = np.zeros((len(X), packed.values.width))
        for _, ends in groups:
            votes = packed.vote.take(ends)
            if sums.size < FEW_SUMS:
                values = packed.values[votes]
                values[0] += sums
                sums = values.cumsum(axis=0)[-1]  # unlike `sum`, this keeps to tree order
            else:
                for tree_votes in votes:
                    sums += packed.values[tree_votes]
        sums /= len(self._trees)
        out[:] = sums.reshape(out.shape) if output == "values" else sums.argmax(axis=1)

    def _find_leaves(
        self, packed: PackedTrees, X: np.ndarray, has_nan: bool
    ) -> Iterator[tuple[slice, np.ndarray]]:
        """Each group of trees in turn, with the slots (n_trees, n_rows) where the rows end."""
        n_trees = len(packed.roots)
        if self._splits == Splits.RANKED and X.size * n_trees <= FEW_CELLS:
            reader: Reader = Translator(packed, X, has_nan).by_tree()
            slots = packed.roots.repeat(len(X))
            ends = walk(packed, reader.read, slots, np.arange(len(slots)) * reader.row_size)
            yield slice(n_trees), ends.reshape(n_trees, -1)
            return
        reader = make_reader(packed, X, has_nan)
        size = min(max(1, WALKERS // len(X)), n_trees)
        row_starts = np.tile(np.arange(len(X)) * reader.row_size, size)
        first = 0
        for slots in self._descend_crowns(packed, reader, X, has_nan, size):
            ends = walk(packed, reader.read, slots.ravel(), row_starts[: slots.size])
            yield slice(first, first + len(slots)), ends.reshape(slots.shape)
            first += len(slots)

    def _descend_crowns(
        self, packed: PackedTrees, reader: Reader, X: Array, has_nan: bool, size: int
    ) -> Iterator[np.ndarray]:
        """For up to `size` trees at a time, the slots (n_trees, n_rows) where the walks begin."""
        n_trees, n_rows = len(packed.roots), len(X)
        if isinstance(reader, SparseReader):
            with self._lock:
                if packed not in self._chains:
                    self._chains[packed] = Chains(self._trees, packed)
            yield from _in_groups(self._chains[packed].descend(X, has_nan), size)
            return
        n_runs = -(-n_trees // CROWN_TREES)
        if self._splits == Splits.OBLIQUE or n_rows * n_trees < CROWN_WALKERS * n_runs:
            yield from _at_roots(packed.roots, n_rows, size)
            return
        with self._lock:
            if packed not in self._crowns:
                ends = pairwise(n_trees * k // n_runs for k in range(n_runs + 1))
                self._crowns[packed] = [Crowns(self._trees, packed, range(*run)) for run in ends]
        for crowns in self._crowns[packed]:
            if not crowns.pays_for(n_rows):
                yield from _at_roots(packed.roots[crowns.run], n_rows, size)
                continue
            all_places = _in_groups(crowns.descend(reader, n_rows), size)
            for exits, places in zip(_in_groups(crowns.exits, size), all_places, strict=True):
                firsts = np.arange(len(exits))[:, None] * exits.shape[1]
                yield exits.take(places + firsts, mode="wrap")


def _in_groups(array: np.ndarray, size: int) -> Iterator[np.ndarray]:
    return (array[start : start + size] for start in range(0, len(array), size))


def _at_roots(roots: np.ndarray, n_rows: int, size: int) -> Iterator[np.ndarray]:
    return (group[:, None].repeat(n_rows, axis=1) for group in _in_groups(roots, size))


def _add_block(
    running: RunningSums,
    packed: PackedTrees,
    given: BaggedRows,
    block: slice,
    X: np.ndarray,
    has_nan: bool,
) -> None:
    """Walk only the pairs that are out of bag, a group of trees at a time."""
    reader = make_reader(packed, X, has_nan)
    is_out = given.bags[:, block] == 0
    n_walkers = min(WALKERS, VOTE_CELLS // packed.values.width)
    size = max(1, n_walkers * len(is_out) // max(int(np.count_nonzero(is_out)), 1))
    for start in range(0, len(is_out), size):
        trees, rows = np.divmod(np.flatnonzero(is_out[start : start + size]), len(X))
        trees += given.first_tree + start
        ends = walk(packed, reader.read, packed.roots.take(trees), rows * reader.row_size)
        running.add(trees, block.start + rows, packed.values[packed.vote.take(ends)])


def _first_infinite_column(X: np.ndarray) -> int:
    infinite = np.isinf(np.fmin.reduce(X, axis=0)) | np.isinf(np.fmax.reduce(X, axis=0))
    return int(infinite.argmax())
