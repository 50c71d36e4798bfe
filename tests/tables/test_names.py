"""Columns that are named by something other than strings."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from gpuforest import AdaBoostClassifier, merge
from gpuforest.sampling import nearest_neighbors
from gpuforest.selection import OOBFeatureSelector
from tests.files.models import round_trip
from tests.forest.common import LABELS, NORMAL, classifier

pytestmark = pytest.mark.filterwarnings("error")

ROWS, Y = NORMAL[:40, :2], LABELS[:40]


@pytest.mark.parametrize(
    "labels",
    [
        [2020, 2021],
        [0, 1],
        [0.5, np.nan],
        pd.MultiIndex.from_product([["sales"], [2020, 2021]]),
        pd.Index([("a", 1), ("b",)], tupleize_cols=False),
        pd.date_range("2024", periods=2),
        pd.period_range("2024-01", periods=2, freq="M"),
    ],
    ids=lambda labels: str(labels[1]),
)
def test_swapped_columns_get_the_error_of_string_names(tmp_path, labels):
    X = pd.DataFrame(ROWS, columns=labels)
    swapped = X.iloc[:, ::-1]
    for fitted in (
        AdaBoostClassifier(n_estimators=2, device="cpu").fit(X, Y),
        forest := classifier().fit(X, Y),
    ):
        for model in (fitted, round_trip(fitted, tmp_path), pickle.loads(pickle.dumps(fitted))):
            assert not hasattr(model, "feature_names_in_")
            assert_array_equal(model.predict(X), fitted.predict(ROWS))
            with pytest.raises(ValueError, match="must be in the same order as they were in fit"):
                model.predict(swapped)
    with pytest.raises(ValueError, match="in another order"):
        merge([forest, classifier().fit(swapped, Y)])
    with pytest.raises(ValueError, match="warm start needs the same columns"):
        forest.set_params(warm_start=True, n_estimators=99).fit(swapped, Y)


def test_other_labels_are_refused_unless_they_are_the_default_or_equal():
    X = pd.DataFrame(ROWS, columns=[2020, 2021])
    forest = classifier().fit(X, Y)
    with pytest.raises(ValueError, match="(?s)unseen at fit time:\n- 2022.*missing:\n- 2020"):
        forest.predict(X.set_axis([2021, 2022], axis=1))
    for same in (X.set_axis([2020.0, 2021.0], axis=1), pd.DataFrame(ROWS)):
        assert_array_equal(forest.predict(same), forest.predict(X))
    assert forest.predict([{2021: ROWS[0, 1], 2020: ROWS[0, 0]}]) == forest.predict(X[:1])


def test_selectors_and_neighbours_notice_a_swap():
    X = pd.DataFrame(ROWS, columns=[2020, 2021])
    selector = OOBFeatureSelector(classifier("cpu", 40), 1).fit(X, Y)
    for call in (selector.transform, lambda queries: nearest_neighbors(X, 1, queries=queries)):
        call(X)
        with pytest.raises(ValueError, match="same order"):
            call(X.iloc[:, ::-1])
