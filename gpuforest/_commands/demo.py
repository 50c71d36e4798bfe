"""Fit real and generated data, beside scikit-learn."""

import time
from typing import Any

import numpy as np
from joblib import cpu_count
from sklearn import datasets, ensemble
from sklearn.model_selection import train_test_split

from gpuforest.forest import RandomForestClassifier, RandomForestRegressor

_REAL_DATA = {
    "breast cancer, accuracy": (datasets.load_breast_cancer, RandomForestClassifier),
    "digits, accuracy": (datasets.load_digits, RandomForestClassifier),
    "diabetes, R^2": (datasets.load_diabetes, RandomForestRegressor),
}
_N_COLUMNS = 28
_TEST_ROWS = 10_000


def demo(device: str, n_rows: int | None, n_trees: int) -> None:
    """`n_rows` defaults to a size that scikit-learn fits in seconds on this machine's cores."""
    advice = ' ("python -m gpuforest doctor" checks for a GPU)' if device == "cpu" else ""
    print(f"Device: {device}{advice}")

    def forests(ours: Any, **parameters: Any) -> list[Any]:
        parameters |= {"n_estimators": n_trees, "n_jobs": -1, "random_state": 0}
        return [ours(device=device, **parameters), getattr(ensemble, ours.__name__)(**parameters)]

    print()
    _print_line("Real data, 30% held out", "gpuforest", "scikit-learn")
    for name, (load, estimator) in _REAL_DATA.items():
        X, X_test, y, y_test = train_test_split(
            *load(return_X_y=True), test_size=0.3, random_state=0
        )
        scores = [forest.fit(X, y).score(X_test, y_test) for forest in forests(estimator)]
        _print_line(f"  {name}", *(f"{score:.3f}" for score in scores))

    n_rows = n_rows or (20_000 if device == "cpu" else min(25_000 * cpu_count(), 200_000))
    X, y = datasets.make_classification(
        n_rows + _TEST_ROWS, _N_COLUMNS, n_informative=16, flip_y=0.1, random_state=0
    )
    X, X_test, y, y_test = train_test_split(
        X.astype(np.float32), y, test_size=_TEST_ROWS, random_state=0
    )
    print(f"\nGenerated data, {n_rows:,} x {_N_COLUMNS}: {n_trees} trees of depth 16", flush=True)
    ours, theirs = forests(RandomForestClassifier, max_depth=16)
    if device != "cpu":
        _print_line("  first fit, with compiling", f"{_time_fit(ours, X, y):.3f} s", "")
    _print_line("  fit", *(f"{_time_fit(forest, X, y):.3f} s" for forest in (ours, theirs)))
    _print_line("  accuracy", *(f"{forest.score(X_test, y_test):.3f}" for forest in (ours, theirs)))
    _print_line("  ran on", *(f"{cpu_count()} cores" if d == "cpu" else d for d in (device, "cpu")))


def _time_fit(forest: Any, X: np.ndarray, y: np.ndarray) -> float:
    start = time.perf_counter()
    forest.fit(X, y)
    return time.perf_counter() - start


def _print_line(label: str, ours: str, theirs: str) -> None:
    print(f"{label:28}{ours:>12}{theirs:>14}".rstrip(), flush=True)
