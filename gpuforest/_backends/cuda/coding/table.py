"""Replace each column's values by their ranks, as docs/internals/specification.md defines them."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from gpuforest._backends.code_budget import CodeBudget
from gpuforest._backends.cuda.coding.ranges import N_GAP_CLASSES, find_code_ranges, sort_columns
from gpuforest._backends.cuda.runtime import (
    WARP,
    Module,
    Runtime,
    Struct,
    as_bytes,
    ceil_div,
    format_of,
)
from gpuforest._backends.cuda.source import C_TYPES
from gpuforest._backends.protocol import CodedTable, InfiniteValueError
from gpuforest._backends.sparse import SparseTable, code_entries
from gpuforest._core.by_column import HostTable
from gpuforest._model.trees import Array

GROUP_CELLS = 2**29  # a group of columns counts its cells, twice over, in int32
CHUNK_BYTES = 2**28  # of a host table, are uploaded at a time
SEARCH_TILE = 2**14  # rows that a block codes, enough to pay for loading its samples
SEARCH_THREADS = 512
TILE_ROWS, TILE_COLUMNS, TILE_THREADS = 64, 32, 256
DENSE_CELLS = 2**27  # a sparse table with no more gets dense codes, which are faster to gather
FILL_ROWS = 32  # of a sparse column, are filled by one thread


def code_table(runtime: Runtime, X: Array, dense: bool = False) -> CodedTable:
    if isinstance(X, SparseTable):
        return _code_sparse(runtime, X, dense)
    coder = _Coder(runtime, X)
    n_features = X.shape[1]
    group_size = coder.columns_per_group()
    for first in range(0, n_features, group_size):
        coder.code_group(first, min(first + group_size, n_features))
    if X.dtype.kind == "f" and (from_end := int(runtime.download(coder.infinite)[0])):
        raise InfiniteValueError(n_features - from_end)
    return coder.table


def _code_sparse(runtime: Runtime, X: SparseTable, dense: bool) -> CodedTable:
    table = code_entries(X, lambda packed: code_table(runtime, packed).moved(runtime.download))
    table, (n_rows, n_features) = table.moved(runtime.upload), X.shape
    if X.is_mostly_zeros and n_rows * n_features > DENSE_CELLS and not dense:
        return table
    module, entries, codes = _module(runtime, X), table.codes, runtime.empty(X.shape, np.uint16)
    module.launch_threads(
        "fill_codes", ceil_div(n_rows, FILL_ROWS) * n_features, n_rows, n_features, FILL_ROWS,
        entries.bases, codes,
    )  # fmt: skip
    module.launch_threads(
        "add_entries", len(entries.rows), n_features, entries.starts, entries.rows, entries.steps,
        entries.bases, codes,
    )  # fmt: skip
    return replace(table, codes=codes)


def _key_dtype(X: Array) -> np.dtype:
    return np.dtype(np.uint64 if X.dtype.itemsize == 8 else np.uint32)


def _module(runtime: Runtime, X: Array) -> Module:
    return runtime.module(
        "coding/table",
        Key=C_TYPES[_key_dtype(X)],
        TILE_ROWS=TILE_ROWS,
        TILE_COLUMNS=TILE_COLUMNS,
        TILE_THREADS=TILE_THREADS,
    )


class _Coder:
    """Codes one table, a group of columns at a time. A group is worked on column-major."""

    def __init__(self, runtime: Runtime, X: Array) -> None:
        self.runtime = runtime
        self.X = X
        self.n_rows, self.n_features = X.shape
        self.budget = budget = CodeBudget.of(self.n_rows, X.dtype)
        self.key_dtype = _key_dtype(X)
        self.module = _module(runtime, X)
        self.format = format_of(self.module, budget.dtype)
        lows = runtime.zeros((self.n_features, budget.n_codes), budget.dtype)
        highs = runtime.zeros(lows.shape, lows.dtype) if budget.may_overflow else lows
        self.table = CodedTable(runtime.empty(X.shape, np.uint16), lows, highs)
        self.infinite = runtime.zeros(1, np.int32)  # the first such column, counted from the end

    def columns_per_group(self) -> int:
        """As many as fit in half of the free memory, and evenly many in each group."""
        # Keys as given, sorted, distinct and opening a code; then masses, codes and counters.
        column_bytes = (3 * self.n_rows + self.budget.n_codes) * self.key_dtype.itemsize
        column_bytes += 8 * self.n_rows + 4 * N_GAP_CLASSES * self.budget.may_overflow + 64
        most = min(self.runtime.free_bytes() // 2 // column_bytes, GROUP_CELLS // self.n_rows)
        return ceil_div(self.n_features, ceil_div(self.n_features, max(most, 1)))

    def code_group(self, first: int, stop: int) -> None:
        runtime, n_rows, n_columns = self.runtime, self.n_rows, stop - first
        keys = self._load_keys(first, stop)
        low_keys, n_used = find_code_ranges(
            runtime,
            sort_columns(runtime, keys, self.budget.dtype.itemsize),
            self.budget,
            self.table.lows[first:stop],
            self.table.highs[first:stop],
        )
        codes = runtime.empty(keys.shape, np.uint16)
        n_tiles = ceil_div(n_rows, SEARCH_TILE)
        block = min(SEARCH_THREADS, WARP * ceil_div(n_rows, WARP))
        self.module.launch(
            "find_codes", n_columns * n_tiles, block, keys, n_rows, SEARCH_TILE, n_tiles,
            self.format, low_keys, self.budget.n_codes, n_used, codes,
        )  # fmt: skip
        self._copy(
            "store_codes", (n_rows, n_columns), codes, self._window(0, 1, n_rows),
            self.table.codes, self._window(first, self.n_features, 1),
        )  # fmt: skip

    def _load_keys(self, first: int, stop: int) -> Array:
        keys = self.runtime.empty((stop - first, self.n_rows), self.key_dtype)
        for values, window, shape, row, column in self._pieces(first, stop):
            target = self._window(column * self.n_rows + row, 1, self.n_rows)
            self._copy(
                "load_keys", shape, as_bytes(values), window, self.format, keys, target,
                self.n_features - first - column, self.infinite,
            )  # fmt: skip
        return keys

    def _pieces(
        self, first: int, stop: int
    ) -> Iterator[tuple[Array, Struct, tuple[int, int], int, int]]:
        """Device buffers that cover a group: each with its window, shape, first row and column."""
        X, n_rows, n_columns = self.X, self.n_rows, stop - first
        if not isinstance(X, HostTable):
            yield X, self._window(first, self.n_features, 1), (n_rows, n_columns), 0, 0
        elif isinstance(X, np.ndarray) and abs(X.strides[0]) < abs(X.strides[1]):
            # Column-major: spare the host a transpose.
            for column, chunk in self._upload(X[:, first:stop].T):
                yield chunk, self._window(0, 1, n_rows), (n_rows, len(chunk)), 0, column
        else:
            for row, chunk in self._upload(X[:, first:stop]):
                yield chunk, self._window(0, n_columns, 1), (len(chunk), n_columns), row, 0

    def _upload(self, array: HostTable) -> Iterator[tuple[int, Array]]:
        step = max(CHUNK_BYTES // array[:1].nbytes, 1)
        return zip(range(0, len(array), step), self.runtime.upload_chunks(array, step), strict=True)

    def _window(self, start: int, row_stride: int, column_stride: int) -> Struct:
        return self.module.struct(
            "Window", start=start, row_stride=row_stride, column_stride=column_stride
        )

    def _copy(self, kernel: str, shape: tuple[int, int], *arguments: object) -> None:
        grid = ceil_div(shape[0], TILE_ROWS) * ceil_div(shape[1], TILE_COLUMNS)
        self.module.launch(kernel, grid, TILE_THREADS, *shape, *arguments)


def standardize(runtime: Runtime, X: Array, centres: np.ndarray, factors: np.ndarray) -> Array:
    """Row-major, as codes are."""
    module = runtime.module("coding/standardize")
    n_features = X.shape[1]
    result = runtime.empty(X.shape, np.float32)
    scaling = runtime.upload(np.array([centres, factors]))
    infinite = runtime.zeros(1, np.int32)  # the first such column, counted from the end
    value_format = format_of(module, np.dtype(np.uint8) if X.dtype == np.bool_ else X.dtype)
    chunk_rows = max(CHUNK_BYTES // (n_features * X.dtype.itemsize), 1)
    chunks: Iterable[Array] = [X]
    if isinstance(X, SparseTable):
        chunks = map(runtime.upload, X.dense_chunks())
    elif isinstance(X, np.ndarray):
        chunks = runtime.upload_chunks(X, chunk_rows)
    first = 0
    for chunk in chunks:
        module.launch_threads(
            "standardize", chunk.size, as_bytes(chunk), value_format, scaling,
            result[first:], infinite, chunk.size, n_features,
        )  # fmt: skip
        first += len(chunk)
    if X.dtype.kind == "f" and (from_end := int(runtime.download(infinite)[0])):
        raise InfiniteValueError(n_features - from_end)
    return result
