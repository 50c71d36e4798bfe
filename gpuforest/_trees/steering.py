"""Weights steer the draws of a bag, and each draw carries what is left. See docs/plans.md."""

import math
from dataclasses import dataclass, replace

import numpy as np

from gpuforest._backends.constants import DROP_STEPS
from gpuforest._backends.protocol import BagRule
from gpuforest._trees.bagging import Bagging

# Both are by `BagRule.replace`. At 2 draws, the out-of-bag AUC of a heavy class is 0.04 too low.
MOST_DRAWS = {True: 1.5, False: 0.8}  # of a heavy row, which then stays out of a fifth of the bags
FULL_MEANS = {True: 2, False: 1.5}  # the draws follow a weight at least up to so many mean weights
HEAVY_PARTS = 20  # in the mean weight, no row counts for more than one part in so many
PART_ROWS = 4  # the fewest rows to such a part, in a short table
MEAN_BITS = 24  # so few that the order of the sum does not show in them


@dataclass(frozen=True, eq=False)
class Steering:
    """Every row is drawn alike, and a draw then stays with the chance `weight / full_weight`."""

    plain: Bagging
    weights: np.ndarray | None  # float64 (n_kept_rows,); None if they are equal
    full_weight: float | None = None  # None if weights cannot steer these bags
    n_draws: int = 0
    is_heavier: bool = True  # whether any row weighs more than `full_weight`

    @classmethod
    def of(cls, plain: Bagging, weights: np.ndarray | None) -> "Steering":
        rule = plain.rule
        if rule is None or weights is None:
            return cls(plain, weights)
        most_draws = rule.n_draws  # more would bring in nearly every group, for its heaviest row
        if rule.groups is None:
            most_draws = max(int(MOST_DRAWS[rule.replace] * rule.n_units), most_draws)
        greatest = float(weights.max())
        mean = _mean_weight(weights, greatest)
        full_weight = min(mean * max(most_draws / rule.n_draws, FULL_MEANS[rule.replace]), greatest)
        n_draws = min(round(rule.n_draws * full_weight / mean), most_draws)
        return cls(plain, weights, full_weight, n_draws, greatest > full_weight)

    def bagging(self) -> Bagging:
        rule = self.plain.rule
        if rule is None or self.weights is None or self.full_weight is None:
            return self.plain
        steps = np.empty(len(self.weights), np.uint16)
        scale = math.nextafter(DROP_STEPS / self.full_weight, math.inf)  # that one gets every step
        np.minimum(self.weights * scale, DROP_STEPS, out=steps, casting="unsafe")
        return replace(self.plain, rule=_with_drops(replace(rule, n_draws=self.n_draws), steps))

    def carried(self) -> np.ndarray | None:
        """The weight of one draw of each row; None if they are equal."""
        if self.weights is None or self.full_weight is None:
            return self.weights
        return np.maximum(self.weights, self.full_weight) if self.is_heavier else None

    def class_rates(self, labels: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        """The chance that a draw of each class stays."""
        if self.weights is None or self.full_weight is None:
            return np.ones(len(sizes))
        totals = np.bincount(labels, np.minimum(self.weights / self.full_weight, 1), len(sizes))
        return np.divide(totals, sizes, out=np.ones(len(sizes)), where=sizes > 0)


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
