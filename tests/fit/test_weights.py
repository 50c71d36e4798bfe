"""Weights are checked, reduced to their ratios, and turned into each tree's limits."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuforest._backends.cuda import bagging
from gpuforest._fit.grow import grow_forest, tree_keys
from gpuforest._fit.weights import fixed_point, read_weights
from tests.fit.planning import CPU, assert_same_plans, make_dataset, make_settings, plan

Y = np.uint16([0, 0, 0, 1])
CLASSES = np.array(["a", "b"])
POSITIVE = st.floats(5e-324, 1.7e308)


def read(sample_weight=None, class_weight=None):
    return read_weights(sample_weight, class_weight, Y, CLASSES)


@pytest.mark.parametrize("weights", [None, 3, [2.0**40] * 4, [1e-320] * 4, [True] * 4])
def test_equal_weights_are_no_weights(weights):
    found = read(weights, {"a": 7, "b": 7})

    assert found.keep is None
    assert found.combined() is None


@pytest.mark.parametrize("unit", [1, 3, 2.0**-1070, 2.0**1000])
def test_small_integer_ratios_stay_exact(unit):
    assert read(np.array([1, 2, 3, 7]) * unit).rows.tolist() == [1, 2, 3, 7]


def test_a_zero_weight_drops_the_row_before_classes_are_balanced():
    found = read([2, 0, 2, 2], "balanced")

    assert found.keep.tolist() == [True, False, True, True]
    assert found.rows is None
    assert found.classes.tolist() == [1, 2]


def test_a_class_of_zero_weight_is_dropped():
    found = read([0, 1, 1, 1], {"b": 0})

    assert found.keep.tolist() == [False, True, True, False]
    assert found.combined() is None


def test_balanced_evens_out_the_sample_weights():
    assert read([1, 1, 4, 2], "balanced").combined().tolist() == [1, 1, 4, 6]


def test_class_weights_become_row_weights():
    assert read(None, {"b": 0.25, "a": 1, "other": 9}).combined().tolist() == [4, 4, 4, 1]


@given(st.none() | st.lists(POSITIVE, min_size=4, max_size=4), POSITIVE, POSITIVE)
def test_any_weights_end_within_the_growers_range(weights, first, second):
    for class_weight in ({"a": first, "b": second}, "balanced"):
        rows = read(weights, class_weight).combined()

        assert rows is None or 2.0**-200 <= rows.min() < rows.max() <= 2.0**50
        if rows is not None:
            assert 2**44 < (rows * fixed_point(rows, 46)).sum() <= 2**46


def test_weights_may_lie_on_a_gpu(runtime):
    assert read(runtime.upload(np.float32([2, 4, 6, 2]))).rows.tolist() == [1, 2, 3, 1]


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ([1, -1, 1, 1], "-1.0 in row 1"), ([1, 1, np.nan, 1], "NaN in row 2"),
        ([1, 1, 1, np.inf], "inf in row 3"), ([1, None, 1, 1], "NaN in row 1"),
        ([0, 0, 0, 0], "zero"), ([1, 1], r"shape \(2,\)"), ([[1]] * 4, r"shape \(4, 1\)"),
        (list("1234"), "numbers"), ([1j] * 4, "numbers"),
        (np.ma.array([1] * 4, mask=[0, 1, 0, 0]), "masked"),
    ],
)  # fmt: skip
def test_bad_sample_weights_are_refused(weights, message):
    with pytest.raises(ValueError, match=f"sample_weight.*{message}"):
        read(weights)


@pytest.mark.parametrize(
    ("class_weight", "message"),
    [
        ("even", "'even'"), ([{"a": 1}] * 2, "a dict"), ({"a": -1}, "class 'a' has -1"),
        ({"a": np.nan}, "nan"), ({"a": "2"}, "numbers"), ({"a": 0, "b": 0}, "no row"),
        ({"a": 1, "B": 2}, r"names \['B'\].*\['b'\]"),
    ],
)  # fmt: skip
def test_bad_class_weights_are_refused(class_weight, message):
    with pytest.raises(ValueError, match=f"class_weight.*{message}"):
        read(None, class_weight)


def test_balanced_subsample_evens_out_each_bag(backend):
    y = np.repeat([0, 1, 3], [200, 30, 1])
    plans = plan(backend, y, keys=tree_keys(0, 12), class_weight="balanced_subsample")
    carried = make_settings(y, class_weight="balanced_subsample").weights

    totals = plans.counts * carried @ np.eye(4)[y] * plans.class_factors
    assert (totals[:, 3] == 0).any()
    assert np.allclose(totals, np.where(totals > 0, totals[:, :1], 0))
    assert plans.class_factors.min() == 1


@pytest.mark.parametrize("bootstrap", [True, False])
def test_integer_weights_give_the_exact_least_leaf_weight(backend, bootstrap):
    weights = np.arange(90) % 4 + 1
    plans = plan(
        backend, np.zeros(90), bootstrap=bootstrap, sample_weight=weights,
        min_weight_fraction_leaf=0.25,
    )  # fmt: skip

    # These weights steer a bootstrap, and leave nothing for its draws to carry.
    totals = plans.counts.sum(axis=1) if bootstrap else np.full(5, weights.sum())
    np.testing.assert_array_equal(plans.min_leaf_weights, 0.25 * totals)


@pytest.mark.parametrize("class_weight", [None, {1: 3.3}, "balanced_subsample"])
@pytest.mark.parametrize("weight", [1, 1 + 0.51 / 1024, 1.7])
def test_real_leaf_weights_respect_the_limit(class_weight, weight):
    random = np.random.default_rng(0)
    X, y = random.normal(size=(400, 2)), random.integers(2, size=400)
    weights = np.where(np.arange(400) % 50, weight, 1)  # the search rounds the second one up
    fraction = 10.002 / 400
    settings = make_settings(
        y, bootstrap=class_weight is not None, sample_weight=weights, class_weight=class_weight,
        min_weight_fraction_leaf=fraction,
    )  # fmt: skip

    trees = grow_forest(CPU, make_dataset(X, y), settings, tree_keys(0, 4), lambda n: None)

    for leaves in np.split(trees.leaf_weight, trees.split_starts[1:-1] + np.arange(1, 4)):
        assert fraction <= leaves.min() / leaves.sum() < 1.2 * fraction


@pytest.mark.parametrize("shared_cells", [2, 6144])
@pytest.mark.parametrize("weighted", [False, True])
def test_limits_and_factors_match_on_every_device(
    cuda_backend, monkeypatch, shared_cells, weighted
):
    monkeypatch.setattr(bagging, "SHARED_CELLS", shared_cells)
    monkeypatch.setattr(bagging, "CHUNK_ROWS", 700)
    random = np.random.default_rng(0)
    y = random.integers(5, size=1025)
    options = {
        "sample_weight": random.lognormal(0, 3, 1025) if weighted else None,
        "class_weight": "balanced_subsample", "min_weight_fraction_leaf": 0.1,
    }  # fmt: skip

    assert_same_plans(plan(cuda_backend, y, **options), plan(CPU, y, **options))
