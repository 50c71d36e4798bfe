"""What each split knows of the path to it. The twin of `kernels/shap/paths.cu`."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from gpuforest._core.constants import MISSING_CODE
from gpuforest._core.floats import round_down
from gpuforest._model.traversal import splits_by_depth, tree_of_splits
from gpuforest._model.trees import Columns, Trees

STRAYED = 2  # the other two cases are the sides 0 and 1
NO_EDGE = -1


@dataclass(frozen=True, eq=False)
class Paths:
    """The splits of some trees, depth by depth. Edges 2i and 2i + 1 lead out of split i."""

    columns: Columns
    depths: list[slice]
    tree: np.ndarray
    feature: np.ndarray
    limit: np.ndarray  # a greater value takes the second child
    all_second: np.ndarray  # bool; the rows' dtype has no such limit
    missing_second: np.ndarray  # bool
    children: np.ndarray  # (n_splits, 2) a split, or ~(a leaf of these trees)
    parent: np.ndarray  # the edge that leads here
    # The splits whose paths have met their column once before, twice, and so on. With them come
    # the path's last split on that column, and the uint8 side that it took there.
    repeats: list[tuple[np.ndarray, np.ndarray, np.ndarray]]
    shares: np.ndarray  # (n_splits, 2) of the split's training weight
    cover: np.ndarray  # z
    n_columns: int  # the most distinct ones on a path

    def __len__(self) -> int:
        return len(self.feature)


def trace_paths(trees: Trees, dtype: np.dtype) -> Paths:
    """Some of the trees must have a split."""
    by_depth = [splits for splits, _ in splits_by_depth(trees)]
    depths = [slice(*ends) for ends in pairwise(np.cumsum([0, *map(len, by_depth)]).tolist())]
    order = np.concatenate(by_depth)
    tree, feature = tree_of_splits(trees).take(order), trees.feature.take(order)
    links = trees.children.take(order, axis=0)
    children = links - trees.leaf_starts.take(tree)[:, None]
    # In this order, the splits below the roots follow one another as the edges into them do.
    inner_edges = np.flatnonzero(links >= 0)
    n_roots = len(order) - len(inner_edges)
    children.ravel()[inner_edges] = np.arange(n_roots, len(order))
    parent = np.concatenate([np.full(n_roots, NO_EDGE), inner_edges])

    weights = np.concatenate([np.empty(len(order)), trees.leaf_weight[::-1]])  # by split or ~leaf
    for depth in reversed(depths):
        weights[depth] = weights.take(children[depth, 0]) + weights.take(children[depth, 1])
    totals = weights[: len(order), None]
    shares = np.divide(
        weights.take(children), totals, out=np.full(children.shape, 0.5), where=totals > 0
    )

    previous = _previous_edges(parent, feature)
    is_known = previous == NO_EDGE
    n_columns = is_known.astype(np.int32)
    for depth in depths[1:]:
        n_columns[depth] += n_columns.take(parent[depth] >> 1)
    cover, repeats, waiting = np.ones(len(order)), [], np.flatnonzero(~is_known)
    while len(waiting):
        is_next = is_known.take(previous.take(waiting) >> 1)
        splits, waiting = waiting.compress(is_next), waiting.compress(~is_next)
        edges = previous.take(splits)
        cover[splits], is_known[splits] = cover.take(edges >> 1) * shares.take(edges), True
        repeats.append((splits, edges >> 1, (edges & 1).astype(np.uint8)[:, None]))

    limit, all_second = round_down(
        trees.threshold.take(order), trees.threshold_rest.take(order), dtype
    )
    return Paths(
        trees.columns, depths, tree, feature, limit, all_second, trees.missing_left[order] == 0,
        children, parent, repeats, shares, cover, int(n_columns.max()),
    )  # fmt: skip


def _previous_edges(parent: np.ndarray, feature: np.ndarray) -> np.ndarray:
    """All splits climb together, each until it meets its own column or passes its root."""
    previous = np.full(len(parent), NO_EDGE)
    splits = np.flatnonzero(parent != NO_EDGE)
    edges, wanted = parent.take(splits), feature.take(splits)
    while len(splits):
        above = edges >> 1
        met = feature.take(above) == wanted
        found = np.flatnonzero(met)
        previous[splits.take(found)] = edges.take(found)
        edges = parent.take(above)
        rest = np.flatnonzero(~met & (edges != NO_EDGE))
        splits, edges, wanted = splits.take(rest), edges.take(rest), wanted.take(rest)
    return previous


def find_cases(paths: Paths, columns: np.ndarray) -> np.ndarray:
    """uint8 (n_splits, n_rows), from a table that lies column by column."""
    values, ranking = columns.take(paths.feature, axis=0), paths.columns
    if ranking.level_starts is not None and ranking.level_ranks is not None:
        n_levels = np.diff(ranking.level_starts).take(paths.feature)
        ranked = np.flatnonzero(n_levels)
        levels = values[ranked]
        is_level = (levels > -1) & (levels < n_levels[ranked, None])
        firsts = paths.tree * ranking.level_ranks.shape[1] + ranking.level_starts[paths.feature]
        places = firsts[ranked, None] + np.where(is_level, levels, 0).astype(np.intp)
        ranks = ranking.level_ranks.take(places)
        values[ranked] = np.where(is_level & (ranks != MISSING_CODE), ranks, np.nan)
    takes_second = (values > paths.limit[:, None]) | paths.all_second[:, None]
    takes_second |= np.isnan(values) & paths.missing_second[:, None]

    cases = takes_second.view(np.uint8)
    for splits, earlier, sides in paths.repeats:
        strayed = cases.take(earlier, axis=0) != sides
        cases[splits] = np.maximum(cases.take(splits, axis=0), strayed * np.uint8(STRAYED))
    return cases
