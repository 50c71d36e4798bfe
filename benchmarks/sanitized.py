"""Small calls that reach every step, for compute-sanitizer to watch. They must match the CPU."""

from typing import Any

import numpy as np
from numpy.testing import assert_array_equal

from benchmarks import workloads
from gpuforest import RandomForestClassifier, RandomForestRegressor
from gpuforest._tables import to_device, to_host
from gpuforest.sampling import SMOTE


def check_forest(forest: Any, X: np.ndarray, y: np.ndarray) -> None:
    name = f"{forest} on {X.shape}"

    def predictions(device: str) -> list[np.ndarray]:
        forest.set_params(n_estimators=2, random_state=0, device=device).fit(X, y)
        tables = [X[:1], X[:1025], X if device == "cpu" else to_device(X, device)]
        methods = [m for m in ("predict", "predict_proba", "apply") if hasattr(forest, m)]
        return [to_host(getattr(forest, method)(rows)) for rows in tables for method in methods]

    for on_gpu, on_cpu in zip(predictions("cuda:0"), predictions("cpu"), strict=True):
        assert_array_equal(on_gpu, on_cpu)
    print(f"{name} agrees with the CPU", flush=True)


def run(n_rows: int) -> None:
    X, y = workloads.binary(n_rows)
    X[::7, :4] = np.nan
    check_forest(RandomForestClassifier(), X, y)
    check_forest(RandomForestRegressor(max_features=9), *workloads.regression(n_rows))
    X, y = workloads.multiclass(n_rows // 2)
    check_forest(RandomForestClassifier(min_samples_leaf=3), X.astype(np.float64), y)
    check_forest(RandomForestClassifier(criterion="entropy", max_depth=8), X, y)
    check_forest(RandomForestClassifier(), X[:100], y[:100])  # short columns are sorted on chip
    X, y = workloads.regression(8 * n_rows)  # at full size, more distinct values than codes
    check_forest(RandomForestRegressor(max_depth=2), X[:, :1], y)

    X, y = workloads.imbalanced(n_rows, minority_share=0.2)
    on_gpu, on_cpu = (
        SMOTE(scale=True, random_state=0, device=d).fit_resample(X, y) for d in ("cuda", "cpu")
    )
    assert_array_equal(on_gpu[0], on_cpu[0])
    print("SMOTE agrees with the CPU", flush=True)


if __name__ == "__main__":
    import cupy

    cupy.cuda.set_allocator(None)  # inside a pool's large blocks, an overrun would go unseen
    run(n_rows=9001)
