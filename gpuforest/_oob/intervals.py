"""Prediction intervals, calibrated out of bag. See docs/internals/specification.md.

The intervals of one coverage are a nested family with one parameter, the *stretch*. At 0 they are
the two quantiles that leave out equal tails. Below 0 those quantiles move inwards, and above 0 the
ends move outwards. A row's score is the least stretch that covers its target.

Quantiles from more trees are less noisy, and would cover more than was calibrated. So a new row
uses only as many trees as the training rows have out of bag.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from gpuforest._core.random import draw_features

CALIBRATION_ROWS = 2**15  # at most; they fix a coverage of 80% to about a fifth of a point
SHORT_SHARE = 0.2  # of those rows may have fewer trees out of bag than a new row uses
_TIE = 2.0**-30  # more than the rounding of a share, so that a target at a quantile is inside

# Both take leaves (n_rows, n_trees), of which -1 leaves a tree out.
FindQuantiles = Callable[[np.ndarray, np.ndarray], np.ndarray]  # and the levels
FindShares = Callable[[np.ndarray, np.ndarray], np.ndarray]  # below, and up to, the rows' targets


@dataclass(frozen=True, eq=False)
class Calibration:
    trees: np.ndarray  # that new rows use; the same for every coverage
    tail: float  # that each quantile leaves out
    stretch: float = 0.0  # of the ends, as a share of their distance plus `usual_width`
    usual_width: float = 1.0

    @property
    def levels(self) -> np.ndarray:
        return np.clip([self.tail - _TIE, 1 - self.tail + _TIE], 0, 1)

    def widen(self, ends: np.ndarray) -> np.ndarray:
        """The intervals, from the quantiles at `levels`."""
        return ends + np.outer(self.stretch * self.unit(ends), [-1, 1])

    def unit(self, ends: np.ndarray) -> np.ndarray:
        """Since it differs by row, whole-numbered targets do not all come inside at once."""
        return ends[:, 1] - ends[:, 0] + self.usual_width


def calibration_rows(n_rows: int) -> np.ndarray:
    """All rows, or a sample that is the same each time."""
    if n_rows <= CALIBRATION_ROWS:
        return np.arange(n_rows)
    places = np.arange(CALIBRATION_ROWS, dtype=np.uint32)[:, None]
    return np.sort(draw_features(np.ones(1, np.uint32), places, n_rows)[:, 0])


def choose_evidence(
    n_rows: int, copies: np.ndarray | None, find_leaves: Callable[[np.ndarray], np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """The rows to calibrate on, and their leaves out of bag.

    Of the rows with one number in `copies`, the first counts, in the trees that drew none of them.
    """
    if copies is None:
        return (rows := calibration_rows(n_rows)), find_leaves(rows)
    rows = np.flatnonzero(np.isin(copies, calibration_rows(int(copies.max()) + 1)))
    rows = rows[copies[rows].argsort(kind="stable")]
    firsts = np.flatnonzero(np.diff(copies[rows], prepend=-1))
    return rows[firsts], np.minimum.reduceat(find_leaves(rows), firsts)


def calibrate(
    coverage: float,
    leaves: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray | None,
    find_quantiles: FindQuantiles,
    find_shares: FindShares,
    has_copies: bool = False,
) -> Calibration:
    """From some training rows, with their leaves in the trees that did not draw them."""
    is_scored = (leaves >= 0).any(axis=1)
    leaves, targets = leaves[is_scored], targets[is_scored]
    weights = np.ones(len(targets)) if weights is None else weights[is_scored]
    needed = _conformal_share(coverage, weights, has_copies)
    n_trees = int(_weighted_quantile((leaves >= 0).sum(axis=1), weights, SHORT_SHARE))
    leaves = np.where(_thin(leaves >= 0, n_trees), leaves, -1)
    trees = np.flatnonzero(_thin(np.ones((1, leaves.shape[1]), bool), n_trees))

    plain = Calibration(trees, tail := (1 - coverage) / 2)
    ends = find_quantiles(leaves, plain.levels)
    plain = replace(plain, usual_width=math.fsum(ends[:, 1] - ends[:, 0]) / len(ends) or 1.0)
    misses = np.maximum(ends[:, 0] - targets, targets - ends[:, 1]) / plain.unit(ends)
    below, up_to = find_shares(leaves, targets).T
    scores = np.where(misses > 0, misses, np.minimum(tail - np.minimum(up_to, 1 - below), 0))
    if (stretch := _weighted_quantile(scores, weights, needed)) > 0:
        return replace(plain, stretch=stretch * (1 + _TIE))
    return replace(plain, tail=min(tail - stretch, 0.5))


def _thin(is_usable: np.ndarray, n_trees: int) -> np.ndarray:
    """Keep this many of each row's trees, evenly spaced, or all if it has fewer."""
    turns = is_usable.cumsum(axis=1)
    return np.diff(turns * n_trees // turns[:, -1:], axis=1, prepend=0) > 0


def _conformal_share(coverage: float, weights: np.ndarray, has_copies: bool) -> float:
    """The share of these rows to cover, so that one more row is covered with this chance."""
    n_rows = math.fsum(weights) ** 2 / math.fsum(weights**2) if len(weights) else 0.0
    n_needed = math.ceil(coverage / (1 - coverage) * (1 - _TIE))
    if n_rows < n_needed:
        found = f"{len(weights):,}"
        if round(n_rows) < len(weights):
            found += f", whose uneven weights make them count as {n_rows:.1f}"
        advice = "Ask for less coverage" + ", or fit on more rows" * (n_needed <= CALIBRATION_ROWS)
        if has_copies and n_needed <= CALIBRATION_ROWS:
            advice = (
                "The training table holds copies of rows, and a row counts only in the trees that "
                "drew none of its copies. Drop the copies, or fit with groups that give them one "
                "label. If rows repeat by chance, or only seem to because a few columns decide "
                "the target, fit with groups=np.arange(len(X))"
            )
        raise ValueError(
            f"Too few out-of-bag rows: a coverage of {coverage} takes {n_needed:,}, and there are "
            f"{found}. {advice}."
        )
    return coverage * (1 + 1 / n_rows)


def _weighted_quantile(scores: np.ndarray, weights: np.ndarray, share: float) -> float:
    level = min(max(share - _TIE, 0), 1)
    return float(np.quantile(scores, level, weights=weights, method="inverted_cdf"))
