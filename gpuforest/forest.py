"""Random forests and extra-trees, for classification and regression."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import KW_ONLY
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin, is_classifier
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import Tags

from gpuforest._backends.protocol import Backend
from gpuforest._ensemble.base import BaseEnsemble, look_up
from gpuforest._ensemble.declarations import declares_parameters
from gpuforest._ensemble.forest import BaseForest, NoOutOfBagError
from gpuforest._ensemble.parameters import CLASSIFIER_CRITERIA, REGRESSOR_CRITERIA, check_parameters
from gpuforest._fit.dataset import Dataset
from gpuforest._fit.tree_inputs import FitSettings
from gpuforest._model.leaves import first_maxima, pad_outputs
from gpuforest._model.trees import Array
from gpuforest._oob.scores import ClassErrors
from gpuforest._tables import check_sample_counts, device_of, to_device, to_host
from gpuforest._tables.rows import warn_of_reordered_rows
from gpuforest._tables.targets import join_classes, number_outputs, read_targets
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
    def n_classes_(self) -> Any:
        """The number of classes, or a list of them for several outputs."""
        counts = np.diff(self._fitted.model.output_starts).tolist()
        return counts if len(counts) > 1 else counts[0]

    def predict(self, X: Any) -> Array:
        """The first most probable class of each row, with a column for each of several outputs.

        Labels that a GPU cannot hold, such as strings, come back in NumPy also for GPU input.
        """
        if self._fitted.model.n_outputs == 1:
            return look_up(self.classes_, self._predict(X, "classes"))
        shares = self._predict(X, "values")
        return self._label(to_host(shares), device_of(shares))

    def predict_proba(self, X: Any) -> Array:
        """The class shares of each row's leaves, averaged over the trees, in `classes_` order.

        With `voting="hard"`, each class's share of the trees' votes. Several outputs give a list,
        with an array for each.
        """
        shares = self._predict(X, "values")
        if self._fitted.model.n_outputs == 1:
            return shares
        return self._by_output(to_host(shares), device_of(shares))

    def predict_log_proba(self, X: Any) -> Array:
        """The natural logarithm of `predict_proba`."""
        shares = self.predict_proba(X)
        return list(map(_logarithm, shares)) if isinstance(shares, list) else _logarithm(shares)

    def staged_predict(self, X: Any) -> Iterator[Array]:
        """What `predict` gives with the first tree, the first two, and so on."""
        (stages, device), fitted = self._stages(X), self._copy()
        return (fitted._label(shares, device) for shares in stages)

    def staged_predict_proba(self, X: Any) -> Iterator[Array]:
        """What `predict_proba` gives with the first tree, the first two, and so on."""
        (stages, device), fitted = self._stages(X), self._copy()
        return (fitted._by_output(shares, device) for shares in stages)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy of `predict(X)`. With several outputs, a row must be right in all."""
        warn_of_reordered_rows(X=X, y=y, sample_weight=sample_weight)
        model = self._fitted.model
        if model.n_outputs == 1:
            predicted = self._predict(X, "classes")
            return _score(
                accuracy_score, number_outputs(y, self.classes_), predicted, sample_weight
            )
        predicted = first_maxima(to_host(self._predict(X, "values")), model.output_starts)
        numbers = number_outputs(y, self.classes_)
        check_sample_counts(len(predicted), len(numbers))
        is_right = (numbers == predicted).all(axis=1)
        return _score(accuracy_score, np.ones_like(is_right), is_right, sample_weight)

    def _label(self, shares: np.ndarray, device: str | None) -> Array:
        """What `predict` gives for the "values" on the host."""
        model = self._fitted.model
        if model.n_outputs == 1:
            return look_up(self.classes_, to_device(shares.argmax(axis=1), device))
        cells = first_maxima(shares, model.output_starts) + model.output_starts[:-1]
        return look_up(join_classes(self.classes_), to_device(cells, device))

    def _by_output(self, shares: np.ndarray, device: str | None) -> Array:
        """What `predict_proba` gives for them."""
        parts = np.hsplit(shares, self._fitted.model.output_starts[1:-1])
        parts = [to_device(np.ascontiguousarray(part), device) for part in parts]
        return parts if len(parts) > 1 else parts[0]


@declares_parameters
class ForestClassifier(TreeClassifier, _Templated):
    """What both classifiers share."""

    _criteria = CLASSIFIER_CRITERIA

    _: KW_ONLY
    class_weight: Mapping[Any, float] | Sequence[Any] | str | None = None
    sampler: Any = None
    voting: str = "soft"

    @property
    def oob_decision_function_(self) -> np.ndarray:
        """Each training row's class shares from the trees that did not draw it; NaN if all did.

        Several outputs give the shape (n_samples, n_classes, n_outputs), with zeros where an output
        has fewer classes than another.
        """
        shares, model = self._out_of_bag.predictions, self._fitted.model
        if model.n_outputs == 1:
            return shares
        padded = pad_outputs(shares, model.output_starts)
        padded[np.isnan(shares[:, 0])] = np.nan
        return padded.swapaxes(1, 2)

    @property
    def oob_class_error_curve_(self) -> np.ndarray:
        """`oob_error_curve_` for the rows of each class, of shape (n_estimators, n_classes)."""
        return self._class_errors.curve

    @property
    def oob_confusion_(self) -> np.ndarray:
        """How many training rows of each class (down) get each prediction (across) out of bag."""
        return self._class_errors.confusion

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    @property
    def _class_errors(self) -> ClassErrors:
        if (errors := self._out_of_bag.by_class) is None:
            raise NoOutOfBagError(
                "A forest with several outputs has no errors by class. Compute those of an output "
                "from oob_decision_function_."
            )
        return errors

    def _hard_votes(self) -> bool:
        check_parameters({"voting": self.voting})  # it may have been set since the fit
        return self.voting == "hard"

    def _steer_bags(
        self, backend: Backend, data: Dataset, settings: FitSettings, seed: int
    ) -> tuple[Dataset, FitSettings]:
        if self.sampler is None:
            return super()._steer_bags(backend, data, settings, seed)
        if data.n_outputs > 1:
            raise ValueError(
                f"A sampler balances the classes of one output, but y has {data.n_outputs}. "
                "Use class_weight, or fit a forest for each output."
            )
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
        """The coefficient of determination, R², of `predict(X)`, averaged over any outputs."""
        warn_of_reordered_rows(X=X, y=y, sample_weight=sample_weight)
        return _score(r2_score, read_targets(y), self.predict(X), sample_weight)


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
    forest : a random forest or extra-trees estimator from `sklearn.ensemble`
    device : str, default="auto"
        Where the new forest predicts.
    """
    from gpuforest._io.sklearn import import_forest  # scikit-learn's forests are slow to import

    return import_forest(forest, {name: globals()[name] for name in __all__}, device)


def _logarithm(shares: Array) -> Array:
    with np.errstate(divide="ignore"):  # a GPU's own may differ in the last bit
        return to_device(np.log(to_host(shares)), device_of(shares))


def _score(metric: Any, y: Any, predicted: Array, sample_weight: Any) -> float:
    weights = None if sample_weight is None else to_host(sample_weight)
    return float(metric(to_host(y), to_host(predicted), sample_weight=weights))
