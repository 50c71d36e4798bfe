"""The sets of columns that `oob_importance` spoils together."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuforest._core.random import hash64
from gpuforest._tables import Schema
from gpuforest.inspection._terms import ColumnFinder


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
        finder = ColumnFinder(schema)
        columns = finder.names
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
        alone = [j for j in range(len(columns)) if j not in owners]
        if taken := sorted({*names} & {columns[j] for j in alone}):
            raise ValueError(f"The group {taken[0]!r} has the name of a column that is in none.")
        names += [columns[j] for j in alone]
        has_groups = len(names) < len(columns)
        return cls(
            np.array(names, object), np.array(firsts + alone), leaders if has_groups else None
        )

    def led_by(self, first: int) -> np.ndarray:
        return np.array([first]) if self.leaders is None else np.flatnonzero(self.leaders == first)

    def decouple(self, noise: np.ndarray, key: np.ndarray) -> None:
        """Shuffle the quantiles of all columns but the first, or a group's would rise together."""
        if self.leaders is not None:
            rows = np.arange(len(noise), dtype=np.uint64)
            for column in np.flatnonzero(self.leaders != np.arange(len(self.leaders))):
                own_key = hash64(~key, np.array([column], np.uint64))
                noise[:, column] = noise[hash64(own_key, rows).argsort(), column]
