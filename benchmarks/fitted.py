"""The jobs that start from a fitted forest."""

import pickle
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from sklearn.inspection import partial_dependence as sklearn_dependence
from sklearn.inspection import permutation_importance
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

import gpuforest
from benchmarks.data import TEST_ROWS, Data, Table, in_form
from benchmarks.fitting import Fit
from benchmarks.jobs import OURS, Setup, Trial, generated
from gpuforest._tables import to_host
from gpuforest.inspection import (
    embed,
    oob_importance,
    outlier_scores,
    partial_dependence,
    proximity,
)
from gpuforest.selection import OOBFeatureSelector, OOBSearch


@dataclass(frozen=True)
class Predict:
    """A method on new rows. Predictions are scored as the fit is, unless there is only one."""

    fit: Fit
    n_rows: int
    form: str | None = None  # of the new rows, if not that of the fit's
    method: str = "predict_proba"  # for a regressor, this stands for `predict`

    def __str__(self) -> str:
        return f"{self.n_rows:,} {'rows' if self.n_rows > 1 else 'row'}; forest of {self.fit}"

    @property
    def peers(self) -> tuple[str, ...]:
        if self.method == "predict_proba":
            return self.fit.peers
        return () if self.method == "staged_predict" else ("sklearn",)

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
        if self.n_rows == 1 and library != "cuml":
            forest.set_params(n_jobs=1)  # starting threads would be most of a peer's time
        rate = partial(self.fit.rate, y[: self.n_rows])
        if self.method == "staged_predict":
            return Trial(lambda: deque(forest.staged_predict(rows), maxlen=1).pop(), rate)
        if self.fit.data.kind == "regression":
            return Trial(lambda: forest.predict(rows), rate)
        run = partial(getattr(forest, self.method), rows)
        if self.n_rows == 1 or self.method != "predict_proba":
            return Trial(run)
        classes = to_host(forest.classes_)
        return Trial(run, lambda shares: rate(classes[to_host(shares).argmax(axis=1)]))


@dataclass(frozen=True)
class OnForest:
    """One of the functions below, which use the forest of `fit` or its training rows."""

    fit: Fit
    use: Callable[[Fit, str, Setup], Trial]
    peers: tuple[str, ...] = ()

    def __str__(self) -> str:
        return str(self.fit)

    @property
    def inputs(self) -> tuple[Data, ...]:
        return self.fit.inputs

    def prepare(self, library: str, setup: Setup) -> Trial:
        return self.use(self.fit, library, setup)


def grouped_importance(fit: Fit, library: str, setup: Setup) -> Trial:
    """Seven groups. It scores 1 if none of them seems to do harm."""
    (X, y), forest = setup.load(fit.data), fit.fitted(library, setup)
    groups = dict(enumerate(np.array_split(np.arange(X.shape[1]), 7)))
    return Trial(
        lambda: oob_importance(forest, X, y, random_state=0, column_groups=groups).importances_mean,
        lambda means: means.sum() / np.abs(means).sum(),
    )


def importance(fit: Fit, library: str, setup: Setup) -> Trial:
    """One repeat. scikit-learn measures the whole forest's score, so the values do not compare."""
    (X, y), forest = setup.load(fit.data), fit.fitted(library, setup)
    measure = oob_importance if library == OURS else permutation_importance
    return Trial(lambda: measure(forest, X, y, n_repeats=1, random_state=0).importances_mean)


def dependence(features: list[int], fit: Fit, library: str, setup: Setup) -> Trial:
    """On 10,000 rows and 100 points, against scikit-learn's brute method."""
    X, forest = setup.load(fit.data)[0][:10_000], fit.fitted(library, setup)
    find = partial_dependence if library == OURS else partial(sklearn_dependence, method="brute")
    resolution = round(100 ** (1 / len(features)))
    return Trial(lambda: find(forest, X, features, grid_resolution=resolution).average)


def search(fit: Fit, library: str, setup: Setup) -> Trial:
    grid: dict[str, Any] = {"min_samples_leaf": [1, 3], "max_features": [3, 5]}
    (X, y), searcher = setup.load(fit.data), OOBSearch(fit.forest(library, setup), grid)
    return Trial(lambda: searcher.fit(X, y), lambda done: done.best_score_)


def select(fit: Fit, library: str, setup: Setup) -> Trial:
    (X, y), selector = setup.load(fit.data), OOBFeatureSelector(fit.forest(library, setup), 0.5)
    return Trial(lambda: selector.fit(X, y), lambda done: done.estimator_.oob_score_)


def to_sklearn(fit: Fit, library: str, setup: Setup) -> Trial:
    score = partial(fit.score, library=library, setup=setup)
    return Trial(fit.fitted(library, setup).to_sklearn, score)


def from_sklearn(fit: Fit, library: str, setup: Setup) -> Trial:
    export = to_sklearn(fit, library, setup)
    return Trial(partial(gpuforest.from_sklearn, export.run(), setup.device), export.score)


def save(fit: Fit, library: str, setup: Setup) -> Trial:
    """Against a pickle, and scored by what the file holds. Only gpuforest waits for the disk."""
    forest, path = fit.fitted(library, setup), setup.folder / library

    def dump() -> None:
        with path.open("wb") as file:
            pickle.dump(forest, file, pickle.HIGHEST_PROTOCOL)

    run = partial(forest.save, path) if library == OURS else dump
    return Trial(run, lambda _: fit.score(_read(library, setup), library, setup))


def load(fit: Fit, library: str, setup: Setup) -> Trial:
    """Reads come from the operating system's cache."""
    save(fit, library, setup).run()
    return Trial(lambda: _read(library, setup), lambda forest: fit.score(forest, library, setup))


def _read(library: str, setup: Setup) -> Any:
    if library == OURS:
        return gpuforest.load(setup.folder / library)
    with (setup.folder / library).open("rb") as file:
        return pickle.load(file)


def proximities(kind: str, fit: Fit, library: str, setup: Setup) -> Trial:
    """Scored by how well the result tells the classes apart, or finds flipped labels."""
    (X, y), forest = setup.load(fit.data), fit.fitted(library, setup)
    if kind == "embed":
        return Trial(
            lambda: embed(forest, X),
            lambda points: LogisticRegression(C=1e6).fit(points, y).score(points, y),
        )
    if kind == "top-10-new":
        new, labels = setup.load(fit.data.for_testing(10_000))
        return Trial(
            lambda: proximity(forest, X, top_k=10, Y=new),
            lambda near: np.mean(labels[near.nonzero()[0]] == y[near.nonzero()[1]]),
        )
    if kind == "outliers":
        flipped = np.arange(len(y)) % 20 == 0
        return Trial(
            lambda: outlier_scores(forest, X, y ^ flipped), partial(roc_auc_score, flipped)
        )
    return Trial(
        lambda: proximity(forest, X, oob=kind == "top-10-oob", top_k=10),
        lambda near: np.equal(*y[np.array(near.nonzero())]).mean(),
    )
