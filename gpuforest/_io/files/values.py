"""Labels, levels and parameters as JSON. What JSON lacks is an object with one key, its type."""

import datetime as dt
import math
import operator
from collections.abc import Callable, Mapping, Set
from decimal import Decimal
from importlib import import_module
from typing import Any
from uuid import UUID

import numpy as np

from gpuforest._io.files.container import ModelFileError

_PLAIN = (type(None), bool, int, float, str)
_TREES = ("DecisionTreeClassifier", "ExtraTreeClassifier")  # scikit-learn's, for boosting
_READERS: dict[str, tuple[type, Callable[[Any], Any]]] = {
    "float": (str, float),
    "longdouble": (str, np.longdouble),
    "decimal": (str, Decimal),
    "bytes": (str, bytes.fromhex),
    "uuid": (str, UUID),
    "datetime": (str, dt.datetime.fromisoformat),
    "date": (str, dt.date.fromisoformat),
    "time": (str, dt.time.fromisoformat),
    "timedelta": (int, lambda microseconds: dt.timedelta(microseconds=microseconds)),
    "datetime64": (list, lambda parts: _read_ticks("M8", *parts)),
    "timedelta64": (list, lambda parts: _read_ticks("m8", *parts)),
    "interval": (list, lambda parts: import_module("pandas").Interval(*parts)),
    "tree": (list, lambda parts: _read_tree(*parts)),
    "tuple": (list, tuple),
    "set": (list, set),
    "dict": (list, dict),
}


class UnsavableError(TypeError):
    """The format has no place for a value."""


def write_value(value: Any) -> Any:
    """JSON that reads back as an equal value. A subclass becomes its base."""
    match value:
        case np.datetime64() | np.timedelta64():
            unit, multiple = np.datetime_data(value.dtype)
            return {type(value).__name__: [int(value.astype(np.int64)) * multiple, unit]}
        case np.floating() if value.dtype.char == "g":
            return {"longdouble": np.format_float_scientific(value)}
        case np.bool_() | np.integer() | np.floating():
            return write_value(value.item())
        case float() if not math.isfinite(value):
            return {"float": repr(value)}
        case None | int() | float() | str():
            return value
        case Decimal():
            return {"decimal": str(value)}
        case bytes():
            return {"bytes": value.hex()}
        case UUID():
            return {"uuid": str(value)}
        case dt.datetime() if not getattr(value, "nanosecond", 0):
            return {"datetime": value.isoformat()}
        case dt.date() if not isinstance(value, dt.datetime):
            return {"date": value.isoformat()}
        case dt.time():
            return {"time": value.isoformat()}
        case dt.timedelta() if not getattr(value, "nanoseconds", 0):
            return {"timedelta": value // dt.timedelta(microseconds=1)}
    return _write_collection(value)


def _write_collection(value: Any) -> Any:
    if type(value).__name__ in _TREES and type(value).__module__.startswith("sklearn."):
        # Defaults are left out, since other releases of scikit-learn have other parameters.
        defaults, given = type(value)().get_params(), value.get_params()
        changed = {name: v for name, v in given.items() if not np.array_equal(v, defaults[name])}
        return {"tree": write_value([type(value).__name__, changed])}
    if type(value).__name__ == "Interval" and isinstance(value.left, int | float | np.number):
        return {"interval": write_value([value.left, value.right, value.closed])}
    if isinstance(value, tuple):
        return {"tuple": write_value(list(value))}
    if isinstance(value, Set):
        return {"set": sorted(write_value(list(value)), key=repr)}
    if isinstance(value, Mapping):
        return {"dict": [write_value(list(pair)) for pair in value.items()]}
    if isinstance(value, list | range) or (hasattr(value, "__array__") and np.ndim(value) == 1):
        return [write_value(entry) for entry in value]
    raise UnsavableError(f"a file cannot hold {value!r:.60}, of type {type(value).__name__}")


def read_value(entry: Any) -> Any:
    try:
        return _read(entry)
    except (ValueError, TypeError, LookupError, ArithmeticError, RecursionError) as error:
        raise ModelFileError("it is damaged: a label, level or parameter is unreadable") from error


def _read(entry: Any) -> Any:
    if isinstance(entry, _PLAIN):
        return entry
    if isinstance(entry, list):
        return list(map(_read, entry))
    ((tag, content),) = dict.items(entry)
    kind, reader = _READERS[tag]
    if not isinstance(content, kind):
        raise TypeError(f"a {tag} is written as a {kind.__name__}")
    return reader(_read(content))


def _read_tree(name: str, parameters: dict[str, Any]) -> Any:
    if name not in _TREES:
        raise ValueError(f"{name!r} is no tree")
    return getattr(import_module("sklearn.tree"), name)(**parameters)


def _read_ticks(kind: str, count: int, unit: str) -> Any:
    if not str.isalpha(unit):
        raise ValueError(f"{unit!r} is no unit of time")
    return np.int64(operator.index(count)).astype(f"{kind}[{unit}]")
