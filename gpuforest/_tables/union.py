"""The levels and the classes of several fits together."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import starmap
from operator import attrgetter
from typing import Any

import numpy as np

from gpuforest._core.constants import MAX_CLASSES
from gpuforest._tables.categories import MAX_LEVELS, Levels, _sorted
from gpuforest._tables.columns import TEXTS, Column, ColumnError, Kind, exact_numbers, read_distinct
from gpuforest._tables.scales import PLAIN, Scale
from gpuforest._tables.schema import EMPTY, MAX_TOTAL_LEVELS, Encoding, Schema
from gpuforest._tables.sources import column_label
from gpuforest._tables.targets import are_same_classes

Sources = dict[int, np.ndarray]  # by column: one fit's number for each united level, or -1

_SPELLED = {Kind.NUMBERS, *TEXTS}  # one of these can spell another


def unite_schemas(schemas: Sequence[Schema]) -> tuple[Schema, list[Sources]]:
    """One schema for those of the same columns. ValueError if they read a column too unalike."""
    first, encodings = schemas[0], {}
    sources: list[Sources] = [{} for _ in schemas]
    for position in sorted({position for schema in schemas for position in schema.encodings}):
        given = [schema.encodings.get(position, PLAIN) for schema in schemas]
        try:
            united, numbers = _unite_encodings(given)
        except ColumnError as error:
            raise ValueError(f"column {column_label(first.names, position)} {error}") from None
        if united != PLAIN:
            encodings[position] = united
        for own, found in zip(sources, numbers, strict=False):
            own[position] = found
    if sum(map(len, sources[0].values())) > MAX_TOTAL_LEVELS:
        raise ValueError(f"their levels together pass the limit of {MAX_TOTAL_LEVELS:,}")
    raw_integers = any(schema.raw_integers for schema in schemas)
    return replace(first, encodings=encodings, raw_integers=raw_integers), sources


def unit_factors(own: Schema, united: Schema) -> np.ndarray:
    """How many of each column's united units make one of its own."""
    factors = np.ones(own.n_features)
    for position, scale in own.encodings.items():
        if isinstance(scale, Scale) and isinstance(finest := united.encodings[position], Scale):
            factors[position] = scale.unit // finest.unit
    return factors


def unite_classes(classes: Sequence[np.ndarray]) -> np.ndarray:
    """The sorted labels of all these sorted arrays. ValueError unless they are of one type."""
    first = classes[0]
    others = [labels for labels in classes if not are_same_classes(first, labels)]
    if not others:
        return first
    if unlike := [labels for labels in others if _label_type(labels) != _label_type(first)]:
        raise ValueError(f"the classes {first} and {unlike[0]} are of different types")
    joined = np.concatenate([first, *others])
    if joined.dtype.kind == "f":  # which may round integers
        exact = np.concatenate([first, *others], dtype=object)
        joined = joined if (joined == exact).all() else exact
    if len(united := np.unique(joined)) > MAX_CLASSES:
        raise ValueError(f"there are {len(united):,} classes, and the limit is {MAX_CLASSES:,}")
    return united


def place_classes(labels: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """The place of each of these labels among the sorted `classes`, which hold them all."""
    if labels.dtype.kind not in "mM":
        labels, classes = labels.astype(object), classes.astype(object)  # these compare exactly
    return np.searchsorted(classes, labels)


def among_classes(classes: Any, numbers: np.ndarray, fitted: Any) -> tuple[Any, np.ndarray]:
    """The `fitted` classes and the rows' numbers among them, if `classes` holds no others.

    Else `classes` and `numbers` as they are. With several outputs, classes come as lists.
    """
    own, known = ([c] if isinstance(c, np.ndarray) else c for c in (classes, fitted))
    if not len(numbers) or len(own) != len(known) or not all(map(_are_among, own, known)):
        return classes, numbers
    renumbered, outputs = (
        np.empty((len(numbers), len(own)), np.uint16),
        zip(own, known, strict=True),
    )
    for output, places in enumerate(starmap(place_classes, outputs)):
        renumbered[:, output] = places[numbers.reshape(renumbered.shape)[:, output]]
    return fitted, renumbered.reshape(numbers.shape)


def _are_among(labels: np.ndarray, classes: np.ndarray) -> bool:
    is_alike = _label_type(labels) == _label_type(classes)
    return is_alike and len(unite_classes([classes, labels])) == len(classes)


def _label_type(labels: np.ndarray) -> Any:
    if labels.dtype.kind in "mM":
        return labels.dtype.kind
    kind = type(labels[0].item() if isinstance(labels[0], np.generic) else labels[0])
    return int if kind is float else kind


def _unite_encodings(given: list[Encoding]) -> tuple[Encoding, list[np.ndarray]]:
    """With the numbers that each has for the levels, if the trees rank those."""
    used = [encoding for encoding in given if encoding != EMPTY] or given
    first = used[0]
    if not all(isinstance(encoding, Levels) for encoding in used):
        if other := next((e for e in used if _without_unit(e) != _without_unit(first)), None):
            raise ColumnError(_explain(first, other))
        return min(used, key=attrgetter("unit")), []
    parts: list[Levels] = given  # type: ignore[assignment]
    filled = [levels for levels in parts if levels != EMPTY] or parts
    if filled[0].order and len({levels.order for levels in filled}) == 1:
        return _unite_places(filled), []
    if all(levels == filled[0] for levels in filled):
        own = np.arange(len(filled[0]))
        return filled[0], [own if len(levels) else np.full(len(own), -1) for levels in parts]
    kinds = {levels.kind for levels in filled}
    if len(kinds) > 1 and not kinds <= _SPELLED:
        raise ColumnError(f"held {' and '.join(sorted(kinds))}")
    if any(levels.order and levels.n_dropped for levels in filled):
        raise ColumnError("declared different orders, whose rare levels the forests did not keep")
    return _unite_levels(parts, kinds.pop() if len(kinds) == 1 else Kind.MIXED)


def _without_unit(encoding: Encoding) -> Encoding:
    """Times that are plain counts of a unit can be counted in a finer one."""
    is_count = isinstance(encoding, Scale) and not (encoding.offset or encoding.anchors)
    return Scale(encoding.kind) if is_count else encoding


def _explain(first: Encoding, other: Encoding) -> str:
    if isinstance(first, Levels) != isinstance(other, Levels):
        return "was categorical in only some fits. Name it in categorical_features in all of them"
    if first.kind != other.kind:
        return f"held {first.kind} and {other.kind}"
    return (
        "was measured from different offsets, since float64 cannot hold its values. Round times to "
        "microseconds, or subtract one offset from all batches"
    )


def _unite_places(parts: list[Levels]) -> Levels:
    """Of one declared order, in which each fit may have kept other values."""
    numbers = {key: place for levels in parts for key, place in levels.numbers.items()}
    named = set(numbers.values())
    rare = {d: place for levels in parts for d, place in levels.rare.items() if place not in named}
    n_dropped = min(levels.n_dropped for levels in parts)
    in_order = {key: numbers[key] for key in _sorted(numbers)}
    hashes = _unite_hashes(parts, parts[0].kind)
    return replace(parts[0], numbers=in_order, rare=rare, hashes=hashes, n_dropped=n_dropped)


def _unite_hashes(parts: list[Levels], kind: Kind) -> dict[int, int]:
    """That of a number is of no use where a graph takes text."""
    alike = (levels for levels in parts if (levels.kind in TEXTS) == (kind in TEXTS))
    return {digest: found for levels in alike for digest, found in levels.hashes.items()}


def _unite_levels(parts: list[Levels], kind: Kind) -> tuple[Levels, list[np.ndarray]]:
    """Each part reads the others' values as it would at predict time.

    Values that all of them read alike, such as two spellings of a word, are one level.
    """
    keys = list(dict.fromkeys(key for levels in parts for key in levels.numbers))
    named = np.empty((len(parts), 0), np.intp)
    if keys:
        column = read_distinct(keys) if kind in _SPELLED else Column(kind, exact_numbers(keys))
        named = np.nan_to_num([levels.encode(column) for levels in parts], nan=-1).astype(np.intp)
        firsts = {keys[i]: i for i in np.unique(named, axis=1, return_index=True)[1]}
        keys = _sorted(firsts)
        named = named[:, [firsts[key] for key in keys]]
    digests: dict[int, None] = {}
    for levels, covered in zip(parts, map(set, named.tolist()), strict=True):
        digests |= {digest: None for digest, n in levels.rare.items() if n not in covered}
    if (n_levels := len(keys) + len(digests)) > MAX_LEVELS:
        raise ColumnError(f"has {n_levels:,} levels in all, and the limit is {MAX_LEVELS:,}")
    united = Levels(
        kind,
        dict(zip(keys, range(len(keys)), strict=True)),
        max(levels.n_dropped for levels in parts),
        any(levels.any_spelling for levels in parts),
        rare=dict(zip(digests, range(len(keys), n_levels), strict=True)),
        hashes=_unite_hashes(parts, kind),
    )
    hidden = np.array([[levels.rare.get(d, -1) for d in digests] for levels in parts], np.intp)
    return united, list(np.hstack([named, hidden]))
