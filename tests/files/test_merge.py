"""One forest out of several."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import ensemble
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

from gpuforest import AdaBoostClassifier, ExtraTreesClassifier, from_sklearn, merge
from gpuforest.inspection import oob_importance
from tests.files.models import assert_same_model, round_trip
from tests.forest.common import KINDS, LABELS, NORMAL, classifier, make_kind, regressor

X, Y = NORMAL[:100], LABELS[:100]
FRAME = pd.DataFrame({"a": X[:, 0], "b": np.where(Y, "yes", "no")})


def reseeded(forest, seed=1):
    return clone(forest).set_params(random_state=seed)


@pytest.mark.parametrize("kind", KINDS)
def test_the_slices_of_a_forest_merge_into_it(kind):
    forest, X, y, arguments = make_kind(kind)
    forest.fit(X, y, **arguments)
    assert_same_model(merge([forest[:1], forest[1:]]), forest, X)


def test_forests_of_other_rows_weigh_in_by_their_trees(device, tmp_path):
    first, second = classifier(device, 1).fit(X, Y), classifier(device).fit(X[:60], Y[:60])
    merged = merge(iter([first, round_trip(second, tmp_path)]))
    assert (len(merged), merged.n_estimators, len(first), first.n_estimators) == (4, 4, 1, 1)
    expected = (first.predict_proba(X) + 3 * second.predict_proba(X)) / 4
    assert_allclose(merged.predict_proba(X), expected, rtol=1e-15)
    assert list(map(len, merged.estimators_samples_)) == [100, 60, 60, 60]
    with pytest.raises(ValueError, match="such forests were merged"):
        oob_importance(merged, X, Y)


def test_forests_of_the_same_rows_keep_their_bags_but_not_their_scores():
    first = classifier(n_estimators=20, oob_score=True).fit(X, Y)
    second = reseeded(first).fit(X, Y)
    merged = merge([first, second])
    assert not hasattr(merged, "oob_score_")
    assert hasattr(first, "oob_score_")
    assert oob_importance(merged, X, Y).importances_mean.argmax() in (0, 1)
    with pytest.warns(UserWarning, match="fits no new trees"):
        merged.set_params(warm_start=True).fit(X, Y)
    assert_array_equal(merged.oob_tree_errors_, [*first.oob_tree_errors_, *second.oob_tree_errors_])
    merge([merged.set_params(n_estimators=45).fit(X, Y)])  # the new trees repeat none


def test_repeated_trees_are_refused(tmp_path):
    forest = classifier().fit(X, Y)
    for other in (forest, round_trip(forest, tmp_path), classifier(n_estimators=5).fit(X, Y)):
        with pytest.raises(ValueError, match="tree 0 of forest 1 is the same as tree 0 of forest"):
            merge([forest, other])
    with pytest.raises(ValueError, match="tree 0 of forest 2 is the same as tree 1 of forest 0"):
        merge([forest[:2], reseeded(forest).fit(X, Y), forest[1:]])


def test_repeated_trees_from_scikit_learn_are_refused(tmp_path):
    two, three, other = (
        from_sklearn(ensemble.RandomForestClassifier(n, random_state=seed).fit(X, Y), "cpu")
        for n, seed in [(2, 0), (3, 0), (2, 1)]
    )
    with pytest.raises(ValueError, match="tree 0 of forest 1 is the same as tree 1 of forest 0"):
        merge([two, round_trip(three[1:], tmp_path)])
    assert len(merge([two, three[2], other])) == 5
    exported = classifier().fit(X, Y).to_sklearn()  # its trees have no seeds
    with pytest.raises(ValueError, match="repeated trees"):
        merge([from_sklearn(exported), from_sklearn(exported)])


def test_trees_of_other_rows_keep_their_own_weights(tmp_path):
    weights = np.arange(1.0, 101)
    first = classifier().fit(X, Y, weights)
    expected = oob_importance(first, X, Y, random_state=0).importances_mean
    merged = merge([first, reseeded(first).fit(X[:60], Y[:60], weights[40:])])
    grown = first[:].set_params(warm_start=True, n_estimators=5).fit(X[:60], Y[:60])
    for forest in (merged, round_trip(merged, tmp_path), grown):
        found = oob_importance(forest[:3], X, Y, random_state=0).importances_mean
        assert_array_equal(found, expected)


def test_trees_that_are_equal_by_chance_are_no_repeats():
    first = classifier(bootstrap=False, max_features=None).fit(X[:, :1], Y)
    assert len(merge([first, reseeded(first).fit(X[:, :1], Y)])) == 6


@pytest.mark.parametrize(
    ("other", "table", "y", "message"),
    [
        (regressor(), FRAME, Y, "kinds are RandomForestClassifier and RandomForestRegressor"),
        (ExtraTreesClassifier(2, device="cpu"), FRAME, Y, "kinds"),
        (classifier(), FRAME, Y + 1, r"classes \[False  True\] and \[1 2\] are of different types"),
        (classifier(), FRAME, Y.astype(str), "classes"),
        (classifier(voting="hard"), FRAME, Y, "hard voting"),
        (classifier(), X, Y, "2 and 5 columns"),
        (classifier(), X[:, :2], Y, "different names"),
        (classifier(), FRAME[["b", "a"]], Y, "another order"),
        (
            classifier(),
            FRAME.assign(a=pd.to_datetime(Y + 0)),
            Y,
            "column 'a' held numbers and dates",
        ),
        (classifier(), FRAME.assign(b=Y), Y, "column 'b' was categorical in only some"),
        (classifier(feature_combinations=2), FRAME, Y, "feature_combinations are 1 and 2"),
    ],
    ids=range(11),
)
def test_unlike_forests_are_refused(other, table, y, message):
    with pytest.raises(
        ValueError, match=f"Cannot merge (forests 0 and 1|these forests): .*{message}"
    ):
        merge([classifier().fit(FRAME, Y), reseeded(other).fit(table, y)])


def test_oblique_forests_merge_only_if_they_standardised_alike():
    first = regressor(feature_combinations=2).fit(X, Y)
    assert len(merge([first, reseeded(first).fit(X, Y)])) == 6
    with pytest.raises(ValueError, match="standardised on different rows"):
        merge([first, reseeded(first).fit(X[:50], Y[:50])])


def test_only_a_list_of_fitted_forests_merges():
    forest = classifier().fit(X, Y)
    with pytest.raises(ValueError, match="at least one"):
        merge([])
    with pytest.raises(TypeError, match="a list of forests"):
        merge(forest)
    with pytest.raises(NotFittedError):
        merge([forest, classifier()])
    with pytest.raises(TypeError, match=r"not gpuforest\.AdaBoostClassifier"):
        merge([AdaBoostClassifier(n_estimators=2, device="cpu").fit(X, Y)])
    with pytest.raises(TypeError, match=r"not sklearn\.RandomForestClassifier"):
        merge([forest, ensemble.RandomForestClassifier()])
