"""The `categorical_features` parameter."""

from typing import Any

import numpy as np

_FORMS = '"from_dtype", None, or a list of column names, of positions or of booleans'


def chosen_columns(choice: Any, names: np.ndarray | None, n_features: int) -> set[int] | None:
    """The positions of the columns that the user calls categorical; None for "from_dtype"."""
    if isinstance(choice, str) and choice == "from_dtype":
        return None
    if choice is None:
        return set()
    if isinstance(choice, str | dict) or not np.iterable(choice):
        raise ValueError(f"categorical_features must be {_FORMS}, not {choice!r}.")
    entries = list(choice)
    if not entries:
        return set()
    if all(isinstance(entry, str) for entry in entries):
        return _by_name(entries, names)
    if all(isinstance(entry, bool | np.bool_) for entry in entries):
        if len(entries) != n_features:
            raise ValueError(
                f"categorical_features is a mask of {len(entries)} entries, "
                f"but X has {n_features} columns."
            )
        return set(np.flatnonzero(entries).tolist())
    if not all(isinstance(e, int | np.integer) and not isinstance(e, bool) for e in entries):
        raise ValueError(f"categorical_features must be {_FORMS}, not {choice!r}.")
    if outside := [int(entry) for entry in entries if not 0 <= entry < n_features]:
        raise ValueError(
            f"categorical_features holds the positions {outside}, "
            f"but those of X go from 0 to {n_features - 1}."
        )
    return set(map(int, entries))


def _by_name(entries: list[str], names: np.ndarray | None) -> set[int]:
    if names is None:
        raise ValueError("categorical_features holds names, but X has none. Give positions.")
    positions = {name: position for position, name in enumerate(names)}
    if unknown := [str(entry) for entry in entries if entry not in positions]:
        raise ValueError(f"categorical_features names {unknown}, which X does not have.")
    return {positions[entry] for entry in entries}
