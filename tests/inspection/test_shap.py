"""`shap_values` on fitted models: what it adds up to, and what shap makes of it."""

import datetime as dt
import gc
import pickle
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import ensemble
from sklearn.exceptions import NotFittedError

from benchmarks import workloads
from gpuforest import (
    AdaBoostClassifier,
    ExtraTreesRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from gpuforest._backends.cpu.shap import walk
from gpuforest._backends.cuda import shap as launcher
from gpuforest._tables import device_of, to_device, to_host
from gpuforest.inspection import _shap, shap_values

pd = pytest.importorskip("pandas")

SMALL = {"n_estimators": 3, "random_state": 0, "device": "cpu"}


def total(result):
    return to_host(result.base_values) + to_host(result.values).sum(axis=1)


@pytest.fixture(scope="module")
def loans():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "income": np.where(rng.random(150) < 0.1, np.nan, rng.lognormal(size=150)),
            "band": rng.choice(["$1_ to $5_", "high", "low", None], 150),
            "opened": pd.to_datetime(18_000 + rng.integers(0, 900, 150), unit="D"),
            "due": [f"2024-{month:02}-01" for month in rng.integers(1, 13, 150)],
            "term": pd.to_timedelta(rng.integers(1, 9, 150), unit="D"),
            "owns": rng.random(150) < 0.5,
        }
    )
    frame.loc[::11, "opened"] = pd.NaT
    risk = frame["income"].fillna(2) - 2 * (frame["band"] == "high") + frame["opened"].dt.month / 6
    return frame, risk.fillna(0).to_numpy()


@pytest.mark.parametrize(
    ("model", "n_classes", "method"),
    [
        (RandomForestRegressor(), 0, "predict"),
        (ExtraTreesRegressor(criterion="absolute_error", max_depth=4), 0, "predict"),
        (RandomForestClassifier(class_weight="balanced", min_samples_leaf=3), 2, "predict_proba"),
        (RandomForestClassifier(voting="hard", min_samples_leaf=5), 5, "predict_proba"),
        (RandomForestClassifier(), 1, "predict_proba"),
        (AdaBoostClassifier(max_depth=2), 2, "decision_function"),
        (AdaBoostClassifier(max_depth=2), 3, "decision_function"),
        (AdaBoostClassifier(max_depth=None), 2, "decision_function"),  # stops at once
    ],
)
def test_values_add_up_to_the_prediction_on_any_columns(device, loans, model, n_classes, method):
    X, risk = loans
    y = risk.argsort().argsort() * n_classes // len(risk) if n_classes else risk
    model.set_params(**SMALL).fit(X, y, sample_weight=1 + X["owns"])
    rows = X[:40].assign(band=["new", *X["band"][1:40]])
    predicted = getattr(model, method)(rows)

    result, pairs = (shap_values(model.set_params(device=device), rows, i) for i in (False, True))

    atol = (1e-12 if device == "cpu" else 1e-6) * max(np.ptp(y), 4)
    assert result.values.shape == (40, 6, *predicted.shape[1:])
    assert result.base_values.shape == predicted.shape
    assert result.feature_names == list(X)
    assert_allclose(total(result), predicted, rtol=0, atol=atol)
    assert_allclose(pairs.values.sum(axis=2), result.values, rtol=0, atol=atol)
    assert_array_equal(pairs.values, pairs.values.swapaxes(1, 2))


def test_several_outputs_are_explained_each_to_its_own_scale(device):
    X, y = workloads.regression(120, 5)
    Y = np.column_stack([y, 1e-9 * X[:, 0], 1e9 * X[:, 1], 0 * y])
    forest = RandomForestRegressor(**SMALL).fit(X, Y).set_params(device=device)
    result = shap_values(forest, X[:20])
    assert result.output_names == ["y0", "y1", "y2", "y3"]
    assert (np.abs(total(result) - forest.predict(X[:20])) <= 1e-6 * np.ptp(Y, axis=0)).all()


@pytest.mark.parametrize("voting", ["soft", "hard"])
def test_the_classes_of_several_outputs_lie_side_by_side(device, voting):
    X, y = workloads.multiclass(120, 5, n_classes=3)
    forest = RandomForestClassifier(voting=voting, min_samples_leaf=4, **SMALL)
    forest.fit(X, np.column_stack([y, X[:, 0] > 0])).set_params(device=device)
    result = shap_values(forest, X[:20])
    assert result.output_names == ["y0=0", "y0=1", "y0=2", "y1=0", "y1=1"]
    assert_allclose(total(result), np.hstack(forest.predict_proba(X[:20])), atol=1e-6)


@pytest.mark.parametrize("kind", [ensemble.RandomForestRegressor, ensemble.ExtraTreesClassifier])
def test_a_forest_of_scikit_learn_gets_the_values_that_shap_gives(kind):
    shap = pytest.importorskip("shap")
    X, y = workloads.multiclass(200, 6, n_classes=3)
    forest = kind(3, random_state=0).fit(X, y, sample_weight=np.exp(X[:, 0]))
    explainer = shap.TreeExplainer(forest)

    for interactions in (False, True):
        ours = shap_values(forest, X[:9], interactions)
        theirs = explainer(X[:9], interactions=interactions)
        assert_allclose(ours.values, theirs.values, atol=2e-6)
        assert_allclose(ours.base_values, theirs.base_values)


def test_sparse_rows_and_chunks_change_nothing(device, monkeypatch, capsys):
    X, y = workloads.regression(120, 7)
    X[X < 0.5] = 0
    forest = RandomForestRegressor(**SMALL).fit(X, y).set_params(device=device)
    whole = shap_values(forest, X[:25])
    assert capsys.readouterr().err == ""
    monkeypatch.setattr(walk, "CHUNK_CELLS", 70)
    monkeypatch.setattr(launcher, "CHUNK_ROWS", 10)

    in_chunks = shap_values(forest.set_params(verbose=1), sparse.csr_array(X[:25]))

    assert_allclose(in_chunks.values, whole.values, rtol=0, atol=1e-14)
    assert in_chunks.feature_names[-1] == "x6"
    assert "25/25" in capsys.readouterr().err


def test_gpu_rows_get_gpu_arrays(runtime, monkeypatch):
    X, y = workloads.binary(100, 5)
    forest = RandomForestClassifier(**SMALL).fit(X, y).set_params(device="cuda")
    monkeypatch.setattr(launcher, "CHUNK_ROWS", 16)
    result = shap_values(forest, to_device(X[:40], runtime.name))
    assert device_of(result.values) == device_of(result.base_values) == runtime.name
    assert_array_equal(to_host(result.values), shap_values(forest, X[:40]).values)


def test_the_prepared_trees_follow_the_model_and_go_with_it():
    X, y = workloads.binary(100, 5)
    forest = RandomForestClassifier(min_samples_leaf=9, **SMALL).fit(X, y)
    gc.collect()
    before = len(_shap._prepared)
    for step in (
        lambda: forest,
        lambda: forest.set_params(voting="hard"),
        lambda: forest.fit(-X, y),
    ):
        step()
        for rows in (X, X[:1]):
            found = total(shap_values(forest, rows))
            assert_allclose(found, forest.predict_proba(rows), atol=1e-12)
    forest = None
    gc.collect()
    assert len(_shap._prepared) == before


def test_memory_does_not_grow_with_rows_times_nodes():
    X, y = workloads.regression(2000, 4)
    forest = RandomForestRegressor(1, random_state=0, device="cpu").fit(X, y)

    def peak(n_rows):
        tracemalloc.start()
        shap_values(forest, np.resize(X, (n_rows, 4)))
        found = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return found

    assert peak(10_000) - peak(4000) < 6000 * 400  # a float for each split would be 10,000


def test_what_cannot_be_explained_is_refused_with_its_cause():
    X, y = workloads.binary(60, 4)
    with pytest.raises(ValueError, match="oblique splits.*feature_combinations=1"):
        shap_values(RandomForestClassifier(feature_combinations=2, **SMALL).fit(X, y), X)
    with pytest.raises(NotFittedError):
        shap_values(RandomForestClassifier(), X)
    with pytest.raises(TypeError, match="not sklearn.GradientBoostingClassifier"):
        shap_values(ensemble.GradientBoostingClassifier(), X)
    forest = RandomForestClassifier(**SMALL).fit(X, y)
    with pytest.raises(ValueError, match="interactions must be True or False"):
        shap_values(forest, X, "no")
    with pytest.raises(ValueError, match="X has 3 features"):
        shap_values(forest, X[:, :3])
    with pytest.raises(ValueError, match="infinity in column 2"):
        shap_values(forest, np.where(np.arange(4) == 2, np.inf, X))


def test_a_name_with_dollar_signs_is_no_formula_and_pairs_reach_shap():
    pytest.importorskip("shap")
    X, y = workloads.multiclass(60, 2, n_classes=3)
    X = pd.DataFrame(X, columns=["cost ($)", "$_ per $"])
    result = shap_values(RandomForestClassifier(**SMALL).fit(X, y), X[:5], interactions=True)
    explanation = result.to_shap()
    assert explanation.feature_names == ["cost ($)", r"\$_ per \$"]
    assert_array_equal(explanation.data, X[:5])
    assert_array_equal(explanation[:, :, :, 2].values, result.values[..., 2])


def test_a_result_too_large_for_memory_is_refused_with_its_size():
    X = sparse.random_array((20, 10_000), density=0.01, random_state=0)
    forest = RandomForestRegressor(max_depth=1, **SMALL).fit(X, np.arange(20))
    with pytest.raises(MemoryError, match=r"\(100000, 10000, 10000\) would take 80,000.0 GB"):
        shap_values(forest, sparse.csr_array((100_000, 10_000)), interactions=True)


def test_a_result_too_large_for_the_gpu_is_refused(emulator, monkeypatch):
    X, y = workloads.regression(50, 4)
    forest = RandomForestRegressor(**SMALL).fit(X, y).set_params(device="cuda")
    rows = to_device(X, emulator.name)
    monkeypatch.setattr(emulator, "free_bytes", lambda: 3000)
    with pytest.raises(MemoryError, match="1,600 bytes.*cuda:0 has 3,000 free"):
        shap_values(forest, rows)


def ticks(draw, *arguments, **options):
    """The labels of one of shap's plots, from left to right and then upwards."""
    pyplot = pytest.importorskip("matplotlib.pyplot")
    pyplot.switch_backend("Agg")
    draw(*arguments, show=False, **options)
    figure = pyplot.gcf()
    figure.canvas.draw()
    groups = [g for axes in figure.axes for g in (axes.get_xticklabels(), axes.get_yticklabels())]
    pyplot.close("all")
    return [t.get_text() for g in groups for t in sorted(g, key=lambda t: t.get_position())]


def labels(draw, *arguments, **options):
    return set(ticks(draw, *arguments, **options))


@pytest.mark.filterwarnings("ignore:invalid value:RuntimeWarning:shap")
def test_shap_draws_the_users_own_values(loans):
    shap = pytest.importorskip("shap")
    X, risk = loans
    forest = RandomForestClassifier(**SMALL).fit(X, np.where(risk > 1.5, "late", "paid"))
    rows = X[:60].copy()
    rows.loc[1] = [
        2.5,
        "$1_ to $5_",
        pd.Timestamp("2020-07-02"),
        "2024-03-01",
        dt.timedelta(3),
        True,
    ]
    result = shap_values(forest, rows)
    rows.loc[1, "income"] = 99.0
    late = result.to_shap()[:, :, "late"]

    assert_array_equal(late.values, result.values[..., 0])
    assert late.data[1].tolist()[:3] == [2.5, "$1_ to $5_", pytest.approx(2020.5, abs=0.01)]
    assert labels(shap.plots.waterfall, late[1]) >= {
        "2.5 = income",
        r"\$1_ to \$5_ = band",
        "2020-07-02 = opened",
        "2024-03-01 = due",
        "3 days = term",
        "True = owns",
    }
    assert labels(shap.plots.beeswarm, late) >= set(X)
    assert labels(shap.plots.scatter, late[:, "band"]) >= {"high", "low", "missing"}
    assert labels(shap.plots.scatter, late[:, "income"], color=late[:, "band"]) >= {"high", "low"}
    assert "2020.0" in labels(shap.plots.scatter, late[:, "opened"], color=late)


def explained(X, **options):
    y = np.random.default_rng(0).normal(size=len(X))
    return shap_values(RandomForestRegressor(**SMALL, **options).fit(X, y), X).to_shap()


def test_one_row_with_times_has_a_bar_plot_and_a_force_plot(loans):
    shap = pytest.importorskip("shap")
    X = loans[0].assign(room=["B10", "B1"] * 75, at=[dt.time(6), dt.time(9, 30)] * 75)
    row = pickle.loads(pickle.dumps(explained(X)))[2]
    assert labels(shap.plots.bar, row) >= {"B10  = room", "6 = at"}
    assert "06:00:00 = at" in labels(shap.plots.waterfall, row)
    assert '"value": "B10 "' in shap.plots.force(row).html()
    ticks(shap.plots.force, row, matplotlib=True)


@pytest.mark.parametrize("n_blanks", [0, 2])
def test_ordered_levels_are_drawn_in_their_order_and_numbered_ones_by_name(n_blanks):
    shap = pytest.importorskip("shap")
    sizes, zips = ["small", "medium", "large"], ["501", "10001", "94112"]
    X = pd.DataFrame(
        {
            "size": pd.Categorical(["large", "small", "medium"] * 20, sizes, ordered=True),
            "zip": [94_112, 501, 10_001] * 20,
            "spelled": pd.Categorical(zips * 20),
        }
    )
    X = X[X.index >= n_blanks].reindex(X.index)
    in_frame = explained(X, categorical_features=list(X))
    in_array = explained(X[["zip"]].to_numpy(), categorical_features=[0])
    columns = [in_frame[:, "size"], in_frame[:, "zip"], in_frame[:, "spelled"], in_array[:, 0]]
    for column, levels in zip(columns, [sizes, zips, zips, zips], strict=True):
        expected = levels + ["missing"] * bool(n_blanks)
        assert ticks(shap.plots.scatter, column, color=in_frame[:, 0])[: len(expected)] == expected


def test_a_name_with_dollar_signs_still_selects_its_column():
    shap = pytest.importorskip("shap")
    X = pd.DataFrame(workloads.regression(30, 5)[0][:, :2], columns=["cost", "$_ per $"])
    explanation = pickle.loads(pickle.dumps(explained(X)))
    assert_array_equal(explanation[:, "$_ per $"].data, X["$_ per $"])
    assert ticks(shap.plots.scatter, explanation[:, "$_ per $"], color=explanation)


def test_a_zoned_time_after_pythons_last_year_has_a_label():
    pytest.importorskip("shap")
    ends = pd.Series(np.array(["2024-05-01", "10000-01-01T04:00"] * 5, "M8[s]"))
    explanation = explained(ends.dt.tz_localize("UTC").to_frame("ends"))
    first, second = map(str, explanation.display_data[:2, 0])
    assert first == "2024-05-01 00:00:00+00:00" and second.startswith("10000-01-01T04:00")
