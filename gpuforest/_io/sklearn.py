"""Whole forests, to and from scikit-learn's. See docs/guide/exchange.md."""

import copy
from collections.abc import Mapping
from numbers import Integral
from typing import Any

import numpy as np
from scipy.special import entr
from sklearn.base import clone
from sklearn.ensemble import _forest as ensemble  # which `patch_sklearn` leaves alone
from sklearn.tree._tree import NODE_DTYPE, TREE_LEAF, TREE_UNDEFINED, Tree
from sklearn.utils import get_tags
from sklearn.utils.validation import check_is_fitted

from gpuforest._core.constants import MAX_CLASSES, MAX_WIDTH
from gpuforest._core.floats import before_rounding, round_down
from gpuforest._core.settings import Criterion
from gpuforest._ensemble.base import type_name
from gpuforest._ensemble.constraints import read_directions
from gpuforest._ensemble.fitted import Fitted, Model
from gpuforest._ensemble.forest import BaseForest
from gpuforest._ensemble.parameters import CLASSIFIER_CRITERIA
from gpuforest._model.leaves import leaf_table, pad_outputs
from gpuforest._model.traversal import NO_SPLIT, node_numbers, splits_by_depth, tree_of_splits
from gpuforest._model.trees import Trees, join_trees, take_trees
from gpuforest._oob.bags import BagRecord
from gpuforest._tables import Schema, remember_columns
from gpuforest._tables.categories import Levels
from gpuforest._tables.schema import EMPTY
from gpuforest._tables.sources import column_label
from gpuforest._tables.targets import join_classes

_KNOWS_CATEGORIES = "split_kind" in NODE_DTYPE.names  # from scikit-learn 1.10 on
_SPLIT_LEAF, _NOT_CATEGORICAL = -1, -1  # a numeric split's kind is 0

MOST_BLURRED = 0.01  # the share of rows that one column's rounding may leave in doubt
MOST_BLURRED_WHOLE = 0.0001  # where float32 does not even hold the whole numbers


def to_sklearn(forest: BaseForest) -> Any:
    trees, schema = forest.trees_, forest._fitted.schema
    _check_exportable(trees, schema)
    _check_precision(trees, schema)
    ours = next(kind for kind in type(forest).__mro__ if kind.__module__ == "gpuforest.forest")
    exported = getattr(ensemble, ours.__name__)()
    parameters = _shared_parameters(forest, exported) | {"n_estimators": len(trees)}
    if parameters["max_features"] == "log2+1":
        parameters["max_features"] = forest._fitted.n_candidates
    if not forest.bootstrap:  # scikit-learn then takes every row
        parameters |= {"max_samples": None, "oob_score": False}
    if not (isinstance(forest.random_state, Integral) and 0 <= int(forest.random_state) < 2**32):
        parameters["random_state"] = None
    directions = read_directions(forest.monotonic_cst, schema, trees.n_classes, is_oblique=False)
    parameters["monotonic_cst"] = None if directions is None else directions.tolist()
    exported.set_params(**parameters)

    # Only class shares that no constraint has moved tell a leaf's impurity.
    of_shares = CLASSIFIER_CRITERIA.get(forest.criterion, Criterion.GINI)
    impurity = of_shares if trees.class_counts and directions is None else None
    tree_parameters = {name: getattr(exported, name) for name in exported.estimator_params}
    tree_parameters["monotonic_cst"] = None  # with one, scikit-learn's trees refuse NaN
    exported.estimator_ = exported.estimator
    blank = clone(exported.estimator).set_params(**tree_parameters | {"random_state": None})
    if not get_tags(blank).input_tags.allow_nan:  # older releases, with absolute error
        blank.criterion = exported.estimator.criterion
    blank.n_outputs_ = exported.n_outputs_ = trees.n_outputs
    blank.n_features_in_, blank.max_features_ = schema.n_features, forest._fitted.n_candidates
    if hasattr(exported, "categorical_features"):  # from scikit-learn 1.10 on
        blank.is_categorical_ = exported.is_categorical_ = None
    remember_columns(exported, schema.n_features, copy.copy(schema.names))
    if trees.class_counts:
        exported.classes_ = copy.deepcopy(forest.classes_)
        if trees.n_outputs > 1:  # scikit-learn casts every prediction to the first output's dtype
            exported.classes_ = np.split(join_classes(forest.classes_), trees.output_starts[1:-1])
        numbers = [np.arange(count, dtype=np.float64) for count in trees.class_counts]
        blank.classes_ = numbers[0] if trees.n_classes else numbers
        blank.n_classes_ = trees.n_classes or np.array(trees.class_counts, np.intp)
        exported.n_classes_ = trees.n_classes or list(trees.class_counts)
    exported.estimators_ = [copy.copy(blank) for _ in range(len(trees))]
    for number, estimator in enumerate(exported.estimators_):
        tree = take_trees(trees, number)
        estimator.tree_ = export_tree(tree, schema.n_features, impurity, forest._hard_votes())
    for name in ("oob_score_", "oob_decision_function_", "oob_prediction_"):
        if hasattr(forest, name):
            setattr(exported, name, copy.copy(getattr(forest, name)))
    return exported


def import_forest(forest: Any, kinds: Mapping[str, type], device: str) -> BaseForest:
    """`kinds` holds our classes, by the names that they share with scikit-learn's."""
    imported: BaseForest = _importing_class(forest, kinds)(device=device)
    class_counts = tuple(np.ravel(getattr(forest, "n_classes_", [])).tolist())
    parts = [import_tree(estimator.tree_, class_counts) for estimator in forest.estimators_]
    trees, names = join_trees(parts, np.concatenate), getattr(forest, "feature_names_in_", None)
    parameters = _shared_parameters(forest, imported)
    if forest.criterion not in imported._criteria:  # only a later fit would use it
        del parameters["criterion"]
    imported.set_params(**parameters | {"n_estimators": len(trees), "oob_score": False})

    n_rows = max(int(part.leaf_rows.sum()) for part in parts)
    seeds = [
        int(tree.random_state) if isinstance(tree.random_state, Integral) else number
        for number, tree in enumerate(forest.estimators_)
    ]
    fitted = Fitted(
        Model(trees),
        Schema(copy.copy(names), int(forest.n_features_in_)),
        copy.deepcopy(forest.classes_) if class_counts else None,
        device="cpu",
        bags=BagRecord.unknown(seeds, n_rows),
        n_candidates=int(forest.estimators_[0].max_features_),
    )
    return imported._set_fitted(fitted)


def _check_exportable(trees: Trees, schema: Schema) -> None:
    if trees.term_features.shape[1]:
        raise ValueError(
            "scikit-learn's trees cannot hold oblique splits. Fit with feature_combinations=1."
        )
    for position, encoding in schema.encodings.items():
        if encoding.kind == EMPTY.kind:  # no tree uses it
            continue
        column = f"column {column_label(schema.names, position)}"
        if isinstance(encoding, Levels):
            raise ValueError(
                f"An exported tree cannot hold splits on categories, and {column} is "
                "categorical. Encode it as numbers, and fit with categorical_features=None."
            )
        raise ValueError(
            f"scikit-learn's trees read float32, which cannot hold the {encoding.kind} in "
            f"{column}. Convert it to floats, less an offset if they are large, and fit again."
        )


def _check_precision(trees: Trees, schema: Schema) -> None:
    splits, shares = _blurred_shares(trees, schema.n_features)
    limits = np.where(np.abs(trees.threshold[splits]) > 2**24, MOST_BLURRED_WHOLE, MOST_BLURRED)
    by_column = np.bincount(trees.feature[splits], shares / limits, schema.n_features)
    if by_column.max() > 1:
        raise ValueError(
            "scikit-learn's trees read float32, which cannot tell apart the values that this "
            f"forest splits in column {column_label(schema.names, int(by_column.argmax()))}, so "
            "they would predict otherwise. Subtract an offset from that column, or round it to "
            "float32, and fit again."
        )


def _blurred_shares(trees: Trees, n_features: int) -> tuple[np.ndarray, np.ndarray]:
    """Splits, and about what share of all rows reach each and round to its threshold's float32.

    A node's rows are taken to lie evenly between the column's nearest thresholds above the node.
    A threshold that is a float32, or on a boundary between two, is taken to blur no row.
    """
    splits = np.flatnonzero(np.abs(trees.threshold) < np.finfo(np.float32).max)
    columns, cuts = trees.feature[splits], trees.threshold[splits]
    ends = np.tile([[np.inf], [-np.inf]], n_features)
    np.minimum.at(ends[0], columns, cuts - 1)  # no threshold shows how far the values go on
    np.maximum.at(ends[1], columns, cuts + 1)
    is_inside = (cuts != before_rounding(cuts)) & (cuts != cuts.astype(np.float32))
    splits, columns, cuts = splits[is_inside], columns[is_inside], cuts[is_inside]

    parents, weights = _parents_and_weights(trees)
    (lows, highs), ancestors = ends[:, columns], parents[splits]
    while (has_more := ancestors != NO_SPLIT).any():
        limits = trees.threshold[ancestors]
        is_bound = has_more & (trees.feature[ancestors] == columns)
        np.maximum(lows, limits, out=lows, where=is_bound & (limits < cuts))
        np.minimum(highs, limits, out=highs, where=is_bound & (limits > cuts))
        ancestors = np.where(has_more, parents[ancestors], NO_SPLIT)
    steps = np.spacing(np.abs(cuts).astype(np.float32))
    blurred = weights[splits] * steps / np.maximum(highs - lows, steps)
    return splits, blurred / trees.leaf_weight.sum()


def _parents_and_weights(trees: Trees) -> tuple[np.ndarray, np.ndarray]:
    """Each split's parent, and the weight of the rows that reach it."""
    first_leaves = (trees.split_starts + np.arange(len(trees) + 1))[tree_of_splits(trees), None]
    leaves = first_leaves + np.maximum(~trees.children, 0)
    weights = np.append((trees.leaf_weight[leaves] * (trees.children < 0)).sum(axis=1), 0)
    parents = np.full(len(trees.feature), NO_SPLIT)
    for splits, above in reversed(list(splits_by_depth(trees))):
        parents[splits] = above
        np.add.at(weights, above, weights[splits])
    return parents, weights[:NO_SPLIT]


def _importing_class(forest: Any, kinds: Mapping[str, type]) -> Any:
    """Our class for a forest of scikit-learn's, if our trees can hold it."""
    kind = next((kinds[n] for n in kinds if isinstance(forest, getattr(ensemble, n))), None)
    if kind is None:
        raise TypeError(
            f"from_sklearn takes scikit-learn's {', '.join(kinds)}, not {type_name(forest)}."
        )
    check_is_fitted(forest)
    if forest.n_outputs_ > MAX_WIDTH:
        raise ValueError(
            f"This forest has {forest.n_outputs_:,} outputs, and the limit is {MAX_WIDTH:,}."
        )
    if (n_classes := np.sum(getattr(forest, "n_classes_", 0))) > MAX_CLASSES:
        raise ValueError(
            f"This forest has {n_classes:,} classes, and the limit is {MAX_CLASSES:,}."
        )
    if (is_categorical := getattr(forest, "is_categorical_", None)) is not None:
        names = getattr(forest, "feature_names_in_", None)
        raise ValueError(
            f"This forest's column {column_label(names, int(np.argmax(is_categorical)))} is "
            "categorical. scikit-learn divides its levels anew in each node, which gpuforest's "
            f"trees cannot hold. Fit gpuforest.{kind.__name__} on the same table instead."
        )
    return kind


def _shared_parameters(source: Any, target: Any) -> dict[str, Any]:
    """No forest that is exchanged has a categorical column, so each keeps its own default."""
    given, taken = source.get_params(deep=False), target.get_params(deep=False)
    given.pop("categorical_features", None)
    return {name: copy.copy(value) for name, value in given.items() if name in taken}


def export_tree(
    tree: Trees, n_features: int, criterion: Criterion | None, hard_votes: bool
) -> Tree:
    """One tree whose splits each compare one plain column.

    Impurities are the `criterion` of the class shares, or with None what the splits below remove.
    """
    by_depth = [splits for splits, _ in splits_by_depth(tree)]
    of_split, of_leaf = node_numbers(tree)
    of_child = np.append(of_split, of_leaf[::-1])[tree.children]  # ~j counts from the end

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
    families = [(of_split[splits], *of_child[splits].T) for splits in reversed(by_depth)]
    for parent, left, right in families:
        rows[parent], weight[parent] = rows[left] + rows[right], weight[left] + weight[right]

    def average_upwards(leaf_values: np.ndarray) -> np.ndarray:
        values = np.empty((len(nodes), leaf_values.shape[1]))
        values[of_leaf] = leaf_values
        for parent, left, right in families:
            shares = (weight[[left, right]] / weight[parent])[..., None]
            values[parent] = shares[0] * values[left] + shares[1] * values[right]
        return values

    values, impurity = average_upwards(leaf_table(tree)), nodes["impurity"]
    if criterion is None:
        impurity[of_split] = tree.gain
        for parent, left, right in families:
            impurity[parent] += impurity[left] + impurity[right]
        impurity /= weight
    elif criterion == Criterion.ENTROPY:
        impurity[:] = np.maximum(entr(values).sum(axis=1) / np.log(2), 0) / tree.n_outputs
    else:
        impurity[:] = np.maximum(1 - np.square(values).sum(axis=1) / tree.n_outputs, 0)
    if hard_votes:
        values = average_upwards(leaf_table(tree, hard_votes=True))

    starts = tree.output_starts
    n_categories = [np.full(n_features, _NOT_CATEGORICAL, np.intp)] if _KNOWS_CATEGORIES else []
    exported = Tree(n_features, np.diff(starts).astype(np.intp), tree.n_outputs, *n_categories)
    state = {"node_count": len(nodes), "nodes": nodes, "values": pad_outputs(values, starts)}
    exported.__setstate__({"max_depth": len(by_depth), **state})
    return exported


def import_tree(tree: Any, class_counts: tuple[int, ...]) -> Trees:
    """A `Tree`. `class_counts` are as in `Trees`."""
    n_classes = class_counts[0] if len(class_counts) == 1 else 0
    left, right = tree.children_left, tree.children_right
    of_split, of_leaf, links = _number_left_to_right(left, right)
    is_held = np.arange(tree.max_n_classes) < tree.n_classes[:, None]
    weight, values = tree.weighted_n_node_samples, tree.value[of_leaf][:, is_held].copy("C")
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
        leaf_mean=np.empty(0) if n_classes else values if tree.n_outputs > 1 else values[:, 0],
        leaf_class=labels,
        shares=shares,
        output_classes=() if n_classes else class_counts,
    )


def _number_left_to_right(
    left: np.ndarray, right: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The nodes that are splits and those that are leaves, in our order, and each node's link."""
    by_depth, nodes = [], np.zeros(1, np.intp)
    while len(nodes := nodes[left[nodes] != TREE_LEAF]):
        by_depth.append(nodes)
        nodes = np.concatenate([left[nodes], right[nodes]])
    n_leaves, first_leaf = np.ones(len(left), np.int32), np.zeros(len(left), np.int32)
    for nodes in reversed(by_depth):
        n_leaves[nodes] = n_leaves[left[nodes]] + n_leaves[right[nodes]]
    for nodes in by_depth:
        first_leaf[left[nodes]] = first_leaf[nodes]
        first_leaf[right[nodes]] = first_leaf[nodes] + n_leaves[left[nodes]]
    is_leaf = left == TREE_LEAF
    links = np.where(is_leaf, ~first_leaf, first_leaf[right] - 1)
    splits, leaves = np.flatnonzero(~is_leaf), np.flatnonzero(is_leaf)
    return splits[links[splits].argsort()], leaves[first_leaf[leaves].argsort()], links


def _one_hot(labels: np.ndarray, n_classes: int) -> np.ndarray:
    return np.asarray(labels[:, None] == np.arange(n_classes), np.float64)
