"""Out-of-bag importance of columns that are spoilt together."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from gpuforest.inspection import oob_importance
from tests.forest.common import KINDS, NORMAL, regressor
from tests.inspection.test_importance import assert_devices_agree, assert_is_plain, fitted_kind

pytestmark = pytest.mark.filterwarnings("ignore:Some inputs do not have OOB scores")

GROUPS = {"late": [4, 1, 3], "first": [0]}
# Three noisy copies of the strong cause, and one column for the weak one.
X = pd.DataFrame(NORMAL[:400, :1] + 0.01 * NORMAL[:400, 2:], columns=["a", "b", "c"])
X = X.assign(weak=NORMAL[:400, 1])
y = NORMAL[:400, 0] + 0.8 * NORMAL[:400, 1]


@pytest.fixture(scope="module")
def forest():
    return regressor(n_estimators=20, max_features=2).fit(X, y)


@pytest.mark.parametrize("method", ["permute", "gaussian"])
@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_equals_the_plain_recomputation(kind, method):
    assert_is_plain(*fitted_kind(kind), method, n_repeats=1, groups=GROUPS)


@pytest.mark.parametrize("kind", ["weights", "categories", "oblique regression weights categories"])
def test_every_kind_of_split_is_the_same_on_the_gpu(runtime, kind):
    assert_devices_agree(*fitted_kind(kind)[:3], column_groups=GROUPS)


@pytest.mark.parametrize("n_terms", [1, 3])
def test_a_group_gets_one_detour_in_a_wide_table(runtime, n_terms):
    table, groups = np.zeros((300, 130)), {"some": [0, 65, 128], "others": [64, 129]}
    table[:, [0, 1, 64, 65, 128]] = NORMAL[:300]
    target = NORMAL[:300].sum(axis=1)
    forest = regressor(n_estimators=2, feature_combinations=n_terms).fit(table, target)
    assert_is_plain(forest, table, target, np.ones(300), n_repeats=1, groups=groups)
    assert_devices_agree(forest, table, target, column_groups=groups)


@pytest.mark.parametrize("method", ["permute", "retrain"])
def test_copies_hide_each_other_until_they_are_grouped(forest, method):
    alone = oob_importance(forest, X, y, method, random_state=0)
    groups = {"strong": ["b", 2, "a"]}
    grouped = oob_importance(forest, X, y, method, random_state=0, column_groups=groups)
    assert alone.ranking[0] == 3
    assert grouped.feature_names.tolist() == ["strong", "weak"]
    assert grouped.importances_mean[0] > 1.3 * grouped.importances_mean[1]
    assert grouped.importances_mean[1] == alone.importances_mean[3]


def test_two_copies_of_an_output_give_its_importances(device, forest):
    twice = regressor(n_estimators=20, max_features=2).fit(X, np.column_stack([y, y]))
    options = {"random_state": 0, "column_groups": {"strong": [0, 1, 2]}}
    found = oob_importance(twice.set_params(device=device), X, np.column_stack([y, y]), **options)
    expected = oob_importance(forest, X, y, **options)
    assert found.importances_mean == pytest.approx(expected.importances_mean, rel=0.05)


def test_groups_of_one_only_name_and_order_the_columns(forest):
    alone = oob_importance(forest, X, y, local=True, random_state=0)
    named = oob_importance(forest, X, y, local=True, random_state=0, column_groups={7: "weak"})
    assert named.feature_names.tolist() == ["7", "a", "b", "c"]
    assert_array_equal(named.local, alone.local[:, [3, 0, 1, 2]])


def test_the_noise_in_a_groups_columns_is_independent():
    table = NORMAL[:, :2]
    target = table[:, 0] - table[:, 1]  # which the same noise in both would leave at zero
    forest = regressor(n_estimators=5).fit(table, target)
    found = oob_importance(forest, table, target, "gaussian", column_groups={"both": [0, 1]},
                           random_state=0)  # fmt: skip
    assert found.importances_mean[0] == pytest.approx(2 * target.var(), rel=0.15)


@pytest.mark.parametrize(
    ("groups", "message"),
    [
        ([["a", "b"]], "None or a dict"),
        ({"g": []}, "'g' of column_groups has no columns"),
        ({"g": ["a", "z"]}, "'z', which is none of the 4 columns"),
        ({"g": [0.5]}, "0.5, which is none"),
        ({"g": ["a", "b"], "h": [1, 2]}, "'b' is in the groups 'g' and 'h'"),
        ({"weak": ["a", "b"]}, "'weak' has the name of a column"),
    ],
)
def test_bad_groups_are_named(forest, groups, message):
    with pytest.raises(ValueError, match=message):
        oob_importance(forest, X, y, column_groups=groups)
