"""Join an open table's columns, once each is read and encoded, into what a back end takes."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from gpuforest._backends.sparse import SparseTable
from gpuforest._core.by_column import ColumnTable
from gpuforest._model.trees import Array
from gpuforest._tables.columns import Column, Warn
from gpuforest._tables.dlpack import device_of, to_device, to_host
from gpuforest._tables.scales import float_dtype
from gpuforest._tables.sources import Source, column_warnings

COPY_CELLS = 2**18  # of a block stay in the cache while their columns are replaced
COPY_ROWS = 2**12  # at least, to pay for a call for each column

Encoder = Callable[[int, Column, Warn], np.ndarray]  # takes a column's position too


def assemble(source: Source, special: Sequence[int], encode: Encoder, by_column: bool) -> Array:
    """A table of floats. Plain numbers go through `encode` only in the `special` columns."""
    with column_warnings(source.names) as warn:
        return _fill(source, special, lambda j, column: encode(j, column, warn(j)), by_column)


def _fill(
    source: Source,
    special: Sequence[int],
    encode: Callable[[int, Column], np.ndarray],
    by_column: bool,
) -> Array:
    block = source.block
    if device := device_of(block):
        on_host = replace(source, block=to_host(block))
        table = _fill(on_host, special, encode, by_column)
        return block if table is on_host.block else to_device(table, device)

    def read(position: int) -> np.ndarray:
        return encode(position, source.column(position))

    def pack(position: int) -> Any:
        values = read(position)
        return SparseTable.pack(values.astype(float_dtype(values), copy=False))

    def change(position: int) -> np.ndarray | None:
        column = source.column(position)
        column = replace(column, values=np.ascontiguousarray(column.values))
        values = encode(position, column)
        is_same = column.values.dtype.kind == "f" and np.array_equal(values, column.values, True)
        return None if is_same else values

    if isinstance(block, SparseTable):
        source = replace(source, block=(block := block.by_columns()))
        return block.with_columns(special, source.map_columns(pack, special))
    if source.is_mostly_sparse:
        return SparseTable(sparse.hstack(source.map_columns(pack, range(source.shape[1])), "csc"))
    if block is not None:
        changes = zip(special, source.map_columns(change, special), strict=True)
        changed = {position: values for position, values in changes if values is not None}
        return _with_columns(source, changed, float_dtype(block, *changed.values()))

    columns: list[Any] = list(source.arrays) or [None] * source.shape[1]
    unread = sorted({*special, *(j for j, values in enumerate(columns) if values is None)})
    for position, values in zip(unread, source.map_columns(read, unread), strict=True):
        columns[position] = values
    table = ColumnTable(columns, float_dtype(*columns))
    return table if by_column and source.is_long else stack(source, table)


def _with_columns(source: Source, columns: dict[int, np.ndarray], dtype: np.dtype) -> np.ndarray:
    """A dense block with some columns replaced, or itself if nothing changes."""
    block: Any = source.block
    if not columns:
        return block.astype(dtype, copy=False)
    table, step = np.empty_like(block, dtype), max(COPY_CELLS // source.shape[1], COPY_ROWS)

    def copy(start: int) -> None:
        rows = slice(start, start + step)
        table[rows] = block[rows]
        for position, values in columns.items():
            table[rows, position] = values[rows]

    source.map_columns(copy, range(0, len(block), step))
    return table


def stack(source: Source, table: ColumnTable) -> np.ndarray:
    """The columns as one column-major array."""
    if not source.is_long:
        return np.asarray(table)
    stacked = np.empty(table.shape[::-1], table.dtype)
    source.map_columns(lambda j: np.copyto(stacked[j], table.columns[j]), range(len(stacked)))
    return stacked.T
