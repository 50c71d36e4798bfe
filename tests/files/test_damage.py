"""A file that is cut, corrupted, foreign or newer is a clear error."""

import copy
import itertools
import json
import os
import pickle
import tracemalloc
import warnings
import zlib
from functools import cache, reduce
from operator import getitem

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from gpuforest import AdaBoostClassifier, ModelFileError, load
from gpuforest._io.files import links
from gpuforest._io.files.container import CHECKSUM, MAGIC, OPENING, read_file, write_file
from gpuforest.inspection import oob_importance
from gpuforest.sampling import RandomUnderSampler
from tests.files.models import every_column, outputs
from tests.forest.common import classifier, regressor

FRAME, TARGET = every_column(40)
CLASSES = np.array(["low", "middle", "high"])[np.digitize(TARGET, [8, 9.5])]
NAMES = ["classifier", "regressor", "boosting"]


def y_of(name):
    return TARGET if name == "regressor" else CLASSES


@cache
def fitted(name):
    if name == "boosting":
        return AdaBoostClassifier(n_estimators=3, random_state=0, device="cpu").fit(FRAME, CLASSES)
    options = {"oob_score": True, "max_depth": 3, "min_samples_leaf": 2}
    if name == "regressor":
        forest = regressor(feature_combinations=2, max_features=3, **options)
    else:
        forest = classifier(sampler=RandomUnderSampler(), **options)
    with warnings.catch_warnings(action="ignore"):  # some rows are in every bag
        return forest.fit(FRAME, y_of(name), np.arange(40) % 9, np.arange(40) // 2)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("files") / "model.forest"


def saved(name, path):
    fitted(name).save(path)
    return path.read_bytes()


def header_of(name, path):
    fitted(name).save(path)
    return read_file(path)


def sealed(content):
    return content + CHECKSUM.pack(zlib.crc32(content))


def assert_refused(path, content, message):
    path.write_bytes(content)
    with pytest.raises(ModelFileError, match=rf"Cannot load '.*model.forest': .*{message}"):
        load(path)


def test_every_cut_and_any_addition_is_noticed(path):
    content = saved("boosting", path)
    for size in [*range(40), *range(40, len(content), 23), len(content) - 1]:
        assert_refused(path, content[:size], "damaged: it has")
    assert_refused(path, content + b"\0", "should have")


@pytest.mark.parametrize("name", NAMES)
def test_a_changed_byte_is_noticed(name, path):
    content, random = saved(name, path), np.random.default_rng(0)
    for place in [*range(OPENING.size), *random.integers(len(content), size=300), -1]:
        changed = bytearray(content)
        changed[place] ^= random.integers(1, 256)
        assert_refused(path, changed, "")


def test_foreign_and_newer_files_are_named_as_such(path):
    content = saved("boosting", path)
    assert_refused(path, b"x,y\n1,2\n" * 9, "not a model that gpuforest's save wrote")
    assert_refused(path, pickle.dumps(fitted("boosting")), "looks like a pickle")
    assert_refused(path, sealed(MAGIC + b"\3" + content[13:-4]), "format 3.*Upgrade gpuforest")
    with pytest.raises(FileNotFoundError):
        load(path.with_name("absent"))


def test_unknown_classes_and_parameters_are_newer_and_absent_parameters_older(path):
    header = header_of("boosting", path)
    for name, entries, message in [
        ("Later", {}, "class 'Later'"),
        ("AdaBoostClassifier", {"later": 1}, "parameter 'later'"),
    ]:
        write_file(path, header | {"estimator": {"class": name, "parameters": entries}})
        with pytest.raises(ModelFileError, match=f"{message}.*Upgrade gpuforest"):
            load(path)
    write_file(path, header | {"estimator": {"class": "AdaBoostClassifier", "parameters": {}}})
    assert load(path).get_params() == AdaBoostClassifier().get_params()


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_or_folder_is_not_waited_for(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for other in (tmp_path / "pipe", tmp_path):
        with pytest.raises(ModelFileError, match="not a regular file"):
            load(other)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (json.dumps({"dtype": "<f8", "shape": [10**11], "offset": 0}), "larger than the rest"),
        (json.dumps({"dtype": "<U99999999", "shape": [1], "offset": 0}), "larger than the rest"),
        (json.dumps({"dtype": "<f8", "shape": [0, 10**30], "offset": 0}), "unreadable"),
        (json.dumps({"dtype": "<f8", "shape": [-1, -1], "offset": 0}), "bad shape"),
        (json.dumps({"dtype": "|O", "shape": [1], "offset": 0}), "unknown dtype"),
        (json.dumps({"dtype": "<f8", "shape": [1], "offset": 8}), "out of place"),
        ("[" * 200_000, "unreadable"),
        ("{}", "do not fill it"),
    ],
    ids=range(8),
)
def test_a_header_cannot_claim_more_than_the_file_has(text, message, path):
    opening = OPENING.pack(MAGIC, 1, len(text), 8)
    assert_refused(path, sealed(opening + text.encode() + bytes(8)), message)


@pytest.mark.parametrize(
    ("name", "place", "value"),
    [
        ("classifier", "trees.n_splits", 2**30),
        ("classifier", "trees.root", 99),
        ("classifier", "trees.children", 0),
        ("classifier", "trees.feature", 14),
        ("classifier", "trees.feature", -1),
        ("classifier", "trees.threshold", np.nan),
        ("classifier", "trees.leaf_class", 3),
        ("classifier", "trees.leaf_class", -2),
        ("classifier", "trees.shares", -1),
        ("classifier", "trees.level_ranks", 5),
        ("classifier", "classes.labels", "z"),
        ("classifier", "bags.fits.0.weights", np.inf),
        ("classifier", "bags.fits.0.digests", None),
        ("classifier", "bags.fits.0.n_trees", 10**12),
        ("classifier", "bags.fits.0.draws.count", 10**6),
        ("classifier", "bags.fits.0.draws.groups", 40),
        ("classifier", "bags.fits.0.draws.drops", 2**15 + 1),
        ("classifier", "bags.fits.0.draws.row_drops", 2**15 + 1),
        ("classifier", "bags.fits.0.balance.labels", 3),
        ("classifier", "bags.fits.0.balance.rates", 0),
        ("regressor", "trees.term_features", 14),
        ("regressor", "trees.n_terms", 33),
        ("regressor", "trees.leaf_mean", np.nan),
        ("regressor", "columns.count", 2**40),
        ("regressor", "columns.encodings.0.column", 14),
        ("regressor", "columns.encodings.0.levels", ["a", "a"]),
        ("regressor", "columns.encodings.0.levels", [{"decimal": "sNaN"}]),
        ("boosting", "rounds.weights", -1),
    ],
)
def test_bad_contents_under_a_good_checksum_are_named(name, place, value, path):
    header = header_of(name, path)
    *outer, last = [int(key) if key.isdigit() else key for key in place.split(".")]
    owner = reduce(getitem, outer, header)
    if isinstance(owner[last], np.ndarray) and value is not None:
        owner[last] = owner[last].astype(np.result_type(owner[last], np.min_scalar_type(value)))
        owner[last].flat[0] = value
    else:
        owner[last] = value
    write_file(path, header)
    expected = "children" if last in ("root", "n_splits") else last
    with pytest.raises(ModelFileError, match=rf"damaged: header\..*({expected}|{last})"):
        load(path)


def test_what_devices_or_numpy_would_misread_is_refused(path):
    header = header_of("classifier", path)
    header["bags"]["fits"][0]["draws"] |= {"drops": np.full(20, 2**15, "u2")}
    write_file(path, header)
    assert_refused(path, path.read_bytes(), "drops spare no row")
    header["classes"]["labels"] = np.arange(3).view("M8")
    write_file(path, header)
    assert_refused(path, path.read_bytes(), "labels are malformed")


def test_a_high_tree_number_costs_a_warm_start_no_memory(path):
    header = header_of("regressor", path)
    header["bags"]["numbers"] = np.arange(3) + 3 * 10**7
    write_file(path, header)
    forest = load(path).set_params(warm_start=True, n_estimators=4, oob_score=False)
    tracemalloc.start()
    forest.fit(FRAME, TARGET)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(forest) == 4
    assert peak < 10**8  # the keys before its own would take 240 MB


def places_in(entry, outer=()):
    if isinstance(entry, dict | list):
        for key in entry if isinstance(entry, dict) else range(len(entry)):
            yield (*outer, key)
            if key != "parameters":  # as after `set_params`, their users check them
                yield from places_in(entry[key], (*outer, key))


NUMBERS = st.sampled_from([0, 1, 2, 3, -1, -2, 13, 14, 40, 255, 2**16, 2**31 - 1, -(2**31)])
JUNK = NUMBERS | st.sampled_from([
    None, True, "", "text", 0.5, 2**64, 10**400, [], [[]], ["a"], [1, 0], {}, {"float": "nan"},
    {"decimal": "sNaN"}, {"decimal": "1e999999999"}, {"tuple": 3}, {"datetime64": [1, "0s"]},
    {"interval": []}, np.zeros(0), np.zeros((3, 0), "u1"), np.array(["a"]),
])  # fmt: skip


def spoil(data, entry):
    if not (isinstance(entry, np.ndarray) and entry.dtype.kind in "iuf" and entry.size):
        return copy.deepcopy(data.draw(JUNK))
    way = data.draw(st.sampled_from(["cell", "cell", "swap", "shorter", "longer", "dtype", "junk"]))
    cells = st.integers(0, entry.size - 1)
    if way == "cell":
        is_float = entry.dtype.kind == "f"
        value = data.draw(st.floats() if is_float else NUMBERS)
        entry = entry.astype("f8" if is_float else "i4")
        entry.flat[data.draw(cells)] = value
    elif way == "swap":
        pair = [data.draw(cells), data.draw(cells)]
        entry.flat[pair] = entry.flat[pair[::-1]]
    elif way == "dtype":
        return np.ones_like(entry, data.draw(st.sampled_from(["?", "i8", "u8", "f8", "m8[s]"])))
    elif way == "junk":
        return copy.deepcopy(data.draw(JUNK))
    return {"shorter": entry[1:], "longer": np.concatenate([entry, entry])}.get(way, entry)


@pytest.mark.parametrize("name", NAMES)
@settings(max_examples=80)
@given(data=st.data())
def test_any_spoilt_field_is_the_error_or_a_model_that_works(name, path, data):
    """A good checksum over another threshold is simply another model, so it may load."""
    header = header_of(name, path)
    section = data.draw(st.sampled_from(["trees", "trees", "bags", "columns", *header]))
    places = [place for place in places_in(header) if place[0] == section]
    *outer, last = data.draw(st.sampled_from(places or [("trees",)]))
    owner = reduce(getitem, outer, header)
    if data.draw(st.integers(0, 9)) == 9:
        del owner[last]
    else:
        owner[last] = spoil(data, owner[last])
    write_file(path, header)

    tracemalloc.start()
    try:
        model = load(path)
    except ModelFileError:
        return
    finally:
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 2**21
    with warnings.catch_warnings(action="ignore"):  # huge leaves may overflow
        try:
            leaves = outputs(model, FRAME)["apply"]
            if name != "boosting":
                oob_importance(model, FRAME, y_of(name))
        except ValueError as error:  # the file now describes other data
            assert any(words in str(error) for words in ("X ", "y ", "feature names", "out-of-bag"))
        else:
            assert (leaves <= 2 * np.diff(model.trees_.split_starts)).all()


def test_a_kernel_walks_loaded_trees(device, path):
    fitted("classifier").save(path)
    found = load(path).set_params(device=device).predict_proba(FRAME)
    assert_array_equal(found, fitted("classifier").predict_proba(FRAME))


def is_tree(link, children, first, stop):
    """Whether `link` is the top of exactly the splits from `first` to `stop`."""
    if first == stop:
        return link == ~first
    return (
        first <= link < stop
        and is_tree(children[link][0], children, first, link)
        and is_tree(children[link][1], children, link + 1, stop)
    )


def test_of_all_links_that_point_the_right_way_only_trees_pass():
    choices = [[~j, *range(j)] for j in range(4)], [[~(j + 1), *range(j + 1, 4)] for j in range(4)]
    n_trees = 0
    for left, right in itertools.product(*(itertools.product(*side) for side in choices)):
        children = np.int32([left, right]).T
        for root in range(4):
            found = links.are_numbered_trees(np.array([0, 4]), np.int32([root]), children)
            assert found == is_tree(root, children, 0, 4)
            n_trees += found
    assert n_trees == 14


@pytest.mark.parametrize("run_splits", [1, 12, 1000])
def test_any_other_link_is_noticed_in_any_tree(run_splits, monkeypatch):
    monkeypatch.setattr(links, "RUN_SPLITS", run_splits)
    trees = fitted("regressor").trees_
    starts, root = np.insert(trees.split_starts, 0, 0), np.insert(trees.root, 0, ~0)  # a lone leaf
    children = trees.children
    assert links.are_numbered_trees(starts, root, children)
    for array in (root, children):
        for cell, value in itertools.product(range(array.size), [*range(-9, 16), -(2**31)]):
            right, array.flat[cell] = array.flat[cell], value
            found = links.are_numbered_trees(starts, root, children)
            array.flat[cell] = right
            assert found == (value == right)


def test_a_chain_of_a_million_splits_is_checked_without_a_step_per_level():
    splits = np.arange(10**6, dtype=np.int32)
    children, starts = np.stack([~splits, splits + 1], axis=1), np.array([0, 10**6])
    children[-1, 1] = ~(10**6)
    assert links.are_numbered_trees(starts, np.int32([0]), children)
    children[-1, 0] = 0
    assert not links.are_numbered_trees(starts, np.int32([0]), children)
