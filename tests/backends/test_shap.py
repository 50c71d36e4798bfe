"""SHAP values of trees built by hand, against the sums that define them."""

from dataclasses import replace
from fractions import Fraction
from itertools import combinations
from math import comb

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gpuforest._backends import get_backend
from gpuforest._backends.cpu.shap import walk as twin
from gpuforest._backends.cuda import runtime as runtimes
from gpuforest._backends.cuda import shap as launcher
from gpuforest._backends.protocol import InfiniteValueError
from gpuforest._backends.protocol.shap import Readout
from gpuforest._backends.shap import exact_dtype, explained_columns
from gpuforest._model.leaves import leaf_table
from tests.backends.hand_trees import Split, build, random_rows, random_trees, with_levels
from tools.sweep import SETTINGS

CPU = get_backend("cpu")


def explain(backend, trees, X, interactions=False, hard_votes=False):
    """The values of `explained_columns`."""
    sources = np.arange(trees.width - explained_columns(trees).start, dtype=np.int32)
    with backend.activate():
        explainer = backend.explainer(trees, exact_dtype(trees, X.dtype), hard_votes)
        return explainer.shap_values(X, interactions, Readout(sources, np.ones(len(sources))))


def assert_exact(backend, found, expected, trees, hard_votes=False):
    span = np.ptp(leaf_table(trees, hard_votes), axis=0).max()
    assert_allclose(found, expected, rtol=0, atol=span * (1e-12 if backend.name == "cpu" else 1e-6))


def goes_left(trees, tree, split, row):
    feature, starts = trees.feature[split], trees.columns.level_starts
    value = row[feature].item()
    if starts is not None and (n_levels := starts[feature + 1] - starts[feature]):
        ranks = trees.columns.level_ranks[tree, starts[feature] :]
        value = int(ranks[int(value)]) if 0 <= value < n_levels else np.nan
    if value != value:
        return bool(trees.missing_left[split])
    return value <= Fraction(trees.threshold[split]) + Fraction(float(trees.threshold_rest[split]))


def worth_of_subsets(trees, row, hard_votes):
    """The expected prediction for each set of known columns, whose bits are its index."""
    table = leaf_table(trees, hard_votes)[:, explained_columns(trees)]
    subsets = np.arange(2 ** len(row))

    def visit(tree, link):
        if link < 0:
            leaf = trees.leaf_starts[tree] + ~link
            return trees.leaf_weight[leaf], np.tile(table[leaf], (len(subsets), 1))
        split = trees.split_starts[tree] + link
        (a, left), (b, right) = (visit(tree, child) for child in trees.children[split])
        own = left if goes_left(trees, tree, split, row) else right
        is_known = subsets[:, None] >> trees.feature[split] & 1
        return a + b, np.where(is_known, own, (a * left + b * right) / (a + b) if a + b else own)

    return np.mean([visit(tree, root)[1] for tree, root in enumerate(trees.root)], axis=0)


def sum_over_subsets(trees, row, hard_votes=False):
    """SHAP values and interaction values, by their definitions."""
    worth, n = worth_of_subsets(trees, row, hard_votes), len(row)
    values, pairs = np.zeros((n, worth.shape[1])), np.zeros((n, n, worth.shape[1]))
    for known in range(2**n):
        size = known.bit_count()
        others = [j for j in range(n) if not known >> j & 1]
        for j in others:
            values[j] += (worth[known | 1 << j] - worth[known]) / (n * comb(n - 1, size))
        for j, k in combinations(others, 2):
            both = worth[known | 1 << j | 1 << k] + worth[known]
            both -= worth[known | 1 << j] + worth[known | 1 << k]
            pairs[[j, k], [k, j]] += both / (2 * (n - 1) * comb(n - 2, size))
    pairs[range(n), range(n)] = values - pairs.sum(axis=1)
    return values, pairs


def weighted(rng, trees, spread=1.0):
    changes = {"leaf_weight": np.exp(spread * rng.normal(size=len(trees.leaf_weight)))}
    return replace(trees, leaf_mean=rng.normal(size=len(trees.leaf_mean)), **changes)


def test_two_columns_that_must_both_be_high_share_the_credit(backend):
    trees = build([Split(0, 0.5, 0.0, Split(1, 0.5, 0.0, 8.0))], 0)
    trees = replace(trees, leaf_weight=np.float64([2, 1, 1]))
    X = np.float32([[1, 1, 1], [0, 1, 1]])

    # With no column, the first, the second and both, the rows are worth 2 4 4 8 and 2 0 4 0.
    assert_allclose(explain(backend, trees, X)[..., 0], [[3, 3, 0], [-3, 1, 0]], atol=1e-6)
    pairs = explain(backend, trees, X, interactions=True)[0, :2, :2, 0]
    assert_allclose(pairs, [[2, 1], [1, 2]], atol=1e-6)


@pytest.mark.parametrize(
    ("seed", "n_classes", "hard_votes"),
    [(0, 0, False), (1, 0, False), (2, 2, False), (3, 2, True), (4, 3, True), (5, 6, False)],
)
def test_values_and_pairs_equal_the_sums_over_subsets(backend, seed, n_classes, hard_votes):
    rng = np.random.default_rng(seed)
    trees = weighted(rng, random_trees(rng, 4, 5, n_classes), spread=1 + 5 * (seed % 2))
    trees = with_levels(rng, trees, [0, 4, 0, 0, 3]) if seed != 2 else trees
    X = random_rows(rng, 6, 5, np.float64 if seed % 2 else np.float32)

    values, pairs = zip(*(sum_over_subsets(trees, row, hard_votes) for row in X), strict=True)

    assert np.abs(pairs).max() > 0.01
    assert_exact(backend, explain(backend, trees, X, False, hard_votes), values, trees, hard_votes)
    assert_exact(backend, explain(backend, trees, X, True, hard_votes), pairs, trees, hard_votes)


@pytest.mark.parametrize(
    ("dtype", "threshold", "rest", "values"),
    [
        (np.int64, 2.0**60, 2.5, [2**60 + 2, 2**60 + 3, -(2**63), 2**63 - 1]),
        (np.uint64, -0.5, 0, [0, 2**64 - 1]),
        (np.uint64, 1e30, 0, [0, 2**64 - 1]),
        (np.float32, 2e-45, 0, [1e-45, 3e-45, -0.0, np.nan]),
        (np.float64, 0.0, 0, [-0.0, 0.0, 5e-324, -1e308, np.nan]),
        (np.float16, 0.1, 0, [0.1, 0.1001, np.nan]),
        (np.int8, -1.5, 0, [-2, -1]),
        (np.bool_, 0.5, 0, [False, True]),
    ],
)
def test_a_value_is_compared_exactly_in_any_dtype(backend, dtype, threshold, rest, values):
    inner = Split(1, threshold, 1.0, 4.0, False, rest)
    trees = build([Split(0, threshold, inner, -2.0, True, rest)], 0)
    X = np.array([(a, b) for a in values for b in values], dtype)
    expected = [sum_over_subsets(trees, row)[0] for row in X]
    assert_exact(backend, explain(backend, trees, X), expected, trees)


def test_branches_without_weight_or_with_a_millionth_are_exact(backend):
    rng = np.random.default_rng(7)
    trees = weighted(rng, random_trees(rng, 3, 4, 0))
    weights = rng.choice([0, 1e-300, 1e-12, 1e-6, 1], len(trees.leaf_weight))
    # No split has two children without weight, between which nothing would decide.
    weights[::2] = np.maximum(weights[::2], 1e-6)
    trees, X = replace(trees, leaf_weight=weights), random_rows(rng, 12, 4)

    values, pairs = zip(*(sum_over_subsets(trees, row) for row in X), strict=True)

    assert_exact(backend, explain(backend, trees, X), values, trees)
    assert_exact(backend, explain(backend, trees, X[:4]), values[:4], trees)
    assert_exact(backend, explain(backend, trees, X, interactions=True), pairs, trees)


def chain_values(weights, leaves, row):
    """Split j sends a 0 in column j to leaf j. Subsets are summed by size, without subtraction."""
    depth, below = len(row), np.cumsum(weights[::-1])[::-1]
    values = np.zeros(depth)
    # sums[j, k]: the mean chance of getting here, over the sets of k known columns other than j
    sums, gains = np.zeros((depth, depth + 1)), np.zeros(depth)
    sums[:, 0], sizes = 1, np.arange(depth + 1)

    def extend(split, obeys, share):
        n = np.where(np.arange(depth) < split, split, split + 1)[:, None]
        grown = (obeys * sizes * np.roll(sums, 1, axis=1) + share * (n - sizes) * sums) / n
        grown[split] = sums[split]
        return grown, np.where(np.arange(depth) == split, obeys - share, gains)

    for split in range(depth):
        ends, end_gains = extend(split, row[split] == 0, weights[split] / below[split])
        values += leaves[split] * end_gains * ends.sum(axis=1) / (split + 1)
        sums, gains = extend(split, row[split] != 0, below[split + 1] / below[split])
    return values + leaves[-1] * gains * sums.sum(axis=1) / depth


@pytest.mark.parametrize(("depth", "decay"), [(200, 1), (200, 0.5), (64, 1), (64, 0.8)])
def test_a_long_chain_over_distinct_columns_is_exact(backend, depth, decay):
    rng = np.random.default_rng(depth)
    leaves, weights = rng.uniform(size=depth + 1), decay ** np.arange(depth + 1.0)
    root = leaves[-1]
    for column in reversed(range(depth)):
        root = Split(column, 0.5, leaves[column], root)
    trees = replace(build([root], 0), leaf_weight=weights)
    X = np.float32([np.ones(depth), np.arange(depth) != depth - 9, rng.random(depth) < 0.9])

    expected = np.array([chain_values(weights, leaves, row) for row in X])

    assert_allclose(expected[0].sum(), leaves[-1] - np.average(leaves, weights=weights))
    assert_exact(backend, explain(backend, trees, X)[..., 0], expected, trees)


@pytest.mark.parametrize("decay", [0.72, 0.84, 0.91, 0.93])
def test_rounding_errors_do_not_add_up_along_a_run_of_equal_leaves(backend, decay):
    root, weights = 1.0, decay ** np.arange(launcher.FLOAT32_DEPTH + 1.0)
    for place in reversed(range(launcher.FLOAT32_DEPTH)):
        root = Split(0, place + 0.5, 0.0, root)
    trees = replace(build([root], 0), leaf_weight=weights)
    value = explain(backend, trees, np.float32([[99]])).item()
    assert value == pytest.approx(1 - weights[-1] / weights.sum(), abs=4e-7)


def test_a_chain_of_thousands_of_splits_needs_no_recursion(backend):
    root = 0.0
    for place in reversed(range(1500)):
        root = Split(place % 3, place + 0.5, float(place % 7), root)
    trees, X = build([root], 0), np.float32([[2000, 2000, 2000], [1400, 1900, np.nan]])
    with CPU.activate():
        predicted = CPU.predictor(trees).predict(X, "values")
    totals = explain(backend, trees, X).sum(axis=(1, 2))
    assert_exact(backend, totals, predicted - trees.leaf_mean.mean(), trees)


def test_errors_are_relative_to_the_range_of_leaves_far_from_zero(backend):
    rng = np.random.default_rng(8)
    trees, X = weighted(rng, random_trees(rng, 3, 4, 0)), random_rows(rng, 5, 4)
    trees = replace(trees, leaf_mean=np.round(64 * trees.leaf_mean) * 2.0**400)
    moved = replace(trees, leaf_mean=trees.leaf_mean + 2.0**440)
    assert_exact(backend, explain(backend, moved, X), explain(CPU, trees, X), trees)


def test_trees_that_are_one_leaf_add_nothing(backend):
    X, stump = np.float32([[0], [1]]), Split(0, 0.5, 0.0, 6.0)
    assert explain(backend, build([1.0, 2.0], 0), X).tolist() == [[[0]], [[0]]]
    assert_allclose(explain(backend, build([5.0, stump, 7.0], 0), X).ravel(), [-1, 1], rtol=1e-6)


def test_the_first_infinite_column_is_reported(backend):
    X = np.float32([[0, 0, np.inf], [0, -np.inf, 0]])
    with pytest.raises(InfiniteValueError) as error:
        explain(backend, build([Split(0, 0.5, 0.0, 1.0)], 0), X)
    assert error.value.column == 1


@pytest.mark.parametrize("n_rows", [1, 33, 257])
def test_the_kernel_agrees_with_the_twin_however_work_is_divided(cuda_backend, monkeypatch, n_rows):
    rng = np.random.default_rng(n_rows)
    trees, X = weighted(rng, random_trees(rng, 5, 9, 0, depth=5)), random_rows(rng, n_rows, 9)
    whole = explain(cuda_backend, trees, X)
    assert_exact(cuda_backend, whole, explain(CPU, trees, X), trees)

    monkeypatch.setattr(runtimes, "LAUNCH_STEPS", 1)
    monkeypatch.setattr(launcher, "SCRATCH_BYTES", 10**5)
    monkeypatch.setattr(launcher, "WARP_SHARED_BYTES", 0)
    assert_array_equal(explain(cuda_backend, trees, X), whole)
    monkeypatch.setattr(launcher, "GROUP_CELLS", 1)
    assert_exact(cuda_backend, explain(cuda_backend, trees, X), whole, trees)


def test_the_twin_does_not_depend_on_its_blocks_or_threads(monkeypatch):
    rng = np.random.default_rng(9)
    trees, X = weighted(rng, random_trees(rng, 5, 6, 3)), random_rows(rng, 23, 6)
    whole = explain(CPU, trees, X, interactions=True)
    assert_exact(CPU, explain(get_backend("cpu", 3), trees, X, interactions=True), whole, trees)
    for name, value in {
        "GROUP_LEAVES": 1,
        "BLOCK_CELLS": 1,
        "BLOCK_ROWS": 4,
        "CASE_CELLS": 300,
    }.items():
        monkeypatch.setattr(twin, name, value)
    assert_exact(CPU, explain(CPU, trees, X, interactions=True), whole, trees)


@pytest.mark.parametrize("n_classes", [0, 2, 6])
def test_the_twin_gives_a_few_rows_the_values_that_they_have_among_many(monkeypatch, n_classes):
    rng = np.random.default_rng(n_classes)
    trees = with_levels(rng, weighted(rng, random_trees(rng, 7, 5, n_classes), 6), [0, 4, 0, 0, 3])
    X = random_rows(rng, 3 * twin.FEW_ROWS, 5)
    monkeypatch.setattr(twin, "GROUP_LEAVES", 1)
    whole = explain(CPU, trees, X)
    for rows in (slice(1), slice(1, 3), slice(-twin.FEW_ROWS, None)):
        assert_exact(CPU, explain(CPU, trees, X[rows]), whole[rows], trees)


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in SETTINGS if name.startswith("shap.")])
def test_a_swept_value_changes_no_bit(emulator, monkeypatch, name):
    rng = np.random.default_rng(10)
    trees, X = weighted(rng, random_trees(rng, 3, 6, 7)), random_rows(rng, 70, 6)
    usual = explain(get_backend("cuda"), trees, X)
    for value in SETTINGS[name][0]:
        monkeypatch.setattr(f"gpuforest._backends.cuda.{name}", value)
        assert_array_equal(explain(get_backend("cuda"), trees, X), usual)
