"""Prove that links from outside form the trees that `Trees` describes."""

from itertools import pairwise

import numpy as np

from gpuforest._model.traversal import path_ends

RUN_SPLITS = 2**15  # small trees are checked together, in runs that stay in the cache


def are_numbered_trees(split_starts: np.ndarray, root: np.ndarray, children: np.ndarray) -> bool:
    """Whether each tree's nodes, read from left to right, are leaf 0, split 0, leaf 1, and so on.

    `split_starts` must rise from 0 to `len(children)`. The links may be anything.
    """
    sizes = np.diff(split_starts)
    if not np.where(sizes > 0, (root >= 0) & (root < sizes), root == ~0).all():
        return False
    starts, root, sizes = (array[sizes > 0] for array in (split_starts[:-1], root, sizes))
    firsts = np.flatnonzero(np.diff(starts // RUN_SPLITS, prepend=-1))
    return all(
        _check_run(sizes[a:b], root[a:b], children[starts[a] : starts[b - 1] + sizes[b - 1]])
        for a, b in pairwise([*firsts, len(sizes)])
    )


def _check_run(sizes: np.ndarray, root: np.ndarray, children: np.ndarray) -> bool:
    """A subtree spans the splits from the end of its left edge to the end of its right edge.

    If a root spans its tree, and each split's subtrees reach up to it from both sides, then spans
    shrink on the way down and leave nothing out. So there is no cycle, repeat or stray node.
    """
    starts = sizes.cumsum() - sizes
    splits = np.arange(len(children))
    own = splits - starts.repeat(sizes)
    sides, ends = [], []
    for side, direction in enumerate((-1, 1)):
        links = children[:, side].astype(np.intp)
        is_split = links >= 0
        step = links - own
        # A leaf lies next to its split. A split lies on the proper side, within the run.
        if not ((is_split & (step * direction > 0)) | (~links == own + side)).all():
            return False
        step *= is_split
        child = splits + step
        if child.min() < 0 or child.max() >= len(child):
            return False
        sides.append((child, is_split))
        ends.append(path_ends(child))
    (left, has_left), (right, has_right) = sides
    first, last = ends
    return bool(
        np.array_equal(first[starts + root], starts)
        and np.array_equal(last[starts + root], starts + sizes - 1)
        and np.array_equal(last.take(left) == splits - 1, has_left)
        and np.array_equal(first.take(right) == splits + 1, has_right)
    )
