"""Columns that are empty, of another kind than in the fit, unusable, or past a limit."""

import datetime as dt
import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from gpuforest._tables import (
    read_training_table,
    schema,
)
from tests.tables.common import NAN, NOON, frame

pl = pytest.importorskip("polars")

FITTED = frame(n=[1, 2], t=["a", "b"], d=NOON, c=pd.Categorical([1, 2]), e=[None, None])


@pytest.mark.parametrize(
    "nothing",
    [
        pd.DataFrame([[None] * 5]),
        pd.DataFrame([[NAN] * 5]),
        pd.DataFrame([[pd.NaT] * 5]),
        pd.DataFrame([[None] * 5], dtype="category"),
        pd.DataFrame([[None] * 5], dtype=pd.CategoricalDtype(["p", "q"])),
        pl.DataFrame([[None]] * 5),
        pl.DataFrame([[None]] * 5).cast(pl.String),
        pa.table([[None]] * 5, list("ntdce")),
    ],
)
def test_a_column_of_missing_values_may_have_any_type(length, nothing):
    assert np.isnan(read_training_table(FITTED)[1].read(nothing)).all()


def test_a_column_that_was_empty_may_hold_anything_later():
    table, fitted = read_training_table(FITTED)
    assert_array_equal(fitted.read(FITTED.assign(e="word")), table)


@pytest.mark.parametrize(
    ("name", "values", "message"),
    [
        ("n", ["1", "two"], "'two', text among numbers .* fitted on numbers"),
        ("n", [1, "2,5"], "'2,5', a number with .* fitted on numbers"),
        ("n", ["2024-01-01", None], "dates without a time zone, but .* fitted on numbers"),
        ("t", [1, 2], "numbers, but .* fitted on text"),
        ("c", ["one", "two"], "text .* fitted on numbers"),
        ("d", [1, 2], "numbers, but .* fitted on dates"),
        ("d", NOON.dt.tz_localize(None), "dates without a time zone, but .* with a time zone"),
    ],
)
def test_a_column_of_another_kind_is_named(name, values, message):
    with pytest.raises(ValueError, match=f"^Column '{name}' of X holds {message}"):
        read_training_table(FITTED)[1].read(FITTED.assign(**{name: values}))


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (frame(a=0, x=[[1], [2]]), "'x' of X holds a list"),
        (frame(a=0, x=["word"] * 200 + [{}]), "'x' of X holds a dict"),
        (frame(a=0, x=[(1, 2), (3, 4)]), "'x' of X holds a tuple"),
        (frame(a=0, x=[1j, 2j]), "'x' of X .*Complex data"),
        (frame(a=0, x=[1.5, 2, 3, "four"]), "'x' of X holds 'four', text among numbers"),
        (frame(a=0, x=[dt.date.today(), "soon"]), "'x' of X holds dates .* and text .*'soon'"),
        (frame(a=0, x=pd.Series([10**400, 1], dtype=object)), "'x' of X .* too large"),
        (frame(a=0, x=pd.Categorical([1, np.inf])), "infinity in column 'x'"),
        (pl.DataFrame({"a": 0, "x": [[1], [2]]}), "'x' of X is nested"),
        (pa.table({"a": [0], "x": [{"b": 1}]}), "'x' of X is nested"),
        ([[0, [1, 2]], [0, 3]], "1 of X holds a list"),
        (np.zeros(2, [("a", "f4"), ("x", "f4", 2)]), "'x' of X is nested"),
        (pd.DataFrame([[1, 2]], columns=["x", "x"]), "(?s)duplicate column names.*'x'"),
        (pa.table([[1], [2]], names=["x", "x"]), "(?s)duplicate column names.*'x'"),
        (pl.LazyFrame({"x": [1]}), "lazy frame"),
    ],
)
def test_an_unusable_column_is_named(length, X, message):
    with pytest.raises((ValueError, TypeError), match=message):
        read_training_table(X)


def test_text_among_numbers_is_a_level_if_the_user_says_so():
    table, fitted = read_training_table([[10], ["many"], [9.0]], [0])
    assert table[:, 0].tolist() == [1, 2, 0]
    assert_array_equal(fitted.read([[9], [11]]), [[0], [NAN]])


def test_an_identifier_column_keeps_only_its_common_values():
    X = frame(id=[f"user{i}" for i in range(2000)] + ["guest"] * 3)

    with pytest.warns(UserWarning, match="'id' of X looks like an identifier.* 2,000 values"):
        table, fitted = read_training_table(X)

    assert_array_equal(table[:, 0], [NAN] * 2000 + [0] * 3)
    assert b"user" not in pickle.dumps(fitted)


def test_levels_go_up_to_their_limit():
    table, fitted = read_training_table(np.arange(3 * 65_535)[:, None] // 3 * 7, [0])
    assert fitted.level_starts.tolist() == [0, 65_535]
    assert table.max() == 65_534
    with pytest.raises(ValueError, match="Column 0 of X has 65,536 levels.* limit is 65,535"):
        read_training_table(np.arange(3 * 65_536)[:, None] // 3, [0])


@pytest.mark.parametrize(
    ("shape", "what"), [((2**30 + 1, 1), "rows"), ((1, schema.MAX_FEATURES + 1), "columns")]
)
def test_a_table_past_the_limits_is_refused_unread(shape, what):
    with pytest.raises(ValueError, match=f"{max(shape):,} {what}, and the limit is"):
        read_training_table(np.broadcast_to("text", shape))


@pytest.mark.parametrize("n_rows", [1, 30])
def test_a_wide_frame_reads_as_its_columns_do_one_by_one(monkeypatch, n_rows):
    rng, dtypes = np.random.default_rng(0), ["f4", "i8", "?", "f8", "u1"]
    columns = {f"x{j}": rng.uniform(0, 2, 30).astype(dtypes[j % 5]) for j in range(40)}
    columns |= {"x3": rng.choice(["a", "b"], 30), "x6": 2**60 + np.arange(30), "x9": NOON[0]}
    X = pd.DataFrame(columns)
    table, fitted = read_training_table(X)
    later = fitted.read(X[:n_rows])

    monkeypatch.setattr("gpuforest._tables.frames.MANY_COLUMNS", 99)

    assert_array_equal(table, read_training_table(X)[0], strict=True)
    assert_array_equal(later, table[:n_rows])


@pytest.mark.parametrize(
    ("row", "advice"), [(FITTED.iloc[0], r"iloc\[\[0\]\]"), ({"n": 1}, r"one row as \[X\]")]
)
def test_a_bare_row_is_refused_with_the_way_to_pass_it(row, advice):
    with pytest.raises((TypeError, ValueError), match=advice):
        read_training_table(row)
