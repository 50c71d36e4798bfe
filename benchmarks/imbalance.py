"""Each way of treating a rare class, scored on test rows and out of bag, as Markdown tables.

The folder holds mammography.parquet and phoneme.parquet, with the label in "target".
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn import metrics
from sklearn.model_selection import train_test_split

from benchmarks import workloads
from gpuforest import RandomForestClassifier, sampling

TABLES = ("mammography", "phoneme", "generated", "noise")
COLUMNS = ("Precision", "Recall", "F1", "Average precision", "AUC", "Out-of-bag AUC")
SAMPLERS = (
    sampling.RandomOverSampler,
    sampling.SMOTE,
    sampling.ClusterSMOTE,
    sampling.BorderlineSMOTE,
    sampling.ADASYN,
    sampling.RandomUnderSampler,
)


def load(table: str, folder: Path, n_rows: int) -> tuple[np.ndarray, np.ndarray]:
    """The columns, and whether each row is of the rare class."""
    if table in ("generated", "noise"):
        X, y = workloads.imbalanced(n_rows, 28)
        return X, (y if table == "generated" else np.random.default_rng(0).permutation(y)) == 1
    frame = pd.read_parquet(folder / f"{table}.parquet")
    labels = frame.pop("target")
    return frame.to_numpy(), (labels == labels.value_counts().idxmin()).to_numpy()


def measure(X: np.ndarray, y: np.ndarray, n_trees: int, seed: int) -> dict[str, list[float]]:
    """Each method's scores on one stratified 70:30 split."""
    X, X_test, y, y_test = train_test_split(X, y, test_size=0.3, stratify=y, random_state=seed)

    def fit(rows: Any = X, labels: Any = y, **options: Any) -> tuple[np.ndarray, ...]:
        forest = RandomForestClassifier(n_trees, oob_score=True, random_state=seed, **options)
        votes = forest.fit(rows, labels).oob_decision_function_[:, 1]
        scored = ~np.isnan(votes)
        return forest.predict_proba(X_test)[:, 1], labels[scored], votes[scored]

    def score(shares: Any, labels: Any, votes: Any, is_rare: Any = None) -> list[float]:
        is_rare = shares > 0.5 if is_rare is None else is_rare
        return [
            *metrics.precision_recall_fscore_support(
                y_test, is_rare, average="binary", zero_division=0
            )[:3],
            metrics.average_precision_score(y_test, shares),
            metrics.roc_auc_score(y_test, shares),
            metrics.roc_auc_score(labels, votes),
        ]

    shares, labels, votes = fit()
    precision, recall, thresholds = metrics.precision_recall_curve(labels, votes)
    best = thresholds[np.argmax((precision * recall / (precision + recall + 1e-12))[:-1])]
    return {
        "plain": score(shares, labels, votes),
        "plain, threshold of best out-of-bag F1": score(shares, labels, votes, shares >= best),
        '`class_weight="balanced"`': score(*fit(class_weight="balanced")),
        **{f"`sampler={kind.__name__}()`": score(*fit(sampler=kind())) for kind in SAMPLERS},
        "`SMOTE` before the fit": score(
            *fit(*sampling.SMOTE(random_state=seed).fit_resample(X, y))
        ),
    }


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.imbalance", description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=TABLES)
    parser.add_argument("--trees", type=int, default=100)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--rows", type=int, default=6000, help="of the generated tables")
    options = parser.parse_args(arguments)
    for table in options.tables:
        X, y = load(table, options.folder, options.rows)
        runs = [measure(X, y, options.trees, seed) for seed in range(options.seeds)]
        scores = np.array([list(run.values()) for run in runs])
        print(f"\n{table}: {len(y):,} rows, {y.mean():.1%} rare\n")
        print("| Method |", " | ".join(COLUMNS), "|\n" + "|---" * (len(COLUMNS) + 1) + "|")
        rows = dict(zip(runs[0], scores.mean(axis=0), strict=True))
        rows["*Largest deviation between splits*"] = scores.std(axis=0).max(axis=0)
        for name, values in rows.items():
            print(f"| {name} |", " | ".join(f"{value:.3f}" for value in values), "|", flush=True)


if __name__ == "__main__":
    main()
