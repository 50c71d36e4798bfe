"""scikit-learn's trees in our layout, so that both libraries start from the same splits."""

from dataclasses import replace

import numpy as np
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

from tests.backends.hand_trees import Split, build


def fit_reference(criterion, **parameters):
    """A forest and its table. With one column and real weights, no two cuts tie.

    So the splits are the same, whatever order the nodes are grown in.
    """
    rng = np.random.default_rng(0)
    X = rng.permutation(120).astype(np.float32)[:, None]
    y = np.sin(X[:, 0] / 9) + rng.normal(size=len(X))
    kind = RandomForestRegressor if criterion == "squared_error" else RandomForestClassifier
    if kind is RandomForestClassifier:
        y = np.digitize(y, [-0.5, 0.5])
    forest = kind(4, criterion=criterion, bootstrap=False, **parameters)
    forest.fit(X, y)
    for tree in forest:
        tree.fit(X, y, sample_weight=rng.uniform(0.5, 3, len(X)))
    return forest, X


def left_to_right(tree, node=0):
    """scikit-learn's node numbers in the order of ours."""
    if tree.children_left[node] < 0:
        return np.array([node])
    left = left_to_right(tree, tree.children_left[node])
    return np.concatenate([left, [node], left_to_right(tree, tree.children_right[node])])


def convert(forest):
    n_classes = getattr(forest, "n_classes_", 0)

    def node_of(tree, node):
        left, right = tree.children_left[node], tree.children_right[node]
        value = tree.value[node, 0]
        if left < 0 and not n_classes:
            return float(value[0])
        if left < 0:
            return int(value.argmax()) if np.count_nonzero(value) == 1 else value.tolist()
        cost = tree.weighted_n_node_samples * tree.impurity
        children = node_of(tree, left), node_of(tree, right)
        gain = cost[node] - cost[left] - cost[right]
        return Split(tree.feature[node], tree.threshold[node], *children, gain=gain)

    def of_leaves(name):
        return np.concatenate([getattr(tree, name)[left_to_right(tree)[::2]] for tree in trees])

    trees = [estimator.tree_ for estimator in forest]
    return replace(
        build([node_of(tree, 0) for tree in trees], n_classes),
        leaf_rows=of_leaves("n_node_samples").astype(np.int32),
        leaf_weight=of_leaves("weighted_n_node_samples"),
    )
