"""Read `monotonic_cst`, and refuse trees that do not keep it."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np

from gpuforest._model.monotone import find_unordered_column
from gpuforest._model.trees import Trees
from gpuforest._tables import Schema
from gpuforest._tables.sources import column_label, labels_differ


def read_directions(
    constraints: Any, schema: Schema, n_classes: int, is_oblique: bool, n_outputs: int = 1
) -> np.ndarray | None:
    """Each column's direction as int8, or None if no column has one."""
    if constraints is None:
        return None
    if n_outputs > 1:
        raise ValueError(
            "Monotonicity constraints are not supported with multiple outputs: monotonic_cst "
            f"needs one, but y has {n_outputs}."
        )
    entries = _list_entries(constraints, schema)
    if wrong := [e for e in entries if not isinstance(e, Real) or e not in (-1, 0, 1)]:
        raise ValueError(
            f"monotonic_cst must be None or an array-like of -1, 0 or 1, but it holds {wrong[0]}."
        )
    directions = np.array(entries, np.int8)
    if not directions.any():
        return None
    if n_classes > 2:
        raise ValueError(
            "Monotonicity constraints are not supported with multiclass classification: "
            f"monotonic_cst needs two classes, but y holds {n_classes}."
        )
    if is_oblique:
        raise ValueError(
            "monotonic_cst cannot hold with oblique splits. Fit with feature_combinations=1."
        )
    starts = schema.level_starts
    if starts is not None and len(unordered := np.flatnonzero(np.diff(starts) * directions)):
        raise ValueError(
            f"monotonic_cst constrains column {column_label(schema.names, int(unordered[0]))}, "
            "whose levels have no order. Give it an ordered category dtype, or leave it free."
        )
    return directions


def find_breach(trees: Trees, constraints: Any, schema: Schema) -> str | None:
    """What is wrong, if fitted trees do not keep these constraints."""
    is_oblique = trees.term_features.shape[1] > 0
    directions = read_directions(constraints, schema, trees.n_classes, is_oblique, trees.n_outputs)
    if directions is None or (column := find_unordered_column(trees, directions)) is None:
        return None
    return f"do not keep the monotonic_cst of column {column_label(schema.names, column)}"


def keep_names(constraints: Any) -> Any:
    """A series that has names as a dict. Anything else stays as it is."""
    entries = constraints.to_dict() if hasattr(constraints, "to_dict") else {}
    return entries if isinstance(next(iter(entries), 0), str) else constraints


def _list_entries(constraints: Any, schema: Schema) -> list[Any]:
    constraints = keep_names(constraints)
    if hasattr(constraints, "to_dict") and labels_differ(
        list(constraints.to_dict()), schema.labels
    ):
        raise ValueError(
            "monotonic_cst is a series whose index differs from the column labels of X, and only "
            "strings count as names. Give a list in the order of the columns."
        )
    if isinstance(constraints, Mapping):
        if schema.names is None:
            raise ValueError("monotonic_cst is a dict, but X has no column names. Give a list.")
        names = set(schema.names)
        if unknown := [name for name in constraints if name not in names]:
            raise ValueError(f"monotonic_cst names {unknown[:5]}, which X does not have.")
        return [constraints.get(name, 0) for name in schema.names]
    if isinstance(constraints, str | set) or not np.iterable(constraints):
        raise ValueError(
            "monotonic_cst must be None, a list with an entry for each column, or a dict by "
            f"column name, but it is {constraints!r}."
        )
    if len(entries := list(constraints)) != schema.n_features:
        raise ValueError(
            f"monotonic_cst has shape {len(entries)} but the input data X has "
            f"{schema.n_features} features. Give an entry for each column, or a dict by name."
        )
    return entries
