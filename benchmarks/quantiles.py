"""The jobs of a quantile forest."""

from dataclasses import dataclass
from importlib import import_module
from typing import Any, Literal

import numpy as np
from sklearn.metrics import d2_pinball_score

from benchmarks.data import Data
from benchmarks.jobs import OURS, Setup, Trial, generated

LEVELS = [0.05, 0.5, 0.95]


@dataclass(frozen=True)
class Quantiles:
    """Leaves of 5 rows or more. Scored by the pinball loss's D², or intervals by their coverage.

    A fit includes a first prediction, which lists the leaves' rows. quantile-forest keeps its
    default of one row in each leaf, which is its fastest setting.
    """

    data: Data
    n_rows: int
    step: Literal["fit", "quantiles", "intervals"] = "quantiles"
    max_depth: int | None = None

    def __str__(self) -> str:
        forest = f"{self.data}, " + (f"depth {self.max_depth}" if self.max_depth else "leaves of 5")
        return forest if self.step == "fit" else f"{self.n_rows:,} rows; forest of {forest}"

    @property
    def peers(self) -> tuple[str, ...]:
        return () if self.step == "intervals" or self.max_depth else ("quantile_forest",)

    @property
    def inputs(self) -> tuple[Data, ...]:
        return generated(self.data, self.data.for_testing(self.n_rows))

    def prepare(self, library: str, setup: Setup) -> Trial:
        (X, y), (rows, truth) = map(setup.load, self.inputs)
        forest = import_module(library).RandomForestQuantileRegressor(
            10 if setup.small else 100,
            min_samples_leaf=5,
            max_depth=self.max_depth,
            max_features="sqrt",
            n_jobs=setup.n_jobs,
            random_state=0,
            **({"device": setup.device} if library == OURS else {}),
        )

        def rate(found: np.ndarray) -> float:
            columns = zip(found.T, LEVELS, strict=True)
            return float(np.mean([d2_pinball_score(truth, q, alpha=a) for q, a in columns]))

        def fit() -> Any:
            return forest.fit(X, y).predict(rows[:1], LEVELS)

        if self.step == "fit":
            return Trial(fit, lambda _: rate(forest.predict(rows, LEVELS)))
        fit()
        if self.step == "quantiles":
            return Trial(lambda: forest.predict(rows, LEVELS), rate)
        forest.predict_interval(rows[:1])
        return Trial(
            lambda: forest.predict_interval(rows),
            lambda ends: float(np.mean((ends[:, 0] <= truth) & (truth <= ends[:, 1]))),
        )
