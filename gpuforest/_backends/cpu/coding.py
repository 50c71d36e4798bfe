"""Replace each column's values by their ranks, as docs/internals/specification.md defines them."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from gpuforest._backends.code_budget import GAP_SHIFT, MASS_SHIFT, CodeBudget
from gpuforest._backends.protocol import CodedTable, InfiniteValueError, SparseCodes
from gpuforest._backends.sparse import SparseTable, code_entries
from gpuforest._core.by_column import ColumnTable, HostTable
from gpuforest._core.constants import MAX_STANDARD_VALUE, MISSING_CODE
from gpuforest._model.trees import Array

GROUP_CELLS = 2**15  # short columns are coded together, as many as stay in the cache
BLOCK_CELLS = 2**16  # are standardised at a time, for the same reason
LEAST_NORMAL = 2.0**-126  # a GPU takes smaller float32 values for zero


def code_table(X: HostTable | SparseTable, dense: bool = False) -> CodedTable:
    if isinstance(X, SparseTable):
        table = code_entries(X, code_table)
        is_kept = X.is_mostly_zeros and not dense
        return table if is_kept else replace(table, codes=_fill_codes(table.codes))
    n_rows, n_features = X.shape
    budget = CodeBudget.of(n_rows, X.dtype)
    codes = np.empty((n_features, n_rows), np.uint16)
    lows = np.zeros((n_features, budget.n_codes), budget.dtype)
    highs = np.zeros(lows.shape, lows.dtype) if budget.may_overflow else lows
    by_column = X.columns if isinstance(X, ColumnTable) else X.T
    group_size = max(GROUP_CELLS // n_rows, 1)
    for first in range(0, n_features, group_size):
        group = slice(first, first + group_size)
        columns = np.array(by_column[group], budget.dtype, order="C")
        if columns.dtype.kind == "f":
            _tidy_floats(columns, first)
        _code_columns(columns, budget, codes[group], lows[group], highs[group])
    return CodedTable(codes.T, lows, highs)


def _fill_codes(entries: SparseCodes) -> np.ndarray:
    steps = sparse.csc_array((entries.steps, entries.rows, entries.starts), entries.shape)
    codes: np.ndarray = steps.toarray(order="F")
    for column in np.flatnonzero(entries.bases):
        codes[:, column] += entries.bases[column]
    return codes


def _tidy_floats(columns: np.ndarray, first: int) -> None:
    """Refuse infinity, let it stand for NaN from here on, and turn -0.0 into 0.0."""
    if not np.isfinite(columns).all():
        infinite = np.isinf(columns).any(axis=1)
        if infinite.any():
            raise InfiniteValueError(first + int(infinite.argmax()))
        columns[np.isnan(columns)] = np.inf
    columns += 0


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
    gap_class = gaps.view(np.int64) >> GAP_SHIFT
    at_least = np.bincount(gap_class)[::-1].cumsum()
    return gap_class >= np.count_nonzero(at_least > most)


def _mass_edges(starts: np.ndarray, n_present: int, n_parts: int, mass_cap: int) -> np.ndarray:
    """Which gaps divide parts of equal mass, given each distinct value's first sorted row."""
    mass = np.minimum(np.diff(starts, append=n_present), mass_cap)
    ends = mass.cumsum()
    twice_middles = 2 * ends - mass
    scale = (n_parts << MASS_SHIFT) // (2 * int(ends[-1]))
    part = twice_middles * scale >> MASS_SHIFT
    return part[1:] != part[:-1]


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
