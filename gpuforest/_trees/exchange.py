"""Trees on the host, to and from scikit-learn's. No other module touches its private `Tree`."""

from typing import Any

import numpy as np
from scipy.special import entr
from sklearn.tree._tree import NODE_DTYPE, TREE_LEAF, TREE_UNDEFINED, Tree

from gpuforest._backends.cpu.leaves.thresholds import before_rounding
from gpuforest._backends.cpu.predict.nodes import round_down
from gpuforest._model.traversal import levels
from gpuforest._model.trees import Trees

_KNOWS_CATEGORIES = "split_kind" in NODE_DTYPE.names  # from scikit-learn 1.10 on
_SPLIT_LEAF, _NOT_CATEGORICAL = -1, -1  # a numeric split's kind is 0


def export_tree(tree: Trees, n_features: int, is_entropy: bool, hard_votes: bool) -> Tree:
    """One tree whose splits each compare one plain column."""
    split_levels = [splits for splits, _ in levels(tree)]
    of_split, of_child = _number_depth_first(tree, split_levels)
    is_leaf = tree.children < 0
    of_leaf = np.zeros(len(tree.leaf_rows), np.intp)
    of_leaf[~tree.children[is_leaf]] = of_child[is_leaf]

    nodes = np.zeros(len(of_split) + len(of_leaf), NODE_DTYPE)
    nodes["left_child"] = nodes["right_child"] = TREE_LEAF
    nodes["feature"] = nodes["threshold"] = TREE_UNDEFINED
    nodes["left_child"][of_split], nodes["right_child"][of_split] = of_child.T
    nodes["feature"][of_split] = tree.feature
    limits, _ = round_down(tree.threshold, tree.threshold_rest, np.dtype(np.float64))
    nodes["threshold"][of_split] = np.where(tree.threshold == np.inf, np.inf, limits)
    nodes["missing_go_to_left"][of_split] = tree.missing_left
    if _KNOWS_CATEGORIES:
        nodes["split_kind"][of_leaf] = _SPLIT_LEAF

    rows, weight = nodes["n_node_samples"], nodes["weighted_n_node_samples"]
    rows[of_leaf], weight[of_leaf] = tree.leaf_rows, tree.leaf_weight
    families = [(of_split[splits], *of_child[splits].T) for splits in reversed(split_levels)]
    for parent, left, right in families:
        rows[parent], weight[parent] = rows[left] + rows[right], weight[left] + weight[right]

    def average_upwards(leaf_values: np.ndarray) -> np.ndarray:
        values = np.empty((len(nodes), leaf_values.shape[1]))
        values[of_leaf] = leaf_values
        for parent, left, right in families:
            shares = (weight[[left, right]] / weight[parent])[..., None]
            values[parent] = shares[0] * values[left] + shares[1] * values[right]
        return values

    values, impurity = average_upwards(_leaf_values(tree)), nodes["impurity"]
    if not tree.n_classes:  # the variance between the leaves below, which keep none of their own
        for parent, left, right in families:
            spreads = impurity[[left, right]] + (values[[left, right], 0] - values[parent, 0]) ** 2
            impurity[parent] = (weight[[left, right]] * spreads).sum(axis=0) / weight[parent]
    elif is_entropy:
        impurity[:] = np.maximum(entr(values).sum(axis=1) / np.log(2), 0)
    else:
        impurity[:] = np.maximum(1 - np.square(values).sum(axis=1), 0)
    if hard_votes:
        values = average_upwards(_one_hot(values[of_leaf].argmax(axis=1), tree.n_classes))

    n_categories = [np.full(n_features, _NOT_CATEGORICAL, np.intp)] if _KNOWS_CATEGORIES else []
    exported = Tree(n_features, np.array([values.shape[1]], np.intp), 1, *n_categories)
    state = {"node_count": len(nodes), "nodes": nodes, "values": values.reshape(len(nodes), 1, -1)}
    exported.__setstate__({"max_depth": len(split_levels), **state})
    return exported


def import_tree(tree: Any, n_classes: int) -> Trees:
    """A `Tree` with one output. `n_classes` is 0 for regression."""
    left, right = tree.children_left, tree.children_right
    of_split, of_leaf, links = _number_left_to_right(left, right)
    weight, values = tree.weighted_n_node_samples, tree.value[of_leaf, 0]
    mass = weight * tree.impurity
    labels, shares = np.empty(0, np.int32), np.empty((0, 0))
    if n_classes:
        labels = values.argmax(axis=1).astype(np.int32)
        is_mixed = (values != _one_hot(labels, n_classes)).any(axis=1)
        shares = values[is_mixed]
        labels[is_mixed] = ~np.arange(len(shares))
    n_splits, children = len(of_split), np.stack([left[of_split], right[of_split]], axis=1)
    limits = tree.threshold[of_split]  # for rows that scikit-learn has rounded to float32
    return Trees(
        split_starts=np.array([0, n_splits], np.int64),
        share_starts=np.array([0, len(shares)], np.int64),
        root=links[:1].copy(),
        feature=tree.feature[of_split].astype(np.int32),
        threshold=np.where(limits == np.inf, np.inf, before_rounding(limits)),
        threshold_rest=np.zeros(n_splits, np.float32),
        missing_left=(tree.missing_go_to_left[of_split] != 0).astype(np.uint8),
        children=links[children],
        gain=np.maximum(mass[of_split] - mass[children].sum(axis=1), 0),
        term_features=np.empty((n_splits, 0), np.int32),
        term_weights=np.empty((n_splits, 0), np.float32),
        leaf_rows=tree.n_node_samples[of_leaf].astype(np.int32),
        leaf_weight=weight[of_leaf],
        leaf_mean=np.empty(0) if n_classes else values[:, 0],
        leaf_class=labels,
        shares=shares,
    )


def _number_depth_first(
    tree: Trees, split_levels: list[np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """The number of each split and of its two children, when a node precedes its left subtree."""
    of_split, first_leaf = np.zeros((2, len(tree.feature)), np.intp)
    of_child = np.empty(tree.children.shape, np.intp)
    for splits in split_levels:
        n_left_nodes = 2 * (splits - first_leaf[splits]) + 1
        numbers = np.stack([of_split[splits] + 1, of_split[splits] + 1 + n_left_nodes], axis=1)
        first_leaves = np.stack([first_leaf[splits], splits + 1], axis=1)
        links, of_child[splits] = tree.children[splits], numbers
        inner = links >= 0
        of_split[links[inner]], first_leaf[links[inner]] = numbers[inner], first_leaves[inner]
    return of_split, of_child


def _number_left_to_right(
    left: np.ndarray, right: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The nodes that are splits and those that are leaves, in our order, and each node's link."""
    split_levels, nodes = [], np.zeros(1, np.intp)
    while len(nodes := nodes[left[nodes] != TREE_LEAF]):
        split_levels.append(nodes)
        nodes = np.concatenate([left[nodes], right[nodes]])
    n_leaves, first_leaf = np.ones(len(left), np.int32), np.zeros(len(left), np.int32)
    for nodes in reversed(split_levels):
        n_leaves[nodes] = n_leaves[left[nodes]] + n_leaves[right[nodes]]
    for nodes in split_levels:
        first_leaf[left[nodes]] = first_leaf[nodes]
        first_leaf[right[nodes]] = first_leaf[nodes] + n_leaves[left[nodes]]
    is_leaf = left == TREE_LEAF
    links = np.where(is_leaf, ~first_leaf, first_leaf[right] - 1)
    splits, leaves = np.flatnonzero(~is_leaf), np.flatnonzero(is_leaf)
    return splits[links[splits].argsort()], leaves[first_leaf[leaves].argsort()], links


def _leaf_values(tree: Trees) -> np.ndarray:
    if not tree.n_classes:
        return np.asarray(tree.leaf_mean[:, None])
    values = _one_hot(tree.leaf_class, tree.n_classes)
    values[tree.leaf_class < 0] = tree.shares
    return values


def _one_hot(labels: np.ndarray, n_classes: int) -> np.ndarray:
    return np.asarray(labels[:, None] == np.arange(n_classes), np.float64)
