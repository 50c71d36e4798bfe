"""Weights steer the draws of a bag, and each draw carries what is left.

See docs/internals/specification.md.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from gpuforest._backends.protocol import BagRule
from gpuforest._core.constants import DROP_STEPS
from gpuforest._fit.bagging import Bagging
from gpuforest._tables.columns import STEP_ROWS

HEAVY_PARTS = 20  # in the mean weight, no row counts for more than one part in so many
PART_ROWS = 4  # the fewest rows to such a part, in a short table
MEAN_BITS = 24  # so few that the order of the sum does not show in them
SAMPLED_ROWS = 2**15  # at most, tell how often a class is drawn


class _Limits(NamedTuple):
    row_draws: float  # the most that a row expects, so that it stays out of one bag in seven
    class_draws: float  # the most that a class's rows do, or its out-of-bag AUC would be too low
    means: float  # the draws follow a weight at least up to so many mean weights


_BOOTSTRAP, _SUBSAMPLE = _Limits(2, 1.25, 2), _Limits(0.86, 0.71, 1.5)


@dataclass(frozen=True, eq=False)
class Steering:
    """Every row is drawn alike, and a draw then stays with the chance `weight / full_weight`."""

    plain: Bagging
    weights: np.ndarray | None  # float64 (n_kept_rows,); None if they are equal
    full_weight: float | None = None  # None if weights cannot steer these bags
    n_draws: int = 0
    is_heavier: bool = True  # whether any row weighs more than `full_weight`

    @classmethod
    def of(
        cls, plain: Bagging, weights: np.ndarray | None, labels: np.ndarray | None
    ) -> "Steering":
        """`labels` are the kept rows' class numbers, or None for regression."""
        rule = plain.rule
        if rule is None or weights is None:
            return cls(plain, weights)
        limits, greatest = _BOOTSTRAP if rule.replace else _SUBSAMPLE, float(weights.max())
        mean = _mean_weight(weights, greatest)
        # More draws of groups would bring in nearly every one, for its heaviest row.
        most_draws = limits.row_draws * rule.n_units if rule.groups is None else 0
        full_weight = min(mean * max(most_draws / rule.n_draws, limits.means), greatest)
        if labels is not None:
            sample = slice(None, None, -(-len(labels) // SAMPLED_ROWS))
            rates = _class_rates(weights[sample], full_weight, labels[sample], 0)
            most_draws = min(most_draws, limits.class_draws * rule.n_units / np.nanmax(rates))
        n_draws = max(round(min(rule.n_draws * full_weight / mean, most_draws)), rule.n_draws)
        return cls(plain, weights, full_weight, n_draws, greatest > full_weight)

    def bagging(self) -> Bagging:
        rule = self.plain.rule
        if rule is None or self.weights is None or self.full_weight is None:
            return self.plain
        steps = np.empty(len(self.weights), np.uint16)
        scale = math.nextafter(DROP_STEPS / self.full_weight, math.inf)  # that one gets every step
        for start in range(0, len(steps), STEP_ROWS):  # fresh memory would cost more than the work
            scaled = self.weights[start : start + STEP_ROWS] * scale
            steps[start : start + STEP_ROWS] = scaled.clip(0, DROP_STEPS, out=scaled)
        return replace(self.plain, rule=_with_drops(replace(rule, n_draws=self.n_draws), steps))

    def carried(self) -> np.ndarray | None:
        """The weight of one draw of each row; None if they are equal."""
        if self.weights is None or self.full_weight is None:
            return self.weights
        return self.weights.clip(self.full_weight, np.inf) if self.is_heavier else None

    def class_rates(self, labels: np.ndarray, n_classes: int) -> np.ndarray:
        """The chance that a draw of each class stays; 1 for a class without rows."""
        if self.weights is None or self.full_weight is None:
            return np.ones(n_classes)
        return np.nan_to_num(_class_rates(self.weights, self.full_weight, labels, n_classes), nan=1)


def _class_rates(
    weights: np.ndarray, full_weight: float, labels: np.ndarray, n_classes: int
) -> np.ndarray:
    totals = np.bincount(labels, np.minimum(weights / full_weight, 1), n_classes)
    with np.errstate(invalid="ignore"):
        return totals / np.bincount(labels, minlength=n_classes)


def _mean_weight(weights: np.ndarray, greatest: float) -> float:
    """With the heaviest rows lowered until none holds more than its part of the new total."""
    n_parts, total = min(HEAVY_PARTS, len(weights) // PART_ROWS), weights.sum()
    if greatest * n_parts > total:
        ordered = np.partition(weights, -n_parts)
        heaviest = np.sort(ordered[-n_parts:])
        rests = ordered[:-n_parts].sum() + heaviest.cumsum()
        # If rests[j] is left as it is, it makes up j + 1 parts. The least total is the one.
        total = (rests * n_parts / np.arange(1, n_parts + 1)).min()
    fraction, exponent = math.frexp(total / len(weights))
    return math.ldexp(round(fraction * 2**MEAN_BITS), exponent - MEAN_BITS)


def _with_drops(rule: BagRule, steps: np.ndarray) -> BagRule:
    """`steps` is each row's chance to stay, in DROP_STEPS."""
    if rule.groups is None:
        return replace(rule, drops=DROP_STEPS - steps)
    # A group fares as its heaviest row does, and its other rows keep a share of its draws.
    group_steps = np.zeros(rule.n_units, np.uint16)
    np.maximum.at(group_steps, rule.groups, steps)
    heaviest, row_drops = group_steps.take(rule.groups), None
    if (heaviest != steps).any():
        lacking = (heaviest - steps) * np.uint32(DROP_STEPS)
        row_drops = (lacking // np.maximum(heaviest, 1)).astype(np.uint16)
    return replace(rule, drops=DROP_STEPS - group_steps, row_drops=row_drops)
