"""Every row works, at sizes too small to mean anything."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks import data, workloads
from benchmarks.data import Table, find_tables
from benchmarks.fitting import Fit
from benchmarks.jobs import OURS, Setup
from benchmarks.rows import CPU_TARGETS, GPU_TARGETS, ROWS, rows_of_tables, select_rows
from benchmarks.sampling import Resample
from gpuforest._tables import to_host

pytestmark = pytest.mark.filterwarnings("ignore:Some inputs do not have OOB scores")

# A GPU's other rows are the CPU's at other sizes.
DISTINCT_ROWS = GPU_TARGETS + [row for row in ROWS if row.cpu_only]


@pytest.fixture
def small(tmp_path):
    return Setup("cpu", n_jobs=1, small=True, folder=tmp_path)


@pytest.fixture
def easy_tables(monkeypatch):
    """Every column tells the target, so that three trees on 400 rows score far above chance."""

    def table(n_rows, n_columns, rng):
        signal = rng.permutation(np.linspace(-2, 2, n_rows))
        X = np.repeat(signal.astype(np.float32)[:, None], n_columns, axis=1)
        X[:, 8:24:4] = X[:, 8:24:4] > 0  # the columns that some forms take for categories
        return X, 1000 * signal

    bundled = {
        "digits": workloads.multiclass,
        "breast_cancer": workloads.binary,
        "diabetes": workloads.regression,
    }
    monkeypatch.setattr(workloads, "_table", table)
    monkeypatch.setattr(data, "_read", lambda name: bundled[name](600))


def sizes(result):
    return [np.shape(part)[0] for part in result] if isinstance(result, tuple) else result.shape


@pytest.mark.parametrize("row", DISTINCT_ROWS, ids=lambda row: row.name)
def test_a_row_does_its_job_for_us_and_for_its_first_peer(row, small, easy_tables):
    form = getattr(getattr(row.job, "fit", row.job), "form", None)
    pytest.importorskip({"polars": "polars", "arrow": "pyarrow"}.get(form, "pandas"))
    results = []
    for library in (OURS, *row.peers[:1]):
        pytest.importorskip(library)
        trial = row.job.prepare(library, small)
        results.append(trial.run())
        if trial.score:
            assert trial.score(results[-1]) > 0.75
    if isinstance(row.job, Resample):
        for X, y in results:
            assert np.shape(X)[0] == len(y)
            assert np.bincount(y).min() > 0.95 * np.bincount(y).max()  # ADASYN only comes near
    elif not trial.score:
        peer = row.job.prepare("sklearn", small)
        assert sizes(results[0]) == sizes(peer.run())


def test_names_are_distinct_and_a_baseline_comes_before_its_variants():
    names = [row.name for row in ROWS]
    assert len(set(names)) == len(names)
    assert all(row.baseline in [None, *names[:place]] for place, row in enumerate(ROWS))


def test_the_devices_have_the_same_rows_but_for_targets_and_cupy():
    def kinds(on_cpu):
        common = [r for r in ROWS if r.cpu_only == on_cpu and r not in GPU_TARGETS + CPU_TARGETS]
        return [(type(row.job), row.peers) for row in common if not row.name.endswith("cupy")]

    assert kinds(on_cpu=True) == kinds(on_cpu=False)


def test_a_sampler_takes_and_returns_device_arrays(runtime, small):
    (row,) = select_rows("smote-2m-cupy")
    X, y = row.job.prepare(OURS, replace(small, device="cuda:0")).run()
    assert not isinstance(X, np.ndarray)
    assert len(to_host(X)) == 2 * to_host(y).sum()


def test_xgboost_grows_as_many_trees_as_we_do_and_as_large(small):
    pytest.importorskip("xgboost")
    fit = select_rows("cpu-fit-2k")[0].job
    trees = fit.fitted("xgboost", small).get_booster().get_dump()
    ours = fit.fitted(OURS, small)
    assert len(trees) == ours.n_estimators
    assert sum(tree.count("leaf") for tree in trees) == pytest.approx(
        sum(tree.get_n_leaves() for tree in ours.estimators_), rel=0.25
    )


def test_rows_share_a_forest_only_if_it_is_the_same(small, tmp_path, monkeypatch):
    setup, fit = replace(small, models=tmp_path), select_rows("cpu-fit-2k")[0].job
    first, stumps = fit.fitted(OURS, setup), replace(fit, max_depth=1).fitted(OURS, setup)
    monkeypatch.delattr(Fit, "prepare")
    assert fit.fitted(OURS, setup).get_n_leaves() == first.get_n_leaves() > stumps.get_n_leaves()


@pytest.fixture
def frame():
    """Only the text column tells the target."""
    pandas = pytest.importorskip("pandas")
    pytest.importorskip("pyarrow")
    rng = np.random.default_rng(0)
    town = rng.choice(["Ayr", "Bath", "Cork"], 200)
    columns = {
        "town": town,
        "size": pandas.Categorical(rng.choice(["S", "M", None], 200)),
        "day": pandas.to_datetime(rng.integers(0, 9, 200), unit="D", utc=True),
        "count": pandas.array(rng.choice([1, 2, None], 200), "Int64"),
    }
    return pandas.DataFrame(columns).assign(target=np.where(town == "Bath", "yes", "no"))


@pytest.mark.parametrize("library", [OURS, "sklearn"])
def test_a_users_tables_are_scored_on_held_out_rows(frame, tmp_path, small, library):
    frame.to_parquet(tmp_path / "classes.parquet")
    frame.assign(target=(frame["town"] == "Bath") * 2.5).to_parquet(tmp_path / "values.parquet")
    rows = select_rows("cpu-*", rows_of_tables(find_tables(tmp_path)))
    assert [row.name for row in rows[:3]] == [
        "cpu-fit-classes",
        "cpu-fit-classes-extra",
        "cpu-predict-classes",
    ]
    assert [rows[0].job.data.kind, rows[3].job.data.kind] == ["binary", "regression"]
    for row in rows:
        trial = row.job.prepare(library, replace(small, small=False))
        assert trial.score(trial.run()) > 0.95
        assert str(tmp_path) not in str(row.job)


def test_we_get_a_table_as_read_and_peers_get_its_codes(frame, tmp_path, small):
    frame.to_parquet(tmp_path / "towns.parquet")
    table = Table(tmp_path / "towns.parquet")
    (ours, _), (theirs, _) = small.load(table), small.load(table, "sklearn")
    held_out, _ = small.load(table.for_testing())
    assert sorted([*ours.index, *held_out.index]) == list(range(200))
    assert len(held_out) == 60
    assert ours["town"].tolist() == [["Ayr", "Bath", "Cork"][int(code)] for code in theirs[:, 0]]
    np.testing.assert_array_equal(np.isnan(theirs), ours.isna())


def test_a_bad_folder_of_tables_is_an_error(frame, tmp_path):
    with pytest.raises(ValueError, match="holds no .parquet file"):
        find_tables(tmp_path)
    frame.assign(target=frame["size"]).to_parquet(tmp_path / "b.parquet")
    with pytest.raises(ValueError, match="b.parquet has missing values in its target"):
        find_tables(tmp_path)
    frame.drop(columns="target").to_parquet(tmp_path / "a.parquet")
    with pytest.raises(ValueError, match='a.parquet has no column named "target"'):
        find_tables(tmp_path)
