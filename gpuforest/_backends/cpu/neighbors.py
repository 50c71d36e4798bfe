"""Find nearest neighbours: a screen proposes pairs, and their exact distances decide."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree
from threadpoolctl import ThreadpoolController

from gpuforest._backends.protocol import ColumnRanges, Metric
from gpuforest._backends.screening import CENTRE_SAMPLES, SCREEN_GAIN, margins
from gpuforest._core.random import mix64

BLOCK_CELLS = 2**16  # stay in the cache
BATCH_CELLS = 2**15  # hashes and exact distances are taken in batches that stay in cache
MIN_BATCH_PAIRS = 32  # but long enough to pay for a step per column
MIN_THREADED_PAIRS = 2**22  # a smaller search ends before threads would pay

TREE_SPARE_BITS = 7  # a tree pays from about 2**(dimension + TREE_SPARE_BITS) points
MAX_TREE_COLUMNS = 15
TREE_MARGIN = 1e-9  # far above the rounding error of a tree's float64 distances
TREE_QUERIES = 2048  # per chunk

PRODUCT_QUERIES = 256  # per chunk
TILE_ROWS = 256  # the scores of a tile of points and a chunk of queries stay in cache
GROUP_ROWS = 8  # at most; a power of two
MIN_GROUPS = 1024  # fewer points than this per group row make smaller groups
LEAST_CENTRE_STEP = 4  # between the points whose median is the centre
CHUNK_PAIRS = 2**26  # bounds the memory of a chunk, should all its pairs pass


def column_ranges(X: np.ndarray) -> ColumnRanges:
    lows, highs = np.array([np.fmin.reduce(X), np.fmax.reduce(X)], np.float64)
    return ColumnRanges(lows, highs, np.isnan(X).any(axis=0))


def sum_columns(X: np.ndarray, lows: np.ndarray, steps: np.ndarray) -> np.ndarray:
    sums = np.zeros((4, X.shape[1]), np.uint64)
    step = max(BLOCK_CELLS // X.shape[1], 16)
    for first in range(0, len(X), step):
        block = X[first : first + step]
        is_known = ~np.isnan(block)
        units = np.where(is_known, (block - lows) / steps, 0).astype(np.uint64)
        squares = units * units
        terms = (is_known, units, squares >> 32, squares & 0xFFFFFFFF)
        sums += [term.sum(axis=0, dtype=np.uint64) for term in terms]
    return sums


def place_points(X: np.ndarray, metric: Metric) -> np.ndarray:
    """C-ordered float64 (n_rows, n_features)."""
    points = X.astype(np.float64, order="C")
    np.copyto(points, metric.fills, where=np.isnan(X))
    points -= metric.origins
    points /= metric.scales
    points *= metric.gain
    return points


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


class Proposal(NamedTuple):
    """Pairs that include every query's nearest points, with all that tie for the last place."""

    asked: np.ndarray  # (n_pairs,) the query
    found: np.ndarray  # (n_pairs,) the point
    bounds: np.ndarray  # (n_queries,) no less than the squared distance of that last place


def choose_screen(points: np.ndarray, n_queries: int, k: int) -> "TreeScreen | ProductScreen":
    """A k-d tree, or matrix products as on a GPU."""
    n_rows, n_features = points.shape
    affordable = np.log2(n_rows) - TREE_SPARE_BITS
    if affordable > 1 and n_features <= MAX_TREE_COLUMNS and n_queries > PRODUCT_QUERIES:
        tree = TreeScreen(points, k)
        if n_features <= affordable or tree.spans_at_most(affordable):
            return tree
    return ProductScreen(points, k)


class TreeScreen:
    chunk_queries = TREE_QUERIES

    def __init__(self, points: np.ndarray, k: int) -> None:
        self._tree = KDTree(points, leafsize=24, compact_nodes=False, balanced_tree=False)
        self._k = k

    def spans_at_most(self, dimension: float) -> bool:
        """Real tables often fill fewer dimensions than they have columns.

        In d dimensions, four times as many neighbours reach 4**(1 / d) times as far.
        """
        distances, _ = self._tree.query(self._tree.data[:: self._tree.n // 16 + 1], [5, 17])
        return bool(np.mean(distances[:, 1] >= distances[:, 0] * 4 ** (1 / dimension)) > 0.5)

    def propose(self, queries: np.ndarray) -> Proposal:
        waiting = np.arange(len(queries))
        asked, found = [], []
        width = self._k + 1
        # Ask for more and more, until the last one returned is clearly no tie for the k-th place.
        while len(waiting):
            distances, rows = self._tree.query(queries[waiting], width)
            is_near = distances <= distances[:, self._k - 1, None] * (1 + TREE_MARGIN)
            is_open = is_near[:, -1]
            query, place = np.nonzero(is_near & ~is_open[:, None])
            asked.append(waiting[query])
            found.append(rows[query, place])
            waiting, width = waiting[is_open], 3 * width
        return Proposal(np.concatenate(asked), np.concatenate(found), np.full(len(queries), np.inf))


class ProductScreen:
    """Finds each query's least score in each group of points, as `screen_groups` does."""

    def __init__(self, points: np.ndarray, k: int) -> None:
        n_rows, n_features = points.shape
        self.chunk_queries = min(max(CHUNK_PAIRS // n_rows, 16), PRODUCT_QUERIES)
        self._points, self._k = points, k
        sample = points[:: max(-(-n_rows // CENTRE_SAMPLES), LEAST_CENTRE_STEP)]
        self._centre = np.sort(sample, axis=0)[len(sample) // 2]
        # Each point of a group that passes takes an exact distance, which is dear in wide rows.
        n_groups = max(MIN_GROUPS, 4 * k, k * n_features)
        most_rows = min(max(n_rows // n_groups, 1), GROUP_ROWS)
        self._group_rows = 1 << (most_rows.bit_length() - 1)
        # The least scores of `_n_bands` sets of groups give a bound. Bands interleave, so that
        # near points fall in different bands if the rows are sorted, too.
        self._n_bands = min(8 * k, n_rows // self._group_rows)
        self._n_groups = -(-n_rows // (self._group_rows * self._n_bands)) * self._n_bands
        self._packed: dict[type, np.ndarray] = {}

    def propose(self, queries: np.ndarray) -> Proposal:
        passes, bounds = self._screen_groups(queries, np.float32)
        # Far from the centre, float32 cannot tell near points apart. Then float64 is cheaper
        # than the exact distances of all that passed.
        if np.count_nonzero(passes) > len(queries) * (2 * self._k + self._n_groups / 64):
            passes, bounds = self._screen_groups(queries, np.float64)
        groups, asked = np.divmod(np.flatnonzero(passes), len(queries))
        found = (groups[:, None] * self._group_rows + np.arange(self._group_rows)).ravel()
        is_real = found < len(self._points)
        return Proposal(asked.repeat(self._group_rows)[is_real], found[is_real], bounds)

    def _screen_groups(self, queries: np.ndarray, dtype: type) -> tuple[np.ndarray, np.ndarray]:
        """Which (group, query) pairs pass, and each query's bound."""
        relative, absolute = margins(queries.shape[1], dtype)
        centred, lengths = self._centred(queries, dtype)
        factors = np.vstack([-2 * centred.T, np.ones(len(queries), dtype)])
        points = self._pack_points(dtype)
        minima: np.ndarray = np.empty((self._n_groups, len(queries)), dtype)
        tile_groups = TILE_ROWS // self._group_rows
        for start in range(0, self._n_groups, tile_groups):
            scores = points[start * self._group_rows :][:TILE_ROWS] @ factors
            scores = scores.reshape(-1, self._group_rows, len(queries))
            scores.min(axis=1, out=minima[start : start + tile_groups])

        floors = (1 - relative) * lengths - absolute
        bands = minima.reshape(-1, self._n_bands, len(queries)).min(axis=0)
        lower = np.partition(bands, self._k - 1, axis=0)[self._k - 1] + floors
        # At least k points have lower bounds up to `lower`. A distance D exceeds its lower bound
        # by at most twice the margins, and N <= 3 |Q|^2 + 2 D by the triangle inequality.
        upper = (lower + 7 * relative * lengths + 3 * absolute) / (1 - 4 * relative)
        return minima <= (upper - floors).astype(dtype), upper / SCREEN_GAIN**2

    def _centred(self, points: np.ndarray, dtype: type) -> tuple[np.ndarray, np.ndarray]:
        """Points as the screen sees them, and their squared lengths."""
        centred = ((points - self._centre) * SCREEN_GAIN).astype(dtype, copy=False)
        return centred, np.einsum("ij,ij->i", centred, centred, dtype=np.float64)

    def _pack_points(self, dtype: type) -> np.ndarray:
        """Centred points with their reduced squared lengths as a last column, in whole groups."""
        if dtype not in self._packed:
            n_rows, n_features = self._points.shape
            packed = np.zeros((self._n_groups * self._group_rows, n_features + 1), dtype)
            share, step = 1 - margins(n_features, dtype)[0], max(BLOCK_CELLS // n_features, 1)
            for start in range(0, n_rows, step):
                block = slice(start, min(start + step, n_rows))
                packed[block, :-1], lengths = self._centred(self._points[block], dtype)
                packed[block, -1] = share * lengths
            packed[n_rows:, -1] = np.finfo(dtype).max
            self._packed[dtype] = packed
        return self._packed[dtype]
