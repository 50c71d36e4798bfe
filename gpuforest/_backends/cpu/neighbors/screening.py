"""Propose the pairs that may be neighbours, with a k-d tree or with matrix products."""

from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from gpuforest._backends.cpu.neighbors.points import BLOCK_CELLS
from gpuforest._backends.screening import CENTRE_SAMPLES, SCREEN_GAIN, margins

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


class Proposal(NamedTuple):
    """Pairs that include every query's nearest points, with all that tie for the last place."""

    asked: np.ndarray  # (n_pairs,) the query
    found: np.ndarray  # (n_pairs,) the point
    bounds: np.ndarray  # (n_queries,) no less than the squared distance of that last place


def choose_screen(points: np.ndarray, n_queries: int, k: int) -> "TreeScreen | ProductScreen":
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
