"""AdaBoost on the forests' trees."""

from collections.abc import Iterator
from numbers import Number
from typing import Any, Self

import numpy as np
from scipy.special import softmax
from sklearn.base import clone
from sklearn.metrics import accuracy_score
from sklearn.tree import DecisionTreeClassifier, ExtraTreeClassifier

from gpuforest._backends import get_backend
from gpuforest._backends.device import follow_data
from gpuforest._backends.memory import explain_shortage
from gpuforest._core.seeds import RandomState, resolve_seed
from gpuforest._core.settings import GrowthSettings
from gpuforest._ensemble.base import show_progress, type_name
from gpuforest._ensemble.fitted import Fitted, Model
from gpuforest._ensemble.parameters import CLASSIFIER_CRITERIA, check_parameters, resolve_settings
from gpuforest._fit.boosting import boost, with_weighted_votes
from gpuforest._fit.dataset import read_dataset
from gpuforest._fit.grow import tree_keys
from gpuforest._model.pruning import prune
from gpuforest._model.traversal import impurity_importances
from gpuforest._model.trees import Array, Trees, join_trees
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

_PLAIN_TREES = {"max_features_per_tree": None, "feature_combinations": 1}
_SHORTCUTS = {"max_depth": 1, "min_samples_leaf": 1, "max_features": None}  # with their defaults
_PRUNING = ("max_leaf_nodes", "min_impurity_decrease", "ccp_alpha")
# What is read from a decision tree. As in scikit-learn, the booster's seed replaces the tree's.
_TREE_PARAMETERS = {"criterion", "splitter", "min_samples_split", "random_state"}
_TREE_PARAMETERS |= {*_SHORTCUTS, *_PRUNING}


class AdaBoostClassifier(TreeClassifier):
    """SAMME boosting: each tree concentrates on the rows that those before it got wrong.

    Unlike scikit-learn's, it boosts only trees, and grows them as the forests do. So it takes
    text, categories, missing values and GPU arrays, and fits the same model on every device.

    Parameters
    ----------
    estimator : DecisionTreeClassifier, ExtraTreeClassifier or None, default=None
        A tree of scikit-learn's whose parameters each round uses. With None, `max_depth`,
        `min_samples_leaf` and `max_features` describe the tree.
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
    estimator_ : DecisionTreeClassifier or ExtraTreeClassifier
        An unfitted tree with the rounds' parameters.
    estimators_ : sequence of AdaBoostClassifier
        Each tree as a model of its own, with a `tree_`. `model[:t]` is the first t rounds.
    classes_, n_features_in_, feature_names_in_, feature_importances_, device_
        As in the forests.
    """

    def __init__(
        self,
        estimator: Any = None,
        *,
        n_estimators: int = 50,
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
        self.estimator = estimator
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
        template = self._template()
        data = read_dataset(
            X,
            y,
            sample_weight,
            has_classes=True,
            categorical_features=self.categorical_features,
            is_reused=True,
        )
        if data.n_outputs > 1:
            raise ValueError(
                f"y should be a 1d array, got shape {data.targets.shape}. Boosting takes one "
                "output, and the forests take several."
            )
        shape = data.table.shape
        growth = _resolve_growth(template, shape, data.n_classes)
        backend = get_backend(follow_data(self.device, device_of(data.table)), self.n_jobs)
        keys = tree_keys(resolve_seed(self.random_state), int(self.n_estimators))

        def cut_back(tree: Trees) -> Trees:
            if not any(limits := [getattr(template, name) for name in _PRUNING]):
                return tree
            return prune(tree.moved(backend.to_host), *limits).moved(backend.asarray)

        alphas, errors, parts = np.zeros(len(keys)), np.ones(len(keys)), []
        with (
            backend.activate(),
            name_infinite_column(data.schema.names),
            explain_shortage(backend, f"hold a table of shape {shape} and grow one tree"),
            show_progress(len(keys), self.verbose) as advance,
        ):
            rate, resample = float(self.learning_rate), bool(self.resample)
            rounds = boost(backend, data, growth, keys, rate, resample, cut_back)
            for number, finished in enumerate(rounds):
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
    def estimator_(self) -> Any:
        """An unfitted tree of scikit-learn's, with the parameters of the rounds."""
        _ = self._fitted  # or NotFittedError
        return self._template()

    @property
    def criterion(self) -> str:
        """The impurity that splits reduce. It is set on `estimator`."""
        return getattr(self.estimator, "criterion", "gini")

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

    def to_sklearn(self) -> Any:
        """This model as scikit-learn's `AdaBoostClassifier`, which predicts the same classes.

        Categorical columns, times and columns too fine for float32 raise a ValueError.
        """
        from gpuforest._io.sklearn_boosting import to_sklearn  # slow to import

        growth = _resolve_growth(self.estimator_, (1, self.n_features_in_), self.n_classes_)
        return to_sklearn(self, growth.n_candidates)

    def _template(self) -> Any:
        """A new tree of scikit-learn's that has the checked parameters of the rounds."""
        shortcuts = {name: getattr(self, name) for name in _SHORTCUTS}
        if self.estimator is None:
            return DecisionTreeClassifier(**shortcuts)
        _check_tree(self.estimator)
        for name, value in shortcuts.items():
            if value != _SHORTCUTS[name]:
                raise ValueError(f"With an estimator, set {name}={value!r} on that tree instead.")
        return clone(self.estimator)

    def _softmax_factor(self) -> float:
        """`_probabilities`, less what is the same for all classes."""
        mean_weight = self.estimator_weights_[: len(self)].mean()
        return float(self.n_classes_ / max(self.n_classes_ - 1, 1) ** 2 / mean_weight)

    def _take(self, trees: np.ndarray) -> Self:
        part = super()._take(trees)
        part.estimator_weights_ = self.estimator_weights_[trees]
        part.estimator_errors_ = self.estimator_errors_[trees]
        return part


def _check_tree(tree: Any) -> None:
    if isinstance(tree, Number):
        raise TypeError(
            f"The first argument is the estimator, a decision tree. Write n_estimators={tree}."
        )
    if type(tree) not in (DecisionTreeClassifier, ExtraTreeClassifier):
        raise TypeError(
            "estimator must be None, or scikit-learn's DecisionTreeClassifier or "
            f"ExtraTreeClassifier, not {type_name(tree)}. scikit-learn's AdaBoostClassifier "
            "boosts other models."
        )
    given, defaults = tree.get_params(), type(tree)().get_params()
    for name in sorted(given.keys() - _TREE_PARAMETERS):
        if not np.array_equal(given[name], defaults[name]):
            raise ValueError(
                f"Boosted trees do not support the estimator's {name}. Leave it at "
                f"{defaults[name]!r}."
            )
    check_parameters({name: given[name] for name in _TREE_PARAMETERS}, CLASSIFIER_CRITERIA)
    if tree.splitter not in ("best", "random"):
        raise ValueError(f'splitter must be "best" or "random", but it is {tree.splitter!r}.')


def _resolve_growth(tree: Any, shape: tuple[int, int], n_classes: int) -> GrowthSettings:
    criterion, random_cuts = CLASSIFIER_CRITERIA[tree.criterion], tree.splitter == "random"
    return resolve_settings(vars(tree) | _PLAIN_TREES, criterion, shape, n_classes, random_cuts)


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
