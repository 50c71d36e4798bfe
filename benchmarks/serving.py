"""The jobs that export a fitted forest, or run its export. Each is a use for `OnForest`."""

from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

from benchmarks.data import TEST_ROWS
from benchmarks.fitting import Fit
from benchmarks.jobs import OURS, Setup, Trial


def to_onnx(fit: Fit, library: str, setup: Setup) -> Trial:
    """Scored by what ONNX Runtime predicts."""
    X, y = fit.load(fit.data.for_testing(), library, setup)
    run = fit.fitted(library, setup).to_onnx
    return Trial(run, lambda graph: fit.rate(y, _run(_open(graph, setup.n_jobs), X)))


def to_treelite(fit: Fit, library: str, setup: Setup) -> Trial:
    (X, y), forest = fit.load(fit.data.for_testing(), library, setup), fit.fitted(library, setup)

    def score(model: Any) -> float:
        shares = import_module("treelite").gtil.predict(model, forest.encode(X), nthread=1)
        return fit.rate(y, forest.classes_[shares[:, 0].argmax(axis=1)])

    return Trial(forest.to_treelite, score)


def predict_in_onnx(n_rows: int, fit: Fit, library: str, setup: Setup) -> Trial:
    """Against scikit-learn's own `predict`. One row says nothing, so all test rows are scored."""
    X, y = fit.load(fit.data.for_testing(max(n_rows, TEST_ROWS)), library, setup)
    forest, n_jobs = fit.fitted(library, setup), 1 if n_rows == 1 else setup.n_jobs
    if library == OURS:
        predict: Any = partial(_run, _open(forest.to_onnx(), n_jobs))
    else:
        predict = forest.set_params(n_jobs=n_jobs).predict
    return Trial(partial(predict, X[:n_rows]), lambda _: fit.rate(y, predict(X)))


def _open(graph: Any, n_threads: int) -> Any:
    runtime = import_module("onnxruntime")
    options = runtime.SessionOptions()
    options.intra_op_num_threads = n_threads
    return runtime.InferenceSession(graph.SerializeToString(), options)


def _run(session: Any, X: Any) -> np.ndarray:
    return session.run(["label"], {"X": np.asarray(X, np.float64)})[0]
