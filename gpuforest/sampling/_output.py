"""Carry out a plan, in the containers that the input came in."""

import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from gpuforest._backends import get_backend
from gpuforest._backends.moments import finite_ranges
from gpuforest._backends.protocol import Backend, InfiniteValueError
from gpuforest._backends.sparse import SparseTable
from gpuforest._model.trees import Array
from gpuforest._tables import as_labels, device_of, to_device
from gpuforest._tables.frames import Frame, as_frame
from gpuforest.sampling._columns import Interpolator, interpolate_array, interpolate_frame
from gpuforest.sampling._input import Input
from gpuforest.sampling._plan import Plan, Problem, new_rows

PLAN_BYTES = 40  # per new row: its hashes, its two parents and its label
CELL_BYTES = 8  # of a table whose columns differ

COPY_BYTES = 2**22  # per task; a copy is still in cache when it is checked
MAX_COPY_THREADS = 8  # they share out the page faults of a fresh array


def check_output(given: Input, n_rows: int) -> None:
    """Is there room for this many rows? All but a host block's new rows are held twice."""
    block, (n_given, n_features) = given.source.block, given.source.shape
    n_new = max(n_rows - n_given, 0)
    if isinstance(block, SparseTable):
        n_bytes = n_rows * 2 * CELL_BYTES * block.n_entries // n_given
    else:
        n_held = n_rows if isinstance(block, np.ndarray) else n_rows + n_new
        n_bytes = n_held * n_features * (CELL_BYTES if block is None else block.dtype.itemsize)
    backend = get_backend(device_of(block if given.table is None else given.table) or "cpu")
    with backend.activate():
        check_room(backend, n_bytes + n_new * PLAN_BYTES, f"{n_rows:,} resampled rows")


def carry_out(given: Input, problem: Problem, plan: Plan) -> Any:
    if keys := given.source.keys:  # dicts
        cells = np.array([list(map(row.get, keys)) for row in given.X], object)
        listed = replace(given, X=cells, source=replace(given.source, keys=()))
        return [dict(zip(keys, row, strict=True)) for row in carry_out(listed, problem, plan)]
    X, block, frame = given.X, given.source.block, _open_frame(given.X)
    if given.table is None:
        rows = plan.sources(problem)
        if frame is not None:
            return _frame_like(X, _index_rows(frame[rows], plan))
        if isinstance(block, SparseTable):
            return X.tocsr()[rows].asformat(X.format)
        return _take(_as_array(X) if block is None or np.ma.isMaskedArray(X) else block, rows)
    if block is not None and frame is None:
        return to_device(_extend_block(problem, plan), device_of(block))
    if block is not None and frame is not None and frame.implementation.is_pandas():
        native, rows = frame.to_native(), _extend_block(problem, plan)
        return _frame_like(X, type(native)(rows, columns=native.columns, copy=False))
    finite_ranges(get_backend("cpu"), [given.table])
    interpolator = Interpolator(given, plan)
    if frame is None:
        return interpolate_array(_as_array(X), interpolator)
    return _frame_like(X, interpolate_frame(frame, interpolator))


def take_labels(y: Any, plan: Plan, resampled: Any) -> Any:
    """The labels of a plan's rows, in the container of `y`, and with any index of `resampled`."""
    examples = np.array([synthetic.members[0] for synthetic in plan.synthetic_rows], np.int64)
    copied = examples.repeat([len(synthetic) for synthetic in plan.synthetic_rows])
    labels = nw.from_native(y, eager_only=True, allow_series=True, pass_through=True)
    if isinstance(labels, nw.Series | nw.DataFrame):
        kept = np.arange(len(labels)) if plan.kept is None else plan.kept
        taken = _index_rows(labels[np.concatenate([kept, copied])], plan)
        if nw.dependencies.is_pandas_dataframe(resampled) and labels.implementation.is_pandas():
            return taken.set_axis(resampled.index)
        return taken
    labels = as_labels(y).reshape(-1)
    backend = get_backend(device_of(labels) or "cpu")
    with backend.activate():
        kept = labels if plan.kept is None else _take(labels, plan.kept)
        return backend.concatenate([kept, _take(labels, copied)])


def _index_rows(rows: Any, plan: Plan) -> Any:
    """A native frame or series. Its index is fresh, unless the plan only drops rows."""
    return (nw.maybe_reset_index(rows) if plan.kept is None else rows).to_native()


def _extend_block(problem: Problem, plan: Plan) -> Array:
    """A table of numbers and its new rows, where the table lies."""
    table, backend = problem.table, problem.backend
    if not isinstance(table, np.ndarray):
        finite_ranges(backend, [table])
        return backend.concatenate(
            [table, *(new_rows(problem, synthetic) for synthetic in plan.synthetic_rows)]
        )
    start = len(table)
    out = np.empty((start + plan.n_new, table.shape[1]), table.dtype)
    copy_finite_rows(table, out[:start])
    for synthetic in plan.synthetic_rows:
        new_rows(problem, synthetic, out[start : start + len(synthetic)])
        start += len(synthetic)
    return out


def _take(array: Array, rows: np.ndarray) -> Array:
    backend = get_backend(device_of(array) or "cpu")
    with backend.activate():
        return backend.take(array, backend.asarray(rows))


def _as_array(X: Any) -> np.ndarray:
    """A host table that is no frame. The cells of lists stay the objects that they are."""
    return np.asanyarray(X, object if isinstance(X, list | tuple) else None)


def _open_frame(X: Any) -> Frame | None:
    """As `as_frame`, but without Arrow's views of text, from which Arrow cannot take rows."""
    frame = as_frame(X)
    if frame is None or not frame.implementation.is_pyarrow():
        return frame
    arrow, table = nw.get_native_namespace(frame), frame.to_native()
    plain = {"string_view": arrow.large_string(), "binary_view": arrow.large_binary()}
    fields = [field.with_type(plain.get(str(field.type), field.type)) for field in table.schema]
    return as_frame(table.cast(arrow.schema(fields)))


def _frame_like(X: Any, native: Any) -> Any:
    """Undo `_open_frame`, which reads a record batch as a table and other libraries' as pandas."""
    if type(X).__name__ == "RecordBatch":
        columns = native.cast(X.schema).columns
        return X.from_arrays([column.combine_chunks() for column in columns], schema=X.schema)
    if nw.dependencies.is_pyarrow_table(X):
        return native.cast(X.schema)
    return native if isinstance(native, type(X)) else type(X)(native)


def check_room(backend: Backend, n_bytes: int, what: str) -> None:
    """Refuse early, since a system may grant memory and then kill the process that uses it."""
    if n_bytes > (free := backend.free_bytes()):
        raise MemoryError(
            f"The {what} would take {n_bytes:,} bytes, but {backend.name} has at most {free:,}. "
            "Ask for fewer."
        )


def copy_finite_rows(rows: np.ndarray, out: np.ndarray) -> None:
    """Copy host rows; InfiniteValueError if one holds infinity."""
    chunk_rows = max(COPY_BYTES // out[0].nbytes, 1)

    def copy(start: int) -> int:
        """Returns the first column with infinity, or the number of columns."""
        chunk = out[start : start + chunk_rows]
        chunk[:] = rows[start : start + chunk_rows]
        is_infinite = np.isinf(chunk)
        return int(is_infinite.any(axis=0).argmax() if is_infinite.any() else out.shape[1])

    if len(rows) <= chunk_rows:
        column = copy(0)
    else:
        with ThreadPoolExecutor(min(os.cpu_count() or 1, MAX_COPY_THREADS)) as pool:
            column = min(pool.map(copy, range(0, len(rows), chunk_rows)))
    if column < out.shape[1]:
        raise InfiniteValueError(column)
