"""The quicker ways for one row and for text that seldom repeats change no result."""

import datetime as dt
import warnings
from decimal import Decimal
from unittest import mock

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal, assert_equal

from gpuforest._tables import read_training_table, series
from gpuforest._tables.schema import Schema
from gpuforest._tables.sources import open_table
from gpuforest._tables.spelling import Texts
from gpuforest._tables.unseen import open_levels
from tests.tables.common import NAN, frame

pl = pytest.importorskip("polars")

NUMBERS = ["1", "2", "-3", "950", "3.0", "3", "3.1", "4.25", "1e3", "true", str(2**60), " 7 "]
TIMES = ["2024-03-04", "2024-03-05T10:30:01.25", "2024-03", "2024Q1", "2010-11", "2011-12"]
ODD = [None, "", "?", "3.10", "1.250", "007", "A1", "B2", "12 kg", "2024-02-30", "12:30", "a\0b"]


def outcome(read):
    """The result or the error, and the warnings."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            result = read()
        except (TypeError, ValueError) as error:
            result = repr(error)
    return result, [str(warning.message) for warning in caught]


def text_tables(texts):
    for dtype in ("str", pd.StringDtype("python"), object):
        yield frame(x=pd.Series(texts, dtype=dtype))
    yield pl.DataFrame({"x": texts})
    yield pa.table({"x": pa.chunked_array([texts[:5], texts[5:]], pa.string())})
    yield np.array(texts, object)[:, None]


@pytest.mark.parametrize("seed", range(60))
def test_text_reads_alike_with_and_without_a_search_for_repeats(monkeypatch, seed):
    rng = np.random.default_rng(seed)
    pool = [*rng.choice(TIMES if seed % 3 else NUMBERS, seed % 7 + 1), *rng.choice(ODD, seed % 4)]
    texts = [text and str(text) for text in rng.choice(np.array(pool, object), 70)]
    texts[0] = str(pool[0])
    keep, choice = rng.random(70) < 0.8 if seed % 2 else None, None if seed % 5 else [0]

    def read(X):
        table, schema = read_training_table(X, choice, keep)
        return table, schema.encodings, schema.read(X, keep=keep)

    expected = [outcome(lambda X=X: read(X)) for X in text_tables(texts)]
    monkeypatch.setattr(series, "is_worth_listing", lambda *_: False)
    for X, listed in zip(text_tables(texts), expected, strict=True):
        assert open_table(X).column(0).has_repeats
        assert_equal(outcome(lambda X=X: read(X)), listed)


def test_only_long_text_of_many_numbers_is_left_unlisted():
    numbers = np.random.default_rng(0).random(2**16)
    texts = list(map(repr, numbers.tolist()))
    texts[5], numbers[5] = None, NAN
    for X in text_tables(texts):
        assert open_table(X).column(0).has_repeats
        assert_array_equal(read_training_table(X)[0][:, 0], numbers)
    rows = np.arange(2**16)
    padded, words = np.strings.zfill(rows.astype(str), 6), np.strings.add("u", rows.astype(str))
    for listed in (
        texts[:1000],
        (rows % 1000).astype(str),
        (rows // 99).astype(str),
        padded,
        words,
    ):
        assert not open_table(frame(x=listed)).column(0).has_repeats
    texts[-1], numbers[-1] = 2, 2  # no text, and not missing
    assert_array_equal(read_training_table(np.array(texts, object)[:, None])[0][:, 0], numbers)


def test_each_of_many_shapes_is_listed_once():
    rng = np.random.default_rng(0)
    texts = ["".join(rng.choice(list("abc19é.-"), size)) for size in rng.integers(0, 12, 20_000)]
    found = Texts(np.array(texts, object))
    assert len(set(found.shapes)) == len(found.shapes)
    expected = [text.replace("1", "0").replace("9", "0") for text in texts]
    assert [found.shapes[number] for number in found.shape_of] == expected


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("cells", [["b", b"a", "a", "c"], [1, Decimal("0.1"), 0.1, 2]])
def test_two_types_of_one_value_are_one_level(cells):
    table, schema = read_training_table(np.array(cells, object)[:, None], [0])
    assert table[:, 0].tolist() == [1, 0, 0, 2]
    assert schema.encodings[0].numbers == {cells[2]: 0, cells[0]: 1, cells[3]: 2}


DAY = pd.Timestamp("2024-03-04")
FITTED = {
    "floats": [0.5, 1.5, 2.5],
    "wide": [2**60, 2**60 + 1, 2**60 + 5],
    "words": ["north", "south", "12"],
    "codes": pd.Categorical([1, 12, 0.1]),
    "mixed": ["X", 1, 12],
    "ordered": pd.Categorical(["south", "north", "12"], ["south", "north", "12"], ordered=True),
    "days": DAY + pd.to_timedelta([0, 1, 2], "D"),
    "day levels": pd.Categorical(DAY + pd.to_timedelta([0, 1, 2], "D")),
    "seconds": DAY + pd.to_timedelta([0, 1, 2], "s"),
    "nanoseconds": DAY + pd.to_timedelta([0, 1, 2], "ns"),
    "instants": (DAY + pd.to_timedelta([0, 1, 2], "s")).tz_localize("UTC"),
    "durations": pd.to_timedelta([0, 1, 2], "s"),
    "clock": [dt.time(12, 30), dt.time(1), dt.time(2)],
    "blank": [None] * 3,
}
CELLS = [
    *(None, NAN, np.inf, 0.1, np.float32(0.1), 12.0, 12, True, 2**24 + 1, 2**60 + 1),
    *("north", " NORTH", "X", "", "?", "12", "-0.1", "1e400", "true", "1,5", str(2**60 + 1)),
    *("2024-03-05", "2024-03-04T00:00:01.5", "2024-03-04T01:00+01:00", "2024-02-30", "12:30"),
    *(DAY, DAY + pd.Timedelta(1), DAY.tz_localize("Asia/Tokyo"), DAY.date(), pd.Timedelta("1.5s")),
]


@pytest.mark.parametrize("name", FITTED)
def test_one_row_reads_as_it_does_among_others(name):
    schema = open_levels(read_training_table(frame(x=FITTED[name], y=[0.0, 1, 2]))[1])
    for cell in CELLS:
        records = [{"x": cell, "y": 1}] * 2
        typed = frame(x=[cell] * 2, y=pd.Categorical([1, 1]))
        objects, categories = np.array([[cell, 1]] * 2, object), typed.astype("category")
        for X in (records, objects, typed, categories, pl.from_pandas(typed.astype({"y": int}))):
            assert open_table(X[:1]).row
            expected = outcome(lambda X=X: schema.read(X)[:1])
            assert_equal(outcome(lambda X=X: schema.read(X[:1])), expected, f"{cell!r}")


@pytest.mark.parametrize("cell", [np.inf, -np.inf])
def test_infinity_is_refused_among_words_as_it_is_alone(cell):
    rows = [{"x": cell}, {"x": "north"}, {"x": "south"}]
    schema = read_training_table(rows[1:])[1]
    for read, X in ((schema.read, rows), (read_training_table, rows)):
        with pytest.raises(ValueError, match="infinity"):
            read(X)


def test_one_row_may_hold_a_date_that_python_cannot():
    X = frame(x=pd.arrays.ArrowExtensionArray(pa.array([10**7, 3], pa.date32())))
    assert read_training_table(X)[1].read(X[:1]).tolist() == [[10**7]]


def test_a_plain_row_needs_no_column_and_keeps_its_width():
    X = frame(town=pd.Categorical(["a", "b"]), day=[DAY] * 2, size=np.float32([1, 2]), n=[3, 4])
    schema = read_training_table(X)[1]
    record = {"n": "4", "size": "2.0", "day": "2024-03-04", "town": "b"}
    with mock.patch.object(Schema, "_encode", side_effect=AssertionError):
        row, typed = (
            schema.read(open_table([record]).in_order(schema.names, None)),
            schema.read(X[1:]),
        )
    assert row.tolist() == typed.tolist() == [[1, 19786, 2, 4]]
    assert typed.dtype == schema.read(X).dtype == np.float32
