"""Launch the kernels that add up out-of-bag votes and their losses."""

import math

import numpy as np

from gpuforest._backends.cuda.runtime import Runtime, Struct
from gpuforest._backends.protocol import Scoring, Tallies
from gpuforest._model.trees import Array

MAX_COPIES = 32  # of the totals, so that few atomics meet at one address
COPIED_CELLS = 2**17


class Tally:
    def __init__(self, runtime: Runtime, scoring: Scoring, n_trees: int, n_classes: int) -> None:
        self._runtime, self._module = runtime, runtime.module("oob/sums")
        self._n_classes = n_classes
        n_rows, width = len(scoring.y), max(n_classes, 1)
        shape = (n_trees, width + 1, 3)
        n_copies = min(max(COPIED_CELLS // math.prod(shape), 1), MAX_COPIES)
        y = runtime.upload(scoring.y)
        self._tally = self._module.struct(
            "Tally",
            classes=y if n_classes else None,
            targets=None if n_classes else y,
            weights=None if scoring.weights is None else runtime.upload(scoring.weights),
            weight_scale=scoring.weight_scale,
            span=scoring.span,
            error_scale=scoring.error_scale,
            n_rows=n_rows,
            n_trees=n_trees,
            width=width,
            sums=runtime.zeros((width, n_rows), np.float64),
            counts=runtime.zeros(n_rows, np.int32),
            totals=runtime.zeros((n_copies, *shape), np.uint64),
            n_copies=n_copies,
        )

    def add(self, votes: Array, leaves: Struct, first_row: int, first_tree: int) -> None:
        """`votes` is (n_rows, n_trees), from `find_votes`."""
        n_rows, n_trees = votes.shape
        given = self._module.struct(
            "Votes", votes=votes, first_row=first_row, n_rows=n_rows, first_tree=first_tree,
            n_trees=n_trees,
        )  # fmt: skip
        kernel = "tally_classes" if self._n_classes else "tally_means"
        self._module.launch_threads(kernel, n_rows, given, leaves, self._tally)

    def finish(self) -> Tallies:
        runtime, tally, n_classes = self._runtime, self._tally, self._n_classes
        means = runtime.empty((tally["n_rows"], tally["width"]), np.float64)
        confusion = runtime.zeros((n_classes, n_classes), np.uint64) if n_classes else None
        n_unscored = runtime.zeros(1, np.int32)
        self._module.launch_threads("finish_tally", len(means), tally, means, confusion, n_unscored)
        return Tallies(
            runtime.download(means),
            int(runtime.download(n_unscored)[0]),
            runtime.download(tally["totals"]).sum(axis=0).view(np.int64),
            runtime.download(confusion).view(np.int64) if n_classes else None,
        )
