"""What over-samplers share: reading the input, counting the new rows and carrying out a plan."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, OneToOneFeatureMixin
from sklearn.utils import Tags

from gpuforest._backends import get_backend
from gpuforest._backends.cpu.random import hash64, mix64
from gpuforest._backends.device import follow_data
from gpuforest._backends.moments import finite_ranges
from gpuforest._backends.protocol import Backend, Blends
from gpuforest._seeds import RandomState, check_seed, resolve_seed
from gpuforest._tables import (
    as_table,
    check_sample_counts,
    column_names,
    device_of,
    encode_labels,
    move_to,
    name_infinite_column,
    remember_columns,
    to_device,
)
from gpuforest._trees.nodes import Array
from gpuforest.sampling._arrays import (
    check_room,
    copy_finite_rows,
    extend_labels,
    table_like,
)
from gpuforest.sampling._strategy import Strategy, count_new_rows

PLAN_BYTES = 40  # per new row: its draws, its two parents and its label


@dataclass(frozen=True, eq=False)
class Demand:
    """A class that gets new rows."""

    label: Any
    number: int  # its place among the sorted classes
    members: np.ndarray  # its rows in the table
    n_new: int


class BaseOverSampler(OneToOneFeatureMixin, BaseEstimator, ABC):
    sampling_strategy: Strategy
    target_share: float | None
    random_state: RandomState
    device: str

    @abstractmethod
    def _check_parameters(self) -> None:
        """Refuse bad values of the sampler's own parameters."""

    @abstractmethod
    def _plan(self, backend: Backend, rows: Array, demand: Demand, key: np.uint64) -> Blends:
        """Which pairs of one class's `rows` to blend, and how far; all on the back end's device."""

    def fit(self, X: Any, y: Any) -> Self:
        """Check the parameters and shapes, and set `sampling_strategy_`. No rows are made."""
        names, table = column_names(X), as_table(X)
        self._choose_backend(table)
        self._remember(table, names, self._read_demands(y, len(table))[0])
        return self

    def fit_resample(self, X: Any, y: Any) -> tuple[Any, Any]:
        """The original rows followed by the new ones, class by class, and their labels.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Numbers, with NaN for missing values. A data frame keeps its names and dtypes, and a
            GPU array stays on its GPU.
        y : array-like of shape (n_samples,)
            Labels of any type.
        """
        names, table = column_names(X), as_table(X)
        backend = self._choose_backend(table)
        n_new, demands = self._read_demands(y, len(table))
        seed = resolve_seed(self.random_state)
        with backend.activate(), name_infinite_column(names):
            if device_of(table) is None or backend.name == "cpu":
                rows = self._resample_host(backend, to_device(table, None), demands, seed)
            else:
                rows = self._resample_device(backend, move_to(backend, table), demands, seed)
        examples = np.array([demand.members[0] for demand in demands], np.int64)
        labels = extend_labels(y, examples, np.array([d.n_new for d in demands], np.int64))
        resampled = table_like(X, to_device(rows, device_of(table)))
        self._remember(table, names, n_new)
        return resampled, labels

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.estimator_type = "sampler"
        tags.input_tags.allow_nan = True
        tags.target_tags.required = True
        return tags

    def _choose_backend(self, table: Array) -> Backend:
        return get_backend(follow_data(self.device, device_of(table)))

    def _read_demands(self, y: Any, n_rows: int) -> tuple[dict[Any, int], list[Demand]]:
        self._check_parameters()
        check_seed(self.random_state)
        classes, codes = encode_labels(y)
        check_sample_counts(n_rows, len(codes))
        labels = list(classes) if classes.dtype.kind in "mM" else classes.tolist()
        counts = dict(zip(labels, np.bincount(codes).tolist(), strict=True))
        n_new = count_new_rows(self.sampling_strategy, self.target_share, y, counts)
        by_class = np.split(np.argsort(codes, kind="stable"), np.cumsum(list(counts.values())))
        return n_new, [
            Demand(label, number, by_class[number], n_new[label])
            for number, label in enumerate(labels)
            if n_new.get(label)
        ]

    def _resample_host(
        self, backend: Backend, table: np.ndarray, demands: list[Demand], seed: int
    ) -> np.ndarray:
        """Only the classes that grow go to the device."""
        start, n_new = len(table), sum(demand.n_new for demand in demands)
        _check_output(get_backend("cpu"), table, n_new, n_copies=1)
        out = np.empty((start + n_new, table.shape[1]), table.dtype)
        copy_finite_rows(table, out[:start])
        for demand in demands:
            rows = backend.asarray(out.take(demand.members, axis=0))
            self._make_rows(backend, rows, demand, seed, out[start : start + demand.n_new])
            start += demand.n_new
        return out

    def _resample_device(
        self, backend: Backend, table: Array, demands: list[Demand], seed: int
    ) -> Array:
        _check_output(backend, table, sum(demand.n_new for demand in demands), n_copies=2)
        finite_ranges(backend, [table])
        parts = [table]
        for demand in demands:
            rows = backend.take(table, backend.asarray(demand.members))
            parts.append(self._make_rows(backend, rows, demand, seed))
        return backend.concatenate(parts)

    def _make_rows(
        self, backend: Backend, rows: Array, demand: Demand, seed: int, out: Array | None = None
    ) -> Array:
        # Each class has its own stream, so its rows do not depend on what the others get.
        (key,) = hash64(mix64(np.array([seed], np.uint64)), np.array([demand.number], np.uint64))
        return backend.blend_rows(rows, self._plan(backend, rows, demand, key), out)

    def _remember(self, table: Array, names: np.ndarray | None, n_new: dict[Any, int]) -> None:
        self.sampling_strategy_ = n_new
        remember_columns(self, table.shape[1], names)


def _check_output(backend: Backend, table: Array, n_new: int, n_copies: int) -> None:
    """Is there room for the table again, and for `n_copies` of the new rows with their plan?"""
    row_bytes = table.shape[1] * table.dtype.itemsize
    n_bytes = len(table) * row_bytes + n_new * (n_copies * row_bytes + PLAN_BYTES)
    check_room(backend, n_bytes, f"{len(table) + n_new:,} resampled rows")
