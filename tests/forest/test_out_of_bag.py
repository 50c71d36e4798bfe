"""Out-of-bag results, against a slow recomputation and across devices."""

import pickle
import tracemalloc
from unittest import mock

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone, is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.metrics import balanced_accuracy_score, confusion_matrix, r2_score, roc_auc_score

from gpuforest import ExtraTreesClassifier
from gpuforest._backends import sparse
from gpuforest._backends.cpu.predict import predictor as cpu_prediction
from gpuforest._backends.cuda import predict as cuda_prediction
from gpuforest._fit import dataset
from gpuforest._oob import rows as _out_of_bag
from gpuforest._tables import to_device
from tests.forest.common import KINDS, LABELS, NORMAL, classifier, make_kind, regressor

pytestmark = pytest.mark.filterwarnings("ignore:Some inputs do not have OOB scores")

X, Y, TARGET = NORMAL[:200], LABELS[:200], NORMAL[:200, 0] + NORMAL[:200, 1]
SHARED = ["oob_score_", "oob_error_curve_", "oob_tree_errors_"]
OF_CLASSES = ["oob_decision_function_", "oob_class_error_curve_", "oob_confusion_"]


def results(forest):
    names = SHARED + (OF_CLASSES if is_classifier(forest) else ["oob_prediction_"])
    return {name: getattr(forest, name) for name in names}


def assert_same_results(first, second):
    for name, expected in results(second).items():
        assert_array_equal(getattr(first, name), expected, strict=True, err_msg=name)


def recompute(forest, X, y, sample_weight=None, groups=None):
    """The definitions, tree by tree, through the public interface."""
    weights = np.ones(len(y)) if sample_weight is None else sample_weight
    classes = getattr(forest, "classes_", None)
    units = np.arange(len(y)) if groups is None else groups

    def error(values, rows):
        if not rows.any():
            return np.nan
        losses = (values - y) ** 2 if classes is None else classes[values.argmax(axis=1)] != y
        return np.average(losses[rows], weights=weights[rows])

    found = {"oob_error_curve_": [], "oob_tree_errors_": [], "oob_class_error_curve_": []}
    sums, counts = 0, 0
    for tree, bag in zip(forest, forest.estimators_samples_, strict=True):
        is_out = ~np.isin(units, units[bag]) & (weights > 0)
        values = tree.predict(X) if classes is None else tree.predict_proba(X)
        sums, counts = sums + (values.T * is_out).T, counts + is_out
        means, scored = (sums.T / np.where(counts, counts, np.nan)).T, counts > 0
        found["oob_tree_errors_"].append(error(values, is_out))
        found["oob_error_curve_"].append(error(means, scored))
        if classes is not None:
            by_class = [error(means, scored & (y == label)) for label in classes]
            found["oob_class_error_curve_"].append(by_class)
    y, known, scored_weights = y[scored], means[scored], weights[scored]
    if classes is None:
        score = r2_score(y, known, sample_weight=scored_weights)
        return found | {"oob_prediction_": means, "oob_score_": score}
    predicted, scaled = classes[known.argmax(axis=1)], scored_weights / weights[weights > 0].mean()
    return found | {
        "oob_decision_function_": means,
        "oob_score_": np.average(predicted == y, weights=scaled),
        "oob_confusion_": confusion_matrix(y, predicted, labels=classes, sample_weight=scaled),
    }


def assert_as_recomputed(forest, X, y, rtol=1e-12, **arguments):
    expected = recompute(forest, X, y, **arguments)
    for name, found in results(forest).items():
        assert_allclose(found, expected[name], rtol=rtol, err_msg=name)


def make_scored(kind):
    forest, *data = make_kind(kind)
    forest.set_params(n_estimators=7, oob_score=True, min_samples_leaf=2)
    return forest.set_params(max_samples=0.7) if "extra" in kind else forest, *data


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_forest_gives_what_the_definitions_do(kind):
    forest, X, y, arguments = make_scored(kind)
    assert_as_recomputed(forest.fit(X, y, **arguments), X, y, **arguments)


@pytest.mark.parametrize(
    "kind",
    [
        "balanced multiclass hard",
        "weights multiclass groups",
        "categories regression weights pruned",
        "oblique multiclass subspace sparse",
        "half-bags regression",
    ],
)
def test_devices_batches_and_threads_change_no_bit(device, monkeypatch, kind):
    expected, X, y, arguments = make_scored(kind)
    forest = clone(expected.fit(X, y, **arguments)).set_params(warm_start=True)
    forest.set_params(oob_score=False).fit(X, y, **arguments)
    monkeypatch.setattr(_out_of_bag, "BAG_BYTES", 3 * len(y))
    monkeypatch.setattr(sparse, "CHUNK_CELLS", 5 * 170)
    monkeypatch.setattr(cuda_prediction, "CHUNK_BYTES", 12000)
    monkeypatch.setattr(cpu_prediction, "WALKERS", 70)
    monkeypatch.setattr(cpu_prediction, "WALKS_PER_THREAD", 1)

    with pytest.warns(UserWarning, match="fits no new trees"):
        forest.set_params(device=device, n_jobs=2, oob_score=True).fit(X, y, **arguments)

    assert_same_results(forest, expected)
    assert forest.summary() == expected.summary()


@pytest.mark.parametrize("route", ["uploaded", "streamed", "given"])
def test_a_fit_on_any_device_gives_the_same_bits(device, monkeypatch, route):
    monkeypatch.setattr(dataset, "TABLE_SHARE", 0.1 * (route == "uploaded"))
    rows = to_device(X, device) if route == "given" and device != "cpu" else X
    forest = classifier(device, max_depth=3, oob_score=True).fit(rows, Y)
    assert_same_results(forest, classifier(max_depth=3, oob_score=True).fit(X, Y))


def test_a_gpu_without_room_for_the_trees_leaves_the_work_to_the_cpu(emulator, monkeypatch):
    monkeypatch.setattr(cuda_prediction.Predictor, "__init__", mock.Mock(side_effect=MemoryError))
    with pytest.warns(RuntimeWarning, match="cuda:0 has no room for all the trees"):
        forest = classifier("cuda", max_depth=3, oob_score=True).fit(X, Y)
    assert_same_results(forest, classifier(max_depth=3, oob_score=True).fit(X, Y))


def test_a_rare_class_is_scored_although_it_is_heavy():
    y = NORMAL[:, 0] >= np.sort(NORMAL[:, 0])[-10]
    forest = classifier(n_estimators=100, class_weight="balanced", oob_score=True).fit(NORMAL, y)
    assert roc_auc_score(y, forest.oob_decision_function_[:, 1]) >= 0.95


def test_a_row_that_is_never_out_of_bag_is_nan_and_counts_in_no_score():
    with pytest.warns(UserWarning, match=r"\d+ of 1,000 rows are in every tree's bag") as caught:
        forest = regressor(oob_score=True).fit(NORMAL, 100 + NORMAL[:, 0])
    assert caught[0].filename == __file__
    assert np.isnan(forest.oob_prediction_).mean() == pytest.approx(0.25, abs=0.04)
    assert forest.oob_score_ > 0.99


@pytest.mark.parametrize("make", [classifier, regressor])
@pytest.mark.parametrize("oob_score", [True, r2_score])
def test_one_row_has_no_score(make, oob_score):
    forest = make(oob_score=oob_score).fit([[1]], [1])
    assert np.isnan([forest.oob_score_, *forest.oob_error_curve_, *forest.oob_tree_errors_]).all()
    assert "0 of 1" in forest.summary()


@pytest.mark.parametrize("scale", [2.0**-800, 2.0**400])
def test_the_scale_of_the_targets_does_not_change_the_score(scale):
    forest, expected = (regressor(oob_score=True).fit(X, TARGET * s) for s in (scale, 1))
    assert forest.oob_score_ == expected.oob_score_
    assert_array_equal(forest.oob_error_curve_, expected.oob_error_curve_ * scale * scale)


def test_errors_far_below_the_range_of_the_targets_are_still_resolved():
    y = 1e6 * Y + TARGET
    assert_as_recomputed(regressor(oob_score=True).fit(Y[:, None], y), Y[:, None], y, rtol=1e-9)


def test_constant_targets_are_explained():
    forest = regressor(oob_score=True).fit(X, np.full(len(X), 0.1))
    assert (forest.oob_score_, forest.oob_error_curve_[-1]) == (1, 0)


def test_a_callable_gets_the_labels_and_weights_of_the_scored_rows():
    y, weights = np.where(Y, "yes", "no"), np.arange(len(Y)) % 3
    forest = classifier(oob_score=balanced_accuracy_score).fit(X, y, weights)
    assert forest.oob_score_ == pytest.approx(1 - forest.oob_class_error_curve_[-1].mean())

    forest.set_params(oob_score=lambda truth, predicted: np.mean(predicted == "yes"))
    with pytest.warns(UserWarning, match="oob_score_ is not weighted"):
        forest.fit(X, y, weights)
    forest.fit(X, y)
    assert forest.oob_score_ == forest.oob_confusion_[:, 1].sum() / forest.oob_confusion_.sum()


def test_a_failing_callable_leaves_the_earlier_fit():
    forest = classifier(oob_score=True).fit(X, Y)
    with pytest.raises(ValueError, match="oob_score must return one number"):
        forest.set_params(oob_score=confusion_matrix, n_estimators=5).fit(X, Y)
    assert len(forest) == len(forest.oob_error_curve_) == 3


def test_a_warm_start_scores_all_its_trees():
    forest = classifier(warm_start=True).fit(X, Y)
    forest.set_params(n_estimators=6, oob_score=True).fit(X, Y)
    assert_same_results(forest, classifier(n_estimators=6, oob_score=True).fit(X, Y))

    forest.set_params(n_estimators=7, bootstrap=False).fit(X, Y)  # this tree leaves no row out
    forest.set_params(n_estimators=9, max_samples=0.3).fit(X, Y)
    assert_as_recomputed(forest, X, Y)
    assert not hasattr(forest.set_params(n_estimators=10, oob_score=False).fit(X, Y), "oob_score_")


@pytest.mark.parametrize("data", [(X[:99], Y[:99]), (X[::-1], Y), (X, ~Y), (X, Y, X[:, 2] > 0)])
def test_a_warm_start_on_other_data_cannot_be_scored(data):
    forest = classifier(warm_start=True, oob_score=True).fit(X, Y)
    with pytest.raises(ValueError, match="a warm start changed X, y or the rows"):
        forest.set_params(n_estimators=4).fit(*data)
    assert len(forest) == 3


def test_a_forest_without_results_says_why():
    with pytest.raises(ValueError, match=r"no out-of-bag rows.*bootstrap=True"):
        ExtraTreesClassifier(oob_score=True).fit(X, Y)
    with pytest.raises(NotFittedError):
        classifier(oob_score=True).summary()
    scored = classifier(oob_score=True).fit(X, Y)
    for forest in (classifier().fit(X, Y), scored[:2], scored.estimators_[0]):
        assert not any(hasattr(forest, name) for name in SHARED + OF_CLASSES)
        with pytest.raises(ValueError, match=r"no out-of-bag results.*oob_score=True"):
            forest.summary()
    assert_same_results(pickle.loads(pickle.dumps(scored)), scored)


def test_the_summary_shows_the_forest_and_its_errors():
    x = np.repeat([0, 0, 1], [20, 1, 20])[:, None]
    y = np.repeat(["low", "high"], [20, 21])
    summary = classifier(n_estimators=30, oob_score=True).fit(x, y).summary()
    assert repr(summary).splitlines() == [
        "                 Forest: RandomForestClassifier",
        "                  Trees: 30",
        "Columns tried per split: 1",
        " Rows scored out of bag: 41 of 41",
        "       Out-of-bag error: 2.44%",
        "",
        "Confusion matrix (rows are the truth):",
        "      high  low  class error",
        "high    20    1       0.0476",
        "low      0   20       0.0000",
    ]
    forest = regressor(oob_score=lambda *_: 0).fit(X, TARGET)
    explained = regressor(oob_score=True).fit(X, TARGET).oob_score_
    assert f"mean squared error: {forest.oob_error_curve_[-1]:.6g}\n" in forest.summary()
    assert forest.summary().endswith(f"Variance explained: {explained:.2%}")
    many = classifier(oob_score=True).fit(X, np.arange(len(X)) % 40)
    assert many.summary().endswith("40 classes, see oob_confusion_ and oob_class_error_curve_.")


def test_near_copies_flatter_the_error_unless_they_are_grouped():
    groups = np.arange(600) // 4
    rows, noise = NORMAL[groups] + NORMAL[400:] / 1000, LABELS[500 + groups]
    forest = classifier(n_estimators=30, oob_score=True)
    assert forest.fit(rows, noise).oob_score_ > 0.95
    assert forest.fit(rows, noise, groups=groups).oob_score_ == pytest.approx(0.5, abs=0.12)


def test_thousands_of_classes_need_no_matrix_of_their_pairs_until_it_is_read():
    n_classes = 2000
    rows = np.arange(2.0 * n_classes)[:, None]
    forest = classifier(oob_score=True, max_depth=2)
    tracemalloc.start()
    forest.fit(rows, np.arange(len(rows)) // 2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < forest.oob_decision_function_.nbytes + 8 * n_classes**2 // 2
    assert forest.oob_confusion_.shape == (n_classes, n_classes)
    assert forest.oob_confusion_.sum() == (forest.oob_decision_function_[:, 0] >= 0).sum()
