"""The forest imputer."""

import datetime as dt
import enum
import pickle
import tracemalloc
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal
from scipy import sparse
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks

import gpuforest
from gpuforest._io.files.container import read_file, write_file
from gpuforest._tables import device_of, to_device, to_host
from gpuforest.impute import ForestImputer

N = 120
STEP = np.arange(N) % 2  # decides every column of FULL
DAYS = pd.to_datetime(["2024-01-05", "2024-03-01"])
FULL = pd.DataFrame(
    {
        "step": STEP,
        "float": np.float32([0.5, 2.25])[STEP],
        "int": pd.array([3, -7], "Int16")[STEP],
        "wide": pd.array([2**63 + 1, 2**63 + 4], "UInt64")[STEP],
        "flag": pd.array([True, False], "boolean")[STEP],
        "text": np.array(["red", "blue"])[STEP],
        "level": pd.Categorical(["b", "a"], ["c", "b", "a"])[STEP],
        "size": pd.Categorical(["S", "L"], ["S", "M", "L"], ordered=True)[STEP],
        "day": DAYS.as_unit("s")[STEP],
        "instant": DAYS.as_unit("ns").tz_localize("Asia/Tokyo")[STEP],
        "wait": pd.to_timedelta([90, 5], "s")[STEP],
        "date": DAYS.date[STEP],
        "clock": np.array([dt.time(9, 30), dt.time(17)])[STEP],
        "price": np.array([Decimal("1.10"), Decimal("2.50")])[STEP],
        "spelled": np.array(["2024-01-05", "2024-03-01"])[STEP],
    }
).set_axis(np.arange(N)[::-1] // 2)
IS_BLANK = np.arange(N)[:, None] // 2 % 14 + 1 == np.arange(FULL.shape[1])  # one in each row
HOLED = FULL.mask(IS_BLANK)


def imputer_of(n_trees=5, **options):
    return ForestImputer(n_trees, **{"random_state": 0, "device": "cpu"} | options)


def correlated(n_rows, share, seed=0):
    """Five noisy copies of one value, and the same with blanks."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 1)) + 0.4 * rng.normal(size=(n_rows, 5))
    return X, np.where(rng.random(X.shape) < share, np.nan, X)


@pytest.fixture(scope="module")
def fitted():
    return imputer_of(max_features=None).fit(HOLED)


def test_every_type_of_column_is_filled_and_keeps_its_type(fitted):
    before = HOLED.copy()
    assert_frame_equal(fitted.transform(HOLED), FULL)
    assert_frame_equal(HOLED, before)
    assert_array_equal(fitted.oob_errors_[1:], 0)


@pytest.mark.parametrize("library", ["polars", "pyarrow", "batch", "arrow-backed"])
def test_other_frames_keep_their_types_too(library):
    arrow = pytest.importorskip("pyarrow")
    convert = {
        "polars": lambda table: pytest.importorskip("polars").from_arrow(table),
        "pyarrow": lambda table: table,
        "batch": lambda table: table.combine_chunks().to_batches()[0],
        "arrow-backed": lambda table: table.to_pandas(types_mapper=pd.ArrowDtype),
    }[library]
    holed, full = (convert(arrow.Table.from_pandas(t, preserve_index=False)) for t in (HOLED, FULL))
    filled = imputer_of(max_features=None).fit_transform(holed)
    assert type(filled) is type(full)
    assert filled.equals(full)


@pytest.mark.parametrize("form", ["records", "objects", "lists"])
def test_python_objects_are_filled_with_their_like(form):
    holed, full = (t.astype(object).where(t.notna(), None) for t in (HOLED, FULL))
    convert = {
        "records": lambda table: table.to_dict("records"),
        "objects": lambda table: table.to_numpy(),
        "lists": lambda table: table.to_numpy().tolist(),
    }[form]
    filled = imputer_of(max_features=None).fit_transform(convert(holed))
    assert np.array_equal(filled, convert(full))
    assert isinstance(filled, list if form == "records" else np.ndarray)


@pytest.mark.parametrize("library", ["pandas", "polars", "pyarrow"])
def test_a_lone_row_whose_blanks_have_no_type_is_filled(fitted, library):
    module, row = pytest.importorskip(library), FULL.iloc[1].to_dict() | {"wide": None}
    make = module.Table.from_pylist if library == "pyarrow" else module.DataFrame
    for name in ("text", "level", "day", "instant", "int", "price"):
        for blank in (None, np.nan):
            filled = fitted.transform(make([row | {name: blank}]))
            found = filled if library == "pandas" else filled.to_pandas()
            assert found[name].iloc[0] == FULL[name].iloc[1]


@pytest.mark.parametrize("library", ["pandas", "polars", "pyarrow"])
def test_what_the_fit_had_as_text_is_filled_in_the_type_of_the_new_rows(library):
    arrow = pytest.importorskip("pyarrow")
    convert = {
        "pandas": arrow.Table.to_pandas,
        "polars": pytest.importorskip("polars").from_arrow,
        "pyarrow": lambda table: table,
    }[library]
    typed = FULL[["step", "float", "int", "flag", "day", "instant", "date", "clock"]]
    imputer = imputer_of(max_features=None).fit(typed.astype(str))
    full = arrow.table(typed.iloc[:2].reset_index(drop=True))
    for position, name in list(enumerate(typed))[1:]:
        has_type_when_blank = name != "float" and library != "pandas"
        for kept in ([0, None], [None, None])[: 1 + has_type_when_blank]:
            holed = full.set_column(position, name, full[name].take(arrow.array(kept, "int8")))
            filled, expected = imputer.transform(convert(holed)), convert(full)
            assert list(filled[name]) == list(expected[name])


def test_a_word_for_a_column_of_numbers_is_refused():
    imputer = imputer_of().fit(pd.DataFrame({"step": STEP, "code": np.array(["1", "A"])[STEP]}))
    rows = pd.DataFrame({"step": [0, 0], "code": [1, None]})
    assert imputer.transform(rows)["code"].tolist() == [1, 1]
    with pytest.raises(ValueError, match=r"Column 'code' .* filled with 'A'"):
        imputer.transform(rows.assign(step=[0, 1]))


def test_arrows_views_of_text_are_filled():
    arrow = pytest.importorskip("pyarrow")
    schema = arrow.schema({"step": arrow.int64(), "text": arrow.string_view()})
    holed, full = (
        arrow.table(t[["step", "text"]].reset_index(drop=True)).cast(schema) for t in (HOLED, FULL)
    )
    assert imputer_of().fit_transform(holed).equals(full)


def test_a_category_gains_a_level_that_it_needs(fitted):
    rows = FULL[:2].assign(level=pd.Categorical(["b", None]))
    assert fitted.transform(rows)["level"].tolist() == ["b", "a"]


def test_unseen_levels_stay_and_blank_text_is_filled(fitted):
    assert fitted.transform(FULL[:2].assign(text=["green", " "]))["text"].tolist() == [
        "green",
        "blue",
    ]
    codes = np.column_stack([STEP, 5.0 * STEP])
    imputer = imputer_of(categorical_features=[1]).fit(codes)
    assert imputer.transform([[1, 7], [1, np.nan]]).tolist() == [[1, 7], [1, 5]]


def test_whole_numbers_and_days_stay_whole_and_text_keeps_a_spelling():
    X, holed = correlated(300, 0.2)
    counts = pd.Series(10 * holed[:, 1]).round().astype("Int64")
    days = pd.Timestamp("2024-06-01") + pd.to_timedelta((30 * holed[:, 2]).round(), "D")
    spelled = pd.Series(holed[:, 3]).map("{:.2f}".format, na_action="ignore")
    frame = pd.DataFrame({"x": X[:, 0], "count": counts, "day": days, "spelled": spelled})
    imputer = imputer_of(20)
    filled = imputer.fit_transform(frame)
    assert filled.dtypes.equals(frame.dtypes)
    assert filled["day"].equals(filled["day"].dt.normalize())
    assert set(filled["spelled"]) == set(spelled.dropna())
    seconds = (filled["day"] - pd.Timestamp("2024-06-01")).dt.total_seconds()
    errors = (seconds - 30 * 86400 * X[:, 2])[days.isna()] ** 2
    assert imputer.oob_errors_[2] == pytest.approx(errors.mean(), rel=0.5)


def test_arrays_of_any_kind_get_the_same_numbers():
    holed = correlated(100, 0.2)[1].astype(np.float32)
    imputer = imputer_of()
    expected = imputer.fit_transform(holed)
    assert expected.dtype == np.float32
    assert_array_equal(expected[holed == holed], holed[holed == holed])
    assert_array_equal(imputer.transform(holed), expected)
    assert_array_equal(np.vstack([imputer.transform(row[None]) for row in holed[:9]]), expected[:9])
    matrix = imputer_of().fit_transform(sparse.csr_matrix(holed))
    assert type(matrix) is sparse.csr_matrix
    assert_array_equal(matrix.toarray(), expected)
    masked = imputer_of().fit_transform(np.ma.masked_invalid(holed))
    assert not masked.mask.any()
    assert_array_equal(masked, expected)
    fields = imputer_of().fit_transform(holed.view("f4,f4,f4,f4,f4")[:, 0])
    assert_array_equal(fields["f2"], expected[:, 2])


def test_a_gpu_fills_as_the_cpu_does(runtime):
    holed = correlated(60, 0.2)[1][:, :2]
    holed[:, 1] = holed[:, 1].round()
    on_gpu, on_cpu = (
        imputer_of(3, max_iter=2, categorical_features=[1], device=d) for d in ("auto", "cpu")
    )
    filled = on_gpu.fit_transform(to_device(holed, "cuda:0"))
    assert device_of(filled) == on_gpu.device_ == "cuda:0"
    assert_array_equal(to_host(filled), on_cpu.fit_transform(holed))
    assert_array_equal(on_gpu.oob_errors_, on_cpu.oob_errors_)


def test_out_of_bag_errors_are_the_true_ones_after_several_rounds():
    X, holed = correlated(3000, 0.4)
    once, imputer = imputer_of(20, max_iter=1), imputer_of(20, tol=0)
    first, last = (np.nanmean((i.fit_transform(holed) - X) ** 2) / 0.4 for i in (once, imputer))
    assert once.n_iter_ == 1 < imputer.n_iter_ < 10
    assert (imputer.oob_errors_ <= once.oob_errors_).all()
    assert imputer.oob_errors_.mean() == pytest.approx(last, rel=0.06)
    assert once.oob_errors_.mean() == pytest.approx(first, rel=0.06)
    assert last < 0.35  # the mean would give 1.16
    assert_array_equal(imputer.transform(holed), imputer_of(20, tol=0).fit_transform(holed))


def test_a_column_of_many_levels_takes_no_memory_for_each_row_and_level(monkeypatch):
    monkeypatch.setattr("gpuforest.impute.VOTE_CELLS", 2**18)
    monkeypatch.setattr("gpuforest.impute.PROBE_ROWS", 200)
    n_rows, n_levels = 24_000, 600
    levels = np.arange(n_rows) % n_levels
    X = np.column_stack([levels // 2, np.where(np.arange(n_rows) % 101, levels, np.nan)])
    tracemalloc.start()
    imputer = imputer_of(1, max_features=None, categorical_features=[1]).fit(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * n_rows * n_levels
    assert 0.4 < imputer.oob_errors_[1] < 0.7  # each row may be of two levels


def test_scoring_some_rows_changes_no_filled_cell(device, monkeypatch):
    monkeypatch.setattr("gpuforest.impute.PROBE_ROWS", 30)
    holed = correlated(100, 0.2)[1][:, :3]
    holed[:, 0] = holed[:, 0].round()
    options = {"max_iter": 2, "max_depth": 3, "categorical_features": [0]}
    expected = imputer_of(3, **options).fit_transform(holed)
    monkeypatch.setattr("gpuforest.impute.VOTE_CELLS", 1)
    assert_array_equal(imputer_of(3, device=device, **options).fit_transform(holed), expected)


def test_a_fit_on_whole_rows_fills_new_rows_with_several_blanks():
    imputer, (X, holed) = imputer_of(20).fit(correlated(1000, 0)[0]), correlated(1000, 0.4, seed=1)
    assert imputer.n_iter_ == 1
    assert np.mean((imputer.transform(holed) - X)[np.isnan(holed)] ** 2) < 0.4


def test_a_column_of_blanks_or_of_identifiers_stays_as_it_is():
    frame = HOLED[["step", "float"]].assign(
        none=np.nan, name=[None, *(f"n{i}x" for i in range(1, N))]
    )
    with pytest.warns(UserWarning) as caught:
        filled = (imputer := imputer_of()).fit_transform(frame)
    messages = " ".join(str(warning.message) for warning in caught)
    assert "'none' of X is all missing" in messages
    assert "'name' of X has few values that repeat" in messages
    assert_frame_equal(filled, frame.assign(float=FULL["float"].to_numpy()))
    assert np.isnan(imputer.oob_errors_).tolist() == [False, False, True, True]
    with pytest.warns(UserWarning, match="all missing"):
        assert np.isnan(imputer_of().fit_transform([[np.nan]])).all()


def test_a_lone_column_gets_about_its_mean():
    assert_allclose(imputer_of(200).fit_transform([[1], [3], [np.nan]])[2], 2, atol=0.15)


def test_it_works_in_a_pipeline_and_with_set_output():
    X, holed = correlated(300, 0.2)
    pipeline = make_pipeline(imputer_of(), LinearRegression()).set_output(transform="pandas")
    assert pipeline.fit(holed, X.sum(axis=1)).score(holed, X.sum(axis=1)) > 0.95
    assert pipeline[0].transform(holed).columns.tolist() == ["x0", "x1", "x2", "x3", "x4"]
    filled = imputer_of(max_features=None).set_output(transform="pandas").fit_transform(HOLED)
    assert_frame_equal(filled, FULL)


@pytest.mark.parametrize("wanted", ["pandas", "polars"])
def test_set_output_keeps_the_types_of_another_librarys_frame(wanted):
    arrow, polars = pytest.importorskip("pyarrow"), pytest.importorskip("polars")
    holed, full = (
        arrow.table(t[["step", "float", "int", "text", "instant"]].reset_index(drop=True))
        for t in (HOLED, FULL)
    )
    expected = (
        full.to_pandas(ignore_metadata=True) if wanted == "pandas" else polars.DataFrame(full)
    )
    imputer = imputer_of(max_features=None).set_output(transform=wanted)
    for frame in (holed.replace_schema_metadata(), polars.from_arrow(holed)):
        assert imputer.fit_transform(frame).equals(expected)


def test_a_saved_or_pickled_imputer_fills_the_same(fitted, tmp_path):
    holed = correlated(200, 0.3)[1]
    for imputer, table in (fitted, HOLED), (imputer_of().fit(holed), holed):
        imputer.save(tmp_path / "model")
        for copy in gpuforest.load(tmp_path / "model"), pickle.loads(pickle.dumps(imputer)):
            assert pd.DataFrame(copy.transform(table)).equals(
                pd.DataFrame(imputer.transform(table))
            )
            assert_array_equal(copy.oob_errors_, imputer.oob_errors_)
            assert copy.n_iter_ == imputer.n_iter_


@pytest.mark.parametrize(
    "damage",
    [
        lambda part: part["steps"].pop(0),
        lambda part: part["steps"][0].update(column=99),
        lambda part: part["decoders"][5].update(form="float"),
        lambda part: part["decoders"][5].update(cells=[]),
    ],
)
def test_a_file_whose_parts_do_not_match_is_refused(fitted, damage, tmp_path):
    fitted.save(path := tmp_path / "model")
    header = read_file(path)
    damage(header["imputation"])
    write_file(path, header)
    with pytest.raises(gpuforest.ModelFileError, match="imputation"):
        gpuforest.load(path)


def test_cells_that_a_file_cannot_hold_are_named(tmp_path):
    colour = enum.Enum("Colour", {"RED": "red", "BLUE": "blue"})
    imputer = imputer_of().fit([[0, colour.RED], [1, colour.BLUE]] * 9)
    assert imputer.transform([[1, None]])[0, 1] is colour.BLUE
    with pytest.raises(TypeError, match="values of column 1"):
        imputer.save(tmp_path / "model")


@pytest.mark.parametrize("bad", [{"max_iter": 0}, {"tol": -1}, {"n_estimators": 0}], ids=str)
def test_a_bad_parameter_is_named(bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        imputer_of().set_params(**bad).fit(HOLED)


def test_infinite_and_huge_values_are_refused_by_their_column(fitted):
    with pytest.raises(ValueError, match="Column 'float' of X holds values beyond"):
        imputer_of().fit(HOLED.assign(float=1e200))
    for use in (imputer_of().fit, fitted.transform):
        with pytest.raises(ValueError, match="infinity in column 'float'"):
            use(HOLED.assign(float=np.inf))


@estimator_checks.parametrize_with_checks([imputer_of(2)])
def test_scikit_learns_conventions_hold(estimator, check):
    check(estimator)
