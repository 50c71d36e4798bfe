"""A loaded model is the saved one."""

import datetime as dt
import enum
import errno
import os
import pickle
import subprocess
import sys
from decimal import Decimal
from uuid import UUID

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn import ensemble
from sklearn.exceptions import NotFittedError
from sklearn.metrics import f1_score

import gpuforest
from gpuforest import AdaBoostClassifier, from_sklearn, load, merge, sampling
from gpuforest.inspection import oob_importance
from tests.files.models import assert_same_model, assert_same_parameters, every_column, round_trip
from tests.forest.common import (
    KINDS,
    LABELS,
    NORMAL,
    ONE_TREE,
    classifier,
    column,
    make_kind,
    regressor,
)

pytestmark = pytest.mark.filterwarnings("ignore:Some inputs do not have OOB scores")
X, Y = NORMAL[:120], LABELS[:120]
RARE = X[:, 0] > 0.8


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_forest_comes_back(kind, tmp_path):
    forest, X, y, arguments = make_kind(kind)
    has_bags = "extra" not in kind
    forest.set_params(oob_score=has_bags).fit(X, y, **arguments)
    loaded = round_trip(forest, tmp_path)
    assert_same_model(loaded, forest, X)
    assert_same_parameters(loaded, forest)
    if has_bags:
        found, expected = (oob_importance(f, X, y, random_state=0) for f in (loaded, forest))
        assert_array_equal(found.importances_mean, expected.importances_mean)
    for model in (loaded, forest):
        model.set_params(warm_start=True, n_estimators=4).fit(X, y, **arguments)
    assert_same_model(loaded, forest, X)


@pytest.mark.parametrize("terms", [1, 3])
def test_each_kind_of_column_comes_back(terms, tmp_path):
    frame, y = every_column(200)
    forest = regressor(feature_combinations=terms, max_features=3).fit(frame[:150], y[:150])
    assert np.count_nonzero(forest.feature_importances_) >= 13
    loaded = round_trip(forest, tmp_path)
    assert_same_model(loaded, forest, frame)
    assert loaded._fitted.schema.encodings == forest._fitted.schema.encodings


@pytest.mark.parametrize(
    "values",
    [
        2**62 + np.arange(40),
        np.uint64(2**64 - 50) + np.arange(40, dtype=np.uint64),
        1 + np.arange(40, dtype=np.longdouble) * np.finfo(np.longdouble).eps,
        np.array([10**30 + i for i in range(40)]),
        np.array([bytes([200 + i]) for i in range(40)]),
        np.arange(40) * 5e-324,
    ],
    ids=lambda values: str(values.dtype),
)
@pytest.mark.parametrize("categorical", [None, [0]])
def test_values_that_floats_or_json_would_round_stay_apart(values, categorical, tmp_path):
    forest = classifier(categorical_features=categorical, **ONE_TREE)
    forest.fit(column(values), np.arange(40) % 2)
    assert_array_equal(round_trip(forest, tmp_path).predict(column(values)), np.arange(40) % 2)


def objects(*values):
    return np.fromiter(values, object)


@pytest.mark.parametrize(
    "labels",
    [
        np.array([False, True]),
        np.int8([-128, 127]),
        np.uint64([2**64 - 2, 2**64 - 1]),
        np.float16([1, 2]),
        np.longdouble([1, 2]),
        np.array([" z", "é\n"], "U9"),
        np.array([b"\xff", b"a"]),
        np.array(["a", "b"], "T"),
        np.array([1, 2], "M8[ns]"),
        np.array([1, 2], "m8[15m]"),
        objects("a", "\udc80"),
        objects(10**30, 10**30 + 1),
        objects(b"a", b"\xff"),
        objects(Decimal("0.10"), Decimal("0.2")),
        objects((1, "a"), (1, "b")),
        objects(UUID(int=1), UUID(int=2)),
        objects(dt.date(2020, 1, 1), dt.date(2021, 1, 1)),
        objects(dt.time(1), dt.time(2)),
        objects(dt.timedelta(1), dt.timedelta(1, 0, 1)),
        objects(np.datetime64("2020"), np.datetime64("2021")),
        objects(*pd.date_range("2020", periods=2, tz="UTC")),
        objects(*pd.interval_range(0.5, 2.5)),
    ],
    ids=lambda labels: f"{labels.dtype}-{type(labels[0]).__name__}",
)
def test_labels_keep_their_values_and_dtype(labels, tmp_path):
    forest = classifier(class_weight={labels[0]: 2, labels[1]: 1}).fit(X, labels[Y.astype(int)])
    loaded = round_trip(forest, tmp_path)
    assert_same_model(loaded, forest, X)
    assert loaded.class_weight == forest.class_weight


@pytest.mark.parametrize("name", [name for name in sampling.__all__ if name[0].isupper()])
def test_a_sampler_comes_back_as_a_parameter(name, tmp_path):
    sampler = getattr(sampling, name)(target_share=0.4, random_state=3)
    forest = classifier(sampler=sampler, oob_score=True).fit(X, RARE)
    loaded = round_trip(forest, tmp_path)
    assert_same_model(loaded, forest, X)
    assert_same_parameters(loaded, forest)
    assert_same_model(loaded.fit(X, RARE), forest, X)


@pytest.mark.parametrize("options", [{}, {"resample": True}, {"max_depth": None}])
def test_boosting_comes_back(options, tmp_path):
    frame, y = every_column()
    model = AdaBoostClassifier(n_estimators=6, random_state=0, device="cpu", **options).fit(
        frame, y // 2
    )
    for part in (model, model[-1:]):
        loaded = round_trip(part, tmp_path)
        assert_same_model(loaded, part, frame)
        assert_same_parameters(loaded, part)


def test_trees_without_splits_and_without_a_depth_limit_come_back(tmp_path):
    rows = column(np.arange(200))
    for y in (np.zeros(200), np.arange(200) % 2):
        for forest in (classifier(**ONE_TREE), regressor(feature_combinations=2)):
            forest.fit(rows, y)
            assert_same_model(round_trip(forest, tmp_path), forest, rows)


def test_slices_of_a_warm_start_on_other_rows_come_back(tmp_path):
    forest = classifier(warm_start=True).fit(X, Y, np.arange(120))
    forest.set_params(n_estimators=5).fit(X[:50], Y[:50], np.arange(50))
    for part in (forest, forest[:2], forest[::-1], forest[4]):
        assert_same_model(round_trip(part, tmp_path), part, X)


def test_imported_and_merged_forests_come_back(tmp_path):
    parts = [
        from_sklearn(
            ensemble.RandomForestRegressor(2, criterion="absolute_error").fit(X[:n], Y[:n]), "cpu"
        )
        for n in (30, 120)
    ]
    for forest in (parts[0], merge([*parts, regressor().fit(X, Y, np.arange(120))])):
        assert_same_model(round_trip(forest, tmp_path), forest, X)


def test_a_file_predicts_the_same_on_every_device(device, tmp_path):
    forest = classifier(device).fit(X, Y)
    expected = forest.predict_proba(X)
    loaded = round_trip(forest, tmp_path)
    assert (loaded.device, loaded.device_) == (device, forest.device_)
    assert_array_equal(loaded.predict_proba(X), expected)
    assert_array_equal(loaded.set_params(device="cpu").predict_proba(X), expected)


def test_a_model_saved_for_a_missing_gpu_predicts_on_the_cpu(tmp_path):
    forest = classifier().fit(X, Y)
    expected = forest.predict_proba(X)
    loaded = round_trip(forest.set_params(device="cuda:99"), tmp_path)
    with pytest.warns(RuntimeWarning, match="was saved with device='cuda:99'"):
        assert_array_equal(loaded.predict_proba(X), expected)


def test_a_loaded_model_pickles_and_saves_the_same_bytes(tmp_path):
    frame, y = every_column()
    loaded = round_trip(regressor(oob_score=True).fit(frame, y), tmp_path)
    pickle.loads(pickle.dumps(loaded)).save(str(tmp_path / "again"))
    assert (tmp_path / "again").read_bytes() == (tmp_path / "model.forest").read_bytes()


def test_parameters_in_numpy_and_pandas_forms_become_plain(tmp_path):
    frame, y = every_column()
    chosen = frame.columns[1:4]
    forest = regressor(max_depth=np.int8(3), categorical_features=chosen).fit(frame, y)
    loaded = round_trip(forest, tmp_path)
    assert (loaded.max_depth, loaded.categorical_features) == (3, list(chosen))


def test_functions_and_generators_are_replaced_with_one_warning(tmp_path):
    sampler = sampling.RandomUnderSampler(sampling_strategy=lambda y: {False: 40})
    forest = classifier(oob_score=f1_score, sampler=sampler)
    forest.set_params(random_state=np.random.default_rng(0)).fit(X, RARE)
    with pytest.warns(UserWarning, match="oob_score=True, random_state=None, sampler__") as caught:
        loaded = round_trip(forest, tmp_path)
    assert len(caught) == 1
    assert caught[0].filename.endswith("models.py")
    assert loaded.sampler.sampling_strategy == "auto"
    assert_same_model(loaded, forest, X)


class Size(enum.Enum):
    SMALL, LARGE = 1, 2

    def __lt__(self, other):
        return self.value < other.value


class Subclass(gpuforest.RandomForestClassifier):
    pass


def test_what_cannot_be_saved_is_refused_and_leaves_no_file(tmp_path):
    with pytest.raises(NotFittedError):
        classifier().save(tmp_path / "model")
    with pytest.raises(TypeError, match=r"labels in classes_.*of type Size"):
        classifier().fit(X, objects(*Size)[Y.astype(int)]).save(tmp_path / "model")
    with pytest.raises(TypeError, match="Subclass is a subclass"):
        Subclass(1, device="cpu").fit(X, Y).save(tmp_path / "model")
    edited = classifier().fit(X, Y)
    edited.classes_ = np.array(["no", "maybe"])
    with pytest.raises(ValueError, match=r"would not load.*labels are not in order"):
        edited.save(tmp_path / "model")
    with pytest.raises(FileNotFoundError, match="nowhere/model'"):
        classifier().fit(X, Y).save(tmp_path / "nowhere" / "model")
    with pytest.raises(ValueError, match="not a regular file"):
        classifier().fit(X, Y).save(tmp_path)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("fault", [OSError(errno.ENOSPC, "No space left"), KeyboardInterrupt()])
def test_a_save_that_fails_at_the_last_moment_leaves_the_old_file(fault, tmp_path, monkeypatch):
    def fail(descriptor):
        raise fault

    old = round_trip(classifier().fit(X, Y), tmp_path)
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(type(fault)):
        regressor().fit(X, Y).save(tmp_path / "model.forest")
    assert_same_model(load(tmp_path / "model.forest"), old, X)
    assert os.listdir(tmp_path) == ["model.forest"]


def test_a_disk_that_fills_in_mid_write_leaves_the_old_file(tmp_path):
    pytest.importorskip("resource")
    old = round_trip(classifier().fit(X, Y), tmp_path)
    regressor().fit(NORMAL, NORMAL[:, 0]).save(tmp_path / "large")
    script = """if True:
        import resource, gpuforest
        large = gpuforest.load("large")
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))
        large.save("model.forest")
    """
    run = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True)
    assert run.stderr.endswith(b"File too large: 'model.forest'\n")
    assert_same_model(load(tmp_path / "model.forest"), old, X)
    assert sorted(os.listdir(tmp_path)) == ["large", "model.forest"]


@pytest.mark.skipif(os.name != "posix", reason="needs links and modes")
def test_saving_over_a_file_keeps_its_links_and_mode(tmp_path):
    target, link = tmp_path / "target", tmp_path / "model.forest"
    target.touch(0o600)
    link.symlink_to(target)
    round_trip(classifier().fit(X, Y), tmp_path)
    assert link.is_symlink()
    assert target.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("name", "y", "options"),
    [
        ("RandomForestClassifier", LABELS ^ (NORMAL[:, 2] > 1), {}),
        ("RandomForestClassifier", (NORMAL.sum(axis=1) * 2).astype(int), {"min_samples_leaf": 5}),
        ("RandomForestRegressor", NORMAL.sum(axis=1), {}),
    ],
)
def test_a_file_is_at_most_a_third_of_scikit_learns_pickle(name, y, options, tmp_path):
    theirs = getattr(ensemble, name)(10, random_state=0, **options).fit(NORMAL, y)
    ours = getattr(gpuforest, name)(10, random_state=0, device="cpu", **options).fit(NORMAL, y)
    ours.save(tmp_path / "model")
    assert (tmp_path / "model").stat().st_size <= len(pickle.dumps(theirs)) / 3
