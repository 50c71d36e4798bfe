"""A merged forest has trees that take some of its levels for missing values."""

import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gpuforest import RandomForestRegressor, merge
from gpuforest.inspection import partial_dependence, shap_values, tree_text

RNG = np.random.default_rng(0)
NUMBERS = RNG.integers(0, 9, 600)
X = pd.DataFrame({"town": np.array(list("abcdefghi"))[NUMBERS], "x": RNG.normal(size=600)})
X.loc[::13, "town"] = None
Y = RNG.permutation(9)[NUMBERS] + X.x.to_numpy()


@pytest.fixture
def parts():
    return [
        RandomForestRegressor(3, max_depth=5, random_state=0, device="cpu").fit(X[rows], Y[rows])
        for rows in (NUMBERS % 3 > 0, NUMBERS < 7)
    ]


def test_shap_values_are_the_mean_of_the_parts(parts, device):
    expected = np.mean([shap_values(part, X[:40]).values for part in parts], axis=0)
    found = shap_values(merge(parts).set_params(device=device), X[:40])
    assert_allclose(found.values, expected, atol=1e-4)


def test_curves_are_the_predictions_for_each_level(parts):
    forest = merge(parts)
    found = partial_dependence(forest, X, "town", kind="individual")
    assert len(found.grid_values[0]) == 10
    for town, curve in zip(found.grid_values[0][:9], found.individual[0].T, strict=False):
        assert_array_equal(curve, forest.predict(X.assign(town=town)))


def test_rules_are_those_of_the_part(parts):
    text = tree_text(merge(parts), 1)
    assert re.search(r"town in \{'\w'", text)
    assert text == tree_text(parts[0], 1)
