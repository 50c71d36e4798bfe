"""The job that computes SHAP values."""

from dataclasses import dataclass
from functools import partial
from importlib import import_module
from typing import Any

from benchmarks.data import TEST_ROWS, Data, Table
from benchmarks.fitting import Fit
from benchmarks.jobs import OURS, Setup, Trial, generated
from gpuforest.inspection import _shap, shap_values


@dataclass(frozen=True)
class Shap:
    """Both libraries explain our forest. The score is that of the predictions that they sum to."""

    fit: Fit
    n_rows: int
    interactions: bool = False
    is_first: bool = False  # each call prepares the trees again, as a forest's first call does
    peers: tuple[str, ...] = ()

    def __str__(self) -> str:
        return f"{self.n_rows:,} rows; forest of {self.fit}"

    @property
    def inputs(self) -> tuple[Data, ...]:
        return generated(self.fit.data, self._test_data)

    @property
    def _test_data(self) -> Data | Table:
        return self.fit.data.for_testing(max(self.n_rows, TEST_ROWS))

    def prepare(self, library: str, setup: Setup) -> Trial:
        X, y = (part[: self.n_rows] for part in setup.load(self._test_data))
        forest = self.fit.fitted(OURS, setup)

        def score(result: Any) -> float:
            total = result.base_values + result.values.sum(axis=(1, 2)[: 1 + self.interactions])
            return self.fit.rate(y, total if total.ndim == 1 else forest.classes_[total.argmax(1)])

        def run() -> Any:
            if self.is_first:
                _shap._prepared.clear()
            return shap_values(forest, X, self.interactions)

        if library == OURS:
            return Trial(run, score)
        explainer = import_module(library).TreeExplainer(forest.to_sklearn())
        options = {"interactions": self.interactions, "check_additivity": False}
        return Trial(partial(explainer, X, **options), score)
