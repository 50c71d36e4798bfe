"""Partial dependence against predictions of changed tables, and against scikit-learn."""

import tracemalloc
from itertools import product

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import ensemble, inspection
from sklearn.base import is_classifier
from sklearn.exceptions import NotFittedError

from gpuforest import AdaBoostClassifier, RandomForestRegressor
from gpuforest._backends import sweep as copies
from gpuforest._backends.cpu.predict import sweep
from gpuforest._tables import device_of, to_device, to_host
from gpuforest.inspection import _dependence, partial_dependence
from tests.forest.common import KINDS, LABELS, NORMAL, classifier, make_kind, regressor
from tests.inspection.mixed_table import mixed_table

MIXED, TARGET = mixed_table()


@pytest.fixture(scope="module")
def mixed_forest():
    return regressor(max_features=3).fit(MIXED, TARGET)


def predict_with(forest, X, columns, point):
    """(n_curves, n_rows)"""
    X = X.toarray() if sparse.issparse(X) else X.copy()
    for column, value in zip(columns, point, strict=True):
        if isinstance(X, pd.DataFrame):
            X[column if column in X else X.columns[column]] = value
        else:
            X[:, column] = value
    if not is_classifier(forest):
        return forest.predict(X).reshape(len(X), -1).T
    shares = forest.predict_proba(X)
    by_output = shares if isinstance(shares, list) else [shares]
    return np.concatenate([part.T[int(part.shape[1] == 2) :] for part in by_output])


def assert_is_plain(forest, X, columns, **options):
    found = partial_dependence(forest, X, columns, "both", **options)
    curves = [predict_with(forest, X, columns, point) for point in product(*found.grid_values)]
    expected = np.stack(curves, axis=-1).reshape(-1, X.shape[0], *map(len, found.grid_values))
    assert_array_equal(found.individual, expected, strict=True)
    assert_allclose(found.average, np.average(expected, 1, options.get("sample_weight")), 0, 1e-12)
    return found


def test_a_stump_gives_a_step_and_then_its_missing_side():
    X, y = [[0, 5], [1, 5], [3, 5], [4, 5], [np.nan, 5]], [10, 10, 20, 20, 10]
    found = partial_dependence(regressor(bootstrap=False).fit(X, y), X, 0)
    assert_array_equal(found.grid_values, [[0, 1, 3, 4, np.nan]])
    assert found["average"].tolist() == [[10, 10, 20, 20, 10]]
    assert "individual" not in found


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_predicts_as_with_the_columns_set(kind):
    forest, X, y, arguments = make_kind(kind)
    forest.fit(X, y, **arguments)
    weights = arguments.get("sample_weight")
    found = assert_is_plain(forest, X, [1], grid_resolution=7, sample_weight=weights)
    assert np.ptp(found.average) > 0
    assert_is_plain(forest, X[:20], [0, 1], grid_resolution=3)


@pytest.mark.parametrize("name", MIXED)
@pytest.mark.parametrize("resolution", [5, 100])
def test_every_type_of_column_gets_values_that_a_table_can_hold(mixed_forest, name, resolution):
    X = MIXED[:60] if resolution == 5 else MIXED.sort_values(name)[-30:]
    found = assert_is_plain(mixed_forest, X, [name], grid_resolution=resolution)
    (values,) = found.grid_values
    assert pd.isna(values).tolist() == [False] * (len(values) - 1) + [True]
    if resolution == 100:
        assert pd.Series(values[:-1]).tolist() == X[name].dropna().unique().tolist()


def test_a_pair_has_its_axes_in_the_order_given(mixed_forest):
    first = assert_is_plain(mixed_forest, MIXED[:40], ["text", "day"], grid_resolution=6)
    second = partial_dependence(mixed_forest, MIXED[:40], ("day", 2), grid_resolution=6)
    assert_array_equal(first.average, second.average.transpose(0, 2, 1))


def test_text_that_spells_dates_or_numbers_gets_a_grid_of_those():
    X = MIXED[["day", "float"]].dropna().astype(str)
    forest = regressor().fit(X, TARGET[X.index])
    days, numbers = assert_is_plain(forest, X, ["day", "float"], grid_resolution=3).grid_values
    assert (days.dtype, numbers.dtype) == ("M8[D]", float)


def test_rare_levels_take_their_names_from_the_table():
    names = [f"shop {n}" for n in [*range(150), *list(range(20)) * 5]]
    X = pd.DataFrame({"shop": names})
    forest = regressor().fit(X, [int(name[5:]) < 10 for name in names])
    assert forest._fitted.schema.encodings[0].rare
    found = assert_is_plain(forest, X[:30], ["shop"])
    assert sorted(found.grid_values[0]) == sorted(names[:30])


@pytest.mark.parametrize("dtype", ["f4", "i1", "i8", "u8", "?"])
def test_an_array_gets_values_of_its_kind_and_is_not_changed(dtype):
    X = (abs(NORMAL[:100]) * 9).astype("i8").astype(dtype)
    X += np.array(2**60 * (dtype in ("i8", "u8")), dtype)
    before, forest = X.copy(), regressor().fit(X, NORMAL[:100, 0] ** 2)
    for resolution in (4, 100):
        found = assert_is_plain(forest, X, [0], grid_resolution=resolution)
        assert (found.grid_values[0].dtype.kind == "f") == (dtype == "f4")
        assert np.ptp(found.average) > 0
    assert_array_equal(X, before)


@pytest.mark.parametrize("n_classes", [0, 2, 3])
@pytest.mark.parametrize("features", [[0], [3, 1]])
def test_grids_shapes_and_values_are_those_of_scikit_learn(n_classes, features):
    X, target = NORMAL[:80].copy(), NORMAL[:80, 0] + NORMAL[:80, 1]
    X[:, 3] = X[:, 3] > 0
    y = np.digitize(target, [0, 1][: n_classes - 1]) if n_classes else target
    forest = (classifier if n_classes else regressor)().fit(X, y)
    options = {"kind": "both", "grid_resolution": 5, "percentiles": (0.1, 1)}
    found = partial_dependence(forest, X, features, **options)
    expected = inspection.partial_dependence(forest.to_sklearn(), X, features, **options)
    assert found.keys() == expected.keys()
    for ours, theirs in zip(found.grid_values, expected.grid_values, strict=True):
        assert_allclose(ours, theirs)
    assert_allclose(found.average, expected.average, strict=True)
    assert_allclose(found.individual, expected.individual, strict=True)


def test_a_column_that_is_nearly_constant_or_all_missing_still_has_a_grid():
    X = np.column_stack([np.maximum(np.arange(300.0) - 290, 0), np.full(300, np.nan)])
    found = assert_is_plain(regressor().fit(X, X[:, 0]), X, [0, 1], grid_resolution=4)
    assert_array_equal(np.concatenate(found.grid_values), [0, 3, 6, 9, np.nan])


def test_custom_values_come_in_any_order_and_as_a_table_would_spell_them(mixed_forest):
    for name, values in {
        "count": [30, 2.5, None, 30, -1],
        "text": ["home", "unseen", "car"],
        "day": ["2021-04-01", "2021-03-02"],
        "wait": pd.to_timedelta(["20min", "90s"]),
    }.items():
        assert_is_plain(mixed_forest, MIXED[:9], [name], custom_values={name: values})
    whole = np.arange(10)[:, None]
    forest = regressor(bootstrap=False).fit(whole, whole[:, 0])
    found = partial_dependence(forest, whole, 0, custom_values={0: [2.4, 2.6]})
    assert found.average.tolist() == [[2, 3]]


def test_boosting_and_subclasses_give_their_own_predictions():
    class Doubled(RandomForestRegressor):
        def predict(self, X):
            return 2 * super().predict(X)

    for model, y in (AdaBoostClassifier(n_estimators=5), TARGET > 5), (Doubled(2), TARGET):
        assert_is_plain(model.fit(MIXED, y), MIXED[:30], ["grade", "flag"])


@pytest.mark.parametrize(("make", "n_curves"), [(regressor, 2), (classifier, 1 + 3)])
def test_the_curves_of_several_outputs_follow_each_other(device, make, n_curves):
    Y = np.column_stack([TARGET > 5, np.digitize(TARGET, [5, 6])])
    forest = make(min_samples_leaf=3).fit(MIXED, Y).set_params(device=device)
    assert len(assert_is_plain(forest, MIXED[:40], ["text"]).average) == n_curves


@given(st.integers(1, 40), st.integers(1, 3), st.integers(0, 999), st.booleans())
def test_tiny_tables_predict_as_with_the_column_set(n_rows, n_columns, seed, has_levels):
    rng = np.random.default_rng(seed)
    X = rng.choice([0, 1, 2, 3, 4, 5, np.nan], (n_rows, n_columns))
    y = np.nan_to_num(X[:, 0], nan=2) * 3 % 4 + rng.integers(0, 2, n_rows)
    forest = (classifier if seed % 2 else regressor)(categorical_features=[0] * has_levels)
    assert_is_plain(forest.fit(X, y), X, [0])


def test_blocks_threads_and_devices_change_no_bit(device, mixed_forest, monkeypatch):
    monkeypatch.setattr(_dependence, "BLOCK_CELLS", 300)
    arguments = MIXED[:60], ["text", "flag"], "both"
    expected = partial_dependence(mixed_forest, *arguments)
    monkeypatch.setattr(sweep, "SUM_CELLS", 40)
    monkeypatch.setattr(sweep, "END_CELLS", 90)
    monkeypatch.setattr(copies, "COPY_CELLS", 600)
    found = partial_dependence(mixed_forest[:].set_params(device=device, n_jobs=2), *arguments)
    assert_array_equal(found.individual, expected.individual)
    assert_array_equal(found.average, expected.average)


def test_gpu_rows_get_gpu_curves(runtime):
    forest = classifier("auto", voting="hard", max_depth=3).fit(NORMAL[:99], LABELS[:99])
    found = partial_dependence(forest, to_device(NORMAL[:99], runtime.name), 0, grid_resolution=5)
    assert device_of(found.average) == runtime.name
    expected = assert_is_plain(forest.set_params(device="cpu"), NORMAL[:99], [0], grid_resolution=5)
    assert_array_equal(to_host(found.average), expected.average)


def test_the_average_needs_no_table_of_rows_times_points(monkeypatch):
    monkeypatch.setattr(_dependence, "BLOCK_CELLS", 2**15)
    forest, X = regressor(max_depth=3).fit(NORMAL, NORMAL[:, 0]), np.tile(NORMAL, (20, 1))
    tracemalloc.start()
    found = partial_dependence(forest, X, 0, grid_resolution=200)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * len(X) * found.average.size / 5


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"features": "other"}, "'other', which is none of the 11 columns"),
        ({"features": 11}, "11, which is none"),
        ({"features": True}, "True, which is none"),
        ({"features": [0, "float"]}, "two different"),
        ({"features": [0, 1, 2]}, "one column or two"),
        ({"features": []}, "one column or two"),
        ({"kind": "mean"}, "kind must be one of"),
        ({"grid_resolution": 1}, "grid_resolution must be"),
        ({"percentiles": (5, 95)}, "rising pair from 0 to 1"),
        ({"percentiles": (0.5, 0.5)}, "rising pair"),
        ({"custom_values": [1, 2]}, "None or a dict"),
        ({"custom_values": {"text": ["car"]}}, "'text', but features does not"),
        ({"custom_values": {0: []}}, "one or more values for 'float'"),
        ({"custom_values": {0: [np.inf]}}, "infinity for 'float'"),
        ({"custom_values": {0: ["high"]}}, "'float' of X holds 'high'"),
        ({"sample_weight": [1, 2]}, "one weight for each row"),
        ({"X": MIXED.assign(float=np.inf)}, "infinity in column 'float'"),
        ({"X": MIXED.assign(float=np.inf), "features": 1}, "infinity in column 'float'"),
        ({"X": MIXED.iloc[:, ::-1]}, "same order"),
    ],
)
def test_bad_arguments_are_named(mixed_forest, arguments, message):
    with pytest.raises(ValueError, match=message):
        partial_dependence(mixed_forest, **{"X": MIXED, "features": 0} | arguments)


@pytest.mark.parametrize("kind", [ensemble.RandomForestRegressor, ensemble.ExtraTreesClassifier])
def test_a_forest_of_scikit_learn_predicts_as_with_the_column_set(kind):
    assert_is_plain(kind(3, random_state=0).fit(NORMAL, LABELS), NORMAL, [1], grid_resolution=5)


def test_other_models_and_results_beyond_memory_are_refused(mixed_forest):
    with pytest.raises(TypeError, match="not sklearn.GradientBoostingRegressor"):
        partial_dependence(ensemble.GradientBoostingRegressor(), NORMAL, 0)
    with pytest.raises(NotFittedError):
        partial_dependence(regressor(), NORMAL, 0)
    values = dict.fromkeys([0, 1], np.arange(10**5))
    with pytest.raises(MemoryError, match="at 10,000,000,000 points"):
        partial_dependence(mixed_forest, MIXED, [0, 1], "individual", custom_values=values)
