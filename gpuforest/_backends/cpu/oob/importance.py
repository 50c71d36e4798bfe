"""Out-of-bag importance in NumPy. The twin of `kernels/oob/importance.cu`.

A row takes a *detour* at the first split on its path that a permuted value turns the other way.
Only detours are walked, and only from that split on.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array, vstack

from gpuforest._backends.cpu.coding import standardize
from gpuforest._backends.cpu.predict.nodes import PackedTrees
from gpuforest._backends.cpu.predict.walk import Read, Translator, make_reader, walk
from gpuforest._backends.importance import Permutation, cast_noise, loss_divisor
from gpuforest._backends.prediction import Splits
from gpuforest._backends.sparse import SparseTable
from gpuforest._core.random import below, draw_features, hash64
from gpuforest._core.threads import map_threads
from gpuforest._model.trees import Array, Trees

LOSS_CELLS = 2**16  # of several outputs' values are compared at once
BATCH_DRAWS = 2**22  # trees times rows
WALKERS = 2**16  # in a block; their detours are a few times as many
DETOURS = 2**17  # are walked at once

# A row with one group of columns replaced: where it and its permuted row start, and the leader.
CHANGED_ROW = np.dtype([("own", "i8"), ("permuted", "i8"), ("column", "i8")])


@dataclass(frozen=True, eq=False)
class Shuffle:
    """Where a batch of trees reads its permuted values, in one repeat."""

    rows: np.ndarray  # each tree's permuted rows, twice in a row so that a shift needs no remainder
    shifts: np.ndarray  # (n_trees * n_features,)


def permute_rows(rows: list[np.ndarray], keys: np.ndarray, permutation: Permutation) -> Shuffle:
    """`rows` lists each tree's out-of-bag rows. Noise rows are numbered after the table's."""
    n_rows, n_features = permutation.table.shape
    permuted_rows = []
    for own, key in zip(rows, keys[:, None], strict=True):
        if permutation.noise is not None:
            hashes = hash64(key, np.arange(len(own), dtype=np.uint64))
            permuted_rows += 2 * [n_rows + below(hashes, len(permutation.noise)).astype(np.intp)]
        elif len(own):
            places = np.arange(len(own), dtype=np.uint32)
            permuted_rows += 2 * [own.take(draw_features(key.astype(np.uint32), places, len(own)))]
    sizes = np.array([len(own) for own in rows], np.uint64)[:, None]
    positions = np.arange(n_features) if permutation.positions is None else permutation.positions
    shifts = below(hash64(~keys[:, None], positions.astype(np.uint64)), sizes)
    return Shuffle(np.concatenate(permuted_rows), shifts.astype(np.intp).ravel())


def sum_increases(
    packed: PackedTrees, forest: Trees, permutation: Permutation, n_threads: int
) -> np.ndarray:
    """Report the trees' sums, and return the rows'."""
    (n_rows, n_features), n_classes = permutation.table.shape, forest.n_classes
    walker, width = _Walker(packed, forest, permutation), max(n_classes, 1)
    local = np.zeros((0 if permutation.local_scale is None else n_rows, n_features + 1), np.int64)

    def blocks(batch: range) -> Iterator[tuple[range, np.ndarray, np.ndarray, np.ndarray, Shuffle]]:
        rows = [np.flatnonzero(bag == 0) for bag in permutation.bags(batch.start, len(batch))]
        all_rows, sizes = np.concatenate(rows), np.array([len(own) for own in rows])
        if len(all_rows) == 0:
            return
        trees = np.arange(len(batch)).repeat(sizes)
        places = np.arange(len(trees)) + (sizes.cumsum() - sizes).take(trees)
        for keys in permutation.keys[batch].T:
            shuffle = permute_rows(rows, keys, permutation)
            for start in range(0, len(trees), WALKERS):
                block = slice(start, start + WALKERS)
                yield batch, trees[block], all_rows[block], places[block], shuffle

    for batch in permutation.batches(width, BATCH_DRAWS):
        sums = np.zeros((len(batch), n_features + 1, width), np.int64)
        for trees, rows, columns, increases in map_threads(
            lambda block: walker.find_increases(*block), blocks(batch), n_threads
        ):
            cells = (trees * (n_features + 1) + columns) * width
            if n_classes:
                cells += permutation.targets.take(rows).astype(np.intp)
            np.add.at(sums.ravel(), cells, _rounded(increases * permutation.weights.take(rows)))
            if permutation.local_scale is not None:
                cells = rows * (n_features + 1) + columns
                np.add.at(local.ravel(), cells, _rounded(increases * permutation.local_scale))
        permutation.on_batch(sums)
    return local


def _rounded(values: np.ndarray) -> np.ndarray:
    return np.rint(values).astype(np.int64)


class _Walker:
    """Walks the table's rows, and those rows with one column replaced. Threads may share it."""

    def __init__(self, packed: PackedTrees, trees: Trees, permutation: Permutation) -> None:
        self._packed, self._permutation = packed, permutation
        self._class_losses = _class_losses(packed, trees.n_classes) if trees.n_classes else None
        self._divisor = loss_divisor(trees)
        tables = [table for table in (permutation.table, permutation.noise) if table is not None]
        centres, factors = packed.columns.centres, packed.columns.factors
        if centres is not None and factors is not None:
            tables = [standardize(table, centres, factors) for table in tables]
        elif permutation.noise is not None:
            tables[1] = cast_noise(permutation.noise, packed.limit.dtype)
        X, has_nan = _stack(tables, packed.limit.dtype)
        reader = make_reader(packed, X, has_nan)
        self._read, self._row_size = reader.read, reader.row_size
        # For each term of a split, the leader of its column.
        self._leaders = packed.term_features if len(packed.term_features) else packed.feature[None]
        if permutation.leaders is not None:
            self._leaders = permutation.leaders.take(self._leaders)
        self._read_oblique: Read | None = None
        if packed.splits == Splits.OBLIQUE:
            self._read_oblique = _ChangingTranslator(packed, X, has_nan, permutation.leaders).read

    def find_increases(
        self,
        batch: range,
        trees: np.ndarray,
        rows: np.ndarray,
        places: np.ndarray,
        shuffle: Shuffle,
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """The tree, row, column and size of every increase that is not zero."""
        n_features = self._permutation.table.shape[1]
        roots = self._packed.roots.take(batch.start + trees)
        ends, walkers, slots, changed = self._find_detours(
            roots, rows * self._row_size, trees * n_features, places, shuffle
        )
        for start in range(0, len(slots), DETOURS):
            part = slice(start, start + DETOURS)
            slots[part] = walk(self._packed, self._read_changed, slots[part], changed[part])
        increases = self._loss(slots, rows.take(walkers)) - self._loss(ends, rows).take(walkers)
        (kept,) = increases.nonzero()
        walkers = np.concatenate([walkers.take(kept), np.arange(len(rows))])
        columns = np.concatenate([changed["column"][kept], np.full(len(rows), n_features)])
        increases = np.concatenate([increases.take(kept), np.ones(len(rows))])
        return trees.take(walkers), rows.take(walkers), columns, increases

    def _find_detours(
        self,
        slots: np.ndarray,
        own: np.ndarray,
        first_shifts: np.ndarray,
        places: np.ndarray,
        shuffle: Shuffle,
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Where the walkers end; then each detour's walker, first slot and changed row."""
        packed, all_own = self._packed, own
        ends, walkers = slots.copy(), np.arange(len(slots))
        found = [(walkers[:0],) * 4]
        while True:
            children = packed.child.take(slots, mode="wrap")
            if (at_leaf := children == slots).any():
                ends[walkers[at_leaf]] = slots[at_leaf]
                (kept,) = (~at_leaf).nonzero()
                state = (slots, children, walkers, own, first_shifts, places)
                slots, children, walkers, own, first_shifts, places = (
                    array.take(kept, mode="wrap") for array in state
                )
            if len(slots) == 0:
                break
            limits = packed.limit.take(slots, mode="wrap")
            right = self._read(slots, own) > limits
            for leaders in self._leaders:
                columns = leaders.take(slots, mode="wrap")
                shifts = shuffle.shifts.take(first_shifts + columns, mode="wrap")
                permuted = shuffle.rows.take(places + shifts, mode="wrap") * self._row_size
                if self._read_oblique:
                    values = self._read_oblique(slots, _changed_rows(own, permuted, columns))
                else:
                    values = self._read(slots, permuted)
                (turned,) = ((values > limits) != right).nonzero()
                others = children.take(turned) + ~right.take(turned)
                found.append(
                    (walkers.take(turned), columns.take(turned), permuted.take(turned), others)
                )
            slots = children + right

        walkers, columns, permuted, others = map(np.concatenate, zip(*found, strict=True))
        first = _first_of_each(walkers * self._permutation.table.shape[1] + columns)
        walkers = walkers.take(first)
        changed = _changed_rows(all_own.take(walkers), permuted.take(first), columns.take(first))
        return ends, walkers, others.take(first), changed

    def _read_changed(self, slots: np.ndarray, changed: np.ndarray) -> np.ndarray:
        if self._read_oblique:
            return self._read_oblique(slots, changed)
        return self._read(slots, _row_starts(self._leaders[0].take(slots, mode="wrap"), changed))

    def _loss(self, slots: np.ndarray, rows: np.ndarray) -> np.ndarray:
        votes = self._packed.vote.take(slots)
        if self._permutation.targets.ndim == 2:
            return self._mean_loss(votes, rows)
        targets = self._permutation.targets.take(rows)
        if self._class_losses is not None:
            return np.asarray(self._class_losses.take(votes + targets.astype(np.intp)))
        errors = self._packed.values[votes][:, 0] * self._permutation.unit - targets
        return np.asarray(errors * errors)

    def _mean_loss(self, votes: np.ndarray, rows: np.ndarray) -> np.ndarray:
        sums, size = np.empty(len(votes)), max(LOSS_CELLS // self._packed.values.width, 1)
        for start in range(0, len(votes), size):
            part = slice(start, start + size)
            errors = self._packed.values[votes[part]] * self._permutation.unit
            errors -= self._permutation.targets.take(rows[part], axis=0)
            sums[part] = (errors * errors).cumsum(axis=1)[:, -1]
        return sums / self._divisor


class _ChangingTranslator(Translator):
    """Takes changed rows in place of row starts."""

    def __init__(
        self, packed: PackedTrees, X: np.ndarray, has_nan: bool, leaders: np.ndarray | None
    ) -> None:
        super().__init__(packed, X, has_nan)
        self._leaders = leaders

    def _read_columns(
        self, feature: np.ndarray, slots: np.ndarray, row_starts: np.ndarray
    ) -> np.ndarray:
        columns = feature.take(slots, mode="wrap")
        leaders = columns if self._leaders is None else self._leaders.take(columns)
        return super()._read_columns(feature, slots, _row_starts(leaders, row_starts))


def _stack(tables: list[Array], dtype: np.dtype) -> tuple[Array, bool]:
    """The table's rows and then any noise, as a reader takes them, and whether any is NaN."""
    if isinstance(tables[0], SparseTable):
        rows = vstack([tables[0].matrix, *map(csr_array, tables[1:])], "csr", dtype)
        return SparseTable(rows), bool(np.isnan(rows.data).any())
    X = tables[0] if len(tables) == 1 else np.concatenate(tables, dtype=dtype)
    X = np.require(X, dtype, ["C_CONTIGUOUS", "ALIGNED"])
    return X, bool(np.isnan(X.min()))


def _class_losses(packed: PackedTrees, n_classes: int) -> np.ndarray:
    """Laid out as `LeafValues`, with the loss for a row of each class in place of its share."""
    misses = np.arange(1 - n_classes, n_classes) != 0
    shares = packed.values[np.arange(len(misses), packed.vote.max() + 1, n_classes)]
    squares = sum(column * column for column in shares.T)
    np.subtract(np.reshape((1 + squares) / 2, (-1, 1)), shares, out=shares)
    return np.concatenate([misses, shares.ravel()])


def _changed_rows(own: np.ndarray, permuted: np.ndarray, columns: np.ndarray) -> np.ndarray:
    changed = np.empty(len(own), CHANGED_ROW)
    changed["own"], changed["permuted"], changed["column"] = own, permuted, columns
    return changed


def _row_starts(leaders: np.ndarray, changed: np.ndarray) -> np.ndarray:
    return np.where(leaders == changed["column"], changed["permuted"], changed["own"])


def _first_of_each(names: np.ndarray) -> np.ndarray:
    """Where each name first occurs. Sorting them with their positions beats `np.unique`."""
    n_bits = len(names).bit_length()
    pairs = np.sort(names << n_bits | np.arange(len(names)))
    return np.asarray(pairs[np.diff(pairs >> n_bits, prepend=-1) != 0] & (2**n_bits - 1))
