"""The jobs that send new rows through a fitted forest."""

from collections import deque
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from benchmarks.data import TEST_ROWS, Data, in_form
from benchmarks.fitting import OnForest
from benchmarks.jobs import Setup, Trial, generated
from benchmarks.tables import Table
from gpuforest._tables import to_host


@dataclass(frozen=True)
class Predict(OnForest):
    """`predict_proba`, or a regressor's `predict`. Scored as the fit is, unless it is one row."""

    n_rows: int
    form: str | None = None  # of the new rows, if not that of the fit's

    def __str__(self) -> str:
        return f"{self.n_rows:,} {'rows' if self.n_rows > 1 else 'row'}; forest of {self.fit}"

    @property
    def peers(self) -> tuple[str, ...]:
        return self.fit.peers

    @property
    def inputs(self) -> tuple[Data, ...]:
        return generated(self.fit.data, self._test_data)

    @property
    def _test_data(self) -> Data | Table:
        # A workload scales its labels over all its rows, so few would have other labels.
        return self.fit.data.for_testing(max(self.n_rows, TEST_ROWS))

    def prepare(self, library: str, setup: Setup) -> Trial:
        X, y = setup.load(self._test_data, library)
        rows = in_form(X[: self.n_rows], self.form or self.fit.form, setup.device)
        forest = self.fit.fitted(library, setup)
        if self.n_rows > 1:
            return self.trial(forest, rows, y[: self.n_rows])
        if library != "cuml":
            forest.set_params(n_jobs=1)  # starting threads would be most of a peer's time
        return replace(self.trial(forest, rows, y[:1]), score=None)

    def trial(self, forest: Any, rows: Any, y: np.ndarray) -> Trial:
        if self.fit.data.kind == "regression":
            return Trial(lambda: forest.predict(rows), lambda values: self.fit.rate(y, values))
        classes = to_host(forest.classes_)
        return Trial(
            run=lambda: forest.predict_proba(rows),
            score=lambda shares: self.fit.rate(y, classes[to_host(shares).argmax(axis=1)]),
        )


@dataclass(frozen=True)
class Stages(Predict):
    """Every stage of `staged_predict`, scored by the last."""

    @property
    def peers(self) -> tuple[str, ...]:
        return ()

    def trial(self, forest: Any, rows: Any, y: np.ndarray) -> Trial:
        return Trial(
            run=lambda: deque(forest.staged_predict(rows), maxlen=1).pop(),
            score=lambda labels: self.fit.rate(y, labels),
        )


@dataclass(frozen=True)
class Walk(Predict):
    """The leaves or the paths that the rows take."""

    method: str = "apply"  # or "decision_path"

    @property
    def peers(self) -> tuple[str, ...]:
        return ("sklearn",)

    def trial(self, forest: Any, rows: Any, y: np.ndarray) -> Trial:
        return Trial(lambda: getattr(forest, self.method)(rows))
