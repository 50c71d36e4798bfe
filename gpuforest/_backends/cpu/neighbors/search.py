"""Find nearest neighbours: a screen proposes pairs, and their exact distances decide."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
from threadpoolctl import ThreadpoolController

from gpuforest._backends.cpu.neighbors.points import place_points
from gpuforest._backends.cpu.neighbors.screening import choose_screen
from gpuforest._backends.protocol import Metric
from gpuforest._core.random import mix64

BATCH_CELLS = 2**15  # hashes and exact distances are taken in batches that stay in cache
MIN_BATCH_PAIRS = 32  # but long enough to pay for a step per column
MIN_THREADED_PAIRS = 2**22  # a smaller search ends before threads would pay


def find_neighbors(
    X: np.ndarray, queries: np.ndarray | None, k: int, metric: Metric
) -> tuple[np.ndarray, np.ndarray]:
    points = place_points(X, metric)
    targets = points if queries is None else place_points(queries, metric)
    n_rows, n_wanted = len(X), k + (queries is None)
    rows = _first_copies(points, n_wanted)
    if len(rows) < len(points):
        points = points[rows]
    screen = choose_screen(points, len(targets), n_wanted)
    distances = np.empty((len(targets), k))
    indices = np.empty((len(targets), k), np.int64)

    def search(start: int) -> None:
        chunk = slice(start, start + screen.chunk_queries)
        asked, found, bounds = screen.propose(targets[chunk])
        squares = np.concatenate(list(_squared_distances(targets[chunk], asked, points, found)))
        found = rows[found]
        is_kept = squares <= bounds[asked]
        if queries is None:
            is_kept &= found != start + asked
        asked, found, squares = asked[is_kept], found[is_kept], squares[is_kept]
        # As `lexsort`, in a third of the time. No screen's chunk has over 2**16 queries.
        order = np.argsort(np.unique(squares, return_inverse=True)[1] * n_rows + found)
        order = order[np.argsort(asked.astype(np.uint16)[order], kind="stable")]
        counts = np.bincount(asked)
        best = order[(np.cumsum(counts) - counts)[:, None] + np.arange(k)]
        distances[chunk] = np.sqrt(squares[best]) / metric.gain
        indices[chunk] = found[best]

    starts = range(0, len(targets), screen.chunk_queries)
    if len(points) * len(targets) < MIN_THREADED_PAIRS:
        for start in starts:
            search(start)
    else:
        # Whole chunks take over the threads of BLAS, which would speed up the products alone.
        n_threads = max((library["num_threads"] for library in _blas().info()), default=1)
        with _blas().limit(limits=1), ThreadPoolExecutor(n_threads) as pool:
            list(pool.map(search, starts))
    return distances, indices


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


def _first_copies(points: np.ndarray, n_copies: int) -> np.ndarray:
    """The rows, in order, without most of those that `n_copies` earlier rows equal.

    Ties go to the lower row, so those are nobody's neighbours, and no screen can tell them apart.
    """
    (n_rows, n_features), places = points.shape, np.arange(len(points))
    factors = mix64(np.arange(1, n_features + 1, dtype=np.uint64)) | 1
    hashes, batch = np.empty(n_rows, np.uint64), max(BATCH_CELLS // n_features, 1)
    for start in range(0, n_rows, batch):
        bits = (points[start : start + batch] + 0.0).view(np.uint64)  # -0.0 + 0.0 is 0.0
        bits ^= bits >> 32
        hashes[start : start + batch] = np.einsum("ij,j->i", bits, factors)
    order = hashes.argsort(kind="stable")
    suspects = 1 + np.flatnonzero(np.diff(hashes[order]) == 0)
    repeats = suspects[(points[order[suspects]] == points[order[suspects - 1]]).all(axis=1)]
    run_starts = places.copy()
    run_starts[repeats] = 0
    return np.sort(order[places - np.maximum.accumulate(run_starts) < n_copies])


def _squared_distances(
    queries: np.ndarray, asked: np.ndarray, points: np.ndarray, found: np.ndarray
) -> Iterator[np.ndarray]:
    """From `queries[asked]` to `points[found]`, in batches, adding the columns in order."""
    batch = max(BATCH_CELLS // points.shape[1], MIN_BATCH_PAIRS)
    for start in range(0, len(asked), batch):
        gaps = points.take(found[start : start + batch], axis=0)
        gaps -= queries.take(asked[start : start + batch], axis=0)
        gaps *= gaps
        # NumPy adds in order along any axis but the fastest, which a spare pair keeps in being.
        by_column = np.zeros((points.shape[1], len(gaps) + 1))
        by_column[:, :-1] = gaps.T
        yield by_column.sum(axis=0)[:-1]
