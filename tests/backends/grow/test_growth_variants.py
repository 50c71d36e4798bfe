"""Weights, subspaces, ranks, oblique splits and extra-trees, on every back end."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import kstest

from gpuforest._backends import get_backend
from gpuforest._backends.cpu.grow import block, criteria, growth
from gpuforest._core.combinations import CODE_VALUES, code_of, combine
from gpuforest._core.constants import MISSING_CODE
from tests.backends.grow.plain_tree import COMBINATION_VALUES, PlainTree, combination_code
from tests.backends.grow.test_growth import (
    CRITERIA,
    column,
    each_criterion,
    noisy_table,
    small_and_large,
)
from tests.backends.growing import assert_same_trees, bags, goes_left, grow, tree_keys

SQUARED_ERROR, TWO_CLASS_GINI, GINI, ENTROPY = CRITERIA
NAN = np.nan

each_kind = pytest.mark.parametrize(
    "kind",
    [{}, {"n_terms": 3}, {"random_cuts": True}, {"n_terms": 2, "random_cuts": True}],
    ids=["axis-aligned", "oblique", "extra", "oblique extra"],
)


def random_problem(seed, criterion, kind, n_rows, n_trees):
    """A table, its targets, and a random mixture of the options."""
    rng = np.random.default_rng(seed)
    X, y = noisy_table(criterion, n_rows, seed)
    X[:, 6] = rng.permutation(n_rows) % 3
    X[:, 1] = np.unique(X[:, 1], return_inverse=True)[1]
    X[n_rows // 2 :: 9, 6] = NAN
    n_levels = np.array([0, X[:, 1].max() + 1, 0, 0, 1, 0, np.nanmax(X[:, 6]) + 1], int)
    X[:, 4], X[:, 6] = 0, np.where(X[:, 6] < n_levels[6], X[:, 6], NAN)
    X[:3, 6] = np.arange(3) % n_levels[6]
    weights = rng.lognormal(rng.choice([0, 30]), rng.choice([0.01, 1, 8]), n_rows)
    choices = {
        "counts": bags(n_trees, n_rows, seed),
        "weights": np.minimum(weights, 2.0**50),
        "subspaces": [rng.permutation(7)[:4] for _ in range(n_trees)],
        "level_ranks": rng.integers(n_levels.repeat(n_levels), size=(n_trees, n_levels.sum())),
        "min_leaf_rows": int(rng.choice([1, 2, n_rows // 4])),
    }
    if criterion != SQUARED_ERROR:
        choices["class_factors"] = 2 ** rng.uniform(0, rng.choice([2, 31]), (n_trees, y.max() + 1))
    options = {name: choice for name, choice in choices.items() if rng.random() < 0.5}
    if "level_ranks" in options:
        options["level_starts"] = np.append(0, n_levels.cumsum())
    if rng.random() < 0.4:
        total = options.get("weights", np.ones(n_rows)).sum()
        options["min_leaf_weights"] = total * rng.choice([0, 0.02, 0.1, 0.45], n_trees)
    return (
        X,
        y,
        options | kind | {"n_candidates": int(rng.integers(1, 7 if "n_terms" in kind else 5))},
    )


def assert_equals_plain_trees(backend, X, y, criterion, keys, **options):
    trees = grow(backend, X, y, criterion, keys, **options)
    first, second = (PlainTree(X, y, criterion, keys, tree, **options) for tree in (0, 1))
    for name in PlainTree.ARRAYS:
        assert getattr(trees, name).tolist() == first.arrays[name] + second.arrays[name], name


@each_criterion
@each_kind
@settings(max_examples=5)
@given(seed=st.integers(0, 2**32))
def test_trees_follow_the_documented_rules_to_the_bit(backend, criterion, kind, seed):
    n_rows, max_depth = [(12, 99), (60, 6), (200, 3)][seed % 3]
    X, y, options = random_problem(seed, criterion, kind, n_rows, 2)

    assert_equals_plain_trees(
        backend, X, y, criterion, tree_keys(2, seed), max_depth=max_depth, **options
    )


@each_criterion
@pytest.mark.parametrize("is_limited", [False, True], ids=["plain", "weights and limits"])
def test_trees_that_zoom_twice_follow_the_documented_rules(backend, criterion, is_limited):
    """Buckets span 128 codes, then 4, then 1. Small bags keep `PlainTree` quick."""
    rng, n_rows = np.random.default_rng(criterion), 6000
    X, y = noisy_table(criterion, n_rows, criterion)
    X = X[:, [0, 2, 3]]  # a code for each row, and none, much or a little NaN
    # Rows come in runs of neighbouring codes, which only the last zoom tells apart.
    ranks = X.argsort(axis=0).argsort(axis=0)
    counts = (ranks[:, :2].T % 200 < 12) * rng.integers(1, 4, (2, n_rows))
    options = {"counts": counts, "n_candidates": 2, "max_depth": 2}
    if is_limited:
        options |= {"weights": rng.lognormal(8, 1, n_rows), "min_leaf_rows": 75}

    assert_equals_plain_trees(backend, X, y, criterion, tree_keys(2, criterion), **options)


@each_criterion
@each_kind
def test_cpu_variants_do_not_depend_on_blocks_tiles_or_packing(criterion, kind, monkeypatch):
    X, y, options = random_problem(criterion + 4 * len(kind), criterion, kind, 1200, 4)
    arguments = get_backend("cpu"), X, y, criterion, tree_keys(4)
    expected = grow(*arguments, **options)
    monkeypatch.setattr(growth, "BLOCK_ROWS", 1000)
    monkeypatch.setattr(block, "TILE_CANDIDATES", 0)
    monkeypatch.setattr(criteria, "WORD_BITS", 0)

    assert_same_trees(grow(*arguments, **options), expected)


@small_and_large
@each_criterion
@pytest.mark.parametrize(("weights", "threshold"), [([3, 2, 1], 0.5), ([1, 2, 3], 1.5)])
def test_a_split_cuts_off_the_heavier_end(backend, criterion, weights, threshold, copies):
    X, y = column([0, 1, 2], copies), np.repeat([0, 1, 0], copies)

    trees = grow(backend, X, y, criterion, weights=np.repeat(weights, copies), max_depth=1)

    assert np.float32(trees.threshold).tolist() == [threshold]
    assert trees.leaf_weight.tolist() == [3 * copies, 3 * copies]
    gain = {SQUARED_ERROR: 2 / 3, ENTROPY: 3 * np.log2(3) - 2}.get(criterion, 4 / 3)
    assert trees.gain.tolist() == pytest.approx([gain * copies], rel=1e-8)


def test_a_weight_is_draws_times_sample_weight_times_class_factor(backend):
    options = {"counts": [[2, 1, 0], [1, 1, 3]], "class_factors": [[1, 2], [5, 1]]}

    trees = grow(
        backend, np.zeros((3, 1)), [0, 1, 1], GINI, tree_keys(2), weights=[1, 3, 4], **options
    )

    assert trees.leaf_weight.tolist() == [2 + 6, 5 + 3 + 12]
    assert trees.shares.tolist() == [[0.25, 0.75], [0.25, 0.75]]


def test_unseen_nan_goes_to_the_side_with_more_weight_not_more_rows(backend):
    trees = grow(backend, column([0, 1, 2]), [0, 1, 1], TWO_CLASS_GINI, weights=[3, 1, 1])

    assert trees.missing_left.tolist() == [1]


@each_criterion
def test_a_leaf_resolves_tiny_weights_beside_a_huge_one(backend, criterion):
    trees = grow(backend, np.zeros((3, 1)), [0, 0, 1], criterion, weights=[1, 1, 1e9])

    value = trees.shares[0, 1] if trees.n_classes else trees.leaf_mean[0]
    assert value == pytest.approx(0.999999998, abs=1e-12)


@each_criterion
def test_one_huge_weight_does_not_erase_the_other_rows(backend, criterion):
    values = np.arange(300)
    y = (values >= 77) & (values < 201)

    trees = grow(backend, column(values), y, criterion, weights=np.where(values, 1, 1e15))

    assert np.float32(trees.threshold).tolist() == [76.5, 200.5]
    assert trees.leaf_weight[1:].tolist() == [124, 99]


@each_criterion
@pytest.mark.parametrize("n_rows", [40, 3000])
@pytest.mark.parametrize("name", ["weights", "counts"])
def test_the_least_leaf_weight_is_met_exactly(backend, criterion, n_rows, name):
    values, n_left = np.arange(n_rows), n_rows // 3
    doubled = {name: np.full(n_rows if name == "weights" else (2, n_rows), 2)}
    least = [2 * n_left - 1.5, n_rows + 0.5]  # the second is more than half of all

    trees = grow(
        backend,
        column(values),
        values < 5,
        criterion,
        tree_keys(2),
        min_leaf_weights=least,
        **doubled,
    )

    assert trees.leaf_rows.tolist() == [n_left, n_rows - n_left, n_rows]


@each_kind
def test_a_tree_uses_only_its_subspace(backend, kind):
    X, y = np.random.default_rng(0).normal(size=(150, 9)), np.arange(150) % 2
    subspaces = [[8, 1, 4], [0, 4, 7]]

    trees = grow(
        backend, X, y, TWO_CLASS_GINI, tree_keys(2), subspaces=subspaces, n_candidates=1, **kind
    )

    used = np.split(np.column_stack([trees.feature, trees.term_features]), trees.split_starts[1:2])
    assert [set(features.flat) for features in used] == [set(columns) for columns in subspaces]


@small_and_large
def test_a_tree_cuts_between_its_own_ranks_of_the_levels(backend, copies):
    X, y = column([0, 1, 2, 3, NAN], copies), np.repeat([1, 0, 1, 0, 0], copies)
    ranks = [[3, 0, 2, 1], [0, 3, 0, 2]]

    trees = grow(backend, X, y, GINI, tree_keys(2), level_starts=[0, 4], level_ranks=ranks)

    assert (np.float32(trees.threshold).tolist(), trees.missing_left.tolist()) == ([1.5, 1], [1, 0])
    assert trees.leaf_class.tolist() == [0, 1, 1, 0]


@pytest.mark.parametrize("n_rows", [2, 9, 100])
def test_extra_trees_cut_uniformly_in_the_columns_own_units(backend, n_rows):
    X, y = column(np.geomspace(1, 1000, n_rows)), np.arange(n_rows) % 2

    trees = grow(backend, X, y, TWO_CLASS_GINI, tree_keys(1000), random_cuts=True, max_depth=1)

    assert kstest(trees.threshold, "uniform", (1, 999)).pvalue > 0.01
    assert trees.leaf_rows[::2].tolist() == (trees.threshold >= X).sum(axis=0).tolist()


@small_and_large
def test_extra_trees_divide_a_single_value_from_nan(backend, copies):
    X = np.repeat([[NAN, 5, 1], [NAN, NAN, 1]], copies, axis=0)

    trees = grow(backend, X, np.repeat([0, 1], copies), GINI, random_cuts=True, n_candidates=1)

    assert (trees.feature.tolist(), trees.threshold.tolist()) == ([1], [np.inf])


@pytest.mark.parametrize("random_cuts", [False, True])
def test_oblique_splits_reproduce_the_training_partition(backend, random_cuts):
    X, y = noisy_table(SQUARED_ERROR, 400)
    X = np.delete(X, 5, axis=1).astype(np.float32)

    trees = grow(backend, X, y, SQUARED_ERROR, n_terms=3, n_candidates=2, random_cuts=random_cuts)

    links = np.full(len(X), trees.root[0])
    while len(rows := np.flatnonzero(links >= 0)):
        splits = links[rows]
        v = combine(X[rows, trees.term_features[splits].T], trees.term_weights[splits].T)
        values = np.append(CODE_VALUES, NAN)[code_of(v)]
        links[rows] = trees.children[splits, 1 - goes_left(trees, splits, values)]
    assert np.bincount(~links).tolist() == trees.leaf_rows.tolist()
    assert np.bincount(~links, y) / trees.leaf_rows == pytest.approx(trees.leaf_mean, abs=1e-12)
    assert trees.feature.tolist() == trees.term_features[:, 0].tolist()


@given(st.floats(width=32))
def test_a_combination_has_the_documented_code(v):
    assert code_of(np.float32([v])).tolist() == [combination_code(np.float32(v))]


def test_each_code_stands_for_a_value_that_has_it():
    assert CODE_VALUES.tolist() == [COMBINATION_VALUES]
    assert code_of(CODE_VALUES[0].astype(np.float32)).tolist() == list(range(MISSING_CODE))
    assert code_of(np.float32([NAN, -NAN, -0.0])).tolist() == [MISSING_CODE, MISSING_CODE, 32767]
