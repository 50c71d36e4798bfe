"""Tables whose columns differ come back in their own container and types."""

import datetime as dt
from decimal import Decimal

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import pdist

from gpuforest._backends import get_backend
from gpuforest.sampling import SMOTE, RandomOverSampler, RandomUnderSampler
from gpuforest.sampling._metric import MAX_AXES, make_space

ROWS = np.arange(100)
RARE = ROWS < 10
DAYS = np.datetime64("2024-03-01") + 10 * ROWS
INSTANTS = np.datetime64("1999-01-01", "ns") + ROWS * (10**16 + 1)  # float64 would round them
LEVELS = np.where(RARE, np.where(ROWS % 2, "u", "w"), "v")


def resample(X, device="cpu", **parameters):
    return SMOTE(random_state=0, device=device, **parameters).fit_resample(X, RARE)[0]


def arrow_table():
    pa = pytest.importorskip("pyarrow")
    gap = ROWS == 3
    return pa.table(
        {
            "x": pa.array(ROWS * 1.0),
            "single": pa.array(np.float32(ROWS), mask=gap),
            "count": pa.array(10 * ROWS, pa.int16(), mask=gap),
            "wide": pa.array(2**62 + 1 + 10 * ROWS, mask=gap),
            "flag": pa.array(ROWS % 2 == 0, mask=gap),
            "text": pa.array(LEVELS, mask=gap),
            "level": pa.array(LEVELS).dictionary_encode(),
            "day": pa.array(DAYS, mask=gap),
            "instant": pa.array(INSTANTS, pa.timestamp("ns", "Europe/Paris"), mask=gap),
            "span": pa.array((DAYS - DAYS[0]).astype("m8[ms]")),
            "price": pa.array([Decimal(int(i)) / 10 for i in ROWS], pa.decimal128(5, 2)),
            "clock": pa.array([dt.time(i % 24) for i in ROWS]),
            "empty": pa.nulls(100, pa.float64()),
        }
    )


def in_container(table, container):
    if container == "polars":
        return pytest.importorskip("polars").from_arrow(table)
    if container.startswith("pandas"):
        pd = pytest.importorskip("pandas")
        nullable = {table["wide"].type: pd.Int64Dtype(), table["count"].type: pd.Int16Dtype()}
        mapper = pd.ArrowDtype if container == "pandas on arrow" else nullable.get
        return table.to_pandas(types_mapper=mapper, date_as_object=False).set_index(ROWS[::-1])
    return table.to_batches()[0] if container == "batch" else table


def types_of(frame):
    return frame.schema if hasattr(frame, "schema") else frame.dtypes.to_dict()


def as_arrow(frame):
    table = (
        frame.to_arrow()
        if hasattr(frame, "to_arrow")
        else pytest.importorskip("pyarrow").table(frame)
    )
    return table.select([name for name in table.column_names if "index" not in name])


CONTAINERS = ["arrow", "batch", "polars", "pandas", "pandas on arrow"]


@pytest.mark.parametrize("container", CONTAINERS)
def test_every_column_moves_by_the_same_step_in_its_own_type(container):
    X = in_container(arrow_table(), container)

    result = resample(X, scale=True)

    assert (type(result), types_of(result), len(result)) == (type(X), types_of(X), 180)
    assert as_arrow(result)[:100].to_pylist() == as_arrow(X).to_pylist()
    new = as_arrow(result)[100:]
    assert 0 < new["count"].null_count == new["instant"].null_count == new["text"].null_count
    x = new["x"].to_numpy()
    nearest = new["price"].to_numpy().astype(float) * 10  # the row that copies come from
    assert (nearest == nearest.round()).all() and (x != x.round()).all()
    assert new["level"].to_pylist() == LEVELS[nearest.astype(int)].tolist()
    new = new.filter(new["single"].to_numpy() % 1 > 0)  # both parents are complete
    x = new["x"].to_numpy()
    assert len(x) > 40
    assert_allclose(new["single"], x, rtol=1e-6)
    assert_array_equal(new["count"], np.rint(10 * x))
    assert_array_equal(new["wide"].to_numpy() - (2**62 + 1), np.rint(10 * x))
    assert_array_equal(new["day"].to_numpy(), DAYS[0] + np.rint(10 * x).astype(int))
    assert_array_equal(new["span"].to_numpy(), np.rint(10 * x).astype("m8[D]"))
    assert_allclose((new["instant"].to_numpy() - INSTANTS[0]).astype(float), 1e16 * x, rtol=1e-12)


def test_a_mixed_table_gives_the_same_rows_on_any_device(device):
    assert resample(arrow_table(), device).equals(resample(arrow_table()))


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize("kind", [RandomOverSampler, RandomUnderSampler])
def test_copying_samplers_take_any_frame(container, kind):
    X = in_container(arrow_table(), container)
    result, _ = kind(random_state=0).fit_resample(X, RARE)
    rows, _ = kind(random_state=0).fit_resample(ROWS[:, None], RARE)
    assert (type(result), types_of(result)) == (type(X), types_of(X))
    assert as_arrow(result).to_pylist() == as_arrow(X).take(rows[:, 0]).to_pylist()


def test_dropping_rows_keeps_their_labels_and_adding_rows_numbers_them_afresh():
    pd = pytest.importorskip("pandas")
    X = pd.DataFrame({"i": ROWS}, index=pd.Index(1000 - ROWS, name="customer"))
    y, sampler = pd.Series(RARE, X.index), RandomUnderSampler(random_state=0)

    for given in (y, y.reset_index(drop=True)):
        rows, labels = sampler.fit_resample(X, given)
        pd.testing.assert_frame_equal(rows, X.iloc[sampler.sample_indices_])
        pd.testing.assert_index_equal(labels.index, rows.index)
    pd.testing.assert_series_equal(sampler.fit_resample(X.to_numpy(), y)[1], y[rows.index])
    for part in RandomOverSampler().fit_resample(X, y):
        assert part.index.tolist() == list(range(180))


def test_new_rows_hold_only_levels_of_their_class(device):
    pd = pytest.importorskip("pandas")
    X = pd.DataFrame({"i": ROWS * 1.0, "c": pd.Categorical(LEVELS, list("wvuz"), ordered=True)})
    result = resample(X, device)
    assert set(result["c"][100:]) == {"u", "w"}
    assert result["c"].dtype == X["c"].dtype


def test_numbers_can_be_named_as_levels_in_frames_and_arrays():
    pd = pytest.importorskip("pandas")
    X = np.c_[ROWS, ROWS % 3 * 50]
    expected = resample(X, categorical_features=[1])
    assert set(expected[:, 1]) == {0, 50, 100} < set(resample(X)[:, 1])
    for second_type in (np.int64, np.int8):
        frame = pd.DataFrame(X, columns=["a", "b"]).astype({"b": second_type})
        result = resample(frame, categorical_features=["b"])
        pd.testing.assert_frame_equal(
            result, pd.DataFrame(expected, None, ["a", "b"]).astype(frame.dtypes)
        )


def test_objects_lists_and_fields_give_the_same_cells():
    fields = np.rec.fromarrays([ROWS / 7, 10 * ROWS, LEVELS], names="a,b,c").view(np.ndarray)
    expected = resample(fields)
    assert expected.dtype == fields.dtype
    assert (expected["b"][100:] % 10 > 0).any()
    for X in (fields.tolist(), np.array(fields.tolist(), object)):
        result = resample(X)
        assert list(map(tuple, result)) == expected.tolist()
        assert list(map(type, result[-1])) == [float, int, str]


def test_a_table_of_levels_alone_gets_copies():
    X = np.c_[LEVELS, np.array(list("abcde"))[ROWS % 5]]
    with pytest.warns(UserWarning, match="Every column is categorical, so SMOTE"):
        assert set(map(tuple, resample(X)[100:])) == set(map(tuple, X[RARE]))


@pytest.mark.parametrize(("scale", "gap"), [(False, 3), (True, 1)])
def test_a_different_level_is_as_far_as_the_median_deviation(scale, gap):
    signs = np.tile([-1.0, 1], 4)
    X = np.c_[signs, 3 * signs, 8 * signs, np.ones(8), [5, 5, 5, 5, 70, 70, np.nan, np.nan]]
    points, _ = make_space(get_backend("cpu"), X, np.arange(5) == 4, scale)
    assert_allclose(pdist(points[::2]), [0, gap, gap, gap, gap, gap])


def test_many_levels_take_few_axes_and_stay_about_equally_far_apart():
    points, _ = make_space(get_backend("cpu"), np.arange(500.0)[:, None], np.array([True]), False)
    assert points.shape[1] <= 1 + MAX_AXES
    assert_allclose(pdist(points), 1, atol=0.4)
    assert pdist(points).mean() == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize("kind", [SMOTE, RandomUnderSampler])
def test_arrow_keeps_views_of_text_and_metadata(kind):
    pa = pytest.importorskip("pyarrow", minversion="18")
    fields = [pa.field("i", pa.int64(), nullable=False), ("c", pa.string_view())]
    X = pa.table([ROWS, LEVELS.tolist()], schema=pa.schema(fields, {"from": "a test"}))
    assert kind().fit_resample(X, RARE)[0].schema.equals(X.schema, check_metadata=True)


def test_pandas_keeps_sparse_columns_and_decimals():
    pd = pytest.importorskip("pandas")
    sparse = pd.arrays.SparseArray(ROWS * 1.0, fill_value=0)
    X = pd.DataFrame({"a": sparse, "b": [Decimal(int(i)) / 2 for i in ROWS]})
    result = resample(X)
    assert result.dtypes.equals(X.dtypes)
    assert set(map(type, result["b"])) == {Decimal}
    assert (result["a"].to_numpy()[100:] % 1 > 0).all()
