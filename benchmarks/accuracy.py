"""Test scores on real tables, taken exactly as read, beside scikit-learn's on encoded ones.

The folder holds NAME.parquet for each table that is named here, with the label in "target".
"""

import argparse
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn import ensemble, metrics
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, OrdinalEncoder

import gpuforest

MOST_TRAINING_ROWS = 20_000
MOST_TEST_ROWS = 20_000

_MEASURES: dict[str, Callable[[Any, Any], float]] = {
    "error": metrics.zero_one_loss,
    "RMSE": metrics.root_mean_squared_error,
    "recall": metrics.recall_score,
    "precision": metrics.precision_score,
}


def _ours(task: str, **options: Any) -> Any:
    return getattr(gpuforest, f"RandomForest{task}")(**options)


def _encoded(encoder: Any, task: str, **options: Any) -> Any:
    as_numbers = FunctionTransformer(lambda dates: dates.astype("int64"))
    columns = make_column_transformer(
        (encoder, make_column_selector(dtype_include="category")),
        (as_numbers, make_column_selector(dtype_include="datetimetz")),
        remainder="passthrough",
        sparse_threshold=0,
    )
    return make_pipeline(columns, getattr(ensemble, f"RandomForest{task}")(**options))


@dataclass(frozen=True)
class Comparison:
    table: str
    models: dict[str, Callable[..., Any]]
    measures: tuple[str, ...] = ("error",)


_CODINGS: dict[str, Callable[..., Any]] = {
    "gpuforest": _ours,
    "scikit-learn, ordinal": partial(
        _encoded, OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1)
    ),
    "scikit-learn, one-hot": partial(_encoded, OneHotEncoder(handle_unknown="ignore")),
}
_SPLITS: dict[str, Callable[..., Any]] = {
    "axis-aligned": _ours,
    "oblique": partial(_ours, feature_combinations=3),
    "oblique, 8 candidates": partial(_ours, feature_combinations=3, max_features=8),
}
_BALANCE: dict[str, Callable[..., Any]] = {
    "plain": _ours,
    "balanced": partial(_ours, class_weight="balanced"),
}
COMPARISONS = [
    Comparison("adult", _CODINGS),
    Comparison("covertype", _CODINGS),
    Comparison("california", _CODINGS, ("RMSE",)),
    Comparison("flights", _CODINGS, ("RMSE",)),
    *(Comparison(table, _SPLITS) for table in ("sonar", "vowel", "letter")),
    Comparison("mammography", _BALANCE, ("recall", "precision")),
]


def compare(comparison: Comparison, folder: Path, n_trees: int, n_seeds: int) -> None:
    """Print each model's mean score and that of each seed, which also picks the 70:30 split."""
    X = pd.read_parquet(folder / f"{comparison.table}.parquet")
    y = X.pop("target")
    task = "Regressor" if "RMSE" in comparison.measures else "Classifier"
    sizes = {
        "train_size": min(len(y) * 7 // 10, MOST_TRAINING_ROWS),
        "test_size": min(len(y) * 3 // 10, MOST_TEST_ROWS),
    }
    for name, make in comparison.models.items():
        scores: dict[str, list[float]] = {measure: [] for measure in comparison.measures}
        for seed in range(n_seeds):
            X_train, X_test, y_train, y_test = train_test_split(X, y, random_state=seed, **sizes)
            model = make(task, n_estimators=n_trees, random_state=seed).fit(X_train, y_train)
            predicted = model.predict(X_test)
            for measure, values in scores.items():
                values.append(_MEASURES[measure](y_test, predicted))
        for measure, values in scores.items():
            each = " ".join(f"{value:.5g}" for value in values)
            label = f"{comparison.table:12} {name:22} {measure:10}"
            print(f"{label} {np.mean(values):<9.5g} ({each})", flush=True)


def main(arguments: list[str] | None = None) -> None:
    tables = [comparison.table for comparison in COMPARISONS]
    parser = argparse.ArgumentParser("python -m benchmarks.accuracy", description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--tables", nargs="+", choices=tables, default=tables)
    parser.add_argument("--trees", type=int, default=50)
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args(arguments)
    for comparison in COMPARISONS:
        if comparison.table in options.tables:
            compare(comparison, options.folder, options.trees, options.seeds)


if __name__ == "__main__":
    main()
