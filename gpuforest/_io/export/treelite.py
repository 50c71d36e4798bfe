"""An ensemble as a Treelite model, on the table that `encode` gives.

Treelite's builder takes a call for each node. So it makes trees of one leaf, whose arrays are
then replaced. The fields are those of Treelite's serialization format 4.
"""

from typing import Any, NamedTuple

import numpy as np
from treelite import Model
from treelite.model_builder import Metadata, ModelBuilder, PostProcessorFunc, TreeAnnotation

from gpuforest._core.constants import MISSING_CODE
from gpuforest._ensemble.base import BaseEnsemble
from gpuforest._io.export.limits import NO_LIMIT, encoded_limits
from gpuforest._model.leaves import LeafValues, leaf_table, pad_outputs, with_hard_votes
from gpuforest._model.traversal import NO_SPLIT, splits_by_depth
from gpuforest._model.trees import Trees, take_trees
from gpuforest._tables.sources import column_label

MAX_LISTED = 2**30  # levels in the lists of all splits, at 4 bytes each
_NUMERICAL, _CATEGORICAL = 1, 2  # a leaf's type is 0
_LESS_OR_EQUAL = 3


class Sides(NamedTuple):
    """The categorical splits of one tree. Each lists a run of the tree's levels."""

    levels: np.ndarray  # each column's, by rank, and the columns end to end
    splits: np.ndarray
    lists_right: np.ndarray  # whether each split's run is of the levels that go right
    run_of: np.ndarray  # each split's run; splits share equal ones
    starts: np.ndarray  # of the runs, in `levels`
    sizes: np.ndarray


def to_treelite(model: BaseEnsemble) -> Model:
    trees, schema = model.trees_, model._fitted.schema
    trees = with_hard_votes(trees) if model._hard_votes() else trees
    limits = np.split(encoded_limits(trees, schema), trees.split_starts[1:-1])
    all_sides: list[Sides | None] = [None] * len(trees)
    if trees.columns.level_starts is not None:
        n_listed = 0
        for number in range(len(trees)):
            all_sides[number] = sides = _find_sides(take_trees(trees, number), limits[number])
            if (n_listed := n_listed + sides.sizes.sum()) > MAX_LISTED:
                widest = int(np.diff(trees.columns.level_starts).argmax())
                raise ValueError(
                    "Treelite lists the levels on one side of each split, and this model would "
                    f"pass the limit of {MAX_LISTED:,} in all. Use to_onnx(), or group the levels "
                    f"of column {column_label(schema.names, widest)} and fit again."
                )

    factor = model._softmax_factor()
    exported = _blank_model(trees, schema.n_features, is_softmax=factor is not None)
    for number, own_sides in enumerate(all_sides):
        tree = take_trees(trees, number)
        nodes = _number_nodes(tree)
        fields = _splits(tree, nodes, limits[number], own_sides)
        fields |= _leaves(tree, nodes, 1.0 if factor is None else factor)
        accessor = exported.get_tree_accessor(number)
        for name, values in fields.items():
            accessor.set_field(name, values)
    return exported


def _blank_model(trees: Trees, n_features: int, is_softmax: bool) -> Model:
    n_trees, n_outputs, n_classes = len(trees), trees.n_outputs, max(trees.class_counts, default=1)
    has_classes = n_classes > 1  # Treelite has no classifier of one class
    identity = "identity_multiclass" if has_classes else "identity"
    builder = ModelBuilder(
        threshold_type="float64",
        leaf_output_type="float64",
        metadata=Metadata(
            num_feature=int(n_features),
            task_type="kMultiClf" if has_classes else "kRegressor",
            average_tree_output=True,
            num_target=n_outputs,
            num_class=np.diff(trees.output_starts).tolist(),
            leaf_vector_shape=(n_outputs, n_classes),
        ),
        tree_annotation=TreeAnnotation(
            n_trees, [-1 if n_outputs > 1 else 0] * n_trees, [-1 if has_classes else 0] * n_trees
        ),
        postprocessor=PostProcessorFunc("softmax" if is_softmax and has_classes else identity),
        base_scores=[0.0] * (n_outputs * n_classes),
    )
    for _ in range(n_trees):
        builder.start_tree()
        builder.start_node(0)
        builder.leaf([0.0] * (n_outputs * n_classes) if trees.width > 1 else 0.0)
        builder.end_node()
        builder.end_tree()
    return builder.commit()


def _number_nodes(tree: Trees) -> np.ndarray:
    """Treelite's number for leaf 0, split 0, leaf 1 and so on. Its root is 0."""
    nodes = np.arange(2 * len(tree.feature) + 1)
    root = max(2 * tree.root[0] + 1, 0)
    nodes[[0, root]] = root, 0
    return nodes


def _spread(values: Any, at: np.ndarray, n_nodes: int, dtype: type, other: int = 0) -> np.ndarray:
    field: np.ndarray = np.full(n_nodes, other, dtype)
    field[at] = values
    return field


def _splits(
    tree: Trees, nodes: np.ndarray, limits: np.ndarray, sides: Sides | None
) -> dict[str, np.ndarray]:
    n, splits, links = len(nodes), nodes[1::2], tree.children
    left, right = nodes[np.where(links < 0, 2 * ~links, 2 * links + 1)].T
    fields = {
        "num_nodes": np.array([n], np.int32),
        "node_type": _spread(_NUMERICAL, splits, n, np.int8),
        "cleft": _spread(left, splits, n, np.int32, -1),
        "cright": _spread(right, splits, n, np.int32, -1),
        "split_index": _spread(tree.feature, splits, n, np.int32, -1),
        "default_left": _spread(tree.missing_left, splits, n, np.uint8),
        "threshold": _spread(limits, splits, n, np.float64),
        "cmp": _spread(_LESS_OR_EQUAL, splits, n, np.int8),
        "category_list_right_child": np.zeros(n, np.uint8),
        "category_list_begin": np.zeros(n, np.uint64),
        "category_list_end": np.zeros(n, np.uint64),
    }
    if sides is None or not len(sides.splits):
        return fields

    # Where all levels go one way, a threshold divides them from missing values.
    at, is_empty = splits[sides.splits], sides.sizes[sides.run_of] == 0
    fields["threshold"][at] = np.where(sides.lists_right, NO_LIMIT, -1) * is_empty
    at, run_of = at[~is_empty], sides.run_of[~is_empty]
    ends = sides.sizes.cumsum()
    runs = np.arange(len(ends)).repeat(sides.sizes)
    listed = sides.levels[np.arange(ends[-1]) + (sides.starts + sides.sizes - ends)[runs]]
    # Treelite's compiler takes the last of a list for the greatest.
    fields["category_list"] = (np.sort(runs << 16 | listed) & 0xFFFF).astype(np.uint32)
    fields["has_categorical_split"] = np.array([len(at) > 0], np.uint8)
    fields["node_type"][at], fields["cmp"][at] = _CATEGORICAL, 0
    fields["category_list_right_child"][at] = sides.lists_right[~is_empty]
    fields["category_list_begin"][at] = (ends - sides.sizes)[run_of]
    fields["category_list_end"][at] = ends[run_of]
    return fields


def _leaves(tree: Trees, nodes: np.ndarray, factor: float) -> dict[str, np.ndarray]:
    n, leaves = len(nodes), nodes[::2]
    if tree.width == 1:
        means = 1 if tree.class_counts else leaf_table(tree)[:, 0]
        nothing = np.zeros(n, np.uint64)
        fields = {"leaf_vector_begin": nothing, "leaf_vector_end": nothing}
        return fields | {"leaf_value": _spread(means, leaves, n, np.float64)}
    if tree.n_classes:  # pure leaves share their vectors, so many classes take no room
        flat, size = LeafValues(tree).flat, tree.width
        begins = LeafValues.index(tree, 0, np.arange(len(leaves)))
    else:
        flat = pad_outputs(leaf_table(tree), tree.output_starts).ravel()
        begins = np.arange(0, len(flat), size := len(flat) // len(leaves))
    return {
        "leaf_value": np.zeros(n),
        "leaf_vector": flat * factor,
        "leaf_vector_begin": _spread(begins, leaves, n, np.uint64),
        "leaf_vector_end": _spread(begins + size, leaves, n, np.uint64),
    }


def _find_sides(tree: Trees, limits: np.ndarray) -> Sides:
    """Of the levels that can reach a split, those on its shorter side.

    Levels that the tree never saw go with missing values. If there are any, the other side is
    listed, so that they need not be.
    """
    starts, ranks = tree.columns.level_starts, tree.columns.level_ranks
    assert starts is not None and ranks is not None
    n_levels = np.diff(starts)
    keys = np.arange(len(n_levels)).repeat(n_levels) << 16 | ranks[0]
    order = keys.argsort(kind="stable")
    keys, levels = keys[order], (order - starts[:-1].repeat(n_levels)).astype(np.uint16)

    (splits,) = n_levels[tree.feature].nonzero()
    columns = tree.feature[splits].astype(np.int64)
    cuts = np.zeros(len(limits), np.int64)  # the first place in `levels` that goes right
    last_ranks = np.floor(limits[splits].clip(-1, MISSING_CODE - 1)).astype(np.int64)
    cuts[splits] = keys.searchsorted((columns << 16) + last_ranks, "right")

    parents = np.full(len(limits), NO_SPLIT)
    for found, above in splits_by_depth(tree):
        parents[found] = above
    lows, highs = starts[columns].astype(np.int64), keys.searchsorted(columns << 16 | MISSING_CODE)
    lacks_levels = highs < starts[columns + 1]
    climbing, ancestors = np.arange(len(splits)), splits
    while len(climbing):
        ancestors = parents[ancestors]
        climbing, ancestors = climbing[ancestors != NO_SPLIT], ancestors[ancestors != NO_SPLIT]
        (same,) = (tree.feature[ancestors] == columns[climbing]).nonzero()
        below, above = climbing[same], ancestors[same]
        is_right = splits[below] > above  # splits are numbered from left to right
        lows[below] = np.maximum(lows[below], cuts[above] * is_right)
        highs[below] = np.where(is_right, highs[below], np.minimum(highs[below], cuts[above]))

    highs = np.maximum(highs, lows)
    middles = cuts[splits].clip(lows, highs)
    is_shorter = highs - middles < middles - lows
    lists_right = np.where(lacks_levels, tree.missing_left[splits] > 0, is_shorter)
    firsts, stops = np.where(lists_right, [middles, highs], [lows, middles])
    runs, run_of = np.unique(firsts << 32 | stops - firsts, return_inverse=True)
    return Sides(levels, splits, lists_right, run_of, runs >> 32, runs & 0xFFFFFFFF)
