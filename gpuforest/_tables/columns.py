"""One column of any type, from a NumPy array or from Python objects, with every value exact."""

import datetime as dt
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from enum import Enum, StrEnum
from itertools import count, pairwise, repeat
from numbers import Integral, Real
from operator import is_not
from typing import Any
from uuid import UUID

import numpy as np

EXACT_LIMIT = 2**53  # float64 holds every integer up to here
COMMON_ROWS = 3  # no reader asks how much more often than this a value occurs
STEP_ROWS = 2**16  # of an index, are widened at a time: NumPy widens what it counts or looks up

# Lengths in attoseconds, NumPy's finest unit.
SECOND = 10**18
TICKS = {"W": 604_800 * SECOND, "D": 86_400 * SECOND, "h": 3600 * SECOND, "m": 60 * SECOND}
TICKS |= {"s": SECOND, "ms": 10**15, "us": 10**12, "ns": 10**9, "ps": 10**6, "fs": 10**3, "as": 1}


class Kind(StrEnum):
    """What a column holds, in the words of an error message."""

    NOTHING = "only missing values"
    NUMBERS = "numbers"
    TEXT = "text"
    MIXED = "both text and numbers"
    DATES = "dates without a time zone"
    INSTANTS = "dates with a time zone"
    DURATIONS = "durations"
    CLOCK = "times of day"


TEXTS = (Kind.TEXT, Kind.MIXED)


Warn = Callable[[str], None]  # takes text that continues "Column 'name' of X ..."


class ColumnError(Exception):
    """A column is unusable. The text continues "Column 'name' of X ..."."""


class ColumnTypeError(ColumnError):
    """It holds an object of no known kind."""


@dataclass(eq=False, slots=True)  # never changed, but a frozen one takes four times as long to make
class Column:
    """Row i holds `values[index[i]]`, and nothing if that index is -1. No index: `values[i]`.

    Only floats mark missing values themselves. Values that no number dtype holds are objects.
    """

    kind: Kind
    values: np.ndarray
    index: np.ndarray | None = None
    tick: int = 1  # times are integers that count this many attoseconds
    is_category: bool = False  # whether it had a category dtype
    is_ordered: bool = False  # whether `values` are all its declared levels, in a declared order
    has_repeats: bool = False  # whether `values` may hold a text twice

    def __len__(self) -> int:
        return len(self.values if self.index is None else self.index)

    def look_up(self, index: np.ndarray, is_category: bool = False) -> "Column":
        """The column whose row i is this one's row `index[i]`, or missing for -1."""
        if self.index is not None:
            narrow = self.index.astype(np.min_scalar_type(-len(self.values) - 1))
            index = pick(narrow, index, -1)
        if is_category or self.is_category:
            return Column(self.kind, self.values, index, self.tick, is_category=True)
        return Column(self.kind, self.values, index, self.tick, has_repeats=self.has_repeats)

    def listed(self) -> "Column":
        """A column of text, with each value once."""
        distinct, places = list_objects(self.values.tolist())
        return self.relisted(Column(self.kind, np.array(distinct, object), places))

    def relisted(self, values: "Column") -> "Column":
        """These rows, with row i of another column in place of `self.values[i]`."""
        return values if self.index is None else values.look_up(self.index)

    def take(self, rows: np.ndarray) -> "Column":
        if self.index is None:
            return replace(self, values=self.values[rows])
        taken = replace(self, index=self.index[rows])
        return taken.in_use() if self.kind in TEXTS and not self.is_category else taken

    def in_use(self) -> "Column":
        """Without the values that no row holds. Of text, only categories are read with any."""
        is_used = self.counts() > 0
        values, places = self.values[is_used], index_of(~is_used)
        used = Column(self.kind, values, places, self.tick, has_repeats=self.has_repeats)
        return self.relisted(used)

    def counts(self) -> np.ndarray:
        """How many rows hold each of `values`. The count stops once they are all common."""
        if self.index is None:
            return np.ones(len(self.values), np.intp)
        if len(self.index) <= STEP_ROWS // 16:
            return np.bincount(np.add(self.index, 1, dtype=np.intp), None, len(self.values) + 1)[1:]
        counts = np.zeros(len(self.values), np.intp)
        first, step = (max(n_rows, 4 * len(counts)) for n_rows in (STEP_ROWS // 16, STEP_ROWS))
        for start, stop in pairwise([0, *range(first, len(self.index), step), None]):
            places = np.add(self.index[start:stop], 1, dtype=np.intp)
            counts += np.bincount(places, minlength=len(counts) + 1)[1:]
            if (counts >= COMMON_ROWS).all():
                break
        return counts

    def is_empty(self) -> bool:
        """Whether every row is missing."""
        values, index = self.values, self.index
        first = 0 if index is None else index[0]
        if first >= 0 and (values.dtype.kind != "f" or values[first] == values[first]):
            return False
        if index is None:
            return bool(np.isnan(values).all())
        if values.dtype.kind != "f" or not np.isnan(values).any():
            return bool(index.max() < 0)
        return bool(np.isnan(values[self.counts() > 0]).all())

    def spread(self, per_value: np.ndarray) -> np.ndarray:
        """Each row's entry of `per_value`, which must be floats if there is an index."""
        return per_value if self.index is None else pick(per_value, self.index, np.nan)


def missing_column(n_rows: int) -> Column:
    return Column(Kind.NOTHING, np.empty(0, np.float32), np.full(n_rows, -1, np.int8))


def read_array(values: np.ndarray) -> Column:
    """A 1-D array of any dtype, masked or not."""
    if isinstance(values, np.ma.MaskedArray):
        return _read_present(values.data, np.ma.getmaskarray(values))
    dtype = values.dtype
    if values.ndim > 1 or dtype.kind == "V":
        raise ColumnError("is nested. Give each part a column of its own.")
    if dtype.kind == "c":
        raise ColumnError(f"has dtype {dtype}. Complex data not supported.")
    if dtype.kind in "OSUT":
        return read_objects(values.tolist())
    if not dtype.isnative:
        values = values.astype(dtype.newbyteorder("="))
    if dtype.kind not in "mM":
        return Column(Kind.NUMBERS, values)
    if (missing := np.isnat(values)).any():
        return _read_present(values, missing)
    kind = Kind.DATES if dtype.kind == "M" else Kind.DURATIONS
    ticks, tick = _count_ticks(values)
    return Column(kind, ticks, tick=tick)


def read_objects(values: Sequence[Any]) -> Column:
    """Python objects. None, NaN, NaT and NA are missing."""
    types = set(map(type, values))
    if types <= {int, bool}:
        return Column(Kind.NUMBERS, exact_numbers(values))
    if types <= {float, type(None)}:
        return Column(Kind.NUMBERS, np.fromiter(values, np.float64, len(values)))
    try:
        distinct, index = list_objects(values)
    except TypeError:  # unhashable
        raise _unknown(next(kind for kind in types if kind.__hash__ is None)) from None
    if types == {str}:
        return Column(Kind.TEXT, np.array(distinct, object), index)
    return read_distinct(distinct).look_up(index)


def list_objects(values: Sequence[Any]) -> tuple[list[Any], np.ndarray]:
    """Each value once, and each row's place in that list. TypeError if one cannot be hashed."""
    places: dict[Any, int] = defaultdict(count().__next__)
    index = np.fromiter(map(places.__getitem__, values), np.intp, len(values))
    return list(places), index


def read_distinct(values: Sequence[Any] | np.ndarray) -> Column:
    """As `read_objects`, for values that are not worth searching for repeats."""
    if set(map(type, values)) == {str}:
        return Column(Kind.TEXT, np.asarray(values, object))
    read = list(map(read_object, values))
    kinds = {kind for kind, _ in read} - {Kind.NOTHING}
    present = [value for kind, value in read if kind != Kind.NOTHING]
    if not kinds:
        return missing_column(len(values))
    if kinds == {Kind.TEXT, Kind.NUMBERS}:
        kinds = {Kind.MIXED}
    if len(kinds) > 1:
        texts = [f" (such as {value[:40]!r})" for kind, value in read if kind == Kind.TEXT]
        named = (kind + (min(texts) if kind == Kind.TEXT else "") for kind in sorted(kinds))
        raise ColumnError(f"holds {' and '.join(named)}. Convert them to one type.")
    kind = kinds.pop()
    array = np.array(present, object) if kind in TEXTS else exact_numbers(present)
    index = None
    if len(present) < len(values):
        index = index_of(np.array([kind == Kind.NOTHING for kind, _ in read]))
    column = Column(kind, array, index)
    has_twins = kind in TEXTS and len(set(present)) < len(present)  # such as a text and its bytes
    return column.listed() if has_twins else column


def read_unlisted(cells: np.ndarray, missing: np.ndarray | None = None) -> Column:
    """Objects that are mostly text, with no search for repeats. A mask may vouch for the text."""
    if missing is None and set(map(type, cells)) != {str}:
        missing = np.fromiter(map(is_not, map(type, cells), repeat(str)), bool, len(cells))
        if not read_objects(cells[missing].tolist()).is_empty():
            return read_objects(cells.tolist())
    if missing is None or not missing.any():
        return Column(Kind.TEXT, cells, has_repeats=True)
    return Column(Kind.TEXT, cells[~missing], index_of(missing), has_repeats=True)


def exact_numbers(values: Sequence[Any]) -> np.ndarray:
    """Python numbers, none NaN, in the first of int64, uint64, float64 and object that fits."""
    objects = np.array(values, object)
    for dtype in (np.int64, np.uint64, np.float64):
        try:
            array = objects.astype(dtype)
        except OverflowError:
            continue
        if (array == objects).all():
            return array
    return objects


def pick(entries: np.ndarray, index: np.ndarray, missing: float) -> np.ndarray:
    """`entries[index]`, and `missing` where the index is -1."""
    padded = np.empty(len(entries) + 1, entries.dtype)
    padded[:-1], padded[-1] = entries, missing
    if len(index) <= STEP_ROWS:
        return padded.take(index, mode="wrap")
    found = np.empty(len(index), entries.dtype)
    for start in range(0, len(index), STEP_ROWS):
        rows = slice(start, start + STEP_ROWS)
        padded.take(index[rows], out=found[rows], mode="wrap")
    return found


def is_wide(values: np.ndarray) -> bool:
    """Whether these are integers of which float64 may round some."""
    if values.dtype.kind not in "iu" or values.itemsize < 8 or not values.size:
        return False
    return bool(values.max() > EXACT_LIMIT or values.min() < -EXACT_LIMIT)


def are_exact_floats(values: np.ndarray) -> bool:
    """Whether these are floats so small that no integer was rounded to make one."""
    return values.dtype.kind == "f" and not (np.abs(values) >= np.float64(EXACT_LIMIT)).any()


def _read_present(values: np.ndarray, missing: np.ndarray) -> Column:
    if missing.all():
        return missing_column(len(values))
    return read_array(values[~missing]).look_up(index_of(missing))


def index_of(missing: np.ndarray) -> np.ndarray:
    """Each row's place among those that are not missing, or -1."""
    return np.where(missing, -1, np.cumsum(~missing) - 1)


def _count_ticks(times: Any) -> tuple[Any, int]:
    """NumPy times as int64, and the attoseconds that these count."""
    unit, multiple = np.datetime_data(times.dtype)
    if unit not in TICKS:  # months and years
        return _count_ticks(times.astype(f"{times.dtype.kind}8[D]"))
    return times.view(np.int64), TICKS[unit] * multiple


def read_object(value: Any) -> tuple[Kind, Any]:
    """A value's kind, and the value as text, as a Python number or as attoseconds."""
    if type(value) is str:
        return Kind.TEXT, value
    name = type(value).__name__  # pandas need not be installed
    if value is None or name in ("NAType", "MaskedConstant") or value != value:
        return Kind.NOTHING, None
    if isinstance(value, Enum):
        return read_object(value.value)
    if name == "Interval" and isinstance(value.left, Real):  # (0, 1] is (0.0, 1.0]
        ends: Any = value.left, value.right
        ends = [end if abs(end) > EXACT_LIMIT else end + 0.0 for end in ends]
        value = type(value)(*ends, value.closed)
    if isinstance(value, str | UUID) or name == "Interval":
        return Kind.TEXT, str(value)
    if isinstance(value, bytes):
        return Kind.TEXT, value.decode(errors="surrogateescape")
    if name == "Period":
        return read_object(value.start_time)
    if isinstance(value, dt.date | dt.time | dt.timedelta | np.datetime64 | np.timedelta64):
        return _read_time(value)
    if isinstance(value, Integral | np.bool_):
        return Kind.NUMBERS, int(value)
    if isinstance(value, Real | Decimal):
        return Kind.NUMBERS, value if isinstance(value, Decimal) else float(value)
    if isinstance(value, complex | np.complexfloating):
        raise ColumnError("holds complex numbers. Complex data not supported.")
    raise _unknown(type(value))


def _read_time(value: Any) -> tuple[Kind, int]:
    kind = Kind.DURATIONS if isinstance(value, dt.timedelta | np.timedelta64) else Kind.DATES
    if isinstance(value, dt.time):
        kind, value = Kind.CLOCK, dt.datetime.combine(dt.date(1970, 1, 1), value)
    if isinstance(value, dt.datetime) and value.tzinfo is not None:
        kind = Kind.INSTANTS if kind == Kind.DATES else kind
        value = value.astimezone(dt.UTC).replace(tzinfo=None)
    if hasattr(value, "to_numpy"):  # pandas' types have nanoseconds
        value = value.to_numpy()
    ticks, tick = _count_ticks(np.array(value, "m8" if kind == Kind.DURATIONS else "M8"))
    return kind, int(ticks) * tick


def _unknown(kind: type) -> ColumnTypeError:
    return ColumnTypeError(
        f"holds a {kind.__name__}, but each value in this argument must be a string, a number, "
        "a date or a duration."
    )
