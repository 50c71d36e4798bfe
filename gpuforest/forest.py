"""Random forests for classification and regression."""

from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.metrics import accuracy_score, r2_score

from gpuforest._base import BaseForest, look_up
from gpuforest._seeds import RandomState
from gpuforest._tables import as_targets, device_of, encode_labels, to_device, to_host
from gpuforest._trees.nodes import Array
from gpuforest._trees.parameters import CLASSIFIER_CRITERIA, REGRESSOR_CRITERIA

__all__ = ["RandomForestClassifier", "RandomForestRegressor"]


class RandomForestClassifier(ClassifierMixin, BaseForest):
    """A random forest classifier that grows the same trees on a GPU and on the CPU.

    It differs from scikit-learn's in that X is never cast to float32, nodes of more than 64 rows
    are searched through histograms, and a GPU array in gives a GPU array out.

    Parameters
    ----------
    n_estimators : int, default=100
        The number of trees.
    criterion : {"gini", "entropy", "log_loss"}, default="gini"
        The impurity that splits reduce. The last two are the same.
    max_depth : int or None, default=None
        The greatest depth of a tree; None sets no limit.
    min_samples_split : int or float, default=2
        The fewest distinct rows in a node that is split. A float is a share of all rows.
    min_samples_leaf : int or float, default=1
        The fewest distinct rows in a leaf. A float is a share of all rows.
    max_features : {"sqrt", "log2", "log2+1"}, int, float or None, default="sqrt"
        The columns tried at each node: a rule, a count, a share, or None for all.
        A node that none of them can split draws more.
    bootstrap : bool, default=True
        Whether each tree draws its rows with replacement, rather than taking them all.
    n_jobs : int or None, default=None
        Threads on the CPU, counted as in scikit-learn. It never changes a result.
    random_state : int, RandomState, Generator or None, default=None
        An integer fixes the forest bit for bit, on every device.
    verbose : int, default=0
        Above 0, `fit` shows a progress bar.
    device : str, default="auto"
        Where to fit and predict: "cpu", "cuda", "cuda:N", or "auto" for a working GPU if there
        is one and else the CPU.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted labels.
    n_classes_ : int
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Only after a fit on a data frame whose column names are strings.
    feature_importances_ : ndarray of shape (n_features_in_,)
    device_ : str
        Where the forest was fitted, such as "cpu" or "cuda:0".
    trees_ : Trees
        The node arrays.
    """

    _criteria = CLASSIFIER_CRITERIA

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        criterion: str = "gini",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        max_features: float | str | None = "sqrt",
        bootstrap: bool = True,
        n_jobs: int | None = None,
        random_state: RandomState = None,
        verbose: int = 0,
        device: str = "auto",
    ) -> None:
        self.n_estimators = n_estimators
        self.criterion = criterion
        self.max_depth = max_depth
        self.min_samples_split = min_samples_split
        self.min_samples_leaf = min_samples_leaf
        self.max_features = max_features
        self.bootstrap = bootstrap
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose
        self.device = device

    @property
    def n_classes_(self) -> int:
        return len(self.classes_)

    def predict(self, X: Any) -> Array:
        """The first most probable class of each row.

        Labels that a GPU cannot hold, such as strings, come back in NumPy also for GPU input.
        """
        class_numbers = self._predict(X, "classes")
        return look_up(self.classes_, class_numbers)

    def predict_proba(self, X: Any) -> Array:
        """The class shares of each row's leaves, averaged over the trees, in `classes_` order."""
        return self._predict(X, "values")

    def predict_log_proba(self, X: Any) -> Array:
        """The natural logarithm of `predict_proba`."""
        shares = self.predict_proba(X)
        with np.errstate(divide="ignore"):
            # A GPU's logarithm may differ in the last bit.
            return to_device(np.log(to_host(shares)), device_of(shares))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy of `predict(X)`."""
        return _score(accuracy_score, y, self.predict(X), sample_weight)

    def _read_targets(self, y: Any) -> tuple[np.ndarray, np.ndarray]:
        return encode_labels(y)


class RandomForestRegressor(RegressorMixin, BaseForest):
    """A random forest regressor that grows the same trees on a GPU and on the CPU.

    Its parameters and attributes are those of `RandomForestClassifier`, less the classes and but
    for these two.

    Parameters
    ----------
    criterion : {"squared_error"}, default="squared_error"
        The impurity that splits reduce.
    max_features : {"sqrt", "log2", "log2+1"}, int, float or None, default=1.0
        The columns tried at each node; all of them by default.
    """

    _criteria = REGRESSOR_CRITERIA

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        criterion: str = "squared_error",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        max_features: float | str | None = 1.0,
        bootstrap: bool = True,
        n_jobs: int | None = None,
        random_state: RandomState = None,
        verbose: int = 0,
        device: str = "auto",
    ) -> None:
        self.n_estimators = n_estimators
        self.criterion = criterion
        self.max_depth = max_depth
        self.min_samples_split = min_samples_split
        self.min_samples_leaf = min_samples_leaf
        self.max_features = max_features
        self.bootstrap = bootstrap
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose
        self.device = device

    def predict(self, X: Any) -> Array:
        """The mean target of each row's leaves, averaged over the trees."""
        return self._predict(X, "values")

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The coefficient of determination, R², of `predict(X)`."""
        return _score(r2_score, y, self.predict(X), sample_weight)

    def _read_targets(self, y: Any) -> tuple[None, np.ndarray]:
        return None, as_targets(y)


def _score(metric: Any, y: Any, predicted: Array, sample_weight: Any) -> float:
    weights = None if sample_weight is None else to_host(sample_weight)
    return float(metric(to_host(y), to_host(predicted), sample_weight=weights))
