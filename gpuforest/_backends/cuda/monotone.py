"""Hold trees that lie on a GPU to monotonic constraints."""

from dataclasses import replace

import numpy as np

from gpuforest._backends.cuda.runtime import Runtime
from gpuforest._model.trees import PER_SPLIT, Trees

BLOCK = 512
_READ = (
    "root", "feature", "threshold", "children", "leaf_rows", "leaf_weight", "leaf_mean", "shares",
)  # fmt: skip


def constrain(runtime: Runtime, trees: Trees, directions: np.ndarray) -> Trees:
    module, n_trees, n_splits = runtime.module("leaves/monotone"), len(trees), len(trees.feature)
    if not n_splits:
        return trees
    split_starts = runtime.upload(trees.split_starts)
    grown = module.struct(
        "Grown",
        **{name: getattr(trees, name) for name in _READ},
        split_starts=split_starts,
        share_starts=runtime.upload(trees.share_starts),
        leaf_class=trees.leaf_class if trees.n_classes else None,
    )
    summaries = module.empty("Summary", 2 * n_splits + n_trees)
    kept = runtime.zeros(n_splits + 1, np.int32)
    module.launch(
        "hold_leaves", n_trees, BLOCK, grown, runtime.upload(directions), summaries,
        runtime.empty(n_splits, np.int32), runtime.empty(n_splits, np.int32), kept,
    )  # fmt: skip
    kept = runtime.cumsum(kept)
    starts = runtime.download(runtime.take(kept, split_starts)).astype(np.int64)

    n_splits, n_leaves = int(starts[-1]), int(starts[-1]) + n_trees
    arrays = {
        "root": runtime.empty(n_trees, np.int32),
        "children": runtime.empty((n_splits, 2), np.int32),
        "leaf_rows": runtime.empty(n_leaves, np.int32),
        "leaf_weight": runtime.empty(n_leaves, np.float64),
    }
    sources, values = runtime.empty(n_splits, np.int32), runtime.empty(n_leaves, np.float64)
    mixed = runtime.zeros(n_leaves + 1, np.int32)
    out = module.struct("Kept", **arrays, sources=sources, values=values, mixed=mixed)
    module.launch("keep_splits", n_trees, BLOCK, grown, summaries, kept, out)
    del summaries
    for name in set(PER_SPLIT) - arrays.keys():
        arrays[name] = runtime.take(getattr(trees, name), sources)
    trees = replace(trees, **arrays, split_starts=starts)
    if not trees.n_classes:
        return replace(trees, leaf_mean=values)

    mixed, leaf_starts = runtime.cumsum(mixed), runtime.upload(trees.leaf_starts)
    share_starts = runtime.download(runtime.take(mixed, leaf_starts)).astype(np.int64)
    classes = runtime.empty(n_leaves, np.int32)
    shares = runtime.empty((int(share_starts[-1]), 2), np.float64)
    module.launch("share_leaves", n_trees, BLOCK, leaf_starts, values, mixed, classes, shares)
    return replace(trees, leaf_class=classes, shares=shares, share_starts=share_starts)
