"""Constraints and the further criteria, on every back end."""

import numpy as np
import pytest

from gpuforest._backends import get_backend
from gpuforest._backends.cpu.grow import criteria
from gpuforest._core.settings import Criterion
from tests.backends.grow import test_growth_kernels as twins
from tests.backends.grow.test_growth_variants import assert_equals_plain_trees, random_problem
from tests.backends.growing import assert_same_trees, grow, tree_keys

# The criterion, its number of classes, and whether columns are constrained.
OBJECTIVES = {
    "monotone squared error": (Criterion.SQUARED_ERROR, 0, True),
    "monotone gini": (Criterion.TWO_CLASS_GINI, 2, True),
    "monotone entropy": (Criterion.TWO_CLASS_ENTROPY, 2, True),
    "poisson": (Criterion.POISSON, 0, False),
    "absolute error": (Criterion.ABSOLUTE_ERROR, 0, False),
    "monotone absolute error": (Criterion.ABSOLUTE_ERROR, 0, True),
    "monotone poisson": (Criterion.POISSON, 0, True),
}
each_objective = pytest.mark.parametrize("objective", OBJECTIVES.values(), ids=OBJECTIVES)
DIRECTIONS = np.int8([1, 0, -1, 1, 0, -1, 0])


def suited(y, criterion):
    """Poisson's targets are not negative, and here some are zero."""
    return np.maximum(y - np.quantile(y, 0.2), 0) if criterion == Criterion.POISSON else y


@each_objective
@pytest.mark.parametrize("random_cuts", [False, True], ids=["best", "extra"])
@pytest.mark.parametrize("seed", range(6))
def test_the_twin_follows_the_documented_rules_to_the_bit(objective, random_cuts, seed):
    criterion, n_classes, is_constrained = objective
    n_rows, max_depth = [(12, 99), (60, 6), (200, 3)][seed % 3]
    like = Criterion.TWO_CLASS_GINI if n_classes else Criterion.SQUARED_ERROR
    X, y, options = random_problem(seed, like, {"random_cuts": random_cuts}, n_rows, 2)
    options |= {"directions": DIRECTIONS if is_constrained else None, "max_depth": max_depth}
    y = suited(y, criterion)

    assert_equals_plain_trees(get_backend("cpu"), X, y, criterion, tree_keys(2, seed), **options)


@pytest.mark.parametrize("offset", [0, 1, 1e12])
def test_poissons_estimates_change_no_bit(monkeypatch, offset):
    """Most pairs of equal rows have the same mean, which leaves many cuts' order to rounding."""
    X, _ = twins.problem(1000, 4, 0, missing=0.1)
    y = np.tile([0, 7], 1000) + (np.arange(2000) % 97 == 0) + offset
    arguments = get_backend("cpu"), X.repeat(2, axis=0), y, Criterion.POISSON
    found = grow(*arguments)
    monkeypatch.setattr(criteria, "ESTIMATE_ERROR", np.inf)

    assert_same_trees(found, grow(*arguments))


@each_objective
@pytest.mark.parametrize("kind", ["plain", "all"])
def test_the_kernels_equal_the_twin(cuda_backend, objective, kind):
    criterion, n_classes, is_constrained = objective
    X, y = twins.problem(1100, 7, n_classes, missing=0.1)
    options, changes = {"bags"}, {"directions": DIRECTIONS if is_constrained else None}
    if kind == "all":
        options |= {"weights", "subspaces"}
        changes |= {"min_leaf": 2, "random_cuts": is_constrained and criterion % 2 == 0}
    settings = twins.settings_for((criterion, n_classes), **changes)

    trees = twins.assert_twins_agree(
        cuda_backend, X, suited(y, criterion), settings, options=options
    )

    assert len(trees.feature) > 50


@pytest.mark.parametrize("repeats", [1, 50, 200], ids=["small", "medium", "large"])
@pytest.mark.parametrize(("direction", "threshold"), [(1, 0.5), (-1, 1.5)])
def test_the_best_cut_in_the_given_direction_wins(backend, repeats, direction, threshold):
    X, y = np.repeat([[0.0], [1], [2]], repeats, axis=0), np.repeat([1.0, 9, 0], repeats)
    options = {"max_depth": 1, "directions": np.int8([direction])}

    trees = grow(backend, X, y, Criterion.SQUARED_ERROR, **options)

    assert trees.threshold == pytest.approx([threshold])


@pytest.mark.parametrize("repeats", [1, 50, 200], ids=["small", "medium", "large"])
@pytest.mark.parametrize("direction", [1, -1])
def test_nan_is_split_off_in_either_direction(backend, repeats, direction):
    X, y = np.repeat([[0.0], [1], [np.nan]], repeats, axis=0), np.repeat([1.0, 1, 5], repeats)

    trees = grow(backend, X, y, Criterion.SQUARED_ERROR, directions=np.int8([direction]))

    assert (trees.threshold.tolist(), trees.leaf_mean.tolist()) == ([np.inf], [1, 5])


@pytest.mark.parametrize("repeats", [1, 50, 200], ids=["small", "medium", "large"])
def test_poisson_splits_by_ratios_and_leaves_no_side_at_zero(backend, repeats):
    """Squared error would cut before the 40."""
    X, y = np.repeat([[0.0], [1], [2], [3]], repeats, axis=0), np.repeat([0.0, 1, 15, 40], repeats)

    trees = grow(backend, X, y, Criterion.POISSON)

    assert trees.leaf_mean.tolist() == [0.5, 15, 40]
    assert trees.root.tolist() == [0]
    assert trees.gain[0] == pytest.approx(repeats * (np.log(0.5 / 14) + 55 * np.log(27.5 / 14)))


@pytest.mark.parametrize("y", [[1e12, 1e12, 1e12 + 1, 1e12 + 1], [1e-9, 1e-9, 1e9, 1e9]], ids=str)
def test_poisson_keeps_its_resolution_under_an_offset_or_an_outlier(backend, y):
    trees = grow(backend, [[0], [1], [2], [3]], y, Criterion.POISSON)

    assert trees.leaf_mean.tolist() == y[1:3]
    assert trees.gain == pytest.approx([0.5e-12 if y[0] > 1 else 2e9 * np.log(2)], rel=1e-3, abs=0)


@pytest.mark.parametrize("repeats", [1, 20, 100], ids=["small", "medium", "large"])
def test_absolute_error_is_not_led_by_an_outlier(backend, repeats):
    """About the median 6, the deviations add up to 1e6 + 14, and those of the sides to 1e6 + 2."""
    X = np.repeat(np.arange(7.0)[:, None], repeats, axis=0)
    y = np.repeat([1.0, 2, 3, 6, 7, 1e6 + 6, 7], repeats)

    trees = grow(backend, X, y, Criterion.ABSOLUTE_ERROR, max_depth=1)

    assert trees.leaf_mean.tolist() == [2, 7]
    assert trees.gain.tolist() == [12 * repeats]


@pytest.mark.parametrize(
    ("weights", "median"), [([1, 1, 1, 1], 3), ([1, 1, 1, 4], 8), ([3, 1, 1, 1], 1.5)]
)
def test_a_leaf_holds_its_weighted_median(backend, weights, median):
    trees = grow(backend, [[0]] * 4, [1, 4, 2, 8], Criterion.ABSOLUTE_ERROR, weights=weights)
    assert trees.leaf_mean.tolist() == [median]


def test_both_forms_of_entropy_grow_the_same_trees():
    arguments = get_backend("cpu"), *twins.problem(500, 4, 2, missing=0.1)
    found = grow(*arguments, Criterion.TWO_CLASS_ENTROPY)
    assert_same_trees(found, grow(*arguments, Criterion.ENTROPY))
