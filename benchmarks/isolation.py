"""The job of an isolation forest."""

from dataclasses import dataclass
from importlib import import_module
from typing import Any

import numpy as np
from sklearn.metrics import roc_auc_score

from benchmarks.data import Data
from benchmarks.jobs import OURS, Setup, Trial


@dataclass(frozen=True)
class Isolate:
    """A fit, and the scores of all its rows. Rated by the AUC for one row in 50, made odd."""

    data: Data
    n_terms: int = 1

    def __str__(self) -> str:
        return f"fit and score {self.data}"

    @property
    def peers(self) -> tuple[str, ...]:
        return ("sklearn", "cuml") if self.n_terms == 1 else ()

    @property
    def inputs(self) -> tuple[Data, ...]:
        return (self.data,)

    def prepare(self, library: str, setup: Setup) -> Trial:
        X = np.array(setup.load(self.data)[0])
        is_usual = np.arange(len(X)) % 50 > 0
        X[~is_usual] = 2 * np.random.default_rng(0).permuted(X[~is_usual], axis=1)
        options: dict[str, Any] = {} if library == "cuml" else {"n_jobs": setup.n_jobs}
        if library == OURS:
            options |= {"device": setup.device, "feature_combinations": self.n_terms}
        module = import_module(library if library == OURS else f"{library}.ensemble")
        forest = module.IsolationForest(random_state=0, **options)
        return Trial(
            lambda: forest.fit(X).score_samples(X), lambda found: roc_auc_score(is_usual, found)
        )
