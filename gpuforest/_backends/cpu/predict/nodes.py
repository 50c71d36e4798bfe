"""Trees laid out for walking. The twin of `kernels/predict/nodes.cuh`."""

from functools import cache, cached_property
from itertools import pairwise

import numpy as np

from gpuforest._backends.prediction import Splits, kind_of_splits
from gpuforest._core.combinations import CODE_VALUES, code_of, level_value
from gpuforest._core.constants import MISSING_CODE
from gpuforest._core.floats import round_down
from gpuforest._model.leaves import LeafValues
from gpuforest._model.trees import Trees

RUN_SLOTS = 2**13  # small trees are packed together, in runs that keep the scratch arrays small
DENSE_COLUMNS = 127  # of a sparse table are read without a search


class PackedTrees:
    """The trees' nodes, packed for rows of one comparison dtype.

    A tree's slots hold the two children of each of its splits in turn, and then its root.
    A step goes from a slot to `child[slot] + (value > limit[slot])`. A leaf leads to itself.
    """

    def __init__(self, trees: Trees, dtype: np.dtype) -> None:
        self.roots = 2 * trees.split_starts[1:] + np.arange(len(trees))
        n_slots = self.roots[-1] + 1
        self.splits, self.columns = kind_of_splits(trees), trees.columns
        self.feature = np.zeros(n_slots, np.int32)
        self.term_features = np.zeros((trees.term_features.shape[1], n_slots), np.int32)
        self.term_weights = np.zeros(self.term_features.shape, np.float32)
        self.missing_right = np.zeros(n_slots, bool)
        self.no_limit = np.inf if dtype.kind == "f" else np.iinfo(dtype).max
        self.limit = np.full(n_slots, self.no_limit, dtype)
        self.child = np.arange(n_slots)
        self.link = np.empty(n_slots, np.int32)
        self.values = LeafValues(trees)
        self.vote = np.zeros(n_slots, _index_dtype(self.values.flat))  # a leaf's index in `values`
        if (starts := trees.columns.level_starts) is not None:
            self._pack_ranks(trees, np.diff(starts))
        self.link[self.roots] = trees.root
        firsts = np.flatnonzero(np.diff(self.roots // RUN_SLOTS, prepend=-1))
        for first_tree, stop_tree in pairwise([*firsts, len(trees)]):
            self._pack_run(trees, first_tree, stop_tree)

    @cached_property
    def paired_feature(self) -> np.ndarray:
        """For rows that hold each value twice: with NaN as it is, and with NaN as +inf."""
        return 2 * self.feature + self.missing_right

    @cached_property
    def dense_places(self) -> np.ndarray:
        """The columns with most splits, numbered from 1. Others have 0, which also comes last."""
        counts = np.bincount(self.feature[self.link >= 0], minlength=1)
        (used,) = counts.nonzero()
        busiest = used[np.argsort(-counts[used])[:DENSE_COLUMNS]]
        places = np.zeros(len(counts) + 1, np.uint8)
        places[busiest] = np.arange(1, len(busiest) + 1)
        return places

    def sources(self, slots: np.ndarray) -> np.ndarray:
        """Numbers that rise with the column, and are equal for splits that read equal values."""
        features = self.feature[slots].astype(np.intp)
        sources: np.ndarray = 2 * features + self.missing_right[slots]
        if (starts := self.columns.level_starts) is None:
            return sources
        is_ranked = starts[features + 1] > starts[features]
        return np.asarray(sources * len(self.roots) + is_ranked * self.roots.searchsorted(slots))

    def _pack_ranks(self, trees: Trees, n_levels: np.ndarray) -> None:
        """Each tree's `ranks` are a NaN and then what its levels stand for."""
        ranks = trees.columns.level_ranks
        assert ranks is not None
        self.has_unseen_levels = bool(ranks.max() == MISSING_CODE)
        if self.splits == Splits.OBLIQUE:
            ranks = level_value(ranks, n_levels.repeat(n_levels))
        elif self.has_unseen_levels:
            ranks = np.where(ranks == MISSING_CODE, np.float32(np.nan), ranks)
        padded = np.full((len(ranks), 1 + ranks.shape[1]), np.nan, np.float32)
        padded[:, 1:] = ranks
        self.ranks = padded.ravel()
        tree_starts = np.arange(len(ranks), dtype=_index_dtype(padded)) * padded.shape[1]
        self.rank_start = tree_starts.repeat(np.diff(self.roots, prepend=-1))  # of each slot

    def _pack_run(self, trees: Trees, first_tree: int, stop_tree: int) -> None:
        starts = trees.split_starts[first_tree : stop_tree + 1]
        owners = np.arange(first_tree, stop_tree).repeat(2 * np.diff(starts) + 1)  # of each slot
        first = 2 * starts[0] + first_tree
        links, is_child = self.link[first : first + len(owners)], np.ones(len(owners), bool)
        is_child[self.roots[first_tree:stop_tree] - first] = False
        links[is_child] = trees.children[starts[0] : starts[-1]].ravel()

        places = np.flatnonzero(links >= 0)
        tree = owners[places]
        slots, splits = first + places, trees.split_starts[tree] + links[places]
        self.feature[slots] = trees.feature.take(splits)
        self.missing_right[slots] = trees.missing_left.take(splits) == 0
        limits, all_right = round_down(
            trees.threshold.take(splits), trees.threshold_rest.take(splits), self.limit.dtype
        )
        if self.splits == Splits.OBLIQUE:
            self.term_features[:, slots] = trees.term_features[splits].T
            self.term_weights[:, slots] = trees.term_weights[splits].T
            # The threshold is on what a combination's code stands for.
            limits = _code_floors()[CODE_VALUES[0].searchsorted(limits, side="right")]
        self.limit[slots] = limits
        self.child[slots] = 2 * splits + tree + all_right

        places = np.flatnonzero(links < 0)
        tree = owners[places]
        leaves = trees.split_starts[tree] + tree + ~links[places]
        self.vote[first + places] = LeafValues.index(trees, tree, leaves)


def _index_dtype(array: np.ndarray) -> type:
    return np.int32 if array.size < 2**31 else np.intp


@cache
def _code_floors() -> np.ndarray:
    """For each code and one more, the greatest float32 that has a lower code. By bisection."""
    codes = np.arange(1, CODE_VALUES.size)
    sign = np.int32(-(2**31))

    def as_float(ranks: np.ndarray) -> np.ndarray:
        return np.where(ranks < 0, sign - ranks, ranks).astype(np.int32).view(np.float32)

    greatest = np.finfo(np.float32).max
    floors = np.full(len(codes), -int(greatest.view(np.int32)))
    for bit in reversed(range(32)):
        tried = np.minimum(floors + (1 << bit), greatest.view(np.int32))
        floors = np.where(code_of(as_float(tried)) < codes, tried, floors)
    return np.concatenate([[-np.inf], as_float(floors), [greatest]], dtype=np.float32)
