"""Check sample and class weights, and bring them into the grower's range.

See docs/internals/specification.md.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from gpuforest._core.constants import MIN_EXPONENT
from gpuforest._tables import to_host
from gpuforest._tables.columns import pick
from gpuforest._tables.targets import Classes

MAX_WEIGHT = 2.0**50
MIN_WEIGHT = 2.0**-200
PRESETS = ("balanced", "balanced_subsample")


@dataclass(frozen=True, eq=False)
class Weights:
    """The weights of a fit, on the host. Weights that are all equal are None."""

    keep: np.ndarray | None = None  # bool, the user's rows of positive weight; None for all
    rows: np.ndarray | None = None  # float64 (n_kept_rows,)
    classes: np.ndarray | None = None  # float64 (n_classes,)
    labels: np.ndarray | None = None  # the kept rows' class numbers, if classes have weights
    balance_bags: bool = False  # each bag evens out its own classes
    outputs: np.ndarray | None = None  # float64 (n_kept_rows,) the product of several classes'

    def combined(self) -> np.ndarray | None:
        """Each kept row's sample weight times its class's weight."""
        by_row = self.outputs
        if self.classes is not None and self.labels is not None:
            by_row = pick(self.classes, self.labels, 0)
        if by_row is None:
            return self.rows
        return by_row if self.rows is None else normalize(by_row * self.rows)


def read_weights(
    sample_weight: Any, class_weight: Any, y: np.ndarray, classes: Classes | None
) -> Weights:
    """`y` holds all rows' targets, or their numbers in `classes`."""
    keep = rows = ends = None
    if sample_weight is not None:
        rows, ends = _read_sample_weight(sample_weight, len(y))
        keep = None if ends[0] else rows > 0
    outputs = [] if classes is None else classes if isinstance(classes, list) else [classes]
    named = _read_class_weights(class_weight, outputs)
    for by_class, labels in zip(named, y.reshape(len(y), -1).T, strict=False):
        if by_class is not None and not by_class.all():
            keep = (by_class > 0)[labels] & (True if keep is None else keep)
            if not keep.any():
                raise ValueError("class_weight leaves no row with a weight above zero.")

    if keep is None or keep.all():
        keep = None
    else:
        y, rows, ends = y[keep], None if rows is None else rows[keep], None
    rows = None if rows is None else normalize(rows, ends)
    if not named:
        return Weights(keep, rows)
    factors = [
        _weigh_classes(by_class, labels, rows, len(own))
        for by_class, labels, own in zip(named, y.reshape(len(y), -1).T, outputs, strict=True)
    ]
    balance_bags = class_weight == "balanced_subsample"
    if y.ndim == 2:
        return Weights(keep, rows, balance_bags=balance_bags, outputs=_multiply_outputs(factors, y))
    return Weights(keep, rows, factors[0], y, balance_bags)


def _read_class_weights(class_weight: Any, outputs: list[np.ndarray]) -> list[np.ndarray | None]:
    """Each output's weights, or None where they are to balance it. Empty for no class weights."""
    if class_weight is None or not outputs:
        return []
    if isinstance(class_weight, str) and class_weight in PRESETS:
        return [None] * len(outputs)
    entries = [class_weight] if isinstance(class_weight, Mapping) else class_weight
    is_entry = _is_entry if len(outputs) > 1 else lambda entry: isinstance(entry, Mapping)
    if not (isinstance(entries, Sequence) and entries and all(map(is_entry, entries))):
        raise ValueError(
            f"class_weight must be None, a dict or one of {list(PRESETS)}, or a list with a dict, "
            f"'balanced' or None for each of several outputs, not {class_weight!r}."
        )
    if len(entries) != len(outputs):
        raise ValueError(
            f"class_weight must be a list with a dict for each of y's {len(outputs)} outputs, but "
            f"it has {len(entries)}."
        )
    return [
        None if entry == "balanced" else _read_class_weight(entry or {}, classes)
        for entry, classes in zip(entries, outputs, strict=True)
    ]


def _is_entry(entry: Any) -> bool:
    return entry == "balanced" if isinstance(entry, str) else isinstance(entry, Mapping | None)


def _weigh_classes(
    named: np.ndarray | None, labels: np.ndarray, rows: np.ndarray | None, n_classes: int
) -> np.ndarray | None:
    totals = np.bincount(labels, rows, minlength=n_classes)
    is_present = totals > 0
    by_class = totals.max() / totals[is_present] if named is None else named[is_present]
    filled = np.full(n_classes, by_class.max())  # an absent class must not widen the range
    filled[is_present] = by_class
    return normalize(filled)


def _multiply_outputs(factors: list[np.ndarray | None], y: np.ndarray) -> np.ndarray | None:
    """The product of each row's class weights. Exponents are kept apart, so none overflows."""
    fractions, exponents = np.ones(len(y)), np.zeros(len(y), np.int64)
    for by_class, labels in zip(factors, y.T, strict=True):
        if by_class is not None:
            fractions, more = np.frexp(fractions * by_class.take(labels))
            exponents += more
    return normalize(np.ldexp(fractions, np.maximum(exponents - exponents.max(), MIN_EXPONENT)))


def normalize(weights: np.ndarray, ends: tuple[float, float] | None = None) -> np.ndarray | None:
    """Positive weights as multiples of the least, as far as the range allows; None if equal."""
    least, greatest = ends or (weights.min(), weights.max())
    if least == greatest:
        return None
    if least >= greatest / MAX_WEIGHT:
        return np.asarray(weights / least)
    return np.asarray(np.maximum(weights / greatest * MAX_WEIGHT, MIN_WEIGHT))


def fixed_point(weights: np.ndarray | None, n_bits: int) -> float:
    """The power of two that brings the weights' total to at most `2**n_bits`, but near it."""
    if weights is None:
        return 1.0
    # A total of whole numbers does not depend on the order of the sum.
    coarse = math.ldexp(1, 32 - math.frexp(weights.max())[1])
    total = int((weights * coarse).sum(dtype=np.int64)) + len(weights)
    return math.ldexp(coarse, n_bits - total.bit_length())


def _read_sample_weight(sample_weight: Any, n_rows: int) -> tuple[np.ndarray, tuple[float, float]]:
    """The weights, with the least and the greatest."""
    if np.ma.is_masked(sample_weight):
        raise ValueError("sample_weight contains masked values. Give those rows a weight of zero.")
    try:
        weights = to_host(sample_weight)
        if weights.dtype.kind not in "biufO":
            raise TypeError(f"it has dtype {weights.dtype}")
        weights = weights.astype(np.float64, copy=False)
    except (TypeError, ValueError) as error:
        raise ValueError(f"sample_weight must hold numbers: {error}.") from error
    if weights.ndim == 0:
        weights = np.full(n_rows, weights)
    if weights.shape != (n_rows,):
        raise ValueError(
            f"sample_weight has shape {weights.shape}, and must have one weight for each row: "
            f"({n_rows},)."
        )
    least, greatest = weights.min(), weights.max()
    if not 0 <= least <= greatest < np.inf:
        row = np.argmin(np.isfinite(weights) & (weights >= 0))
        found = "NaN" if np.isnan(weights[row]) else weights[row]
        raise ValueError(
            f"sample_weight must be finite and not negative, but it is {found} in row {row}."
        )
    if greatest == 0:
        raise ValueError("Every sample_weight is zero. At least one weight must be above zero.")
    return weights, (least, greatest)


def _read_class_weight(class_weight: Mapping[Any, Any], classes: np.ndarray) -> np.ndarray:
    """A class that is not named weighs 1. Other labels may be named only if every class is."""
    for label, weight in class_weight.items():
        if not (isinstance(weight, Real) and 0 <= float(weight) < np.inf):
            raise ValueError(
                "class_weight must hold finite numbers that are not negative, "
                f"but class {label!r} has {weight!r}."
            )
    labels = list(classes) if classes.dtype.kind in "mM" else classes.tolist()
    unnamed = [label for label in labels if label not in class_weight]
    if unnamed and len(class_weight) > len(labels) - len(unnamed):
        known = set(labels)
        unknown = [label for label in class_weight if label not in known]
        raise ValueError(
            f"class_weight names {unknown[:5]}, which y does not hold, and leaves out the "
            f"classes {unnamed[:5]}."
        )
    return np.array([class_weight.get(label, 1) for label in labels], np.float64)
