"""Turn the splits that a batch has found into `Trees`: numbers, thresholds and leaves' values."""

from typing import Any, NamedTuple

import numpy as np

from gpuforest._backends.cpu.grow.criteria import steps_of, target_at
from gpuforest._backends.cpu.grow.row_lists import draws_of, is_weighted, real_weights, rows_of
from gpuforest._backends.cpu.segments import Segments
from gpuforest._backends.protocol import CodedTable, TrainingSet, TreePlans
from gpuforest._core.constants import COUNT_BITS, LEAF_SUM_BITS, MIN_EXPONENT, MISSING_CODE
from gpuforest._core.floats import before_rounding, exponent
from gpuforest._core.random import gap_fractions
from gpuforest._core.settings import Criterion, GrowthSettings
from gpuforest._core.threads import stop_if_abandoned
from gpuforest._model.leaves import one_hot
from gpuforest._model.trees import Trees

NO_PARENT = -1


class Splits(NamedTuple):
    """A split is known by its position: where its right child starts in the row lists."""

    position: np.ndarray
    parent: np.ndarray  # a position, or NO_PARENT
    features: np.ndarray  # (n_splits, n_terms)
    term_weights: np.ndarray  # the same, or (n_splits, 0) for single columns
    gain: np.ndarray
    left_code: np.ndarray
    right_code: np.ndarray
    missing_left: np.ndarray

    @classmethod
    def none(cls, n_terms: int) -> "Splits":
        features = np.empty((0, n_terms), np.int32)
        weights = np.empty((0, n_terms if n_terms > 1 else 0), np.float32)
        positions, codes = np.empty(0, np.int64), np.empty(0, np.uint16)
        gain, side = np.empty(0), np.empty(0, np.uint8)
        return cls(positions, positions, features, weights, gain, codes, codes, side)


def number_nodes(
    data: TrainingSet,
    settings: GrowthSettings,
    plans: TreePlans,
    entries: np.ndarray,
    lists: Segments,
    splits: Splits,
) -> Trees:
    """`lists` divides `entries` among the trees, and `splits` are in order of position.

    So the leaves are the ranges of `entries` between the splits.
    """
    split_starts = np.append(splits.position.searchsorted(lists.firsts), len(splits.position))
    trees = Segments(np.diff(split_starts))
    stop_if_abandoned()
    sizes = np.diff(
        np.insert(splits.position, split_starts[:-1], lists.firsts), append=len(entries)
    )
    leaves, deviations = fill_leaves(data, plans, entries, lists, sizes, trees.sizes + 1, settings)

    stop_if_abandoned()
    feature, is_oblique = splits.features[:, 0].copy(), settings.n_terms > 1
    fractions = None
    if settings.random_cuts:
        fractions = gap_fractions(trees.spread(plans.keys), trees.count_from(0).astype(np.uint64))
    scale = 0 * feature if is_oblique else feature  # combinations share one
    threshold, threshold_rest = place_thresholds(
        data.table, scale, splits.left_code, splits.right_code, fractions
    )
    root, children = _link(splits, trees)
    gain = splits.gain
    if deviations is not None:
        gain = _subtract_deviations(gain, deviations, children, trees)
    return Trees(
        split_starts=split_starts,
        root=root,
        feature=feature,
        threshold=threshold,
        threshold_rest=threshold_rest,
        missing_left=splits.missing_left,
        children=children,
        gain=gain,
        term_features=splits.features if is_oblique else np.empty((len(feature), 0), np.int32),
        term_weights=splits.term_weights,
        **leaves,
    )


def _link(splits: Splits, trees: Segments) -> tuple[np.ndarray, np.ndarray]:
    """`root` and `children`. Split j has leaves j and j + 1, unless a split takes their place."""
    link = trees.count_from(0).astype(np.int32)
    is_root = splits.parent == NO_PARENT
    root = np.full(len(trees), ~0, np.int32)
    root[trees.sizes > 0] = link[is_root]

    children = ~np.stack([link, link + 1], axis=1)
    side = splits.position > splits.parent
    split_at = np.zeros(splits.position.max(initial=0) + 1, np.int32)
    split_at[splits.position] = np.arange(len(link))
    place = 2 * split_at.take(splits.parent).astype(np.intp) + side
    children.put(place[~is_root], link[~is_root])
    return root, children


def _subtract_deviations(
    of_splits: np.ndarray, of_leaves: np.ndarray, children: np.ndarray, trees: Segments
) -> np.ndarray:
    """The gains of absolute error: each split's deviation, less those of its children."""
    firsts, first_leaves = trees.spread(
        np.array([trees.firsts, trees.firsts + np.arange(len(trees))])
    )
    nodes = np.where(
        children.T >= 0, firsts + children.T, len(of_splits) + first_leaves + ~children.T
    )
    left, right = np.append(of_splits, of_leaves)[nodes]
    return np.asarray(np.maximum(of_splits - (left + right), 0))


def place_thresholds(
    table: CodedTable,
    feature: np.ndarray,
    left_code: np.ndarray,
    right_code: np.ndarray,
    fractions: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """The `threshold` and `threshold_rest` of `Trees`, from the nearest codes on each side.

    A threshold lies midway across its gap, or at its float64 fraction of the way, which is below 1.
    Where the gap's ends differ in float32, it then moves to a boundary between two float32 values.
    """
    only_missing = right_code == MISSING_CODE
    first = table.first_codes(feature)
    left = table.highs.take(first + left_code)
    right = table.lows.take(first + np.where(only_missing, left_code, right_code))
    ends = np.array([left, right], np.float64)
    with np.errstate(over="ignore", under="ignore"):
        rounded = ends.astype(np.float32)
    is_apart = (rounded[0] < rounded[1]) & np.isfinite(rounded).all(axis=0)
    low, high = np.where(is_apart, rounded, ends)
    point = (
        _float_midpoint(low, high) if fractions is None else _float_between(low, high, fractions)
    )
    threshold = np.where(is_apart, before_rounding(point), point)
    rest = np.zeros(len(threshold), np.float32)
    if left.dtype.kind != "f" and left.itemsize == 8:
        wide = ((left < -(2**53)) | (right > 2**53)) & ~only_missing
        wide &= ~is_apart | (threshold == ends[0])  # the integer may lie above its float64
        left, right = left[wide], right[wide]
        if fractions is not None:  # narrow the gap to the two integers around that point
            gap = (right - left).astype(np.uint64)
            left += (gap * fractions[wide]).astype(np.uint64).astype(left.dtype)
            right = left + 1
        threshold[wide], rest[wide] = _integer_midpoint(left, right)
    threshold[only_missing] = np.inf
    return threshold, rest


def _float_midpoint(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore", under="ignore"):
        middle = (left + right) * 0.5
        overflowed = np.isinf(middle)
        middle[overflowed] = left[overflowed] * 0.5 + right[overflowed] * 0.5
    return np.where(middle < right, middle, left)


def _float_between(left: np.ndarray, right: np.ndarray, fractions: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore", under="ignore"):
        point = left * (1 - fractions) + right * fractions
    return np.where((left < point) & (point < right), point, left)


def _integer_midpoint(left: np.ndarray, right: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The nearest float64 and the remainder. Only the sum of the two halves rounds."""
    upper = ((left >> 32) + (right >> 32)) * 2.0**31
    lower = ((left & 0xFFFFFFFF) + (right & 0xFFFFFFFF)) * 0.5
    middle = upper + lower
    return middle, lower - (middle - upper)


def fill_leaves(
    data: TrainingSet,
    plans: TreePlans,
    entries: np.ndarray,
    lists: Segments,
    sizes: np.ndarray,
    n_leaves: np.ndarray,
    settings: GrowthSettings,
) -> tuple[dict[str, Any], np.ndarray | None]:
    """The fields of `Trees` that describe leaves, given their sizes and each tree's count.

    Their rows lie end to end in `entries`, each leaf's in order of target. For absolute error, the
    leaves' deviations come too.
    """
    n_classes, deviations = settings.n_classes, None
    leaves, has_weights = Segments(sizes), is_weighted(data, plans)
    if n_classes and not has_weights:  # whole draws give the same shares in any unit
        weights, unit = draws_of(entries), np.ones(1)
        totals = leaves.sum(weights)
    else:
        weights = real_weights(data, plans, entries, lists)
        top = exponent(leaves.reduce(np.maximum, weights)) if has_weights else COUNT_BITS
        unit = np.ldexp(1.0, top - (LEAF_SUM_BITS - exponent(sizes)))
        weights /= leaves.spread(unit)
        totals = leaves.sum(weights.astype(np.int64))
    means, classes, shares = np.empty(0), np.empty(0, np.int32), np.empty((0, 0))
    starts = np.zeros(len(n_leaves) + 1, np.int64)
    if settings.n_outputs > 1:
        means = _average_outputs(data.y, rows_of(entries), weights, leaves, totals, settings)
    else:
        y = data.y[rows_of(entries)]  # `take` would first widen the rows
        if n_classes:
            classes, shares, starts = _classify_leaves(
                y, weights, leaves, totals, Segments(n_leaves), n_classes
            )
        elif settings.criterion == Criterion.ABSOLUTE_ERROR:
            means, deviations = _find_medians(y, weights, leaves, totals, unit)
        else:
            ends = y.take(leaves.firsts), y.take(leaves.lasts)
            means = _average_targets(y, *ends, weights, leaves, totals)
    return {
        "leaf_rows": sizes.astype(np.int32),
        "leaf_weight": totals * unit,
        "leaf_mean": means,
        "leaf_class": classes,
        "shares": shares,
        "share_starts": starts,
        "output_classes": settings.output_classes,
    }, deviations


def _average_targets(
    y: np.ndarray,
    lows: np.ndarray,
    highs: np.ndarray,
    weights: np.ndarray,
    leaves: Segments,
    totals: np.ndarray,
) -> np.ndarray:
    """`weights` are float64 numbers of units, and `totals` add up their whole parts."""
    span = np.ldexp(1.0, np.maximum(exponent(highs - lows), MIN_EXPONENT))
    targets = (y - leaves.spread(lows)) / leaves.spread(span)
    targets *= weights
    return np.asarray(lows + span * (leaves.sum(targets.astype(np.int64)) / totals))


def _average_outputs(
    y: np.ndarray,
    rows: np.ndarray,
    weights: np.ndarray,
    leaves: Segments,
    totals: np.ndarray,
    settings: GrowthSettings,
) -> np.ndarray:
    """The leaves' table, given the whole table's `y`. Each output is averaged as if alone."""
    counts = settings.output_classes
    starts = np.cumulative_sum(counts or (1,) * settings.n_outputs, include_initial=True)
    first_rows = y.take(rows.take(leaves.firsts), axis=0)
    table = one_hot(first_rows, starts) if counts else first_rows
    # That settles the leaves of one row, which are most of those in a full tree.
    (shared,) = (leaves.sizes > 1).nonzero()
    if not len(shared):
        return table
    places = Segments(leaves.sizes[shared]).count_from(leaves.firsts[shared])
    rows, weights = rows.take(places), weights.take(places)
    leaves, totals = Segments(leaves.sizes[shared]), totals[shared]
    leaf, units = leaves.spread(np.arange(len(leaves))), weights.astype(np.int64)
    for output, column in enumerate(y.T):
        own = column.take(rows)
        if counts:
            sums = np.zeros((len(leaves), counts[output]), np.int64)
            np.add.at(sums.reshape(-1), leaf * counts[output] + own, units)
            table[shared, starts[output] : starts[output + 1]] = sums / totals[:, None]
        else:
            ends = leaves.reduce(np.minimum, own), leaves.reduce(np.maximum, own)
            table[shared, output] = _average_targets(own, *ends, weights, leaves, totals)
    return table


def _find_medians(
    y: np.ndarray, weights: np.ndarray, leaves: Segments, totals: np.ndarray, unit: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each leaf's weighted median, and its rows' deviation from that. Arguments are as above."""
    running, span = leaves.accumulate(weights.astype(np.int64), totals), steps_of(y, leaves, 0)
    lower, upper = (target_at(y, running, leaves, n) for n in ((totals + 1) // 2, totals // 2 + 1))
    medians = (lower + upper) * 0.5
    shares = np.abs(y - leaves.spread(medians)) / leaves.spread(span)
    return medians, (leaves.sum((weights * shares).astype(np.int64)) * unit) * span


def _classify_leaves(
    y: np.ndarray,
    weights: np.ndarray,
    leaves: Segments,
    totals: np.ndarray,
    trees: Segments,
    n_classes: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """`leaf_class`, `shares` and `share_starts`, where `trees` divides the leaves."""
    is_mixed = y[leaves.firsts] != y[leaves.lasts]
    share_row = is_mixed.cumsum() - 1
    share_starts = np.append(0, share_row[trees.lasts] + 1)
    leaf_class = np.where(
        is_mixed, ~(share_row - trees.spread(share_starts[:-1])), y[leaves.firsts]
    )

    in_mixed = leaves.spread(is_mixed)
    cells = (share_row[is_mixed] * n_classes).repeat(leaves.sizes[is_mixed]) + y[in_mixed]
    sums = np.zeros((share_starts[-1], n_classes), np.int64)
    np.add.at(sums.reshape(-1), cells, weights[in_mixed].astype(np.int64))
    return leaf_class.astype(np.int32), sums / totals[is_mixed, None], share_starts
