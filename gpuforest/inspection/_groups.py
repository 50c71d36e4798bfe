"""The sets of columns that `oob_importance` spoils together."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuforest._core.random import hash64
from gpuforest._tables import Schema
from gpuforest.inspection._terms import ColumnFinder, column_names


@dataclass(frozen=True, eq=False)
class ColumnGroups:
    """The user's groups, and then one for each column that is left."""

    names: np.ndarray  # object (n_groups,)
    firsts: np.ndarray  # (n_groups,) each one's first column in the table
    leaders: np.ndarray | None  # as in Permutation

    @classmethod
    def of(cls, schema: Schema, given: Mapping[Any, Any] | None) -> "ColumnGroups":
        if not isinstance(given, Mapping | None):
            raise ValueError(
                "column_groups must be None or a dict from a name to columns, such as "
                f"{{'size': ['height', 'weight']}}, not {given!r}."
            )
        finder, columns = ColumnFinder(schema), np.array(column_names(schema), object)
        leaders = np.arange(len(columns), dtype=np.int32)
        owners: dict[int, Any] = {}
        names, firsts = [], []
        for name, group in (given or {}).items():
            if not (members := set(finder.find(group, "column_groups"))):
                raise ValueError(f"The group {name!r} of column_groups has no columns.")
            if shared := sorted(members & owners.keys()):
                raise ValueError(
                    f"Column {columns[shared[0]]!r} is in the groups {owners[shared[0]]!r} and "
                    f"{name!r}. Measure groups that overlap in separate calls."
                )
            owners |= dict.fromkeys(members, name)
            leaders[list(members)] = min(members)
            names.append(str(name))
            firsts.append(min(members))
        alone = np.delete(np.arange(len(columns)), list(owners))
        if taken := sorted({*names}.intersection(columns[alone])):
            raise ValueError(f"The group {taken[0]!r} has the name of a column that is in none.")
        return cls(
            np.append(np.array(names, object), columns[alone]),
            np.append(np.array(firsts, int), alone),
            leaders if len(names) < len(owners) else None,
        )

    def led_by(self, first: int) -> np.ndarray:
        return np.array([first]) if self.leaders is None else np.flatnonzero(self.leaders == first)

    def decouple(self, noise: np.ndarray, columns: np.ndarray, key: np.ndarray) -> None:
        """`noise` has these `columns`. Shuffle all but leaders, or a group's would rise as one."""
        if self.leaders is not None:
            rows = np.arange(len(noise), dtype=np.uint64)
            for place in np.flatnonzero(self.leaders[columns] != columns):
                own_key = hash64(~key, columns[[place]].astype(np.uint64))
                noise[:, place] = noise[hash64(own_key, rows).argsort(), place]
