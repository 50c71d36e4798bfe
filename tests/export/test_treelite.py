"""The table that `encode` gives, and the lists of levels in a Treelite model."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from gpuforest._backends import get_backend
from gpuforest._tables import device_of, to_host
from tests.export.runtimes import assert_same_in_treelite
from tests.forest.common import LABELS, NORMAL, ONE_TREE, classifier, regressor


def test_encode_gives_numbers_for_levels_and_times():
    X = pd.DataFrame({"town": ["Oslo", "Lima"], "day": ["1970-01-02", "1970-01-04"], "x": [1, 2]})
    forest = classifier(n_estimators=2).fit(X, [0, 1])
    rows = [
        {"x": "7", "town": "OSLO", "day": "1970-01-03T12:00"},
        {"town": "Lima", "day": None},
        {"town": "Rome", "x": 0.5},
    ]
    expected = [[1, 2.5, 7], [0, np.nan, np.nan], [np.nan, np.nan, 0.5]]
    assert_array_equal(forest.encode(rows), np.array(expected), strict=True)


@pytest.mark.parametrize("form", [np.asarray, np.asfortranarray, np.float32, sparse.csr_matrix])
def test_encode_gives_a_new_float64_array_by_rows(form):
    given = NORMAL.astype(np.float32).astype(np.float64)
    rows = classifier(n_estimators=1).fit(NORMAL, LABELS).encode(form(given))
    assert_array_equal(rows, given, strict=True)
    assert rows.flags.c_contiguous
    assert not np.shares_memory(rows, given)


def test_encode_gives_a_gpu_array_for_one(runtime):
    forest = classifier(n_estimators=1).fit(NORMAL, LABELS)
    rows = forest.encode(get_backend(runtime.name).asarray(NORMAL))
    assert device_of(rows) == runtime.name
    assert_array_equal(to_host(rows), NORMAL)


def test_encode_refuses_what_predict_does():
    X = pd.DataFrame(NORMAL, columns=list("abcde"))
    forest = classifier(n_estimators=1).fit(X, LABELS)
    with pytest.raises(ValueError, match="infinity in column 'd'"):
        forest.encode(X.assign(d=-np.inf))
    with pytest.raises(ValueError, match="same order"):
        forest.encode(X[list("edcba")])


def listed_levels(model):
    trees = json.loads(model.to_treelite().dump_as_json())["trees"]
    nodes = (node for tree in trees for node in tree["nodes"])
    return [node["category_list"] for node in nodes if "category_list" in node]


def test_a_split_lists_only_the_shorter_side_of_the_levels_that_reach_it():
    k = np.repeat(np.arange(1024), 4)
    tree = regressor(categorical_features=[0], **ONE_TREE).fit(k[:, None], k * 389 % 1024)
    lists = listed_levels(tree)
    assert len(lists) == 1023
    assert sum(map(len, lists)) <= 512 * 10
    assert all(levels == sorted(levels) for levels in lists)
    assert_same_in_treelite(tree, k[:, None])


def test_a_split_of_levels_from_missing_values_has_no_empty_list():
    X = pd.DataFrame({"town": ["Oslo", "Lima", None] * 9})
    tree = classifier(**ONE_TREE).fit(X, X["town"].isna())
    assert (tree.get_depth(), listed_levels(tree)) == (1, [])
    assert_same_in_treelite(tree, X)


def test_too_many_listed_levels_are_refused(monkeypatch):
    X = pd.DataFrame({"x": NORMAL[:, 0], "shop": pd.Categorical(np.arange(1000) % 90)})
    forest = classifier(n_estimators=3).fit(X, LABELS)
    monkeypatch.setattr("gpuforest._io.export.treelite.MAX_LISTED", 100)
    with pytest.raises(ValueError, match="limit of 100 in all. Use to_onnx.*column 'shop'"):
        forest.to_treelite()


def test_many_classes_take_no_room_in_pure_leaves():
    forest = classifier(n_estimators=2).fit(NORMAL, np.arange(1000) // 2)
    assert len(forest.to_treelite().serialize_bytes()) < 4 * forest.trees_.nbytes
    assert_same_in_treelite(forest, NORMAL[:50])
