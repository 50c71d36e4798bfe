"""Split one level of a batch: its large, medium and small nodes, each with their own kernels."""

import numpy as np

from gpuforest._backends.constants import N_BUCKETS
from gpuforest._backends.cuda.runtime import WARP, Runtime, Struct
from gpuforest._trees.settings import Criterion, GrowthSettings

N_ZOOMS = 2  # take a shift of 10, the most that 16-bit codes need, down to 0
CLASS_TILE = 16  # classes counted in one pass over the rows
GLOBAL_CELLS = N_BUCKETS + 4  # in a plane of a large node's histogram
COUNT_STEPS, PARTITION_STEPS = 8, 8  # rows that a lane loads before it uses the first
SMALL_CODES = 512  # codes that a warp holds on chip for a small node

# One-warp blocks whose registers must fit one multiprocessor.
MEDIUM_BLOCKS = 16
SMALL_BLOCKS = 16


def target_macros(n_classes: int) -> dict[str, int | str]:
    """What kernels/targets.cuh needs."""
    return {"REGRESSION": not n_classes, "TargetKey": "u32" if n_classes else "u64"}


def histogram_bytes(settings: GrowthSettings) -> int:
    """Global memory for the histograms of one large node."""
    n_planes = max(settings.n_classes, 2) + (settings.min_leaf_rows > 1)
    return (settings.n_draws + N_ZOOMS) * n_planes * GLOBAL_CELLS * 8


class Splitter:
    """The kernels of one criterion, bound to one batch."""

    def __init__(self, runtime: Runtime, batch: Struct, settings: GrowthSettings) -> None:
        self._runtime, self._batch, self._settings = runtime, batch, settings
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
            "GLOBAL_CELLS": GLOBAL_CELLS,
            "PARTITION_STEPS": PARTITION_STEPS,
        }
        self._large = runtime.module("large_nodes", **histogram, N_ZOOMS=N_ZOOMS)
        self._medium = runtime.module("medium_nodes", **histogram, MEDIUM_BLOCKS=MEDIUM_BLOCKS)
        self._small = runtime.module(
            "small_nodes", **search, SMALL_CODES=SMALL_CODES, SMALL_BLOCKS=SMALL_BLOCKS
        )

    def new_queues(self, n_nodes: int) -> Struct:
        """Empty queues with room for `n_nodes` nodes of any size."""
        batch = self._batch
        n_large = min(n_nodes, batch["n_positions"] // batch["medium_rows"])
        n_chunks = n_large + batch["n_positions"] // batch["chunk_rows"]
        return self._large.struct(
            "Queues",
            small=self._large.empty("Node", n_nodes),
            medium=self._large.empty("Node", n_nodes),
            large=self._large.empty("Node", n_large),
            chunks=self._large.empty("Chunk", n_chunks),
            lengths=self._runtime.zeros(4, np.int32),
        )

    def split_level(self, queues: Struct) -> Struct | None:
        """Work through `queues`. Returns the next level's, or None if there can be no more."""
        lengths = self._runtime.download(queues["lengths"])  # the level's one wait
        n_small, n_medium, n_large, n_chunks = lengths.tolist()
        following = self.new_queues(2 * (n_medium + n_large)) if n_medium + n_large else None
        if n_large:
            self._split_large(queues, n_large, n_chunks, following)
        batch, medium, small = self._batch, queues["medium"], queues["small"]
        if n_medium:
            self._medium.launch("split_medium_nodes", n_medium, WARP, batch, medium, following)
        self._small.launch("grow_small_subtrees", n_small, WARP, batch, small)
        return following

    def _split_large(
        self, queues: Struct, n_nodes: int, n_chunks: int, following: Struct | None
    ) -> None:
        module, batch, n_draws = self._large, self._batch, self._settings.n_draws
        level = module.struct(
            "Level",
            nodes=queues["large"],
            chunks=queues["chunks"],
            n_nodes=n_nodes,
            n_chunks=n_chunks,
            progress=module.zeros("Progress", n_nodes),
            ranges=self._runtime.zeros((n_nodes, n_draws, 2), np.uint32),
            histograms=self._runtime.zeros(
                n_nodes * histogram_bytes(self._settings) // 8, np.uint64
            ),
        )
        module.launch_warps("stage_chunks", n_chunks, batch, level)
        if not self._settings.n_classes:
            module.launch_warps("rescale_chunks", n_chunks, batch, level)
        for zoom in range(1 if self._settings.random_cuts else 1 + N_ZOOMS):
            n_warps = n_chunks if zoom else n_chunks * n_draws
            module.launch_warps("count_chunks", n_warps, batch, level, zoom)
            module.launch_warps("choose_cuts", n_nodes, batch, level, zoom)
        module.launch_warps("partition_chunks", n_chunks, batch, level)
        module.launch_warps("finish_large_nodes", n_nodes, batch, level, following)
