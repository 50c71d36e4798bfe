"""What boosting does to the rows' weights between two trees."""

import numpy as np

from gpuforest._backends.cuda.runtime import Runtime, ceil_div
from gpuforest._model.trees import Array

THREAD_ROWS = 16  # so that few warps add to the two sums


def weigh_votes(
    runtime: Runtime, votes: Array, labels: Array, weights: Array, scale: float
) -> tuple[int, int]:
    sums, n_rows = runtime.zeros(2, np.uint64), len(votes)
    runtime.module("bagging/boosting").launch_threads(
        "weigh_votes", ceil_div(n_rows, THREAD_ROWS), votes, labels, weights, scale, sums, n_rows
    )
    right, wrong = runtime.download(sums).tolist()
    return right, wrong


def reweigh_rows(
    runtime: Runtime, votes: Array, labels: Array, weights: Array, factors: tuple[float, float]
) -> None:
    runtime.module("bagging/boosting").launch_threads(
        "reweigh_rows", len(votes), votes, labels, weights, *factors, len(votes)
    )


def draw_by_weight(runtime: Runtime, weights: Array, key: np.uint64) -> tuple[Array, Array]:
    launch, n_rows = runtime.module("bagging/boosting").launch_threads, len(weights)
    ends, draws = runtime.cumsum(runtime.astype(weights, np.int64)), runtime.zeros(n_rows, "u4")
    launch("draw_by_weight", n_rows, ends, key, draws, n_rows)
    counts, draw_weights = runtime.empty((1, n_rows), np.uint8), runtime.empty(n_rows, np.float64)
    launch("weigh_draws", n_rows, draws, counts, draw_weights, n_rows)
    return counts, draw_weights
