"""Prediction in NumPy: many (tree, row) walkers take each step together."""

import threading

import numpy as np
from joblib import Parallel, delayed

from gpuforest._backends.cpu.prediction_nodes import Nodes, comparison_dtype, pack_nodes
from gpuforest._backends.protocol import InfiniteValueError, Output
from gpuforest._trees.nodes import Trees

WALKERS = 2**14
BLOCK_CELLS = 2**19
STEPS_PER_CHECK = 4


class Predictor:
    def __init__(self, trees: Trees, n_threads: int) -> None:
        self._trees = trees
        self._n_threads = n_threads
        self._nodes: dict[np.dtype, Nodes] = {}
        self._lock = threading.Lock()

    def predict(self, X: np.ndarray, output: Output) -> np.ndarray:
        dtype = comparison_dtype(X.dtype)
        with self._lock:
            if dtype not in self._nodes:
                self._nodes[dtype] = pack_nodes(self._trees, dtype)
        if len(columns := np.flatnonzero(np.isinf(X).any(axis=0))):
            raise InfiniteValueError(int(columns[0]))
        size = max(1, min(WALKERS, BLOCK_CELLS // max(X.shape[1], self._trees.n_classes)))
        blocks = [X[start : start + size] for start in range(0, len(X), size)]
        if len(blocks) == 1:
            return self._predict_block(X, dtype, output)
        run = Parallel(self._n_threads, require="sharedmem")
        return np.concatenate(run(delayed(self._predict_block)(b, dtype, output) for b in blocks))

    def _predict_block(self, X: np.ndarray, dtype: np.dtype, output: Output) -> np.ndarray:
        trees, nodes = self._trees, self._nodes[dtype]
        X = np.ascontiguousarray(X, dtype)
        size = max(1, WALKERS // len(X))
        groups = (nodes.roots[start : start + size] for start in range(0, len(trees), size))
        leaves = np.concatenate([find_leaves(nodes, roots, X) for roots in groups])
        if output == "leaves":
            return (leaves.T - trees.split_starts[:-1] - np.arange(len(trees))).astype(
                np.int32, "C"
            )
        sums = np.zeros((len(X), trees.n_classes) if trees.n_classes else len(X))
        for tree, leaf in enumerate(leaves):
            if trees.n_classes:
                vote = trees.leaf_class[leaf]
                pure = vote >= 0
                sums[pure, vote[pure]] += 1
                sums[~pure] += trees.shares[trees.share_starts[tree] + ~vote[~pure]]
            else:
                sums += trees.leaf_mean[leaf]
        sums /= len(trees)
        return sums if output == "values" else sums.argmax(axis=1).astype(np.int32)


def find_leaves(nodes: Nodes, roots: np.ndarray, X: np.ndarray) -> np.ndarray:
    slot = roots.repeat(len(X))
    row = np.tile(np.arange(len(X)) * X.shape[1], len(roots))
    walker = np.arange(len(slot))
    ends = np.empty_like(slot)
    while len(slot):
        for _ in range(STEPS_PER_CHECK):
            value = X.take(row + nodes.feature[slot])
            right = (value > nodes.limit[slot]) | (np.isnan(value) & nodes.missing_right[slot])
            slot = nodes.child[slot] + right
        ends[walker] = slot
        moving = np.flatnonzero(nodes.child[slot] != slot)
        slot, row, walker = slot[moving], row[moving], walker[moving]
    return nodes.leaf[ends].reshape(len(roots), -1)
