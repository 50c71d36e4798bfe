"""Launch the prediction kernels."""

import math
import threading
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from gpuforest._backends.cuda.oob import RunningSums, sum_increases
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
from gpuforest._backends.importance import Permutation, loss_divisor
from gpuforest._backends.prediction import (
    Splits,
    cells_per_row,
    check_voting,
    comparison_dtype,
    kind_of_splits,
    result_layout,
    walks_entries,
)
from gpuforest._backends.protocol import BaggedRows, InfiniteValueError, OobSums, Output, Scoring
from gpuforest._backends.sparse import SparseTable
from gpuforest._backends.sweep import sweep_copies
from gpuforest._core.by_column import HostTable
from gpuforest._model.leaves import leaf_table
from gpuforest._model.trees import Array, Trees

PACK_THREADS = 512
WALKS = 4  # trees that a thread walks at once
MIN_TILE_ROWS = 128
MAX_TILE_ROWS = 512
MAX_TILE_BYTES = 2**17  # what a tile leaves of the on-chip memory caches nodes
FEW_ROWS = 8192  # a call with fewer rows spreads over trees
NARROW_ROUTE_BITS = 30  # an 8-byte node's room for a column and a pair of children
UPLOAD_ROWS_PER_MULTIPROCESSOR = 1024  # in a chunk of host rows
CHUNK_BYTES = 2**28  # for a chunk's rows and scratch arrays
WALK_STEPS = 128  # down one tree, in the steps of `Runtime.most_per_launch`
DOWNLOAD_BYTES = 2**28  # of results that wait on the device for the host


@dataclass(frozen=True)
class _Packed:
    """The trees, packed for one kind of rows, and the kernels that walk them."""

    module: Module
    trees: Struct
    leaves: Struct
    dtype: np.dtype  # of the rows
    key_bytes: int


@dataclass(frozen=True)
class _Entries:
    """Rows of a sparse table on the device, as in kernels/sparse.cuh."""

    shape: tuple[int, int]
    values: Array
    starts: Array
    columns: Array

    def __len__(self) -> int:
        return self.shape[0]


def _arrays_of(rows: Array) -> tuple[Array, Array, Array]:
    is_sparse = isinstance(rows, _Entries)
    return (rows.values, rows.starts, rows.columns) if is_sparse else (rows, None, None)


class Predictor:
    def __init__(self, runtime: Runtime, trees: Trees) -> None:
        self._runtime = runtime
        self._trees = trees
        self._splits = kind_of_splits(trees)
        self._width = trees.width
        self._packed: dict[tuple[np.dtype, int, bool, bool], _Packed] = {}
        self._lock = threading.Lock()
        self._split_starts = runtime.upload(trees.split_starts)
        self._values = self._on_device(trees.shares if trees.n_classes else trees.leaf_mean)
        value_starts = trees.share_starts if trees.n_classes else trees.leaf_starts
        self._value_starts = runtime.upload(value_starts)
        self._level_starts = self._on_device(trees.columns.level_starts)
        self._level_ranks = self._on_device(trees.columns.level_ranks)
        if self._splits == Splits.OBLIQUE:
            self._scaling = runtime.upload(np.array([trees.columns.centres, trees.columns.factors]))

    def predict(self, X: Array, output: Output, hard_votes: bool = False) -> Array:
        packed, (n_rows, n_features) = self._packed_for(X, hard_votes), X.shape
        if isinstance(X, SparseTable):
            X.refuse_infinity()
        row_shape, dtype = result_layout(self._trees, output)
        part_rows = max(1, DOWNLOAD_BYTES // (math.prod(row_shape) * dtype.itemsize))
        if n_rows <= part_rows or not isinstance(X, HostTable | SparseTable):
            result, column = self._predict_part(packed, X, output)
        else:
            result, column = np.empty((n_rows, *row_shape), dtype), n_features
            for start in range(0, n_rows, part_rows):
                part = slice(start, start + part_rows)
                result[part], part_column = self._predict_part(packed, X[part], output)
                column = min(column, part_column)
        if column < n_features:
            raise InfiniteValueError(column)
        return result

    def sweep(self, X: np.ndarray, column: int, values: np.ndarray, hard_votes: bool) -> np.ndarray:
        predict = partial(self.predict, output="values", hard_votes=hard_votes)
        return sweep_copies(predict, X, column, values)

    def sum_out_of_bag(self, blocks: Iterable[BaggedRows], scoring: Scoring) -> OobSums:
        runtime = self._runtime
        running = RunningSums(runtime, scoring, self._trees)
        infinite = runtime.zeros(1, np.int32)  # unread, since a fit has refused such values
        for block in blocks:
            packed, first_row = self._packed_for(block.X, scoring.hard_votes), 0
            n_trees, n_table_rows = block.bags.shape
            for chunk in self._chunks(packed, block.X, "leaves", tiled=False):
                rows = self._convert(chunk, packed.dtype, infinite)
                votes = runtime.empty((len(rows), n_trees), np.int32)
                packed.module.launch_threads(
                    "find_votes", votes.size, *_arrays_of(rows), packed.trees, block.bags, votes,
                    first_row, len(rows), n_table_rows, rows.shape[1], block.first_tree, n_trees,
                )  # fmt: skip
                running.add(votes, packed.leaves, first_row, block.first_tree)
                first_row += len(rows)
        return running.finish()

    def sum_increases(self, permutation: Permutation) -> np.ndarray:
        runtime, n_classes = self._runtime, self._trees.n_classes
        packed = self._packed_for(permutation.table, permutation.hard_votes)
        types = {"Value": C_TYPES[packed.dtype], "Word": f"u{8 * packed.key_bytes}"}
        kind = {"SPLITS": int(self._splits), "SEVERAL": self._trees.n_outputs > 1}
        module = runtime.module("oob/importance", **kind, **types)
        convert = partial(self._convert, dtype=packed.dtype, infinite=runtime.zeros(1, np.int32))
        noise_dtype = np.dtype(np.float64) if self._splits == Splits.OBLIQUE else packed.dtype
        return sum_increases(
            runtime,
            module,
            packed.trees,
            packed.leaves,
            n_classes,
            loss_divisor(self._trees),
            permutation,
            convert,
            noise_dtype,
        )

    @cached_property
    def _links(self) -> tuple[Array, Array]:
        links = self._on_device(self._trees.root), self._on_device(self._trees.children)
        self._runtime.synchronize()  # as for the packed nodes
        return links

    def _packed_for(self, X: Array, hard_votes: bool) -> _Packed:
        check_voting(self._trees, hard_votes)
        n_features = X.shape[1]
        n_sources = {Splits.NUMERIC: n_features, Splits.RANKED: 2 * n_features, Splits.OBLIQUE: 1}
        source_bits = (n_sources[self._splits] - 1).bit_length()
        dtype, is_sparse = comparison_dtype(self._splits, X.dtype), walks_entries(self._splits, X)
        kind = dtype, source_bits, hard_votes, is_sparse
        with self._lock:
            if kind not in self._packed:
                self._packed[kind] = self._pack_nodes(*kind)
        return self._packed[kind]

    def _on_device(self, array: Array) -> Array:
        return self._runtime.upload(array) if isinstance(array, np.ndarray) else array

    def _pack_nodes(
        self, dtype: np.dtype, source_bits: int, hard_votes: bool, is_sparse: bool
    ) -> _Packed:
        runtime, trees = self._runtime, self._trees
        route_bits = int(np.diff(trees.split_starts).max()).bit_length() + source_bits
        narrow = self._splits == Splits.OBLIQUE or route_bits <= NARROW_ROUTE_BITS
        word = np.dtype("u4" if dtype.itemsize == 4 and narrow else "u8")
        types = {"Value": C_TYPES[dtype], "Word": C_TYPES[word]}
        module = runtime.module(
            "predict/predict", SPLITS=int(self._splits), **types, WALKS=WALKS, SPARSE=is_sparse
        )
        n_splits, n_terms = trees.term_features.shape
        packed_trees = module.struct(
            "PackedTrees",
            nodes=runtime.empty((2 * (n_splits + len(trees)), 2), word),
            split_starts=self._split_starts,
            n_trees=len(trees),
            source_bits=source_bits,
            level_starts=self._level_starts,
            level_ranks=self._level_ranks,
            n_levels=0 if self._level_ranks is None else self._level_ranks.shape[1],
            terms=module.empty("Term", n_splits * n_terms) if n_terms else None,
            n_terms=n_terms,
        )
        values = self._values
        if hard_votes and trees.output_classes:  # a leaf has no single class to vote for
            on_host = replace(trees, leaf_mean=runtime.download(values))
            values, hard_votes = runtime.upload(leaf_table(on_host, hard_votes=True)), False
        leaves = module.struct(
            "LeafValues", values=values, starts=self._value_starts, width=self._width
        )
        names = ("root", "feature", "threshold", "threshold_rest", "missing_left", "children")
        arrays = [getattr(trees, name) for name in names]
        arrays += [trees.term_features, trees.term_weights] if n_terms else [None, None]
        arrays += [trees.leaf_class if trees.n_classes else None]
        arguments = (*map(self._on_device, arrays), leaves, hard_votes, packed_trees)
        module.launch("pack_nodes", len(trees), PACK_THREADS, *arguments)
        runtime.synchronize()  # other threads may read the nodes from streams of their own
        return _Packed(module, packed_trees, leaves, dtype, word.itemsize)

    def _predict_part(self, packed: _Packed, X: Array, output: Output) -> tuple[Array, int]:
        """The result, where `X` lies, and the first infinite column or else `n_features`."""
        runtime = self._runtime
        n_rows, n_features = X.shape
        row_shape, dtype = result_layout(self._trees, output)

        def unpack(buffer: Array) -> tuple[Array, Array]:
            return buffer[:-2].view(dtype).reshape(n_rows, *row_shape), buffer[-2:]

        # The note of infinite values follows the result, so that one download fetches both.
        buffer = runtime.zeros(n_rows * math.prod(row_shape) * dtype.itemsize // 4 + 2, np.int32)
        result, infinite = unpack(buffer)
        tile_rows = 0 if walks_entries(self._splits, X) else self._tile_rows(packed, n_features)
        has_tiles = n_rows >= FEW_ROWS and tile_rows >= MIN_TILE_ROWS
        tiled = has_tiles and output in ("values", "classes")
        start = 0
        for chunk in self._chunks(packed, X, output, tiled):
            rows = self._convert(chunk, packed.dtype, infinite)
            self._predict_chunk(
                packed, rows, output, tiled, result[start : start + len(rows)], infinite
            )
            start += len(rows)

        if isinstance(X, HostTable | SparseTable):
            result, infinite = unpack(runtime.download(buffer))
        else:
            infinite = runtime.download(infinite)
        return result, n_features - int(infinite[0])

    def _convert(self, X: Array, dtype: np.dtype, infinite: Array) -> Array:
        """Rows as the walk reads them. Unlike a back end's `standardize`, this does not wait."""
        if isinstance(X, _Entries):
            return X
        if self._splits != Splits.OBLIQUE:
            return self._runtime.astype(X, dtype)
        module, rows = (
            self._runtime.module("coding/standardize"),
            self._runtime.empty(X.shape, dtype),
        )
        arguments = (as_bytes(X), format_of(module, X.dtype), self._scaling, rows, infinite)
        module.launch_threads("standardize", X.size, *arguments, X.size, X.shape[1])
        return rows

    def _chunks(self, packed: _Packed, X: Array, output: Output, tiled: bool) -> Iterator[Array]:
        """`X` on the device, in equal chunks that take one launch and `CHUNK_BYTES` at most."""
        on_host = isinstance(X, HostTable | SparseTable)
        row_bytes = cells_per_row(self._splits, X) * (X.dtype.itemsize + packed.dtype.itemsize)
        row_bytes += 0 if tiled else 4 * len(self._trees)
        row_bytes += 8 * self._width if output == "classes" else 0
        n_terms = max(self._trees.term_features.shape[1], 1)
        row_steps = len(self._trees) * (WALK_STEPS * n_terms + self._width)
        most = min(max(1, CHUNK_BYTES // row_bytes), self._runtime.most_per_launch(row_steps))
        if on_host:
            most = min(most, UPLOAD_ROWS_PER_MULTIPROCESSOR * self._runtime.n_multiprocessors)
        size = ceil_div(len(X), ceil_div(len(X), most))
        if isinstance(X, SparseTable):
            return self._upload_sparse(X, size, packed.dtype)
        if on_host:
            return self._runtime.upload_chunks(X, size)
        return (X[start : start + size] for start in range(0, len(X), size))

    def _upload_sparse(self, X: SparseTable, chunk_rows: int, dtype: np.dtype) -> Iterator[Array]:
        upload, matrix = self._runtime.upload, X.by_rows().matrix
        for start in range(0, len(X), chunk_rows):
            rows = matrix[start : start + chunk_rows]
            if walks_entries(self._splits, X):
                starts, columns = rows.indptr.astype(np.int64), rows.indices.astype(np.int32)
                yield _Entries(rows.shape, *map(upload, (rows.data.astype(dtype), starts, columns)))
            else:
                yield upload(rows.toarray())

    def _predict_chunk(
        self, packed: _Packed, X: Array, output: Output, tiled: bool, out: Array, infinite: Array
    ) -> None:
        runtime, n_trees = self._runtime, len(self._trees)
        n_rows, n_features = X.shape
        launch = packed.module.launch_threads

        def find_leaves(ends: Array, as_votes: bool) -> None:
            arguments = (*_arrays_of(X), packed.trees, ends, infinite, n_rows, n_features, as_votes)
            launch("find_leaves", n_rows * n_trees, *arguments)

        if output in ("leaves", "nodes"):
            find_leaves(out, as_votes=False)
            if output == "nodes":
                arguments = (out, self._split_starts, *self._links, n_rows, n_trees)
                launch("number_leaves", out.size, *arguments)
            return
        means = out if output == "values" else runtime.empty((n_rows, self._width), np.float64)
        if tiled:
            self._predict_tiles(packed, X, means, infinite)
        else:
            votes = runtime.empty((n_rows, n_trees), np.int32)
            find_leaves(votes, as_votes=True)
            launch("average_votes", means.size, votes, packed.leaves, means, n_rows, n_trees)
        if output == "classes":
            launch("pick_classes", n_rows, means, out, n_rows, self._width)

    def _predict_tiles(self, packed: _Packed, X: Array, means: Array, infinite: Array) -> None:
        n_rows, n_features = X.shape
        # Tiles shrink until they fill every multiprocessor the same number of times.
        share = ceil_div(n_rows, self._runtime.n_multiprocessors)
        n_waves = ceil_div(share, self._tile_rows(packed, n_features))
        rows = WARP * ceil_div(share, n_waves * WARP)
        arguments = (X, packed.trees, packed.leaves, means, infinite, n_rows, n_features)
        shared_bytes = rows * self._tile_row_bytes(packed, n_features)
        packed.module.launch(
            "predict_tiles", ceil_div(n_rows, rows), rows, *arguments, shared_bytes=shared_bytes
        )

    def _tile_row_bytes(self, packed: _Packed, n_features: int) -> int:
        return n_features * packed.key_bytes + 8 * self._width

    def _tile_rows(self, packed: _Packed, n_features: int) -> int:
        """The most rows that a tile may have, in whole warps."""
        room = min(MAX_TILE_BYTES, self._runtime.max_shared_bytes)
        return min(MAX_TILE_ROWS, room // self._tile_row_bytes(packed, n_features)) // WARP * WARP
