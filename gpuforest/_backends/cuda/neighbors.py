"""Find nearest neighbours: a float32 screen bounds groups of points, and exact distances decide."""

import numpy as np

from gpuforest._backends.cuda.runtime import WARP, Module, Runtime, ceil_div
from gpuforest._backends.cuda.source import C_TYPES
from gpuforest._backends.protocol import ColumnRanges, Metric
from gpuforest._backends.screening import CENTRE_SAMPLES, SCREEN_GAIN, margins
from gpuforest._model.trees import Array

SIDE = 16  # as in screening.cu: a block of the screen has SIDE * SIDE threads
GROUP_ROWS = 64  # a multiple of WARP. Larger groups mean fewer minima but more exact distances
THREAD_QUERIES = 8  # 8 or 16
STAGE_DEPTH = 8  # columns between barriers: 8, or 16 with 8 queries a thread
SELECT_WARPS = 2  # per block; their lists of MAX_NEIGHBORS fit in any GPU's shared memory
PRODUCTS_PER_STEP = 16  # of `Runtime.most_per_launch`
MINIMA_BYTES = 2**29  # the most that one chunk of queries may take

BLOCK = 256
THREADS_PER_MULTIPROCESSOR = 1024  # of a column reduction; each ends with atomics
MIN_STRIP_ROWS = 16
COLUMNS_PER_THREAD = 8


def find_neighbors(
    runtime: Runtime, X: Array, queries: Array | None, k: int, metric: Metric
) -> tuple[Array, Array]:
    n_rows, n_features = X.shape
    n_queries = n_rows if queries is None else len(queries)
    points = place_points(runtime, X, metric)
    targets = points if queries is None else place_points(runtime, queries, metric)
    screen = Screen(runtime, points, n_rows)
    distances = runtime.empty((n_queries, k), np.float64)
    indices = runtime.empty((n_queries, k), np.int64)

    module = runtime.module(
        "neighbors/search", GROUP_ROWS=GROUP_ROWS, SCREEN_GAIN=SCREEN_GAIN.hex()
    )
    chunk_queries = screen.queries_within(min(MINIMA_BYTES, runtime.free_bytes() // 4))
    for start in range(0, n_queries, chunk_queries):
        count = min(chunk_queries, n_queries - start)
        chunk = targets[start // WARP :]
        module.launch(
            "select_neighbors", ceil_div(count, SELECT_WARPS), SELECT_WARPS * WARP,
            chunk, points, *screen.screen_groups(chunk, count), distances[start:], indices[start:],
            metric.gain, start if queries is None else -1,
            count, n_rows, n_features, screen.n_groups, k,
            shared_bytes=SELECT_WARPS * k * module.dtype("Neighbor").itemsize,
        )  # fmt: skip
    return distances, indices


class Screen:
    """Points, centred and packed into float32 tiles."""

    def __init__(self, runtime: Runtime, points: Array, n_rows: int) -> None:
        self._runtime = runtime
        self._module = runtime.module(
            "neighbors/screening",
            GROUP_ROWS=GROUP_ROWS,
            THREAD_QUERIES=THREAD_QUERIES,
            STAGE_DEPTH=STAGE_DEPTH,
            SCREEN_GAIN=SCREEN_GAIN.hex(),
        )
        self._n_features = n_features = points.shape[1]
        self._depth = ceil_div(n_features, STAGE_DEPTH) * STAGE_DEPTH
        self._tile_queries = SIDE * THREAD_QUERIES
        self.n_groups = ceil_div(n_rows, SIDE * GROUP_ROWS) * SIDE
        relative, self._absolute_margin = margins(n_features, np.float32)
        self._kept = 1 - relative

        self._centre = runtime.empty(n_features, np.float64)
        n_samples = min(n_rows, CENTRE_SAMPLES)
        self._module.launch(
            "find_centre", n_features, n_samples, points, self._centre, n_rows, n_features,
            shared_bytes=8 * n_samples,
        )  # fmt: skip
        n_padded = self.n_groups * GROUP_ROWS
        self._tiles = runtime.empty(n_padded * self._depth, np.float32)
        self._lengths = runtime.empty(n_padded, np.float32)
        self._module.launch(
            "pack_points", n_padded // (SIDE * SIDE), SIDE * SIDE,
            points, self._centre, self._tiles, self._lengths, self._kept,
            n_rows, n_features, self._depth,
        )  # fmt: skip

    def queries_within(self, n_bytes: int) -> int:
        """How many queries a launch of `screen_groups` takes in this memory: one tile or more."""
        query_bytes = 4 * (self.n_groups + self._depth) + 8
        query_steps = self.n_groups * GROUP_ROWS * self._depth // PRODUCTS_PER_STEP
        most = min(n_bytes // query_bytes, self._runtime.most_per_launch(query_steps))
        return max(most // self._tile_queries, 1) * self._tile_queries

    def screen_groups(self, queries: Array, n_queries: int) -> tuple[Array, Array]:
        """The least scores (padded queries, n_groups) and floors of the first `n_queries`."""
        n_tiles = ceil_div(n_queries, self._tile_queries)
        n_padded = n_tiles * self._tile_queries
        tiles = self._runtime.empty(n_padded * self._depth, np.float32)
        floors = self._runtime.empty(n_padded, np.float64)
        self._module.launch(
            "pack_queries", n_tiles, self._tile_queries,
            queries, self._centre, tiles, floors, self._kept, self._absolute_margin,
            n_queries, self._n_features, self._depth,
        )  # fmt: skip
        minima = self._runtime.empty((n_padded, self.n_groups), np.float32)
        self._module.launch(
            "screen_groups", n_tiles * self.n_groups // SIDE, SIDE * SIDE,
            tiles, self._tiles, self._lengths, minima, n_tiles, self.n_groups, self._depth,
        )  # fmt: skip
        return minima, floors


def readable(runtime: Runtime, X: Array) -> Array:
    """The same values in a dtype that kernels have."""
    if X.dtype == np.bool_:
        return X.view(np.uint8)
    return runtime.astype(X, np.float32) if X.dtype == np.float16 else X


def column_ranges(runtime: Runtime, X: Array) -> ColumnRanges:
    complements, keys, has_missing = _reduce_columns(runtime, "column_ranges", X, 3)
    keys = np.array([~complements, keys])
    # A column of NaN alone has no keys, and its zeros decode as NaN.
    lows, highs = np.where(keys >> 63, keys ^ np.uint64(2**63), ~keys).view(np.float64)
    return ColumnRanges(lows, highs, has_missing > 0)


def sum_columns(runtime: Runtime, X: Array, lows: np.ndarray, steps: np.ndarray) -> np.ndarray:
    return _reduce_columns(
        runtime, "sum_columns", X, 4, runtime.upload(lows), runtime.upload(steps)
    )


def place_points(runtime: Runtime, X: Array, metric: Metric) -> Array:
    """float64 (ceil(n_rows / WARP), n_features, WARP)."""
    X = readable(runtime, X)
    n_rows, n_features = X.shape
    points = runtime.empty((ceil_div(n_rows, WARP), n_features, WARP), np.float64)
    columns = runtime.upload(np.array([metric.fills, metric.origins, metric.scales]))
    n_threads = len(points) * WARP * ceil_div(n_features, COLUMNS_PER_THREAD)
    _module(runtime, X).launch(
        "place_points", ceil_div(n_threads, BLOCK), BLOCK,
        X, columns, metric.gain, points, n_rows, n_features,
    )  # fmt: skip
    return points


def _reduce_columns(
    runtime: Runtime, kernel: str, X: Array, n_results: int, *inputs: Array
) -> np.ndarray:
    X = readable(runtime, X)
    n_rows, n_features = X.shape
    n_threads = runtime.n_multiprocessors * THREADS_PER_MULTIPROCESSOR
    n_strips = min(ceil_div(n_threads, n_features), ceil_div(n_rows, MIN_STRIP_ROWS))
    results = runtime.zeros((n_results, n_features), np.uint64)
    _module(runtime, X).launch(
        kernel, ceil_div(n_strips * n_features, BLOCK), BLOCK,
        X, *inputs, results, n_rows, n_features, n_strips,
    )  # fmt: skip
    return runtime.download(results)


def _module(runtime: Runtime, X: Array) -> Module:
    return runtime.module(
        "neighbors/points", Value=C_TYPES[X.dtype], COLUMNS_PER_THREAD=COLUMNS_PER_THREAD
    )
