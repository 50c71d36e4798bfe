"""Forests with several outputs, as their users see them."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal, assert_equal
from sklearn import ensemble
from sklearn.base import clone, is_classifier
from sklearn.metrics import f1_score, r2_score
from sklearn.utils.class_weight import compute_sample_weight

from gpuforest import AdaBoostClassifier, ModelFileError, from_sklearn, load, merge
from gpuforest._io.files.container import read_file, write_file
from gpuforest._model.leaves import leaf_table
from gpuforest._tables import device_of, to_host
from gpuforest.inspection import oob_importance
from gpuforest.sampling import SMOTE
from gpuforest.selection import OOBFeatureSelector, OOBSearch
from tests.files.models import round_trip
from tests.forest.common import (
    NORMAL,
    ONE_TREE,
    OUTPUT_KINDS,
    assert_same_trees,
    classifier,
    column,
    make_kind,
    regressor,
)

pytestmark = pytest.mark.filterwarnings("ignore:Some inputs do not have OOB scores")
each_kind = pytest.mark.parametrize("kind", OUTPUT_KINDS)
X = NORMAL[:200]
NUMBERS = np.c_[X[:, 0] + X[:, 1], 3 * X[:, 1] + 100]
LABELS = (X[:, :3] > [0, 0.5, -1]).astype(int)
CLASSES = np.c_[LABELS[:, 0], np.digitize(X[:, 1], [-1, 0, 1])]


def answers(forest, X):
    names = ["predict", "apply"] + ["predict_proba"] * is_classifier(forest)
    found = {name: getattr(forest, name)(X) for name in names}
    results = (name for name in dir(forest) if name.startswith("oob_") and name.endswith("_"))
    return found | {name: getattr(forest, name) for name in results if hasattr(forest, name)}


@pytest.mark.parametrize("kind", OUTPUT_KINDS[1::2])
def test_every_device_gives_the_same_results(runtime, kind):
    forest, X, Y, arguments = make_kind(kind)
    on_cpu = clone(forest.set_params(oob_score=True)).fit(X, Y, **arguments)
    on_gpu = forest.set_params(device="cuda").fit(X, Y, **arguments)

    assert_equal(answers(on_gpu, X), answers(on_cpu, X))
    assert_same_trees(on_gpu, on_cpu)
    for scoring in ("brier", "error") if is_classifier(forest) else (None,):
        found, expected = (
            oob_importance(f, X, Y, local=True, random_state=0, scoring=scoring)
            for f in (on_gpu, on_cpu)
        )
        assert_equal(vars(found), vars(expected))


def test_gpu_arrays_get_gpu_arrays(runtime):
    rows = runtime.upload(X)
    forest = classifier("cuda", 1).fit(rows, runtime.upload(CLASSES))
    found = [forest.predict(rows), *forest.predict_proba(rows)]

    assert set(map(device_of, found)) == {"cuda:0"}
    assert_equal(list(map(to_host, found)), [forest.predict(X), *forest.predict_proba(X)])


@each_kind
def test_warm_starts_stages_slices_merges_and_files_agree_with_one_fit(kind, tmp_path):
    forest, X, Y, arguments = make_kind(kind)
    forest.set_params(oob_score=True).fit(X, Y, **arguments)
    warm = forest[:1].set_params(warm_start=True, n_estimators=3).fit(X, Y, **arguments)

    for other in warm, round_trip(forest, tmp_path), pickle.loads(pickle.dumps(forest)):
        assert_same_trees(other, forest)
        assert_equal(answers(other, X), answers(forest, X))
    assert_equal(answers(merge([forest[:2], forest[2]]), X), answers(forest[:], X))
    assert_equal(list(forest.staged_predict(X))[1], forest[:2].predict(X))
    if is_classifier(forest):
        assert_equal(list(forest.staged_predict_proba(X))[1], forest[:2].predict_proba(X))


@pytest.mark.parametrize(
    ("make", "Y", "criterion"),
    [
        (regressor, NUMBERS, "squared_error"),
        (regressor, np.exp(X[:, :2]), "poisson"),
        (classifier, LABELS, "gini"),
        (classifier, CLASSES, "gini"),
        (classifier, CLASSES, "entropy"),
    ],
)
@pytest.mark.parametrize("limit", [{"max_depth": 2}, {"max_leaf_nodes": 4}])
def test_a_tree_is_scikit_learns(make, Y, criterion, limit):
    rows, Y, weights = X[:60].astype(np.float32), Y[:60], np.arange(60) % 7 + 1.0
    options = {**ONE_TREE, **limit, "criterion": criterion}
    ours = make(**options).fit(rows, Y, weights)
    theirs = getattr(ensemble, type(ours).__name__)(**options).fit(rows, Y, weights)

    assert_allclose(ours.predict(rows), theirs.predict(rows))
    assert_allclose(ours.feature_importances_, theirs.feature_importances_, atol=1e-3)
    assert_allclose(ours.trees_.gain.sum(), from_sklearn(theirs).trees_.gain.sum(), rtol=1e-3)
    if make is classifier:
        assert_equal((ours.classes_, ours.n_classes_), (theirs.classes_, theirs.n_classes_))
        assert_allclose(*(np.hstack(f.predict_proba(rows)) for f in (ours, theirs)))
        assert_allclose(*(np.sort(f[0].tree_.impurity) for f in (ours, theirs)), atol=1e-12)


@pytest.mark.parametrize(("make", "Y"), [(regressor, NUMBERS), (classifier, CLASSES)])
def test_exchange_keeps_every_answer(make, Y):
    forest = make(min_samples_leaf=3).fit(X, Y)
    exported = forest.to_sklearn()
    original = clone(exported).fit(X, Y)

    for ours, theirs in (forest, exported), (from_sklearn(original, "cpu"), original):
        assert ours.n_outputs_ == theirs.n_outputs_ == 2
        assert_equal(answers(ours, NORMAL), answers(theirs, NORMAL))


@pytest.mark.parametrize("Y", [NUMBERS[:, 0], NUMBERS], ids=["one", "two"])
def test_the_nodes_of_apply_and_of_paths_are_those_of_each_trees_tree(device, Y):
    forest = regressor(max_leaf_nodes=30).fit(X, Y).set_params(device=device)
    nodes, (paths, starts) = forest.apply(NORMAL), forest.decision_path(NORMAL)

    for number, tree in enumerate(forest.estimators_):
        assert_array_equal(tree.tree_.value[nodes[:, number]].squeeze(), tree.predict(NORMAL))
        own = paths[:, starts[number] : starts[number + 1]]
        assert (own != tree.tree_.decision_path(NORMAL.astype(np.float32))).nnz == 0


@pytest.mark.parametrize("voting", ["soft", "hard"])
@pytest.mark.parametrize("Y", [CLASSES[:, 1], CLASSES], ids=["one", "two"])
def test_the_table_of_leaves_holds_what_each_tree_predicts(Y, voting):
    forest = classifier(max_depth=3, voting=voting).fit(X, Y)
    trees, is_hard = forest.trees_, voting == "hard"
    leaves = forest._predict(X, "leaves") + trees.leaf_starts[:-1]

    for tree, own in zip(forest, leaves.T, strict=True):
        assert_array_equal(leaf_table(trees, is_hard)[own], tree._predict(X, "values"))
        assert_array_equal(leaf_table(trees, is_hard, own), tree._predict(X, "values"))


def test_a_thousand_labels_are_learnt():
    Y = X[:40] @ np.random.default_rng(0).normal(size=(5, 1000)) > 3
    forest = classifier(**ONE_TREE, class_weight="balanced").fit(X[:40], Y)

    assert_array_equal(forest.predict(X[:40]), Y, strict=True)
    assert forest.n_classes_ == (1 + Y.any(axis=0)).tolist()


@pytest.mark.parametrize("library", ["lists", "pandas", "polars", "pyarrow"])
def test_each_output_keeps_its_own_labels(library):
    columns = {"size": ["big", "small", "big"], "count": [2**60 + 1, 2**60, 7]}
    rows = list(map(list, zip(*columns.values(), strict=True)))
    Y = rows
    if library != "lists":
        module = pytest.importorskip(library)
        Y = (module.table if library == "pyarrow" else module.DataFrame)(columns)
    forest = classifier(**ONE_TREE).fit(X[:3], Y)

    assert forest.predict(X[:3]).tolist() == rows
    assert [labels.tolist() for labels in forest.classes_] == [
        ["big", "small"],
        [7, 2**60, 2**60 + 1],
    ]
    assert forest.score(X[[0, 1, 0]], Y) == 2 / 3


@pytest.mark.parametrize(
    "rows",
    [
        [[True, 5], [False, 6]],
        [["a", "longer"], ["b", "longest"]],
        [["a", 1], ["b", 2]],
        [[1, "a"], [2, "b"]],
    ],
    ids=str,
)
def test_an_export_predicts_labels_of_unlike_types(rows):
    Y = pd.DataFrame(rows) if rows[0][0] is True else rows
    exported = classifier(**ONE_TREE).fit(X[:2], Y).to_sklearn()

    assert exported.predict(X[:2]).tolist() == rows


def test_times_beside_other_labels_stay_times():
    Y = pd.DataFrame({"when": pd.to_datetime([5, 6], unit="ns"), "count": [1, 2]})
    when, count = classifier(**ONE_TREE).fit(X[:2], Y).predict(X[:1])[0]

    assert (type(when), when, count) == (np.datetime64, np.datetime64(5, "ns"), 1)


@pytest.mark.parametrize(
    "class_weight",
    [
        "balanced",
        [{0: 1, 1: 4}, {0: 0, 1: 1, 2: 2, 3: 8}],
        [{0: 1, 1: 4}, None],
        [None, "balanced"],
    ],
    ids=str,
)
def test_a_rows_class_weights_multiply(class_weight):
    weighted = classifier(class_weight=class_weight).fit(X, CLASSES)
    expected = classifier().fit(X, CLASSES, compute_sample_weight(class_weight, CLASSES))

    assert_allclose(*(np.hstack(f.predict_proba(NORMAL)) for f in (weighted, expected)))
    assert_array_equal(weighted.apply(X), expected.apply(X))


def test_weights_of_some_outputs_are_saved_and_used_to_retrain(tmp_path):
    rows, Y, class_weight = X[:50], LABELS[:50], [{0: 1, 1: 4}, None, "balanced"]
    forest = classifier(class_weight=class_weight, max_depth=2).fit(rows, Y, np.arange(50) > 0)
    forest.save(tmp_path / "forest")

    assert load(tmp_path / "forest").class_weight == class_weight
    assert oob_importance(forest, rows, Y, "retrain", random_state=0).importances_mean.any()


@pytest.mark.parametrize("bags", [{}, {"bootstrap": False, "max_samples": 0.5}], ids=str)
def test_several_outputs_cannot_be_balanced_in_each_bag(bags):
    with pytest.raises(ValueError, match='y has 2 outputs. Use class_weight="balanced"'):
        classifier(class_weight="balanced_subsample", **bags).fit(X, CLASSES)


def test_bags_of_every_row_are_balanced_as_the_table_is():
    by_bag, by_table = (
        classifier(class_weight=preset, bootstrap=False, max_depth=3).fit(X, CLASSES)
        for preset in ("balanced_subsample", "balanced")
    )
    assert_same_trees(by_bag, by_table)


@pytest.mark.parametrize(("make", "Y"), [(regressor, NUMBERS), (classifier, CLASSES)])
def test_out_of_bag_results_are_those_of_the_trees_that_left_a_row_out(device, make, Y):
    weights = 1.0 + np.arange(200) % 3
    forest = (
        make(device, 4, max_depth=4, oob_score=True).fit(X, Y, weights).set_params(device="cpu")
    )
    is_out = np.array([~np.isin(range(200), bag) for bag in forest.estimators_samples_])
    votes = np.array([tree._predict(X, "values") for tree in forest])
    scored = is_out.any(axis=0)
    means = (votes * is_out[..., None]).sum(axis=0)[scored] / is_out.sum(axis=0)[scored, None]

    def error(values, rows):
        if make is regressor:
            return np.average(np.square(values - Y[rows]).mean(axis=1), weights=weights[rows])
        predicted = np.c_[values[:, :2].argmax(axis=1), values[:, 2:].argmax(axis=1)]
        return np.average((predicted != Y[rows]).any(axis=1), weights=weights[rows])

    assert_allclose(forest.oob_error_curve_[-1], error(means, scored))
    assert_allclose(
        forest.oob_tree_errors_, [error(v[o], o) for v, o in zip(votes, is_out, strict=True)]
    )
    if make is regressor:
        found, score = (
            forest.oob_prediction_,
            r2_score(Y[scored], means, sample_weight=weights[scored]),
        )
    else:
        found, score = forest.oob_decision_function_, 1 - error(means, scored)
        means = np.stack([np.pad(means[:, :2], ((0, 0), (0, 2))), means[:, 2:]], axis=2)
        assert not hasattr(forest, "oob_confusion_")
    assert_allclose(found[scored], means)
    assert np.isnan(found[~scored]).all()
    assert_allclose(forest.oob_score_, score)
    assert "Rows scored" in forest.summary()


def test_a_metric_gets_every_output():
    def metric(y, predicted):
        return f1_score(y == 7, predicted == 7, average="micro")

    forest = classifier(n_estimators=20, oob_score=metric).fit(X, 7 * LABELS)

    assert forest.oob_score_ == metric(7 * LABELS, 7 * forest.oob_decision_function_.argmax(axis=1))


@pytest.mark.parametrize("method", ["permute", "retrain"])
@pytest.mark.parametrize(
    ("make", "y", "scoring"),
    [
        (regressor, X[:, 0], None),
        (classifier, CLASSES[:, 1], "brier"),
        (classifier, CLASSES[:, 1], "error"),
    ],
)
def test_importance_is_the_outputs_mean(make, y, scoring, method):
    """A constant output changes no tree, and halves every loss."""
    rows, y = X[:50].round(1), np.round(4 * y[:50])
    one, two = (
        oob_importance(
            make(max_depth=1).fit(rows, Y), rows, Y, method, random_state=0, scoring=scoring
        )
        for Y in (y, np.c_[y, 0 * y])
    )

    assert one.importances_mean.any()
    assert_allclose(2 * two.importances_mean, one.importances_mean, atol=1e-12)
    assert two.by_class is None


@pytest.mark.parametrize("scoring", [None, "f1_macro"])
def test_searches_and_selectors_take_several_outputs(scoring):
    forest = classifier(n_estimators=10, class_weight="balanced")
    search = OOBSearch(forest, {"max_depth": [1, 6]}, scoring=scoring).fit(X, LABELS)
    selector = OOBFeatureSelector(forest, 3, scoring=scoring).fit(X, LABELS)

    assert search.best_params_ == {"max_depth": 6}
    assert selector.get_support(indices=True).tolist() == [0, 1, 2]


def test_levels_are_ordered_by_every_output():
    """Two cuts of a good order tell both outputs, and those of a random one tell little."""
    level = np.arange(1200) % 40
    Y = np.random.default_rng(0).integers(2, size=(40, 2))[level]
    forest = regressor(n_estimators=10, max_depth=3, categorical_features=[0]).fit(column(level), Y)

    assert forest.score(column(level), Y) > 0.99


WITH_NAN = pd.DataFrame({"a": CLASSES[:, 0], "b": np.where(X[:, 0] > 2, np.nan, 1)})


@pytest.mark.parametrize(
    ("forest", "Y", "message"),
    [
        (regressor(), WITH_NAN, "contains NaN.* output 'b' of y"),
        (classifier(), WITH_NAN.to_numpy(), "contains NaN.* output 1 of y"),
        (regressor(), np.ma.masked_greater(NUMBERS, 50), "masked.* output 1 of y"),
        (classifier(), np.c_[CLASSES, X[:, 0]], "continuous.* output 2 of y"),
        (regressor(), np.vstack([abs(NUMBERS[1:]), abs(NUMBERS[1:]).sum(axis=0)]), "a total"),
        (regressor(), NUMBERS[1:], "200 and 199"),
        (regressor(), NUMBERS[:, :0], r"shape \(200, 0\)"),
        (regressor(), np.broadcast_to(0.0, (200, 65536)), "65,536 outputs, and the limit"),
        (regressor(criterion="poisson"), NUMBERS, "negative"),
        (regressor(criterion="absolute_error"), NUMBERS, "takes one output, but y has 2"),
        (regressor(monotonic_cst=[1, 0, 0, 0, 0]), NUMBERS, "multiple outputs"),
        (classifier(sampler=SMOTE()), CLASSES, "one output, but y has 2"),
        (classifier(class_weight={0: 2}), CLASSES, "a dict for each of y's 2 outputs"),
        (classifier(class_weight=[None, "even"]), CLASSES, "'balanced' or None for each of"),
        (AdaBoostClassifier(device="cpu"), CLASSES, "Boosting takes one output"),
    ],
)
def test_bad_outputs_are_refused(forest, Y, message):
    with pytest.raises(ValueError, match=message):
        forest.fit(X, Y)


def test_other_outputs_than_the_fitted_ones_are_refused():
    forest = classifier(warm_start=True).fit(X, CLASSES)

    with pytest.raises(ValueError, match="same outputs as the fitted trees, 2, but y has 3"):
        forest.set_params(n_estimators=4).fit(X, LABELS)
    with pytest.raises(ValueError, match="classes"):
        forest.fit(X, CLASSES[:, ::-1])
    with pytest.raises(ValueError, match="has 2 outputs, but y has 1"):
        forest.score(X, CLASSES[:, 0])
    with pytest.raises(ValueError, match="y is not what the forest was fitted on"):
        oob_importance(forest, X, np.c_[CLASSES[:, 0], CLASSES[::-1, 1]])
    with pytest.raises(ValueError, match="outputs"):
        merge([regressor().fit(X, NUMBERS), regressor().fit(X, NUMBERS[:, 0])])


@pytest.mark.parametrize(("make", "Y"), [(regressor, NUMBERS), (classifier, CLASSES)])
@pytest.mark.parametrize("n_outputs", [0, 3, None])
def test_a_file_with_the_wrong_number_of_outputs_is_refused(tmp_path, make, Y, n_outputs):
    make().fit(X, Y).save(path := tmp_path / "model.forest")
    header = read_file(path) | {"n_outputs": n_outputs}
    write_file(damaged := tmp_path / "damaged.forest", header)

    with pytest.raises(ModelFileError):
        load(damaged)
