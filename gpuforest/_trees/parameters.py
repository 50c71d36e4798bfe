"""Check a forest's parameters, and resolve them against a table."""

import math
from collections.abc import Callable, Mapping
from numbers import Integral, Real
from typing import Any

import numpy as np

from gpuforest._backends.constants import MAX_ROWS
from gpuforest._trees.settings import Criterion, GrowthSettings

CLASSIFIER_CRITERIA = {
    "gini": Criterion.GINI,
    "entropy": Criterion.ENTROPY,
    "log_loss": Criterion.ENTROPY,
}
REGRESSOR_CRITERIA = {"squared_error": Criterion.SQUARED_ERROR}

_UNLIMITED_DEPTH = 2**31 - 1
_DRAW_RULES: dict[str, Callable[[int], int]] = {
    "sqrt": math.isqrt,
    "log2": lambda n_features: n_features.bit_length() - 1,
    "log2+1": int.bit_length,
}


def _is_count(value: Any, least: int) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= least


def _is_fraction(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, Integral) and 0 < float(value) <= 1


def _is_one_of(value: Any, names: Mapping[str, Any]) -> bool:
    return isinstance(value, str) and value in names


_RULES: dict[str, tuple[str, Callable[[Any], bool]]] = {
    "n_estimators": ("an integer of at least 1", lambda v: _is_count(v, 1)),
    "max_depth": ("None or an integer of at least 1", lambda v: v is None or _is_count(v, 1)),
    "min_samples_split": (
        "an integer of at least 2, or a fraction in (0, 1]",
        lambda v: _is_count(v, 2) or _is_fraction(v),
    ),
    "min_samples_leaf": (
        "an integer of at least 1, or a fraction in (0, 1)",
        lambda v: _is_count(v, 1) or (_is_fraction(v) and v < 1),
    ),
    "max_features": (
        f"None, one of {list(_DRAW_RULES)}, an integer of at least 1, or a fraction in (0, 1]",
        lambda v: v is None or _is_one_of(v, _DRAW_RULES) or _is_count(v, 1) or _is_fraction(v),
    ),
    "bootstrap": ("True or False", lambda v: isinstance(v, bool | np.bool_)),
    "verbose": (
        "True, False or an integer of at least 0",
        lambda v: isinstance(v, bool | np.bool_) or _is_count(v, 0),
    ),
}


def check_parameters(parameters: Mapping[str, Any], criteria: Mapping[str, Criterion]) -> None:
    """Raise a ValueError that names the first bad parameter."""
    rules = _RULES | {"criterion": (f"one of {list(criteria)}", lambda v: _is_one_of(v, criteria))}
    for name, (expected, is_valid) in rules.items():
        if not is_valid(parameters[name]):
            raise ValueError(f"{name} must be {expected}, not {parameters[name]!r}.")


def resolve_settings(
    parameters: Mapping[str, Any], criterion: Criterion, shape: tuple[int, int], n_classes: int
) -> GrowthSettings:
    """What checked parameters mean for a table of this shape."""
    n_rows, n_features = shape
    if n_rows > MAX_ROWS:
        raise ValueError(f"X has {n_rows:,} rows, and the limit is {MAX_ROWS:,}.")
    if criterion == Criterion.GINI and n_classes <= 2:
        criterion = Criterion.TWO_CLASS_GINI
    # Any larger limit also forbids every split, and might not fit in int32.
    min_leaf_rows = min(_count_rows(parameters["min_samples_leaf"], n_rows), n_rows // 2 + 1)
    min_split_rows = min(_count_rows(parameters["min_samples_split"], n_rows), n_rows + 1)
    return GrowthSettings(
        criterion=criterion,
        n_classes=n_classes,
        n_draws=min(max(_count_draws(parameters["max_features"], n_features), 1), n_features),
        max_depth=min(int(parameters["max_depth"] or _UNLIMITED_DEPTH), _UNLIMITED_DEPTH),
        min_split_rows=max(min_split_rows, 2 * min_leaf_rows),
        min_leaf_rows=min_leaf_rows,
        bootstrap=bool(parameters["bootstrap"]),
    )


def _count_rows(limit: float, n_rows: int) -> int:
    return math.ceil(limit * n_rows) if _is_fraction(limit) else int(limit)


def _count_draws(max_features: float | str | None, n_features: int) -> int:
    if max_features is None:
        return n_features
    if isinstance(max_features, str):
        return _DRAW_RULES[max_features](n_features)
    return int(max_features * n_features if _is_fraction(max_features) else max_features)
