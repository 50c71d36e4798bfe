"""A table of numbers in its own units, for the neighbour search."""

from typing import Any

import numpy as np

from gpuforest._backends.sparse import SparseTable
from gpuforest._core.by_column import ColumnTable
from gpuforest._model.trees import Array
from gpuforest._tables.assembly import stack
from gpuforest._tables.columns import TEXTS, Column, ColumnError, Kind, Warn, is_wide
from gpuforest._tables.sources import Source, column_warnings, open_table
from gpuforest._tables.text import interpret


def as_table(X: Any) -> Array:
    """A 2-D, non-empty array that holds each value exactly, on the host or on the GPU of `X`."""
    source = open_table(X)
    refuse_sparse(source)
    if source.block is not None:
        return source.block
    positions = range(source.shape[1])
    with column_warnings(source.names) as warn:
        columns = source.map_columns(lambda j: _read_numbers(source.column(j), warn(j)), positions)
    common = np.result_type(*{values.dtype for values in columns})
    if common == np.float64:
        columns = source.map_columns(lambda j: _exact_floats(columns[j]), positions)
    return stack(source, ColumnTable(columns, common))


def refuse_sparse(source: Source) -> None:
    if isinstance(source.block, SparseTable):
        raise TypeError("X is sparse, and sparse input is not supported. Pass X.toarray().")


def _read_numbers(column: Column, warn: Warn) -> np.ndarray:
    if column.kind in TEXTS and not column.is_category:
        column = interpret(column, warn)
    if column.is_empty():
        return np.full(len(column), np.nan, np.float32)
    if column.kind != Kind.NUMBERS or column.is_category:
        held = "categories" if column.is_category else column.kind
        raise ColumnError(f"holds {held}. Distances need numbers: encode the column first.")
    values = column.values
    if column.index is not None and column.index.min() < 0:
        return column.spread(values if values.dtype == np.float32 else _exact_floats(values))
    if values.dtype.kind == "O" or values.itemsize > 8:
        values = _exact_floats(values)
    return values if column.index is None else values[column.index]


def _exact_floats(values: np.ndarray) -> np.ndarray:
    """`values` as float64, which must keep integers as they are, and other values apart."""
    if values.dtype.kind != "O" and values.itemsize <= 8 and not is_wide(values):
        return values.astype(np.float64, copy=False)
    with np.errstate(invalid="ignore", over="ignore"):
        floats = values.astype(np.float64)
        if values.dtype.kind == "O":
            rounded = any(isinstance(value, int) for value in values[floats != values])
            is_exact = not rounded and len(set(floats)) == len(set(values))
        else:
            is_exact = np.array_equal(floats.astype(values.dtype), values, equal_nan=True)
    if not is_exact:
        raise ColumnError(
            "holds values that would lose precision in float64, the only dtype that suits the "
            "whole table. Subtract an offset or use a coarser unit, or convert them to float64 "
            "yourself."
        )
    return floats
