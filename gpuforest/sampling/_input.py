"""A sampler's X: as it came, and as the table of numbers in which neighbours are found."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gpuforest._backends import get_backend
from gpuforest._backends.device import follow_data
from gpuforest._backends.protocol import Backend
from gpuforest._backends.sparse import SparseTable
from gpuforest._model.trees import Array
from gpuforest._tables import device_of, move_to, read_training_table
from gpuforest._tables.categories import Levels
from gpuforest._tables.numeric import refuse_sparse
from gpuforest._tables.scales import Scale
from gpuforest._tables.sources import Source, chosen_columns, open_table


@dataclass(frozen=True, eq=False)
class Input:
    X: Any
    source: Source
    backend: Backend
    table: Array | None = None  # as in Problem; None if rows are only copied
    is_categorical: np.ndarray | None = None
    scales: dict[int, Scale] = field(default_factory=dict)  # every column of times has one
    n_dropped: dict[int, int] = field(default_factory=dict)  # as in Problem


def read_for_copies(X: Any) -> Input:
    return Input(X, open_table(X), get_backend("cpu"))


def read_for_interpolation(X: Any, categorical_features: Any, device: str) -> Input:
    """A block of numbers is its own table, in which any number can name a level."""
    source = open_table(X)
    refuse_sparse(source)
    table, n_features = source.block, source.shape[1]
    backend = get_backend(follow_data(device, device_of(table)))
    scales, n_dropped = {}, {}
    if table is None:
        table, schema = read_training_table(X, categorical_features)
        table = table.matrix.toarray() if isinstance(table, SparseTable) else table
        n_dropped = {j: e.n_dropped for j, e in schema.encodings.items() if isinstance(e, Levels)}
        chosen = set(n_dropped)
        scales = {j: found for j, found in schema.encodings.items() if isinstance(found, Scale)}
    else:
        chosen = chosen_columns(categorical_features, source.names, n_features) or set()
        table = move_to(backend, table) if device_of(table) else table
    is_categorical = np.isin(np.arange(n_features), list(chosen)) if chosen else None
    return Input(X, source, backend, table, is_categorical, scales, n_dropped)
