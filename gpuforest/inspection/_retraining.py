"""Importance by fitting a forest again with one column shuffled."""

from collections.abc import Mapping

import numpy as np
from sklearn.base import clone

from gpuforest._core.random import hash64
from gpuforest._ensemble.constraints import read_directions
from gpuforest._ensemble.forest import BaseForest
from gpuforest._model.trees import Array
from gpuforest._oob.rows import TrainingRows
from gpuforest._tables import Schema, to_host
from gpuforest._tables.targets import name_labels, read_labels
from gpuforest.inspection._groups import ColumnGroups
from gpuforest.inspection._losses import mean_and_error, row_losses
from gpuforest.inspection._ranking import Increases


def retrain(
    forest: BaseForest,
    rows: TrainingRows,
    table: Array,
    targets: np.ndarray,
    unit: float,
    loss: str,
    repeat_keys: np.ndarray,
    local: bool,
    column_groups: ColumnGroups,
) -> Increases:
    """The increase in the whole forest's loss on each row. All fits draw the same bags."""
    table = np.array(to_host(table))
    classes, rule = getattr(forest, "classes_", None), rows.record.baggings[-1].rule
    labels = np.asarray(rows.targets)
    y = labels if classes is None else name_labels(labels, classes)
    copy = _copy_for_table(forest, rows, y)
    # A class that has no kept row is no class of the copy.
    own_targets = targets if classes is None else read_labels(labels)[1]

    def find_losses() -> np.ndarray:
        groups = None if rule is None else rule.groups
        data = copy._read_dataset(table, y, rows.weights, groups, are_fitted_labels=True)
        copy._fit_dataset(data, copy.device)
        return row_losses(copy, loss, own_targets, unit=unit)

    before, increases = find_losses(), np.zeros((len(column_groups.names), len(table)))
    for first, increase in zip(column_groups.firsts, increases, strict=True):
        columns = column_groups.led_by(first)
        values = table[:, columns]
        for key in hash64(repeat_keys, np.array([first], np.uint64)):
            table[:, columns] = values[hash64(key, np.arange(len(y), dtype=np.uint64)).argsort()]
            increase += (find_losses() - before) / len(repeat_keys)
        table[:, columns] = values

    scored = np.asarray(~np.isnan(increases).any(axis=0))
    numbers = range(len(classes) if isinstance(classes, np.ndarray) else 0)
    subsets = [scored, *(scored & (targets == number) for number in numbers)]
    means, errors = np.stack([mean_and_error(increases, rows.weights, s) for s in subsets], axis=2)
    return Increases(means, errors, increases.T.copy() if local else None)


def _copy_for_table(forest: BaseForest, rows: TrainingRows, y: np.ndarray) -> BaseForest:
    """An unfitted forest for the kept rows, whose categorical columns are now numbers."""
    copy: BaseForest = clone(forest).set_params(
        n_estimators=len(forest),
        random_state=rows.record.seed,
        device=rows.backend.name,
        oob_score=True,
        warm_start=False,
    )
    mark_columns(copy, forest._fitted.schema, slice(None))
    if rows.keep is not None and isinstance(
        named := vars(forest).get("class_weight"), Mapping | list | tuple
    ):
        pairs = zip(
            [named] if isinstance(named, Mapping) else named, y.reshape(len(y), -1).T, strict=True
        )
        kept = [
            {c: own.get(c, 1) for c in np.unique(labels)} if isinstance(own, Mapping) else own
            for own, labels in pairs
        ]
        copy.set_params(class_weight=kept)
    if "sampler__categorical_features" in copy.get_params():
        copy.set_params(sampler__categorical_features="from_dtype")  # as the forest's
    return copy


def mark_columns(forest: BaseForest, schema: Schema, columns: np.ndarray | slice) -> None:
    """Give by position the categories and constraints of an earlier fit's `columns`."""
    directions = read_directions(forest.monotonic_cst, schema, 0, is_oblique=False)
    forest.set_params(monotonic_cst=None if directions is None else directions[columns].tolist())
    level_starts = schema.level_starts
    mask = None if level_starts is None else np.diff(level_starts)[columns] > 0
    names = forest.get_params().keys() & {"categorical_features", "sampler__categorical_features"}
    forest.set_params(**dict.fromkeys(names, mask))
