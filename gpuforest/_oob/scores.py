"""Out-of-bag statistics, from a back end's integer sums. See docs/guide/out-of-bag.md."""

import inspect
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
from scipy.sparse import csr_array, issparse

from gpuforest._backends.protocol import OobSums, Scoring
from gpuforest._core.constants import LOSS_REST_BITS, MIN_EXPONENT
from gpuforest._core.warn import warn_caller
from gpuforest._fit.weights import fixed_point
from gpuforest._model.leaves import first_maxima
from gpuforest._tables.targets import Classes, name_labels

TOTAL_BITS = 61  # the rows' weights together


@dataclass(frozen=True, eq=False)
class ClassErrors:
    curve: np.ndarray  # (n_trees, n_classes)
    counts: Any  # (n_classes, n_classes) rows, or weights whose mean is 1; sparse after a fit

    @cached_property
    def confusion(self) -> np.ndarray:
        return np.asarray(self.counts.toarray() if issparse(self.counts) else self.counts)


@dataclass(frozen=True, eq=False)
class OutOfBag:
    """An error is NaN where no row counts for it."""

    score: float
    predictions: np.ndarray  # as a predictor's "values"; NaN for a row that is not scored
    n_scored: int
    error_curve: np.ndarray  # (n_trees,)
    tree_errors: np.ndarray  # (n_trees,)
    by_class: ClassErrors | None = None  # for a single output
    explained: float | None = None  # R², or the outputs' mean R², whatever the score is


def make_scoring(y: np.ndarray, weights: np.ndarray | None, hard_votes: bool) -> Scoring:
    if weights is None:
        weight_scale = math.ldexp(1, TOTAL_BITS - len(y).bit_length())
    else:
        weight_scale = fixed_point(weights, TOTAL_BITS)
    if y.dtype.kind != "f":
        return Scoring(y, weights, weight_scale, hard_votes)
    span = float(np.ptp(y, axis=0).max())
    error_scale = math.ldexp(1, -max(math.frexp(span)[1], MIN_EXPONENT))
    return Scoring(y, weights, weight_scale, hard_votes, span, error_scale)


def report(
    sums: OobSums,
    scoring: Scoring,
    metric: Callable[..., float] | None,
    classes: Classes | None,
    keep: np.ndarray | None,
) -> OutOfBag:
    """As `describe`, with the user's `metric` for the score, and a row for each of the user's."""
    results = describe(sums, scoring)
    if sums.n_unscored:
        warn_caller(
            f"Some inputs do not have OOB scores: {sums.n_unscored:,} of {len(scoring.y):,} rows "
            "are in every tree's bag. They are NaN, and count in no out-of-bag score. "
            "Use more trees."
        )
    if metric is not None:
        score = _call_metric(metric, results.predictions, scoring, classes)
        results = replace(results, score=score)
    if keep is not None:
        predictions = np.full((len(keep), *results.predictions.shape[1:]), np.nan)
        predictions[keep] = results.predictions
        results = replace(results, predictions=predictions)
    return results


def describe(sums: OobSums, scoring: Scoring) -> OutOfBag:
    """The statistics of the scored rows, with accuracy or R² for the score."""
    by_class = sums.totals[:, :-1].cumsum(axis=0)
    curve, tree_errors = _mean_loss(by_class.sum(axis=1)), _mean_loss(sums.totals[:, -1])
    n_scored = len(scoring.y) - sums.n_unscored
    if sums.confusion is not None:
        weights, confusion = scoring.weights, csr_array(sums.confusion, copy=True)
        if weights is None:
            confusion.data = confusion.data // int(scoring.weight_scale)
        else:
            confusion.data = confusion.data / (scoring.weight_scale * weights.mean())
        errors = ClassErrors(_mean_loss(by_class), confusion)
        return OutOfBag(float(1 - curve[-1]), sums.means, n_scored, curve, tree_errors, errors)
    if scoring.y.dtype.kind != "f":
        return OutOfBag(float(1 - curve[-1]), sums.means, n_scored, curve, tree_errors)
    predictions, r2 = sums.means.reshape(scoring.y.shape), math.nan
    scored = ~np.isnan(sums.means[:, 0]) if sums.n_unscored else slice(None)
    if n_scored and predictions.ndim == 1:
        r2 = _explained(float(curve[-1]), scoring, scored)
    elif n_scored:
        r2 = _explained_outputs(predictions, scoring, scored)
    with np.errstate(under="ignore"):
        scale = scoring.error_scale  # its square may overflow
        curve, tree_errors = curve / scale / scale, tree_errors / scale / scale
    return OutOfBag(r2, predictions, n_scored, curve, tree_errors, explained=r2)


def _mean_loss(totals: np.ndarray) -> np.ndarray:
    weights, whole, rest = np.moveaxis(totals, -1, 0)
    losses = whole + np.ldexp(rest, -LOSS_REST_BITS)
    return np.divide(losses, weights, out=np.full(weights.shape, np.nan), where=weights > 0)


def _explained(scaled_error: float, scoring: Scoring, scored: np.ndarray | slice) -> float:
    """Constant targets score 1 or 0, as in scikit-learn."""
    y, weights = scoring.y[scored], None if scoring.weights is None else scoring.weights[scored]
    with np.errstate(under="ignore"):
        deviations = y - y[0]
        deviations *= scoring.error_scale
        deviations -= np.average(deviations, weights=weights)
        variance = float(np.average(np.square(deviations, out=deviations), weights=weights))
    return 1 - scaled_error / variance if variance else float(scaled_error == 0)


def _explained_outputs(means: np.ndarray, scoring: Scoring, scored: np.ndarray | slice) -> float:
    """The mean of the outputs' R². Each is measured against its own range."""
    weights, scores = None if scoring.weights is None else scoring.weights[scored], []
    for y, predicted in zip(scoring.y.T, means.T, strict=True):
        own = make_scoring(y, None, False)
        with np.errstate(under="ignore"):
            errors = np.minimum(abs(predicted[scored] - y[scored]), own.span) * own.error_scale
            error = float(np.average(errors * errors, weights=weights))
        scores.append(_explained(error, replace(own, weights=scoring.weights), scored))
    return float(np.mean(scores))


def _call_metric(
    metric: Callable[..., float], means: np.ndarray, scoring: Scoring, classes: Classes | None
) -> float:
    """`metric(y, predicted)` on the scored rows, with their weights if it takes any."""
    scored = ~np.isnan(means if means.ndim == 1 else means[:, 0])
    if not scored.any():
        return math.nan
    y, predicted = scoring.y[scored], means[scored]
    if classes is not None:
        counts = list(map(len, classes if isinstance(classes, list) else [classes]))
        numbers = first_maxima(predicted, np.cumulative_sum(counts, include_initial=True))
        y, predicted = name_labels(y, classes), name_labels(numbers.reshape(y.shape), classes)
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
