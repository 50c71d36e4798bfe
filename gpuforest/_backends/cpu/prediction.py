"""Prediction in NumPy: many walkers, each a row in a tree, take every step together."""

import threading
from collections.abc import Iterator

import numpy as np
from joblib import Parallel, delayed

from gpuforest._backends.cpu.prediction_nodes import PackedTrees
from gpuforest._backends.cpu.prediction_rows import Reader, make_reader
from gpuforest._backends.cpu.standardize import standardize
from gpuforest._backends.prediction import (
    check_voting,
    comparison_dtype,
    kind_of_splits,
    result_layout,
)
from gpuforest._backends.protocol import InfiniteValueError, Output
from gpuforest._trees.nodes import Trees
from gpuforest._trees.votes import with_hard_votes

WALKERS = 2**15  # enough to hide the cost of a NumPy call, and few enough to stay in the cache
BLOCK_CELLS = 2**17  # of a block's rows, or of its sums
WALKS_PER_THREAD = 2**17  # fewer are not worth starting a thread for
STEPS_PER_CHECK = 3
MOVING_SHARE = 0.7  # finished walkers are dropped once at most this share still moves
FEW_SUMS = 128  # a block with fewer sums adds up its trees in one call


class Predictor:
    def __init__(self, trees: Trees, n_threads: int) -> None:
        self._trees = trees
        self._n_threads = n_threads
        self._splits = kind_of_splits(trees)
        self._packed: dict[tuple[np.dtype, bool], PackedTrees] = {}
        self._lock = threading.Lock()

    def predict(self, X: np.ndarray, output: Output, hard_votes: bool = False) -> np.ndarray:
        check_voting(self._trees, hard_votes)
        dtype = comparison_dtype(self._splits, X.dtype)
        with self._lock:
            if (dtype, hard_votes) not in self._packed:
                trees = with_hard_votes(self._trees) if hard_votes else self._trees
                self._packed[dtype, hard_votes] = PackedTrees(trees, dtype)
        packed = self._packed[dtype, hard_votes]
        row_shape, result_dtype = result_layout(self._trees, output)
        result = np.empty((len(X), *row_shape), result_dtype)
        centres, factors = self._trees.columns.centres, self._trees.columns.factors

        def predict_block(block: slice) -> None:
            rows = X[block]
            has_nan = not np.isfinite(rows).all()
            if has_nan and np.isinf(rows).any():
                raise InfiniteValueError(_first_infinite_column(X))
            if centres is not None and factors is not None:
                rows = standardize(rows, centres, factors)
            rows = np.require(rows, dtype, ["C_CONTIGUOUS", "ALIGNED"])
            self._predict_block(packed, rows, has_nan, output, result[block])

        n_threads = max(1, min(self._n_threads, len(X) * len(self._trees) // WALKS_PER_THREAD))
        most_rows = max(1, min(WALKERS, BLOCK_CELLS // max(X.shape[1], packed.values.width)))
        n_blocks = n_threads * -(-len(X) // (n_threads * most_rows))
        size = -(-len(X) // n_blocks)
        blocks = [slice(start, start + size) for start in range(0, len(X), size)]
        if n_threads == 1:  # joblib's own set-up takes as long as predicting a row
            for block in blocks:
                predict_block(block)
        else:
            Parallel(n_threads, require="sharedmem")(map(delayed(predict_block), blocks))
        return result

    def _predict_block(
        self, packed: PackedTrees, X: np.ndarray, has_nan: bool, output: Output, out: np.ndarray
    ) -> None:
        groups = find_leaves(packed, X, has_nan)
        if output == "leaves":
            for trees, ends in groups:
                out[:, trees] = ~packed.link.take(ends).T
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


def find_leaves(
    packed: PackedTrees, X: np.ndarray, has_nan: bool
) -> Iterator[tuple[slice, np.ndarray]]:
    """Each group of trees in turn, with the slots (n_trees, n_rows) where the rows end in them."""
    read, row_size = make_reader(packed, X, has_nan)
    size = min(max(1, WALKERS // len(X)), len(packed.roots))
    row_starts = np.tile(np.arange(len(X)) * row_size, size)
    for start in range(0, len(packed.roots), size):
        trees = slice(start, start + size)
        slots = packed.roots[trees].repeat(len(X))
        ends = walk(packed, read, slots, row_starts[: len(slots)])
        yield trees, ends.reshape(-1, len(X))


def walk(
    packed: PackedTrees, read: Reader, slots: np.ndarray, row_starts: np.ndarray
) -> np.ndarray:
    """The slot of the leaf that each walker reaches."""
    drops = []
    while True:
        for _ in range(STEPS_PER_CHECK):
            right = read(slots, row_starts) > packed.limit.take(slots, mode="wrap")
            previous, slots = slots, packed.child.take(slots, mode="wrap")
            slots += right
        moved = slots != previous
        n_moved = np.count_nonzero(moved)
        if n_moved == 0:
            break
        if n_moved <= MOVING_SHARE * len(slots):
            (kept,) = moved.nonzero()
            drops.append((slots, kept))
            slots, row_starts = slots.take(kept, mode="wrap"), row_starts.take(kept, mode="wrap")

    for before, kept in reversed(drops):
        before[kept] = slots
        slots = before
    return slots


def _first_infinite_column(X: np.ndarray) -> int:
    infinite = np.isinf(np.fmin.reduce(X, axis=0)) | np.isinf(np.fmax.reduce(X, axis=0))
    return int(infinite.argmax())
