"""Trees against plain, slow searches that share no code with the growers."""

import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuforest._core.constants import SMALL_NODE
from gpuforest._core.random import child_keys, draw_features, root_keys
from gpuforest._core.settings import Criterion
from tests.backends.grow.test_growth import each_criterion
from tests.backends.growing import bags, goes_left, grow, make_settings, tree_keys


def weighted_impurity(criterion, y, weights):
    """The textbook formulas, in exact fractions except for entropy."""
    total = int(weights.sum())
    if criterion == Criterion.SQUARED_ERROR:
        return int(weights @ y**2) - Fraction(int(weights @ y) ** 2, total)
    counts = [int(count) for count in np.bincount(y, weights) if count]
    if criterion == Criterion.ENTROPY:
        return -sum(count * math.log2(count / total) for count in counts)
    return total - Fraction(sum(count**2 for count in counts), total)


def valid_cuts(X, key, limits):
    """(column, left rows) in order of precedence, for the first draws that have any valid cut."""
    columns = draw_features(key, np.arange(X.shape[1], dtype=np.uint32), X.shape[1])
    cuts = []
    for place, column in enumerate(columns):
        if cuts and place % limits.n_candidates == 0:
            break
        values = X[:, column]
        missing = np.isnan(values)
        for missing_left in (False, True):
            for value in np.unique(values[~missing]):
                left = (values <= value) | (missing & missing_left)
                if min(left.sum(), (~left).sum()) >= limits.min_leaf_rows:
                    cuts.append((column, left))
    return cuts


def check_leaf(trees, leaf, y, weights):
    assert (trees.leaf_rows[leaf], trees.leaf_weight[leaf]) == (len(y), weights.sum())
    if not trees.n_classes:
        assert trees.leaf_mean[leaf] == pytest.approx(np.average(y, weights=weights), abs=1e-13)
    elif len(set(y)) == 1:
        assert trees.leaf_class[leaf] == y[0]
    else:
        shares = np.bincount(y, weights, trees.n_classes) / weights.sum()
        assert trees.shares[~trees.leaf_class[leaf]].tolist() == shares.tolist()


def check_subtree(trees, limits, link, key, depth, X, y, weights):
    """Check a node and those below it. Returns their links from left to right."""
    may_split = depth < limits.max_depth and len(y) >= limits.min_split_rows and len(set(y)) > 1
    cuts = valid_cuts(X, key, limits) if may_split else []
    assert (link >= 0) == bool(cuts)
    if not cuts:
        check_leaf(trees, ~link, y, weights)
        return [link]

    def impurity(rows):
        return weighted_impurity(limits.criterion, y[rows], weights[rows])

    gains = [impurity(slice(None)) - impurity(left) - impurity(~left) for _, left in cuts]
    values = X[:, trees.feature[link]]
    left, missing = goes_left(trees, link, values), np.isnan(values)
    chosen = [(c, rows.tolist()) for c, rows in cuts].index((trees.feature[link], left.tolist()))
    if limits.criterion == Criterion.ENTROPY:  # rounding may settle its ties
        assert gains[chosen] == pytest.approx(max(gains), abs=1e-10)
    else:
        assert chosen == gains.index(max(gains))
    assert trees.gain[link] == pytest.approx(float(max(gains)), abs=1e-10)
    nearest = values[left & ~missing].max(), values[~left & ~missing].min(initial=np.inf)
    assert np.float32(trees.threshold[link]) == sum(nearest) / 2
    if not missing.any():
        assert trees.missing_left[link] == (weights[left].sum() > weights[~left].sum())

    below = [
        check_subtree(
            trees, limits, child, child_keys(key, side), depth + 1, X[r], y[r], weights[r]
        )
        for side, (child, r) in enumerate(zip(trees.children[link], (left, ~left), strict=True))
    ]
    return [*below[0], link, *below[1]]


@each_criterion
@settings(max_examples=25)
@given(seed=st.integers(0, 2**32))
def test_small_nodes_split_as_a_brute_force_search_does(backend, criterion, seed):
    rng = np.random.default_rng(seed)
    n_rows, n_features = int(rng.choice([2, 9, 33, SMALL_NODE])), rng.integers(1, 6)
    X = rng.integers(rng.choice([1, 2, 5, 100], n_features), size=(n_rows, n_features)) * 1.0
    X[rng.random(X.shape) < rng.choice([0, 0, 0.3, 0.9], n_features)] = np.nan
    y = rng.integers(
        2 if criterion == Criterion.TWO_CLASS_GINI else rng.choice([3, 40]), size=n_rows
    )
    min_leaf_rows = int(rng.choice([1, 1, 2, 5]))
    changes = {
        "n_candidates": int(rng.integers(n_features)) + 1,
        "max_depth": int(rng.choice([3, 99, 99])),
        "min_leaf_rows": min_leaf_rows,
        "min_split_rows": 2 * min_leaf_rows + int(rng.choice([0, 0, 3])),
    }
    if rng.integers(2):
        changes["counts"] = bags(1, n_rows, seed)
    keys = tree_keys(1, seed)

    trees = grow(backend, X, y, criterion, keys, **changes)

    weights = changes["counts"][0] if "counts" in changes else np.ones(n_rows, int)
    limits, bag = make_settings(X, y, criterion, **changes), weights > 0
    links = check_subtree(
        trees, limits, trees.root[0], root_keys(keys), 0, X[bag], y[bag], weights[bag]
    )
    assert links[1::2] == list(range(len(trees.feature)))
    assert links[::2] == [~leaf for leaf in range(len(trees.leaf_rows))]


def zoomed_cut(codes, y):
    """The greatest code on the left, by the zoom of docs/internals/specification.md."""

    def impurity_after(end):
        sides = (y[codes < end], y[codes >= end])
        if not len(sides[1]):
            return math.inf
        return sum(weighted_impurity(Criterion.SQUARED_ERROR, s, np.ones_like(s)) for s in sides)

    shift = next(s for s in range(16) if (codes.max() - codes.min()) >> s < 64)
    starts = [codes.min() + (bucket << shift) for bucket in range(64)]
    while True:
        width = 1 << shift
        held = [start for start in starts if ((codes >= start) & (codes < start + width)).any()]
        first = held[np.argmin([impurity_after(start + width) for start in held])]
        if shift == 0:
            return first
        second = min((start for start in held if start > first), default=first + width)
        shift = max(shift - 5, 0)
        starts = [start for b in range(32) if (start := first + (b << shift)) < second]
        starts += [second + (b << shift) for b in range(32)]


@settings(max_examples=40)
@given(seed=st.integers(0, 2**32))
def test_a_larger_node_zooms_as_documented(backend, seed):
    """The root cuts off most rows, and leaves its left child clumps of codes with gaps between."""
    rng = np.random.default_rng(seed)
    codes = np.arange(rng.choice([400, 1500, 5000]))
    centres = rng.choice(codes, (rng.choice([4, 12, 30]), 1))
    kept = np.abs(codes - centres).min(axis=0).argsort(kind="stable")[:150]
    X, y = np.stack([np.ones_like(codes), codes], axis=1), np.full(len(codes), 1000)
    X[kept, 0], y[kept] = 0, rng.integers(8, size=len(kept))

    trees = grow(backend, X, y, Criterion.SQUARED_ERROR, max_depth=2)

    left_code = zoomed_cut(kept, y[kept])
    assert trees.feature[0] == 1
    assert np.float32(trees.threshold[0]) == (left_code + kept[kept > left_code].min()) / 2
