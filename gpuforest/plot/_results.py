"""Plots of numbers that are already there: error curves, importances and confusion matrices."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from gpuforest._ensemble.forest import check_forest
from gpuforest._ensemble.parameters import _is_count
from gpuforest.forest import ForestClassifier
from gpuforest.inspection._losses import LOSSES
from gpuforest.inspection._ranking import Importances
from gpuforest.metrics import ConfusionReport
from gpuforest.plot._style import (
    DASHES,
    PLAIN,
    SLANTED,
    add_colour_scale,
    add_legend,
    axes_or_new,
    colour,
)

MOST_COUNTED_CLASSES = 15  # with more, the counts would not fit in their cells


def oob_error(forest: Any, *, by_class: bool = True, ax: Axes | None = None) -> Axes:
    """The out-of-bag error against the number of trees.

    Parameters
    ----------
    forest : forest fitted with `oob_score`
    by_class : bool, default=True
        For a classifier, add a curve for each true class.
    ax : matplotlib axes, default=None
    """
    check_forest(forest)
    curve, classes = forest.oob_error_curve_, getattr(forest, "classes_", None)
    ax = axes_or_new(ax)
    counts = np.arange(1, len(curve) + 1)
    marker = "o" if len(curve) == 1 else None
    lines = ax.plot(counts, curve, color="black", linewidth=2, marker=marker, zorder=3)
    if by_class and isinstance(classes, np.ndarray):  # several outputs have no curves by class
        for number, errors in enumerate(forest.oob_class_error_curve_.T):
            dashes = DASHES[number % len(DASHES)]
            lines += ax.plot(counts, errors, color=colour(number), linestyle=dashes, marker=marker)
        add_legend(ax, lines, ["all rows", *classes])
    ax.set_xlabel("Trees")
    ax.set_ylabel("Out-of-bag " + ("mean squared error" if classes is None else "error rate"))
    ax.xaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True))
    return ax


def importance(result: Importances, *, top: int | None = 20, ax: Axes | None = None) -> Axes:
    """The most important columns, each with a bar of one standard error either way.

    Parameters
    ----------
    result : what `gpuforest.inspection.oob_importance` returns
    top : int or None, default=20
        The most columns to show; None for all.
    ax : matplotlib axes, default=None
    """
    if not isinstance(result, Importances):
        raise TypeError(
            f"Pass the result of inspection.oob_importance, not a {type(result).__name__}."
        )
    if not (top is None or _is_count(top, 1)):
        raise ValueError(f"top must be None or an integer of at least 1, not {top!r}.")
    shown = result.ranking[:top]
    ax = axes_or_new(ax, (5.5, min(1.2 + 0.22 * len(shown), 100)))
    places = np.arange(len(shown))
    means, errors = result.importances_mean[shown], result.standard_errors[shown]
    ax.barh(places, means, 0.7, xerr=errors, color=colour(4), capsize=2)
    ax.axvline(0, color="black", linewidth=0.8)
    ax.set_yticks(places, result.feature_names[shown], **PLAIN)
    ax.set_ylim(len(shown) - 0.4, -0.6)
    ax.set_xlabel(f"Rise in out-of-bag {LOSSES[result.scoring]}")
    return ax


def confusion(source: Any, *, ax: Axes | None = None) -> Axes:
    """A confusion matrix, with each cell shaded by its share of the true class.

    Parameters
    ----------
    source : report or classifier
        What `gpuforest.metrics.confusion_report` returns, or a forest fitted with `oob_score`.
    ax : matplotlib axes, default=None
    """
    if isinstance(source, ConfusionReport):
        matrix, labels, predicted = source.matrix, source.labels, "Predicted class"
    elif isinstance(source, ForestClassifier):
        matrix, labels, predicted = source.oob_confusion_, source.classes_, "Out-of-bag prediction"
    else:
        raise TypeError(
            "Pass the result of metrics.confusion_report, or a forest classifier fitted with "
            f"oob_score=True, not a {type(source).__name__}."
        )
    side = float(np.clip(2.5 + 0.3 * len(labels), 3.5, 9))
    ax = axes_or_new(ax, (side + 1.2, side))
    totals = matrix.sum(axis=1, keepdims=True)
    shares = matrix / np.where(totals > 0, totals, 1)
    image = ax.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    add_colour_scale(ax, image, "Share of the true class")
    if len(labels) <= MOST_COUNTED_CLASSES:
        for (row, column), count in np.ndenumerate(matrix):
            ink = "white" if shares[row, column] > 0.6 else "black"
            text = f"{count:.0f}" if count % 1 == 0 else f"{count:.1f}"
            ax.text(column, row, text, color=ink, ha="center", va="center")
    names = [str(label) for label in labels]
    ax.set_xticks(range(len(names)), names, **PLAIN, **SLANTED if max(map(len, names)) > 3 else {})
    ax.set_yticks(range(len(names)), names, **PLAIN)
    ax.set(xlabel=predicted, ylabel="True class")
    return ax
