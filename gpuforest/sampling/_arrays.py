"""Read a sampler's input, and put its output in the containers that the input came in."""

import os
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from gpuforest._backends import get_backend
from gpuforest._backends.protocol import Backend, InfiniteValueError
from gpuforest._tables import as_labels, device_of
from gpuforest._trees.nodes import Array

COPY_BYTES = 2**22  # per task; a copy is still in cache when it is checked
MAX_COPY_THREADS = 8  # they share out the page faults of a fresh array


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


def table_like(X: Any, rows: Array) -> Any:
    """`rows`, which begin with those of `X`, as a frame like `X` if that is one."""
    frame = nw.from_native(X, eager_only=True, pass_through=True)
    if not isinstance(frame, nw.DataFrame):
        return rows
    columns = {
        name: np.rint(values) if _needs_rounding(values, dtype) else values
        for (name, dtype), values in zip(frame.schema.items(), rows[len(frame) :].T, strict=True)
    }
    added = nw.from_dict(columns, backend=frame.implementation)
    if frame.implementation.is_pandas_like():
        # Narwhals' dtypes do not tell int64 from Int64.
        added = nw.from_native(added.to_native().astype(dict(X.dtypes.items())))
    else:
        added = added.select(
            (new.fill_nan(None) if old.null_count() else new).cast(old.dtype)
            for old, new in zip(frame.iter_columns(), added.iter_columns(), strict=True)
        )
    return nw.maybe_reset_index(nw.concat([frame, added])).to_native()


def extend_labels(y: Any, examples: np.ndarray, counts: np.ndarray) -> Any:
    """`y` followed by `counts[i]` copies of `y[examples[i]]`, in the container of `y`."""
    copied = np.repeat(examples, counts)
    labels = nw.from_native(y, eager_only=True, allow_series=True, pass_through=True)
    if isinstance(labels, nw.Series | nw.DataFrame):
        rows = np.concatenate([np.arange(len(labels)), copied])
        return nw.maybe_reset_index(labels[rows]).to_native()
    labels = as_labels(y).reshape(-1)
    backend = get_backend(device_of(labels) or "cpu")
    with backend.activate():
        return backend.concatenate([labels, backend.take(labels, backend.asarray(copied))])


def _needs_rounding(values: np.ndarray, dtype: Any) -> bool:
    """Whether a column of whole numbers was blended as floats, beside other columns."""
    return bool(values.dtype.kind == "f" and (dtype.is_integer() or dtype == nw.Boolean))
