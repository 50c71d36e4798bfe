"""What a fit learns about its table, so that later tables are read in the same way."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuforest._backends import get_backend
from gpuforest._tables.dlpack import device_of
from gpuforest._tables.features import column_names, read_table
from gpuforest._trees.nodes import Array


@dataclass(frozen=True, eq=False)
class Schema:
    names: np.ndarray | None  # object (n_features,), if the columns had strings for names
    n_features: int
    level_starts: np.ndarray | None = None  # as in TrainingSet
    time_dtype: np.dtype | None = None

    def read(self, X: Any, model_name: str = "gpuforest") -> Array:
        """`X` as a table for the fitted trees. Columns go by position: check their names first."""
        rows, time_dtype = read_table(X, self.time_dtype)
        if rows.shape[1] != self.n_features:
            raise ValueError(
                f"X has {rows.shape[1]} features, but {model_name} is expecting "
                f"{self.n_features} features as input."
            )
        given, fitted = str(time_dtype or "numbers"), str(self.time_dtype or "numbers")
        if given != fitted:
            raise ValueError(f"X holds {given}, but the forest was fitted on {fitted}.")
        return rows

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Schema) and repr(self) == repr(other)


def read_training_table(
    X: Any, categorical_features: Any = "from_dtype", keep: np.ndarray | None = None
) -> tuple[Array, Schema]:
    """The rows of `X` that the boolean mask `keep` marks, and no others, as a back end's table.

    ValueError unless the mask has one entry per row. The table has `shape` and `dtype`.
    """
    rows, time_dtype = read_table(X)
    if keep is not None:
        if len(keep) != len(rows):
            raise ValueError(
                f"X and y have inconsistent numbers of samples: {len(rows)} and {len(keep)}."
            )
        backend = get_backend(device_of(rows) or "cpu")
        with backend.activate():
            rows = backend.take(rows, backend.asarray(np.flatnonzero(keep)))
    return rows, Schema(column_names(X), rows.shape[1], None, time_dtype)


def dense_chunks(table: Array) -> Iterator[Array]:
    """The rows of a table in dense pieces; a dense table in one."""
    yield table
