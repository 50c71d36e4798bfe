"""Make room for large arrays, and fill them."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from gpuforest._backends.protocol import Backend, InfiniteValueError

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
