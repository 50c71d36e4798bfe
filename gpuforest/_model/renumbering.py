"""The same trees on the host, for a forest that knows more levels, classes or finer units."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gpuforest._core.constants import MISSING_CODE
from gpuforest._model.trees import Trees


def renumber_levels(
    trees: Trees, level_starts: np.ndarray | None, sources: dict[int, np.ndarray]
) -> Trees:
    """`sources[j]` has the trees' own number for each level of column j, or -1 if they have none.

    Such a level gets the rank MISSING_CODE, so it still goes where missing values go. In a column
    that the trees read as plain numbers, a level's number becomes its rank.
    """
    if level_starts is None:
        return trees
    ranks = np.full((len(trees), level_starts[-1]), MISSING_CODE, np.uint16)
    own_starts, own_ranks = trees.columns.level_starts, trees.columns.level_ranks
    for column, numbers in sources.items():
        (known,) = (numbers >= 0).nonzero()
        found = numbers[known]
        if own_starts is not None and own_ranks is not None:
            own = own_ranks[:, own_starts[column] : own_starts[column + 1]]
            found = own[:, found] if own.size else found
        ranks[:, level_starts[column] + known] = found
    columns = replace(trees.columns, level_starts=level_starts, level_ranks=ranks)
    return replace(trees, columns=columns)


def rescale_thresholds(trees: Trees, factors: np.ndarray) -> Trees:
    """For a table whose column j is multiplied by `factors[j]`. The splits are axis-aligned."""
    if (factors == 1).all():
        return trees
    by_split = factors[trees.feature]
    rests = (trees.threshold_rest * by_split).astype(np.float32)
    return replace(trees, threshold=trees.threshold * by_split, threshold_rest=rests)


def renumber_classes(trees: Trees, places: Sequence[np.ndarray], counts: Sequence[int]) -> Trees:
    """Output o now has `counts[o]` classes, and the trees' own lie at the rising `places[o]`."""
    if trees.class_counts == tuple(counts):
        return trees
    starts = np.cumulative_sum(counts, include_initial=True)
    columns = np.concatenate([start + own for start, own in zip(starts, places, strict=False)])
    own_shares = trees.shares if trees.n_classes else trees.leaf_mean
    shares = np.zeros((len(own_shares), starts[-1]))
    shares[:, columns] = own_shares
    if not trees.n_classes:
        return replace(trees, leaf_mean=shares, output_classes=tuple(counts))
    leaf_class = trees.leaf_class.copy()
    leaf_class[leaf_class >= 0] = columns[leaf_class[leaf_class >= 0]]
    return replace(trees, leaf_class=leaf_class, shares=shares)
