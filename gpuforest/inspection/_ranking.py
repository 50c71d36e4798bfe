"""What `oob_importance` returns."""

from dataclasses import dataclass

import numpy as np

from gpuforest.inspection._losses import LOSSES


@dataclass(frozen=True, eq=False)
class Increases:
    """What a method measures, among all rows and then among those of each class."""

    means: np.ndarray  # (n_features, 1 + n_classes)
    errors: np.ndarray
    local: np.ndarray | None  # (n_kept_rows, n_features)


@dataclass(frozen=True, eq=False, repr=False)
class Importances:
    """How much each column lowers the out-of-bag loss. Prints as a ranked table.

    Attributes
    ----------
    importances_mean, standard_errors : ndarray of shape (n_features,)
        The increase in a tree's loss, averaged over the trees.
    by_class, by_class_errors : ndarray of shape (n_features, n_classes), or None for regression
        The same among the rows of each true class.
    local : ndarray of shape (n_samples, n_features), or None unless asked for
        The same for each row; NaN for one that is never out of bag.
    feature_names : ndarray of str
        The table's column names, or "x0", "x1" and so on. With `column_groups`, the groups come
        first, and take the place of their columns in every attribute.
    classes : ndarray, or None for regression
    method : str
    scoring : {"brier", "error", "squared_error"}
        The loss.
    """

    importances_mean: np.ndarray
    standard_errors: np.ndarray
    by_class: np.ndarray | None
    by_class_errors: np.ndarray | None
    local: np.ndarray | None
    feature_names: np.ndarray
    classes: np.ndarray | None
    method: str
    scoring: str

    @property
    def ranking(self) -> np.ndarray:
        """The columns' positions, the most important first. Ties go to the earlier column."""
        return np.argsort(-self.importances_mean, kind="stable")

    @property
    def scaled(self) -> np.ndarray:
        """The means divided by their standard errors, if not zero, as R reports them."""
        return self.importances_mean / np.where(self.standard_errors > 0, self.standard_errors, 1)

    def __str__(self) -> str:
        return self._table(len(self.feature_names))

    def __repr__(self) -> str:
        return self._table(20)

    def _table(self, most_rows: int) -> str:
        shown = self.ranking[:most_rows]
        numbers = [("importance", self.importances_mean), ("std. error", self.standard_errors)]
        if self.classes is not None and self.by_class is not None and len(self.classes) <= 6:
            numbers += zip(map(str, self.classes), self.by_class.T, strict=True)
        names = ["column", *self.feature_names[shown]]
        width = max(map(len, names))
        lines = [name.ljust(width) for name in names]
        for heading, values in numbers:
            size = np.abs(values).max()
            style = ".4f" if size == 0 or 1e-3 <= size < 1e6 else ".3e"
            cells = [heading, *(format(value, style) for value in values[shown])]
            width = max(map(len, cells))
            lines = [f"{line}  {cell:>{width}}" for line, cell in zip(lines, cells, strict=True)]
        if n_hidden := len(self.feature_names) - len(shown):
            lines.append(f"... and {n_hidden} more, which print() shows")
        return "\n".join([f"Rise in the out-of-bag {LOSSES[self.scoring]} ({self.method})", *lines])
