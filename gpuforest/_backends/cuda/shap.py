"""Launch the SHAP kernels."""

import numpy as np

from gpuforest._backends.cuda.runtime import (
    WARP,
    Module,
    Runtime,
    as_bytes,
    ceil_div,
    format_of,
)
from gpuforest._backends.cuda.source import C_TYPES
from gpuforest._backends.protocol import InfiniteValueError
from gpuforest._backends.protocol.shap import Readout
from gpuforest._backends.shap import count_points, quadrature, read_leaves
from gpuforest._core.floats import round_down
from gpuforest._model.trees import Array, Trees, group_trees

TRACE_THREADS = 512
THREADS = 128  # rows in a block
POINTS = 8  # that a thread takes at once
WIDTH = 4  # the same, of several classes or outputs
WARP_SHARED_BYTES = 6656  # for the frames of the lowest splits
WARPS_PER_MULTIPROCESSOR = 32  # in a launch; those that do not fit find no task left
FLOAT32_DEPTH = 64  # deeper trees are walked in float64, since each edge adds a rounding error
SCRATCH_BYTES = 2**29  # for the frames of the other splits
CHUNK_ROWS = 2**15
CHUNK_BYTES = 2**28  # of a chunk's sums
GROUP_CELLS = 2**16  # leaves times values that the host prepares at once
SPLIT_STEPS = 2  # for a row and a value, in the steps of `Runtime.most_per_launch`
FLOAT64_COST = 8  # times as many
SUM_BITS = 59  # a sum over all trees, of values from -1 to 1, stays well within int64


class Explainer:
    def __init__(self, runtime: Runtime, trees: Trees, dtype: np.dtype, hard_votes: bool) -> None:
        if trees.leaf_starts[-1] >= 2**30:
            raise MemoryError("An edge's number must fit in int32.")
        self._runtime, self._dtype, self._n_trees = runtime, dtype, len(trees)
        self._most_splits = int(np.diff(trees.split_starts).max())
        self._level_starts = self._upload(trees.columns.level_starts)
        splits, traces, roots, most = self._trace_paths(trees)
        groups = group_trees(trees, GROUP_CELLS // trees.width)
        tables, means = zip(*(read_leaves(trees, run, hard_votes) for run in groups), strict=True)
        self.expected, self._n_values = np.sum(means, axis=0), tables[0].shape[1]
        self._depth, n_columns = runtime.download(most).tolist()
        self._real = real = np.dtype(np.float32 if self._depth <= FLOAT32_DEPTH else np.float64)
        self._threads, self._points = THREADS, POINTS
        self._width = 1 if self._n_values == 1 else WIDTH

        module, n_tiles = self._module(False), ceil_div(count_points(n_columns), POINTS)
        odds, root_reach = quadrature(n_tiles * POINTS)
        chances = runtime.empty((len(splits), n_tiles, POINTS + 4), real)
        arguments = (traces, runtime.upload(odds), chances, len(splits), n_tiles)
        module.launch_threads("fill_chances", len(splits) * n_tiles, *arguments)
        values, spans = self._scale_values(np.concatenate(tables))
        steps = 2.0 ** (SUM_BITS - len(trees).bit_length())
        self._units = spans / steps / len(trees)  # what one step of each value's sums is worth
        ranks = trees.columns.level_ranks
        self._forest = module.struct(
            "Forest",
            splits=splits,
            chances=chances,
            values=runtime.upload(values),
            roots=roots,
            level_ranks=self._upload(ranks),
            n_levels=0 if ranks is None else ranks.shape[1],
            root_reach=runtime.upload((root_reach * steps).astype(real)),
            lift_factors=runtime.upload(((1 + odds) ** 2).astype(real)),
            n_point_tiles=n_tiles,
            n_value_tiles=values.shape[1] // self._width,
        )
        runtime.synchronize()  # other threads may read the splits from streams of their own

    def chunk_rows(self, n_features: int, interactions: bool) -> int:
        row_bytes = 8 * self._n_values * n_features ** (1 + interactions)
        return max(min(CHUNK_ROWS, CHUNK_BYTES // row_bytes), 1)

    def shap_values(self, X: Array, interactions: bool, readout: Readout) -> Array:
        runtime, module = self._runtime, self._runtime.module("shap/paths")
        n_rows, n_features = X.shape
        on_host, features = isinstance(X, np.ndarray), [n_features] * (1 + interactions)
        rows = runtime.upload(X) if on_host else X
        rows = rows if rows.dtype == np.float32 else runtime.astype(rows, self._dtype)
        cells, infinite = runtime.empty((n_features, n_rows), np.uint64), runtime.zeros(1, np.int32)
        module.launch_threads(
            "key_cells", cells.size, as_bytes(rows), format_of(module, rows.dtype),
            self._level_starts, cells, infinite, n_rows, n_features,
        )  # fmt: skip
        if from_last := int(runtime.download(infinite)[0]):
            raise InfiniteValueError(n_features - from_last)

        sums = runtime.zeros((self._n_values, *features, n_rows), np.uint64)
        self._walk_paths(cells, sums, interactions)
        result = runtime.empty((n_rows, *features, len(readout.sources)), np.float64)
        factors = runtime.upload(readout.factors * self._units[readout.sources])
        self._module(interactions).launch_threads(
            "read_sums", result.size, sums.view(np.int64), runtime.upload(readout.sources), factors,
            result, n_rows, n_features, len(readout.sources),
        )  # fmt: skip
        if on_host:
            return runtime.download(result)
        runtime.synchronize()  # so that a progress bar tells the truth
        return result

    def _module(self, interactions: bool) -> Module:
        sizes = {"POINTS": self._points, "WIDTH": self._width, "THREADS": self._threads}
        real = C_TYPES[self._real]
        return self._runtime.module("shap/walk", Real=real, INTERACTIONS=int(interactions), **sizes)

    def _upload(self, array: np.ndarray | None) -> Array:
        return None if array is None else self._runtime.upload(array)

    def _trace_paths(self, trees: Trees) -> tuple[Array, Array, Array, Array]:
        """The kernel's `splits`, `traces`, `roots` and `most`."""
        runtime, module = self._runtime, self._runtime.module("shap/paths")
        limit, all_right = round_down(trees.threshold, trees.threshold_rest, self._dtype)
        names = ("split_starts", "root", "feature", "missing_left", "children", "leaf_weight")
        nodes = module.struct(
            "Nodes",
            **{name: runtime.upload(getattr(trees, name)) for name in names},
            limit=runtime.upload(limit.view(np.uint64)),
            all_right=runtime.upload(all_right.view(np.uint8)),
            level_starts=self._level_starts,
        )
        results = (
            module.empty("Split", len(limit)),
            module.empty("Trace", len(limit)),
            runtime.empty(len(trees), np.int32),
            runtime.zeros(2, np.int32),
        )
        scratch = (runtime.empty(len(limit), np.int32) for _ in range(2))
        arguments = (nodes, format_of(module, self._dtype), *results, *scratch)
        module.launch("trace_paths", len(trees), TRACE_THREADS, *arguments)
        return results

    def _scale_values(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """From -1 to 1, so that rounding errors are relative to the range; and their scales."""
        values -= self.expected[-self._n_values :]
        spans = np.maximum(values.max(axis=0), -values.min(axis=0))
        width = self._width * ceil_div(self._n_values, self._width)
        scaled = np.zeros((len(values), width), self._real)
        np.divide(values, np.where(spans > 0, spans, 1), out=scaled[:, : self._n_values])
        return scaled, spans

    def _walk_paths(self, cells: Array, sums: Array, interactions: bool) -> None:
        runtime, forest, (n_features, n_rows) = self._runtime, self._forest, cells.shape
        threads, width, points = self._threads, self._width, self._points
        n_warps, n_frames = threads // WARP, max(self._depth - 1, 1)
        frame_bytes = WARP * ((1 + width + interactions) * points * self._real.itemsize + 4)
        room = min(WARP_SHARED_BYTES, (runtime.max_shared_bytes - 16) // n_warps)
        n_low = min(room // frame_bytes, n_frames)

        n_tiles = forest["n_point_tiles"] * forest["n_value_tiles"] * ceil_div(n_rows, threads)
        n_tasks, block_bytes = self._n_trees * n_tiles, n_warps * n_frames * frame_bytes
        n_blocks = runtime.n_multiprocessors * ceil_div(WARPS_PER_MULTIPROCESSOR, n_warps)
        n_blocks = min(n_blocks, n_tasks, max(SCRATCH_BYTES // block_bytes, 1))
        scratch = runtime.empty(n_blocks * block_bytes, np.uint8)
        steps = SPLIT_STEPS * width * (n_frames if interactions else 1)
        steps *= FLOAT64_COST if self._real == np.float64 else 1
        most = runtime.most_per_launch(steps * threads * max(self._most_splits, 1))
        size = ceil_div(n_tasks, ceil_div(n_tasks, max(most, n_blocks)))
        for first in range(0, n_tasks, size):
            self._module(interactions).launch(
                "walk_paths", n_blocks, threads, forest, cells, sums, scratch,
                runtime.zeros(1, np.int32), first, min(size, n_tasks - first), n_rows, n_features,
                self._n_values, n_frames, n_low, shared_bytes=n_warps * n_low * frame_bytes,
            )  # fmt: skip
