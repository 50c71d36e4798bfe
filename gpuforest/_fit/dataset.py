"""A table that several fits, or several processes, read and code only once."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from gpuforest._backends.moments import finite_ranges, refuse_large_values
from gpuforest._backends.protocol import Backend, CodedTable
from gpuforest._core.by_column import HostTable
from gpuforest._core.combinations import CODE_VALUES
from gpuforest._core.constants import MIN_EXPONENT
from gpuforest._fit.checksum import sample_rows
from gpuforest._model.trees import Array, Columns, Trees
from gpuforest._tables import Schema, dense_chunks, move_to, read_training_table

# One table's codes, by the back end's name and by whether they are for oblique splits.
Codings = dict[tuple[str, bool], tuple[CodedTable, Columns]]

SAMPLED_CELLS = 2**18  # set the centres and factors, within these numbers of rows:
FEWEST_SAMPLED_ROWS, MOST_SAMPLED_ROWS = 64, 2048
NORMAL_SPREAD = 1.15  # three in four normal values lie within this many standard deviations


class SharedTable:
    """Stands for X in the `fit` of unfitted forests. It keeps only its latest reading."""

    def __init__(self, X: Any) -> None:
        self._X = X
        self._request: tuple[np.ndarray, np.ndarray] | None = None
        self._reading: tuple[Array, Schema, Codings]

    def read(self, categorical_features: Any, keep: Any) -> tuple[Array, Schema, Codings]:
        """What `read_training_table` returns, and the codes that fits have made of it."""
        request = np.asarray(categorical_features), np.asarray(keep)
        if self._request is None or not all(map(_is_same, request, self._request)):
            self._reading = *read_training_table(self._X, categorical_features, keep), {}
            self._request = request
        return self._reading


class Delegation(NamedTuple):
    """Stands for X in a `fit` whose trees are grown elsewhere."""

    X: Any
    grow: Callable[..., Trees]  # in place of `grow_forest`
    device: str  # for the rest of the fit


def code_once(
    backend: Backend, table: Array, columns: Columns, is_oblique: bool, codings: Codings | None
) -> tuple[CodedTable, Columns]:
    """`TrainingSet.table` and the trees' columns, which `codings` may hold already."""
    codings = {} if codings is None else codings
    if (kind := (backend.name, is_oblique)) not in codings:
        if is_oblique:
            codings[kind] = standardize_table(backend, table, columns)
        else:
            codings[kind] = backend.code_table(table), columns
    return codings[kind]


def _is_same(first: np.ndarray, second: np.ndarray) -> bool:
    """A mask is not the positions 0 and 1."""
    return first.dtype == second.dtype and np.array_equal(first, second)


def standardize_table(
    backend: Backend, table: Array, columns: Columns
) -> tuple[CodedTable, Columns]:
    """`TrainingSet.table`, and `columns` with centres and factors: its own, or else the table's."""
    if isinstance(table, HostTable):
        table = move_to(backend, table)  # it is read three times
    centres, factors = columns.centres, columns.factors
    if centres is None or factors is None:
        centres, factors = _measure(backend, table, columns.level_starts)
    values = backend.standardize(table, centres, factors)
    code_values = backend.asarray(CODE_VALUES)
    columns = replace(columns, centres=centres, factors=factors)
    return CodedTable(values, code_values, code_values), columns


def _measure(
    backend: Backend, table: Array, level_starts: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    ranges = finite_ranges(backend, map(backend.asarray, dense_chunks(table)))
    refuse_large_values(np.array([ranges.lows, ranges.highs]), "oblique splits")
    n_rows = min(max(SAMPLED_CELLS // table.shape[1], FEWEST_SAMPLED_ROWS), MOST_SAMPLED_ROWS)
    # With its two ends, a column that is not constant has a spread, however rare its values are.
    sample = np.vstack([sample_rows(table, n_rows), ranges.lows, ranges.highs], dtype=np.float64)
    centres, spreads = _centres_and_spreads(np.ascontiguousarray(sample.T))
    factors = np.where(spreads > 0, NORMAL_SPREAD / np.maximum(spreads, 2.0**MIN_EXPONENT), 0)
    if level_starts is not None:
        is_categorical = np.diff(level_starts) > 0
        centres[is_categorical], factors[is_categorical] = 0, 1
    return centres, factors


def _centres_and_spreads(samples: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each distinct value counts once, so zeros or a code like -9999 may fill most of a sample."""
    medians = _quantiles(samples, 0.5)
    samples[:, 1:][samples[:, 1:] == samples[:, :-1]] = np.nan
    middles = _quantiles(samples, 0.5)
    distances = np.abs(samples - middles[:, None])
    spreads = _quantiles(np.where(distances > 0, distances, np.nan), 0.75)
    return np.clip(medians, middles - 2 * spreads, middles + 2 * spreads) + 0.0, spreads


def _quantiles(samples: np.ndarray, share: float) -> np.ndarray:
    """Sort each sample in place, and take its lower quantile without NaN; 0 if that is all."""
    samples.sort(axis=1)
    places = (share * ((samples == samples).sum(axis=1) - 1)).astype(np.intp)
    return np.asarray(np.nan_to_num(samples[np.arange(len(samples)), places]))
