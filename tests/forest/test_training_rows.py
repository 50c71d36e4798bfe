"""A forest recognises its training data, and draws its bags again."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from gpuforest import merge
from gpuforest._ensemble.forest import training_rows
from gpuforest._fit import checksum
from gpuforest._tables import to_device
from tests.forest.common import LABELS, NORMAL, classifier, make_kind, regressor

X, Y = np.float32(NORMAL[:100]), LABELS[:100]
X[::7, 1], X[::5, 2] = np.nan, 0


@pytest.mark.parametrize("kind", ["categories regression weights", "balanced-bags groups sparse"])
def test_the_bags_are_those_of_the_fit(device, kind):
    forest, X, y, arguments = make_kind(kind)
    part = forest.fit(X, y, **arguments)[1:].set_params(device=device)
    rows = training_rows(part, X, y)
    keep = slice(None) if rows.keep is None else rows.keep

    with rows.backend.activate():
        bags = rows.backend.to_host(rows.bags(0, 2))

    for bag, drawn in zip(bags, forest.estimators_samples_[1:], strict=True):
        draws = np.bincount(drawn, minlength=len(y))
        if (groups := arguments.get("groups")) is not None:  # a group's heaviest row has them all
            draws = pd.Series(draws).groupby(groups).transform("max").to_numpy()
        assert_array_equal(bag, draws[keep])
    assert_array_equal(rows.targets, y[keep])
    assert rows.table.shape == (bags.shape[1], 5)


@pytest.mark.parametrize("cells", [50, 500])
def test_the_same_values_are_recognised_in_any_container(device, monkeypatch, cells):
    monkeypatch.setattr(checksum, "SAMPLED_CELLS", cells)
    forest = classifier().fit(X, Y).set_params(device=device)
    signed = np.where(np.isnan(X) | (X == 0), -X, X)
    tables = [X.tolist(), X.astype(">f8", "F"), signed, pd.DataFrame(X), sparse.csc_array(X)]
    for table in [*tables, to_device(X, None if device == "cpu" else device)]:
        assert_array_equal(training_rows(forest, table, Y.tolist()).targets, np.uint16(Y))


@pytest.mark.parametrize("make", [classifier, regressor])
@pytest.mark.parametrize(
    ("data", "message"),
    [
        ((X[:99], Y[:99]), "X has 99 rows, but the forest was fitted on 100"),
        ((X[::-1], Y[::-1]), "X is not the table"),
        ((X[:, ::-1],), "X is not the table"),
        ((np.r_[X[:99], X[:1]],), "X is not the table"),
        ((X, Y[:99]), "y has 99 rows"),
        ((X, ~Y), "y is not what"),
        ((X, Y + 2), "y is not what"),
    ],
)
def test_other_data_is_refused(make, data, message):
    with pytest.raises(ValueError, match=f"{message}.* need the training data"):
        training_rows(make().fit(X, Y), *data)


def test_a_forest_whose_trees_saw_every_row_is_refused():
    with pytest.raises(ValueError, match="no out-of-bag rows"):
        training_rows(classifier(bootstrap=False).fit(X, Y), X)


def test_a_pickle_recognises_the_rows_but_holds_none():
    saved = pickle.dumps(classifier().fit(NORMAL, LABELS))
    assert not any(row[:2].tobytes() in saved for row in NORMAL)
    assert training_rows(pickle.loads(saved), NORMAL).table is NORMAL


def test_weights_are_kept_only_for_bags_that_leave_rows_out():
    weights = np.arange(1.0, 101)
    whole = classifier(bootstrap=False).fit(X, Y, weights)
    assert weights.tobytes() not in pickle.dumps(whole)
    bagged = classifier().fit(X, Y, weights)
    for forests in ([whole, bagged], [bagged, whole]):
        assert_array_equal(training_rows(merge(forests), X).weights, weights)
