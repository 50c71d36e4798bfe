"""`estimators_[t]` is a forest of one tree, and passes for one of scikit-learn's trees."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import ensemble
from sklearn.base import clone, is_classifier
from sklearn.inspection import partial_dependence
from sklearn.tree import DecisionTreeClassifier, export_graphviz, export_text, plot_tree

from gpuforest import AdaBoostClassifier, RandomForestClassifier, load, merge
from tests.forest.common import ESTIMATORS, LABELS, NORMAL, classifier, regressor

X, Y = NORMAL[:200].astype(np.float32), LABELS[:200]
WORDS = np.where(Y, "yes", "no")


def test_a_stump_is_written_with_its_cut_and_its_labels(device):
    forest = classifier(device, bootstrap=False).fit([[0], [1], [3], [4]], list("aabb"))
    assert export_text(forest.estimators_[0], feature_names=["x"]).splitlines() == [
        "|--- x <= 2.00", "|   |--- class: a", "|--- x >  2.00", "|   |--- class: b",
    ]  # fmt: skip


@pytest.mark.parametrize("kind", [*ESTIMATORS, AdaBoostClassifier])
def test_each_tree_is_drawn_and_predicts_as_its_tree_attribute(kind):
    canvas = pytest.importorskip("matplotlib.backends.backend_agg").FigureCanvasAgg()
    model = kind(n_estimators=3, max_depth=2, random_state=0, device="cpu")
    model.fit(X, WORDS if is_classifier(model) else X[:, 0])
    for tree in (model[1], model.estimators_[-1], next(iter(model))):
        values = tree.tree_.predict(X)
        expected = model.classes_[values.argmax(axis=1)] if is_classifier(model) else values[:, 0]
        assert_array_equal(tree.predict(X), expected)
    boxes = plot_tree(tree, ax=canvas.figure.subplots(), filled=True)
    assert len(boxes) >= tree.tree_.node_count > 1
    assert export_graphviz(tree).count("->") == tree.tree_.node_count - 1


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_the_template_is_of_the_kind_that_scikit_learns_is(kind):
    forest, theirs = kind(1, device="cpu"), getattr(ensemble, kind.__name__)(1).fit(X, Y)
    assert not hasattr(forest, "estimator_")
    assert type(forest.fit(X, Y).estimator_) is type(theirs.estimator_)


def test_a_tree_is_saved_pickled_and_merged_as_a_forest(tmp_path):
    forest = classifier("cpu", 3).fit(X, WORDS)
    tree = forest.estimators_[2]
    text = export_text(tree)
    assert isinstance(tree, RandomForestClassifier)
    for other in (pickle.loads(pickle.dumps(tree)), copy.deepcopy(tree)):
        assert export_text(other) == text
    tree.save(tmp_path / "tree.forest")
    assert export_text(load(tmp_path / "tree.forest")[0]) == text
    merged = merge([forest[0], forest[1:2], tree])
    assert type(merged) is RandomForestClassifier
    assert_array_equal(merged.predict_proba(X), forest.predict_proba(X))


def test_only_a_single_tree_passes_for_one():
    forest = classifier("cpu", 3).fit(X, Y)
    tree = forest[0]
    assert tree.tree_.node_count == 2 * tree.get_n_leaves() - 1
    for other in (forest, forest[:2], clone(tree), tree.set_params(n_estimators=2).fit(X, Y)):
        assert not isinstance(other, DecisionTreeClassifier) and not hasattr(other, "tree_")
    assert_array_equal(tree[1].tree_.threshold, forest[1].tree_.threshold)


def test_the_tree_attribute_follows_the_voting():
    tree = classifier(max_depth=1).fit(X, Y)[0]
    assert tree.tree_ is tree.tree_ and tree.tree_.predict(X).max() < 1
    assert tree.set_params(voting="hard").tree_.predict(X).max() == 1


def test_partial_dependence_takes_a_regression_tree():
    tree = regressor(max_depth=1).fit(X, X[:, 0])[0]
    found, expected = (partial_dependence(tree, X, [0], method=m) for m in ("auto", "brute"))
    assert_allclose(found.average, expected.average)


@pytest.mark.parametrize(
    ("table", "options", "cause"),
    [(X, {"feature_combinations": 2}, "oblique"), (pd.DataFrame({"a": WORDS}), {}, "categories")],
)
def test_a_tree_that_scikit_learn_cannot_hold_says_why_and_still_predicts(table, options, cause):
    tree = classifier(bootstrap=False, **options).fit(table, WORDS).estimators_[0]
    assert_array_equal(tree.predict(table), WORDS)
    assert not hasattr(tree, "tree_")
    with pytest.raises(ValueError, match=f"no tree_.*{cause}"):
        export_text(tree)


def test_changing_the_list_of_trees_names_the_ways_to_do_it():
    forest = classifier().fit(X, Y)

    assert len(forest.estimators_ + forest.estimators_[:1]) == 4
    with pytest.raises(AttributeError, match=r"gpuforest\.merge"):
        forest.estimators_ += forest.estimators_
    assert len(forest) == 3
