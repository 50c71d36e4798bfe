"""A sparse table and its forest, without the columns that no split reads."""

from dataclasses import replace
from typing import TypeVar

import numpy as np

from gpuforest._backends.sparse import SparseTable
from gpuforest._ensemble.base import BaseEnsemble
from gpuforest._ensemble.fitted import Model
from gpuforest._model.trees import Columns, Trees
from gpuforest._tables import Schema, name_infinite_column

Ensemble = TypeVar("Ensemble", bound=BaseEnsemble)


def used_columns(trees: Trees) -> np.ndarray:
    """In rising order. The first column always counts, so that a table has one."""
    return np.unique(np.concatenate([[0], trees.feature, trees.term_features.ravel()]))


def narrow_table(table: SparseTable, columns: np.ndarray, schema: Schema) -> SparseTable:
    """As in a prediction, infinity is refused in any column."""
    with name_infinite_column(schema.names):
        table.refuse_infinity()
    return SparseTable(table.matrix[:, columns].tocsr().sorted_indices())


def narrow_forest(forest: Ensemble, columns: np.ndarray) -> Ensemble:
    """It predicts from a table of just these columns, which are numbers as the trees read them."""
    model = Model(narrow_trees(forest.trees_, columns), None, forest._fitted.model.optional_device)
    return forest._copy(model=model, schema=Schema(None, len(columns)))


def narrow_trees(trees: Trees, columns: np.ndarray) -> Trees:
    """`columns` rise, and include the used ones."""
    starts, ranks = trees.columns.level_starts, trees.columns.level_ranks
    if starts is not None and ranks is not None:
        n_levels = np.diff(starts)
        ranks = ranks.compress(np.isin(np.arange(len(n_levels)), columns).repeat(n_levels), axis=1)
        starts = np.cumulative_sum(n_levels[columns], dtype=np.int32, include_initial=True)
        starts, ranks = (starts, ranks) if ranks.size else (None, None)
    centres, factors = trees.columns.centres, trees.columns.factors
    if centres is not None and factors is not None:
        centres, factors = centres[columns], factors[columns]
    return replace(
        trees,
        feature=columns.searchsorted(trees.feature).astype(np.int32),
        term_features=columns.searchsorted(trees.term_features).astype(np.int32),
        columns=Columns(starts, ranks, centres, factors),
    )
