"""Boosted trees, to scikit-learn's `AdaBoostClassifier`. See docs/guide/boosting.md."""

import copy
from dataclasses import replace
from numbers import Integral
from typing import Any

from sklearn.ensemble import AdaBoostClassifier

from gpuforest._io.sklearn import _check_exportable, _check_precision, export_tree
from gpuforest._model.trees import Trees, take_trees
from gpuforest._tables import remember_columns


def to_sklearn(model: Any, n_candidates: int) -> AdaBoostClassifier:
    trees, schema, template = model.trees_, model._fitted.schema, model.estimator_
    _check_exportable(trees, schema)
    _check_precision(trees, schema)
    if template.max_features == "log2+1":
        template.max_features = n_candidates
    is_seed = isinstance(model.random_state, Integral) and 0 <= int(model.random_state) < 2**32
    exported = AdaBoostClassifier(
        template,
        n_estimators=len(model.estimator_weights_),
        learning_rate=model.learning_rate,
        random_state=model.random_state if is_seed else None,
    )
    exported.estimator_, blank = template, copy.copy(template)
    exported.estimator_weights_ = model.estimator_weights_.copy()
    exported.estimator_errors_ = model.estimator_errors_.copy()
    remember_columns(exported, schema.n_features, copy.copy(schema.names))
    blank.classes_ = exported.classes_ = model.classes_.copy()
    blank.n_classes_ = exported.n_classes_ = trees.n_classes
    blank.n_features_in_, blank.n_outputs_, blank.max_features_ = schema.n_features, 1, n_candidates
    if hasattr(blank, "categorical_features"):  # from scikit-learn 1.10 on
        blank.is_categorical_ = None
    exported.estimators_ = [copy.copy(blank) for _ in range(len(trees))]
    for number, estimator in enumerate(exported.estimators_):
        estimator.tree_ = _export_round(take_trees(trees, number), schema.n_features)
    return exported


def _export_round(tree: Trees, n_features: int) -> Any:
    """A leaf keeps only its vote, so a node's impurity is what the splits below it remove."""
    total = tree.leaf_weight.sum()
    tree = replace(tree, leaf_weight=tree.leaf_weight / total, gain=tree.gain / total)
    return export_tree(tree, n_features, criterion=None, hard_votes=True)
