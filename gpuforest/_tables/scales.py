"""Numbers and times as floats, such that training values that differ stay apart."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpuforest._tables.columns import EXACT_LIMIT, TICKS, Column, ColumnError, Kind, is_wide

UNITS = [TICKS[name] for name in ("D", "s", "ms", "us", "ns", "as")]
FLOAT32_LIMIT = 2**24  # float32 holds every integer up to here
PROBE_ROWS = 64  # enough to rule out most units that are too coarse


@dataclass(frozen=True)
class Scale:
    """A value becomes the float64 nearest to `value / unit - offset`.

    Where training values would then meet, the greater ones move up to the next free floats:
    whatever is at least `anchors[i]` units becomes at least `floors[i]`.
    """

    kind: Kind = Kind.NUMBERS
    unit: int = 1  # attoseconds, for times
    offset: int = 0  # float64 holds it
    anchors: tuple[Any, ...] = ()
    floors: tuple[float, ...] = ()

    def encode(self, column: Column) -> np.ndarray:
        """The rows as floats, or as integers that `float_dtype` will hold."""
        values = column.values
        if self is PLAIN and column.index is None and values.dtype.kind != "O":
            return values if values.itemsize <= 8 else _subtract(values, 0)
        whole, fractions = in_units(values, column.tick, self.unit)
        if self.offset or self.anchors or fractions is not None or not _is_native(whole):
            floats = self._lift(whole, _subtract(whole, self.offset))
            return column.spread(floats if fractions is None else floats + fractions)
        return column.spread(whole.astype(float_dtype(whole), copy=False))

    def _lift(self, values: np.ndarray, floats: np.ndarray) -> np.ndarray:
        if self.anchors:
            anchors, floors = np.array(self.anchors, object), np.array([-np.inf, *self.floors])
            # Floats find the few rows that need an exact comparison.
            places = np.searchsorted(_subtract(anchors, self.offset), floats, "right")
            near = np.flatnonzero(floors[places] > floats)
            places = np.searchsorted(anchors, values[near].astype(object), "right")
            floats[near] = np.maximum(floats[near], floors[places])
        return floats


PLAIN = Scale()


def learn_scale(column: Column) -> Scale:
    values = column.values if column.index is None else column.values[column.counts() > 0]
    scale = PLAIN
    if column.kind != Kind.NUMBERS:
        # The coarsest exact unit, which does not depend on how the times were stored.
        for unit in UNITS:
            if in_units(values[:PROBE_ROWS], column.tick, unit)[1] is None:
                whole, fractions = in_units(values, column.tick, unit)
                if fractions is None:
                    values, scale = whole, Scale(column.kind, unit)
                    break
    if is_wide(values):
        least = int(float(values.min()))
        if int(values.max()) - least <= EXACT_LIMIT:
            return replace(scale, offset=least)
    elif _is_native(values):
        return scale
    return _keep_apart(scale, values)


def float_dtype(*arrays: np.ndarray) -> np.dtype:
    """The smaller of float32 and float64 that is sure to hold all these values."""
    dtypes = {values.dtype for values in arrays}
    integers = {dtype for dtype in dtypes if dtype.kind in "iu" and dtype.itemsize >= 4}
    common = np.result_type(np.float32, *dtypes - integers)
    if integers and common == np.float32:
        for values in (values for values in arrays if values.dtype in integers and values.size):
            if values.min() < -FLOAT32_LIMIT or values.max() > FLOAT32_LIMIT:
                return np.dtype(np.float64)
    return common


def in_units(ticks: np.ndarray, tick: int, unit: int) -> tuple[np.ndarray, np.ndarray | None]:
    """Times as whole units, rounded down, and as the fractions left over, if any are."""
    if tick == unit:
        return ticks, None
    common = math.gcd(tick, unit)
    factor, divisor = tick // common, unit // common
    greatest = max(-int(ticks.min()), int(ticks.max()), 1) if factor > 1 else 1
    if max(greatest * factor, divisor) >= 2**63:
        ticks = ticks.astype(object)
    if factor > 1:
        ticks = ticks * factor
    whole = ticks // divisor
    rest = ticks - whole * divisor
    if whole.dtype.kind == "O" and whole.min() >= -(2**63) and whole.max() < 2**63:
        whole = whole.astype(np.int64)
    return whole, (rest / divisor).astype(np.float64, copy=False) if rest.any() else None


def _is_native(values: np.ndarray) -> bool:
    return values.dtype.kind != "O" and values.itemsize <= 8


def _subtract(values: np.ndarray, offset: int) -> np.ndarray:
    """The float64 nearest to each `value - offset`, in a new array."""
    if values.dtype.kind in "iu" and values.itemsize == 8:
        upper = (values >> 32).astype(np.float64) - float(offset >> 32)
        lower = (values & 0xFFFFFFFF).astype(np.float64) - float(offset & 0xFFFFFFFF)
        return upper * 2.0**32 + lower
    if _is_native(values):
        values = values.astype(np.float64, copy=False)
    try:
        with np.errstate(over="raise"):
            return (values - offset).astype(np.float64, copy=False)
    except (OverflowError, FloatingPointError):
        raise ColumnError("holds a number that is too large for float64.") from None


def _keep_apart(scale: Scale, values: np.ndarray) -> Scale:
    ordered = np.sort(values[values == values])
    distinct = ordered[np.append(True, ordered[1:] != ordered[:-1])]
    offset = int(float(distinct[len(distinct) // 2])) if distinct.dtype.kind in "iu" else 0
    # Successive floats have successive keys.
    floats = _subtract(distinct, offset)
    keys = np.abs(floats).view(np.int64) * np.sign(floats).astype(np.int64)
    steps = np.arange(len(keys))
    free_keys = np.maximum.accumulate(keys - steps) + steps
    moved = free_keys != keys
    floors = np.copysign(np.abs(free_keys[moved]).view(np.float64), free_keys[moved])
    anchors = tuple(distinct[moved].tolist())
    return replace(scale, offset=offset, anchors=anchors, floors=tuple(floors.tolist()))
