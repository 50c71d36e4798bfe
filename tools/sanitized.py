"""Small calls that reach every step, for compute-sanitizer to watch. They must match the CPU."""

import sys
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone

from benchmarks import workloads
from gpuforest import (
    AdaBoostClassifier,
    ExtraTreesClassifier,
    ExtraTreesRegressor,
    IsolationForest,
    RandomForestClassifier,
    RandomForestQuantileRegressor,
    RandomForestRegressor,
)
from gpuforest._backends.cuda.coding import table
from gpuforest._backends.cuda.grow import growth
from gpuforest._tables import to_device, to_host
from gpuforest.inspection import oob_importance, shap_values
from gpuforest.sampling import ADASYN, SMOTE, BorderlineSMOTE, ClusterSMOTE, RandomUnderSampler


def featured_forests(n_rows: int) -> Iterator[tuple[Any, Any, np.ndarray, dict[str, np.ndarray]]]:
    """Forests with features, each with its X, its y and the other arguments of its fit.

    Growth is compiled for a criterion and three switches: weights, random cuts and oblique splits.
    These and the plain forests hold each pair of such choices. The other features ride along,
    and the last forests add the other objectives and several outputs.
    """
    X, target = workloads.regression(n_rows)
    X[:, 0] = np.round(8 * X[:, 0])
    X[::7, :4] = np.nan
    two, three = target > 1, np.digitize(target, [-1, 0])
    weights, groups = {"sample_weight": np.exp(X[:, 5])}, {"groups": np.arange(n_rows) // 3}
    categories: dict[str, Any] = {"categorical_features": [0, 8]}
    oblique: dict[str, Any] = {"feature_combinations": 3}

    forest: Any = RandomForestClassifier(
        class_weight="balanced_subsample", voting="hard", **categories
    )
    yield forest, X, two, groups
    yield ExtraTreesClassifier(max_samples=0.6, **oblique), sparse.csr_array(X), two, {}
    forest = RandomForestRegressor(min_weight_fraction_leaf=0.002, max_features=9, **oblique)
    yield forest.set_params(**categories), X, target, weights
    yield ExtraTreesRegressor(max_features_per_tree=9), sparse.csc_array(X), target, {}
    yield ExtraTreesClassifier(class_weight="balanced", **categories), X, three, weights
    yield RandomForestClassifier(max_features_per_tree=9, max_features=12, **oblique), X, three, {}
    forest = ExtraTreesClassifier(criterion="entropy", min_samples_leaf=3, **oblique)
    yield forest, X.astype(np.float64), three, weights

    monotone: dict[str, Any] = {"monotonic_cst": np.arange(X.shape[1]) % 3 - 1}
    yield RandomForestRegressor(max_features=9, **monotone), X, target, weights
    yield ExtraTreesClassifier(**monotone), X, two, {}
    yield RandomForestClassifier(criterion="entropy", **monotone), X, two, weights
    yield RandomForestClassifier(min_impurity_decrease=1e-3), X, two, {}
    rates = np.maximum(target + 1, 0)
    yield RandomForestRegressor(criterion="poisson", max_features=9), X, rates, {}
    yield RandomForestRegressor(criterion="poisson", max_features=9, **monotone), X, rates, weights
    yield RandomForestRegressor(criterion="absolute_error", max_features=9), X, target, {}
    forest = RandomForestRegressor(criterion="absolute_error", max_leaf_nodes=99, **monotone)
    yield forest.set_params(max_features=9), X, target, weights

    outputs = np.c_[target, X[:, 4:8] - target[:, None]]
    yield RandomForestRegressor(max_features=9), X, outputs[:, :4], {}
    yield RandomForestRegressor(criterion="poisson", max_features=3), X, abs(outputs), weights
    yield ExtraTreesClassifier(voting="hard", **categories), X, outputs > 0, {}
    forest = RandomForestClassifier(criterion="entropy", min_samples_leaf=3, **oblique)
    yield forest, X, np.c_[three, three[::-1]], weights


def check_forest(forest: Any, X: Any, y: np.ndarray, **arguments: np.ndarray) -> None:
    name = f"{forest} on {X.shape}"

    def predictions(device: str) -> list[np.ndarray]:
        forest.set_params(n_estimators=2, random_state=0, device=device).fit(X, y, **arguments)
        stays = device == "cpu" or sparse.issparse(X)
        tables = [X[:1], X[:1025], X if stays else to_device(X, device)]
        methods = [m for m in ("predict", "predict_proba", "apply") if hasattr(forest, m)]
        found = [getattr(forest, method)(rows) for rows in tables for method in methods]
        return [to_host(part) for own in found for part in (own if type(own) is list else [own])]

    for on_gpu, on_cpu in zip(predictions("cuda:0"), predictions("cpu"), strict=True):
        assert_array_equal(on_gpu, on_cpu)
    print(f"{name} agrees with the CPU", flush=True)


def check_importance(n_rows: int) -> None:
    X, y = workloads.binary(n_rows)
    X[:, 0] = np.round(8 * X[:, 0])
    kinds: list[dict[str, Any]] = [{}, {"categorical_features": [0]}, {"feature_combinations": 2}]
    for method, kind in zip(("permute", "uniform", "gaussian"), kinds, strict=True):
        forest = RandomForestClassifier(2, random_state=0, device="cpu", **kind).fit(X, y)
        on_gpu, on_cpu = (
            oob_importance(forest.set_params(device=d), X, y, method, local=True, random_state=0)
            for d in ("cuda:0", "cpu")
        )
        assert_array_equal(on_gpu.by_class, on_cpu.by_class)
        assert_array_equal(on_gpu.local, on_cpu.local)
        grouped = partial(oob_importance, random_state=0, column_groups={"some": [0, 3, 9]})
        on_gpu, on_cpu = (grouped(forest.set_params(device=d), X, y) for d in ("cuda:0", "cpu"))
        assert_array_equal(on_gpu.by_class, on_cpu.by_class)
    print("Importance agrees with the CPU", flush=True)


def check_shap(n_rows: int) -> None:
    X, y = workloads.multiclass(n_rows, 12, n_classes=5)
    X[:, 0], X[::7, :4] = np.round(8 * X[:, 0]), np.nan
    for labels, interactions in ((y > 2, False), (y, True)):
        forest = RandomForestClassifier(2, max_depth=7, categorical_features=[0], device="cpu")
        forest.set_params(random_state=0).fit(X, labels)
        on_gpu, on_cpu = (
            shap_values(forest.set_params(device=d), X[:33], interactions).values
            for d in ("cuda:0", "cpu")
        )
        assert_allclose(on_gpu, on_cpu, rtol=0, atol=1e-6)
    print("SHAP values agree with the CPU", flush=True)


def check_out_of_bag(forest: Any, X: Any, y: np.ndarray, **arguments: np.ndarray) -> None:
    forest.set_params(n_estimators=5, max_depth=4, max_samples=0.03, oob_score=True, random_state=0)
    on_gpu, on_cpu = (clone(forest).set_params(device=d) for d in ("cuda:0", "cpu"))
    on_gpu.fit(X, y, **arguments)
    on_cpu.fit(X, y, **arguments)
    for name in dir(on_cpu):
        if name.startswith("oob_") and hasattr(on_cpu, name):
            assert_array_equal(getattr(on_gpu, name), getattr(on_cpu, name))
    print("Out-of-bag results agree with the CPU", flush=True)


def check_quantiles(n_rows: int) -> None:
    X, y = workloads.regression(n_rows)
    for depth, weights in ((2, None), (None, np.exp(X[:, 5]))):
        forest = RandomForestQuantileRegressor(5, max_depth=depth, random_state=0, device="cpu")
        forest.fit(X, y, weights)
        on_gpu, on_cpu = (
            np.hstack([part.predict(X[:257], [0, 0.3, 1]), part.predict_interval(X[:257], 0.5)])
            for part in (forest[:].set_params(device=d) for d in ("cuda:0", "cpu"))
        )
        assert_array_equal(on_gpu, on_cpu)
    print("Quantiles agree with the CPU", flush=True)


def run(n_rows: int) -> None:
    X, y = workloads.binary(n_rows)
    X[::7, :4] = np.nan
    check_forest(RandomForestClassifier(), X, y)
    check_forest(AdaBoostClassifier(max_depth=3, resample=True), X, y)
    check_forest(RandomForestRegressor(max_features=9), *workloads.regression(n_rows))
    X, y = workloads.multiclass(n_rows // 2)
    check_forest(RandomForestClassifier(min_samples_leaf=3), X.astype(np.float64), y)
    check_forest(RandomForestClassifier(criterion="entropy", max_depth=8), X, y)
    check_forest(RandomForestClassifier(), X[:100], y[:100])  # short columns are sorted on chip
    X, y = workloads.regression(8 * n_rows)  # at full size, more distinct values than codes
    check_forest(RandomForestRegressor(max_depth=2), X[:, :1], y)
    for forest, X, y, arguments in featured_forests(n_rows * 2 // 3):
        check_forest(forest, X, y, **arguments)

    X = sparse.random(n_rows // 2, 2**11, 0.002, "csr", np.float32, random_state=0)
    check_forest(RandomForestClassifier(max_depth=8), X, np.arange(n_rows // 2) % 2)

    X, y = workloads.imbalanced(n_rows // 2, minority_share=0.2)
    for sampler in (SMOTE(), RandomUnderSampler()):
        check_forest(RandomForestClassifier(sampler=sampler, max_depth=6), X, y)
    X, y = workloads.regression(n_rows)
    check_out_of_bag(RandomForestRegressor(), X, y, sample_weight=np.exp(X[:, 5]))
    check_out_of_bag(RandomForestClassifier(), X, np.digitize(y, [-1, 0]))
    check_out_of_bag(RandomForestRegressor(), X, np.c_[y, X[:, 5]])
    check_out_of_bag(RandomForestClassifier(), X, np.c_[y, X[:, 5]] > 0)
    check_importance(n_rows)
    check_shap(n_rows)
    check_quantiles(n_rows)
    check_forest(IsolationForest(categorical_features=[8]), *workloads.binary(n_rows))
    X, y = workloads.imbalanced(n_rows, minority_share=0.2)
    X[:, 0] = np.round(X[:, 0])
    for sampler in (
        SMOTE(scale=True),
        SMOTE(categorical_features=[0]),
        ClusterSMOTE(),
        BorderlineSMOTE(),
        ADASYN(),
    ):
        on_gpu, on_cpu = (
            sampler.set_params(random_state=0, device=d).fit_resample(X, y) for d in ("cuda", "cpu")
        )
        assert_array_equal(on_gpu[0], on_cpu[0])
        print(f"{sampler} agrees with the CPU", flush=True)


if __name__ == "__main__":
    import cupy

    cupy.cuda.set_allocator(None)  # inside a pool's large blocks, an overrun would go unseen
    growth.MEDIUM_CELLS = 0  # so that these few rows make large nodes too
    table.DENSE_CELLS = 0  # and sparse tables keep their entries
    run(n_rows=int(sys.argv[1]))
