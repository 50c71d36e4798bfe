"""From an estimator to the header of its file, and back."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.base import is_classifier

import gpuforest
from gpuforest import boosting, forest, sampling
from gpuforest._core.warn import warn_caller
from gpuforest._ensemble.forest import BaseForest
from gpuforest._ensemble.model import Model
from gpuforest._io.files import bags, tables, trees
from gpuforest._io.files.container import ModelFileError, read_file, replacing, write_file
from gpuforest._io.files.fields import LARGEST, Fields
from gpuforest._io.files.migration import migrate
from gpuforest._io.files.values import UnsavableError, read_value, write_value
from gpuforest._tables import remember_columns

# The only classes that a file can name.
_ESTIMATORS = {
    "RandomForestClassifier": forest.RandomForestClassifier,
    "RandomForestRegressor": forest.RandomForestRegressor,
    "ExtraTreesClassifier": forest.ExtraTreesClassifier,
    "ExtraTreesRegressor": forest.ExtraTreesRegressor,
    "AdaBoostClassifier": boosting.AdaBoostClassifier,
}
_SAMPLERS = {
    "SMOTE": sampling.SMOTE,
    "ClusterSMOTE": sampling.ClusterSMOTE,
    "BorderlineSMOTE": sampling.BorderlineSMOTE,
    "ADASYN": sampling.ADASYN,
    "RandomOverSampler": sampling.RandomOverSampler,
    "RandomUnderSampler": sampling.RandomUnderSampler,
}


def save(estimator: Any, path: str | os.PathLike[str]) -> None:
    """What `BaseEnsemble.save` does."""
    estimator._fitted_model()
    if type(estimator) not in _ESTIMATORS.values():
        raise TypeError(
            f"A model file holds only gpuforest's own estimators, and {type(estimator).__name__} "
            "is a subclass. Pickle it instead."
        )
    try:
        classes = tables.write_classes(estimator.classes_) if is_classifier(estimator) else None
    except UnsavableError as error:
        raise TypeError(
            f"Cannot save the labels in classes_: {error}. Fit on labels such as numbers or text, "
            "or pickle the model."
        ) from None
    replaced: list[str] = []
    header = {
        "written_by": gpuforest.__version__,
        "estimator": _write_object(estimator, replaced),
        "fitted_on": estimator.device_,
        "columns": tables.write_schema(estimator._schema),
        "classes": classes,
        "trees": trees.write_trees(estimator.trees_),
        **(_write_forest if isinstance(estimator, BaseForest) else _write_rounds)(estimator),
    }
    if replaced:
        warn_caller(
            f"A model file cannot hold some parameters, so it has {', '.join(replaced)}. "
            "This changes only what the loaded model does if it is fitted again."
        )
    with replacing(Path(path)) as partial:
        write_file(partial, header)
        del header
        try:
            _read_estimator(Fields(read_file(partial)))
        except ModelFileError as error:
            raise ValueError(f"Cannot save this model. Its file would not load: {error}.") from None


def load(path: str | os.PathLike[str]) -> Any:
    """Read the estimator that `save` wrote. This needs no GPU, and runs no code from the file.

    Parameters
    ----------
    path : str or path-like

    Returns
    -------
    estimator : a fitted forest or AdaBoostClassifier
        It predicts exactly as the saved one did.

    Raises
    ------
    ModelFileError
        If the file is damaged, is no gpuforest model, or has a newer format.
    """
    try:
        return _read_estimator(migrate(Fields(read_file(Path(path)))))
    except ModelFileError as error:
        raise ModelFileError(f"Cannot load {os.fspath(path)!r}: {error}.") from error.__cause__


def _read_estimator(header: Fields) -> Any:
    estimator = _read_object(header.part("estimator"), _ESTIMATORS)
    schema, n_classes = tables.read_schema(header.part("columns")), 0
    if is_classifier(estimator):
        estimator.classes_ = tables.read_classes(header.part("classes"))
        n_classes = len(estimator.classes_)
    estimator._model = Model(trees.read_trees(header.part("trees"), schema, n_classes), None)
    estimator._model.optional_device = estimator.device
    estimator._schema, estimator.device_ = schema, header.get("fitted_on", str)
    remember_columns(estimator, schema.n_features, schema.names)
    if isinstance(estimator, BaseForest):
        _read_forest(header, estimator, n_classes)
    else:
        _read_rounds(header, estimator)
    return estimator


def _write_object(owner: Any, replaced: list[str], prefix: str = "") -> dict[str, Any]:
    """An estimator or sampler. `replaced` gains what stands in for its unsavable parameters."""
    parameters: dict[str, Any] = {}
    for name, value in owner.get_params(deep=False).items():
        if name == "sampler" and type(value) in _SAMPLERS.values():
            parameters[name] = _write_object(value, replaced, "sampler__")
            continue
        try:
            if name == "sampler" and value is not None:
                raise UnsavableError
            parameters[name] = write_value(value)
        except UnsavableError:
            parameters[name] = True if name == "oob_score" else getattr(type(owner)(), name)
            replaced.append(f"{prefix}{name}={parameters[name]!r}")
    return {"class": type(owner).__name__, "parameters": parameters}


def _read_object(fields: Fields, classes: Mapping[str, Any]) -> Any:
    """As with `set_params`, values are checked where they are used. A missing one is default."""
    name, parameters = fields.get("class", str), fields.part("parameters")
    _require_known("class", name, classes)
    owner = classes[name]()
    for name, entry in parameters.entries.items():
        _require_known("parameter", name, vars(owner))
        is_sampler = name == "sampler" and entry is not None
        value = _read_object(parameters.part(name), _SAMPLERS) if is_sampler else read_value(entry)
        setattr(owner, name, value)
    return owner


def _require_known(what: str, name: str, known: Mapping[str, Any]) -> None:
    if name not in known:
        raise ModelFileError(
            f"it has the {what} {name!r:.60}, which this release does not know. Upgrade gpuforest"
        )


def _write_forest(estimator: BaseForest) -> dict[str, Any]:
    results = estimator._out_of_bag
    return {
        "n_candidates": estimator._n_candidates,
        "bags": bags.write_bags(estimator._bags),
        "out_of_bag": results and bags.write_results(results),
    }


def _read_forest(header: Fields, estimator: BaseForest, n_classes: int) -> None:
    estimator.n_outputs_ = 1
    estimator._n_candidates = header.integer("n_candidates", 1, 2**31)
    estimator._bags = origins = bags.read_bags(header.part("bags"), len(estimator), n_classes)
    estimator._out_of_bag = None
    if header.has("out_of_bag"):
        estimator._out_of_bag = bags.read_results(header.part("out_of_bag"), origins, n_classes)


def _write_rounds(estimator: Any) -> dict[str, Any]:
    weights, errors = estimator.estimator_weights_, estimator.estimator_errors_
    return {"rounds": {"weights": weights, "errors": errors}}


def _read_rounds(header: Fields, estimator: Any) -> None:
    rounds = header.part("rounds")
    weights = rounds.array("weights", np.float64, (None,), (0, LARGEST))
    rounds.check("weights", len(weights) >= len(estimator), "do not cover the trees")
    estimator.estimator_weights_ = weights
    estimator.estimator_errors_ = rounds.array("errors", np.float64, weights.shape, (0, 1))
