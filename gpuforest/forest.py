"""Random forests and extra-trees, for classification and regression."""

from collections.abc import Iterator, Mapping
from dataclasses import KW_ONLY
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin, is_classifier
from sklearn.metrics import accuracy_score, r2_score

from gpuforest._backends.protocol import Backend
from gpuforest._ensemble.base import BaseEnsemble, look_up
from gpuforest._ensemble.declarations import declares_parameters
from gpuforest._ensemble.forest import BaseForest
from gpuforest._ensemble.parameters import CLASSIFIER_CRITERIA, REGRESSOR_CRITERIA, check_parameters
from gpuforest._fit.dataset import Dataset
from gpuforest._fit.tree_inputs import FitSettings
from gpuforest._model.trees import Array
from gpuforest._oob.scores import ClassErrors
from gpuforest._tables import (
    as_targets,
    device_of,
    number_labels,
    to_device,
    to_host,
)
from gpuforest._tables.rows import warn_of_reordered_rows
from gpuforest.sampling._in_bags import resample_bags

__all__ = [
    "ExtraTreesClassifier",
    "ExtraTreesRegressor",
    "RandomForestClassifier",
    "RandomForestRegressor",
]


class _Templated(BaseForest):
    """A forest that names the kind of its trees as scikit-learn's do."""

    @property
    def estimator(self) -> Any:
        """An unfitted tree of scikit-learn's, of the kind that its forest would grow."""
        from sklearn import tree  # slow to import

        cuts = "ExtraTree" if self._random_cuts else "DecisionTree"
        return getattr(tree, cuts + ("Classifier" if is_classifier(self) else "Regressor"))()

    @property
    def estimator_(self) -> Any:
        """`estimator`, once the forest is fitted."""
        _ = self._fitted  # or NotFittedError
        return self.estimator


class TreeClassifier(ClassifierMixin, BaseEnsemble):
    """The predictions of any ensemble of classification trees."""

    @property
    def n_classes_(self) -> int:
        return len(np.asarray(self._fitted.classes))

    def predict(self, X: Any) -> Array:
        """The first most probable class of each row.

        Labels that a GPU cannot hold, such as strings, come back in NumPy also for GPU input.
        """
        class_numbers = self._predict(X, "classes")
        return look_up(self.classes_, class_numbers)

    def predict_proba(self, X: Any) -> Array:
        """The class shares of each row's leaves, averaged over the trees, in `classes_` order.

        With `voting="hard"`, each class's share of the trees' votes.
        """
        return self._predict(X, "values")

    def predict_log_proba(self, X: Any) -> Array:
        """The natural logarithm of `predict_proba`."""
        shares = self.predict_proba(X)
        with np.errstate(divide="ignore"):
            # A GPU's logarithm may differ in the last bit.
            return to_device(np.log(to_host(shares)), device_of(shares))

    def staged_predict(self, X: Any) -> Iterator[Array]:
        """What `predict` gives with the first tree, the first two, and so on."""
        stages, device = self._stages(X)
        classes = self.classes_
        return (look_up(classes, to_device(shares.argmax(axis=1), device)) for shares in stages)

    def staged_predict_proba(self, X: Any) -> Iterator[Array]:
        """What `predict_proba` gives with the first tree, the first two, and so on."""
        stages, device = self._stages(X)
        return (to_device(shares, device) for shares in stages)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy of `predict(X)`."""
        warn_of_reordered_rows(X=X, y=y, sample_weight=sample_weight)
        predicted = self._predict(X, "classes")
        return _score(accuracy_score, number_labels(y, self.classes_), predicted, sample_weight)


@declares_parameters
class ForestClassifier(TreeClassifier, _Templated):
    """What both classifiers share."""

    _criteria = CLASSIFIER_CRITERIA

    _: KW_ONLY
    class_weight: Mapping[Any, float] | str | None = None
    sampler: Any = None
    voting: str = "soft"

    @property
    def oob_decision_function_(self) -> np.ndarray:
        """Each training row's class shares from the trees that did not draw it; NaN if all did."""
        return self._out_of_bag.predictions

    @property
    def oob_class_error_curve_(self) -> np.ndarray:
        """`oob_error_curve_` for the rows of each class, of shape (n_estimators, n_classes)."""
        return self._class_errors.curve

    @property
    def oob_confusion_(self) -> np.ndarray:
        """How many training rows of each class (down) get each prediction (across) out of bag."""
        return self._class_errors.confusion

    @property
    def _class_errors(self) -> ClassErrors:
        errors = self._out_of_bag.by_class
        assert errors is not None  # every classifier's results have them
        return errors

    def _hard_votes(self) -> bool:
        check_parameters({"voting": self.voting})  # it may have been set since the fit
        return self.voting == "hard"

    def _steer_bags(
        self, backend: Backend, data: Dataset, settings: FitSettings, seed: int
    ) -> tuple[Dataset, FitSettings]:
        if self.sampler is None:
            return super()._steer_bags(backend, data, settings, seed)
        is_balanced = isinstance(self.class_weight, str)
        return resample_bags(self.sampler, backend, data, settings, seed, is_balanced)


@declares_parameters
class ForestRegressor(RegressorMixin, _Templated):
    """What both regressors share."""

    _criteria = REGRESSOR_CRITERIA

    _: KW_ONLY
    criterion: str = "squared_error"
    max_features: float | str | None = 1.0

    @property
    def oob_prediction_(self) -> np.ndarray:
        """Each training row's prediction by the trees that did not draw it; NaN if all did."""
        return self._out_of_bag.predictions

    def predict(self, X: Any) -> Array:
        """The mean target of each row's leaves, averaged over the trees."""
        return self._predict(X, "values")

    def staged_predict(self, X: Any) -> Iterator[Array]:
        """What `predict` gives with the first tree, the first two, and so on."""
        stages, device = self._stages(X)
        return (to_device(means, device) for means in stages)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The coefficient of determination, R², of `predict(X)`."""
        warn_of_reordered_rows(X=X, y=y, sample_weight=sample_weight)
        return _score(r2_score, as_targets(y), self.predict(X), sample_weight)


@declares_parameters
class RandomForestClassifier(ForestClassifier):
    """A random forest classifier: each node takes the best cut in a few random columns."""


@declares_parameters
class RandomForestRegressor(ForestRegressor):
    """A random forest regressor: each node takes the best cut in its columns."""


@declares_parameters
class ExtraTreesClassifier(ForestClassifier):
    """An extra-trees classifier: each node takes the best of one random cut per column."""

    _random_cuts = True

    _: KW_ONLY
    bootstrap: bool = False


@declares_parameters
class ExtraTreesRegressor(ForestRegressor):
    """An extra-trees regressor: each node takes the best of one random cut per column."""

    _random_cuts = True

    _: KW_ONLY
    bootstrap: bool = False


def from_sklearn(forest: Any, device: str = "auto") -> BaseForest:
    """A fitted forest of scikit-learn's as the gpuforest estimator of the same name.

    It predicts the same, NaN included. Its bags are unknown, so it has no out-of-bag results.

    Parameters
    ----------
    forest : a random forest or extra-trees estimator from `sklearn.ensemble`, with one output
    device : str, default="auto"
        Where the new forest predicts.
    """
    from gpuforest._io.sklearn import import_forest  # scikit-learn's forests are slow to import

    return import_forest(forest, {name: globals()[name] for name in __all__}, device)


def _score(metric: Any, y: Any, predicted: Array, sample_weight: Any) -> float:
    weights = None if sample_weight is None else to_host(sample_weight)
    return float(metric(to_host(y), to_host(predicted), sample_weight=weights))
