"""Out-of-bag results against those of R's randomForest 4.7."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_diabetes, load_iris

from gpuforest import RandomForestClassifier, RandomForestRegressor
from gpuforest._backends.protocol import BaggedRows
from gpuforest._oob.scores import describe, make_scoring
from tests.backends.hand_trees import Split, build

# Eight trees on 20 rows of iris: each tree's class for each row, and how often it drew the row.
VOTES, DRAWS = np.int64([[list(digits) for digits in line.split()] for line in [
    "00000011211111211222 12131311010210100011",
    "00010011111112022222 01000100412213011012",
    "00000011111212221211 04021110010023130100",
    "00000011112111222221 30010041110110311020",
    "00000011112112222221 02310020110111212020",
    "00000011111112222111 20010211121121131000",
    "02200211211122212222 00034001011201201112",
    "00000011212212222122 10210013010030121031",
]]).swapaxes(0, 1)  # fmt: skip
LABELS = np.uint16([0, 1, 2]).repeat([6, 7, 7])


def lookup_tree(votes, row=0):
    """Gives `votes[i]` to a row that holds i."""
    first, *rest = votes
    return Split(0, row + 0.5, first, lookup_tree(rest, row + 1)) if rest else first


def test_the_votes_of_a_forest_from_r_give_its_statistics(backend):
    trees = build([lookup_tree(votes) for votes in VOTES.tolist()], n_classes=3)
    scoring = make_scoring(LABELS, None, hard_votes=True)
    with backend.activate():
        block = BaggedRows(np.arange(20.0)[:, None], backend.asarray(np.uint8(DRAWS)), 0)
        results = describe(backend.predictor(trees).sum_out_of_bag([block], scoring), scoring)

    shares = [[0.8, 0, 0.2], [0, 0.25, 0.75], [np.nan] * 3, [0, 2 / 3, 1 / 3]]
    assert_allclose(results.predictions[[2, 8, 9, 13]], shares)
    assert_array_equal(results.by_class.confusion, [[5, 1, 0], [0, 2, 4], [1, 5, 1]])
    untied = [0, 1, 7]  # R breaks ties at random
    assert_allclose(results.error_curve[untied], [2 / 3, 6 / 13, 11 / 19])
    by_class = [[np.nan, 0.5, 0.75], [0.25, 0.25, 0.8], [1 / 6, 2 / 3, 6 / 7]]
    assert_allclose(results.by_class.curve[untied], by_class)


def fit_four(estimator, data, **parameters):
    """Their mean is allowed three times the spread of one forest in R."""
    parameters |= {"max_features": 3, "oob_score": True, "device": "cpu"}
    return [estimator(50, random_state=seed, **parameters).fit(*data) for seed in range(4)]


def test_the_errors_on_iris_are_those_of_r():
    forests = fit_four(RandomForestClassifier, load_iris(return_X_y=True))
    assert np.mean([1 - f.oob_score_ for f in forests]) == pytest.approx(0.047, abs=3 * 0.00577)
    errors = np.mean([f.oob_class_error_curve_[-1] for f in forests], axis=0)
    assert (abs(errors - [0, 0.0634, 0.0776]) <= 3 * np.array([0, 0.0077, 0.01576])).all()


def test_the_errors_on_diabetes_are_those_of_r():
    forests = fit_four(RandomForestRegressor, load_diabetes(return_X_y=True), min_samples_split=4)
    assert np.mean([f.oob_error_curve_[-1] for f in forests]) == pytest.approx(3381, abs=3 * 66.6)
    assert np.mean([f.oob_score_ for f in forests]) == pytest.approx(0.4298, abs=3 * 0.0112)
