"""A forest's training rows, with the bags that its trees drew from them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Any

import numpy as np

from gpuforest._backends.protocol import Backend, BaggedRows
from gpuforest._fit.bagging import Bagging, Bags
from gpuforest._fit.checksum import Checksum
from gpuforest._model.trees import Array
from gpuforest._oob.bags import BagRecord
from gpuforest._tables import device_of, move_to
from gpuforest._tables.sources import open_table
from gpuforest._tables.targets import Classes, number_outputs, read_targets

BAG_BYTES = 2**28  # of the bags that are drawn at a time
MOST_BAGS = 2**15  # within a launch's limit


@dataclass(frozen=True, eq=False)
class TrainingRows:
    """The rows of positive weight. Use it inside `backend.activate()`."""

    backend: Backend
    table: Array  # on the host, dense or sparse, or on the back end's device
    targets: np.ndarray | None  # as `TrainingSet.y`
    record: BagRecord
    _bags: dict[Bagging, Bags] = field(default_factory=dict)

    @property
    def keep(self) -> np.ndarray | None:
        """Which of the user's rows these are; None for all."""
        return self.record.baggings[0].keep

    @property
    def weights(self) -> np.ndarray | None:
        """Their sample weights, as float64 ratios on the host; None if they are equal."""
        return self.record.weights[self.record.checksums[0]]

    def bags(self, first_tree: int, n_trees: int) -> Array:
        """Each tree's draws of each row: uint8 (n_trees, n_rows), on the back end's device."""
        parts, start = [], first_tree
        for bagging, run in groupby(self.record.baggings[first_tree : first_tree + n_trees]):
            stop = start + len(list(run))
            parts.append(self._draw(bagging, self.record.keys[start:stop]))
            start = stop
        return parts[0] if len(parts) == 1 else self.backend.concatenate(parts)

    def on(self, backend: Backend) -> "TrainingRows":
        """The same rows for another back end, which streams them if they are on the host."""
        if backend is self.backend:
            return self
        table = move_to(backend, self.table) if device_of(self.table) else self.table
        return replace(self, backend=backend, table=table, _bags={})

    def all_bags(self) -> Iterator[tuple[int, Array]]:
        """The first tree and the `bags` of each batch of trees."""
        room = min(BAG_BYTES, self.backend.free_bytes() // 4)
        size = min(max(room // self.table.shape[0], 1), MOST_BAGS)
        for first_tree in range(0, len(self.record.keys), size):
            yield first_tree, self.bags(first_tree, size)

    def blocks(self) -> Iterator[BaggedRows]:
        """Each row with each tree's bag once, in the order of the trees."""
        for first_tree, bags in self.all_bags():
            yield BaggedRows(self.table, bags, first_tree)

    def _draw(self, bagging: Bagging, keys: np.ndarray) -> Array:
        if bagging not in self._bags:
            self._bags[bagging] = Bags(self.backend, bagging)
        if (counts := self._bags[bagging].draw_seen(keys)) is not None:
            return counts
        return self.backend.asarray(np.ones((len(keys), self.table.shape[0]), np.uint8))


def read_again(
    record: BagRecord,
    read_table: Callable[[Any, np.ndarray | None], Array],
    classes: Classes | None,
    X: Any,
    y: Any,
) -> tuple[Array, np.ndarray | None]:
    """The kept rows of `X` and of any `y`. ValueError unless the bags were drawn from them."""
    n_rows, keep = record.baggings[0].n_rows, record.baggings[0].keep
    if (n_given := open_table(X).shape[0]) != n_rows:
        raise _other_data(f"X has {n_given:,} rows, but the forest was fitted on {n_rows:,}")
    table, targets = read_table(X, keep), None
    if y is not None:
        targets = read_targets(y) if classes is None else number_outputs(y, classes)
        if len(targets) != n_rows:
            raise _other_data(
                f"y has {len(targets):,} rows, but the forest was fitted on {n_rows:,}"
            )
        targets = targets if keep is None else targets[keep]
    given, fitted = Checksum.of(table, targets, keep), record.checksums[0]
    if given.table != fitted.table:
        raise _other_data("X is not the table that the forest was fitted on")
    if targets is not None and targets.dtype.kind == "i":
        targets = targets.astype(np.uint16) if targets.min() >= 0 else None
    if y is not None and (targets is None or given != fitted):
        raise _other_data("y is not what the forest was fitted on")
    return table, targets


def check_left_out(any_left_out: bool | np.bool_) -> None:
    """Bags that may leave rows out need not do so."""
    if not any_left_out:
        raise ValueError(
            "This forest has no out-of-bag rows, since every tree drew every row. "
            "That takes more rows, more groups or more trees."
        )


def _other_data(difference: str) -> ValueError:
    return ValueError(
        f"{difference}. Out-of-bag results need the training data, in the same order as in the fit."
    )
