"""From `sampling_strategy` or `target_share` to the number of new rows in each class."""

import math
from collections.abc import Callable, Mapping
from fractions import Fraction
from numbers import Integral, Real
from typing import Any

import numpy as np

Strategy = str | float | Mapping[Any, int] | Callable[[Any], Mapping[Any, int]]

_NAMES = ("auto", "minority", "not minority", "not majority", "all")


def count_new_rows(
    strategy: Strategy, share: float | None, y: Any, counts: dict[Any, int]
) -> dict[Any, int]:
    """The rows to add to each class that is aimed at. `counts` holds the classes in order."""
    if len(counts) < 2:
        raise ValueError(f"y has one class, {next(iter(counts))!r}. Resampling needs at least two.")
    minority, majority = min(counts, key=counts.__getitem__), max(counts, key=counts.__getitem__)
    if share is not None:
        if not isinstance(strategy, str) or strategy != "auto":
            raise ValueError("Give sampling_strategy or target_share, not both.")
        return {minority: _rows_for_share(share, counts[minority], sum(counts.values()))}

    wanted: Mapping[Any, int]
    if isinstance(strategy, str) and strategy in _NAMES:
        spared = {"auto": [majority], "not majority": [majority], "not minority": [minority]}
        aimed = [c for c in counts if c not in spared.get(strategy, [])]
        wanted = dict.fromkeys([minority] if strategy == "minority" else aimed, counts[majority])
    elif _is_number(strategy):
        wanted = {minority: _rows_for_ratio(strategy, counts[majority], len(counts))}
    else:
        given = strategy(y) if callable(strategy) else strategy
        if not isinstance(given, Mapping):
            raise ValueError(
                f"sampling_strategy must be one of {_NAMES}, a ratio, a dict from class to row "
                f"count, or a function that returns such a dict, not {given!r}."
            )
        wanted = given
    for label, total in wanted.items():
        _check_total(label, total, counts)
    return {label: int(wanted[label]) - counts[label] for label in counts if label in wanted}


def _rows_for_share(share: Any, n_minority: int, n_rows: int) -> int:
    if not _is_number(share) or not 0 < share < 1 or _as_written(share) == 1:
        raise ValueError(
            f"target_share={share!r} cannot be reached: it must be a number above 0 and below 1, "
            "since the other classes keep their rows."
        )
    exact = _as_written(share)
    return max(math.ceil((exact * n_rows - n_minority) / (1 - exact)), 0)


def _rows_for_ratio(ratio: Any, n_majority: int, n_classes: int) -> int:
    if not 0 < ratio <= 1:
        raise ValueError(f"A ratio as sampling_strategy must be in (0, 1], not {ratio!r}.")
    if n_classes > 2:
        raise ValueError(
            f"A ratio as sampling_strategy needs two classes, and y has {n_classes}. "
            "Use a dict or target_share."
        )
    return math.floor(_as_written(ratio) * n_majority)


def _check_total(label: Any, total: Any, counts: dict[Any, int]) -> None:
    if label not in counts:
        raise ValueError(f"sampling_strategy names the class {label!r}, which is not in y.")
    if not isinstance(total, Integral):
        raise ValueError(f"sampling_strategy needs a whole number for {label!r}, not {total!r}.")
    if int(total) < counts[label]:
        raise ValueError(
            f"sampling_strategy asks for {total} rows of class {label!r}, which already has "
            f"{counts[label]}. An over-sampler removes no rows."
        )


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool | np.bool_)


def _as_written(number: Any) -> Fraction:
    """The fraction that was meant: 0.57 of 100 is 57, and 1 / 3 of 300 is 100."""
    return Fraction(str(number)).limit_denominator(10**12)
