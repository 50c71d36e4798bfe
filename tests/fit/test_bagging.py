"""Bags hold what was asked for, on every device, and can be drawn again."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chisquare

from gpuforest._core.random import hash64
from gpuforest._fit.bagging import make_bagging
from gpuforest._fit.grow import tree_keys
from tests.fit.planning import CPU, assert_same_plans, make_settings, plan


def draw(n_trees, *arguments):
    return CPU.draw_bags(tree_keys(0, n_trees), make_bagging(*arguments).rule)


def test_draw_j_of_a_bootstrap_is_the_scaled_hash_of_j(backend):
    plans = plan(backend, np.zeros(37))

    for key, counts in zip(plans.keys, plans.counts, strict=True):
        rows = [int(draw) * 37 >> 64 for draw in hash64(key, np.arange(37, dtype=np.uint64))]
        assert counts.tolist() == [rows.count(row) for row in range(37)]


def test_a_bootstrap_draws_every_row_alike_and_with_replacement():
    bags = draw(400, 500, True)

    assert chisquare(bags.sum(axis=0)).pvalue > 0.001
    assert (bags == 0).mean() == pytest.approx((1 - 1 / 500) ** 500, abs=0.004)


@pytest.mark.parametrize(
    ("bootstrap", "max_samples", "n_draws"),
    [
        (True, None, 101), (True, 1, 1), (True, 1.0, 101), (True, 0.5, 50), (True, 1e-9, 1),
        (True, 4.0, 404), (True, np.int8(120), 120), (False, 0.632, 63), (False, 100, 100),
    ],
)  # fmt: skip
def test_a_bag_holds_exactly_the_draws_asked_for(backend, bootstrap, max_samples, n_draws):
    counts = plan(backend, np.zeros(101), bootstrap=bootstrap, max_samples=max_samples).counts

    assert counts.sum(axis=1).tolist() == [n_draws] * 5
    assert bootstrap or counts.max() == 1


@pytest.mark.parametrize("max_samples", [None, 1.0, 9])
def test_taking_every_row_once_draws_nothing(max_samples):
    bagging = make_bagging(9, False, max_samples)

    assert bagging.rule is None
    assert bagging.rows_of(np.uint64(1)).tolist() == list(range(9))


@pytest.mark.parametrize(("n_rows", "n_draws"), [(20, 12), (100, 63), (256, 128)])
def test_without_replacement_every_pair_of_rows_is_as_likely(n_rows, n_draws):
    bags = draw(2000, n_rows, False, n_draws).astype(np.float32)

    chance = n_draws * (n_draws - 1) / (n_rows * (n_rows - 1))
    together = (bags.T @ bags)[np.triu_indices(n_rows, 1)] / len(bags)
    errors = (together - chance) / np.sqrt(chance * (1 - chance) / len(bags))
    assert errors.std() < 1.3
    assert np.abs(errors).max() < 5


@pytest.mark.parametrize(
    ("bootstrap", "max_samples", "message"),
    [
        *[(True, bad, "must be None") for bad in (0, -1, 0.0, np.nan, np.inf, True, "all")],
        (True, 41, "limit of 4 times the 10 rows"),
        (True, 1e308, "limit of 4 times"),
        (False, 11, "bootstrap=True"),
        (False, 1.01, "bootstrap=True"),
    ],
)
def test_bad_max_samples_is_refused(bootstrap, max_samples, message):
    with pytest.raises(ValueError, match=f"max_samples.*{message}"):
        make_bagging(10, bootstrap, max_samples)


@pytest.mark.parametrize("bootstrap", [True, False])
@pytest.mark.parametrize("class_weight", [None, "balanced"])
def test_groups_go_in_or_out_whole(backend, bootstrap, class_weight):
    rows = np.arange(300)
    counts = plan(
        backend, (rows % 30 < 3).astype(int), groups=rows % 30, bootstrap=bootstrap,
        max_samples=0.5, class_weight=class_weight,
    ).counts.reshape(5, 10, 30)  # fmt: skip

    assert (counts == counts[:, :1]).all()
    assert (counts[:, 0].sum(axis=1) == 15).all() == (class_weight is None)


@pytest.mark.parametrize(
    "labels",
    [
        np.int8([127, -128, 0]), np.uint64([2**64 - 1, 2**64 - 3, 2**64 - 2]),
        np.array([10**15, 5, -7]), np.array([0.5, -1, 2]), np.array(["z", "a", "k"]),
        np.array(["z", 1, 2.5], object), np.array([9, 1, 5], "datetime64[D]"),
    ],
)  # fmt: skip
def test_groups_are_numbered_by_first_appearance_whatever_their_type(labels):
    numbers = np.tile([0, 0, 1, 0, 2, 1], 20)

    for groups in (labels[numbers], pd.Series(labels[numbers], dtype="category")):
        rule = make_bagging(120, True, None, groups).rule
        np.testing.assert_array_equal(rule.groups, numbers.astype(np.int32), strict=True)


@pytest.mark.parametrize(
    ("groups", "message"),
    [
        ([1, 2], r"shape \(2,\)"), ([[1], [2], [3]], r"shape \(3, 1\)"),
        ([1, np.nan, 2], "missing"), (["a", None, "b"], "missing"),
        (pd.array(["a", None, "b"], "string"), "missing"), ([{}, {}, {}], "labels"),
    ],
)  # fmt: skip
def test_bad_groups_are_refused(groups, message):
    with pytest.raises(ValueError, match=f"groups.*{message}"):
        make_bagging(3, True, None, groups)


def test_masked_groups_are_refused():
    with pytest.raises(ValueError, match="groups contains masked"):
        make_bagging(3, True, None, np.ma.masked_equal([1, 2, 3], 2))


@pytest.mark.parametrize("max_samples", [None, 1.0, 2])
def test_groups_that_would_change_no_bag_are_refused(max_samples):
    with pytest.raises(ValueError, match="groups has no effect"):
        make_bagging(3, False, max_samples, [1, 1, 2])


@given(
    st.sampled_from([2, 3, 33, 1025]), st.booleans(), st.booleans(), st.floats(0.01, 0.99),
    st.sampled_from([None, "balanced", {0: 0}]),
)  # fmt: skip
def test_bags_match_on_every_device_and_can_be_drawn_again(
    cuda_backend, n_rows, bootstrap, grouped, max_samples, class_weight
):
    rows = np.arange(n_rows)
    y = (rows % 5 == 0).astype(int)
    options = {
        "bootstrap": bootstrap, "max_samples": max_samples, "class_weight": class_weight,
        "groups": rows // 3 if grouped else None, "sample_weight": abs(rows % 7 - 1) ** 3,
    }  # fmt: skip
    plans = plan(cuda_backend, y, **options)
    bagging = pickle.loads(pickle.dumps(make_settings(y, **options).bagging))

    assert_same_plans(plans, plan(CPU, y, **options))
    kept = rows[(rows % 7 != 1) & ((y == 1) | (class_weight != {0: 0}))]
    counts = 1 if plans.counts is None else plans.counts[3]
    assert bagging.rows_of(plans.keys[3]).tolist() == kept.repeat(counts).tolist()


def test_a_plain_bagging_does_not_grow_with_the_rows():
    assert len(pickle.dumps(make_settings(np.arange(100_000) % 2).bagging)) < 400
