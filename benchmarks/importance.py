"""The jobs that rank columns and choose by out-of-bag results."""

from dataclasses import dataclass
from typing import Any, ClassVar

from sklearn.inspection import permutation_importance

from benchmarks.data import Data
from benchmarks.jobs import OURS, Fit, Setup, Trial
from gpuforest.inspection import oob_importance
from gpuforest.selection import OOBFeatureSelector, OOBSearch


@dataclass(frozen=True)
class Importance:
    """One repeat. scikit-learn measures the whole forest's score, so the values do not compare."""

    fit: Fit

    peers: ClassVar = ("sklearn",)

    @property
    def inputs(self) -> tuple[Data]:
        return (self.fit.data,)

    def prepare(self, library: str, setup: Setup) -> Trial:
        X, y = setup.load(self.fit.data)
        forest = self.fit.forest(library, setup).fit(X, y)
        measure = oob_importance if library == OURS else permutation_importance
        return Trial(lambda: [measure(forest, X, y, n_repeats=1, random_state=0).importances_mean])


@dataclass(frozen=True)
class Choice:
    """A search of `grid`, or else a selection of half the columns. Scored out of bag."""

    fit: Fit
    grid: dict[str, list[Any]] | None = None

    peers: ClassVar = ()

    @property
    def inputs(self) -> tuple[Data]:
        return (self.fit.data,)

    def prepare(self, library: str, setup: Setup) -> Trial:
        (X, y), forest = setup.load(self.fit.data), self.fit.forest(library, setup)
        if self.grid is not None:
            search = OOBSearch(forest, self.grid)
            return Trial(lambda: search.fit(X, y), lambda fitted: fitted.best_score_)
        selector = OOBFeatureSelector(forest, 0.5)
        return Trial(lambda: selector.fit(X, y), lambda fitted: fitted.estimator_.oob_score_)
