"""What workers do with partitions: take a census of them, and then deal their rows into shards."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from gpuforest._backends.sparse import SparseTable
from gpuforest._core.by_column import ColumnTable
from gpuforest._core.random import below, hash64
from gpuforest._fit.bagging import _number_groups
from gpuforest._fit.weights import _read_sample_weight
from gpuforest._tables import Schema, check_sample_counts, to_host
from gpuforest._tables.categories import _digests
from gpuforest._tables.sources import Source, open_table
from gpuforest._tables.survey import Survey
from gpuforest._tables.targets import Classes, number_outputs, read_labels, read_targets
from gpuforest._tables.union import unite_classes
from gpuforest.distributed._partitions import Partition

GROUPS_IN_TURN = 2**14  # so many are dealt one to each shard in turn, and the rest by their hashes


class Rows(NamedTuple):
    """Rows of positive weight, encoded."""

    table: Any  # an array, or a CSR matrix
    targets: np.ndarray
    weights: np.ndarray | None
    groups: np.ndarray | None  # uint64 hashes of the labels
    places: np.ndarray | None  # among all the user's rows, if out-of-bag results need them

    def take(self, rows: np.ndarray) -> "Rows":
        return Rows(*(None if array is None else array[rows] for array in self))  # type: ignore[arg-type,index]

    def readable(self) -> Any:
        """The table as a back end takes it."""
        return SparseTable(self.table) if sparse.issparse(self.table) else self.table


@dataclass(frozen=True, eq=False)
class Census:
    """What some consecutive partitions hold. Its size does not depend on their rows."""

    n_given: list[int]  # rows of each partition
    n_kept: list[int]  # those of positive weight
    n_bytes: int = 0  # of those, once they are encoded, or a little less
    survey: Survey | None = None  # of X, unless no row is kept or the schema is known
    outputs: list[np.ndarray] = field(default_factory=list)  # each one's classes, or its two ends
    weight_ends: tuple[float, float] = (np.inf, 0.0)
    weight_total: float = 0.0
    groups: np.ndarray = field(default_factory=lambda: np.empty(0, np.uint64))  # the least hashes


@dataclass(frozen=True, eq=False)
class Dealer:
    """The steps before the schema and the classes are settled need only the first four fields."""

    n_shards: int
    key: np.uint64
    has_classes: bool
    categorical_features: Any
    schema: Schema | None = None
    classes: Classes | None = None
    first_groups: np.ndarray | None = None  # `Census.groups`
    keeps_places: bool = False
    warns: bool = False  # of odd cells, if no survey has done so

    def count(self, part: Partition) -> Census:
        if not (n_rows := part.n_rows):
            return Census([0], [0])
        source = open_table(part.X)
        classes, y = read_labels(part.y) if self.has_classes else (None, read_targets(part.y))
        check_sample_counts(n_rows, len(y))
        weights, keep = _read_weights(part)
        kept = slice(None) if keep is None else np.flatnonzero(keep)
        if classes is None:
            columns = y[kept].reshape(-1, y[0].size).T
            outputs = [np.unique([c.min(), c.max()]) if len(c) else c for c in columns]
        else:
            outputs = classes if isinstance(classes, list) else [classes]
        if not (n_kept := len(y[kept])):
            return Census([n_rows], [0], outputs=outputs)
        source = source if isinstance(kept, slice) else source.take(kept)
        weights = np.ones(n_kept) if weights is None else weights[kept]
        groups = self._hash_groups(part, keep)
        return Census(
            [n_rows],
            [n_kept],
            _count_bytes(source),
            None if self.schema else Survey.of(source, self.categorical_features),
            outputs,
            (weights.min(), weights.max()),
            weights.sum(),
            np.unique(np.empty(0, np.uint64) if groups is None else groups)[:GROUPS_IN_TURN],
        )

    def add(self, parts: list[Census]) -> Census:
        surveys = [part.survey for part in parts if part.survey]
        outputs = [part.outputs for part in parts if part.outputs]
        if len(set(map(len, outputs))) > 1:
            raise ValueError("The partitions of y have different numbers of columns.")
        try:
            unite: Any = unite_classes if self.has_classes else _unite_ends
            united = list(map(unite, zip(*outputs, strict=True)))
        except ValueError as error:
            raise ValueError(f"In the partitions of y, {error}.") from None
        least, greatest = zip(*(part.weight_ends for part in parts), strict=True)
        return Census(
            [n_rows for part in parts for n_rows in part.n_given],
            [n_rows for part in parts for n_rows in part.n_kept],
            sum(part.n_bytes for part in parts),
            Survey.join(surveys) if surveys else None,
            united,
            (min(least), max(greatest)),
            sum(part.weight_total for part in parts),
            np.unique(np.concatenate([part.groups for part in parts]))[:GROUPS_IN_TURN],
        )

    def deal(self, part: Partition, n_given: int, first_given: int, first_kept: int) -> list[Rows]:
        """This partition's rows for each shard, given what the census counted in and before it."""
        assert self.schema is not None
        weights, keep = _read_weights(part)
        kept = slice(None) if keep is None else keep
        table, _, _ = self.schema.read_more(part.X, self.categorical_features, keep, self.warns)
        if isinstance(table, SparseTable):
            table = table.matrix.tocsr()
        else:
            table = np.asarray(table) if isinstance(table, ColumnTable) else to_host(table)
        if self.classes is None:
            targets = read_targets(part.y)
        else:
            targets = number_outputs(part.y, self.classes)
        if part.n_rows != n_given or (self.has_classes and targets.min() < 0):
            raise ValueError(
                "A partition had other rows when it was read again. Persist the table first, or "
                "write it to files."
            )
        targets = targets.astype(np.uint16) if self.has_classes else targets
        places = first_given + np.arange(part.n_rows)[kept]
        groups = self._hash_groups(part, keep)
        weights = None if weights is None else weights[kept]
        rows = Rows(table, targets[kept], weights, groups, places if self.keeps_places else None)

        if groups is None:  # as cards are: shuffled, and then one to each in turn
            turns = np.empty(len(places), np.int64)
            order = hash64(self.key, places.astype(np.uint64)).argsort()
            turns[order] = first_kept + np.arange(len(places))
        else:
            first_groups = np.asarray(self.first_groups)
            turns = first_groups.searchsorted(groups)
            is_later = turns == len(first_groups)
            turns[is_later] = below(hash64(self.key, groups[is_later]), self.n_shards)
        shards = turns % self.n_shards
        ends = np.bincount(shards, minlength=self.n_shards).cumsum()
        return list(map(rows.take, np.split(shards.argsort(kind="stable"), ends[:-1])))

    def _hash_groups(self, part: Partition, keep: np.ndarray | None) -> np.ndarray | None:
        """Equal in every partition where the labels are, whatever their dtype."""
        if part.groups is None:
            return None
        numbers = _number_groups(part.groups, part.n_rows, keep)
        labels = to_host(part.groups)[slice(None) if keep is None else keep]
        labels = labels[np.unique(numbers, return_index=True)[1]]
        if labels.dtype.kind in "mM":
            labels = labels.astype(f"{labels.dtype.kind}8[ns]")
        texts = (
            repr(int(label) if isinstance(label, float) and label.is_integer() else label)
            for label in labels.tolist()
        )
        return hash64(self.key, np.array(_digests(texts), np.uint64))[numbers]


def join_rows(pieces: list[Rows]) -> Rows:
    def join(arrays: tuple[Any, ...]) -> Any:
        if sparse.issparse(arrays[0]):
            return sparse.vstack(arrays, "csr")
        return None if arrays[0] is None else np.concatenate(arrays)

    return Rows(*map(join, zip(*pieces, strict=True)))


def _read_weights(part: Partition) -> tuple[np.ndarray | None, np.ndarray | None]:
    """The weights, and a mask of the positive ones. Within one partition, all may be zero."""
    if (given := part.sample_weight) is None:
        return None, None
    if np.ma.is_masked(given) or not np.all(to_host(given) == 0):
        weights, (least, _) = _read_sample_weight(given, part.n_rows)
        return weights, None if least else weights > 0
    return np.zeros(part.n_rows), np.zeros(part.n_rows, bool)


def _unite_ends(ends: tuple[np.ndarray, ...]) -> np.ndarray:
    values = np.unique(np.concatenate(ends))
    return values[[0, -1]] if len(values) else values


def _count_bytes(source: Source) -> int:
    if isinstance(block := source.block, SparseTable):
        return block.n_entries * (block.dtype.itemsize + 4)
    if source.is_mostly_sparse:
        return 0
    sizes = [values.dtype.itemsize for values in source.arrays if values is not None]
    cell_bytes = max([4, *sizes]) if block is None else block.dtype.itemsize
    return int(source.shape[0] * source.shape[1] * cell_bytes)
