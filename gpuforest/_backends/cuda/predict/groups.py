"""Predict with a forest of any size: all at once if the GPU has room, else in groups of trees."""

import threading
from collections.abc import Iterable, Iterator

import numpy as np

from gpuforest._backends.cuda.predict.predictor import Predictor
from gpuforest._backends.cuda.runtime import Runtime
from gpuforest._backends.importance import Permutation
from gpuforest._backends.memory import explain_shortage
from gpuforest._backends.prediction import check_voting, result_layout
from gpuforest._backends.protocol import BaggedRows, OobSums, Output, Scoring
from gpuforest._core.by_column import HostTable
from gpuforest._model.leaves import add_leaves
from gpuforest._model.trees import Array, Trees, take_trees

GROUP_MEMORY_SHARE = 0.5  # of the free memory
GROUP_LEAVES = 2**27  # rows times trees


class GroupingPredictor:
    """The GPU finds a group's leaves, and the host adds their values in the order of the trees."""

    def __init__(self, runtime: Runtime, trees: Trees) -> None:
        self._runtime = runtime
        self._trees = trees
        self._whole: Predictor | None = None
        self._lock = threading.Lock()

    def predict(self, X: Array, output: Output, hard_votes: bool = False) -> Array:
        try:
            if whole := self._whole_if_it_may_fit():
                return whole.predict(X, output, hard_votes)
        except MemoryError:
            self._whole = whole = None  # releases its arrays
        with explain_shortage(self._runtime, "predict with one tree at a time"):
            result = self._predict_in_groups(X, output, hard_votes)
            return result if isinstance(X, HostTable) else self._runtime.upload(result)

    def sum_out_of_bag(self, blocks: Iterable[BaggedRows], scoring: Scoring) -> OobSums:
        return self._all_trees().sum_out_of_bag(blocks, scoring)

    def sum_increases(self, permutation: Permutation) -> np.ndarray:
        return self._all_trees().sum_increases(permutation)

    def _all_trees(self) -> Predictor:
        """MemoryError unless the GPU has room for them."""
        if whole := self._whole_if_it_may_fit():
            return whole
        raise MemoryError(f"The trees take {self._trees.nbytes:,} bytes.")

    def _whole_if_it_may_fit(self) -> Predictor | None:
        """Uploading and packing trees takes about as many bytes as they have."""
        with self._lock:
            if self._whole is None:
                on_host = isinstance(self._trees.root, np.ndarray)
                if not on_host or self._trees.nbytes < self._runtime.free_bytes():
                    self._whole = Predictor(self._runtime, self._trees)
            return self._whole

    def _predict_in_groups(self, X: Array, output: Output, hard_votes: bool) -> np.ndarray:
        trees = self._trees.moved(self._to_host)
        check_voting(trees, hard_votes)
        groups = self._find_leaves(trees, X)
        if output == "leaves":
            return np.hstack([leaves for _, leaves in groups])
        sums = np.zeros((len(X), max(trees.n_classes, 1)))
        for group, leaves in groups:
            *_, sums = add_leaves(sums, group, leaves, hard_votes)
        means = sums / len(trees)
        row_shape, dtype = result_layout(trees, output)
        result = means.argmax(axis=1) if output == "classes" else means
        return np.asarray(result, dtype).reshape(len(X), *row_shape)

    def _find_leaves(self, trees: Trees, X: Array) -> Iterator[tuple[Trees, np.ndarray]]:
        """Each group, with its rows' leaves. Groups are halved until they fit."""
        share = GROUP_MEMORY_SHARE * self._runtime.free_bytes() / trees.nbytes
        start, size = 0, max(min(int(share * len(trees)), GROUP_LEAVES // len(X)), 1)
        while start < len(trees):
            group = take_trees(trees, slice(start, start + size))
            try:
                leaves = self._to_host(Predictor(self._runtime, group).predict(X, "leaves"))
            except MemoryError:
                if len(group) == 1:
                    raise
                size = len(group) // 2
            else:
                yield group, leaves
                start += size

    def _to_host(self, array: Array) -> np.ndarray:
        return array if isinstance(array, np.ndarray) else self._runtime.download(array)
