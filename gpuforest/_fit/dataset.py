"""The training data of a fit: read once, and coded for the back end that grows the trees."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from gpuforest._backends.moments import finite_ranges, refuse_large_values
from gpuforest._backends.protocol import Backend, CodedTable
from gpuforest._backends.sparse import SparseTable
from gpuforest._core.by_column import HostTable
from gpuforest._core.combinations import CODE_VALUES
from gpuforest._core.constants import MIN_EXPONENT
from gpuforest._fit.checksum import sample_rows
from gpuforest._fit.weights import Weights, read_weights
from gpuforest._model.trees import Array, Columns
from gpuforest._tables import (
    Schema,
    check_sample_counts,
    dense_chunks,
    device_of,
    move_to,
    read_training_table,
)
from gpuforest._tables.rows import warn_of_reordered_rows
from gpuforest._tables.sources import chosen_columns
from gpuforest._tables.targets import Classes, read_labels, read_targets
from gpuforest._tables.union import among_classes

TABLE_SHARE = 0.1  # of a GPU's free memory, may hold an uncoded table throughout a fit
SAMPLED_CELLS = 2**18  # set the centres and factors, within these numbers of rows:
FEWEST_SAMPLED_ROWS, MOST_SAMPLED_ROWS = 64, 2048
NORMAL_SPREAD = 1.15  # three in four normal values lie within this many standard deviations


@dataclass(frozen=True, eq=False)
class Dataset:
    """What trees are grown from. `table` and `targets` hold only the rows of positive weight."""

    table: Array  # numbers that are not coded yet: dense or sparse on the host, or on a GPU
    schema: Schema
    columns: Columns  # `level_starts`; in a warm start also the fitted `centres` and `factors`
    targets: np.ndarray  # on the host, as `TrainingSet.y`
    classes: Classes | None = None  # None for regression
    weights: Weights = field(default_factory=Weights)
    given: Mapping[str, Any] = field(default_factory=dict)  # X, y and groups as the user gave them
    # What `coded` has made, by the back end's name and by whether splits are oblique. None keeps
    # nothing, so that a single fit frees its codes as soon as its trees are grown.
    codes: dict[tuple[str, bool], tuple[CodedTable, Columns]] | None = None
    held_levels: np.ndarray | None = None  # bool (n_levels,), if the table lacks some of the levels

    @property
    def n_classes(self) -> int:
        """0 for regression, and for several outputs."""
        return len(self.classes) if isinstance(self.classes, np.ndarray) else 0

    @property
    def n_outputs(self) -> int:
        return 1 if self.targets.ndim == 1 else self.targets.shape[1]

    @property
    def output_classes(self) -> tuple[int, ...]:
        """As in `Trees`."""
        return tuple(map(len, self.classes)) if isinstance(self.classes, list) else ()

    @property
    def n_given_rows(self) -> int:
        return len(self.targets if self.weights.keep is None else self.weights.keep)

    def placed(self, backend: Backend, is_read_again: bool) -> "Dataset":
        """With the table on the back end's device, unless that had better stream it."""
        table = self.table
        wants_copy = is_read_again and isinstance(table, HostTable)
        if device_of(table) or (wants_copy and table.nbytes < TABLE_SHARE * backend.free_bytes()):
            return replace(self, table=move_to(backend, table))
        return self

    def coded(self, backend: Backend, is_oblique: bool) -> tuple[CodedTable, Columns]:
        """`TrainingSet.table`, and how the trees will read its columns."""
        codes = {} if self.codes is None else self.codes
        if (kind := (backend.name, is_oblique)) not in codes:
            has_levels = self.columns.level_starts is not None  # ranking them reads whole rows
            if isinstance(self.table, SparseTable) and (is_oblique or has_levels):
                _check_room_for_cells(backend, self.table, is_oblique)
            if is_oblique:
                codes[kind] = standardize_table(backend, self.table, self.columns)
            else:
                codes[kind] = backend.code_table(self.table, dense=has_levels), self.columns
        return codes[kind]


def read_dataset(
    X: Any,
    y: Any,
    sample_weight: Any,
    groups: Any = None,
    *,
    has_classes: bool,
    categorical_features: Any,
    class_weight: Any = None,
    fitted_schema: Schema | None = None,
    fitted_classes: Classes | None = None,
    is_reused: bool = False,
    previous: Dataset | None = None,
    are_fitted_labels: bool = False,
) -> Dataset:
    """Check the arguments of a `fit`, and turn them into numbers.

    A warm start reads X by the `fitted_schema`. A table that `is_reused`, by many rounds or fits,
    becomes one array and keeps its codes. The `previous` reading of the same X lends both, if it
    has the same rows and categorical columns. The spelling of fitted labels is not checked again.
    """
    classes, targets = read_labels(y, are_fitted_labels) if has_classes else (None, read_targets(y))
    if fitted_classes is not None:
        classes, targets = among_classes(classes, targets, fitted_classes)
    weights, held = Weights(), None
    if len(targets):  # else X has the clearer error
        weights = read_weights(sample_weight, class_weight, targets, classes)
    keep = weights.keep

    codes: Any = {} if is_reused else None
    if fitted_schema is not None:
        table, schema, held = fitted_schema.read_more(X, categorical_features, keep)
    elif previous is not None and _reads_alike(previous, categorical_features, keep):
        table, schema, codes = previous.table, previous.schema, previous.codes
    else:
        table, schema = read_training_table(X, categorical_features, keep, by_column=not is_reused)

    targets = targets if keep is None else targets[keep]
    check_sample_counts(table.shape[0], len(targets))
    warn_of_reordered_rows(X=X, y=y, sample_weight=sample_weight, groups=groups)
    columns, given = Columns(schema.level_starts), {"X": X, "y": y, "groups": groups}
    return Dataset(table, schema, columns, targets, classes, weights, given, codes, held)


def _check_room_for_cells(backend: Backend, table: SparseTable, is_oblique: bool) -> None:
    n_bytes = table.shape[0] * table.shape[1] * (4 if is_oblique else 2)
    if n_bytes > (free := backend.free_bytes()):
        cause = "feature_combinations" if is_oblique else "categorical columns"
        raise MemoryError(
            f"With {cause}, a fit holds every cell of a sparse table. That would take "
            f"{n_bytes / 1e9:,.1f} GB, and {backend.name} has {free / 1e9:,.1f} GB. Use fewer "
            f"columns, or {'plain splits' if is_oblique else 'one-hot columns'}."
        )


def _reads_alike(data: Dataset, categorical_features: Any, keep: np.ndarray | None) -> bool:
    schema = data.schema
    chosen = chosen_columns(categorical_features, schema.names, schema.n_features)
    has_same_rows = np.array_equal(np.asarray(keep), np.asarray(data.weights.keep))
    return has_same_rows and chosen == schema.chosen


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
