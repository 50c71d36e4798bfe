"""Partial dependence: what a forest predicts when a column is set to each of some values."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.utils import Bunch

from gpuforest._backends.sparse import SparseTable
from gpuforest._backends.sweep import sweep_copies
from gpuforest._ensemble.base import BaseEnsemble, open_like
from gpuforest._ensemble.parameters import _is_amount, _is_count
from gpuforest._fit.weights import _read_sample_weight
from gpuforest._model.trees import Array
from gpuforest._tables import Schema, device_of, name_infinite_column, to_device, to_host
from gpuforest.forest import ForestRegressor, TreeClassifier
from gpuforest.inspection._grids import Grid
from gpuforest.inspection._leaves import check_host_room
from gpuforest.inspection._terms import ColumnFinder, as_ensemble, column_name
from gpuforest.inspection._used import narrow_forest, narrow_table, used_columns

KINDS = ("average", "individual", "both")
BLOCK_CELLS = 2**22  # of a block's rows, and of their predictions at one column's values

Sweep = Callable[[np.ndarray, int, np.ndarray], np.ndarray]  # as `Predictor.sweep`


def partial_dependence(
    forest: Any,
    X: Any,
    features: Any,
    kind: str = "average",
    *,
    grid_resolution: int = 100,
    percentiles: tuple[float, float] = (0.05, 0.95),
    custom_values: Mapping[Any, Any] | None = None,
    sample_weight: Any = None,
) -> Bunch:
    """The predictions for the rows of `X`, with a column or two set to each value of a grid.

    Parameters
    ----------
    forest : a fitted model of gpuforest, or a random forest or extra-trees of scikit-learn
        The work is done on its `device`. A classifier predicts probabilities.
    X : table of shape (n_samples, n_features)
    features : a name or position, or a pair of them
    kind : {"average", "individual", "both"}, default="average"
        Whether to give the mean over the rows, each row's own curve, or both.
    grid_resolution : int, default=100
        The most numbers or times in a column's grid. Levels are all taken.
    percentiles : pair of float, default=(0.05, 0.95)
        The ends of the grid, for a column that has too many values to take them all.
    custom_values : dict, default=None
        From a column to the values that replace its grid.
    sample_weight : array-like of shape (n_samples,), default=None
        The rows' weights in the mean.

    Returns
    -------
    sklearn.utils.Bunch
        `grid_values` lists each column's values, and ends with NaN or NaT if some are missing in
        `X`. `average` has the shape (n_curves, n_values), and `individual` (n_curves, n_samples,
        n_values), with one more axis of values for a second column. There is a curve for each
        output and class, but of two classes only for the second.
    """
    check_kind(kind)
    forest = as_ensemble(forest)
    grids, table = make_grids(forest, X, features, grid_resolution, percentiles, custom_values)
    shown = list_curves(forest)[1]
    curves = find_curves(forest, table, grids, shown, kind, sample_weight, device_of(X))
    on_device = {name: to_device(values, device_of(X)) for name, values in curves.items()}
    return Bunch(grid_values=[grid.values for grid in grids], **on_device)


def check_kind(kind: object) -> None:
    if not (isinstance(kind, str) and kind in KINDS):
        raise ValueError(f"kind must be one of {list(KINDS)}, not {kind!r}.")


def make_grids(
    forest: BaseEnsemble,
    X: Any,
    features: Any,
    grid_resolution: int,
    percentiles: tuple[float, float],
    custom_values: Mapping[Any, Any] | None,
) -> tuple[list[Grid], Array]:
    """Each feature's grid, and `X` on the host as the trees read it."""
    schema = forest._fitted.schema
    finder = ColumnFinder(schema)
    positions = finder.find(features, "features")
    if not 1 <= len(set(positions)) == len(positions) <= 2:
        raise ValueError(f"features must be one column or two different ones, not {features!r}.")
    if not _is_count(grid_resolution, 2):
        raise ValueError(
            f"grid_resolution must be an integer of at least 2, not {grid_resolution!r}."
        )
    is_pair = np.shape(percentiles) == (2,) and all(map(_is_amount, percentiles))
    if not (is_pair and percentiles[0] < percentiles[1] <= 1):
        raise ValueError(f"percentiles must be a rising pair from 0 to 1, not {percentiles!r}.")
    if not isinstance(custom_values, Mapping | None):
        raise ValueError(f"custom_values must be None or a dict, not {custom_values!r}.")
    given = custom_values or {}
    custom = dict(zip(finder.find(given, "custom_values"), given.values(), strict=True))
    if unused := sorted(custom.keys() - positions):
        name = column_name(schema, unused[0])
        raise ValueError(f"custom_values holds {name!r}, but features does not.")

    source = open_like(to_host(X) if device_of(X) else X, schema, type(forest).__name__)
    table = schema.read(source, type(forest).__name__)
    if isinstance(table, SparseTable):
        table = SparseTable(table.matrix.tocsr())
    return [
        Grid.of_values(schema, j, custom[j])
        if j in custom
        else Grid.of_column(schema, j, source, table, grid_resolution, percentiles)
        for j in positions
    ], table


def find_curves(
    forest: BaseEnsemble,
    table: Array,
    grids: list[Grid],
    shown: list[int],
    kind: str,
    sample_weight: Any = None,
    data_device: str | None = None,
) -> dict[str, np.ndarray]:
    """What `kind` names, for the `shown` of `list_curves`. Rows go a block at a time."""
    weights = np.ones(len(table))
    if sample_weight is not None:
        weights, (_, greatest) = _read_sample_weight(sample_weight, len(table))
        weights = weights / greatest
    width = len(list_curves(forest)[0])
    sizes = [len(grid.numbers) for grid in grids]
    n_kept = 0 if kind == "average" else len(table)
    check_host_room(
        8 * len(shown) * (n_kept + 1) * math.prod(sizes),
        f"Partial dependence at {math.prod(sizes):,} points",
        'Use fewer points or rows, or kind="average".',
    )
    totals, individual = np.zeros((len(shown), *sizes)), np.empty((len(shown), n_kept, *sizes))
    if isinstance(table, SparseTable):
        columns = np.union1d(used_columns(forest.trees_), [grid.position for grid in grids])
        table = narrow_table(table, columns, forest._fitted.schema)
        forest = narrow_forest(forest, columns)
        grids = [replace(grid, position=int(columns.searchsorted(grid.position))) for grid in grids]

    # The column with more values is swept, once for each value of the other.
    *outer, swept = sorted(grids, key=lambda grid: len(grid.numbers))
    dtype = np.result_type(*(_holding(table.dtype, grid.numbers) for grid in grids))
    sweep = _choose_sweep(forest, data_device)
    n_rows = max(BLOCK_CELLS // max(table.shape[1], width * len(swept.numbers)), 1)
    for first in range(0, len(table), n_rows):
        block = slice(first, first + n_rows)
        rows = table.matrix[block].toarray() if isinstance(table, SparseTable) else table[block]
        rows = np.array(rows, dtype, order="C")
        for place in range(len(outer[0].numbers) if outer else 1):
            where = tuple(slice(None) if grid is swept else place for grid in grids)
            for grid in outer:
                rows[:, grid.position] = grid.numbers[place]
            with name_infinite_column(forest._fitted.schema.names):
                found = sweep(rows, swept.position, swept.numbers.astype(dtype))
            curves = np.ascontiguousarray(found.transpose(2, 0, 1)[shown])
            if n_kept:
                individual[:, block, *where] = curves
            curves *= weights[block, None]
            totals[:, *where] += curves.sum(axis=1)
    results = {"average": totals / weights.sum(), "individual": individual}
    return results if kind == "both" else {kind: results[kind]}


def list_curves(forest: BaseEnsemble) -> tuple[list[tuple[int, Any]], list[int]]:
    """The output and the class, or None, of each predicted value, and those that need a curve."""
    if (classes := forest._fitted.classes) is None:
        n_quantiles = np.size(getattr(forest, "default_quantiles", 0.5))  # each counts as an output
        outputs = range(forest._fitted.model.n_outputs * n_quantiles)
        return [(output, None) for output in outputs], list(outputs)
    curves: list[tuple[int, Any]] = []
    shown: list[int] = []
    for output, labels in enumerate(classes if isinstance(classes, list) else [classes]):
        shown += range(len(curves) + (len(labels) == 2), len(curves) + len(labels))
        curves += [(output, label) for label in labels]
    return curves, shown


def _choose_sweep(forest: BaseEnsemble, data_device: str | None) -> Sweep:
    """The back end's, if the forest predicts the mean of its leaves. Else its own method's."""
    model, kind = forest._fitted.model, type(forest)
    backend = model.choose_backend(forest.device, forest.n_jobs, data_device)
    method = next(m for m in ("predict_proba", "decision_function", "predict") if hasattr(kind, m))
    if getattr(kind, method) in (TreeClassifier.predict_proba, ForestRegressor.predict):
        return lambda rows, column, values: model.walk(
            backend,
            forest.n_jobs,
            lambda _, predictor: predictor.sweep(rows, column, values, forest._hard_votes()),
        )
    schema = forest._fitted.schema
    predict = getattr(forest._copy(schema=Schema(None, schema.n_features)), method)

    def predict_values(rows: np.ndarray) -> np.ndarray:
        found = predict(rows)
        return np.hstack(found) if isinstance(found, list) else found

    return partial(sweep_copies, predict_values)


def _holding(dtype: np.dtype, numbers: np.ndarray) -> np.dtype:
    """`dtype` if it holds these numbers, and else one that holds both."""
    with np.errstate(all="ignore"):
        is_held = np.array_equal(numbers.astype(dtype), numbers, equal_nan=True)
    return dtype if is_held else np.result_type(dtype, numbers)
