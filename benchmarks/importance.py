"""The jobs that rank columns and choose by out-of-bag results."""

from dataclasses import dataclass
from typing import Any

from sklearn.inspection import permutation_importance

from benchmarks.fitting import OnForest
from benchmarks.jobs import OURS, Setup, Trial
from gpuforest.inspection import oob_importance
from gpuforest.selection import OOBFeatureSelector, OOBSearch


@dataclass(frozen=True)
class Importance(OnForest):
    """One repeat. scikit-learn measures the whole forest's score, so the values do not compare."""

    @property
    def peers(self) -> tuple[str, ...]:
        return ("sklearn",)

    def prepare(self, library: str, setup: Setup) -> Trial:
        (X, y), forest = setup.load(self.fit.data), self.fit.fitted(library, setup)
        measure = oob_importance if library == OURS else permutation_importance
        return Trial(lambda: measure(forest, X, y, n_repeats=1, random_state=0).importances_mean)


@dataclass(frozen=True)
class Choice(OnForest):
    """A search of `grid`, or else a selection of half the columns. Scored out of bag."""

    grid: dict[str, list[Any]] | None = None

    def prepare(self, library: str, setup: Setup) -> Trial:
        (X, y), forest = setup.load(self.fit.data), self.fit.forest(library, setup)
        if self.grid is not None:
            search = OOBSearch(forest, self.grid)
            return Trial(lambda: search.fit(X, y), lambda fitted: fitted.best_score_)
        selector = OOBFeatureSelector(forest, 0.5)
        return Trial(lambda: selector.fit(X, y), lambda fitted: fitted.estimator_.oob_score_)
