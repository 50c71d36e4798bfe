"""Proximities from leaf numbers, a block of rows at a time, on the host."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np
from scipy.sparse import csr_matrix, eye

from gpuforest._backends import get_backend
from gpuforest._core.threads import count_threads, map_threads
from gpuforest._ensemble.forest import BaseForest, check_forest, training_rows
from gpuforest._oob.rows import check_left_out
from gpuforest._tables import to_host

BLOCK_ENTRIES = 2**21  # a thread works on about this many proximities at once
BANDS = 16  # for each of a row's nearest rows; the more, the fewer others contend

Result = TypeVar("Result")


@dataclass(frozen=True, eq=False)
class Leaves:
    """Where the rows fall. Two rows' proximity is the share of trees in which they meet."""

    numbers: np.ndarray  # int32 (n_rows, n_trees) each row's leaf in each tree
    out_of_bag: np.ndarray | None = None  # bool (n_rows, n_trees); only these cells count
    n_jobs: int | None = None
    keep: np.ndarray | None = None  # bool (n_rows,), with `out_of_bag` the rows of positive weight
    n_new: int = 0  # if the first rows are new ones, blocks hold only them against the others

    @classmethod
    def of(cls, forest: BaseForest, X: Any, oob: bool) -> "Leaves":
        check_forest(forest)
        if not isinstance(oob, bool | np.bool_):
            raise ValueError(f"oob must be True or False, not {oob!r}.")
        out_of_bag, keep = _out_of_bag_mask(forest, X) if oob else (None, None)
        return cls(to_host(forest._predict(X, "leaves")), out_of_bag, forest.n_jobs, keep)

    def __len__(self) -> int:
        return len(self.numbers)

    def with_new_rows(self, new: "Leaves") -> "Leaves":
        """No tree has drawn a new row."""
        numbers, mask = np.concatenate([new.numbers, self.numbers]), self.out_of_bag
        if mask is not None:
            mask = np.concatenate([np.ones(new.numbers.shape, bool), mask])
        return Leaves(numbers, mask, self.n_jobs, n_new=len(new))

    @property
    def shape(self) -> tuple[int, int]:
        """Of the matrix of proximities."""
        return self.n_new or len(self), len(self) - self.n_new

    def take(self, rows: np.ndarray) -> "Leaves":
        out_of_bag = None if self.out_of_bag is None else self.out_of_bag[rows]
        return Leaves(self.numbers[rows], out_of_bag, self.n_jobs)

    def kept_rows(self) -> np.ndarray:
        return np.arange(len(self)) if self.keep is None else np.flatnonzero(self.keep)

    def members(self) -> csr_matrix:
        """A matrix of rows by leaves, with a 1 where a row counts in a leaf."""
        return indicator(self.numbers, self.out_of_bag)

    def mean_size(self) -> float:
        """How many rows a row's leaf holds, on average."""
        squares = sum((np.bincount(tree) ** 2.0).sum() for tree in self.numbers.T)
        return float(squares) / self.numbers.size

    def map_blocks(self, function: Callable[[int, csr_matrix], Result]) -> Iterator[Result]:
        """`function(first_row, proximities)` for consecutive blocks of rows, in order.

        A block has a column for every row, and its entries are in no order.
        """
        members = self.members()
        by_leaf = (members[self.n_new :] if self.n_new else members).T.tocsr()
        words = None if self.out_of_bag is None else _pack(self.out_of_bag)

        def work(first: int, stop: int) -> Result:
            block = members[first:stop] @ by_leaf
            if words is None:
                block.data = block.data / self.numbers.shape[1]
                return function(first, block)
            block.data = block.data / _count_shared_bits(words, first, self.n_new, block)
            if self.n_new:
                return function(first, block)
            # A row that is never out of bag is still as near to itself as can be.
            return function(first, block.maximum(eye(*block.shape, k=first, format="csr")))

        sizes = most_entries(members)[: self.shape[0]].clip(max=self.shape[1])
        bounds = [0, *np.flatnonzero(np.diff(sizes.cumsum() // BLOCK_ENTRIES)) + 1, len(sizes)]
        return map_threads(lambda ends: work(*ends), pairwise(bounds), count_threads(self.n_jobs))

    def map_contenders(
        self, function: Callable[[int, csr_matrix], Result], top_k: int
    ) -> Iterator[Result]:
        """As `map_blocks` without `out_of_bag`, but with little more than each row's `top_k`.

        It compares every pair in every tree, so its time does not grow with the leaves.
        """
        (n_asked, n_rows), n_trees = self.shape, self.numbers.shape[1]
        by_tree = self.numbers.T.astype(np.min_scalar_type(self.numbers.max()), order="C")
        asked, by_tree = by_tree[:, :n_asked], by_tree[:, self.n_new :]
        n_bands = min(BANDS * top_k, n_rows)
        size = max(BLOCK_ENTRIES // n_rows, 1)

        def work(first: int) -> Result:
            own = asked[:, first : first + size, None]
            counts = np.zeros((own.shape[1], n_rows), np.min_scalar_type(n_trees))
            for some, every in zip(own, by_tree, strict=True):
                counts += (some == every).view(np.uint8)
            # At least `top_k` rows are as near as the nearest of the `top_k`-th best band.
            bands = counts[:, : n_rows - n_rows % n_bands].reshape(len(counts), -1, n_bands)
            bars = np.sort(bands.max(axis=1))[:, -min(top_k, n_bands), None].clip(min=1)
            cells = np.flatnonzero(counts >= bars)
            entries = counts.take(cells) / n_trees, np.divmod(cells, n_rows)
            return function(first, csr_matrix(entries, counts.shape))

        return map_threads(work, range(0, n_asked, size), count_threads(self.n_jobs))


def indicator(numbers: np.ndarray, mask: np.ndarray | None = None) -> csr_matrix:
    """One-hot columns for each column of `numbers`, side by side, without the unmasked cells."""
    n_rows, n_columns = numbers.shape
    widths = numbers.max(axis=0).astype(np.int64) + 1
    dtype = np.int32 if widths.sum() < 2**31 else np.int64
    columns = numbers + (widths.cumsum() - widths).astype(dtype)
    counts = np.full(n_rows, n_columns) if mask is None else mask.sum(axis=1)
    columns = columns.ravel() if mask is None else columns[mask]
    ones = np.ones(len(columns), np.min_scalar_type(n_columns))  # wide enough for a row's sum
    return csr_matrix((ones, columns, np.r_[0, counts.cumsum()]), (n_rows, widths.sum()))


def most_entries(members: csr_matrix) -> np.ndarray:
    """For each row, a bound on the number of rows that it meets."""
    sizes = np.bincount(members.indices, minlength=members.shape[1])
    return np.clip(members @ sizes, 1, members.shape[0])


def rows_of_entries(block: csr_matrix) -> np.ndarray:
    return np.repeat(np.arange(block.shape[0]), np.diff(block.indptr))


def check_host_room(n_bytes: int, what: str, advice: str) -> None:
    """Refuse early, since a system may grant memory and then kill the process that uses it."""
    if n_bytes > (total := get_backend("cpu").free_bytes()):
        raise MemoryError(
            f"{what} would take {n_bytes / 1e9:,.1f} GB ({n_bytes:,} bytes), and this machine has "
            f"{total / 1e9:,.1f} GB. {advice}"
        )


def _out_of_bag_mask(forest: BaseForest, X: Any) -> tuple[np.ndarray, np.ndarray | None]:
    """`Leaves.out_of_bag` and `keep`. Rows of weight zero are as good as absent."""
    rows = training_rows(forest, X)
    kept = slice(None) if rows.keep is None else rows.keep
    mask = np.zeros((rows.record.baggings[0].n_rows, len(forest)), bool)
    with rows.backend.activate():
        for first, bags in rows.all_bags():
            mask[kept, first : first + len(bags)] = rows.backend.to_host(bags).T == 0
    check_left_out(mask.any())
    return mask, rows.keep


def _pack(mask: np.ndarray) -> np.ndarray:
    """uint64 (n_words, n_rows), a bit for each tree."""
    padded = np.zeros((len(mask), -(-mask.shape[1] // 64) * 64), bool)
    padded[:, : mask.shape[1]] = mask
    return np.packbits(padded, axis=1).view(np.uint64).T.copy()


def _count_shared_bits(words: np.ndarray, first: int, n_new: int, block: csr_matrix) -> np.ndarray:
    """For each entry, the number of trees in which both its rows are out of bag."""
    sizes, counts = np.diff(block.indptr), np.zeros(block.nnz, np.int32)
    for word in words:
        own = word[first : first + len(sizes)].repeat(sizes)
        counts += np.bitwise_count(own & word[n_new:].take(block.indices))
    return counts
