"""A forest taken apart into its trees, and grown on."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone, is_classifier
from sklearn.exceptions import NotFittedError

from gpuforest._tables import device_of, to_host
from tests.forest.common import (
    KINDS,
    LABELS,
    NORMAL,
    ONE_TREE,
    assert_same_trees,
    classifier,
    column,
    make_kind,
    regressor,
)

X, Y = NORMAL[:200], LABELS[:200]
FRAME = pd.DataFrame({"x": X[:, 0], "level": np.where(X[:, 1] > 0, "high", "low")})


@pytest.mark.parametrize("kind", KINDS)
def test_warm_starts_slices_and_stages_equal_one_fit(kind):
    forest, X, y, arguments = make_kind(kind)
    whole, grown = clone(forest).fit(X, y, **arguments), forest.set_params(warm_start=True)
    for n_trees, stage in enumerate(whole.staged_predict(X), 1):
        grown.set_params(n_estimators=n_trees).fit(X, y, **arguments)
        assert_same_trees(whole[:n_trees], grown)
        assert_array_equal(stage, grown.predict(X), strict=True)
    assert_same_trees(grown, whole)
    for found, expected in zip(grown.estimators_samples_, whole.estimators_samples_, strict=True):
        assert_array_equal(found, expected)
    if is_classifier(whole):
        assert_array_equal(list(whole.staged_predict_proba(X))[1], whole[:2].predict_proba(X))


@pytest.mark.parametrize("kind", [int, np.random.RandomState, np.random.default_rng, None])
def test_a_warm_start_keeps_the_first_fits_seed(device, kind, monkeypatch):
    def start(**options):
        monkeypatch.setattr(np.random.mtrand, "_rand", np.random.RandomState(1))  # what None uses
        return classifier(device, **options).set_params(random_state=kind and kind(1)).fit(X, Y)

    grown = start(n_estimators=2, warm_start=True).set_params(n_estimators=5).fit(X, Y)
    assert_same_trees(grown, start(n_estimators=5))


def test_a_warm_start_may_follow_a_pickle_on_another_device(runtime):
    saved = pickle.dumps(classifier("cpu", 2, warm_start=True).fit(X, Y))
    grown = pickle.loads(saved).set_params(n_estimators=3, device="cuda").fit(X, Y)
    assert_same_trees(grown, classifier().fit(X, Y))


def test_a_warm_start_from_a_slice_repeats_no_tree():
    forest = classifier("cpu", 5).fit(X, Y)
    grown = forest[1:3].set_params(n_estimators=4, warm_start=True).fit(X, Y)
    assert_same_trees(grown, forest[1:])


def test_a_warm_start_may_learn_other_rows_with_other_limits():
    forest = classifier("cpu", 1, warm_start=True, max_depth=1).fit(X, Y)
    forest.set_params(n_estimators=2, max_depth=3).fit(NORMAL, LABELS)
    assert [tree.get_depth() for tree in forest] == [1, 3]
    assert [len(bag) for bag in forest.estimators_samples_] == [200, 1000]


@pytest.mark.parametrize(
    ("message", "options", "table", "y"),
    [
        ("n_estimators=2 must be at least the 3 fitted trees", {"n_estimators": 2}, FRAME, Y),
        ("same classes", {}, FRAME, np.arange(200) % 3),
        ("same columns", {}, FRAME[["x"]], Y),
        ("same columns", {}, FRAME.rename(columns={"x": "z"}), Y),
        ("'level' of X lacks 1 .* 'low'", {}, FRAME.replace("low", "lower"), Y),
        ("'x' of X holds 'high', text", {}, FRAME.assign(x="high"), Y),
        ("same categorical_features", {"categorical_features": ["x"]}, FRAME, Y),
        ("same feature_combinations", {"feature_combinations": 2}, FRAME, Y),
    ],
)
def test_a_warm_start_refuses_what_cannot_join_the_forest(message, options, table, y):
    forest = classifier(warm_start=True).fit(FRAME, Y)
    with pytest.raises(ValueError, match=message):
        forest.set_params(**{"n_estimators": 4} | options).fit(table, y)
    assert_same_trees(forest, classifier().fit(FRAME, Y))


@pytest.mark.parametrize("step", ["1D", "1001ns"])
def test_a_warm_start_reads_new_rows_as_the_first_fit_would(device, step):
    first = FRAME.assign(time=pd.date_range("2024", periods=200, freq=step, unit="ns"))
    later = first.assign(time=first["time"] + pd.Timedelta("25h"), x=np.nan)
    later.loc[:9, "level"] = "new"
    forest = classifier(device, 1, warm_start=True, bootstrap=False).fit(first, Y)

    forest.set_params(n_estimators=2).fit(later, ~Y)

    assert_array_equal(forest[0].predict(first), Y)
    assert_array_equal(forest[1].predict(later), ~Y)


def test_oblique_trees_from_other_rows_share_the_first_fits_scales():
    forest = classifier(warm_start=True, feature_combinations=2).fit(X, Y)
    expected, rows = forest.predict_proba(X), 3 * NORMAL + 5
    forest.set_params(n_estimators=4).fit(rows, LABELS)
    assert_array_equal(forest[:3].predict_proba(X), expected)
    assert forest[3].score(rows, LABELS) > 0.9


def test_a_warm_start_without_more_trees_warns():
    forest = classifier(warm_start=True).fit(X, Y)
    with pytest.warns(UserWarning, match="without increasing n_estimators"):
        forest.fit(X, ~Y)
    assert_same_trees(forest, classifier().fit(X, Y))


def test_a_forest_is_the_mean_of_its_trees(device):
    forest = regressor(device).fit(FRAME, X[:, 0])
    for trees in (list(forest), forest.estimators_, [forest[i] for i in (-3, 1, np.int8(2))]):
        assert [(len(tree), tree.n_estimators) for tree in trees] == [(1, 1)] * 3
        assert_array_equal(np.hstack([tree.apply(FRAME) for tree in trees]), forest.apply(FRAME))
        assert_allclose(sum(tree.predict(FRAME) for tree in trees) / 3, forest.predict(FRAME))
    assert [len(tree) for tree in forest.estimators_[1:]] == [1, 1]
    assert_array_equal(forest[::-2].apply(FRAME), forest.apply(FRAME)[:, ::-2])


def test_parts_outlive_a_refit():
    forest = classifier().fit(X, Y)
    part, trees, stages = forest[:2], forest.estimators_, forest.staged_predict(X)
    expected = forest[0].predict(X)
    forest.fit(X[:, :2], Y + 5)
    for found in (part[0].predict(X), trees[0].predict(X), next(stages)):
        assert_array_equal(found, expected)


def test_a_bad_index_is_refused():
    forest = classifier().fit(X, Y)
    for index, error in [
        (3, IndexError),
        (-4, IndexError),
        (slice(0), ValueError),
        ("a", TypeError),
    ]:
        with pytest.raises(error, match="tree"):
            forest[index]
    for use in (iter, lambda f: f[0], lambda f: f.estimators_, lambda f: f.staged_predict(X)):
        with pytest.raises(NotFittedError):
            use(classifier())


def test_a_path_leads_from_the_root_to_the_leaf(device):
    forest = regressor(device, **ONE_TREE | {"n_estimators": 2}).fit(column(range(4)), range(4))
    paths, starts = forest.decision_path(column([0, 2]))
    assert paths.toarray().tolist() == [[1, 1, 1, 0, 0, 0, 0] * 2, [1, 0, 0, 0, 1, 1, 0] * 2]
    assert starts.tolist() == [0, 7, 14]


def test_stages_of_gpu_rows_lie_on_the_gpu(runtime):
    forest, rows = classifier("cuda").fit(X, Y), runtime.upload(X)
    for method in ("predict", "predict_proba"):
        *_, last = getattr(forest, f"staged_{method}")(rows)
        assert device_of(last) == "cuda:0"
        assert_array_equal(to_host(last), getattr(forest, method)(X), strict=True)
    assert (forest.decision_path(rows)[0] != forest.decision_path(X)[0]).nnz == 0
