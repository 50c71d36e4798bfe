"""What boosting does to the rows' weights between two trees."""

import numpy as np

from gpuforest._core.random import hash64


def weigh_votes(
    votes: np.ndarray, labels: np.ndarray, weights: np.ndarray, scale: float
) -> tuple[int, int]:
    whole = (weights * scale).astype(np.int64)
    wrong = int((whole * (votes != labels)).sum())
    return int(whole.sum()) - wrong, wrong


def reweigh_rows(
    votes: np.ndarray, labels: np.ndarray, weights: np.ndarray, factors: tuple[float, float]
) -> None:
    weights *= np.take(factors, votes != labels)
    np.maximum(weights, 1, out=weights)


def draw_by_weight(weights: np.ndarray, key: np.uint64) -> tuple[np.ndarray, np.ndarray]:
    ends = weights.astype(np.uint64).cumsum()
    points = hash64(key, np.arange(len(ends), dtype=np.uint64)) % ends[-1]
    points.sort()  # a search in order stays in the cache
    draws = np.diff(points.searchsorted(ends), prepend=0)
    return (draws > 0).view(np.uint8)[None], np.maximum(draws, 1.0)
