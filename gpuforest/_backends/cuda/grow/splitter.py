"""Split a batch's nodes: large, medium and small ones in turn, each with their own kernels."""

from collections.abc import Iterator
from itertools import cycle

import numpy as np

from gpuforest._backends.cuda.runtime import WARP, Runtime, Struct, ceil_div
from gpuforest._core.constants import MISSING_CODE, N_BUCKETS, SHORT_SUM, SMALL_NODE, ZOOM_BITS
from gpuforest._core.settings import Criterion, GrowthSettings
from gpuforest._model.trees import Array

CLASS_WORDS = 16  # of a bucket, counted in one pass; without weights, a word holds two classes
GLOBAL_CELLS = N_BUCKETS + 4  # in a plane of a large node's histogram
COUNT_STEPS, PARTITION_STEPS = 8, 8  # rows that a lane loads before it uses the first
MEDIUM_COUNT_STEPS, MEDIUM_PARTITION_STEPS = 8, 4
SLICE_BYTES = 2**23  # of the table, are gathered from at a time, so that they stay in the L2 cache
SLICE_CODES = 512  # the fewest that a warp gathers from a slice
MEDIUM_CODES = 2048  # that a warp holds on chip for a medium node
SMALL_CODES = 512  # and for a small one
KEPT_ROWS, MAX_PASSES = 256, 32  # see kernels/grow/medium_nodes.cu
ZEROED_QUEUES = 64  # whose lengths are cleared at once

# One-warp blocks whose registers must fit one multiprocessor.
MEDIUM_BLOCKS = 16
SMALL_BLOCKS = 16

# The work of a row, a candidate and two classes, in the steps of `Runtime.most_per_launch`.
MEDIUM_STEPS, SMALL_STEPS = 64, 512
FULL_WARPS = 32  # fill a multiprocessor, so a launch of fewer would end no sooner


def target_macros(n_classes: int) -> dict[str, int | str]:
    """What kernels/grow/targets.cuh needs."""
    return {"REGRESSION": not n_classes, "TargetKey": "u32" if n_classes else "u64"}


def _total_macros(settings: GrowthSettings, weighted: bool, is_large: bool) -> dict[str, int | str]:
    """What kernels/grow/criteria.cuh needs."""
    criterion, is_short = settings.criterion, not (weighted or is_large)
    total = "u64" if is_large or (weighted and not settings.n_classes) else "u32"
    is_float = criterion == Criterion.ENTROPY or (criterion == Criterion.GINI and not is_short)
    is_float |= settings.n_outputs > 1
    return {"SHORT_TOTALS": is_short, "Total": total, "Terms": "double" if is_float else total}


def count_zooms(n_codes: int) -> int:
    """How many zooms take buckets that span this many codes down to single ones."""
    shift = ((min(n_codes, MISSING_CODE) - 1) // N_BUCKETS).bit_length()
    return ceil_div(shift, ZOOM_BITS)


N_ZOOMS = count_zooms(MISSING_CODE)


def histogram_bytes(settings: GrowthSettings) -> int:
    """Global memory for the histograms of one large node."""
    n_planes = max(settings.n_classes, 1 + len(settings.channels)) + (settings.min_leaf_rows > 1)
    return (settings.n_candidates + N_ZOOMS) * n_planes * GLOBAL_CELLS * 8


def most_small_nodes(settings: GrowthSettings, n_trees: int, n_positions: int) -> int:
    """They share no row, and each may still split."""
    by_depth = n_trees << min(max(settings.max_depth - 1, 0), 30)
    return min(n_positions // settings.min_split_rows, by_depth)


class Splitter:
    """The kernels of one criterion, bound to one batch. `queues` take the nodes that come next."""

    def __init__(
        self, runtime: Runtime, batch: Struct, settings: GrowthSettings, n_codes: int
    ) -> None:
        self._runtime, self._batch, self._settings = runtime, batch, settings
        self._has_medians = settings.criterion == Criterion.ABSOLUTE_ERROR
        self._n_zooms = 0 if settings.random_cuts else count_zooms(n_codes)
        weighted = batch["weights"] is not None or batch["class_factors"] is not None
        search = target_macros(settings.n_classes) | {
            **{criterion.name: criterion.value for criterion in Criterion},
            "CRITERION": settings.criterion.value,
            "SEVERAL": settings.n_outputs > 1,
            "WEIGHTED": weighted,
            "MONOTONE": settings.directions is not None,
            "RANDOM_CUTS": settings.random_cuts,
            "N_TERMS": settings.n_terms,
            "CATEGORIES": batch["level_ranks"] is not None,
            "MIN_GAINS": batch["min_gains"] is not None,
            "SPARSE": batch["bases"] is not None,
        }
        histogram = search | {
            "CLASS_WORDS": min(ceil_div(settings.n_classes, 1 if weighted else 2), CLASS_WORDS),
            "COUNTS_ROWS": settings.min_leaf_rows > 1,
            "GLOBAL_CELLS": GLOBAL_CELLS,
        }
        many_warps = _total_macros(settings, weighted, is_large=True)
        one_warp = _total_macros(settings, weighted, is_large=False)
        self._large = runtime.module(
            "grow/large_nodes", **histogram, **many_warps, N_ZOOMS=N_ZOOMS,
            COUNT_STEPS=COUNT_STEPS, PARTITION_STEPS=PARTITION_STEPS,
        )  # fmt: skip
        self._medium = runtime.module(
            "grow/medium_nodes", **histogram, **one_warp,
            MEDIUM_BLOCKS=MEDIUM_BLOCKS, MEDIUM_CODES=MEDIUM_CODES,
            COUNT_STEPS=MEDIUM_COUNT_STEPS, PARTITION_STEPS=MEDIUM_PARTITION_STEPS,
        )  # fmt: skip
        self._small = runtime.module(
            "grow/small_nodes",
            **search,
            **one_warp,
            SMALL_CODES=SMALL_CODES,
            SMALL_BLOCKS=SMALL_BLOCKS,
        )
        if batch["entropy_terms"] is not None:
            self._large.launch_threads("tabulate_entropy", SHORT_SUM, batch)

        n_positions = batch["n_positions"]
        n_small = most_small_nodes(settings, batch["n_trees"], n_positions)
        self._small_nodes = self._small.empty("Node", n_small)
        self._medium_nodes, self._later_nodes = (
            self._medium.empty("Node", n_positions // SMALL_NODE) for _ in range(2)
        )
        self._n_small = self._n_medium = 0  # of those, are waiting
        self._turns = cycle([self._new_lists(), self._new_lists()])
        self._lengths = _zeroed_lengths(runtime)
        self._renew_queues()

    def split_nodes(self) -> None:
        """Work through `queues`, and all that follows from them."""
        n_large, n_chunks = self._read_lengths()
        while n_large:
            frontier = self._new_frontier(n_large, n_chunks)
            self._renew_queues()
            self._search_large(frontier)
            n_large, n_chunks = self._read_lengths()
            # After the wait, so that the GPU has work while the host prepares the next frontier.
            self._large.launch_warps(
                "partition_chunks", frontier["n_chunks"], self._batch, frontier
            )
        while self._n_medium:
            self._split_medium()
            self._read_lengths()
        for part in self._parts(self._n_small, SMALL_NODE, SMALL_STEPS):
            nodes = self._small_nodes[part]
            self._small.launch("grow_small_subtrees", len(nodes), WARP, self._batch, nodes)

    def _new_lists(self) -> dict[str, Array]:
        """Room for any frontier's large nodes."""
        batch, n_positions = self._batch, self._batch["n_positions"]
        n_large = n_positions // batch["medium_rows"]
        return {
            "large": self._large.empty("Node", n_large),
            "chunks": self._large.empty("Chunk", n_large + n_positions // batch["chunk_rows"]),
        }

    def _renew_queues(self) -> None:
        self.queues = self._large.struct(
            "Queues",
            small=self._small_nodes[self._n_small :],
            medium=self._medium_nodes[self._n_medium :],
            lengths=next(self._lengths),
            **next(self._turns),
        )

    def _read_lengths(self) -> tuple[int, int]:
        """Wait for `queues` to fill. Returns their large nodes and chunks."""
        n_small, n_medium, n_large, n_chunks = self._runtime.download(
            self.queues["lengths"]
        ).tolist()
        self._n_small += n_small
        self._n_medium += n_medium
        return n_large, n_chunks

    def _parts(self, n_items: int, most_rows: int, steps: int) -> list[slice]:
        """Launches for these nodes or chunks. A row's candidate takes `steps` for two classes."""
        if not n_items:
            return []
        n_rows = min(n_items * most_rows, self._batch["n_positions"])
        n_pairs = ceil_div(min(self._settings.n_classes, most_rows), 2)
        n_pairs = n_pairs or ceil_div(len(self._settings.channels), 2)
        most = self._runtime.most_per_launch(
            n_rows // n_items * self._settings.n_candidates * n_pairs * steps
        )
        most = max(most, FULL_WARPS * self._runtime.n_multiprocessors)
        size = ceil_div(n_items, ceil_div(n_items, most))
        return [slice(start, min(start + size, n_items)) for start in range(0, n_items, size)]

    def _split_medium(self) -> None:
        waiting, self._n_medium = self._medium_nodes[: self._n_medium], 0
        self._medium_nodes, self._later_nodes = self._later_nodes, self._medium_nodes
        self._renew_queues()
        for part in self._parts(len(waiting), self._batch["medium_rows"], MEDIUM_STEPS):
            nodes = waiting[part]
            self._medium.launch(
                "split_medium_nodes", len(nodes), WARP,
                self._batch, nodes, self.queues, KEPT_ROWS, MAX_PASSES,
            )  # fmt: skip

    def _new_frontier(self, n_nodes: int, n_chunks: int) -> Struct:
        """Its three arrays of zeros share a buffer. Each takes a multiple of 8 bytes."""
        first_range = n_nodes * histogram_bytes(self._settings)
        first_progress = first_range + n_nodes * 8 * self._settings.n_candidates
        n_bytes = first_progress + n_nodes * self._large.dtype("Progress").itemsize
        zeros = self._runtime.zeros(n_bytes, np.uint8)
        return self._large.struct(
            "Frontier",
            nodes=self.queues["large"],
            chunks=self.queues["chunks"],
            n_nodes=n_nodes,
            n_chunks=n_chunks,
            histograms=zeros[:first_range].view(np.uint64),
            ranges=zeros[first_range:first_progress].view(np.uint32),
            progress=zeros[first_progress:].reshape(n_nodes, -1),
        )

    def _search_large(self, frontier: Struct) -> None:
        launch, batch = self._large.launch_warps, self._batch
        n_nodes, n_chunks = frontier["n_nodes"], frontier["n_chunks"]
        table = batch["values"] if batch["codes"] is None else batch["codes"]
        most_slices = ceil_div(batch["chunk_rows"] * batch["tile_candidates"], SLICE_CODES)
        n_slices = min(ceil_div(table.nbytes, SLICE_BYTES), most_slices)
        launch("stage_chunks", (n_chunks, n_slices), batch, frontier)
        if self._has_medians:
            weights = self._runtime.empty(n_chunks, np.uint64)
            launch("weigh_chunks", n_chunks, batch, frontier, weights)
            launch("find_medians", n_nodes, batch, frontier, weights)
        if not self._settings.n_classes:
            launch("rescale_chunks", n_chunks, batch, frontier)
        for zoom in range(1 + self._n_zooms):
            for part in self._parts(n_chunks, batch["chunk_rows"], 1):
                chunks = frontier["chunks"][part]
                n_warps = len(chunks) * (1 if zoom else batch["n_candidates"])
                launch("count_chunks", n_warps, batch, frontier, chunks, len(chunks), zoom)
            launch("choose_cuts", n_nodes, batch, frontier, zoom)
        launch("measure_cuts", n_chunks, batch, frontier)
        launch("finish_large_nodes", n_nodes, batch, frontier, self.queues)


def _zeroed_lengths(runtime: Runtime) -> Iterator[Array]:
    """The `lengths` of one set of queues after another."""
    while True:
        block = runtime.zeros(4 * ZEROED_QUEUES, np.int32)
        yield from (block[start : start + 4] for start in range(0, len(block), 4))
