"""A grid search that scores each forest on its own out-of-bag rows."""

import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, Self

import numpy as np
from scipy.stats import rankdata
from sklearn.base import BaseEstimator, MetaEstimatorMixin, clone
from sklearn.model_selection import ParameterGrid
from sklearn.utils import Tags, get_tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from gpuforest._core.warn import warn_caller
from gpuforest._ensemble.forest import BaseForest
from gpuforest._model.trees import Array
from gpuforest._tables import device_of, to_host
from gpuforest._tables.targets import number_outputs
from gpuforest.inspection._losses import (
    calibrated_losses,
    mean_and_error,
    row_losses,
    shifts_shares,
)
from gpuforest.selection._scores import (
    Scorer,
    find_scorer,
    host_targets,
    score_rows,
    scored_rows,
    scoring_copy,
)

Grid = Mapping[str, Sequence[Any]]


class OOBSearch(MetaEstimatorMixin, BaseEstimator):
    """Fit one forest for each point of a grid, and keep the best by out-of-bag score.

    Parameters
    ----------
    forest : a forest that leaves rows out of its bags
    param_grid : dict of lists, or list of such dicts
        As for `GridSearchCV`.
    scoring : str or scorer, default=None
        As for `GridSearchCV`. The highest wins. None takes the forest's `oob_score_`, and settles
        a classifier's ties, which a rare class makes common, by the Brier score.

    Attributes
    ----------
    best_params_, best_score_, best_index_ : of the first best point. The score is optimistic.
    best_estimator_ : its forest, fitted on all rows
    results_ : dict of "params", "score", "rank", "fit_time" and each "param_<name>"
    """

    # With metadata routing, `groups` is for the splitter unless it is asked for, as in the forests.
    __metadata_request__fit: ClassVar = {"groups": False}

    def __init__(
        self,
        forest: BaseForest,
        param_grid: Grid | Sequence[Grid],
        scoring: str | Scorer | None = None,
    ) -> None:
        self.forest = forest
        self.param_grid = param_grid
        self.scoring = scoring

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Try every point. The arguments are those of the forest's `fit`."""
        template, scorer = scoring_copy(self.forest), self._scorer()
        grid = list(ParameterGrid(self.param_grid))
        if not grid:
            raise ValueError("param_grid is an empty list. Give it at least one dict.")
        if any("oob_score" in point for point in grid):
            raise ValueError("param_grid cannot set oob_score. Choose the score with scoring.")
        untried = [clone(template).set_params(**clone(point, safe=False)) for point in grid]
        data, scores, seconds = None, np.full(len(grid), np.nan), np.zeros(len(grid))
        best, keeps, tie_scores = None, set(), np.zeros(len(grid))
        calibrate = all(map(shifts_shares, untried))  # all ties are settled by one loss
        for index in range(len(grid)):
            forest, start = untried.pop(0), time.perf_counter()  # only the best stays in memory
            if type(forest).fit is BaseForest.fit:
                arguments = X, y, sample_weight, groups
                data = forest._read_dataset(*arguments, is_reused=True, previous=data)
                forest._fit_dataset(data, forest.device)
            else:  # a subclass's own `fit` may change the data
                forest.fit(X, y, sample_weight, groups)
            seconds[index] = time.perf_counter() - start
            scores[index], tie_scores[index] = _score(forest, scorer, y, sample_weight, calibrate)
            keep = forest._bags.baggings[0].keep
            keeps.add(None if keep is None else np.packbits(keep).tobytes())
            if not np.isnan(scores[index]) and (
                best is None
                or (scores[index], tie_scores[index]) > (scores[best[0]], tie_scores[best[0]])
            ):
                best = index, forest
        if best is None:
            raise ValueError(
                "Every forest's out-of-bag score is NaN, so none is the best. Check scoring, and "
                f"that n_samples={len(to_host(y))} leaves rows out of the bags."
            )
        if len(keeps) > 1:
            warn_caller(
                "The scores are of different rows, and so not comparable: a forest is not scored "
                "on a class whose class_weight is zero. Give that class a small weight."
            )
        if scorer is None and callable(template.oob_score):
            _warn_of_loss(template.oob_score, host_targets(best[1], y), scores[best[0]])

        self.best_index_, self.best_estimator_ = best
        self.best_params_, self.best_score_ = grid[best[0]], float(scores[best[0]])
        self.results_ = {
            **{
                f"param_{name}": np.fromiter((point.get(name) for point in grid), object)
                for name in sorted({name for point in grid for name in point})
            },
            "params": grid,
            "score": scores,
            "rank": _rank(scores, tie_scores),
            "fit_time": seconds,
        }
        return self

    def predict(self, X: Any) -> Array:
        """The best forest's predictions."""
        return self._best().predict(X)

    @available_if(lambda self: hasattr(self.forest, "predict_proba"))  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any) -> Array:
        """The best forest's class shares."""
        return self._best().predict_proba(X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The best forest's score on other rows: by `scoring`, or else its accuracy or R²."""
        if (scorer := self._scorer()) is None:
            return float(self._best().score(X, y, sample_weight))
        weights = {} if sample_weight is None else {"sample_weight": to_host(sample_weight)}
        return float(scorer(self._best(), to_host(X) if device_of(X) else X, to_host(y), **weights))

    @property
    def classes_(self) -> Any:
        return self._best().classes_

    @property
    def n_features_in_(self) -> Any:
        return self._best().n_features_in_

    @property
    def feature_names_in_(self) -> Any:
        return self._best().feature_names_in_

    def __sklearn_tags__(self) -> Tags:
        return get_tags(self.forest)

    def _best(self) -> Any:
        check_is_fitted(self, "best_estimator_")
        return self.best_estimator_

    def _scorer(self) -> Scorer | None:
        return None if self.scoring is None else find_scorer(self.forest, self.scoring)


def _score(
    forest: Any, scorer: Scorer | None, y: Any, sample_weight: Any, calibrate: bool
) -> tuple[float, float]:
    """The score, and a second one that settles ties. Both are better if higher."""
    if scorer is not None:
        return score_rows(forest, scorer, scored_rows(forest), y, sample_weight), 0.0
    if not hasattr(forest, "classes_") or np.isnan(forest.oob_score_):
        return float(forest.oob_score_), 0.0
    y = number_outputs(y, forest.classes_)
    weights = None if sample_weight is None else np.broadcast_to(to_host(sample_weight), len(y))
    losses = calibrated_losses(forest, y, weights) if calibrate else row_losses(forest, "brier", y)
    return float(forest.oob_score_), -mean_and_error(losses[None], weights, ~np.isnan(losses))[0, 0]


def _rank(scores: np.ndarray, tie_scores: np.ndarray) -> np.ndarray:
    """1 for the best. Equal points share a rank, and NaN comes last."""
    places = rankdata(np.where(np.isnan(scores), np.inf, -scores), "min")
    return np.asarray(rankdata(places * len(places) + rankdata(-tie_scores, "min"), "min"), int)


def _warn_of_loss(metric: Callable[..., float], y: np.ndarray, best_score: float) -> None:
    if metric(y, y) < best_score:
        warn_caller(
            "The forest's oob_score is lower for perfect predictions, so it seems to be an error, "
            "and the search has kept the highest. Pass scoring, such as "
            "make_scorer(metric, greater_is_better=False)."
        )
