"""The job of an imputer."""

from dataclasses import dataclass
from importlib import import_module
from typing import Any, ClassVar

import numpy as np
from sklearn.metrics import r2_score

from benchmarks.data import Data
from benchmarks.jobs import OURS, Setup, Trial
from gpuforest.impute import ForestImputer


@dataclass(frozen=True)
class Impute:
    """Fill a tenth of the cells with forests of 50 trees, in up to 3 rounds. Scored by their R².

    The workloads' columns are independent, so these are their running sums. The peer is
    `IterativeImputer` on scikit-learn's forest.
    """

    data: Data
    peers: ClassVar = ("sklearn",)

    def __str__(self) -> str:
        return f"a tenth of {self.data}"

    @property
    def inputs(self) -> tuple[Data, ...]:
        return (self.data,)

    def prepare(self, library: str, setup: Setup) -> Trial:
        X = setup.load(self.data)[0].cumsum(axis=1)
        is_blank = np.random.default_rng(0).random(X.shape) < 0.1
        holed = np.where(is_blank, np.nan, X)
        options: dict[str, Any] = {"n_jobs": setup.n_jobs, "random_state": 0}
        options["n_estimators"] = 3 if setup.small else 50
        if library == OURS:
            imputer = ForestImputer(max_iter=3, device=setup.device, **options)
        else:
            import_module("sklearn.experimental.enable_iterative_imputer")
            forest = import_module("sklearn.ensemble").RandomForestRegressor(**options)
            imputer = import_module("sklearn.impute").IterativeImputer(forest, max_iter=3)
        return Trial(
            lambda: imputer.fit_transform(holed),
            lambda found: r2_score(X[is_blank], found[is_blank]),
        )
