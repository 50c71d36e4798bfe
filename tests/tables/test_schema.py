"""What `read_training_table` and `Schema.read` make of a table, without growing trees."""

import datetime as dt
import pickle
import uuid
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy import sparse
from scipy.stats import rankdata

from gpuforest._tables import (
    dense_chunks,
    device_of,
    read_training_table,
    to_device,
    to_host,
)
from tests.tables.common import NAN, NOON, frame

pl = pytest.importorskip("polars")


def containers(values, arrow_type):
    """One column, stored in every way that holds it exactly."""
    table = pa.table({"x": pa.array(values, arrow_type)})
    yield table
    yield table.to_batches()[0]
    yield pa.concat_tables([table[:1], table[1:]])
    yield pl.from_arrow(table)
    yield table.to_pandas(types_mapper=pd.ArrowDtype)
    yield frame(x=pd.Series(values, dtype=object))
    yield [[value] for value in values]
    if arrow_type == pa.int64():
        yield frame(x=pd.array(values, "Int64"))
        yield np.ma.array([[v or 0] for v in values], mask=[[v is None] for v in values])
    elif arrow_type == pa.bool_():
        yield frame(x=pd.array(values, "boolean"))
    else:
        yield table.to_pandas()
    if arrow_type == pa.string():
        declared = sorted({"unused", *values} - {None}, reverse=True)
        yield frame(x=pd.Categorical(values, declared))
        yield pl.DataFrame({"x": pl.Series(values, dtype=pl.Categorical)})
        yield pa.table({"x": pa.array(values, arrow_type).dictionary_encode()})
        yield pa.table({"x": pa.array(values, pa.string_view())})
        yield np.array(values, np.dtypes.StringDType(na_object=None))[:, None]


MOMENTS = st.datetimes(dt.datetime(1700, 1, 1), dt.datetime(2200, 1, 1))
VALUES = {
    "text": (pa.string(), st.text("aé 1", max_size=2).map("B{}B".format)),
    "booleans": (pa.bool_(), st.booleans()),
    "integers": (pa.int64(), st.integers(-(2**63), 2**63 - 1) | st.integers(2**60, 2**60 + 9)),
    "floats": (pa.float64(), st.floats(allow_nan=False, allow_infinity=False)),
    "decimals": (pa.decimal128(24, 2), st.decimals(-(10**20), 10**20, places=2)),
    "dates": (pa.date32(), st.dates()),
    "moments": (pa.timestamp("ns"), MOMENTS),
    "instants": (pa.timestamp("us", "UTC"), MOMENTS.map(lambda t: t.replace(tzinfo=dt.UTC))),
    "durations": (pa.duration("us"), st.timedeltas(dt.timedelta(-9999), dt.timedelta(9999))),
    "clock": (pa.time64("us"), st.times()),
}


@settings(max_examples=12)
@given(data=st.data(), as_levels=st.booleans())
@pytest.mark.parametrize("name", VALUES)
def test_every_container_gives_one_table_in_the_order_of_the_values(length, name, data, as_levels):
    arrow_type, elements = VALUES[name]
    values = data.draw(st.lists(st.none() | elements, min_size=2, max_size=7))
    as_levels &= name != "decimals"  # as levels they are matched with floats
    distinct = sorted(set(values) - {None})
    ranks = [NAN if value is None else distinct.index(value) + 1 for value in values]
    stored = list(containers(values, arrow_type))
    expected, first = read_training_table(stored[0], [as_levels])

    assert_array_equal(rankdata(expected[:, 0], "dense", nan_policy="omit"), ranks)
    for X in stored:
        table, fitted = read_training_table(X, [as_levels])
        if not fitted.raw_integers:
            assert_array_equal(table, expected, err_msg=repr(X))
        assert_array_equal(first.read(X), expected, err_msg=repr(X))


def test_levels_are_the_sorted_values_of_the_kept_rows():
    X = frame(n=[5, 6, 7, 8, 9], t=["b", "z", None, "a", "b"], c=pd.Categorical([9, 1, 4, 4, 9]))

    table, fitted = read_training_table(X, keep=np.array([1, 0, 1, 1, 1], bool))

    assert_array_equal(
        table.T, np.float32([[5, 7, 8, 9], [1, NAN, 0, 1], [1, 0, 0, 1]]), strict=True
    )
    assert_array_equal(fitted.level_starts, np.int32([0, 0, 2, 4]), strict=True)
    assert_array_equal(fitted.read(X[1:2]), [[6, NAN, NAN]])
    assert fitted.names.tolist() == ["n", "t", "c"]
    assert pickle.loads(pickle.dumps(fitted)).encodings == fitted.encodings
    assert fitted != read_training_table(X.drop(1).rename(columns={"n": "m"}))[1]


def test_a_mask_of_another_length_is_refused():
    with pytest.raises(ValueError, match="inconsistent numbers of samples: 2 and 3"):
        read_training_table([[1], [2]], keep=np.ones(3, bool))


@pytest.mark.parametrize(
    ("choice", "n_levels"),
    [
        ("from_dtype", [0, 2, 2]),
        (None, [0, 2, 0]),
        ([], [0, 2, 0]),
        (["n"], [2, 2, 0]),
        (pd.Index(["c", "n"]), [2, 2, 2]),
        (np.array([2]), [0, 2, 2]),
        ([True, False, False], [2, 2, 0]),
    ],
)
def test_the_choice_of_categorical_columns_never_leaves_out_text(choice, n_levels):
    X = frame(n=[5, 6], t=["b", "a"], c=pd.Categorical([9, 1]))
    assert np.diff(read_training_table(X, choice)[1].level_starts).tolist() == n_levels


@pytest.mark.parametrize("choice", ["n", 0, ["x"], [2], [-1], [True], [0.0], [0, "n"], [True, 1]])
def test_a_bad_choice_is_refused(choice):
    with pytest.raises(ValueError, match="^categorical_features "):
        read_training_table(frame(n=[1], m=[2]), choice)


@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array, sparse.csc_matrix, pd.DataFrame])
def test_a_table_of_numbers_can_have_categorical_columns(store):
    X = np.array([[0, -4, 2**60 + 1], [7, 0, 2**60], [0, 3, 2**60 + 1], [9, 9, 9]])

    table, fitted = read_training_table(store(X), [1], np.arange(4) < 3)

    assert_array_equal(np.vstack([*dense_chunks(table)]), [[0, 0, 1], [7, 1, 0], [0, 2, 1]])
    assert_array_equal(np.vstack([*dense_chunks(fitted.read(store(X)))])[:, 1], [0, 1, 2, NAN])


def test_a_gpu_array_with_categorical_columns_comes_back_to_its_gpu(device):
    where = None if device == "cpu" else "cuda:0"
    X = to_device(np.float32([[0.5, 30], [1.5, 10], [2.5, 20]]), where)

    table, fitted = read_training_table(X, [1], np.array([True, True, False]))

    assert device_of(table) == device_of(fitted.read(X)) == where
    assert_array_equal(to_host(fitted.read(X)), [[0.5, 1], [1.5, 0], [2.5, NAN]])


@pytest.mark.parametrize("choice", [None, [0]])
@pytest.mark.parametrize(
    ("fitted", "later"),
    [
        ([0, 1], [0.0, 1.0]),
        ([0, 1], [False, True]),
        ([0, 1], pd.Categorical([0, 1], [1, 0])),
        ([0.1, 2.0], [Decimal("0.10"), Decimal(2)]),
        ([2**60, 2**60 + 1], np.uint64([2**60, 2**60 + 1])),
        ([2**70, 2**70 + 1], [Decimal(2**70), Decimal(2**70 + 1)]),
        (["a", "é"], [b"a", "é".encode()]),
        ([str(uuid.UUID(int=i)) for i in (1, 2)], [uuid.UUID(int=i) for i in (1, 2)]),
        (pd.cut([1, 5], 2), pd.cut([1, 5], 2).astype(str)),
        (NOON, NOON.dt.tz_convert("Asia/Tokyo").dt.as_unit("ns")),
        (NOON, pd.Series([NOON[0].tz_convert("Asia/Tokyo"), NOON[1]], dtype=object)),
        (NOON, NOON.astype("category")),
        (pd.period_range("2024-01", periods=2, freq="M"), [dt.date(2024, m, 1) for m in (1, 2)]),
        (np.array([1, 2], "m8[s]"), np.array([1000, 2000], "m8[ms]")),
    ],
)
def test_values_are_matched_whatever_their_type(length, fitted, later, choice):
    table, known = read_training_table(frame(x=fitted, f=0.5), choice)
    assert table[0, 0] < table[1, 0]
    assert_array_equal(known.read(frame(x=later, f=0.5)), table)


def test_times_need_not_fit_the_fitted_unit():
    _, days = read_training_table(np.array([[0], [1]], "M8[D]"))
    assert_array_equal(days.read(np.array([[-6], [36], ["NaT"]], "M8[h]")), [[-0.25], [1.5], [NAN]])
    assert days.read(np.array([["1971-01"]], ">M8[M]")) == 365
    _, nanoseconds = read_training_table(np.array([[0], [1]], "M8[ns]"))
    assert nanoseconds.read(np.array([[10**6]], "M8[D]")) == 86_400e15


def test_times_of_day_keep_their_nanoseconds():
    X = pa.table({"x": pa.array([1, None, 2], pa.time64("ns"))})
    for stored in (X, pl.from_arrow(X)):
        table, fitted = read_training_table(stored)
        assert_array_equal(table[:, 0], [1, NAN, 2])
        assert fitted.read(pa.table({"x": pa.array([3], pa.time32("s"))})) == 3e9


STEPS = np.arange(100)


@pytest.mark.parametrize(
    "values",
    [
        2**60 + STEPS,
        np.uint64(2**64 - 100) + STEPS.astype(np.uint64),
        np.datetime64("2024-01-01", "ns") + STEPS,
        np.r_[-(2**63) + STEPS, STEPS, 2**63 - 100 + STEPS],
        np.r_[np.datetime64("1990", "ns") + STEPS, np.datetime64("2024", "ns") + STEPS],
        1 + STEPS * np.finfo(np.longdouble).eps,
        [10**30 + i for i in range(100)],
        [1 + Decimal(i).scaleb(-25) for i in range(100)],
    ],
)
def test_values_that_differ_stay_apart_beside_floats(values):
    X = frame(x=values, f=0.5)

    table, fitted = read_training_table(X)

    assert (np.diff(table[:, 0]) > 0).all()
    assert_array_equal(fitted.read(X[::-7]), table[::-7])


def test_unseen_values_keep_their_place_among_those_kept_apart():
    seen = np.r_[-(2**62) + 5 * STEPS, 2**62 + 5 * STEPS]
    _, fitted = read_training_table(frame(x=seen, f=0.5))
    later = np.r_[-(2**62) + np.arange(-999, 2**17), 2**62 + np.arange(-999, 999)]
    assert (np.diff(fitted.read(frame(x=later, f=0.5))[:, 0]) >= 0).all()


def test_a_schema_keeps_no_values_that_an_offset_tells_apart():
    hashes = np.random.default_rng(0).integers(-(2**63), 2**63, 5000)
    _, fitted = read_training_table(frame(a=2**60 + np.arange(5000), b=hashes, f=0.5))
    assert len(pickle.dumps(fitted)) < 1000


def test_integers_fitted_as_they_are_are_never_rounded_later():
    _, fitted = read_training_table(np.array([[2**60, 1], [2**60 + 1, 2]]))
    with pytest.raises(ValueError, match="Column 0 of X .* would lose precision"):
        fitted.read([[2**60 + 1, None]])


@pytest.mark.parametrize(
    ("values", "dtype"),
    [([2**24], "f4"), ([2**24 + 1], "f8"), ([-(2**24) - 1], "f8"), ([0.1], "f8"), ([True], "f4")],
)
def test_the_table_is_float32_only_where_that_is_exact(values, dtype):
    _, fitted = read_training_table(frame(x=[1], t="a"))
    X = frame(x=values, t="a")
    for table in (read_training_table(X)[0], fitted.read(X)):
        assert_array_equal(table, np.array([[values[0], 0]], dtype), strict=True)


@pytest.mark.parametrize("dtype", ["f4", "f8", "i8"])
def test_a_frame_of_one_block_is_not_copied(length, dtype):
    X = np.ones((5, 3), dtype)
    table, fitted = read_training_table(pd.DataFrame(X, copy=False))
    assert np.shares_memory(table, X)
    assert np.shares_memory(fitted.read(pd.DataFrame(X, copy=False)), X)


@pytest.mark.parametrize(
    "X",
    [
        [[1.5, "b"], (None, "a")],
        np.array([[1.5, "b"], [pd.NA, "a"]], object),
        np.array([(1.5, b"b"), (NAN, b"a")], [("n", ">f4"), ("t", "S3")]),
        np.ma.array([(1.5, "b"), (0, "a")], [("n", "f4"), ("t", "U1")], mask=[(0, 0), (1, 0)]),
        np.ma.masked_equal([[1.5, 1], [9, 0]], 9),
        frame(n=pd.arrays.SparseArray([1.5, NAN]), t=["b", "a"]).set_axis([7, 7]),
        frame(n=[1.5, NAN], t=[1.0, 0.0]).astype(pd.SparseDtype("f8", 0)),
        pl.DataFrame({"n": [1.5, NAN], "t": pl.Series([1, 0], dtype=pl.Int128)}),
    ],
)
def test_rows_and_records_keep_each_columns_type(X):
    assert_array_equal(next(dense_chunks(read_training_table(X)[0])), [[1.5, 1], [NAN, 0]])


def test_an_array_of_strings_holds_numbers_unless_it_is_said_to_hold_levels():
    X = np.array([["10", "b"], ["9", "a"]])
    assert read_training_table(X)[0].tolist() == [[10, 1], [9, 0]]
    assert read_training_table(X, [0])[0].tolist() == [[0, 1], [1, 0]]


@pytest.mark.parametrize(("fitted", "given"), [("f4", "f8"), ("f8", "f4")])
def test_fractions_match_their_levels_in_either_precision(fitted, given):
    _, learnt = read_training_table(np.array([[0.1], [0.7], [2**24]], fitted), [0])

    assert_array_equal(learnt.read(np.array([[0.7], [0.1], [0.1001]], given)), [[1], [0], [NAN]])
    assert_array_equal(learnt.read(np.array([[2**24 + 0.5], [2**24 + 1]])), [[NAN], [NAN]])


def test_intervals_match_whatever_the_type_of_their_ends():
    whole, real = (frame(c=pd.cut([1, 2, 9], edges)) for edges in ([0, 1, 2], [0.0, 1.0, 2.0]))
    for fitted, new in ((whole[:2], real), (real, whole[:2])):
        assert read_training_table(fitted)[1].read(new)[:2].tolist() == [[0], [1]]


def test_a_frame_of_mostly_sparse_columns_stays_sparse():
    dense = frame(a=[0, 2.5, NAN], b=[False, True, False], n=[2**40, 0, 1], t=["y", None, "x"])
    X = dense.astype({"a": pd.SparseDtype("f4", 0), "b": pd.SparseDtype(bool, False)})

    table, fitted = read_training_table(X)

    assert table.matrix.nnz == 7
    for found in (table, fitted.read(X)):
        assert_array_equal(found.matrix.toarray(), read_training_table(dense)[0])


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("first", [0, 1, -1, 0.5])
def test_an_array_is_copied_only_if_its_levels_are_not_their_numbers(monkeypatch, first, order):
    monkeypatch.setattr("gpuforest._tables.assembly.COPY_CELLS", 0)
    monkeypatch.setattr("gpuforest._tables.assembly.COPY_ROWS", 7)
    numbers = np.random.default_rng(0).integers(0, 4, (50, 3)).astype(np.float32)
    numbers[::9, 2] = np.nan
    X = np.array(numbers + np.float32([first, 0, first]), order=order)
    X.flags.writeable = False

    table, schema = read_training_table(X, [0, 2])

    assert (table is X) == (first == 0)
    np.testing.assert_array_equal(table, numbers, strict=True)
    unseen = np.float32([[first + 4, 4, first + 3]])
    np.testing.assert_array_equal(schema.read(unseen), [[np.nan, 4, 3]])
