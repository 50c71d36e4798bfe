"""A table that several fits, or several processes, read and code only once."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gpuforest._backends.protocol import Backend, CodedTable
from gpuforest._model.trees import Array, Columns, Trees
from gpuforest._tables import Schema, read_training_table
from gpuforest._trees.oblique import standardize_table

# One table's codes, by the back end's name and by whether they are for oblique splits.
Codings = dict[tuple[str, bool], tuple[CodedTable, Columns]]


class SharedTable:
    """Stands for X in the `fit` of unfitted forests. It keeps only its latest reading."""

    def __init__(self, X: Any) -> None:
        self._X = X
        self._request: tuple[np.ndarray, np.ndarray] | None = None
        self._reading: tuple[Array, Schema, Codings]

    def read(self, categorical_features: Any, keep: Any) -> tuple[Array, Schema, Codings]:
        """What `read_training_table` returns, and the codes that fits have made of it."""
        request = np.asarray(categorical_features), np.asarray(keep)
        if self._request is None or not all(map(_is_same, request, self._request)):
            self._reading = *read_training_table(self._X, categorical_features, keep), {}
            self._request = request
        return self._reading


class Delegation(NamedTuple):
    """Stands for X in a `fit` whose trees are grown elsewhere."""

    X: Any
    grow: Callable[..., Trees]  # in place of `grow_forest`
    device: str  # for the rest of the fit


def code_once(
    backend: Backend, table: Array, columns: Columns, is_oblique: bool, codings: Codings | None
) -> tuple[CodedTable, Columns]:
    """`TrainingSet.table` and the trees' columns, which `codings` may hold already."""
    codings = {} if codings is None else codings
    if (kind := (backend.name, is_oblique)) not in codings:
        if is_oblique:
            codings[kind] = standardize_table(backend, table, columns)
        else:
            codings[kind] = backend.code_table(table), columns
    return codings[kind]


def _is_same(first: np.ndarray, second: np.ndarray) -> bool:
    """A mask is not the positions 0 and 1."""
    return first.dtype == second.dtype and np.array_equal(first, second)
