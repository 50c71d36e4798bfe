"""The "columns" and "classes" of a model file."""

from collections.abc import Sequence
from decimal import Decimal
from itertools import pairwise
from typing import Any

import numpy as np

from gpuforest._core.constants import MAX_CLASSES
from gpuforest._io.files.container import DTYPES
from gpuforest._io.files.fields import LARGEST, Fields
from gpuforest._io.files.values import read_value, write_value
from gpuforest._tables import Schema
from gpuforest._tables.categories import MAX_LEVELS, Levels
from gpuforest._tables.columns import Kind
from gpuforest._tables.scales import UNITS, Scale
from gpuforest._tables.schema import MAX_FEATURES, Encoding

_KINDS = {
    "nothing": Kind.NOTHING,
    "numbers": Kind.NUMBERS,
    "text": Kind.TEXT,
    "mixed": Kind.MIXED,
    "dates": Kind.DATES,
    "instants": Kind.INSTANTS,
    "durations": Kind.DURATIONS,
    "clock": Kind.CLOCK,
}
_KIND_NAMES = {kind: name for name, kind in _KINDS.items()}
_NUMBERS = {bool, int, float, Decimal, np.longdouble}
# The dtypes of labels that are listed as values, because their bytes differ between machines.
_LISTED: dict[str, tuple[str, set[Any] | None]] = {
    "object": ("O", None),
    "string": ("T", {str}),
    "longdouble": ("g", {np.longdouble}),
}


def write_schema(schema: Schema) -> dict[str, Any]:
    return {
        "count": int(schema.n_features),
        "names": None if schema.names is None else schema.names.tolist(),
        "labels": schema.labels,
        "raw_integers": schema.raw_integers,
        "chosen": None if schema.chosen is None else sorted(schema.chosen),
        "encodings": [_write_encoding(*item) for item in schema.encodings.items()],
    }


def _write_encoding(position: int, encoding: Encoding) -> dict[str, Any]:
    common = {"column": position, "kind": _KIND_NAMES[encoding.kind]}
    if isinstance(encoding, Levels):
        places = np.array(list(encoding.numbers.values()), np.uint16)
        hashes = list(map(encoding.hashes.get, encoding.rare))
        return common | {
            "levels": write_value(list(encoding.numbers)),
            "n_dropped": encoding.n_dropped,
            "any_spelling": encoding.any_spelling,
            "order": encoding.order and {"digest": encoding.order, "places": places},
            "rare": {
                "digests": np.array(list(encoding.rare), np.uint64),
                "places": np.array(list(encoding.rare.values()), np.uint16),
                "hashes": np.array(hashes, np.int64) if None not in hashes else None,
            },
        }
    return common | {
        "levels": None,
        "unit": encoding.unit,
        "origin": encoding.offset,
        "anchors": write_value(list(encoding.anchors)),
        "floors": np.array(encoding.floors, np.float64),
    }


def read_schema(fields: Fields) -> Schema:
    count = fields.integer("count", 1, MAX_FEATURES)
    names = chosen = labels = None
    if fields.has("names"):
        names = np.array(_read_list(fields, "names", {str}), object)
        fields.check("names", len(names) == count, "are not one for each column")
    if fields.entries.get("labels") is not None:
        labels = _read_list(fields, "labels", {int, str})
        fields.check("labels", len(labels) == count, "are not one for each column")
    if fields.has("chosen"):
        chosen = set(_read_list(fields, "chosen", {int}))
        fields.check("chosen", all(0 <= j < count for j in chosen), "lists an unknown column")
    parts = fields.parts("encodings")
    encodings = {part.integer("column", 0, count - 1): _read_encoding(part) for part in parts}
    fields.check("encodings", len(encodings) == len(parts), "repeat a column")
    return Schema(names, count, encodings, fields.get("raw_integers", bool), chosen, labels)


def _read_encoding(fields: Fields) -> Encoding:
    fields.check("kind", fields.get("kind", str) in _KINDS, "is unknown")
    kind = _KINDS[fields.get("kind")]
    if fields.has("levels"):
        return _read_levels(fields, kind)
    fields.check("levels", kind not in (Kind.TEXT, Kind.MIXED), "are missing")
    unit = fields.get("unit", int)
    fields.check("unit", unit in ([1] if kind == Kind.NUMBERS else UNITS), "is unknown")
    anchors = _read_list(fields, "anchors", _NUMBERS)
    limit = int(LARGEST)
    fields.check("anchors", not anchors or _is_rising([-limit, *anchors, limit]), "do not rise")
    floors = fields.array("floors", np.float64, (len(anchors),), (-LARGEST, LARGEST))
    origin = fields.integer("origin", -LARGEST, LARGEST)
    return Scale(kind, unit, origin, tuple(anchors), tuple(floors.tolist()))


def _read_levels(fields: Fields, kind: Kind) -> Levels:
    levels = _read_list(fields, "levels", _NUMBERS | {str})
    fields.check("levels", len(levels) <= MAX_LEVELS, "are too many")
    n_numbers = sum(not isinstance(level, str) for level in levels)  # they come before text
    is_sorted = _is_rising(levels[:n_numbers]) and _is_rising(levels[n_numbers:])
    fields.check("levels", is_sorted, "are not in order")
    if "any_spelling" not in fields.entries:  # format 1
        return Levels(kind, dict(zip(levels, range(len(levels)), strict=True)))
    rare, digest = _read_rare(fields.part("rare")), None
    n_levels = len(levels) + len(rare)
    fields.check("rare", n_levels <= MAX_LEVELS, "has too many levels")
    if fields.has("order"):
        order = fields.part("order")
        places = order.array("places", np.uint16, (len(levels),)).tolist()
        digest = order.get("digest", str)
        order.check("digest", len(digest) == 64, "is malformed")
    else:
        places = sorted(set(range(n_levels)) - set(rare.values()))
        fields.check("rare", len(places) == len(levels), "has places that repeat or lie outside")
    numbers = dict(zip(levels, places, strict=True))
    n_dropped = fields.integer("n_dropped", 0, 2**31)
    hashes = {}
    if (part := fields.part("rare")).entries.get("hashes") is not None:
        hashes = dict(zip(rare, part.array("hashes", np.int64, (len(rare),)).tolist(), strict=True))
    return Levels(kind, numbers, n_dropped, fields.get("any_spelling", bool), digest, rare, hashes)


def _read_rare(fields: Fields) -> dict[int, int]:
    shape = (fields.get("digests", np.ndarray).size,)
    digests = fields.array("digests", np.uint64, shape).tolist()
    rare = dict(zip(digests, fields.array("places", np.uint16, shape).tolist(), strict=True))
    fields.check("digests", len(rare) == len(digests), "repeat")
    return rare


def write_classes(classes: np.ndarray) -> dict[str, Any]:
    if DTYPES.fullmatch(classes.dtype.str.replace(">", "<")):
        return {"type": "array", "labels": classes}
    kind = {"T": "string", "f": "longdouble"}.get(classes.dtype.kind, "object")
    return {"type": kind, "labels": write_value(list(classes))}


def read_classes(fields: Fields) -> np.ndarray:
    kind = fields.get("type", str)
    if kind == "array":
        classes: np.ndarray = fields.get("labels", np.ndarray)
        fields.check("labels", classes.ndim == 1 and _is_well_formed(classes), "are malformed")
    else:
        fields.check("type", kind in _LISTED, "is unknown")
        dtype, types = _LISTED[kind]
        labels = _read_list(fields, "labels", types)
        classes = np.fromiter(labels, object, len(labels))
        is_text = kind != "string" or not any(map(_has_surrogates, labels))
        fields.check("labels", is_text, "are malformed")
        classes = classes.astype(dtype)
    fields.check("labels", 0 < len(classes) <= MAX_CLASSES, f"are not 1 to {MAX_CLASSES:,}")
    fields.check("labels", _is_rising(list(classes)), "are not in order")
    return classes


def _is_well_formed(labels: np.ndarray) -> bool:
    """NumPy trusts the bytes of booleans and of characters, and that dates have a unit."""
    if labels.dtype.kind == "M":
        return np.datetime_data(labels.dtype)[0] != "generic"
    if labels.dtype.kind == "U":
        return bool(labels.view("<u4").max(initial=0) <= 0x10FFFF)
    return labels.dtype.kind != "b" or bool(labels.view(np.uint8).max(initial=0) <= 1)


def _has_surrogates(text: str) -> bool:
    return text.encode(errors="replace").decode() != text


def _read_list(fields: Fields, name: str, types: set[Any] | None) -> list[Any]:
    values: list[Any] = read_value(fields.get(name, list))
    fields.check(name, types is None or set(map(type, values)) <= types, "have the wrong type")
    return values


def _is_rising(values: Sequence[Any]) -> bool:
    try:
        is_nan = any(value != value for value in values)
        return not is_nan and all(first < second for first, second in pairwise(values))
    except (TypeError, ValueError, ArithmeticError):  # they cannot be compared
        return False
