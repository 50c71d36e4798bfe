"""Launch the SHAP kernels."""

from dataclasses import dataclass

import numpy as np

from gpuforest._backends.cuda.runtime import (
    WARP,
    Module,
    Runtime,
    Struct,
    as_bytes,
    ceil_div,
    format_of,
)
from gpuforest._backends.cuda.source import C_TYPES
from gpuforest._backends.protocol import InfiniteValueError
from gpuforest._backends.shap import (
    NO_EDGE,
    Paths,
    Readout,
    count_points,
    quadrature,
    trace_groups,
)
from gpuforest._model.trees import Array, Trees

THREADS = 128  # rows in a block
POINTS = 8  # that a thread takes at once
WIDTH = 4  # the same, of several classes or outputs
WARP_SHARED_BYTES = 6656  # for the frames of the lowest splits
WARPS_PER_MULTIPROCESSOR = 32  # in a launch; those that do not fit find no task left
FLOAT32_DEPTH = 64  # deeper trees are walked in float64, since each edge adds a rounding error
SCRATCH_BYTES = 2**29  # for the frames of the other splits
CHUNK_ROWS = 2**15
CHUNK_BYTES = 2**28  # of a chunk's sums
GROUP_CELLS = 2**16  # leaves times values that the host prepares at once
SPLIT_STEPS = {4: 2, 8: 16}  # by the bytes of a real, in the steps of `Runtime.most_per_launch`
SUM_BITS = 59  # a sum over all trees, of values from -1 to 1, stays well within int64

_MISSING_LEFT, _REVERSED, _RANKED, _FLAG_BITS = 1, 2, 4, 3
_SPLIT = np.dtype(
    [("limit", "u8")]
    + [(name, "i4") for name in ("feature", "frame_and_flags", "first", "second")]
    + [("parent", "i4"), ("previous", "i4")]
)


@dataclass(frozen=True, eq=False)
class _Group:
    """Some trees on the host, with links that count through the whole forest."""

    splits: np.ndarray  # _SPLIT
    shares: np.ndarray  # (n_splits, 3) z, r1 and r2
    roots: np.ndarray
    values: np.ndarray
    expected: np.ndarray
    n_columns: int
    depth: int


class Explainer:
    def __init__(self, runtime: Runtime, trees: Trees, dtype: np.dtype, hard_votes: bool) -> None:
        if trees.leaf_starts[-1] >= 2**30:
            raise MemoryError("An edge's number must fit in int32.")
        self._runtime, self._dtype, self._n_trees = runtime, dtype, len(trees)
        self._most_splits = int(np.diff(trees.split_starts).max())
        groups, first_tree = [], 0
        for paths in trace_groups(trees, dtype, hard_votes, GROUP_CELLS // trees.width):
            groups.append(_lay_out(paths, int(trees.split_starts[first_tree]), first_tree))
            first_tree += len(paths.trees)
        self.expected = np.sum([group.expected for group in groups], axis=0) / len(trees)
        self._depth = max(group.depth for group in groups)
        self._real = np.dtype(np.float32 if self._depth <= FLOAT32_DEPTH else np.float64)
        self._n_values = groups[0].values.shape[1]
        self._macros = {
            "Real": C_TYPES[self._real],
            "POINTS": POINTS,
            "WIDTH": 1 if self._n_values == 1 else WIDTH,
            "THREADS": THREADS,
        }
        self._forest, self._units = self._pack_splits(trees, groups)

    def chunk_rows(self, n_features: int, interactions: bool) -> int:
        row_bytes = 8 * self._n_values * n_features ** (1 + interactions)
        return max(min(CHUNK_ROWS, CHUNK_BYTES // row_bytes), 1)

    def shap_values(self, X: Array, interactions: bool, readout: Readout) -> Array:
        runtime, module, (n_rows, n_features) = self._runtime, self._module(interactions), X.shape
        on_host, features = isinstance(X, np.ndarray), [n_features] * (1 + interactions)
        rows = runtime.upload(X) if on_host else X
        rows = rows if rows.dtype == np.float32 else runtime.astype(rows, self._dtype)
        cells, infinite = runtime.empty((n_features, n_rows), np.uint64), runtime.zeros(1, np.int32)
        module.launch_threads(
            "key_cells", cells.size, as_bytes(rows), format_of(module, rows.dtype),
            self._forest["level_starts"], cells, infinite, n_rows, n_features,
        )  # fmt: skip
        if from_last := int(runtime.download(infinite)[0]):
            raise InfiniteValueError(n_features - from_last)

        sums = runtime.zeros((self._n_values, *features, n_rows), np.uint64)
        self._walk_paths(cells, sums, interactions)
        result = runtime.empty((n_rows, *features, len(readout.sources)), np.float64)
        factors = runtime.upload(readout.factors * self._units[readout.sources])
        module.launch_threads(
            "read_sums", result.size, sums.view(np.int64), runtime.upload(readout.sources), factors,
            result, n_rows, n_features, len(readout.sources),
        )  # fmt: skip
        if on_host:
            return runtime.download(result)
        runtime.synchronize()  # so that a progress bar tells the truth
        return result

    def _module(self, interactions: bool) -> Module:
        return self._runtime.module("shap", **self._macros, INTERACTIONS=int(interactions))

    def _pack_splits(self, trees: Trees, groups: list[_Group]) -> tuple[Struct, np.ndarray]:
        """The trees on the device, and what one step of each value's sums is worth."""
        runtime, module, real = self._runtime, self._module(False), self._real
        width, points = int(self._macros["WIDTH"]), int(self._macros["POINTS"])

        def joined(name: str) -> np.ndarray:
            return np.concatenate([getattr(group, name) for group in groups])

        # Rounding errors are then relative to the range of the leaves.
        values = joined("values")
        values -= self.expected[-self._n_values :]
        spans = np.maximum(values.max(axis=0), -values.min(axis=0))
        scaled = np.zeros((len(values), width * ceil_div(self._n_values, width)), real)
        np.divide(values, np.where(spans > 0, spans, 1), out=scaled[:, : self._n_values])
        steps = 2.0 ** (SUM_BITS - len(trees).bit_length())

        n_tiles = ceil_div(count_points(max(group.n_columns for group in groups)), points)
        odds, root_reach = quadrature(n_tiles * points)
        splits = runtime.upload(joined("splits").view(np.uint8).reshape(-1, _SPLIT.itemsize))
        chances = runtime.empty((len(splits), n_tiles, points + 4), real)
        module.launch_threads(
            "pack_splits", len(splits) * n_tiles, splits, runtime.upload(joined("shares")),
            runtime.upload(odds), chances, format_of(module, self._dtype), len(splits), n_tiles,
        )  # fmt: skip
        starts, ranks = trees.columns.level_starts, trees.columns.level_ranks
        forest = module.struct(
            "Forest",
            splits=splits,
            chances=chances,
            values=runtime.upload(scaled),
            roots=runtime.upload(joined("roots")),
            level_starts=None if starts is None else runtime.upload(starts),
            level_ranks=None if ranks is None else runtime.upload(ranks),
            n_levels=0 if ranks is None else ranks.shape[1],
            root_reach=runtime.upload((root_reach * steps).astype(real)),
            lift_factors=runtime.upload(((1 + odds) ** 2).astype(real)),
            n_point_tiles=n_tiles,
            n_value_tiles=scaled.shape[1] // width,
        )
        runtime.synchronize()  # other threads may read the splits from streams of their own
        return forest, spans / steps / len(trees)

    def _walk_paths(self, cells: Array, sums: Array, interactions: bool) -> None:
        runtime, forest, (n_features, n_rows) = self._runtime, self._forest, cells.shape
        threads, width, points = (int(self._macros[name]) for name in ("THREADS", "WIDTH", "POINTS"))
        n_warps, n_frames = threads // WARP, max(self._depth - 1, 1)
        frame_bytes = WARP * ((1 + width + interactions) * points * self._real.itemsize + 4)
        room = min(WARP_SHARED_BYTES, (runtime.max_shared_bytes - 16) // n_warps)
        n_low = min(room // frame_bytes, n_frames)

        n_tiles = forest["n_point_tiles"] * forest["n_value_tiles"] * ceil_div(n_rows, threads)
        n_tasks, block_bytes = self._n_trees * n_tiles, n_warps * n_frames * frame_bytes
        n_blocks = runtime.n_multiprocessors * ceil_div(WARPS_PER_MULTIPROCESSOR, n_warps)
        n_blocks = min(n_blocks, n_tasks, max(SCRATCH_BYTES // block_bytes, 1))
        scratch = runtime.empty(n_blocks * block_bytes, np.uint8)
        steps = SPLIT_STEPS[self._real.itemsize] * width * (n_frames if interactions else 1)
        most = runtime.most_per_launch(steps * threads * max(self._most_splits, 1))
        size = ceil_div(n_tasks, ceil_div(n_tasks, max(most, n_blocks)))
        for first in range(0, n_tasks, size):
            self._module(interactions).launch(
                "walk_paths", n_blocks, threads, forest, cells, sums, scratch,
                runtime.zeros(1, np.int32), first, min(size, n_tasks - first), n_rows, n_features,
                self._n_values, n_frames, n_low, shared_bytes=n_warps * n_low * frame_bytes,
            )  # fmt: skip


def _lay_out(paths: Paths, first_split: int, first_tree: int) -> _Group:
    """As `Split` in shap.cu: children change places so that a lone leaf is the first."""
    trees, first_leaf = paths.trees, first_split + first_tree
    (first, second), (first_share, second_share) = paths.children.T, paths.shares.T
    swapped = (first >= 0) & (second < 0)
    heights = np.full(2 * len(paths) + len(trees), -1, np.int32)  # by split or ~leaf
    for depth in reversed(paths.depths):
        heights[depth] = np.maximum(heights.take(first[depth]), heights.take(second[depth])) + 1

    def side(edges: np.ndarray) -> np.ndarray:
        return (edges & 1) ^ swapped.take(edges >> 1)

    def in_forest(links: np.ndarray) -> np.ndarray:
        return links + np.where(links >= 0, first_split, -first_leaf)

    flags = _REVERSED * (swapped ^ paths.all_second)
    if paths.limit.dtype.kind == "f":
        flags += _MISSING_LEFT * ~paths.missing_second
    if trees.columns.level_starts is not None:
        flags += _RANKED * (np.diff(trees.columns.level_starts) > 0).take(paths.feature)
    splits, parent, previous = np.empty(len(paths), _SPLIT), paths.parent, paths.previous
    splits["limit"], splits["feature"] = paths.limit.view(np.uint64), paths.feature
    splits["frame_and_flags"] = heights[: len(paths)] << _FLAG_BITS | flags
    splits["first"] = in_forest(np.where(swapped, second, first))
    splits["second"] = in_forest(np.where(swapped, first, second))
    edges = 2 * ((parent >> 1) + first_split) + side(parent)
    splits["parent"] = np.where(parent == NO_EDGE, NO_EDGE, edges)
    edges = 2 * heights.take(previous >> 1) + side(previous)
    splits["previous"] = np.where(previous == NO_EDGE, NO_EDGE, edges)

    shares = np.where(swapped, second_share, first_share), np.where(swapped, first_share, second_share)
    has_splits = trees.root >= 0
    roots = np.where(has_splits, first_split + has_splits.cumsum() - 1, -1).astype(np.int32)
    return _Group(
        splits, np.column_stack([paths.cover, *shares]), roots, paths.values, paths.expected,
        paths.n_columns, len(paths.depths),
    )  # fmt: skip
