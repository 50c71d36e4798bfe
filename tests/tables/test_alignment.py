"""Rows are paired by position, with a warning where their labels would pair them otherwise."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from gpuforest import AdaBoostClassifier
from gpuforest._tables.rows import warn_of_reordered_rows
from tests.forest.common import LABELS, NORMAL, classifier, regressor

pytestmark = pytest.mark.filterwarnings("error")

X, Y = pd.DataFrame(NORMAL[:60]), pd.Series(LABELS[:60] * 1)
INDEXES = [
    pd.RangeIndex(4), pd.Index([7, 7, 2, 5]), pd.Index(list("abcd")), pd.Index([1, "a", 2.5, None]),
    pd.date_range("2024", periods=4), pd.date_range("2024", periods=4, tz="UTC"),
    pd.CategoricalIndex(list("uvwx")), pd.MultiIndex.from_product([[1, 2], ["a", "b"]]),
    pd.interval_range(10, 14),
]  # fmt: skip


@pytest.mark.parametrize(
    "model",
    [classifier(), regressor(), AdaBoostClassifier(n_estimators=3, random_state=0, device="cpu")],
)
def test_fits_and_scores_pair_by_position_and_warn(model):
    expected = model.fit(X, Y[::-1].to_numpy()).predict(X)
    for call in (model.fit, model.score, getattr(model, "staged_score", model.score)):
        with pytest.warns(UserWarning, match=r"X and y .* by position.*y.loc\[X.index\]") as caught:
            call(X, Y[::-1])
        assert [warning.filename for warning in caught] == [__file__]
    assert_array_equal(model.predict(X), expected)


@pytest.mark.parametrize("name", ["sample_weight", "groups"])
def test_the_other_arguments_are_compared_with_the_first_that_has_labels(name):
    other = {name: pd.Series(np.arange(1, 61))[::-1]}
    for table, first in ((X, "X"), (X.to_numpy(), "y")):
        with pytest.warns(UserWarning, match=f"{first} and {name} hold"):
            classifier().fit(table, Y, **other)


@pytest.mark.parametrize("index", INDEXES, ids=range(len(INDEXES)))
def test_only_the_same_labels_in_another_order_warn_whatever_their_type(index):
    rows = pd.Series(0, index)
    with pytest.warns(UserWarning, match="another order"):
        warn_of_reordered_rows(X=rows, y=rows.iloc[::-1])
    for other in [*INDEXES, index.copy(deep=True), index[:2], index[[1, 0, 0, 0]]]:
        warn_of_reordered_rows(X=rows, y=pd.Series(0, other), sample_weight=[1] * 4)


def test_equal_indexes_are_not_hashed(monkeypatch):
    monkeypatch.delattr(pd.Index, "unique")
    warn_of_reordered_rows(X=X.iloc[[3, 1, 2]], y=Y.iloc[[3, 1, 2]])
