"""Grow trees on rows that lack some of the schema's levels, as a later batch or a shard may."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from gpuforest._backends.protocol import Backend
from gpuforest._fit.dataset import Dataset
from gpuforest._fit.tree_inputs import FitSettings
from gpuforest._model.renumbering import renumber_levels
from gpuforest._model.trees import Columns, Trees


def grow_on_held_levels(
    grow: Callable[..., Trees],
    backend: Backend,
    data: Dataset,
    settings: FitSettings,
    keys: np.ndarray,
    on_batch: Callable[[int], object],
) -> Trees:
    """What `grow` gives. To axis-aligned trees, a level that no row holds is a missing value.

    Codes number only the values that occur, so the trees rank just those. A threshold lies between
    the values of two codes, so rank r is then stored as the r-th level number that occurs.
    """
    held, level_starts = data.held_levels, data.columns.level_starts
    if held is None or level_starts is None or settings.growth.n_terms > 1:  # those read no codes
        return grow(backend, data, settings, keys, on_batch)
    held_before = np.cumulative_sum(held, dtype=np.int32, include_initial=True)
    own_starts = held_before[level_starts]
    fewer = replace(data, columns=Columns(own_starts if held.any() else None))
    trees = grow(backend, fewer, settings, keys, on_batch)

    sources, ranks = {}, np.array(trees.columns.level_ranks)
    for column in np.flatnonzero(np.diff(own_starts)).tolist():
        is_held = held[level_starts[column] : level_starts[column + 1]]
        own = ranks[:, own_starts[column] : own_starts[column + 1]]
        own[:] = np.flatnonzero(is_held)[own]
        sources[column] = np.where(is_held, is_held.cumsum() - 1, -1)
    trees = replace(trees, columns=replace(trees.columns, level_ranks=ranks))
    return renumber_levels(trees, level_starts, sources)
