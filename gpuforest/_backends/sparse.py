"""Sparse tables, and the part of coding them that both back ends share."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from gpuforest._backends.code_budget import CodeBudget
from gpuforest._backends.protocol import CodedTable, InfiniteValueError, SparseCodes
from gpuforest._core.constants import MISSING_CODE

CHUNK_CELLS = 2**22  # are dense at a time
GROUP_CELLS = 2**20  # are packed and coded at a time
SPARSE_SHARE = 0.05  # of the cells; a table that stores more is read faster once it is dense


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

    def __getitem__(self, rows: slice) -> "SparseTable":
        return SparseTable(self.matrix[rows])

    @property
    def is_mostly_zeros(self) -> bool:
        return self.n_entries <= SPARSE_SHARE * self.shape[0] * self.shape[1]

    def refuse_infinity(self) -> None:
        matrix = self.matrix
        if self.dtype.kind == "f" and (infinite := np.isinf(matrix.data[: matrix.nnz])).any():
            raise InfiniteValueError(int(matrix.tocoo().col[infinite].min()))

    def dense_chunks(self) -> Iterator[np.ndarray]:
        rows, step = self.matrix.tocsr(), max(CHUNK_CELLS // self.shape[1], 1)
        for start in range(0, len(self), step):
            yield rows[start : start + step].toarray()

    def by_rows(self) -> "SparseTable":
        """The same table, in the form that makes slices fast."""
        return SparseTable(self.matrix.tocsr())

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


def code_entries(X: SparseTable, code_dense: Callable[[np.ndarray], CodedTable]) -> CodedTable:
    """SparseCodes on the host, through `code_dense`, whose results must be there too.

    Unless values must share codes, these depend only on which values a column holds. So its
    entries, padded with some of its zeros, get the codes that the whole column would.
    """
    X.refuse_infinity()
    matrix = X.matrix.tocsc()
    starts, counts = matrix.indptr.astype(np.int64), np.diff(matrix.indptr)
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

    rows = matrix.indices[: matrix.nnz].astype(np.int32, copy=False)
    least, greatest = np.concatenate(lows)[None], np.concatenate(highs)[None]
    return CodedTable(
        SparseCodes(X.shape, bases, starts, rows, steps), least, greatest, code_starts
    )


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
