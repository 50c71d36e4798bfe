"""Whole forests, to and from scikit-learn's. See docs/exchange.md."""

import copy
from numbers import Integral
from typing import Any

import numpy as np
from sklearn import ensemble
from sklearn.base import clone
from sklearn.utils.validation import check_is_fitted

from gpuforest import forest as forests
from gpuforest._core.constants import MAX_CLASSES
from gpuforest._core.settings import Criterion
from gpuforest._ensemble.fitted import type_name
from gpuforest._ensemble.forest import BaseForest
from gpuforest._ensemble.model import Model
from gpuforest._ensemble.parameters import CLASSIFIER_CRITERIA
from gpuforest._model.trees import Trees, join_trees
from gpuforest._oob.bags import Origins
from gpuforest._tables import Schema, remember_columns
from gpuforest._tables.categories import Levels
from gpuforest._tables.schema import EMPTY
from gpuforest._tables.sources import column_label
from gpuforest._trees.exchange import export_tree, import_tree
from gpuforest._trees.slicing import take_trees

_KINDS = [(getattr(forests, name), getattr(ensemble, name)) for name in forests.__all__]


def to_sklearn(forest: BaseForest) -> Any:
    trees, schema = forest.trees_, forest._schema
    _check_exportable(trees, schema)
    exported = next(theirs for ours, theirs in _KINDS if isinstance(forest, ours))()
    parameters = _shared_parameters(forest, exported) | {"n_estimators": len(trees)}
    if parameters["max_features"] == "log2+1":
        parameters["max_features"] = forest._n_draws
    if not forest.bootstrap:  # scikit-learn then takes every row
        parameters |= {"max_samples": None, "oob_score": False}
    if not (isinstance(forest.random_state, Integral) and 0 <= int(forest.random_state) < 2**32):
        parameters["random_state"] = None
    exported.set_params(**parameters)

    is_entropy = CLASSIFIER_CRITERIA.get(forest.criterion) == Criterion.ENTROPY
    tree_parameters = {name: getattr(exported, name) for name in exported.estimator_params}
    exported.estimator_ = exported.estimator
    blank = clone(exported.estimator).set_params(**tree_parameters | {"random_state": None})
    blank.n_outputs_ = exported.n_outputs_ = 1
    blank.n_features_in_, blank.max_features_ = schema.n_features, forest._n_draws
    if hasattr(exported, "categorical_features"):  # from scikit-learn 1.10 on
        blank.is_categorical_ = exported.is_categorical_ = None
    remember_columns(exported, schema.n_features, copy.copy(schema.names))
    if trees.n_classes:
        exported.classes_ = forest.classes_.copy()
        blank.classes_ = np.arange(trees.n_classes, dtype=np.float64)
        blank.n_classes_ = exported.n_classes_ = trees.n_classes
    exported.estimators_ = [copy.copy(blank) for _ in range(len(trees))]
    for number, estimator in enumerate(exported.estimators_):
        tree = take_trees(trees, number)
        estimator.tree_ = export_tree(tree, schema.n_features, is_entropy, forest._hard_votes())
    for name in ("oob_score_", "oob_decision_function_", "oob_prediction_"):
        if hasattr(forest, name):
            setattr(exported, name, copy.copy(getattr(forest, name)))
    return exported


def from_sklearn(forest: Any, device: str) -> BaseForest:
    imported: BaseForest = _importing_class(forest)(device=device)
    n_classes = getattr(forest, "n_classes_", 0)
    parts = [import_tree(estimator.tree_, n_classes) for estimator in forest.estimators_]
    trees, names = join_trees(parts, np.concatenate), getattr(forest, "feature_names_in_", None)
    parameters = _shared_parameters(forest, imported) | {"monotonic_cst": None}
    if forest.criterion not in imported._criteria:  # only a later fit would use it
        del parameters["criterion"]
    imported.set_params(**parameters | {"n_estimators": len(trees), "oob_score": False})

    n_rows = max(int(part.leaf_rows.sum()) for part in parts)
    seeds = [
        int(tree.random_state) if isinstance(tree.random_state, Integral) else number
        for number, tree in enumerate(forest.estimators_)
    ]
    imported._origins = Origins.unknown(seeds, n_rows)
    imported._out_of_bag, imported._n_draws = None, int(forest.estimators_[0].max_features_)
    imported._model = Model(trees, None)
    imported._schema = schema = Schema(copy.copy(names), int(forest.n_features_in_))
    imported.device_, imported.n_outputs_ = "cpu", 1
    if n_classes:
        imported.classes_ = forest.classes_.copy()
    remember_columns(imported, schema.n_features, schema.names)
    return imported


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


def _importing_class(forest: Any) -> Any:
    """Our class for a forest of scikit-learn's, if our trees can hold it."""
    kind = next((ours for ours, theirs in _KINDS if isinstance(forest, theirs)), None)
    if kind is None:
        raise TypeError(
            f"from_sklearn takes scikit-learn's {', '.join(forests.__all__)}, not "
            f"{type_name(forest)}."
        )
    check_is_fitted(forest)
    if forest.n_outputs_ > 1:
        raise ValueError(
            f"This forest has {forest.n_outputs_} outputs, and gpuforest's trees hold only one. "
            "Fit a forest for each."
        )
    if getattr(forest, "n_classes_", 0) > MAX_CLASSES:
        raise ValueError(
            f"This forest has {forest.n_classes_:,} classes, and the limit is {MAX_CLASSES:,}."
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
