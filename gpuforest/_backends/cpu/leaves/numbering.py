"""Turn the splits that a batch has found into `Trees`, numbered from left to right."""

from typing import NamedTuple

import numpy as np

from gpuforest._backends.cpu.leaves.thresholds import place_thresholds
from gpuforest._backends.cpu.leaves.values import fill_leaves
from gpuforest._backends.cpu.segments import Segments
from gpuforest._backends.protocol import TrainingSet, TreePlans
from gpuforest._core.random import gap_fractions
from gpuforest._core.settings import GrowthSettings
from gpuforest._core.threads import stop_if_abandoned
from gpuforest._model.trees import Trees

NO_PARENT = -1


class Splits(NamedTuple):
    """A split is known by its position: where its right child starts in the row lists."""

    position: np.ndarray
    parent: np.ndarray  # a position, or NO_PARENT
    features: np.ndarray  # (n_splits, n_terms)
    term_weights: np.ndarray  # the same, or (n_splits, 0) for single columns
    gain: np.ndarray
    left_code: np.ndarray
    right_code: np.ndarray
    missing_left: np.ndarray

    @classmethod
    def none(cls, n_terms: int) -> "Splits":
        features = np.empty((0, n_terms), np.int32)
        weights = np.empty((0, n_terms if n_terms > 1 else 0), np.float32)
        positions, codes = np.empty(0, np.int64), np.empty(0, np.uint16)
        gain, side = np.empty(0), np.empty(0, np.uint8)
        return cls(positions, positions, features, weights, gain, codes, codes, side)


def number_nodes(
    data: TrainingSet,
    settings: GrowthSettings,
    plans: TreePlans,
    entries: np.ndarray,
    lists: Segments,
    splits: Splits,
) -> Trees:
    """`lists` divides `entries` among the trees, and `splits` are in order of position.

    So the leaves are the ranges of `entries` between the splits.
    """
    split_starts = np.append(splits.position.searchsorted(lists.firsts), len(splits.position))
    trees = Segments(np.diff(split_starts))
    stop_if_abandoned()
    sizes = np.diff(
        np.insert(splits.position, split_starts[:-1], lists.firsts), append=len(entries)
    )
    leaves = fill_leaves(data, plans, entries, lists, sizes, trees.sizes + 1, settings.n_classes)

    stop_if_abandoned()
    feature, is_oblique = splits.features[:, 0].copy(), settings.n_terms > 1
    fractions = None
    if settings.random_cuts:
        fractions = gap_fractions(trees.spread(plans.keys), trees.count_from(0).astype(np.uint64))
    threshold, threshold_rest = place_thresholds(
        data.table, 0 * feature if is_oblique else feature, splits.left_code, splits.right_code,
        fractions,
    )  # fmt: skip
    root, children = _link(splits, trees)
    return Trees(
        split_starts=split_starts,
        root=root,
        feature=feature,
        threshold=threshold,
        threshold_rest=threshold_rest,
        missing_left=splits.missing_left,
        children=children,
        gain=splits.gain,
        term_features=splits.features if is_oblique else np.empty((len(feature), 0), np.int32),
        term_weights=splits.term_weights,
        **leaves,
    )


def _link(splits: Splits, trees: Segments) -> tuple[np.ndarray, np.ndarray]:
    """`root` and `children`. Split j has leaves j and j + 1, unless a split takes their place."""
    link = trees.count_from(0).astype(np.int32)
    is_root = splits.parent == NO_PARENT
    root = np.full(len(trees), ~0, np.int32)
    root[trees.sizes > 0] = link[is_root]

    children = ~np.stack([link, link + 1], axis=1)
    side = splits.position > splits.parent
    place = 2 * splits.position.searchsorted(splits.parent) + side
    children.put(place[~is_root], link[~is_root])
    return root, children
