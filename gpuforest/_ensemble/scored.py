"""What a forest knows of its own error after a fit with `oob_score`."""

import inspect
import math
from collections.abc import Callable
from dataclasses import replace
from numbers import Real
from typing import Any, Self, SupportsIndex

import numpy as np

from gpuforest._backends.protocol import OobSums, Scoring
from gpuforest._core.warn import warn_caller
from gpuforest._ensemble.base import FittedForest
from gpuforest._oob.rows import TrainingRows
from gpuforest._oob.scores import ClassErrors, OutOfBag, describe, make_scoring
from gpuforest._oob.summary import Summary, summarize


class NoOutOfBagError(AttributeError, ValueError):
    """As an AttributeError, it lets `hasattr` tell whether a forest has the results."""


class ScoredForest(FittedForest):
    oob_score: bool | Callable[..., float]

    classes_: np.ndarray  # of a classifier
    _out_of_bag: OutOfBag | None
    _n_candidates: int  # the columns tried at a node, in the latest fit

    @property
    def oob_score_(self) -> float:
        """Accuracy or R² out of bag, or what the callable `oob_score` returned."""
        return self._results().score

    @property
    def oob_error_curve_(self) -> np.ndarray:
        """The error rate, or mean squared error, of the first tree, the first two, and so on."""
        return self._results().error_curve

    @property
    def oob_tree_errors_(self) -> np.ndarray:
        """Each tree's own error rate, or mean squared error, on the rows that it did not draw."""
        return self._results().tree_errors

    def summary(self) -> Summary:
        """The kind and size of the forest and its out-of-bag errors, as text to print."""
        results = self._results()
        return summarize(
            type(self).__name__, self._n_candidates, results, vars(self).get("classes_")
        )

    def __getitem__(self, index: SupportsIndex | slice) -> Self:
        """One tree, or a slice of the trees, as a fitted forest without out-of-bag results."""
        part = super().__getitem__(index)
        part._out_of_bag = None
        return part

    def _results(self) -> OutOfBag:
        self._fitted_model()
        if self._out_of_bag is None:
            self._bags.check_known()
            raise NoOutOfBagError(
                f"This {type(self).__name__} has no out-of-bag results. Only a fit with "
                "oob_score=True gives them, and slices and merges of forests do not keep them."
            )
        return self._out_of_bag

    def _class_errors(self) -> ClassErrors:
        errors = self._results().by_class
        assert errors is not None  # only classifiers ask
        return errors

    def _hard_votes(self) -> bool:
        return False

    def _score_out_of_bag(self, rows: TrainingRows, classes: np.ndarray | None) -> OutOfBag:
        assert rows.targets is not None
        scoring = make_scoring(rows.targets, rows.weights, self._hard_votes())
        oob_sums = _sum_out_of_bag(rows, scoring)
        results = describe(oob_sums, scoring)
        _warn_of_unscored(oob_sums.n_unscored, len(scoring.y))
        if callable(self.oob_score):
            score = _call_metric(self.oob_score, results.predictions, scoring, classes)
            results = replace(results, score=score)
        if (keep := rows.keep) is not None:
            predictions = np.full((len(keep), *results.predictions.shape[1:]), np.nan)
            predictions[keep] = results.predictions
            results = replace(results, predictions=predictions)
        return results


def _sum_out_of_bag(rows: TrainingRows, scoring: Scoring) -> OobSums:
    try:
        return rows.sum_out_of_bag(scoring)
    except MemoryError:
        if rows.backend.name == "cpu":
            raise
    warn_caller(
        f"{rows.backend.name} has no room for all the trees, so the CPU finds the out-of-bag "
        "results. They are the same, but take longer.",
        RuntimeWarning,
    )
    return rows.on_cpu().sum_out_of_bag(scoring)


def _warn_of_unscored(n_unscored: int, n_rows: int) -> None:
    if n_unscored:
        warn_caller(
            f"Some inputs do not have OOB scores: {n_unscored:,} of {n_rows:,} rows are in every "
            "tree's bag. They are NaN, and count in no out-of-bag score. Use more trees."
        )


def _call_metric(
    metric: Callable[..., float], means: np.ndarray, scoring: Scoring, classes: np.ndarray | None
) -> float:
    """`metric(y, predicted)` on the scored rows, with their weights if it takes any."""
    scored = ~np.isnan(means if classes is None else means[:, 0])
    if not scored.any():
        return math.nan
    y, predicted = scoring.y[scored], means[scored]
    if classes is not None:
        y, predicted = classes[y], classes[predicted.argmax(axis=1)]
    arguments: dict[str, Any] = {}
    if scoring.weights is not None:
        if "sample_weight" in inspect.signature(metric).parameters:
            arguments["sample_weight"] = scoring.weights[scored]
        else:
            message = "oob_score has no parameter sample_weight, so oob_score_ is not weighted."
            warn_caller(message)
    score = metric(y, predicted, **arguments)
    if not isinstance(score, Real):
        raise ValueError(f"oob_score must return one number, but it returned {score!r}.")
    return float(score)
