"""What splits compare with where every input is a float64. A row goes left up to its limit."""

import numpy as np

from gpuforest._core.floats import before_rounding, round_down
from gpuforest._model.trees import Trees
from gpuforest._tables import Schema
from gpuforest._tables.columns import EXACT_LIMIT, SECOND, Column, Kind
from gpuforest._tables.scales import Scale
from gpuforest._tables.sources import column_label

NO_LIMIT = np.finfo(np.float64).max  # divides values from NaN
MOST_BLURRED = 0.001  # the share of one column's values that rounding may leave in doubt


def encoded_limits(trees: Trees, schema: Schema) -> np.ndarray:
    """Each split's limit on the table that `encode` gives, or on a level's rank."""
    if trees.term_features.shape[1]:
        raise ValueError("Oblique splits cannot be exported. Fit with feature_combinations=1.")
    limits, _ = round_down(trees.threshold, trees.threshold_rest, np.dtype(np.float64))
    if schema.raw_integers:
        (wide,) = ((np.abs(limits) >= EXACT_LIMIT) & (limits < NO_LIMIT)).nonzero()
        # A threshold on a float32 boundary has room on both sides.
        wide = wide[limits[wide] != before_rounding(limits[wide])]
        for position in np.unique(trees.feature[wide]).tolist():
            own = trees.feature == position
            _, first = np.unique(
                trees.threshold[own] + 1j * trees.threshold_rest[own].astype(np.float64),
                return_index=True,
            )
            _check_resolution(limits[own][first], np.empty(0), 1, schema, position)
    return limits


def input_limits(trees: Trees, schema: Schema) -> np.ndarray:
    """The same on the columns' own numbers, with times in seconds."""
    limits = encoded_limits(trees, schema)
    for position, scale in schema.encodings.items():
        if not isinstance(scale, Scale):
            continue
        (splits,) = ((trees.feature == position) & (limits < NO_LIMIT)).nonzero()
        if not len(splits):
            continue
        cuts, places = np.unique(limits[splits], return_inverse=True)
        if scale.offset or scale.anchors:
            cuts = _before_encoding(cuts, scale)
        crowded = [v for v in scale.anchors if abs(v) > EXACT_LIMIT or v != float(v)]
        known, unit = np.array(crowded + [scale.offset] * bool(scale.offset), np.float64), 1.0
        if scale.kind != Kind.NUMBERS:
            cuts, unit = _in_seconds(cuts, scale.unit), scale.unit / SECOND
            known *= unit
        _check_resolution(cuts, known, 0 if crowded else unit, schema, position)
        limits[splits] = cuts[places]
    return limits


def _before_encoding(cuts: np.ndarray, scale: Scale) -> np.ndarray:
    """The greatest number of units that `scale` encodes as at most each cut. By bisection."""
    top = np.uint64(2**63)

    def as_floats(ranks: np.ndarray) -> np.ndarray:
        return np.where(ranks >= top, ranks - top, ~ranks).view(np.float64)

    least = ~np.float64(-NO_LIMIT).view(np.uint64)
    ranks = np.zeros(len(cuts), np.uint64)
    for bit in reversed(range(64)):
        tried = ranks | np.uint64(1 << bit)
        column = Column(scale.kind, as_floats(tried.clip(least, ~least)), tick=scale.unit)
        ranks = np.where(scale.encode(column) <= cuts, tried, ranks)
    return as_floats(ranks.clip(least, ~least))


def _in_seconds(cuts: np.ndarray, unit: int) -> np.ndarray:
    """Whole units keep their sides, and where there is room even if they are one float off."""
    if unit >= SECOND:
        return cuts * (unit // SECOND)
    per_second, whole = float(SECOND // unit), np.floor(cuts)
    low, high = whole / per_second, np.nextafter((whole + 1) / per_second, -np.inf)
    step = np.spacing(np.abs(high))
    slack = step * (high - low >= 2 * step)
    return np.maximum(np.minimum(cuts / per_second, high - slack), low + slack)


def _check_resolution(
    cuts: np.ndarray, known: np.ndarray, unit: float, schema: Schema, position: int
) -> None:
    """Values are taken to lie on multiples of `unit`, as densely as the cuts, and at `known`.

    Two cuts may meet by chance, so the wider gap beside each counts. A single cut has none.
    """
    cuts = np.sort(cuts[cuts < NO_LIMIT])
    gaps = np.diff(cuts, prepend=cuts[0], append=cuts[-1])
    room = np.maximum(gaps[:-1], gaps[1:])
    if len(known):
        known = np.concatenate([[-np.inf], np.sort(known), [np.inf]])
        above = known.searchsorted(cuts)
        nearest = np.minimum(known[above] - cuts, cuts - known[above - 1])
        room = np.minimum(room, nearest) if len(cuts) > 1 else nearest
    steps = np.spacing(np.abs(cuts))
    if np.mean(steps / np.maximum(room, steps) * (steps > unit)) > MOST_BLURRED:
        raise ValueError(
            "An exported model reads float64, which cannot tell apart the values that this "
            f"model splits in column {column_label(schema.names, position)}. Subtract an offset "
            "from that column, or round times to microseconds, and fit again."
        )
