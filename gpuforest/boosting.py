"""AdaBoost on the forests' trees."""

from collections.abc import Iterator
from typing import Any, Self

import numpy as np
from scipy.special import softmax
from sklearn.metrics import accuracy_score

from gpuforest._backends import get_backend
from gpuforest._backends.device import follow_data
from gpuforest._backends.memory import explain_shortage
from gpuforest._core.seeds import RandomState, resolve_seed
from gpuforest._core.settings import Criterion
from gpuforest._ensemble.base import show_progress
from gpuforest._ensemble.fitted import Fitted, Model
from gpuforest._ensemble.parameters import check_parameters, resolve_settings
from gpuforest._fit.boosting import boost, with_weighted_votes
from gpuforest._fit.dataset import read_dataset
from gpuforest._fit.grow import tree_keys
from gpuforest._model.traversal import impurity_importances
from gpuforest._model.trees import Array, join_trees
from gpuforest._tables import (
    device_of,
    name_infinite_column,
    number_labels,
    to_device,
    to_host,
)
from gpuforest._tables.rows import warn_of_reordered_rows
from gpuforest.forest import TreeClassifier

__all__ = ["AdaBoostClassifier"]

_PLAIN_TREES = {
    "min_samples_split": 2,
    "max_features_per_tree": None,
    "feature_combinations": 1,
    "max_leaf_nodes": None,
}


class AdaBoostClassifier(TreeClassifier):
    """SAMME boosting: each tree concentrates on the rows that those before it got wrong.

    Unlike scikit-learn's, it has no `estimator`: it grows the forests' own trees, so it takes
    text, categories, missing values and GPU arrays, and fits the same model on every device.

    Parameters
    ----------
    n_estimators : int, default=50
        The most rounds. Boosting stops early at a perfect tree, or at one no better than chance.
    max_depth : int or None, default=1
        The greatest depth of a tree.
    learning_rate : float, default=1.0
        A factor on the weight of each tree's vote, and so on how fast the rows' weights change.
    resample : bool, default=False
        Whether each round draws its rows by weight, instead of weighing all of them. A draw whose
        tree is no better than chance is made again, 20 times at most.
    min_samples_leaf : int or float, default=1
        The fewest distinct rows in a leaf. A float is a share of all rows.
    max_features : {"sqrt", "log2", "log2+1"}, int, float or None, default=None
        The columns tried at each node, as in the forests. None is all of them.
    categorical_features : "from_dtype", None, or names, positions or a mask, default='from_dtype'
        The columns whose values have no order. "from_dtype" takes text and categories.
    n_jobs : int or None, default=None
        Threads for predictions on the CPU, those that end each round included.
    random_state : int, RandomState, Generator or None, default=None
        An integer fixes the model bit for bit, on every device.
    verbose : int, default=0
        Above 0, `fit` shows a progress bar.
    device : str, default='auto'
        Where to fit and predict: "cpu", "cuda", "cuda:N", or "auto" for a GPU if one works.

    Attributes
    ----------
    estimator_weights_, estimator_errors_ : ndarray of shape (n_estimators,)
        The weight of each tree's vote, and its weighted error. Rounds after an early stop have
        weight 0 and error 1.
    estimators_ : sequence of AdaBoostClassifier
        Each tree as a model of its own. `model[:t]` is the first t rounds.
    classes_, n_features_in_, feature_names_in_, feature_importances_, device_
        As in the forests.
    """

    def __init__(
        self,
        n_estimators: int = 50,
        *,
        max_depth: int | None = 1,
        learning_rate: float = 1.0,
        resample: bool = False,
        min_samples_leaf: float = 1,
        max_features: float | str | None = None,
        categorical_features: Any = "from_dtype",
        n_jobs: int | None = None,
        random_state: RandomState = None,
        verbose: int = 0,
        device: str = "auto",
    ) -> None:
        self.n_estimators = n_estimators
        self.max_depth = max_depth
        self.learning_rate = learning_rate
        self.resample = resample
        self.min_samples_leaf = min_samples_leaf
        self.max_features = max_features
        self.categorical_features = categorical_features
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose
        self.device = device

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Boost. The arguments are those of a forest's `fit`; the weights start the first round."""
        check_parameters(vars(self))
        data = read_dataset(
            X,
            y,
            sample_weight,
            has_classes=True,
            categorical_features=self.categorical_features,
            is_reused=True,
        )
        shape = data.table.shape
        growth = resolve_settings(vars(self) | _PLAIN_TREES, Criterion.GINI, shape, data.n_classes)
        backend = get_backend(follow_data(self.device, device_of(data.table)), self.n_jobs)
        keys = tree_keys(resolve_seed(self.random_state), int(self.n_estimators))

        alphas, errors, parts = np.zeros(len(keys)), np.ones(len(keys)), []
        with (
            backend.activate(),
            name_infinite_column(data.schema.names),
            explain_shortage(backend, f"hold a table of shape {shape} and grow one tree"),
            show_progress(len(keys), self.verbose) as advance,
        ):
            rate, resample = float(self.learning_rate), bool(self.resample)
            for number, finished in enumerate(boost(backend, data, growth, keys, rate, resample)):
                parts.append(finished.tree)
                alphas[number], errors[number] = finished.alpha, finished.error
                advance(1)
            if not parts:
                raise ValueError(
                    "The first tree is no better than chance, so there is nothing to boost. "
                    "Raise max_depth, or check that X says something about y."
                )
            trees = join_trees(parts, backend.concatenate).moved(backend.to_host)

        model = Model(with_weighted_votes(trees, alphas[: len(trees)]))
        self.estimator_weights_, self.estimator_errors_ = alphas, errors
        return self._set_fitted(Fitted(model, data.schema, data.classes, backend.name))

    @property
    def feature_importances_(self) -> np.ndarray:
        """Each column's share of a tree's decrease in impurity, averaged by the votes' weights."""
        n_features = self._fitted.schema.n_features
        return impurity_importances(self.trees_, n_features, self.estimator_weights_)

    def decision_function(self, X: Any) -> Array:
        """For each class, the weighted mean of 1 for a vote and `-1 / (n_classes - 1)` for none.

        With two classes it is one number per row: the second class's, less the first's.
        """
        votes = self._predict(X, "values")
        return to_device(_decisions(to_host(votes)), device_of(votes))

    def predict_proba(self, X: Any) -> Array:
        """The softmax of the classes' decisions over `n_classes - 1`. It is not calibrated."""
        votes = self._predict(X, "values")
        return to_device(_probabilities(to_host(votes)), device_of(votes))

    def staged_decision_function(self, X: Any) -> Iterator[Array]:
        """What `decision_function` gives after each round."""
        stages, device = self._stages(X)
        return (to_device(_decisions(votes), device) for votes in stages)

    def staged_predict_proba(self, X: Any) -> Iterator[Array]:
        """What `predict_proba` gives after each round."""
        stages, device = self._stages(X)
        return (to_device(_probabilities(votes), device) for votes in stages)

    def staged_score(self, X: Any, y: Any, sample_weight: Any = None) -> Iterator[float]:
        """What `score` gives after each round."""
        warn_of_reordered_rows(X=X, y=y, sample_weight=sample_weight)
        stages, _ = self._stages(X)
        labels = number_labels(y, self.classes_)
        weights = None if sample_weight is None else to_host(sample_weight)
        return (
            float(accuracy_score(labels, votes.argmax(axis=1), sample_weight=weights))
            for votes in stages
        )

    def _take(self, trees: np.ndarray) -> Self:
        part = super()._take(trees)
        part.estimator_weights_ = self.estimator_weights_[trees]
        part.estimator_errors_ = self.estimator_errors_[trees]
        return part


def _margins(votes: np.ndarray) -> np.ndarray:
    """Each tree votes once, so a row's votes add up to the weight of all trees."""
    n_others = votes.shape[1] - 1
    shares = votes / votes.sum(axis=1, keepdims=True)
    return np.asarray(shares - (1 - shares) / n_others) if n_others else 0 * shares


def _decisions(votes: np.ndarray) -> np.ndarray:
    margins = _margins(votes)
    return margins[:, 1] - margins[:, 0] if votes.shape[1] == 2 else margins


def _probabilities(votes: np.ndarray) -> np.ndarray:
    return np.asarray(softmax(_margins(votes) / max(votes.shape[1] - 1, 1), axis=1))
