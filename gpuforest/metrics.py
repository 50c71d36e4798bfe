"""A confusion matrix with the statistics of R's caret package."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import stats

from gpuforest._tables import as_labels, encode_labels, to_host
from gpuforest._tables.targets import list_classes

__all__ = ["ConfusionReport", "confusion_report"]


@dataclass(frozen=True, eq=False, repr=False)
class ConfusionReport:
    """What `confusion_report` returns. It prints as a table, and any 0 / 0 is NaN.

    Attributes
    ----------
    labels : array of shape (n_classes,)
    positive : label or None
        The class whose statistics are printed; None if all are.
    matrix : int64 array of shape (n_classes, n_classes)
        Rows are the truth, and columns the predictions.
    accuracy, kappa : float
    accuracy_interval : (float, float)
        The exact (Clopper-Pearson) 95% interval.
    no_information_rate : float
        The share of the largest class.
    accuracy_p_value : float
        One-sided, for an accuracy above that rate.
    mcnemar_p_value : float
        For a symmetric matrix. NaN if some pair of classes is never confused.
    by_class : dict of float64 arrays of shape (n_classes,)
        Each class against the rest: `sensitivity`, `specificity`, `pos_pred_value`,
        `neg_pred_value`, `precision`, `recall`, `f1`, `prevalence`, `detection_rate`,
        `detection_prevalence` and `balanced_accuracy`.
    """

    labels: np.ndarray
    positive: Any
    matrix: np.ndarray
    accuracy: float
    accuracy_interval: tuple[float, float]
    no_information_rate: float
    accuracy_p_value: float
    kappa: float
    mcnemar_p_value: float
    by_class: dict[str, np.ndarray]

    def __repr__(self) -> str:
        names = [str(label) for label in self.labels]
        counts = [[name, *map(str, row)] for name, row in zip(names, self.matrix, strict=True)]
        overall = [
            ["Accuracy", f"{self.accuracy:.4f}"],
            ["95% interval", "{:.4f} to {:.4f}".format(*self.accuracy_interval)],
            ["No-information rate", f"{self.no_information_rate:.4f}"],
            ["P-value, accuracy above it", f"{self.accuracy_p_value:.4g}"],
            ["Kappa", f"{self.kappa:.4f}"],
            ["McNemar's p-value", f"{self.mcnemar_p_value:.4g}"],
        ]
        shown = np.flatnonzero([self.positive in (None, label) for label in self.labels])
        heading = ["Class" if self.positive is None else "Positive class"]
        by_class = [
            [key.replace("_", " ").capitalize(), *(f"{value:.4f}" for value in values[shown])]
            for key, values in self.by_class.items()
        ]
        tables = (
            [["True \\ predicted", *names], *counts],
            overall,
            [heading + [names[place] for place in shown], *by_class],
        )
        return "\n\n".join(map(_align, tables))


def confusion_report(
    y_true: Any, y_pred: Any, labels: Any = None, positive: Any = None, *, prevalence: Any = None
) -> ConfusionReport:
    """Compare predicted labels with the truth, as caret's `confusionMatrix` does.

    Parameters
    ----------
    y_true, y_pred : array-like of shape (n_samples,)
    labels : array-like, default=None
        The classes, in the report's order. By default those that occur, sorted.
    positive : label, default=None
        The class whose statistics are printed. By default those of every class are.
        `by_class` always holds every class.
    prevalence : dict, pandas Series or array-like, default=None
        Each class's share where the model will be used, by label or in label order. It replaces
        the shares of `y_true` in `prevalence` and in the two predictive values.
    """
    true_classes, true_codes = encode_labels(y_true)
    found_classes, found_codes = list_classes(y_pred)
    if len(true_codes) != len(found_codes) or not len(true_codes):
        raise ValueError(
            "y_true and y_pred must have the same length, and not be empty, but they have "
            f"{len(true_codes)} and {len(found_codes)} labels."
        )
    labels = _all_labels(true_classes, found_classes) if labels is None else _given_labels(labels)
    if positive is not None:
        positive = labels[_places([positive], labels, "positive")[0]]
    rows = _places(true_classes, labels, "y_true")[true_codes]
    columns = _places(found_classes, labels, "y_pred")[found_codes]
    n_classes = len(labels)
    matrix = np.bincount(rows * n_classes + columns, minlength=n_classes**2).reshape(n_classes, -1)
    shares = None if prevalence is None else _read_prevalence(prevalence, labels)
    with np.errstate(invalid="ignore"):
        return _report(matrix, labels, positive, shares)


def _report(
    matrix: np.ndarray, labels: np.ndarray, positive: Any, prevalence: np.ndarray | None
) -> ConfusionReport:
    total, hits = int(matrix.sum()), int(matrix.trace())
    true_shares = matrix.sum(axis=1) / total
    accuracy, by_chance = hits / total, true_shares @ (matrix.sum(axis=0) / total)
    lower = stats.beta.ppf(0.025, hits, total - hits + 1) if hits else 0
    upper = stats.beta.ppf(0.975, hits + 1, total - hits) if hits < total else 1
    return ConfusionReport(
        labels,
        positive,
        matrix,
        accuracy,
        accuracy_interval=(float(lower), float(upper)),
        no_information_rate=float(true_shares.max()),
        accuracy_p_value=float(stats.binom.sf(hits - 1, total, true_shares.max())),
        kappa=float((accuracy - by_chance) / (1 - by_chance)),
        mcnemar_p_value=_mcnemar_p_value(matrix),
        by_class=_by_class(matrix, true_shares if prevalence is None else prevalence),
    )


def _mcnemar_p_value(matrix: np.ndarray) -> float:
    """With a continuity correction for two classes; Bowker's test for more."""
    above = np.triu_indices(len(matrix), 1)
    gaps, sums = np.abs(matrix - matrix.T)[above], (matrix + matrix.T)[above]
    if len(matrix) == 2:
        gaps = np.maximum(gaps - 1, 0)
    return float(stats.chi2.sf((gaps / sums * gaps).sum(), len(gaps)))


def _by_class(matrix: np.ndarray, prevalence: np.ndarray) -> dict[str, np.ndarray]:
    total, hits = matrix.sum(), matrix.diagonal()
    n_true, n_found = matrix.sum(axis=1), matrix.sum(axis=0)
    sensitivity, precision = hits / n_true, hits / n_found
    specificity = (total - n_true - n_found + hits) / (total - n_true)
    caught, missed = sensitivity * prevalence, (1 - sensitivity) * prevalence
    cleared, accused = specificity * (1 - prevalence), (1 - specificity) * (1 - prevalence)
    return {
        "sensitivity": sensitivity,
        "specificity": specificity,
        "pos_pred_value": caught / (caught + accused),
        "neg_pred_value": cleared / (cleared + missed),
        "precision": precision,
        "recall": sensitivity.copy(),
        "f1": 2 * precision * sensitivity / (precision + sensitivity),
        "prevalence": prevalence,
        "detection_rate": hits / total,
        "detection_prevalence": n_found / total,
        "balanced_accuracy": (sensitivity + specificity) / 2,
    }


def _all_labels(true_classes: np.ndarray, found_classes: np.ndarray) -> np.ndarray:
    if true_classes.dtype == found_classes.dtype:
        return np.union1d(true_classes, found_classes)
    try:  # as objects, since NumPy would turn numbers into text
        return as_labels(sorted({*true_classes.tolist(), *found_classes.tolist()}))
    except TypeError:
        raise ValueError(
            f"y_true holds labels such as {true_classes.tolist()[0]!r}, "
            f"but y_pred such as {found_classes.tolist()[0]!r}."
        ) from None


def _given_labels(given: Any) -> np.ndarray:
    labels = to_host(as_labels(given))
    if labels.ndim != 1 or len(set(labels)) != len(labels):
        raise ValueError(f"labels must list each class once, not {given!r}.")
    return labels


def _places(classes: Any, labels: np.ndarray, name: str) -> np.ndarray:
    places = {label: place for place, label in enumerate(labels)}
    try:
        return np.array([places[label] for label in classes], np.int64)
    except KeyError as error:
        unknown = np.asarray(error.args[0]).tolist()
        raise ValueError(
            f"{name} holds {unknown!r}, which is not among the labels {labels.tolist()}."
        ) from None


def _read_prevalence(prevalence: Any, labels: np.ndarray) -> np.ndarray:
    if hasattr(prevalence, "items"):  # a pandas Series goes by its labels too
        by_label = dict(prevalence.items())
        shares = np.full(len(labels), np.nan)
        shares[_places(by_label, labels, "prevalence")] = list(by_label.values())
    else:
        shares = np.array(prevalence, np.float64)
    if shares.shape != labels.shape or not ((shares >= 0) & (shares <= 1)).all():
        raise ValueError(
            f"prevalence must give a share from 0 to 1 for each of {labels.tolist()}, "
            f"not {prevalence!r}."
        )
    return shares


def _align(rows: Sequence[Sequence[str]]) -> str:
    """The first column to the left, and the others to the right."""
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    return "\n".join(
        "  ".join([row[0].ljust(first), *map(str.rjust, row[1:], widths)]) for row in rows
    )
