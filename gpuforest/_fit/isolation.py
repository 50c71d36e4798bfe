"""Grow isolation trees: extra-trees with one candidate, on small bags and targets that are noise.

Nothing here codes or counts a row that no bag holds, and only its text is read.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from gpuforest._backends.cpu.bagging import draw_cells, seek_starts
from gpuforest._backends.protocol import Backend, TrainingSet, TreePlans
from gpuforest._backends.sparse import SparseTable
from gpuforest._core.constants import MISSING_CODE
from gpuforest._core.random import Stream, hash64, stream_keys
from gpuforest._fit.dataset import Dataset
from gpuforest._fit.tree_inputs import FitSettings, draw_subspaces
from gpuforest._fit.workers import Job
from gpuforest._model.isolation import Absent, with_path_lengths
from gpuforest._model.trees import Array, Columns, Trees, join_trees
from gpuforest._tables import Schema, read_training_table, to_host
from gpuforest._tables.columns import TEXTS, Column
from gpuforest._tables.frames import as_frame
from gpuforest._tables.sources import Source, chosen_columns, column_warnings, open_table
from gpuforest._tables.text import interpret

# Trees share a table in groups whose bags together hold this many rows. No two values then share a
# code, and a tree's work does not grow with the number of trees.
GROUP_ROWS = MISSING_CODE
FEWEST_GROUP_TREES = 8  # with larger bags, coding the table for each group would cost too much
SPARSE_CELLS = 2**26  # in a group's sparse table, if it gets a code for every cell
NO_SINGLES = 0.5  # a bag in which no level occurs once counts as having this many such


@dataclass(frozen=True, eq=False)
class Sampling:
    """The bags of a fit, as lists of rows. Rows are numbered among those of positive weight."""

    settings: FitSettings
    n_rows: int
    n_samples: int  # in a bag; weights make that a mean

    def draw(self, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each draw, its tree's place in `keys` and its row."""
        if (rule := self.settings.bagging.rule) is None:
            cells = np.arange(len(keys) * self.n_rows)
        else:
            cells = draw_cells(keys if rule.drops is None else seek_starts(keys, rule), rule)
        return np.divmod(cells, self.n_rows)

    def rows_in(self, keys: np.ndarray) -> np.ndarray:
        """The rows that any of these trees draws, in rising order."""
        is_drawn = np.zeros(self.n_rows, bool)
        for part in _split(keys, max(GROUP_ROWS // self.n_samples, 1)):
            is_drawn[self.draw(part)[1]] = True
        return np.flatnonzero(is_drawn)


def take_sample(X: Any, source: Source, rows: np.ndarray, keep: np.ndarray | None) -> Source:
    """A data frame's own library takes the rows, since a source would first read whole columns."""
    rows = rows if keep is None else np.flatnonzero(keep)[rows]
    if len(rows) == source.shape[0]:
        return source
    if source.block is None and source.is_frame and (frame := as_frame(X)) is not None:
        with suppress(NotImplementedError):  # Arrow cannot take rows from views of text
            return open_table(frame[rows].to_native())
    return source.take(rows)


def read_sample(
    X: Any, source: Source, rows: np.ndarray, keep: np.ndarray | None, categorical_features: Any
) -> tuple[Array, Schema]:
    """As `read_training_table`. All kept rows decide whether text is numbers, times or levels."""
    sample = take_sample(X, source, rows, keep)
    if sample is source or source.block is not None:
        return read_training_table(sample, categorical_features)
    chosen = chosen_columns(categorical_features, source.names, source.shape[1]) or ()
    kept = source if keep is None else source.take(np.flatnonzero(keep))
    positions = list(range(source.shape[1]))
    if source.is_frame and (frame := as_frame(X)) is not None:
        dtypes = frame.schema.dtypes()
        positions = [j for j in positions if dtypes[j] in (nw.String, nw.Binary, nw.Object)]

    def read(position: int) -> Column:
        column = kept.column(position)
        if column.kind in TEXTS and position not in chosen:
            column = interpret(column, warn(position))
        return column.take(rows)

    with column_warnings(source.names) as warn:
        columns = dict(zip(positions, kept.map_columns(read, positions), strict=True))
    judged = replace(sample, row=(), read_column=lambda j: columns.get(j) or sample.column(j))
    return read_training_table(judged, categorical_features, interprets=False)


def grow_isolation_trees(
    backend: Backend,
    table: Array,
    schema: Schema,
    columns: Columns,
    rows: np.ndarray,
    sampling: Sampling,
    keys: np.ndarray,
    on_batch: Callable[[int], object],
) -> Trees:
    """One tree for each key, on the host. `table` holds the `rows` that those trees draw."""
    size, parts = GROUP_ROWS // sampling.n_samples, []
    size = size if size >= FEWEST_GROUP_TREES else len(keys)
    is_expanded = isinstance(table, SparseTable) and (
        sampling.settings.growth.n_terms > 1
        or columns.level_starts is not None
        or not table.is_mostly_zeros
    )
    if is_expanded and size * sampling.n_samples <= GROUP_ROWS:
        size = min(size, max(SPARSE_CELLS // (sampling.n_samples * schema.n_features), 1))
    for group in _split(keys, size):
        own, part = rows, table
        if len(group) < len(keys):
            part = _take(table, rows.searchsorted(own := sampling.rows_in(group)))
        for trees in _grow_group(backend, part, schema, columns, own, sampling, group):
            parts.append(trees)
            columns = trees.columns  # later groups are standardised alike
            on_batch(len(trees))
    return join_trees(parts, np.concatenate)


def _grow_group(
    backend: Backend,
    table: Array,
    schema: Schema,
    columns: Columns,
    rows: np.ndarray,
    sampling: Sampling,
    keys: np.ndarray,
) -> Iterator[Trees]:
    settings, starts = sampling.settings, columns.level_starts
    levels: list[np.ndarray] = []
    places = np.empty(sampling.n_rows, np.int32)  # only these rows' pages are ever touched
    places[rows] = np.arange(len(rows), dtype=np.int32)
    if starts is not None:
        table, levels = _with_every_level(table, np.diff(starts))
        rows = np.append(rows, np.full(table.shape[0] - len(rows), rows[0]))
    # Targets that all differ let every node split, and send missing values to a random side.
    noise = (hash64(np.uint64(0), rows.astype(np.uint64)) >> 11).astype(np.float64)
    data = Dataset(table, schema, columns, noise).placed(backend, is_read_again=False)
    coded, columns = data.coded(backend, is_oblique=settings.growth.n_terms > 1)
    weights = None if settings.weights is None else backend.asarray(settings.weights[rows])
    training = TrainingSet(coded, backend.asarray(noise), weights, starts)
    job, absent = Job(backend, training, settings.growth, columns), []

    def plan(keys: np.ndarray) -> TreePlans:
        trees, drawn = sampling.draw(keys)
        drawn, counts, ranks = places[drawn], np.zeros((len(keys), len(rows)), np.uint8), None
        np.add.at(counts.ravel(), trees * len(rows) + drawn, np.uint8(1))
        lacks = None
        if starts is not None:
            ranks, lacks = _rank_levels(keys, trees, [found[drawn] for found in levels], starts)
        absent.append(lacks)
        subspaces = draw_subspaces(keys, settings.n_tree_features, schema.n_features)
        return TreePlans(keys, backend.asarray(counts), subspaces=subspaces, level_ranks=ranks)

    batches = map(plan, _split(keys, backend.trees_per_batch(training, settings.growth)))
    # The table is longer than a bag, and it is the bags that decide whether workers pay.
    workers = job.choose_workers(max(len(keys) * sampling.n_samples // len(rows), 1))
    for number, trees in enumerate(job.map(batches, workers)):
        yield with_path_lengths(trees.moved(backend.to_host), sampling.n_samples, absent[number])


def _with_every_level(table: Array, n_levels: np.ndarray) -> tuple[Array, list[np.ndarray]]:
    """With more rows, since growth needs each level to occur. Also its categorical columns."""
    n_rows, positions, fill = table.shape[0], np.flatnonzero(n_levels), np.arange(n_levels.max())
    table = _take(table, np.append(np.arange(n_rows), 0 * fill))
    table = table.by_columns() if isinstance(table, SparseTable) else to_host(table)
    levels = [Source(table.shape, block=table).column(int(j)).values for j in positions]
    for values, count in zip(levels, n_levels[positions], strict=True):
        values[n_rows:] = fill % count  # in a dense table, these are its own cells
    if isinstance(table, SparseTable):
        table = table.with_columns(positions.tolist(), list(map(SparseTable.pack, levels)))
    return table, levels


def _rank_levels(
    keys: np.ndarray, trees: np.ndarray, levels: list[np.ndarray], starts: np.ndarray
) -> tuple[np.ndarray, Absent]:
    """Each tree's ranks, from its commonest level to those that it lacks. Arrays list its draws."""
    n_levels, n_draws, parts = np.diff(starts), np.bincount(trees), []
    level_keys = stream_keys(keys, Stream.LEVELS)[:, None]
    for values, position in zip(levels, np.flatnonzero(n_levels), strict=True):
        size, is_known = int(n_levels[position]), ~np.isnan(values)
        cells = trees[is_known] * size + values[is_known].astype(np.intp)
        counts = np.bincount(cells, minlength=len(keys) * size).reshape(-1, size)
        ties = hash64(level_keys, np.arange(*starts[position : position + 2], dtype=np.uint64))
        places = np.lexsort((ties, -counts)).argsort(axis=1)
        # An oblique split weighs the ranks, so those of the bag fill the column's whole range.
        n_found = np.count_nonzero(counts, axis=1)[:, None]
        ranks = np.where(counts, places * (size - 1) // n_found.clip(1, max(size - 1, 1)), size - 1)
        # As Good and Turing found, new levels are about as common as those that were seen once.
        share = np.maximum((counts == 1).sum(axis=1), NO_SINGLES) / n_draws
        last_rank = (ranks * (counts > 0)).max(axis=1)
        parts.append((ranks.astype(np.uint16), last_rank, share, counts.sum(axis=1) == n_draws))
    all_ranks, *others = zip(*parts, strict=True)
    return np.hstack(all_ranks), Absent(*map(np.column_stack, others))


def _take(table: Array, rows: np.ndarray) -> Array:
    return Source(table.shape, block=table).take(rows).block


def _split(keys: np.ndarray, size: int) -> list[np.ndarray]:
    return [keys[start : start + size] for start in range(0, len(keys), size)]
