"""Recognise a fit's data again, without keeping any of it.

Model files hold these digests, so their definition (docs/internals/specification.md) is final.
"""

import hashlib
from dataclasses import dataclass

import numpy as np

from gpuforest._backends import get_backend
from gpuforest._backends.sparse import SparseTable
from gpuforest._core.by_column import HostTable
from gpuforest._model.trees import Array
from gpuforest._tables import device_of

SAMPLED_CELLS = 2**14
FEWEST_SAMPLED_ROWS = 8


@dataclass(frozen=True)
class Checksum:
    """Digests of evenly spaced rows, by value: the container, dtype and device do not matter."""

    table: bytes
    targets: bytes  # covers the table too, so that a few labels cannot be found by trying

    @classmethod
    def of(cls, table: Array, targets: np.ndarray | None, keep: np.ndarray | None) -> "Checksum":
        """`table` and `targets` hold only the rows that `keep` marks."""
        digest = hashlib.sha256(repr(tuple(map(int, table.shape))).encode())
        if keep is not None:
            digest.update(np.packbits(keep).data)
        n_sampled = max(SAMPLED_CELLS // table.shape[1], FEWEST_SAMPLED_ROWS)
        digest.update(_canonical(sample_rows(table, n_sampled)))
        of_table = digest.digest()
        if targets is not None:
            rows = _spaced(len(targets), SAMPLED_CELLS // 2)
            for some in np.array_split(rows, targets[:1].size // 8 + 1):  # to copy little at once
                digest.update(_canonical(targets[some]))
        return cls(of_table, digest.digest())


def _spaced(n_rows: int, most: int) -> np.ndarray:
    """From the first row to the last."""
    count = min(n_rows, most)
    return np.arange(count) * (n_rows - 1) // max(count - 1, 1)


def sample_rows(table: Array, most: int) -> np.ndarray:
    """Evenly spaced rows of any table, dense and on the host."""
    rows = _spaced(table.shape[0], most)
    if isinstance(table, SparseTable):
        return np.asarray(table.matrix[rows].toarray())
    if isinstance(table, HostTable):
        return np.asarray(table[rows])
    backend = get_backend(device_of(table) or "cpu")
    with backend.activate():
        return backend.to_host(backend.take(table, backend.asarray(rows)))


def _canonical(values: np.ndarray) -> memoryview:
    """One bit pattern for zero, and one for NaN."""
    with np.errstate(invalid="ignore"):  # a signalling NaN
        floats = values.astype("<f8", order="C")
        floats += 0.0
    floats[np.isnan(floats)] = np.nan
    return floats.data
