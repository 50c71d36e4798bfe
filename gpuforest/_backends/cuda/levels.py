"""Split a batch level by level. Large, medium and small nodes each have their own kernels."""

from collections.abc import Iterator
from itertools import cycle

import numpy as np

from gpuforest._backends.constants import MISSING_CODE, N_BUCKETS, SMALL_NODE, ZOOM_BITS
from gpuforest._backends.cuda.runtime import WARP, Runtime, Struct, ceil_div
from gpuforest._trees.nodes import Array
from gpuforest._trees.settings import Criterion, GrowthSettings

DRAW_TILE = 8  # plain candidates gathered in one pass over the rows; at most WARP
CLASS_TILE = 16  # classes counted in one pass over the rows
GLOBAL_CELLS = N_BUCKETS + 4  # in a plane of a large node's histogram
COUNT_STEPS, PARTITION_STEPS = 8, 8  # rows that a lane loads before it uses the first
SMALL_CODES = 512  # codes that a warp holds on chip for a small node
SMALL_QUEUE_ROWS = 16  # for each place of the small nodes' queue; at most SMALL_NODE / 2
ZEROED_LEVELS = 64  # whose queues' lengths are cleared at once

# One-warp blocks whose registers must fit one multiprocessor.
MEDIUM_BLOCKS = 16
SMALL_BLOCKS = 16


def target_macros(n_classes: int) -> dict[str, int | str]:
    """What kernels/targets.cuh needs."""
    return {"REGRESSION": not n_classes, "TargetKey": "u32" if n_classes else "u64"}


def count_zooms(n_codes: int) -> int:
    """How many zooms take buckets that span this many codes down to single ones."""
    shift = ((min(n_codes, MISSING_CODE) - 1) // N_BUCKETS).bit_length()
    return ceil_div(shift, ZOOM_BITS)


N_ZOOMS = count_zooms(MISSING_CODE)


def histogram_bytes(settings: GrowthSettings) -> int:
    """Global memory for the histograms of one large node."""
    n_planes = max(settings.n_classes, 2) + (settings.min_leaf_rows > 1)
    return (settings.n_draws + N_ZOOMS) * n_planes * GLOBAL_CELLS * 8


class Splitter:
    """The kernels of one criterion, bound to one batch. `queues` take the next level's nodes."""

    def __init__(
        self, runtime: Runtime, batch: Struct, settings: GrowthSettings, n_codes: int
    ) -> None:
        self._runtime, self._batch, self._settings = runtime, batch, settings
        self._n_zooms = 0 if settings.random_cuts else count_zooms(n_codes)
        weighted = batch["weights"] is not None or batch["class_factors"] is not None
        search = target_macros(settings.n_classes) | {
            **{criterion.name: criterion.value for criterion in Criterion},
            "CRITERION": settings.criterion.value,
            "WEIGHTED": weighted,
            "RANDOM_CUTS": settings.random_cuts,
            "N_TERMS": settings.n_terms,
            "CATEGORIES": batch["level_ranks"] is not None,
        }
        histogram = search | {
            "CLASS_TILE": min(settings.n_classes, CLASS_TILE),
            "COUNTS_ROWS": settings.min_leaf_rows > 1,
            "COUNT_STEPS": COUNT_STEPS,
            "PLAIN_DRAW_TILE": DRAW_TILE,
            "GLOBAL_CELLS": GLOBAL_CELLS,
            "PARTITION_STEPS": PARTITION_STEPS,
        }
        self._large = runtime.module("large_nodes", **histogram, N_ZOOMS=N_ZOOMS)
        self._medium = runtime.module("medium_nodes", **histogram, MEDIUM_BLOCKS=MEDIUM_BLOCKS)
        self._small = runtime.module(
            "small_nodes", **search, SMALL_CODES=SMALL_CODES, SMALL_BLOCKS=SMALL_BLOCKS
        )

        n_places = max(batch["n_trees"], batch["n_positions"] // SMALL_QUEUE_ROWS)
        self._small_nodes = self._small.empty("Node", n_places)
        self._n_small = 0  # of those, are waiting
        self._turns = cycle([self._new_lists(), self._new_lists()])
        self._lengths = _zeroed_lengths(runtime)
        self.queues = self._next_queues()

    def split_levels(self) -> None:
        """Work through `queues`, and all that follows from them."""
        while True:
            queues = self.queues
            lengths = self._runtime.download(queues["lengths"])  # the level's one wait
            n_small, n_medium, n_large, n_chunks = lengths.tolist()
            self._n_small += n_small
            n_children = 2 * (n_medium + n_large)
            if not n_children:
                return self._grow_small()
            if self._n_small + n_children > len(self._small_nodes):
                self._grow_small()
            self.queues = self._next_queues()
            # First what needs no preparing, so that the GPU works while the host does.
            self._medium.launch(
                "split_medium_nodes", n_medium, WARP, self._batch, queues["medium"], self.queues
            )
            if n_large:
                self._split_large(self._new_level(queues, n_large, n_chunks))

    def _new_lists(self) -> dict[str, Array]:
        """Room for any level's medium and large nodes."""
        batch, n_positions = self._batch, self._batch["n_positions"]
        n_large = n_positions // batch["medium_rows"]
        return {
            "medium": self._large.empty("Node", n_positions // SMALL_NODE),
            "large": self._large.empty("Node", n_large),
            "chunks": self._large.empty("Chunk", n_large + n_positions // batch["chunk_rows"]),
        }

    def _next_queues(self) -> Struct:
        small, lengths = self._small_nodes[self._n_small :], next(self._lengths)
        return self._large.struct("Queues", small=small, lengths=lengths, **next(self._turns))

    def _grow_small(self) -> None:
        """No later level needs these subtrees, so they wait for one launch that fills the GPU."""
        self._small.launch(
            "grow_small_subtrees", self._n_small, WARP, self._batch, self._small_nodes
        )
        self._n_small = 0

    def _new_level(self, queues: Struct, n_nodes: int, n_chunks: int) -> Struct:
        """Its three arrays of zeros share a buffer. Each takes a multiple of 8 bytes."""
        first_range = n_nodes * histogram_bytes(self._settings)
        first_progress = first_range + n_nodes * 8 * self._settings.n_draws
        n_bytes = first_progress + n_nodes * self._large.dtype("Progress").itemsize
        zeros = self._runtime.zeros(n_bytes, np.uint8)
        return self._large.struct(
            "Level",
            nodes=queues["large"],
            chunks=queues["chunks"],
            n_nodes=n_nodes,
            n_chunks=n_chunks,
            histograms=zeros[:first_range].view(np.uint64),
            ranges=zeros[first_range:first_progress].view(np.uint32),
            progress=zeros[first_progress:].reshape(n_nodes, -1),
        )

    def _split_large(self, level: Struct) -> None:
        launch, batch = self._large.launch_warps, self._batch
        n_nodes, n_chunks = level["n_nodes"], level["n_chunks"]
        launch("stage_chunks", n_chunks, batch, level)
        if not self._settings.n_classes:
            launch("rescale_chunks", n_chunks, batch, level)
        for zoom in range(1 + self._n_zooms):
            launch("count_chunks", n_chunks * (1 if zoom else batch["n_draws"]), batch, level, zoom)
            launch("choose_cuts", n_nodes, batch, level, zoom)
        launch("partition_chunks", n_chunks, batch, level)
        launch("finish_large_nodes", n_nodes, batch, level, self.queues)


def _zeroed_lengths(runtime: Runtime) -> Iterator[Array]:
    """The `lengths` of one level's queues after another."""
    while True:
        block = runtime.zeros(4 * ZEROED_LEVELS, np.int32)
        yield from (block[start : start + 4] for start in range(0, len(block), 4))
