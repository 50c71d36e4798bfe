"""A row's draws follow its weight up to a limit, and carry the rest."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from gpuforest._fit.grow import tree_keys
from tests.fit.planning import CPU, make_settings, plan

ROWS = np.arange(600)
Y = np.zeros(600)
WEIGHTS = np.select([ROWS % 20 == 0, ROWS % 2 == 0], [26.0, 2.5], 0.15)  # their mean is 2.5
KINDS = [ROWS % 2 == 1, (ROWS % 2 == 0) & (ROWS % 20 > 0), ROWS % 20 == 0]


def mean_draws(weights, n_trees=600, **options):
    return plan(CPU, Y, keys=tree_keys(0, n_trees), sample_weight=weights, **options).counts.mean(0)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [0.06, 1, 2]),
        ({"max_samples": 0.1}, [0.006, 0.1, 1.04]),
        ({"max_samples": 0.5}, [0.03, 0.5, 2]),
        ({"max_samples": 4.0}, [0.12, 2, 4]),
        ({"bootstrap": False, "max_samples": 0.4}, [0.024, 0.4, 0.86]),
        ({"groups": ROWS // 3}, [0.03, 0.5, 1]),
        ({"groups": ROWS % 100}, [0.03, 0.5, 1]),
        ({"groups": ROWS // 3, "bootstrap": False, "max_samples": 0.6}, [0.024, 0.4, 0.6]),
    ],
    ids=range(8),
)
def test_draws_times_what_they_carry_are_the_weights(options, expected):
    draws = mean_draws(WEIGHTS, **options)
    carried = make_settings(Y, sample_weight=WEIGHTS, **options).weights
    shares = draws * (1 if carried is None else carried) / WEIGHTS

    assert_allclose([draws[kind].mean() for kind in KINDS], expected, rtol=0.07)
    assert_allclose([shares[kind].mean() for kind in KINDS], shares[KINDS[1]].mean(), rtol=0.07)


@pytest.mark.parametrize(
    ("options", "expected"),
    [({}, [0.3125, 1.25]), ({"bootstrap": False, "max_samples": 0.6}, [0.237, 0.71])],
)
def test_a_whole_class_is_drawn_less_often_than_one_heavy_row(options, expected):
    y = ROWS // 540
    options = options | {"class_weight": {1: 11}}  # which makes the mean 2
    counts = plan(CPU, y, keys=tree_keys(0, 200), **options).counts
    weights = counts.mean(axis=0) * make_settings(y, **options).weights

    assert_allclose([counts[:, y == label].mean() for label in (0, 1)], expected, rtol=0.03)
    assert weights[y == 1].mean() / weights[y == 0].mean() == pytest.approx(11, rel=0.03)


def test_mild_weights_leave_nothing_to_carry_and_a_bag_of_the_usual_size():
    weights = np.linspace(1, 2, 600)

    assert make_settings(Y, sample_weight=weights).weights is None
    assert_allclose(mean_draws(weights).reshape(2, -1).mean(axis=1), [5 / 6, 7 / 6], rtol=0.01)


@pytest.mark.parametrize("n_huge", [1, 5])
@pytest.mark.parametrize("huge", [1e9, 1e300])
def test_a_few_huge_weights_count_for_a_twentieth_each(n_huge, huge):
    draws = mean_draws(np.r_[huge * np.arange(1, n_huge + 1), np.ones(600 - n_huge)], 100)

    assert draws[n_huge:].mean() == pytest.approx(1 - n_huge / 20, rel=0.02)
    assert draws[:n_huge].mean() == pytest.approx(2, rel=0.2)


def test_a_short_table_can_have_doubtful_rows():
    weights = np.where(np.arange(30) < 9, 1, 0.01)
    counts = plan(CPU, np.zeros(30), keys=tree_keys(0, 100), sample_weight=weights).counts

    assert counts[:, 9:].mean() < 0.04


@pytest.mark.parametrize("bootstrap", [True, False])
@pytest.mark.parametrize("groups", [None, ROWS // 7], ids=["rows", "groups"])
def test_no_bag_is_empty_or_holds_a_row_of_next_to_no_weight(backend, bootstrap, groups):
    is_heavy = ROWS % 29 == 0
    counts = plan(
        backend, Y, keys=tree_keys(0, 30), sample_weight=np.where(is_heavy, 1, 1e-12),
        groups=groups, bootstrap=bootstrap, max_samples=1,
    ).counts  # fmt: skip

    assert counts.any(axis=1).all()
    assert not counts[:, ~is_heavy].any()
    assert counts.any(axis=0).sum() > 10


def test_without_bags_a_row_carries_its_whole_weight():
    settings = make_settings(Y, bootstrap=False, sample_weight=1 + ROWS % 3)

    assert settings.bagging.rule is None
    assert settings.weights.tolist() == (1 + ROWS % 3).tolist()


@given(
    st.lists(st.floats(5e-324, 1.7e308), min_size=2, max_size=9), st.integers(1, 20),
    st.sampled_from([1, 0.5, None, 4.0]), st.booleans(),
)  # fmt: skip
def test_any_weights_give_a_rule_within_the_growers_range(values, n_copies, max_samples, grouped):
    weights = np.r_[values, np.full(n_copies**2, values[0])]
    groups = np.arange(len(weights)) // 2 if grouped else None
    settings = make_settings(np.zeros(len(weights)), True, max_samples, groups, weights)
    rule, carried = settings.bagging.rule, settings.weights

    assert 1 <= rule.n_draws <= 4 * rule.n_units
    assert rule.drops is None or rule.drops.min() == 0
    assert carried is None or 2.0**-200 <= carried.min() < carried.max() <= 2.0**50
