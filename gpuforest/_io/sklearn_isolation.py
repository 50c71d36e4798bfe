"""An isolation forest as scikit-learn's. See docs/guide/anomalies.md."""

import copy
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.ensemble._iforest import IsolationForest  # which `patch_sklearn` leaves alone
from sklearn.tree import ExtraTreeRegressor

from gpuforest._io.sklearn import _check_exportable, _check_precision, export_tree
from gpuforest._model.trees import take_trees
from gpuforest._tables import remember_columns


def export_isolation_forest(forest: Any) -> IsolationForest:
    trees, schema = forest.trees_, forest._fitted.schema
    _check_exportable(trees, schema)
    _check_precision(trees, schema)
    shared = "max_samples", "contamination", "max_features", "bootstrap", "n_jobs", "verbose"
    exported = IsolationForest(n_estimators=len(trees), **{n: getattr(forest, n) for n in shared})
    exported.estimator_ = ExtraTreeRegressor(max_features=1)
    exported.estimators_, exported.estimators_features_ = [], forest.estimators_features_
    for number, features in enumerate(exported.estimators_features_):
        tree, estimator = take_trees(trees, number), copy.copy(exported.estimator_)
        tree = replace(tree, feature=features.searchsorted(tree.feature))
        estimator.tree_ = export_tree(tree, len(features), None, hard_votes=False)
        estimator.n_features_in_, estimator.n_outputs_ = len(features), 1
        estimator.max_features_, estimator.is_categorical_ = 1, None
        exported.estimators_.append(estimator)

    # scikit-learn adds these two for a row's leaf, and takes off 1 for the root.
    lengths = [estimator.tree_.value[:, 0, 0] for estimator in exported.estimators_]
    exported._average_path_length_per_tree = lengths
    exported._decision_path_lengths = [np.ones(len(nodes)) for nodes in lengths]
    exported._max_features = len(exported.estimators_features_[0])
    exported._max_samples = exported.max_samples_ = forest.max_samples_
    exported.offset_ = forest.offset_
    remember_columns(exported, schema.n_features, copy.copy(schema.names))
    return exported
