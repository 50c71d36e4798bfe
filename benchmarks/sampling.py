"""The jobs that find neighbours and resample rows."""

from dataclasses import dataclass
from importlib import import_module
from typing import Any, ClassVar

import numpy as np
from scipy.spatial.distance import cdist

from benchmarks.data import Data, Table, in_form
from benchmarks.jobs import OURS, Setup, Trial, generated
from gpuforest import sampling
from gpuforest._tables import to_host


@dataclass(frozen=True)
class Neighbors:
    """Scored by the share of the first queries' true neighbours that are found."""

    data: Data
    n_queries: int
    k: int

    peers: ClassVar = ("sklearn", "cuml")

    def __str__(self) -> str:
        return f"{self.k} neighbours of {self.n_queries:,} rows; {self.data}"

    @property
    def inputs(self) -> tuple[Data, Data]:
        return self.data, self.data.for_testing(self.n_queries)

    def prepare(self, library: str, setup: Setup) -> Trial:
        tables = [setup.load(data)[0] for data in self.inputs]
        X, queries = (in_form(table, "cupy", setup.device) for table in tables)

        def recall(found: tuple[Any, Any]) -> float:
            true = cdist(tables[1][:20], tables[0]).argpartition(self.k)[:, : self.k]
            return float((to_host(found[1])[:20, :, None] == true[:, None]).any(axis=2).mean())

        if library == OURS:
            search = sampling.nearest_neighbors
            return Trial(lambda: search(X, self.k, queries, device=setup.device), recall)
        index = import_module(f"{library}.neighbors").NearestNeighbors
        return Trial(
            lambda: index(n_neighbors=self.k, algorithm="brute").fit(X).kneighbors(queries), recall
        )


@dataclass(frozen=True)
class Resample:
    """Resampling to equal classes. Of a table with no rare class, every other class is thinned."""

    data: Data | Table
    sampler: str = "SMOTE"
    form: str = "float32"

    def __str__(self) -> str:
        return str(self.data) + ("" if self.data.kind == "imbalanced" else ", thinned")

    @property
    def peers(self) -> tuple[str, ...]:
        return () if self.sampler == "ClusterSMOTE" else ("imblearn",)

    @property
    def inputs(self) -> tuple[Data, ...]:
        return generated(self.data)

    def prepare(self, library: str, setup: Setup) -> Trial:
        X, y = setup.load(self.data, library)
        if self.data.kind != "imbalanced":
            X, y = _thinned(X, y)
        X = in_form(X, self.form, setup.device)
        if library == OURS:
            sampler = getattr(sampling, self.sampler)(random_state=0)
            if "device" in sampler.get_params():
                sampler.set_params(device=setup.device)
        elif self.form == "categories":
            sampler = import_module("imblearn.over_sampling").SMOTENC("auto", random_state=0)
        else:
            side = "under" if self.sampler == "RandomUnderSampler" else "over"
            kind = getattr(import_module(f"imblearn.{side}_sampling"), self.sampler)
            sampler = kind(random_state=0)
        return Trial(lambda: sampler.fit_resample(X, y))


def _thinned(X: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Odd classes keep a tenth of their rows, and at least ten."""
    kept = np.ones(len(y), bool)
    for label in range(1, y.max() + 1, 2):
        rows = np.flatnonzero(y == label)
        kept[rows[max(len(rows) // 10, 10) :]] = False
    return X[kept], y[kept]
