"""Replace each column's values by their ranks, as docs/internals/specification.md defines them."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from gpuforest._backends.code_budget import GAP_SHIFT, MASS_SHIFT, CodeBudget
from gpuforest._backends.cpu.neighbors.points import BLOCK_CELLS
from gpuforest._backends.protocol import CodedTable, InfiniteValueError
from gpuforest._backends.sparse import SparseTable, code_entries
from gpuforest._core.by_column import ColumnTable, HostTable
from gpuforest._core.constants import MAX_STANDARD_VALUE, MISSING_CODE
from gpuforest._model.trees import Array

GROUP_CELLS = 2**15  # short columns are coded together, as many as stay in the cache
SLAB_BYTES = 32  # of each row, are transposed together at least
TRANSPOSE_ROWS = 1024
SPARSE_SHARE = 0.05  # of the cells; more entries would seldom speed up a search
PROBE_ROWS = 64  # enough to find a fraction in most columns that have one

LEAST_NORMAL = 2.0**-126  # a GPU takes smaller float32 values for zero


def code_table(X: HostTable | SparseTable) -> CodedTable:
    if isinstance(X, SparseTable):
        return _code_sparse(X)
    n_rows, n_features = X.shape
    budget = CodeBudget.of(n_rows, X.dtype)
    codes = np.empty((n_features, n_rows), np.uint16)
    lows = np.zeros((n_features, budget.n_codes), budget.dtype)
    highs = np.zeros(lows.shape, lows.dtype) if budget.may_overflow else lows
    for first, columns in _column_groups(X, budget.dtype):
        if columns.dtype.kind == "f":
            _tidy_floats(columns, first)
        group = slice(first, first + len(columns))
        if len(columns) == 1 and (counted := _count_column(columns[0], budget)):
            distinct, codes[first] = counted
            lows[first, : len(distinct)] = highs[first, : len(distinct)] = distinct
        else:
            _code_columns(columns, budget, codes[group], lows[group], highs[group])
    return CodedTable(codes.T, lows, highs)


def _code_sparse(X: SparseTable) -> CodedTable:
    entries = code_entries(X, code_table)
    codes = entries.steps.toarray(order="F")
    for column in np.flatnonzero(entries.bases):
        codes[:, column] += entries.bases[column]
    table = CodedTable(codes, entries.lows, entries.highs, entries.starts)
    if entries.steps.nnz > SPARSE_SHARE * codes.size:
        return table
    return replace(table, steps=entries.steps, bases=entries.bases)


def _column_groups(X: HostTable, dtype: np.dtype) -> Iterator[tuple[int, np.ndarray]]:
    """Each group's first column, and a copy of the group, (n_columns, n_rows), until the next."""
    n_rows, n_features = X.shape
    group_size = max(GROUP_CELLS // n_rows, 1)
    if isinstance(X, ColumnTable) or X.flags.f_contiguous:
        columns = X.columns if isinstance(X, ColumnTable) else X.T
        for first in range(0, n_features, group_size):
            yield first, np.array(columns[first : first + group_size], dtype)
        return
    slab_size = min(max(SLAB_BYTES // dtype.itemsize, group_size), n_features)
    room = np.empty((slab_size, n_rows), dtype)
    for first in range(0, n_features, slab_size):
        source = X[:, first : first + slab_size].T
        slab = room[: len(source)]
        for row in range(0, n_rows, TRANSPOSE_ROWS):
            slab[:, row : row + TRANSPOSE_ROWS] = source[:, row : row + TRANSPOSE_ROWS]
        for offset in range(0, len(slab), group_size):
            yield first + offset, slab[offset : offset + group_size]


def _tidy_floats(columns: np.ndarray, first: int) -> None:
    """Refuse infinity, let it stand for NaN from here on, and turn -0.0 into 0.0."""
    if not np.isfinite(columns).all():
        infinite = np.isinf(columns).any(axis=1)
        if infinite.any():
            raise InfiniteValueError(first + int(infinite.argmax()))
        columns[np.isnan(columns)] = np.inf
    columns += 0


def _count_column(values: np.ndarray, budget: CodeBudget) -> tuple[np.ndarray, np.ndarray] | None:
    """Distinct values and codes without a sort, for whole numbers that span less than the codes."""
    probe, missing = values[:PROBE_ROWS], None
    if values.dtype.kind == "f" and (probe != np.trunc(probe)).any():
        return None
    low, high = values.min(), values.max()
    if high == np.inf:
        missing = values == np.inf
        values = np.where(missing, low, values)
        high = values.max()
    if not -(2**31) <= float(low) <= float(high) < min(float(low) + budget.n_codes, 2**31):
        return None
    steps = values.astype(np.int32)
    if (steps != values).any():
        return None
    steps = np.subtract(steps, int(low), dtype=np.intp)
    occurs = np.zeros(int(high) - int(low) + 1, bool)
    occurs[steps] = True
    codes = (occurs.cumsum(dtype=np.uint16) - 1).take(steps, mode="wrap")
    if missing is not None:
        codes[missing] = MISSING_CODE
    return np.flatnonzero(occurs) + int(low), codes


def _sorting_order(columns: np.ndarray) -> np.ndarray:
    """`argsort` of each column, by the fastest route for its width."""
    if columns.itemsize != 4:
        return columns.argsort(axis=1, kind="stable" if columns.itemsize < 4 else None)
    # A plain sort of (key, row) pairs is several times as fast as argsort.
    if columns.dtype.kind == "f":
        bits = columns.view(np.int32)
        keys = bits ^ ((bits >> 31) & 0x7FFFFFFF)
    else:
        keys = columns if columns.dtype.kind == "i" else (columns ^ 0x80000000).view(np.int32)
    pairs: np.ndarray = np.left_shift(keys, 32, dtype=np.int64)
    pairs |= np.arange(columns.shape[1])
    pairs.sort(axis=1)
    pairs &= 0xFFFFFFFF
    return pairs


def _code_columns(
    columns: np.ndarray, budget: CodeBudget, codes: np.ndarray, lows: np.ndarray, highs: np.ndarray
) -> None:
    """Fill `codes`, `lows` and `highs`. All four arrays have one row per column."""
    n_columns, n_rows = columns.shape
    order = _sorting_order(columns)
    if n_columns > 1:
        order += np.arange(0, columns.size, n_rows)[:, None]
    values = columns.take(order, mode="wrap")

    opens_code = np.ones(columns.shape, bool)
    np.not_equal(values[:, 1:], values[:, :-1], out=opens_code[:, 1:])
    missing = values == np.inf if values.dtype.kind == "f" else np.zeros(values.shape, bool)
    opens_code &= ~missing
    if budget.may_overflow:
        for column in range(n_columns):  # only long columns come here, a few at a time
            present = slice(n_rows - np.count_nonzero(missing[column]))
            _share_codes(
                values[column, present], opens_code[column, present], budget, highs[column]
            )

    ranks = np.cumsum(opens_code, axis=1, dtype=np.uint16)
    in_use = np.arange(budget.n_codes, dtype=np.uint16) < ranks[:, -1:]
    lows[in_use] = values.take(np.flatnonzero(opens_code))
    ranks -= 1
    ranks[missing] = MISSING_CODE
    codes.reshape(-1)[order.reshape(-1)] = ranks.reshape(-1)


def _share_codes(
    values: np.ndarray, opens_code: np.ndarray, budget: CodeBudget, highs: np.ndarray
) -> None:
    """Thin `opens_code` to the budget, and fill `highs`, for one sorted column without NaN."""
    starts = np.flatnonzero(opens_code)
    if len(starts) > budget.n_codes:
        edges = _widest_gaps(values.take(starts), budget.gap_edges)
        n_parts = budget.n_codes - np.count_nonzero(edges)
        edges |= _mass_edges(starts, len(values), int(n_parts), budget.mass_cap)
        opens_code[starts[1:]] = edges
        starts = np.flatnonzero(opens_code)
    if len(starts):
        highs[: len(starts)] = values.take(np.append(starts[1:], len(values)) - 1)


def _widest_gaps(distinct: np.ndarray, most: int) -> np.ndarray:
    """Which gaps between sorted distinct values are in the widest classes that hold `most`."""
    if distinct.dtype.kind == "f":
        with np.errstate(over="ignore"):
            gaps = np.subtract(distinct[1:], distinct[:-1], dtype=np.float64)
    else:
        gaps = np.diff(distinct.view(f"u{distinct.itemsize}")).astype(np.float64)
    gap_class = gaps.view(np.int64)
    gap_class >>= GAP_SHIFT
    at_least = np.bincount(gap_class)[::-1].cumsum()
    wide: np.ndarray = gap_class >= np.count_nonzero(at_least > most)
    return wide


def _mass_edges(starts: np.ndarray, n_present: int, n_parts: int, mass_cap: int) -> np.ndarray:
    """Which gaps divide parts of equal mass, given each distinct value's first sorted row."""
    mass = np.append(starts[1:], n_present)
    mass -= starts
    # In place, since fresh memory costs more than the arithmetic.
    np.minimum(mass, mass_cap, out=mass)
    part = mass.cumsum()
    scale = (n_parts << MASS_SHIFT) // (2 * int(part[-1]))
    part *= 2
    part -= mass
    part *= scale
    part >>= MASS_SHIFT
    edges: np.ndarray = part[1:] != part[:-1]
    return edges


def standardize(X: Array, centres: np.ndarray, factors: np.ndarray) -> np.ndarray:
    """Column-major, as codes are."""
    result = np.empty(X.shape, np.float32, order="F")
    step = max(BLOCK_CELLS // X.shape[1], 16)
    blocks = (X[first : first + step] for first in range(0, len(X), step))
    infinite, first = np.zeros(X.shape[1], bool), 0
    for block in X.dense_chunks() if isinstance(X, SparseTable) else blocks:
        values = block.astype(np.float64)
        if np.isinf(values).any():
            infinite |= np.isinf(values).any(axis=0)
        with np.errstate(over="ignore", invalid="ignore"):
            values -= centres
            values *= factors
        np.clip(values, -MAX_STANDARD_VALUE, MAX_STANDARD_VALUE, out=values)
        values[np.abs(values) < LEAST_NORMAL] = 0
        result[first : first + len(values)] = values
        first += len(values)
    if infinite.any():
        raise InfiniteValueError(int(infinite.argmax()))
    return result
