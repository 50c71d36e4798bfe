"""The losses that `scoring` names, for the rows of a forest that has scored itself."""

from typing import Any

import numpy as np
from sklearn.base import is_classifier

from gpuforest._model.leaves import first_maxima, one_hot
from gpuforest._oob.rows import check_left_out

LOSSES = {
    "brier": "half Brier score",
    "error": "error rate",
    "squared_error": "mean squared error",
}


def choose_loss(forest: Any, scoring: object) -> str:
    """The name that `scoring` gives, or the forest's default for None."""
    names = ["brier", "error"] if is_classifier(forest) else ["squared_error"]
    if scoring is None:
        return names[0]
    if not (isinstance(scoring, str) and scoring in names):
        raise ValueError(
            f"scoring must be None or one of {names} for {type(forest).__name__}, not {scoring!r}."
        )
    return scoring


def row_losses(
    forest: Any, loss: str, targets: np.ndarray, keep: np.ndarray | None = None, unit: float = 1.0
) -> np.ndarray:
    """Each kept row's out-of-bag loss, or NaN, given class numbers or targets times `unit`.

    With several outputs, it is the mean of their losses.
    """
    kept = slice(None) if keep is None else keep
    if targets.ndim == 2:
        values, starts = forest._out_of_bag.predictions[kept], forest._fitted.model.output_starts
        if loss == "error":
            losses = (first_maxima(values, starts) != targets).mean(axis=1)
            losses[np.isnan(values[:, 0])] = np.nan
        elif loss == "brier":
            losses = np.square(values - one_hot(targets, starts)).sum(axis=1) / (2 * len(targets.T))
        else:
            losses = np.square(values * unit - targets).mean(axis=1)
    elif loss == "squared_error":
        losses = np.asarray(np.square(forest.oob_prediction_[kept] * unit - targets))
    elif loss == "error":
        shares = forest.oob_decision_function_[kept]
        losses = np.where(np.isnan(shares[:, 0]), np.nan, shares.argmax(axis=1) != targets)
    else:
        gaps = np.array(forest.oob_decision_function_[kept], order="C")
        gaps[np.arange(len(gaps)), targets.astype(np.intp)] -= 1
        losses = np.square(gaps, out=gaps).sum(axis=1) / 2
    check_left_out(not np.isnan(losses).all())
    return losses


def shifts_shares(forest: Any) -> bool:
    """Whether the forest is set to predict other shares of the classes than its rows have."""
    return any(vars(forest).get(name) is not None for name in ("class_weight", "sampler"))


def calibrated_losses(
    forest: Any, targets: np.ndarray, weights: np.ndarray | None, keep: np.ndarray | None = None
) -> np.ndarray:
    """As `row_losses` for "brier", once a rising line has fitted each class's shares to the rows.

    The plain score favours whatever undoes a shift of the shares, such as leaves that noise has
    made small. Weighting it by class instead favours large leaves, even if they know less.
    """
    shares = forest._out_of_bag.predictions[slice(None) if keep is None else keep]
    starts, labels = forest._fitted.model.output_starts, targets.reshape(len(targets), -1)
    scored = ~np.isnan(shares[:, 0])
    check_left_out(scored.any())
    losses, weights = np.where(scored, 0.0, np.nan), None if weights is None else weights[scored]
    for column, output in enumerate(np.arange(len(labels.T)).repeat(np.diff(starts))):
        given, true = (
            values - np.average(values, weights=weights)
            for values in (
                shares[scored, column],
                labels[scored, output] == column - starts[output],
            )
        )
        covariance, variance = np.average([given * true, given * given], 1, weights)
        slope = covariance / variance if min(covariance, variance) > 0 else 0
        losses[scored] += np.square(slope * given - true) / (2 * len(labels.T))
    return losses


def mean_and_error(values: np.ndarray, weights: np.ndarray | None, rows: np.ndarray) -> np.ndarray:
    """Weighted means and their standard errors, over a mask of the last axis; zeros if empty."""
    values = values[:, rows]
    weights = np.ones(values.shape[1]) if weights is None else weights[rows]
    shares = weights / weights.sum()
    means = (values * shares).sum(axis=1)
    return np.array([means, np.sqrt(np.square((values - means[:, None]) * shares).sum(axis=1))])
