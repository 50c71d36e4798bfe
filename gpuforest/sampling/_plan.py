"""What a sampler is asked, what it decides, and the rows of a table of numbers that follow."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from gpuforest._backends import get_backend
from gpuforest._backends.moments import finite_ranges
from gpuforest._backends.protocol import Backend, GivenCells, Interpolations
from gpuforest._core.random import hash64, mix64
from gpuforest._model.trees import Array
from gpuforest.sampling._noise import Noise


@dataclass(frozen=True, eq=False)
class Problem:
    """Rows and their classes. Use it inside `backend.activate()`."""

    backend: Backend
    table: Array  # dense numbers, on the host or the back end's device; None if rows are not read
    codes: np.ndarray  # host (n_rows,) each row's place in `labels`
    labels: list[Any]  # the sorted classes, as `label_list` gives them
    is_categorical: np.ndarray | None = None  # host bool (n_features,); such columns hold levels
    scale: bool = False  # standardise the columns for distances, whatever the sampler says
    # By column, the rare levels that the table holds as NaN. None forbids donors, so that a new row
    # depends on its parents alone, as a forest's bags require.
    n_dropped: Mapping[int, int] | None = None

    @cached_property
    def host_table(self) -> np.ndarray:
        return self.backend.to_host(self.table)

    @cached_property
    def class_counts(self) -> dict[Any, int]:
        counts = np.bincount(self.codes, minlength=len(self.labels))
        return dict(zip(self.labels, counts.tolist(), strict=True))

    @cached_property
    def members(self) -> list[np.ndarray]:
        """Each class's rows, in order."""
        ends = np.cumsum(list(self.class_counts.values()))
        return np.split(np.argsort(self.codes, kind="stable"), ends[:-1])

    def changes(self, totals: Mapping[Any, int]) -> Iterator[tuple[int, np.ndarray, int]]:
        """The number, the rows and the gain in rows of each class that `totals` changes."""
        for number, (label, count) in enumerate(self.class_counts.items()):
            if change := totals.get(label, count) - count:
                yield number, self.members[number], change

    def take(self, rows: np.ndarray) -> Array:
        """Some rows of the table, on the device. Of a host table, only they are uploaded."""
        if isinstance(self.table, np.ndarray):
            return self.backend.asarray(self.table[rows])
        return self.backend.take(self.table, self.backend.asarray(rows))


@dataclass(frozen=True, eq=False)
class SyntheticRows:
    """The new rows of one class."""

    number: int  # the class's place in `Problem.labels`
    members: np.ndarray  # host int64: its rows in the table, then any parents of other classes
    interpolations: (
        Interpolations  # on the device; the parents are places in `members`, and equal for a copy
    )
    rows: Array | None = None  # `Problem.take(members)`, if planning needed it
    # Host int64: for some categorical columns, the table row whose level each new row takes.
    donors: dict[int, np.ndarray] = field(default_factory=dict)
    noise: Noise | None = None  # for copies

    def __len__(self) -> int:
        return len(self.interpolations.steps)


@dataclass(frozen=True, eq=False)
class Plan:
    """The kept rows in their order, and then the new ones class by class."""

    kept: np.ndarray | None = None  # host int64, ascending, perhaps with repeats; None for all
    synthetic_rows: list[SyntheticRows] = field(default_factory=list)

    @property
    def n_new(self) -> int:
        return sum(map(len, self.synthetic_rows))

    def new_codes(self) -> np.ndarray:
        """Each new row's class number."""
        numbers = np.array([synthetic.number for synthetic in self.synthetic_rows], np.uint16)
        return numbers.repeat([len(synthetic) for synthetic in self.synthetic_rows])

    def sources(self, problem: Problem) -> np.ndarray:
        """The row that each row of the output copies or starts from, on the host."""
        kept = np.arange(len(problem.codes)) if self.kept is None else self.kept
        return np.concatenate([kept, self.parents(problem.backend).firsts])

    def parents(self, backend: Backend) -> Interpolations:
        """Every new row's parents, as rows of the table, and its step; all on the host."""
        parts = [(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0, np.uint32))]
        for synthetic in self.synthetic_rows:
            interpolations = synthetic.interpolations
            firsts, seconds, steps = map(
                backend.to_host,
                (interpolations.firsts, interpolations.seconds, interpolations.steps),
            )
            parts.append((synthetic.members[firsts], synthetic.members[seconds], steps))
        return Interpolations(*map(np.concatenate, zip(*parts, strict=True)))


def new_rows(problem: Problem, synthetic: SyntheticRows, out: np.ndarray | None = None) -> Array:
    """The rows in the table's dtype: on the device, or in the C-ordered host array `out`."""
    if synthetic.noise is not None:
        moved = _noisy_copies(problem, synthetic, synthetic.noise, out)
        return problem.backend.asarray(moved) if out is None else out
    rows = problem.take(synthetic.members) if synthetic.rows is None else synthetic.rows
    given = None
    if synthetic.donors:
        columns = np.array(list(synthetic.donors), np.int64)
        donors = np.column_stack(list(synthetic.donors.values()))
        given = GivenCells(columns, problem.host_table[donors, columns])
    return problem.backend.interpolate_rows(
        rows, synthetic.interpolations, out, problem.is_categorical, given
    )


def _noisy_copies(
    problem: Problem, synthetic: SyntheticRows, noise: Noise, out: np.ndarray | None
) -> np.ndarray:
    table, places = problem.host_table, problem.backend.to_host(synthetic.interpolations.firsts)
    members = table[synthetic.members]
    finite_ranges(get_backend("cpu"), [members])
    rows = members.take(places, axis=0, out=out)
    for j in range(table.shape[1]):
        if problem.is_categorical is None or not problem.is_categorical[j]:
            rows[:, j] = noise.move(rows[:, j], j, members[:, j], table[:, j])
    return rows


def nearer_parents(parents: Interpolations) -> np.ndarray:
    """For parents on the host."""
    return np.asarray(np.where(parents.steps >> 31, parents.seconds, parents.firsts))


def label_list(classes: np.ndarray) -> list[Any]:
    """Sorted classes as the keys that a user writes in a dict."""
    return list(classes) if classes.dtype.kind in "mM" else classes.tolist()


def stream(key: int | np.uint64, number: int) -> np.uint64:
    """The key of one of the independent streams of hashes that a seed or a key has."""
    (child,) = hash64(mix64(np.array([key], np.uint64)), np.array([number], np.uint64))
    return np.uint64(child)


def hashes_of(key: np.uint64, count: int) -> np.ndarray:
    """The first hashes of a stream, as uint64."""
    return hash64(key, np.arange(count, dtype=np.uint64))


def pick_distinct(key: np.uint64, n_items: int, count: int) -> np.ndarray:
    """`count` different numbers below `n_items`, at least one, in ascending order."""
    hashes = hashes_of(key, n_items)  # no two are equal
    return np.flatnonzero(hashes <= np.partition(hashes, count - 1)[count - 1])


def pick_from(key: np.uint64, items: np.ndarray, count: int) -> np.ndarray:
    """`count` uniform picks from `items`, with replacement."""
    return items[hashes_of(key, count) % len(items)]
