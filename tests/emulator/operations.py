"""Every public operation on a GPU, from host arrays, at any size.

`OPERATIONS[name](size)` prepares one, and returns the call whose cost counts.
"""

import tempfile
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from scipy import sparse

import gpuforest
from benchmarks import workloads
from gpuforest import (
    AdaBoostClassifier,
    ExtraTreesClassifier,
    RandomForestClassifier,
    RandomForestRegressor,
    inspection,
    sampling,
)

ON_GPU = {"device": "cuda", "random_state": 0}


@dataclass(frozen=True)
class Size:
    n_rows: int
    n_trees: int  # or rounds of boosting
    max_depth: int | None = None
    n_columns: int = 28

    def table(self, workload=workloads.binary):
        return workload(self.n_rows, self.n_columns)

    def forest(self, kind=RandomForestClassifier, **options):
        return kind(n_estimators=self.n_trees, **({"max_depth": self.max_depth} | ON_GPU | options))


def imbalanced(n_rows, n_columns):
    return workloads.imbalanced(n_rows, n_columns, minority_share=0.2)


def with_levels(n_rows, n_columns):
    X, y = workloads.binary(n_rows, n_columns)
    X[:, 0] = np.digitize(X[:, 0], [-1, 0, 1])
    return X, y


def with_zeros(n_rows, n_columns):
    X, y = workloads.binary(n_rows, n_columns)
    return sparse.csr_array(X * (X > 1)), y


def fit(size, workload=workloads.binary, weighted=False, **options):
    X, y = size.table(workload)
    weights = np.geomspace(1, 100, len(y)) if weighted else None
    return lambda: size.forest(**options).fit(X, y, sample_weight=weights)


def use(call, size, n_rows=None):
    """A call on a fitted forest whose trees are already packed."""
    X, y = size.table()
    forest = size.forest().fit(X, y)
    call(forest, X[:n_rows], y[:n_rows])
    return partial(call, forest, X[:n_rows], y[:n_rows])


def method(name):
    return lambda forest, X, y: getattr(forest, name)(X)


def reload(size):
    """Save a forest that lies on the GPU, load it, and predict one row."""
    X, y = size.table()
    forest = size.forest().fit(X, y)

    def run():
        with tempfile.TemporaryDirectory() as folder:
            forest.save(Path(folder, "model"))
            return gpuforest.load(Path(folder, "model")).predict(X[:1])

    return run


def resample(kind, size):
    return partial(kind(**ON_GPU).fit_resample, *size.table(imbalanced))


def find_neighbors(size):
    return partial(sampling.nearest_neighbors, size.table()[0], 5, device="cuda")


FITS = {
    "fit": fit,
    "fit-multiclass": partial(fit, workload=workloads.multiclass),
    "fit-regression": partial(fit, workload=workloads.regression, kind=RandomForestRegressor),
    "fit-extra": partial(fit, kind=ExtraTreesClassifier),
    "fit-oblique": partial(fit, feature_combinations=3),
    "fit-categories": partial(fit, workload=with_levels, categorical_features=[0]),
    "fit-sparse": partial(fit, workload=with_zeros),
    "fit-weights": partial(fit, weighted=True),
    "fit-balanced": partial(fit, workload=imbalanced, class_weight="balanced_subsample"),
    "fit-smote": partial(fit, workload=imbalanced, sampler=sampling.SMOTE()),
    "fit-under": partial(fit, workload=imbalanced, sampler=sampling.RandomUnderSampler()),
    "fit-oob": partial(fit, oob_score=True),
}
OPERATIONS = FITS | {
    "boost": partial(fit, kind=AdaBoostClassifier, max_depth=2),
    "boost-resample": partial(fit, kind=AdaBoostClassifier, max_depth=2, resample=True),
    "predict": partial(use, method("predict")),
    "predict-proba": partial(use, method("predict_proba")),
    "predict-proba-1": partial(use, method("predict_proba"), n_rows=1),
    "predict-proba-1k": partial(use, method("predict_proba"), n_rows=1000),
    "apply": partial(use, method("apply")),
    "importance": partial(use, partial(inspection.oob_importance, random_state=0)),
    "proximity": partial(use, lambda forest, X, y: inspection.proximity(forest, X, top_k=5)),
    "outliers": partial(use, inspection.outlier_scores),
    "reload": reload,
    "neighbors": find_neighbors,
    "smote": partial(resample, sampling.SMOTE),
    "smote-borderline": partial(resample, sampling.BorderlineSMOTE),
    "smote-clusters": partial(resample, sampling.ClusterSMOTE),
    "adasyn": partial(resample, sampling.ADASYN),
}
