"""The cells of a single row, which Python encodes in less time than NumPy takes to start.

Only cells that need no judgement are encoded here. The others are read as columns are.
"""

import datetime as dt
from contextlib import suppress
from typing import Any

import numpy as np

from gpuforest._tables.categories import Levels
from gpuforest._tables.columns import EXACT_LIMIT, TEXTS, Kind, read_object
from gpuforest._tables.scales import FLOAT32_LIMIT, PLAIN, Scale
from gpuforest._tables.spelling import read_text

_FLOATS = {float, np.float64, np.float32}
_INTEGERS = {int, bool, *(np.dtype(code).type for code in "?bBhHiIlLqQ")}
_MISSING = np.float32(np.nan)


def encode_cell(cell: Any, encoding: Scale | Levels) -> Any:
    """What the cell's column would give, as a float of the same width. Or None."""
    kind, value, given = Kind.NUMBERS, cell, type(cell)
    if given in _FLOATS:
        if encoding is PLAIN and cell == cell:
            return cell
        value = float(cell)
    elif given in _INTEGERS:
        value = int(cell)
    elif given is str or cell is None or isinstance(cell, dt.date | dt.timedelta):
        kind, value = read_object(cell)
    else:
        return None
    if kind == Kind.NOTHING or value != value:
        return _MISSING
    if kind == Kind.TEXT and isinstance(encoding, Scale):
        with suppress(ValueError):
            kind, value = read_text(value)
    if kind == Kind.NUMBERS and abs(value) >= EXACT_LIMIT:
        return None
    if isinstance(encoding, Scale):
        return _measure(value, encoding) if kind == encoding.kind else None
    is_alike = kind == encoding.kind or (
        kind in (Kind.NUMBERS, Kind.TEXT) and encoding.kind in TEXTS
    )
    number = encoding.numbers.get(value) if is_alike else None
    return None if number is None else np.float32(number)


def _measure(value: float, scale: Scale) -> Any:
    if scale.anchors or scale.offset:
        return None
    if isinstance(value, float):
        return value
    whole, rest = divmod(value, scale.unit)
    if rest:
        return whole + rest / scale.unit
    return np.float32(whole) if abs(whole) <= FLOAT32_LIMIT else float(whole)
