"""Bad input gets an error that names the cause, and leaves a fitted forest as it was."""

import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy import sparse
from sklearn.exceptions import NotFittedError

from gpuforest._core.constants import MAX_ROWS
from gpuforest._core.settings import Criterion
from gpuforest._ensemble.parameters import resolve_settings
from gpuforest.selection import OOBSearch
from tests.forest.common import LABELS, NORMAL, ONE_TREE, classifier, column, regressor

pl = pytest.importorskip("polars")

X, Y = NORMAL[:20], LABELS[:20].astype(int)
FRAME = pd.DataFrame(X, columns=list("abcde"))

BAD_TABLES = {
    "Expected a 2D array.*shape \\(20,\\)": X[:, 0],
    "Expected a 2D array.*shape \\(20, 5, 1\\)": X[:, :, None],
    "X is a dict": {"a": [1]},
    "empty: found 0 sample": X[:0],
    "empty: found 0 feature": X[:, :0],
    "same length": [[1, 2], [3]],
    "Complex data": X + 1j,
    "Column 'c' of X holds .*list": FRAME.assign(c=[[1, 2]] * 20),
    "infinity in column": FRAME.assign(c=np.inf),
    "column names are strings and some are not": FRAME.rename(columns={"a": 0}),
}
BAD_TARGETS = {
    "y is None": None,
    "inconsistent numbers of samples: 20 and 19": Y[:19],
    "inconsistent numbers of samples: 20 and 0": [],
    "1d array, got shape": np.c_[Y, Y][..., None],
    "y contains NaN": np.r_[Y[:19], np.nan],
    "y contains infinity": np.r_[Y[:19], -np.inf],
    "masked": np.ma.masked_equal(Y, 1),
    "Complex data": Y + 1j,
    "sparse": sparse.csr_array(column(Y)),
}


@pytest.fixture(params=[classifier, regressor])
def fitted(request):
    """A forest whose fitted state must survive the test."""

    def state():
        return pickle.dumps({k: v for k, v in vars(forest).items() if k not in forest.get_params()})

    forest = request.param().fit(FRAME, Y)
    before = state()
    yield forest
    assert state() == before


@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
@pytest.mark.parametrize("message", BAD_TABLES)
def test_a_bad_table_is_refused(fitted, message):
    for call in (lambda table: fitted.fit(table, 1 - Y), fitted.predict, fitted.apply):
        with pytest.raises((ValueError, TypeError), match=message):
            call(BAD_TABLES[message])


@pytest.mark.parametrize("message", BAD_TARGETS)
def test_a_bad_target_is_refused(fitted, message):
    with pytest.raises(ValueError, match=message):
        fitted.fit(X[:, :2], BAD_TARGETS[message])


@pytest.mark.parametrize(
    ("name", "values"),
    {
        "n_estimators": [0, 2.0, None, True],
        "criterion": ["mse", "mae", None, []],
        "max_depth": [0, -1, 2.5],
        "min_samples_split": [1, 0.0, 1.5, np.nan],
        "min_samples_leaf": [0, 1.0, "1"],
        "max_features": [0, 1.5, "auto", [1]],
        "max_features_per_tree": [0, 1.5, "all"],
        "feature_combinations": [0, 33, 2.0, None],
        "min_weight_fraction_leaf": [-0.1, 0.6, np.nan, None],
        "max_leaf_nodes": [1, 2.0],
        "min_impurity_decrease": [-1, np.inf, "0"],
        "ccp_alpha": [-1e-9, np.nan, None],
        "max_samples": [0, 0.0, -1, "half", True],
        "warm_start": ["yes"],
        "bootstrap": ["no", None],
        "n_jobs": [0, 1.5],
        "random_state": [-1, 2**64, 0.5, "seed"],
        "verbose": [-1, "yes"],
        "oob_score": ["accuracy", 1, None],
        "device": ["gpu", "cuda:", "cuda:-1", None, 0],
    }.items(),
)
def test_a_bad_parameter_is_named(fitted, name, values):
    for value in values:
        with pytest.raises(ValueError, match=f"^{name} must be"):
            fitted.set_params(**{name: value}).fit(X[:, :2], Y)


@pytest.mark.parametrize(
    ("name", "values"),
    {
        "sample_weight": [Y[:19], -Y, Y * np.nan, Y + np.inf, Y * 0, np.c_[Y, Y], ["a"] * 20],
        "groups": [Y[:19], np.c_[Y, Y], [None] + [1] * 19],
    }.items(),
)
def test_a_bad_argument_of_fit_is_named(fitted, name, values):
    for value in values:
        with pytest.raises(ValueError, match=name):
            fitted.fit(X[:, :2], Y, **{name: value})


@pytest.mark.parametrize("value", ["even", [1, 2], {0: -1}, {0: np.nan}, {"0": 1}, {0: 0, 1: 0}])
def test_a_bad_class_weight_is_named(value):
    with pytest.raises(ValueError, match="class_weight"):
        classifier(class_weight=value).fit(X, Y)


def test_columns_must_be_the_fitted_ones(fitted):
    with pytest.raises(ValueError, match="must be in the same order"):
        fitted.predict(FRAME.iloc[:, ::-1])
    with pytest.raises(ValueError, match="yet now missing:\n- e"):
        fitted.predict(FRAME.iloc[:, :4])
    with (
        pytest.warns(UserWarning, match="does not have valid feature names"),
        pytest.raises(ValueError, match="X has 4 features, but .* is expecting 5"),
    ):
        fitted.predict(X[:, :4])


@pytest.mark.parametrize(
    "store", [pl.from_pandas, pa.table, lambda frame: frame.to_records(index=False)]
)
def test_names_are_checked_in_every_container(fitted, store):
    with pytest.raises(ValueError, match="must be in the same order"):
        fitted.predict(store(FRAME.iloc[:, ::-1]))
    with pytest.warns(UserWarning, match="X has feature names, but .* was fitted without"):
        classifier().fit(X, Y).predict(store(FRAME))


def test_dates_are_read_in_any_unit_but_not_as_another_kind():
    days = column(np.datetime64("2024-01-01") + np.arange(20))
    tree = classifier(**ONE_TREE).fit(days, Y)
    for rows in (days.astype("M8[ns]"), days + np.timedelta64(1, "h")):
        assert tree.predict(rows).tolist() == Y.tolist()
    with pytest.raises(ValueError, match="holds numbers, but .* fitted on dates"):
        tree.predict(days.view(np.int64))
    with pytest.raises(ValueError, match="holds durations, but .* fitted on dates"):
        tree.predict(days - days)
    with pytest.raises(ValueError, match="holds dates.*, but .* fitted on numbers"):
        tree.fit(days.view(np.int64), Y).predict(days)


def test_limits_are_stated():
    with pytest.raises(ValueError, match="65,536 classes, and the limit is 65,535"):
        classifier().fit(column(np.arange(65_536)), np.arange(65_536))
    with pytest.raises(ValueError, match=r"limit of 1e\+140"):
        regressor().fit(X, Y * -1e141)
    with pytest.raises(ValueError, match="limit for oblique splits is 65,535"):
        classifier(feature_combinations=2, max_features=65_536).fit(X, Y)
    with pytest.raises(ValueError, match="rows, and the limit is 1,073,741,824"):
        resolve_settings(classifier().get_params(), Criterion.GINI, (MAX_ROWS + 1, 1), 2)


@pytest.mark.parametrize("method", ["predict", "predict_proba", "predict_log_proba", "apply"])
def test_an_unfitted_forest_cannot_predict(method):
    with pytest.raises(NotFittedError, match="Call fit first"):
        getattr(classifier(), method)(X)


def test_a_forest_whose_first_fit_failed_is_unfitted():
    forest = regressor()
    with pytest.raises(ValueError, match="must hold numbers"):
        forest.fit(FRAME, ["high"] * len(FRAME))
    assert vars(forest) == vars(regressor())
    for describe in (forest.get_depth, forest.get_n_leaves, lambda: forest.feature_importances_):
        with pytest.raises(NotFittedError):
            describe()


def test_a_warning_points_at_the_line_that_called_the_package():
    column = LABELS[:, None]
    for model in (classifier(), OOBSearch(classifier(n_estimators=40), {})):
        with pytest.warns(UserWarning, match="column-vector") as caught:
            model.fit(NORMAL, column)
        assert {warning.filename for warning in caught} == {__file__}
