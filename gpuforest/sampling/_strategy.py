"""From `sampling_strategy` or `target_share` to the number of rows that each class should have."""

import math
from collections.abc import Callable, Mapping
from fractions import Fraction
from numbers import Integral, Real
from typing import Any

import numpy as np

Strategy = str | float | Mapping[Any, int] | Callable[[Any], Mapping[Any, int]]


def aimed_counts(
    strategy: Strategy, share: float | None, y: Any, counts: Mapping[Any, int], removes: bool
) -> dict[Any, int]:
    """The rows afterwards of each class that is aimed at. `counts` holds the classes in order.

    A sampler either `removes` rows or adds them.
    """
    if len(counts) < 2:
        raise ValueError(f"y has one class, {next(iter(counts))!r}. Resampling needs at least two.")
    minority, majority = min(counts, key=counts.__getitem__), max(counts, key=counts.__getitem__)
    changed, model = (majority, minority) if removes else (minority, majority)
    named = {
        "auto": counts.keys() - {model},
        "majority" if removes else "minority": {changed},
        "not minority": counts.keys() - {minority},
        "not majority": counts.keys() - {majority},
        "all": set(counts),
    }
    wanted: Mapping[Any, int]
    if share is not None:
        if not isinstance(strategy, str) or strategy != "auto":
            raise ValueError("Give sampling_strategy or target_share, not both.")
        wanted = _counts_for_share(share, counts, minority, removes)
    elif isinstance(strategy, str) and strategy in named:
        wanted = dict.fromkeys(named[strategy], counts[model])
    elif _is_number(strategy):
        ratio = _checked_ratio(strategy, len(counts))
        wanted = {changed: math.floor(counts[model] * (1 / ratio if removes else ratio))}
    else:
        given = strategy(y) if callable(strategy) else strategy
        if not isinstance(given, Mapping):
            raise ValueError(
                f"sampling_strategy must be one of {tuple(named)}, a ratio, a dict from class to "
                f"row count, or a function that returns such a dict, not {given!r}."
            )
        wanted = given
    for label, total in wanted.items():
        _check_total(label, total, counts, removes)
    return {label: int(wanted[label]) for label in counts if label in wanted}


def _counts_for_share(
    share: Any, counts: Mapping[Any, int], minority: Any, removes: bool
) -> dict[Any, int]:
    if not _is_number(share) or not 0 < share < 1 or _as_written(share) == 1:
        raise ValueError(
            f"target_share={share!r} cannot be reached: it must be a number above 0 and below 1, "
            "since the other classes keep rows."
        )
    odds = _as_written(share) / (1 - _as_written(share))
    others = {label: count for label, count in counts.items() if label != minority}
    if not removes:
        return {minority: max(math.ceil(odds * sum(others.values())), counts[minority])}
    room = math.floor(counts[minority] / odds)
    if room < len(others):
        raise ValueError(
            f"target_share={share!r} cannot be reached: class {minority!r} has {counts[minority]} "
            "rows, so some other class would be left with none."
        )
    # The others share the room evenly, and a small one leaves what it cannot fill to the rest.
    for place, label in enumerate(sorted(others, key=counts.__getitem__)):
        others[label] = min(counts[label], room // (len(others) - place))
        room -= others[label]
    return others


def _checked_ratio(ratio: Any, n_classes: int) -> Fraction:
    if not 0 < ratio <= 1:
        raise ValueError(f"A ratio as sampling_strategy must be in (0, 1], not {ratio!r}.")
    if n_classes > 2:
        raise ValueError(
            f"A ratio as sampling_strategy needs two classes, and y has {n_classes}. "
            "Use a dict or target_share."
        )
    return _as_written(ratio)


def _check_total(label: Any, total: Any, counts: Mapping[Any, int], removes: bool) -> None:
    if label not in counts:
        raise ValueError(f"sampling_strategy names the class {label!r}, which is not in y.")
    if not (_is_number(total) and isinstance(total, Integral)) or int(total) < 0:
        raise ValueError(f"sampling_strategy needs a whole number for {label!r}, not {total!r}.")
    asked = f"sampling_strategy asks for {total} rows of class {label!r}, which"
    if removes and int(total) > counts[label]:
        raise ValueError(f"{asked} has only {counts[label]}. An under-sampler adds no rows.")
    if not removes and int(total) < counts[label]:
        raise ValueError(f"{asked} already has {counts[label]}. An over-sampler removes no rows.")


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool | np.bool_)


def _as_written(number: Any) -> Fraction:
    """The fraction that was meant: 0.57 of 100 is 57, and 1 / 3 of 300 is 100."""
    exact = Fraction(str(number))
    return exact.limit_denominator(10**12) or exact
