"""Drop columns, round by round, by their out-of-bag importance."""

from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, MetaEstimatorMixin, clone
from sklearn.feature_selection import SelectorMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from gpuforest._ensemble.base import open_like
from gpuforest._ensemble.forest import BaseForest, training_rows
from gpuforest._oob.rows import check_left_out
from gpuforest._tables import Schema, device_of, remember_columns, to_device, to_host
from gpuforest._tables.sources import open_table
from gpuforest.inspection import oob_importance
from gpuforest.inspection._losses import (
    LOSSES,
    calibrated_losses,
    choose_loss,
    mean_and_error,
    row_losses,
    shifts_shares,
)
from gpuforest.inspection._retraining import mark_columns
from gpuforest.selection._scores import (
    Scorer,
    find_scorer,
    host_targets,
    score_rows,
    scored_rows,
    scoring_copy,
)

JACKKNIFE_PARTS = 10


class OOBFeatureSelector(SelectorMixin, MetaEstimatorMixin, BaseEstimator):
    """Fit a forest, drop its least important columns, and repeat.

    Parameters
    ----------
    forest : a forest that leaves rows out of its bags
    n_features_to_select : int or float, default=None
        A number of columns, or a fraction of them. None takes the fewest whose out-of-bag loss is
        above the least by no more than the standard error of that difference.
    step : float, default=0.2
        The fraction of the remaining columns that a round drops; at least one.
    scoring : {"brier", "error", "squared_error"}, or as for `GridSearchCV`, default=None
        What sets of columns are compared by. The three losses are those of `oob_importance`, with
        the same default, and rank the columns too. A scorer's loss is its score, negated. With
        `class_weight` or a sampler, the shares are calibrated before the Brier score is taken.

    Attributes
    ----------
    support_ : a mask of the chosen columns
    n_features_ : their number
    ranking_ : 1 for a chosen column, 2 for those dropped last, and so on
    estimator_ : the forest that was fitted on the chosen columns
    results_ : dict of each round's "n_features", "error" (its loss) and "standard_error"
    """

    # With metadata routing, `groups` is for the splitter unless it is asked for, as in the forests.
    __metadata_request__fit: ClassVar = {"groups": False}

    def __init__(
        self,
        forest: BaseForest,
        n_features_to_select: float | None = None,
        *,
        step: float = 0.2,
        scoring: str | Scorer | None = None,
    ) -> None:
        self.forest = forest
        self.n_features_to_select = n_features_to_select
        self.step = step
        self.scoring = scoring

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Choose the columns. The arguments are those of the forest's `fit`."""
        template, n_features = scoring_copy(self.forest), open_table(X).shape[1]
        n_wanted = self._count_wanted(n_features)
        if not (isinstance(self.step, Real) and 0 < self.step < 1):
            raise ValueError(f"step must be a fraction between 0 and 1, not {self.step!r}.")
        names_loss = self.scoring is None or (
            isinstance(self.scoring, str) and self.scoring in LOSSES
        )
        loss = choose_loss(template, self.scoring if names_loss else None)
        scorer = None if names_loss else find_scorer(template, self.scoring)
        forest = clone(template).fit(X, y, sample_weight, groups)
        schema, table, columns = forest._fitted.schema, X, np.arange(n_features)
        last_rounds, errors = np.zeros(n_features, int), np.empty((0, 2))
        while True:
            last_rounds[columns] = len(errors)
            rows = training_rows(forest, table, y)
            targets, weights, keep = np.asarray(rows.targets), rows.weights, rows.keep
            del rows  # and its copy of the table
            if scorer is not None:
                losses, weights = _pseudo_losses(forest, scorer, y, sample_weight), None
            elif loss == "brier" and shifts_shares(forest):
                losses = calibrated_losses(forest, targets, weights, keep)
            else:
                losses = row_losses(forest, loss, targets, keep)
            errors = np.vstack([errors, _average(losses, weights)])
            if errors[-1, 0] <= errors[:, 0].min():
                least = losses
            # Most of a loss's own error is the luck of the rows, which all rounds share.
            excess, excess_error = _average(losses - least, weights)
            if n_wanted or excess <= excess_error:
                chosen_round, chosen_forest = len(errors) - 1, forest
            if len(columns) == (n_wanted or 1):
                break
            seed = template.random_state
            ranking = oob_importance(forest, table, y, random_state=seed, scoring=loss).ranking
            n_left = len(columns) - max(int(self.step * len(columns)), 1)
            columns = np.sort(columns[ranking[: max(n_left, n_wanted or 1)]])
            table = _take_columns(X, columns, schema)
            forest = clone(template)
            mark_columns(forest, schema, columns)
            forest.fit(table, y, sample_weight, groups)

        self.ranking_ = np.maximum(chosen_round - last_rounds, 0) + 1
        self.support_: np.ndarray = self.ranking_ == 1
        self.n_features_ = int(self.support_.sum())
        self.estimator_ = chosen_forest
        self.results_ = {
            "n_features": np.bincount(last_rounds)[::-1].cumsum()[::-1],
            "error": errors[:, 0],
            "standard_error": errors[:, 1],
        }
        self._schema: Schema = Schema(schema.names, n_features, labels=schema.labels)
        remember_columns(self, n_features, schema.names)
        return self

    def transform(self, X: Any) -> Any:
        """The chosen columns. A data frame stays one, with its dtypes."""
        columns, name = self.get_support(indices=True), type(self).__name__
        if (n_given := open_like(X, self._schema, name).shape[1]) != len(self.support_):
            raise ValueError(
                f"X has {n_given} features, but {name} is expecting {len(self.support_)} features "
                "as input."
            )
        return _take_columns(X, columns, self._schema)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = tags.target_tags.required = True
        return tags

    def _get_support_mask(self) -> np.ndarray:
        check_is_fitted(self)
        return np.asarray(self.support_)

    def _count_wanted(self, n_features: int) -> int | None:
        wanted = self.n_features_to_select
        if wanted is None:
            return None
        if isinstance(wanted, Real) and not isinstance(wanted, bool):
            count = float(wanted) * (1 if isinstance(wanted, Integral) else n_features)
            if 0 < count <= n_features:
                return max(int(count), 1)
        raise ValueError(
            f"n_features_to_select must be None, an integer from 1 to the {n_features} columns of "
            f"X, or a fraction above 0 and at most 1, not {wanted!r}."
        )


def _average(losses: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    """The mean of those that are not NaN, and its standard error."""
    return mean_and_error(losses[None], weights, ~np.isnan(losses))[:, 0]


def _pseudo_losses(forest: BaseForest, scorer: Scorer, y: Any, sample_weight: Any) -> np.ndarray:
    """The jackknife's stand-ins for rows' losses, which a score such as AUC does not have.

    Their mean is the negated score, and their standard error is the score's.
    """
    rows, y = scored_rows(forest), host_targets(forest, y)
    check_left_out(len(rows) > 0)
    parts = np.arange(len(rows)) % JACKKNIFE_PARTS
    scores = np.array(
        [
            score_rows(forest, scorer, rows[parts != left_out], y, sample_weight)
            for left_out in range(-1, JACKKNIFE_PARTS)
        ]
    )
    if not np.isfinite(scores).all():
        raise ValueError(
            f"scoring gives {scores[~np.isfinite(scores)][0]} on the out-of-bag rows, or on nine "
            "tenths of them, so it cannot compare columns. Check it, or leave scoring=None."
        )
    whole, others = scores[0], scores[1:]
    return np.asarray((JACKKNIFE_PARTS - 1) * (others - np.mean(others)) - whole)


def _take_columns(X: Any, columns: np.ndarray, schema: Schema) -> Any:
    if hasattr(X, "iloc"):
        return X.iloc[:, columns]
    source = open_table(X).in_order(schema.names, schema.labels)
    if source.keys:  # dicts
        keys = [source.keys[column] for column in columns]
        return [{key: row.get(key) for key in keys} for row in X]
    if source.is_frame:  # Arrow's or polars'
        return X.select(columns.tolist()) if hasattr(X, "column_names") else X[:, columns.tolist()]
    if sparse.issparse(X):
        return (X if X.format == "csc" else X.tocsr())[:, columns]
    if isinstance(X, list | tuple):
        X = np.array(X, object if source.block is None else None)
    if getattr(getattr(X, "dtype", None), "names", None):  # a structured array
        return X[[X.dtype.names[column] for column in columns]]
    values = X if isinstance(X, np.ndarray) else to_host(X)  # a masked array keeps its mask
    return to_device(values[:, columns], device_of(X))
