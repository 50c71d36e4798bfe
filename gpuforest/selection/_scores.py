"""Forests that score themselves out of bag, and scikit-learn's scorers on their predictions."""

from collections.abc import Callable
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.metrics import check_scoring
from sklearn.utils import Tags, get_tags
from sklearn.utils.metaestimators import available_if

from gpuforest._core.seeds import resolve_seed
from gpuforest._ensemble.forest import BaseForest, check_forest
from gpuforest._tables import to_host

Scorer = Callable[..., float]


def scoring_copy(forest: BaseForest) -> BaseForest:
    """An unfitted copy that scores itself. Its clones share a seed, and so their bags."""
    check_forest(forest)
    copy: BaseForest = clone(forest)
    if not isinstance(copy.random_state, Integral):
        copy.set_params(random_state=resolve_seed(copy.random_state))
    return copy.set_params(oob_score=copy.oob_score or True)  # type: ignore[no-any-return]


def find_scorer(forest: Any, scoring: object) -> Scorer:
    if not (isinstance(scoring, str) or callable(scoring)):
        raise ValueError(f"scoring must be None, one name or one scorer, not {scoring!r}.")
    return check_scoring(forest, scoring)


def scored_rows(forest: Any) -> np.ndarray:
    """The numbers of the rows that have an out-of-bag prediction."""
    values = forest._out_of_bag.predictions
    return np.flatnonzero(~np.isnan(values if values.ndim == 1 else values[:, 0]))


def host_targets(forest: Any, y: Any) -> np.ndarray:
    """In the shape of the forest's predictions."""
    return to_host(y).ravel() if forest.n_outputs_ == 1 else to_host(y)


def score_rows(forest: Any, scorer: Scorer, rows: np.ndarray, y: Any, sample_weight: Any) -> float:
    """The score of some of the `scored_rows`, given the `y` and weights of all rows."""
    if not len(rows):
        return np.nan
    y, weights = host_targets(forest, y), {}
    if sample_weight is not None:
        weights["sample_weight"] = np.broadcast_to(to_host(sample_weight), len(y))[rows]
    return float(scorer(_OutOfBag(forest), rows, y[rows], **weights))


class _OutOfBag(BaseEstimator):
    """Stands for a forest before a scorer. Its X holds the numbers of training rows."""

    def __init__(self, forest: Any) -> None:
        self.forest = forest

    @property
    def classes_(self) -> Any:
        return self.forest.classes_

    def predict(self, rows: np.ndarray) -> Any:
        if hasattr(self, "classes_"):
            return self.forest._label(self.forest._out_of_bag.predictions[rows], None)
        return self.forest.oob_prediction_[rows]

    @available_if(lambda self: hasattr(self, "classes_"))  # type: ignore[untyped-decorator]
    def predict_proba(self, rows: np.ndarray) -> Any:
        return self.forest._by_output(self.forest._out_of_bag.predictions[rows], None)

    def __sklearn_tags__(self) -> Tags:
        return get_tags(self.forest)
