"""The isolation forest."""

import pickle
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import ensemble
from sklearn.ensemble._iforest import _average_path_length
from sklearn.metrics import roc_auc_score
from sklearn.utils import estimator_checks

import gpuforest
from gpuforest import IsolationForest
from gpuforest._fit import isolation
from gpuforest._io.files.links import are_numbered_trees
from gpuforest._tables import device_of, frames, read_training_table, to_device, to_host
from gpuforest.inspection import partial_dependence, shap_values
from tests.backends.growing import assert_same_trees

RNG = np.random.default_rng(0)
X = RNG.normal(size=(1000, 4))
FRAME = pd.DataFrame(
    {
        "size": np.where(X[:, 1] > 1.5, np.nan, X[:, 0]),
        "side": np.where(X[:, 2] > 0, "left", "right"),
        "town": RNG.choice(
            ["Ayr", "Bath", "Cork", "Deal", None], 1000, p=[0.4, 0.3, 0.09, 0.01, 0.2]
        ),
        "day": pd.date_range("2020", periods=1000),
    }
)


def forest_of(n_trees=8, **options):
    return IsolationForest(n_estimators=n_trees, **{"random_state": 0, "device": "cpu"} | options)


@pytest.mark.parametrize(
    "options", [{}, {"bootstrap": True, "max_samples": 0.6}, {"feature_combinations": 3}], ids=str
)
def test_a_path_is_its_depth_and_the_usual_length_for_the_draws_in_its_leaf(options):
    table = X.round(1)
    forest, lengths = forest_of(**options).fit(table), []
    for tree, bag in zip(forest, forest.estimators_samples_, strict=True):
        leaves, depths = tree.apply(table)[:, 0], tree.decision_path(table)[0].sum(axis=1).A1 - 1
        lengths.append(depths + _average_path_length(np.bincount(leaves[bag])[leaves]))
        assert len(bag) == forest.max_samples_
    assert forest.get_depth() == np.ceil(np.log2(forest.max_samples_))
    scores = -(2 ** (-np.mean(lengths, axis=0) / _average_path_length([forest.max_samples_])))
    assert_allclose(forest.score_samples(table), scores, rtol=1e-10)


def test_scores_are_scikit_learns_but_for_chance():
    table = np.column_stack([np.exp(X[:, 0]), X[:, 1] > 1, X[:, 2], np.zeros(1000)])
    ours = forest_of(400).fit(table).score_samples(table)
    theirs = ensemble.IsolationForest(n_estimators=400, random_state=0).fit(table)
    assert np.abs(ours - theirs.score_samples(table)).mean() < 0.008


@pytest.mark.parametrize("n_rows", [1, 2, 3, 100, 300])
def test_identical_rows_are_no_anomalies(n_rows):
    table = np.ones((n_rows, 2))
    for contamination in ("auto", 0.5):
        forest = forest_of(37, contamination=contamination).fit(table)
        assert set(forest.score_samples(table)) == {-0.5}
        assert set(forest.predict(table)) == {1}


@pytest.mark.parametrize(
    ("table", "options"),
    [(X, {"max_features": 2}), (FRAME, {}), (FRAME, {"feature_combinations": 2})],
    ids=["numbers", "frame", "oblique"],
)
def test_a_gpu_grows_and_scores_as_the_cpu_does(runtime, table, options):
    on_gpu, on_cpu = (forest_of(3, device=d, **options).fit(table) for d in ("cuda", "cpu"))
    assert_same_trees(on_gpu.trees_, on_cpu.trees_)
    assert_array_equal(on_gpu.score_samples(table[:99]), on_cpu.score_samples(table[:99]))


@pytest.mark.parametrize("categories", [None, [1]])
def test_gpu_rows_get_gpu_results(runtime, categories):
    table = (3 * X[:400]).round()
    options = {"contamination": 0.1, "categorical_features": categories, "max_samples": 30}
    on_gpu = forest_of(3, device="auto", **options).fit(rows := to_device(table, "cuda:0"))
    for method in ("predict", "score_samples", "decision_function"):
        found = getattr(on_gpu, method)(rows)
        assert device_of(found) == "cuda:0"
        assert_array_equal(
            to_host(found), getattr(forest_of(3, **options).fit(table), method)(table)
        )


@pytest.mark.parametrize("options", [{}, {"categorical_features": [0]}, {"max_features": 0.5}])
def test_a_sparse_table_gives_the_dense_ones_scores(options, monkeypatch):
    monkeypatch.setattr(isolation, "SPARSE_CELLS", 3000)
    table = (3 * X).round() * (X > 0)
    expected = forest_of(**options).fit(table).score_samples(table)
    for form in (sparse.csr_array, sparse.csc_matrix):
        assert_array_equal(
            forest_of(**options).fit(form(table)).score_samples(form(table)), expected
        )


def test_a_table_of_mostly_zeros_is_coded_once_and_gives_the_dense_ones_scores(device, monkeypatch):
    table = sparse.csr_array((X * (X > 2)).reshape(200, 20))
    expected = forest_of(4, max_samples=50).fit(table.toarray()).score_samples(table)
    monkeypatch.setattr(isolation, "SPARSE_CELLS", 1)
    monkeypatch.setattr(isolation, "_take", None)  # which a second group would call
    forest = forest_of(4, max_samples=50, device=device).fit(table)
    assert_array_equal(forest.score_samples(table), expected)


def test_numbers_that_no_tree_draws_are_not_read():
    clean = FRAME.assign(count=pd.array(range(1000), "Float64"))
    forest, spoilt = forest_of(2, max_samples=50).fit(clean), clean.copy()
    spoilt.loc[np.setdiff1d(np.arange(1000), forest.estimators_samples_), "size"] = np.inf
    with mock.patch.object(frames, "read_pandas", wraps=frames.read_pandas) as read:
        assert_same_trees(forest_of(2, max_samples=50).fit(spoilt).trees_, forest.trees_)
    whole = [call.args[0].name for call in read.call_args_list if len(call.args[0]) == 1000]
    assert whole == ["side", "town"]
    with pytest.raises(ValueError, match="infinity in column 'size'"):
        forest.predict(spoilt)


@pytest.mark.parametrize("contamination", ["auto", 0.1])
@pytest.mark.parametrize("store", [pd.DataFrame, np.array, lambda X: X.to_dict("records")])
@pytest.mark.parametrize("spell", [str, int])
def test_all_rows_of_weight_decide_what_text_is(store, spell, contamination):
    forest = forest_of(2, max_samples=20, contamination=contamination)
    drawn = np.concatenate(forest.fit(X).estimators_samples_)
    unread = np.setdiff1d(np.arange(1000), drawn)

    def with_codes(rows):
        codes = np.array([spell(n % 8) for n in range(1000)], object)
        codes[rows] = "A1"
        return store(pd.DataFrame({"code": pd.Series(codes, dtype=object), "x": X[:, 0]}))

    # Three are a level, also if the trees draw none of them, or one, which alone is a stray cell.
    for table in (with_codes(unread[:3]), with_codes([drawn[0], *unread[:2]])):
        expected = read_training_table(table)[1].encodings[0].kind
        assert forest.fit(table)._fitted.schema.encodings[0].kind == expected
        assert len(forest.predict(table)) == 1000
    with pytest.raises(ValueError, match="holds 'A1', text among numbers"):
        forest.fit(with_codes(unread[:1]))
    forest.fit(with_codes(unread[:1]), sample_weight=np.arange(1000) != unread[0])
    assert not forest._fitted.schema.encodings


@pytest.mark.parametrize("n_terms", [1, 2])
def test_a_rare_or_unseen_level_makes_a_row_more_anomalous(n_terms):
    forest = forest_of(100, feature_combinations=n_terms).fit(FRAME)
    trees = forest.trees_
    assert are_numbered_trees(trees.split_starts, trees.root, trees.children)

    def score(**cells):
        return forest.score_samples(FRAME.assign(**cells))

    common, blank, rare, unseen = (score(town=town) for town in ("Ayr", "", "Deal", "Ely"))
    assert_array_equal(blank, score(town=None))
    assert (unseen < np.minimum(common, blank) - 0.05).all()
    assert unseen.mean() < rare.mean() < common.mean() - 0.03
    for side in ("middle", None):  # of two even levels, neither is rare, and no cell was blank
        assert (score(side=side) < score() - 0.03).all()


def test_shap_values_add_up_to_the_path_lengths_and_blame_an_unseen_level(device):
    forest, rows = forest_of(device=device).fit(FRAME), FRAME[:4].assign(town=["Ely", "Ayr"] * 2)
    found = shap_values(forest, rows)
    total = found.base_values + found.values.sum(axis=1)
    assert_allclose(total, forest.path_lengths(rows), atol=1e-4)
    assert found.values[::2].argmin(axis=1).tolist() == [2, 2]


@pytest.mark.parametrize(
    ("name", "values"), [("size", [0, 3, None]), ("town", ["Ayr", "Ely", None])]
)
def test_partial_dependence_follows_the_decision_function(name, values):
    forest, rows = forest_of(contamination=0.1).fit(FRAME), FRAME[:20]
    found = partial_dependence(forest, rows, name, custom_values={name: values}, kind="both")
    expected = np.array([forest.decision_function(rows.assign(**{name: v})) for v in values])
    assert_allclose(found.individual[0], expected.T)
    assert_allclose(found.average[0], expected.mean(axis=1))


def test_other_libraries_frames_give_the_same_trees():
    arrow, polars = pytest.importorskip("pyarrow"), pytest.importorskip("polars")
    table, expected = arrow.table(FRAME), forest_of(2, max_samples=50).fit(FRAME).trees_
    viewed = table.set_column(1, "side", table["side"].cast(arrow.string_view()))
    for frame in (table, viewed, polars.from_arrow(table)):
        assert_same_trees(forest_of(2, max_samples=50).fit(frame).trees_, expected)


def test_a_guard_changes_no_path_of_a_level_in_the_bag(monkeypatch):
    guarded = forest_of().fit(FRAME)
    monkeypatch.setattr("gpuforest._model.isolation._isolate_absent_levels", lambda t, *_: t)
    plain = forest_of().fit(FRAME)
    assert guarded.get_n_leaves() > plain.get_n_leaves()
    for tree, bag in enumerate(plain.estimators_samples_):
        rows = FRAME.iloc[bag]
        assert_array_equal(guarded[tree].path_lengths(rows), plain[tree].path_lengths(rows))


def test_where_most_levels_are_rare_a_rare_one_is_no_anomaly():
    rng = np.random.default_rng(0)
    table = np.column_stack([rng.normal(size=6000), rng.integers(0, 1500, 6000)])
    plain = forest_of(50).fit_predict(table[:, :1])
    found = forest_of(50, categorical_features=[1]).fit_predict(table)
    assert np.mean(found < 0) < np.mean(plain < 0)


def test_oblique_splits_find_what_lies_beside_a_tilted_cloud():
    cloud = np.outer(X[:, 0], [1, 1]) + 0.05 * X[:, 1:3]
    rows = np.vstack([cloud, np.outer(X[:50, 3], [0.5, 0.5]) + np.array([0.25, -0.25])])
    upright, oblique = (
        roc_auc_score(np.arange(1050) < 1000, forest.fit(cloud).score_samples(rows))
        for forest in (forest_of(200), forest_of(200, feature_combinations=2))
    )
    assert oblique > upright + 0.03


def test_contamination_is_the_share_of_the_training_rows_that_are_anomalies():
    forest = forest_of(contamination=0.07)
    assert np.sum(forest.fit_predict(X) == -1) == 70
    assert_array_equal(forest.decision_function(X), forest.score_samples(X) - forest.offset_)


@pytest.mark.parametrize("light", [0, 1e-4])
def test_light_rows_are_seldom_drawn_and_do_not_set_the_offset(light):
    is_far = np.arange(1000) % 2 == 0
    table = X + 20 * is_far[:, None]
    forest = forest_of(50, max_samples=64, contamination=0.1)
    labels = forest.fit_predict(table, sample_weight=np.where(is_far, light, 1))
    assert is_far[np.concatenate(forest.estimators_samples_)].mean() <= 10 * light
    assert set(labels[is_far]) == {-1}
    assert np.mean(labels[~is_far] == -1) == pytest.approx(0.1, abs=0.01)


def test_warm_starts_slices_and_groups_of_trees_give_the_same_trees(monkeypatch):
    whole = forest_of(20, max_samples=20).fit(X)
    grown = forest_of(3, max_samples=20, warm_start=True).fit(X)
    assert_array_equal(whole[:3].score_samples(X), grown.score_samples(X))
    assert_same_trees(grown.set_params(n_estimators=20).fit(X).trees_, whole.trees_)
    monkeypatch.setattr(isolation, "GROUP_ROWS", 160)
    assert_same_trees(forest_of(20, max_samples=20).fit(X).trees_, whole.trees_)
    with pytest.warns(UserWarning, match="fits no new trees"):
        grown.fit(X)
    with pytest.raises(ValueError, match="same max_samples"):
        grown.set_params(n_estimators=21, max_samples=30).fit(X)


def test_a_warm_start_may_lack_levels_and_bring_new_ones():
    forest = forest_of(warm_start=True).fit(FRAME)
    forest.set_params(n_estimators=30).fit(FRAME.assign(town=np.resize(["Bath", "Ely"], 1000)))
    later = forest[8:]
    bath, ely, ayr = (
        later.score_samples(FRAME.assign(town=t)).mean() for t in ("Bath", "Ely", "Ayr")
    )
    assert min(bath, ely) > ayr + 0.03


@pytest.mark.parametrize("n_terms", [1, 2])
def test_a_saved_or_pickled_forest_scores_the_same(n_terms, tmp_path):
    forest = forest_of(contamination=0.1, feature_combinations=n_terms, max_features=3)
    forest.fit(FRAME, sample_weight=np.arange(1000) % 3).save(tmp_path / "model")
    rows = FRAME.replace("Cork", "Ely")
    for copy in gpuforest.load(tmp_path / "model"), pickle.loads(pickle.dumps(forest)):
        assert_array_equal(copy.decision_function(rows), forest.decision_function(rows))
        assert_array_equal(copy.estimators_features_, forest.estimators_features_)
        assert_array_equal(copy.estimators_samples_[1], forest.estimators_samples_[1])


@pytest.mark.parametrize("max_features", [1.0, 2])
def test_scikit_learn_and_shap_take_its_trees(max_features):
    shap = pytest.importorskip("shap")
    table = X.astype(np.float32)
    gpuforest.patch_sklearn()
    try:
        forest = ensemble.IsolationForest(n_estimators=5, max_features=max_features, device="cpu")
        explainer = shap.TreeExplainer(forest.fit(table))
        explained = explainer.shap_values(table[:20]).sum(axis=1) + explainer.expected_value
    finally:
        gpuforest.unpatch_sklearn()
    assert_allclose(explained, forest.path_lengths(table[:20]))
    exported = forest.to_sklearn()
    assert type(exported) is ensemble.IsolationForest is not IsolationForest
    assert_allclose(exported.decision_function(table), forest.decision_function(table), atol=1e-10)


@pytest.mark.parametrize(
    "bad",
    [
        {"contamination": 0.6},
        {"contamination": 0},
        {"contamination": "none"},
        {"max_samples": 1.5},
        {"max_samples": 0},
        {"max_features": 5},
        {"max_features": "sqrt"},
        {"feature_combinations": 0},
    ],
    ids=str,
)
def test_a_bad_parameter_is_named_and_the_fit_stays(bad):
    forest = forest_of(2).fit(X)
    before = forest.decision_function(X)
    with pytest.raises(ValueError, match=next(iter(bad))):
        forest.set_params(**bad).fit(X + 1)
    assert_array_equal(forest.decision_function(X), before)


def test_more_samples_than_rows_are_all_the_rows():
    with pytest.warns(UserWarning, match="max_samples will be set to n_samples"):
        assert forest_of(1, max_samples=2000).fit(X).max_samples_ == 1000


def test_every_parameter_of_scikit_learns_is_taken_with_its_default():
    theirs = ensemble.IsolationForest().get_params()
    theirs.pop("categorical_features", None)
    assert theirs.items() <= IsolationForest().get_params().items()


@estimator_checks.parametrize_with_checks(
    [forest_of(5)],
    expected_failed_checks=lambda _: dict.fromkeys(
        [f"check_sample_weight_equivalence_on_{kind}_data" for kind in ("dense", "sparse")],
        "a bag does not draw a weighted row as it draws a repeated one",
    ),
)
def test_scikit_learns_conventions_hold(estimator, check):
    check(estimator)
