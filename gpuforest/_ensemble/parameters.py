"""Check a forest's parameters, and resolve them against a table."""

import math
from collections.abc import Callable, Collection, Mapping
from numbers import Integral, Real
from typing import Any

import numpy as np

from gpuforest._core.constants import MAX_ROWS, MAX_TERMS
from gpuforest._core.settings import Criterion, GrowthSettings
from gpuforest._ensemble.constraints import read_directions
from gpuforest._tables import Schema

CLASSIFIER_CRITERIA = {
    "gini": Criterion.GINI,
    "entropy": Criterion.ENTROPY,
    "log_loss": Criterion.ENTROPY,
}
REGRESSOR_CRITERIA = {
    "squared_error": Criterion.SQUARED_ERROR,
    "absolute_error": Criterion.ABSOLUTE_ERROR,
    "poisson": Criterion.POISSON,
}
MAX_OBLIQUE_CANDIDATES = 65535  # where they outnumber the columns

_UNLIMITED_DEPTH = 2**31 - 1
_COLUMN_RULES: dict[str, Callable[[int], int]] = {
    "sqrt": math.isqrt,
    "log2": lambda n_features: n_features.bit_length() - 1,
    "log2+1": int.bit_length,
}


def _is_flag(value: Any) -> bool:
    return isinstance(value, bool | np.bool_)


def _is_count(value: Any, least: int) -> bool:
    return isinstance(value, Integral) and not _is_flag(value) and int(value) >= least


def _is_fraction(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, Integral) and 0 < float(value) <= 1


def _is_amount(value: Any) -> bool:
    return isinstance(value, Real) and not _is_flag(value) and 0 <= float(value) < math.inf


def _is_one_of(value: Any, names: Collection[str]) -> bool:
    return isinstance(value, str) and value in names


_Rule = tuple[str, Callable[[Any], bool]]
_FLAG: _Rule = ("True or False", _is_flag)
_AMOUNT: _Rule = ("a finite number of at least 0", _is_amount)
_COLUMNS: _Rule = (
    f"None, one of {list(_COLUMN_RULES)}, an integer of at least 1, or a fraction in (0, 1]",
    lambda v: v is None or _is_one_of(v, _COLUMN_RULES) or _is_count(v, 1) or _is_fraction(v),
)
_RULES: dict[str, _Rule] = {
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
    "min_weight_fraction_leaf": ("a number from 0 to 0.5", lambda v: _is_amount(v) and v <= 0.5),
    "max_features": _COLUMNS,
    "max_features_per_tree": _COLUMNS,
    "feature_combinations": (
        f"an integer from 1 to {MAX_TERMS}",
        lambda v: _is_count(v, 1) and v <= MAX_TERMS,
    ),
    "max_leaf_nodes": ("None or an integer of at least 2", lambda v: v is None or _is_count(v, 2)),
    "min_impurity_decrease": _AMOUNT,
    "ccp_alpha": _AMOUNT,
    "bootstrap": _FLAG,
    "learning_rate": ("a number above 0 and at most 1e6", lambda v: _is_amount(v) and 0 < v <= 1e6),
    "resample": _FLAG,
    "max_iter": ("an integer of at least 1", lambda v: _is_count(v, 1)),
    "tol": _AMOUNT,
    "warm_start": _FLAG,
    "voting": ('"soft" or "hard"', lambda v: _is_one_of(v, ("soft", "hard"))),
    "verbose": (
        "True, False or an integer of at least 0",
        lambda v: _is_flag(v) or _is_count(v, 0),
    ),
    "oob_score": ("True, False or a metric to call", lambda v: _is_flag(v) or callable(v)),
}


def check_parameters(parameters: Mapping[str, Any], criteria: Collection[str] = ()) -> None:
    """Raise a ValueError that names the first bad one. Those about data are checked with it."""
    rules = _RULES | {"criterion": (f"one of {list(criteria)}", lambda v: _is_one_of(v, criteria))}
    for name, (expected, is_valid) in rules.items():
        if name in parameters and not is_valid(parameters[name]):
            raise ValueError(f"{name} must be {expected}, but it is {parameters[name]!r}.")


def check_targets(criterion: Criterion, targets: np.ndarray) -> None:
    """Raise a ValueError, in scikit-learn's words, if the criterion has no meaning for them."""
    if criterion == Criterion.ABSOLUTE_ERROR and targets.ndim == 2:
        raise ValueError(
            f'criterion="absolute_error" takes one output, but y has {targets.shape[1]}. Fit a '
            "forest for each, as sklearn.multioutput.MultiOutputRegressor does."
        )
    if criterion != Criterion.POISSON:
        return
    if (least := targets.min()) < 0:
        raise ValueError(
            "Some value(s) of y are negative which is not allowed for Poisson regression. "
            f"The least is {least:g}."
        )
    if not targets.any():
        raise ValueError(
            "Sum of y is not strictly positive which is necessary for Poisson regression."
        )


def resolve_settings(
    parameters: Mapping[str, Any],
    criterion: Criterion,
    shape: tuple[int, int],
    n_classes: int,
    random_cuts: bool = False,
    schema: Schema | None = None,
    n_outputs: int = 1,
    output_classes: tuple[int, ...] = (),
) -> GrowthSettings:
    """What checked parameters mean for a table of this shape. Constraints need its `schema`."""
    n_rows, n_features = shape
    if n_rows > MAX_ROWS:
        raise ValueError(f"X has {n_rows:,} rows, and the limit is {MAX_ROWS:,}.")
    if criterion == Criterion.GINI and max(output_classes or [n_classes]) <= 2:
        criterion = Criterion.TWO_CLASS_GINI
    # Any larger limit also forbids every split, and might not fit in int32.
    min_leaf_rows = min(_count_rows(parameters["min_samples_leaf"], n_rows), MAX_ROWS // 2 + 1)
    min_split_rows = min(_count_rows(parameters["min_samples_split"], n_rows), MAX_ROWS + 1)
    n_columns = count_tree_columns(parameters, n_features)
    n_terms = min(int(parameters["feature_combinations"]), n_columns)
    n_candidates = _count_columns(parameters["max_features"], n_columns)
    if n_terms > 1 and n_candidates > max(n_columns, MAX_OBLIQUE_CANDIDATES):
        raise ValueError(
            f"max_features is {n_candidates:,}, and the limit for oblique splits is "
            f"{MAX_OBLIQUE_CANDIDATES:,} or the number of columns."
        )
    max_depth = int(parameters["max_depth"] or _UNLIMITED_DEPTH)
    if parameters["max_leaf_nodes"]:  # pruning would remove any deeper split
        max_depth = min(max_depth, int(parameters["max_leaf_nodes"]) - 1)
    directions = None
    if schema is not None:
        constraints = parameters["monotonic_cst"]
        directions = read_directions(constraints, schema, n_classes, n_terms > 1, n_outputs)
    if criterion == Criterion.ENTROPY and directions is not None:
        criterion = Criterion.TWO_CLASS_ENTROPY
    return GrowthSettings(
        criterion=criterion,
        n_classes=n_classes,
        n_candidates=n_candidates if n_terms > 1 else min(n_candidates, n_columns),
        max_depth=min(max_depth, _UNLIMITED_DEPTH),
        min_split_rows=max(min_split_rows, 2 * min_leaf_rows),
        min_leaf_rows=min_leaf_rows,
        random_cuts=random_cuts,
        n_terms=n_terms,
        directions=directions,
        n_outputs=n_outputs,
        output_classes=output_classes,
    )


def count_tree_columns(parameters: Mapping[str, Any], n_features: int) -> int:
    """How many of the table's columns each tree may use."""
    return min(_count_columns(parameters["max_features_per_tree"], n_features), n_features)


def _count_rows(limit: float, n_rows: int) -> int:
    return math.ceil(limit * n_rows) if _is_fraction(limit) else int(limit)


def _count_columns(choice: float | str | None, n_columns: int) -> int:
    if choice is None:
        return n_columns
    if isinstance(choice, str):
        return max(_COLUMN_RULES[choice](n_columns), 1)
    return max(int(choice * n_columns if _is_fraction(choice) else choice), 1)
