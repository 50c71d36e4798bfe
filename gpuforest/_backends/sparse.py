"""Sparse tables, and the part of coding them that both back ends share."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from gpuforest._backends.code_budget import CodeBudget
from gpuforest._backends.protocol import CodedTable, InfiniteValueError
from gpuforest._core.constants import MISSING_CODE

CHUNK_CELLS = 2**22  # are dense at a time
GROUP_CELLS = 2**20  # are packed and coded at a time


class SparseTable:
    """A SciPy matrix in CSR or CSC form that lists no cell twice. It is never written to."""

    def __init__(self, matrix: Any) -> None:
        self._given = matrix
        self.shape: tuple[int, int] = matrix.shape
        self.dtype: np.dtype = matrix.dtype
        self.n_entries: int = matrix.nnz  # or fewer, once repeats are added up

    @cached_property
    def matrix(self) -> Any:
        """Checked on first use, since a sampler that copies rows needs only their number."""
        matrix = self._given
        matrix = sparse.csc_array(matrix) if matrix.format == "csc" else sparse.csr_array(matrix)
        if not matrix.has_canonical_format:
            matrix = matrix.copy()
            matrix.sum_duplicates()
        self._given = matrix
        return matrix

    def __len__(self) -> int:
        return self.shape[0]

    def dense_chunks(self) -> Iterator[np.ndarray]:
        rows, step = self.matrix.tocsr(), max(CHUNK_CELLS // self.shape[1], 1)
        for start in range(0, len(self), step):
            yield rows[start : start + step].toarray()

    def by_columns(self) -> "SparseTable":
        """The same table, in the form that makes `column` fast."""
        return SparseTable(self.matrix.tocsc())

    def column(self, position: int) -> np.ndarray:
        return self.matrix[:, position : position + 1].toarray()[:, 0]

    @staticmethod
    def pack(column: np.ndarray) -> Any:
        """A dense column as a piece for `with_columns`."""
        return sparse.csc_array(column[:, None])

    def with_columns(self, positions: Sequence[int], pieces: Sequence[Any]) -> "SparseTable":
        """A table of floats in which `pieces` replace the columns at `positions`."""
        dtype = np.result_type(np.float32, self.dtype, *{piece.dtype for piece in pieces})
        order = np.arange(self.shape[1])
        order[list(positions)] = self.shape[1] + np.arange(len(pieces))
        return SparseTable(sparse.hstack([self.matrix, *pieces], "csc", dtype)[:, order])


@dataclass(frozen=True, eq=False)
class SparseCodes:
    """A cell's code is its column's base plus its entry in `steps`, if any, modulo 2**16."""

    bases: np.ndarray  # uint16 (n_features,)
    steps: Any  # uint16 CSC (n_rows, n_features)
    lows: np.ndarray  # these three as in CodedTable
    highs: np.ndarray
    starts: np.ndarray


def code_entries(X: SparseTable, code_dense: Callable[[np.ndarray], CodedTable]) -> SparseCodes:
    """Code the stored entries through `code_dense`, whose results must be on the host.

    Unless values must share codes, these depend only on which values a column holds. So its
    entries, padded with some of its zeros, get the codes that the whole column would.
    """
    matrix = X.matrix.tocsc()
    starts, counts = matrix.indptr[:-1], np.diff(matrix.indptr)
    if X.dtype.kind == "f" and (infinite := np.isinf(matrix.data)).any():
        raise InfiniteValueError(int(np.searchsorted(starts, infinite.argmax(), "right")) - 1)

    budget = CodeBudget.of(len(X), X.dtype)
    bases, steps = np.empty(X.shape[1], np.uint16), np.empty(matrix.nnz, np.uint16)
    lows, highs, code_starts, n_listed = [], [], np.empty(X.shape[1], np.int64), 0
    for columns, height in _groups(counts, len(X), budget):
        is_entry = np.arange(height) < counts[columns, None]
        entries = (starts[columns, None] + np.arange(height))[is_entry]
        packed = np.zeros(is_entry.shape, X.dtype)
        packed[is_entry] = matrix.data[entries]
        coded = code_dense(packed.T)
        codes = coded.codes.T
        bases[columns] = codes[:, -1]  # the code of zero, unless every cell is an entry
        steps[entries] = (codes - codes[:, -1:])[is_entry]
        n_used = codes.max(axis=1, initial=0, where=codes != MISSING_CODE).astype(np.int64) + 1
        in_use = np.arange(coded.lows.shape[1]) < n_used[:, None]
        lows.append(coded.lows[in_use])
        highs.append(coded.highs[in_use])
        code_starts[columns] = n_listed + n_used.cumsum() - n_used
        n_listed += len(lows[-1])

    cells = sparse.csc_array((steps, matrix.indices[: matrix.nnz], matrix.indptr), X.shape)
    least, greatest = np.concatenate(lows)[None], np.concatenate(highs)[None]
    return SparseCodes(bases, cells, least, greatest, code_starts)


def _groups(
    counts: np.ndarray, n_rows: int, budget: CodeBudget
) -> Iterator[tuple[np.ndarray, int]]:
    """Columns with similar numbers of entries, and a height that leaves each of them a zero."""
    heights = np.minimum(np.left_shift(1, np.frexp(counts)[1], dtype=np.int64), n_rows)
    if budget.may_overflow:  # how values share codes depends on every row
        heights[counts >= budget.n_codes] = n_rows
    for height in np.unique(heights).tolist():
        columns, step = np.flatnonzero(heights == height), max(GROUP_CELLS // height, 1)
        for start in range(0, len(columns), step):
            yield columns[start : start + step], height
