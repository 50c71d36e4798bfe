"""A schema from a table's parts, against that of the whole table."""

import warnings
from decimal import Decimal
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from gpuforest._tables import read_training_table, survey
from gpuforest._tables.sources import open_table
from gpuforest._tables.survey import Survey

N = 600


def surveyed(parts, categorical_features="from_dtype"):
    surveys = [Survey.of(open_table(part), categorical_features) for part in parts]
    return Survey.join([Survey.join(surveys[:2]), *surveys[2:]]).learn()


def random_table(rng):
    few, many = rng.integers(0, 6, N), rng.integers(0, 300, N)
    seconds = pd.to_datetime(np.where(few == 5, many, many * 86400), unit="s")
    columns = {
        "floats": rng.normal(size=N),
        "integers": many,
        "wide": np.where(few > 3, 2**62 + many, many),
        "offset": 2**60 + many,
        "decimals": [Decimal(int(n)) / 8 for n in many],
        "flags": few > 2,
        "nothing": [None] * N,
        "words": np.array(["Oslo", "Oslo", " Rome", "Rome", "OSLO", None])[few],
        "shops": [f"shop-{n}x" for n in many],
        "names": [f"name-{n}x" for n in range(N)],
        "spelled": np.where(few, many.astype(str), "?"),
        "days": seconds.strftime("%Y-%m-%d"),
        "times": seconds,
        "instants": seconds.tz_localize("Europe/Oslo").where(few > 0),
        "codes": pd.Categorical(many),
        "sizes": pd.Categorical.from_codes(few - 1, list("edcbaz"), ordered=True),
        "months": pd.Categorical(pd.to_datetime(few, unit="D")),
        "mixed": pd.Series(np.array([1, 2.5, "x", "y", None, 1], object)[few]).astype("category"),
    }
    return pd.DataFrame(columns).iloc[np.argsort(few, kind="stable")]


@pytest.mark.parametrize("named", ["from_dtype", None, ["floats", "integers", "spelled", "sizes"]])
@pytest.mark.parametrize("seed", range(3))
def test_the_parts_of_a_sorted_table_give_its_schema_and_its_warnings(seed, named):
    X = random_table(rng := np.random.default_rng(seed))
    cuts = [0, *np.sort(rng.choice(np.arange(1, N), 4, replace=False)), N]
    schema, notes = surveyed([X.iloc[a:b] for a, b in pairwise(cuts)], named)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        table, expected = read_training_table(X, named)
        assert [str(w.message).partition(" of X ")[2] for w in caught] == [n for _, n in notes]
        assert_array_equal(schema.read(X), table)
    assert (schema.encodings, schema.chosen) == (expected.encodings, expected.chosen)


@pytest.mark.parametrize("make", [np.asarray, sparse.csr_array, pd.DataFrame])
@pytest.mark.parametrize("named", [None, [1]])
def test_blocks_of_integers_give_the_schema_of_the_whole(make, named):
    X = np.array([[1, 5], [2, 0], [3, 7], [2**61, 5], [2**61 + 1, 9], [0, 9]])
    schema, _ = surveyed([make(X[:3]), make(X[3:])], named)
    expected = read_training_table(make(X), named)[1]
    assert (schema.encodings, schema.raw_integers) == (expected.encodings, expected.raw_integers)


def test_a_tally_stays_small_and_keeps_the_common_values(monkeypatch):
    monkeypatch.setattr(survey, "MOST_LISTED", 150)
    monkeypatch.setattr(survey, "MOST_SAMPLED", 10)
    monkeypatch.setattr(survey, "MOST_ROWS", 50)
    rows = np.arange(4000)
    names = np.where(rows % 100 < 3, "common", [f"name-{n}x" for n in rows])
    X = pd.DataFrame({"name": names, "time": pd.to_datetime(rows + 2**60)})
    joined = Survey.join([Survey.of(open_table(X[n : n + 500]), None) for n in rows[::500]])
    schema, _ = joined.learn()
    assert [len(tally.counts) for tally in joined.tallies.values()] == [150, 10]
    assert list(schema.encodings[0].numbers) == ["common"]
    assert_array_equal(schema.read(X)[:, 1], rows)


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        ([0.5, 1.5], ["a", "b"], "'x' of X holds numbers in some partitions and levels in others"),
        ([1, 2], pd.to_datetime([1, 2]), "'x' of X holds dates without a time zone and numbers"),
        (*(pd.Categorical(["a"], c, True) for c in (["a", "b"], ["b", "a"])), "other ordered"),
    ],
)
def test_partitions_of_unlike_types_are_refused(first, second, message):
    with pytest.raises(ValueError, match=message):
        surveyed([pd.DataFrame({"x": first}), pd.DataFrame({"x": second})])


def test_partitions_of_other_columns_are_refused():
    with pytest.raises(ValueError, match="different columns"):
        surveyed([pd.DataFrame({"a": [1], "b": [2]}), pd.DataFrame({"b": [1], "a": [2]})])
