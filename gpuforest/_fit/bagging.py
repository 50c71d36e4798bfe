"""How a forest draws its bags. See docs/internals/specification.md."""

import math
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any

import numpy as np

from gpuforest._backends import get_backend
from gpuforest._backends.cpu.bagging import seek_starts
from gpuforest._backends.protocol import Backend, BagRule
from gpuforest._fit.balance import Balance
from gpuforest._model.trees import Array
from gpuforest._tables import to_host

MAX_DRAWS_PER_ROW = 4  # on average; the histograms' 32-bit cells rely on it


@dataclass(frozen=True, eq=False)
class Bagging:
    """With a tree's key, all that it takes to draw the tree's bag again. On the host."""

    n_rows: int  # the user's, kept or not
    keep: np.ndarray | None = None  # bool (n_rows,), the rows that the trees learn from
    rule: BagRule | None = None  # for the kept rows; None if each bag holds each of them once
    balance: Balance | None = None  # what an under-sampler thins each bag to
    seeks_start: bool = True  # whether a bag with drops starts at a draw that deserves to stay

    def rows_of(self, key: np.uint64) -> np.ndarray:
        """The user's rows in a tree's bag, in rising order, each as often as it was drawn."""
        rows = np.arange(self.n_rows) if self.keep is None else np.flatnonzero(self.keep)
        counts = Bags(get_backend("cpu"), self).draw(np.array([key], np.uint64))
        return rows if counts is None else rows.repeat(counts[0])


class Bags:
    """Draws the bags of a `Bagging` on one back end, as `TreePlans.counts` of the real rows."""

    def __init__(self, backend: Backend, bagging: Bagging) -> None:
        self._backend, self._bagging = backend, bagging
        self._rule, self._balance = bagging.rule, bagging.balance
        if self._rule is not None:
            arrays = {k: v for k, v in vars(self._rule).items() if isinstance(v, np.ndarray)}
            self._rule = replace(self._rule, **{k: backend.asarray(v) for k, v in arrays.items()})
        if self._balance is not None:
            self._balance = replace(self._balance, labels=backend.asarray(self._balance.labels))

    def draw(self, keys: np.ndarray) -> Array | None:
        counts = None if self._rule is None else self._draw(keys, self._rule)
        return counts if self._balance is None else self._balance.thin(self._backend, keys, counts)

    def draw_seen(self, keys: np.ndarray) -> Array | None:
        """Zero where a row is out of bag. A group that was drawn is not, however it was thinned."""
        if self._rule is None or self._rule.groups is None:
            return self.draw(keys)
        return self._draw(keys, replace(self._rule, row_drops=None))

    def _draw(self, keys: np.ndarray, rule: BagRule) -> Array:
        on_host = self._bagging.rule
        if on_host is not None and on_host.drops is not None and self._bagging.seeks_start:
            keys = seek_starts(keys, on_host)
        return self._backend.draw_bags(keys, rule)


def make_bagging(
    n_rows: int,
    bootstrap: bool,
    max_samples: Any = None,
    groups: Any = None,
    keep: np.ndarray | None = None,
) -> Bagging:
    """Bags that no weights steer yet. `n_rows` and `groups` also cover the rows not to `keep`."""
    numbers = None if groups is None else _number_groups(groups, n_rows, keep)
    if numbers is None:
        n_units, units = n_rows if keep is None else int(np.count_nonzero(keep)), "rows"
    else:
        n_units, units = int(numbers.max()) + 1, "groups"
    n_draws = _count_draws(max_samples, bootstrap, n_units, units)
    if not bootstrap and n_draws == n_units:
        if groups is not None and n_units > 1:
            raise ValueError(
                f"groups has no effect with bootstrap=False and max_samples={max_samples!r}, since "
                "every tree gets every group. Set bootstrap=True, or max_samples below 1.0."
            )
        return Bagging(n_rows, keep)
    return Bagging(n_rows, keep, BagRule(n_units, n_draws, bool(bootstrap), None, numbers))


def _count_draws(max_samples: Any, bootstrap: bool, n_units: int, units: str) -> int:
    if max_samples is None:
        return n_units
    is_number = isinstance(max_samples, Real) and not isinstance(max_samples, bool)
    if not (is_number and 0 < max_samples < math.inf):
        raise ValueError(
            "max_samples must be None, an integer of at least 1, or a fraction above 0, "
            f"not {max_samples!r}."
        )
    wanted = int(max_samples) if isinstance(max_samples, Integral) else float(max_samples) * n_units
    if not bootstrap and wanted > n_units:
        raise ValueError(
            f"max_samples={max_samples!r} asks for more than the {n_units:,} {units} of positive "
            "weight, which takes bootstrap=True."
        )
    if wanted > MAX_DRAWS_PER_ROW * n_units:
        raise ValueError(
            f"max_samples={max_samples!r} is past the limit of {MAX_DRAWS_PER_ROW} times the "
            f"{n_units:,} {units} of positive weight."
        )
    return max(int(wanted), 1)


def _number_groups(groups: Any, n_rows: int, keep: np.ndarray | None) -> np.ndarray:
    """int32 numbers in order of first appearance, so the labels' spelling does not matter."""
    labels = to_host(groups)
    if labels.shape != (n_rows,):
        raise ValueError(
            f"groups has shape {labels.shape}, and must have one label for each row: ({n_rows},)."
        )
    if keep is not None:
        labels = labels[keep]
    if np.ma.is_masked(groups) and np.ma.is_masked(groups if keep is None else groups[keep]):
        raise ValueError("groups contains masked values. Label every row.")
    if labels.dtype.kind in "iu" and (span := int(labels.max()) - int(labels.min())) < 4 * n_rows:
        offsets = labels.astype(np.int64) - labels.min().astype(np.int64)
        rows = np.arange(len(labels), dtype=np.int32)
        first_rows = np.full(span + 1, n_rows, np.int32)
        np.minimum.at(first_rows, offsets, rows)
        firsts = first_rows[offsets]
    else:
        firsts = _first_rows(labels.tolist())
    is_first = firsts == np.arange(len(firsts))
    return np.asarray((is_first.cumsum(dtype=np.int32) - 1)[firsts])


def _first_rows(labels: list[Any]) -> np.ndarray:
    """For each row, the first row with the same label."""
    seen: dict[Any, int] = {}
    try:
        firsts = np.fromiter(map(seen.setdefault, labels, range(len(labels))), np.int32)
    except TypeError as error:
        raise ValueError(f"groups must hold labels, such as numbers or text: {error}.") from error
    if any(map(_is_missing, seen)):
        raise ValueError("groups contains missing values (None, NaN or NA). Label every row.")
    return firsts


def _is_missing(label: Any) -> bool:
    is_itself = label == label  # NaN is not, and pandas' NA does not know
    return label is None or not (isinstance(is_itself, bool | np.bool_) and is_itself)
