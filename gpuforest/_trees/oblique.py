"""Standardise a table for oblique splits."""

from dataclasses import replace

import numpy as np

from gpuforest._backends.cpu.combinations import CODE_VALUES
from gpuforest._backends.moments import column_moments, finite_ranges, refuse_large_values
from gpuforest._backends.protocol import Backend, CodedTable
from gpuforest._tables import dense_chunks
from gpuforest._trees.nodes import Array, Columns


def standardize_table(
    backend: Backend, table: Array, columns: Columns
) -> tuple[CodedTable, Columns]:
    """`TrainingSet.table`, and `columns` with centres and factors: its own, or else the table's."""
    if isinstance(table, np.ndarray):
        table = backend.asarray(table)  # it is read three times
    centres, factors = columns.centres, columns.factors
    if centres is None or factors is None:
        centres, factors = _measure(backend, table, columns.level_starts)
    parts = [backend.standardize(chunk, centres, factors) for chunk in dense_chunks(table)]
    values = parts[0] if len(parts) == 1 else backend.concatenate(parts)
    code_values = backend.asarray(CODE_VALUES)
    columns = replace(columns, centres=centres, factors=factors)
    return CodedTable(values, code_values, code_values), columns


def _measure(
    backend: Backend, table: Array, level_starts: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    ranges = finite_ranges(backend, map(backend.asarray, dense_chunks(table)))
    refuse_large_values(np.array([ranges.lows, ranges.highs]), "oblique splits")
    centres, deviations = column_moments(backend, map(backend.asarray, dense_chunks(table)), ranges)
    factors = np.divide(1, deviations, out=np.zeros_like(deviations), where=deviations > 0)
    if level_starts is not None:
        is_categorical = np.diff(level_starts) > 0
        centres[is_categorical], factors[is_categorical] = 0, 1
    return centres, factors
