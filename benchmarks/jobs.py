"""What every timed operation has in common. Each is set up alike for gpuforest and its peers."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from benchmarks.data import Data, Table

OURS = "gpuforest"
PEERS = {  # by the names that they are imported under
    "sklearn": "scikit-learn",
    "xgboost": "XGBoost",
    "cuml": "cuML",
    "imblearn": "imbalanced-learn",
    "shap": "shap",
    "quantile_forest": "quantile-forest",
}
SMALL_ROWS = 400


@dataclass(frozen=True)
class Setup:
    """What all libraries of a row share."""

    device: str  # "cpu" or "cuda:N"
    n_jobs: int
    small: bool  # sizes that only show that the benchmark works
    folder: Path  # of generated workloads
    models: Path | None = None  # where rows share the forests that they fit outside their timing

    @property
    def on_gpu(self) -> bool:
        return self.device != "cpu"

    def scaled(self, data: Data) -> Data:
        return replace(data, n_rows=min(data.n_rows, SMALL_ROWS)) if self.small else data

    def load(self, data: Data | Table, library: str = OURS) -> tuple[Any, np.ndarray]:
        if isinstance(data, Data):
            return self.scaled(data).load(self.folder)
        table = replace(data, most_rows=SMALL_ROWS) if self.small else data
        return table.load(as_numbers=library != OURS)


@dataclass(frozen=True)
class Trial:
    """A call to time, and the quality of what it returns."""

    run: Callable[[], Any]
    score: Callable[[Any], float] | None = None


class Job(Protocol):
    """An operation on a table. Its `str` gives the sizes."""

    @property
    def peers(self) -> tuple[str, ...]:
        """The libraries that can do the same. A target of speed-up refers to the first."""

    @property
    def inputs(self) -> tuple[Data, ...]:
        """The workloads to generate first."""

    def prepare(self, library: str, setup: Setup) -> Trial: ...


def generated(*tables: Data | Table) -> tuple[Data, ...]:
    return tuple(table for table in tables if isinstance(table, Data))
