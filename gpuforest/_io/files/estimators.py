"""From an estimator to the header of its file, and back."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.base import is_classifier, is_outlier_detector

from gpuforest._core.constants import MAX_ROWS, MAX_WIDTH
from gpuforest._core.version import __version__
from gpuforest._core.warn import warn_caller
from gpuforest._ensemble.constraints import keep_names
from gpuforest._ensemble.fitted import Fitted, Model
from gpuforest._ensemble.forest import BaseForest
from gpuforest._ensemble.imputation import Imputation
from gpuforest._io.files import bags, held, imputation, tables, trees
from gpuforest._io.files.container import ModelFileError, read_file, replacing, write_file
from gpuforest._io.files.fields import LARGEST, Fields
from gpuforest._io.files.migration import migrate
from gpuforest._io.files.values import UnsavableError, read_value, write_value
from gpuforest._model.trees import Trees
from gpuforest._tables.targets import Classes as Labels
from gpuforest._tables.unseen import open_levels

Classes = Mapping[str, type]  # by name


def save(estimator: Any, path: str | os.PathLike[str]) -> None:
    """What `BaseEnsemble.save` does."""
    fitted = estimator._fitted
    if not _is_ours(estimator):
        raise TypeError(
            f"A model file holds only gpuforest's own estimators, and {type(estimator).__name__} "
            "is a subclass. Pickle it instead."
        )
    try:
        classes = _write_labels(getattr(estimator, "classes_", None))
    except UnsavableError as error:
        raise TypeError(
            f"Cannot save the labels in classes_: {error}. Fit on labels such as numbers or text, "
            "or pickle the model."
        ) from None
    replaced: list[str] = []
    header = {
        "written_by": __version__,
        "estimator": _write_object(estimator, replaced),
        "fitted_on": estimator.device_,
        "columns": tables.write_schema(fitted.schema),
        **_write_model(estimator, classes),
    }
    if replaced:
        warn_caller(
            f"A model file cannot hold some parameters, so it has {', '.join(replaced)}. "
            "This changes only what the loaded model does if it is fitted again."
        )
    with replacing(Path(path)) as partial:
        write_file(partial, header)
        del header
        kinds = (type(estimator), type(vars(estimator).get("sampler")))
        own = {kind.__name__: kind for kind in kinds}
        try:
            _read_estimator(Fields(read_file(partial)), own, own)
        except ModelFileError as error:
            raise ValueError(f"Cannot save this model. Its file would not load: {error}.") from None


def load(path: str | os.PathLike[str], estimators: Classes, samplers: Classes) -> Any:
    """What `gpuforest.load` does, given the only classes that a file may name."""
    try:
        return _read_estimator(migrate(Fields(read_file(Path(path)))), estimators, samplers)
    except ModelFileError as error:
        raise ModelFileError(f"Cannot load {os.fspath(path)!r}: {error}.") from error.__cause__


def _is_ours(owner: object) -> bool:
    """Whether its class is this package's own, and not a user's subclass."""
    return type(owner).__module__.startswith("gpuforest.")


def _write_model(estimator: Any, classes: Any) -> dict[str, Any]:
    fitted = estimator._fitted
    if isinstance(fitted, Imputation):
        return {"imputation": imputation.write_imputation(fitted)}
    header = {
        **({"n_outputs": fitted.model.n_outputs} if fitted.model.n_outputs > 1 else {}),
        "classes": classes,
        "trees": trees.write_trees(estimator.trees_),
        **(_write_forest if fitted.bags else _write_rounds)(estimator),
    }
    if is_outlier_detector(estimator):
        header["isolation"] = {"max_samples": estimator.max_samples_, "offset": estimator.offset_}
    if fitted.held:
        header["held"] = held.write_held(fitted.held)
    return header


def _read_estimator(header: Fields, estimators: Classes, samplers: Classes) -> Any:
    estimator = _read_object(header.part("estimator"), estimators, samplers)
    schema = tables.read_schema(header.part("columns"))
    if hasattr(estimator, "transform"):
        part, device = header.part("imputation"), header.get("fitted_on", str)
        return estimator._set_fitted(
            imputation.read_imputation(part, schema, device, estimator.device)
        )
    if is_outlier_detector(estimator):
        schema = open_levels(schema)
    has_several = "n_outputs" in header.entries and isinstance(estimator, BaseForest)
    n_outputs = header.integer("n_outputs", 2, MAX_WIDTH) if has_several else 1
    labels = _read_labels(header, n_outputs) if is_classifier(estimator) else []
    classes = labels[0] if len(labels) == 1 else labels or None
    nodes = trees.read_trees(header.part("trees"), schema, n_outputs, tuple(map(len, labels)))
    model = Model(nodes, None, estimator.device)
    fitted = Fitted(model, schema, classes, header.get("fitted_on", str))
    if isinstance(estimator, BaseForest):
        fitted = _read_forest(header, fitted, nodes)
    elif is_outlier_detector(estimator):
        fitted, isolation = _read_forest(header, fitted, nodes), header.part("isolation")
        estimator.max_samples_ = isolation.integer("max_samples", 1, MAX_ROWS)
        estimator.offset_ = isolation.get("offset", float)
    else:
        _read_rounds(header, estimator, len(nodes))
    if fitted.bags and hasattr(estimator, "default_quantiles"):
        fitted = replace(fitted, held=held.read_held(header, nodes, fitted.bags))
    return estimator._set_fitted(fitted)


def _write_labels(classes: Labels | None) -> Any:
    if isinstance(classes, list):
        return list(map(tables.write_classes, classes))
    return None if classes is None else tables.write_classes(classes)


def _read_labels(header: Fields, n_outputs: int) -> list[np.ndarray]:
    """Each output's classes."""
    parts = header.parts("classes") if n_outputs > 1 else [header.part("classes")]
    header.check("classes", len(parts) == n_outputs, "are not one list for each output")
    labels = list(map(tables.read_classes, parts))
    header.check("classes", sum(map(len, labels)) <= MAX_WIDTH, f"are over {MAX_WIDTH:,}")
    return labels


def _write_object(owner: Any, replaced: list[str], prefix: str = "") -> dict[str, Any]:
    """An estimator or sampler. `replaced` gains what stands in for its unsavable parameters."""
    parameters: dict[str, Any] = {}
    for name, value in owner.get_params(deep=False).items():
        if name == "sampler" and _is_ours(value) and hasattr(value, "fit_resample"):
            parameters[name] = _write_object(value, replaced, "sampler__")
            continue
        try:
            if name == "sampler" and value is not None:
                raise UnsavableError
            parameters[name] = write_value(keep_names(value) if name == "monotonic_cst" else value)
        except UnsavableError:
            parameters[name] = True if name == "oob_score" else getattr(type(owner)(), name)
            replaced.append(f"{prefix}{name}={parameters[name]!r}")
    return {"class": type(owner).__name__, "parameters": parameters}


def _read_object(fields: Fields, classes: Classes, samplers: Classes) -> Any:
    """As with `set_params`, values are checked where they are used. A missing one is default."""
    name, parameters = fields.get("class", str), fields.part("parameters")
    _require_known("class", name, classes)
    owner = classes[name]()
    for name, entry in parameters.entries.items():
        _require_known("parameter", name, vars(owner))
        if name == "sampler" and entry is not None:
            owner.sampler = _read_object(parameters.part(name), samplers, samplers)
        else:
            setattr(owner, name, read_value(entry))
    return owner


def _require_known(what: str, name: str, known: Mapping[str, Any]) -> None:
    if name not in known:
        raise ModelFileError(
            f"it has the {what} {name!r:.60}, which this release does not know. Upgrade gpuforest"
        )


def _write_forest(estimator: BaseForest) -> dict[str, Any]:
    results = estimator._fitted.out_of_bag
    return {
        "n_candidates": estimator._fitted.n_candidates,
        "bags": bags.write_bags(estimator._bags),
        "out_of_bag": results and bags.write_results(results),
    }


def _read_forest(header: Fields, fitted: Fitted, nodes: Trees) -> Fitted:
    n_candidates = header.integer("n_candidates", 1, 2**31)
    record, results = bags.read_bags(header.part("bags"), len(nodes), nodes.n_classes), None
    if header.has("out_of_bag"):
        results = bags.read_results(header.part("out_of_bag"), record, nodes)
    return replace(fitted, bags=record, n_candidates=n_candidates, out_of_bag=results)


def _write_rounds(estimator: Any) -> dict[str, Any]:
    weights, errors = estimator.estimator_weights_, estimator.estimator_errors_
    return {"rounds": {"weights": weights, "errors": errors}}


def _read_rounds(header: Fields, estimator: Any, n_trees: int) -> None:
    rounds = header.part("rounds")
    weights = rounds.array("weights", np.float64, (None,), (0, LARGEST))
    rounds.check("weights", len(weights) >= n_trees, "do not cover the trees")
    estimator.estimator_weights_ = weights
    estimator.estimator_errors_ = rounds.array("errors", np.float64, weights.shape, (0, 1))
