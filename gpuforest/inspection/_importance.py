"""Out-of-bag importance: the parameters, and the statistics over trees."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from gpuforest._backends import get_backend
from gpuforest._backends.importance import Permutation
from gpuforest._backends.prediction import kind_of_splits, walks_entries
from gpuforest._backends.protocol import Backend, Predictor
from gpuforest._backends.sparse import SparseTable
from gpuforest._core.constants import MIN_EXPONENT
from gpuforest._core.random import hash64, mix64
from gpuforest._core.seeds import RandomState, resolve_seed
from gpuforest._ensemble.fitted import Model
from gpuforest._ensemble.forest import BaseForest, check_forest, training_rows
from gpuforest._ensemble.parameters import _is_count
from gpuforest._fit.weights import fixed_point
from gpuforest._model.leaves import one_hot
from gpuforest._model.trees import Array
from gpuforest._oob.rows import TrainingRows, check_left_out
from gpuforest.inspection._groups import ColumnGroups
from gpuforest.inspection._leaves import check_host_room
from gpuforest.inspection._losses import choose_loss
from gpuforest.inspection._noise import noise_rows
from gpuforest.inspection._ranking import Importances, Increases
from gpuforest.inspection._retraining import retrain
from gpuforest.inspection._used import narrow_table, narrow_trees, used_columns

METHODS = ("permute", "uniform", "gaussian", "retrain")
SUM_BITS = 62
GPU_COLUMNS = 2**15  # a GPU takes a sparse table dense, so the CPU walks the entries of a wider one


def oob_importance(
    forest: BaseForest,
    X: Any,
    y: Any,
    method: str = "permute",
    n_repeats: int = 1,
    local: bool = False,
    random_state: RandomState = None,
    *,
    column_groups: Mapping[Any, Any] | None = None,
    scoring: str | None = None,
) -> Importances:
    """How much the out-of-bag loss increases when each column is spoilt.

    Parameters
    ----------
    forest : a fitted forest that has out-of-bag rows
        It needs no `oob_score`. The work is done on its `device`.
    X, y : its training data
    method : {"permute", "uniform", "gaussian", "retrain"}, default="permute"
        Shuffle the column among each tree's out-of-bag rows; replace it there by noise with the
        column's range, or with its mean and deviation; or shuffle it and fit the forest again.
    n_repeats : int, default=1
        How many shuffles, or columns of noise, to average.
    local : bool, default=False
        Whether to find each row's own importances too.
    random_state : int, RandomState or Generator, default=None
        The same one gives the same result on every device.
    column_groups : dict, default=None
        From a name to the names or positions of columns that are spoilt together. The result has
        an entry for each group, and then one for each column that is in none.
    scoring : {"brier", "error", "squared_error"}, default=None
        The loss. None is "brier" for a classifier: half the Brier score, which is the error rate
        where leaves are pure, and also sees a class that is too rare to win a leaf's vote.
    """
    check_forest(forest)
    loss = choose_loss(forest, scoring)
    if not (isinstance(method, str) and method in METHODS):
        raise ValueError(f"method must be one of {list(METHODS)}, not {method!r}.")
    if not _is_count(n_repeats, 1):
        raise ValueError(f"n_repeats must be an integer of at least 1, not {n_repeats!r}.")
    if not isinstance(local, bool | np.bool_):
        raise ValueError(f"local must be True or False, not {local!r}.")
    if y is None:
        raise ValueError("oob_importance needs the y that the forest was fitted on, not None.")
    groups = ColumnGroups.of(forest._fitted.schema, column_groups)
    rows = training_rows(forest, X, y)
    key = mix64(np.array([resolve_seed(random_state)], np.uint64))
    repeat_keys = hash64(key, np.arange(n_repeats, dtype=np.uint64))
    if local:
        shape = rows.record.baggings[0].n_rows, len(groups.names)
        what = f"Local importances of shape {shape}"
        check_host_room(8 * math.prod(shape), what, "Use local=False, or column_groups.")
    targets, classes = np.asarray(rows.targets, np.float64), getattr(forest, "classes_", None)
    exponent = 0  # errors are measured in its power of two, so that their squares are at most 1
    if classes is None:
        exponent = max(math.frexp(np.ptp(targets / 2, axis=0).max())[1] + 1, MIN_EXPONENT)
    unit = math.ldexp(1, -exponent)
    targets = targets * unit
    if isinstance(classes, list):  # the loss is the outputs' mean, and has no parts by class
        targets, classes = one_hot(targets, forest._fitted.model.output_starts), None

    if method == "retrain":
        table = _dense(rows.table)
        increases = retrain(forest, rows, table, targets, unit, loss, repeat_keys, local, groups)
    else:
        schema = forest._fitted.schema
        model, rows, columns = _choose_columns(forest, rows, groups)

        def disturb(backend: Backend, predictor: Predictor) -> Increases:
            here, noise = rows.on(backend), None
            if method != "permute":
                if not isinstance(here.table, SparseTable):
                    here = replace(here, table=backend.asarray(here.table))
                starts, is_held = (
                    schema.level_starts,
                    np.isin(np.arange(schema.n_features), columns),
                )
                noise = noise_rows(backend, here.table, starts, method == "gaussian", is_held)
                groups.decouple(noise, columns, key)
            return _disturb_trees(
                predictor, here, columns, noise, targets, unit, loss, repeat_keys, local, groups
            )

        increases = model.walk(rows.backend, forest.n_jobs, disturb)

    with np.errstate(over="ignore"):
        means, errors = np.ldexp([increases.means, increases.errors], 2 * exponent)
        if (by_row := increases.local) is not None:
            np.ldexp(by_row, 2 * exponent, out=by_row)
    if by_row is not None and rows.keep is not None:
        kept, by_row = by_row, np.full((len(rows.keep), by_row.shape[1]), np.nan)
        by_row[rows.keep] = kept
    return Importances(
        importances_mean=means[:, 0].copy(),
        standard_errors=errors[:, 0].copy(),
        by_class=None if classes is None else means[:, 1:].copy(),
        by_class_errors=None if classes is None else errors[:, 1:].copy(),
        local=by_row,
        feature_names=groups.names,
        classes=classes,
        method=method,
        scoring=loss,
    )


def _choose_columns(
    forest: BaseForest, rows: TrainingRows, groups: ColumnGroups
) -> tuple[Model, TrainingRows, np.ndarray]:
    """The trees and the rows to walk, and which of the fitted columns those have.

    Only the CPU can leave columns out, since a kernel shuffles a column by its place in the table.
    """
    table, model, columns = rows.table, forest._fitted.model, np.arange(rows.table.shape[1])
    if not isinstance(table, SparseTable):
        return model, rows, columns
    if rows.backend.name != "cpu" and len(columns) <= GPU_COLUMNS:
        return model, replace(rows, table=_dense(table)), columns
    columns = used_columns(forest.trees_)
    if groups.leaders is not None:
        columns = np.union1d(columns, groups.leaders[columns])
    trees = narrow_trees(forest.trees_, columns)
    table = narrow_table(table, columns, forest._fitted.schema)
    table = table if walks_entries(kind_of_splits(trees), table) else _dense(table)
    return Model(trees), replace(rows, table=table).on(get_backend("cpu", forest.n_jobs)), columns


def _dense(table: Array) -> Array:
    if not isinstance(table, SparseTable):
        return table
    n_bytes = 2 * math.prod(table.shape) * table.dtype.itemsize  # the walk may copy it
    check_host_room(n_bytes, "Making X dense for importance", "Use fewer rows or columns.")
    return table.matrix.toarray(order="C")


def _disturb_trees(
    predictor: Predictor,
    rows: TrainingRows,
    columns: np.ndarray,
    noise: np.ndarray | None,
    targets: np.ndarray,
    unit: float,
    loss: str,
    repeat_keys: np.ndarray,
    local: bool,
    groups: ColumnGroups,
) -> Increases:
    keys = mix64(rows.record.keys[:, None] ^ repeat_keys)
    weights = np.ones(len(targets)) if rows.weights is None else rows.weights
    weights = weights * fixed_point(weights, SUM_BITS - len(repeat_keys).bit_length())
    local_scale = math.ldexp(1, SUM_BITS - keys.size.bit_length()) if local else None
    moments, leaders = _Moments(), groups.leaders
    if leaders is not None:
        leaders = columns.searchsorted(leaders[columns]).astype(np.int32)
    permutation = Permutation(
        rows.table, noise, targets, unit, weights, local_scale, keys, rows.bags, moments.add,
        hard_votes=loss == "error", leaders=leaders, positions=columns,
    )  # fmt: skip
    by_row = predictor.sum_increases(permutation)
    check_left_out(moments.has_rows)

    # The groups that were left out all read one more column, in which nothing increases.
    places = np.where(np.isin(groups.firsts, columns), columns.searchsorted(groups.firsts), -1)
    means, errors = (
        np.pad(values, ((0, 1), (0, 0))).take(places, axis=0)
        for values in (moments.means, np.sqrt(moments.squares) / moments.n_trees)
    )
    counts, by_row[:, -1] = by_row[:, -1:].copy(), 0
    with np.errstate(invalid="ignore"):
        return Increases(means, errors, (by_row / counts).take(places, axis=1) if local else None)


class _Moments:
    """The trees' mean increases and squared deviations, tree by tree so that batches agree."""

    def __init__(self) -> None:
        self.n_trees, self.has_rows = 0, False
        self.means: np.ndarray | float = 0.0
        self.squares: np.ndarray | float = 0.0

    def add(self, sums: np.ndarray) -> None:
        self.has_rows |= bool(sums[:, -1].any())
        sums = np.concatenate([sums.sum(axis=2, keepdims=True), sums], axis=2)
        for increases in sums[:, :-1] / np.maximum(sums[:, -1:], 1):
            self.n_trees += 1
            gaps = increases - self.means
            self.means = self.means + gaps / self.n_trees
            self.squares = self.squares + gaps * (increases - self.means)
