"""Text that holds numbers or dates is read as those, or refused."""

import csv
import datetime as dt
import io
import json
import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from gpuforest import AdaBoostClassifier
from gpuforest._tables import as_table, read_training_table
from gpuforest._tables.categories import Levels
from gpuforest.sampling import SMOTE
from gpuforest.selection import OOBFeatureSelector
from tests.forest.common import assert_same_trees, classifier, regressor
from tests.tables.common import NAN, frame

pl = pytest.importorskip("polars")
pytestmark = pytest.mark.filterwarnings("error")

PRICES = np.random.default_rng(0).uniform(0, 500, 1800).round(2)
DAYS = pd.date_range("2024-01-01", periods=400)


def containers(texts):
    yield frame(x=texts)
    yield frame(x=pd.Series(texts, dtype=object))
    yield pl.DataFrame({"x": texts})
    yield pa.table({"x": texts})
    yield np.array(texts, object)[:, None]
    yield [[text] for text in texts]
    yield [{"x": text} for text in texts]
    if None not in texts:
        yield np.array(texts)[:, None]


def read(values, *args):
    return read_training_table(frame(x=values), *args)[0][:, 0]


def assert_reads_as(texts, clean):
    expected, schema = read_training_table(frame(x=clean))
    for X in containers(texts):
        table, fitted = read_training_table(X)
        assert_array_equal(table, expected)
        assert fitted.encodings == schema.encodings
        assert_array_equal(schema.read(X), expected)


@pytest.mark.parametrize(("reader", "mark"), [(pd.read_csv, "?"), (pl.read_csv, "N/A")])
def test_one_odd_cell_in_a_csv_gives_the_forest_of_a_missing_one(reader, mark):
    clean = frame(income=np.r_[NAN, PRICES[:299]], town=["Oslo", "Lima", "Pune"] * 100)
    X, y = reader(io.BytesIO(clean.to_csv(index=False, na_rep=mark).encode())), PRICES[:300]
    message = re.escape(f"'income' of X holds {mark!r}")

    with pytest.warns(UserWarning, match=message):
        forest = regressor().fit(X, y)

    assert_same_trees(forest, regressor().fit(clean, y))
    with pytest.warns(UserWarning, match=message):
        assert_array_equal(forest.predict(X), forest.predict(clean))


def test_numbers_as_text_give_the_forest_of_the_numbers():
    rows, y = list(csv.reader(map(str, PRICES))), PRICES > 250
    for model in (classifier(), AdaBoostClassifier(n_estimators=3, random_state=0, device="cpu")):
        expected = model.fit(PRICES[:, None], y).trees_.threshold
        for X in (rows, frame(x=PRICES.astype(str))):
            assert_array_equal(model.fit(X, y).trees_.threshold, expected)


@given(
    st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1)
    | st.lists(st.integers(-(2**70), 2**70), min_size=1)
    | st.lists(st.booleans(), min_size=1),
    st.sampled_from(["{}", " {} "]),
    st.sampled_from([None, "", "  "]),
)
def test_any_numbers_are_read_exactly(length, numbers, padding, blank):
    clean = pd.Series([*numbers, None], dtype=object)
    assert_reads_as([*map(padding.format, numbers), blank], clean)


ZONES = st.integers(-14 * 60, 14 * 60).map(lambda n: dt.timezone(dt.timedelta(minutes=n)))
YEARS = dt.datetime(2, 1, 1), dt.datetime(9998, 1, 1)


@given(
    st.lists(st.dates(), min_size=1)
    | st.lists(st.datetimes(), min_size=1)
    | st.lists(st.datetimes(*YEARS, timezones=ZONES), min_size=1)
    | st.lists(st.times(), min_size=1),
    st.booleans(),
)
def test_any_iso_times_are_read_exactly(times, with_t):
    texts = [time.isoformat() if with_t else str(time) for time in times]
    assert_reads_as([*texts, None], pd.Series([*times, None], dtype=object))


@pytest.mark.parametrize(
    "texts",
    [
        ["2024-01", "2024-02-03", "2024-02-03 04:05", "2024-02-03T04:05:06.123456789"],
        ["2024-01-01T00:00Z", "2024-01-01 09:30:00+0530", "2024-01-01T01:00:00.5-01"],
    ],
)
def test_one_column_may_mix_iso_spellings(length, texts):
    clean = pd.to_datetime(texts, format="ISO8601", utc=texts[0].endswith("Z"))
    assert_reads_as(texts, clean)


def test_dates_as_text_go_on_past_the_fitted_days():
    X, y = frame(day=DAYS.strftime("%Y-%m-%d").repeat(5)), np.arange(400.0).repeat(5)
    assert (regressor().fit(X[:1800], y[:1800]).predict(X[1800:]) == 359).all()


def test_a_row_from_json_gets_the_answer_of_the_typed_row():
    X = frame(day=DAYS, price=PRICES[:400], town=["Oslo", "Lima"] * 200)
    forest = regressor().fit(X, np.arange(400) + X["price"])
    row = json.loads(f'{{"town": "Lima", "price": "{PRICES[31]}", "day": "2024-02-01"}}')

    assert forest.predict([row]) == forest.predict(X[31:32])
    with pytest.raises(ValueError, match="(?s)unseen at fit time:\n- Day.*now missing:\n- day"):
        forest.predict([{"Day": row.pop("day"), **row}])


def test_dicts_may_lack_keys_and_list_them_in_any_order():
    table, fitted = read_training_table([{"a": 1}, {"b": "x", "a": 2}, {"b": "y"}])
    assert_array_equal(table, [[1, NAN], [2, 0], [NAN, 1]])
    assert fitted.names.tolist() == ["a", "b"]
    more, _, _ = fitted.read_more([{"b": "y", "a": 5}, {"b": "x"}], "from_dtype", None)
    assert_array_equal(more, [[5, 1], [NAN, 0]])
    with pytest.raises(TypeError, match="Some rows of X are dicts"):
        read_training_table([{"a": 1}, [2]])


@pytest.mark.parametrize("mark", ["?", "-", "NA", "n/a", "NULL", "nan", "#DIV/0!", "#N/A", "\\N"])
def test_a_mark_counts_as_missing_however_common_it_is(mark):
    with pytest.warns(UserWarning, match=re.escape(repr(mark))):
        assert_array_equal(read([mark] * 200 + ["7", 8.5]), [NAN] * 200 + [7, 8.5])
    with pytest.warns(UserWarning, match=re.escape(repr(mark))):
        assert_array_equal(read(["1970-01-03", mark]), [2, NAN])


NUMBER_SPELLINGS = [
    "{:,.2f}".format,
    "{:,.0f}".format,
    lambda x: f"{x:.1f}".replace(".", ","),
    lambda x: f"{x:_.2f}".replace(".", ",").replace("_", "."),
    lambda x: f"{x:_.0f}".replace("_", "."),
    lambda x: f"{x:_.0f}".replace("_", "\N{NO-BREAK SPACE}"),
    lambda x: f"{x:_.2f}".replace("_", "'"),
    *(f"{{:.0f}}{unit}".format for unit in (" kg", "kg", "%", " €", " m2", " km/h", "-", " sq ft")),
    *(f"{sign}{{:.0f}}".format for sign in ("$", "-$", "€ ", "USD ", "R$ ", "<", "\N{MINUS SIGN}")),
    "({:.0f})".format,
    *(f"{{:.1f}} {unit}".format for unit in ("L/100km", "± 0.5", "out of 10", "years old")),
    "[{:.2f}]".format,
    "SEK {:.2f}".format,
    lambda x: f"{x:.0f}".translate({ord("0") + n: 0x660 + n for n in range(10)}),
]
DATE_FORMATS = [
    "%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y", "%d-%m-%Y", "%Y/%m/%d", "%d %b %Y", "%d-%b-%y", "%d%b%Y",
    "%B %d, %Y", "%A, %B %d, %Y", "%b-%y", "%b %Y", "%m/%Y", "%d-%b", "%m/%d/%Y %I:%M %p",
    "%Y-%m-%d %H:%M:%S CET", "%Y%m%dT%H%M%S", "%Y年%m月%d日", "%a %b %d %H:%M:%S %Y",
    "%a, %d %b %Y %H:%M:%S GMT", "%d days %H:%M:%S", "%I:%d %p", "%G-W%V",
    "%d/%b/%Y:%H:%M:%S +0000", "[%d/%b/%Y:%H:%M:%S]", "%Y-%m-%d_%H-%M-%S", "'%Y-%m-%d", "%d.%m.%y",
    "%m/%d/%Y at %I:%M%p", "%dh %mm", "%d hours, %m min", "PT%dM%mS",
]  # fmt: skip


@pytest.mark.parametrize(
    "texts",
    [list(map(spell, PRICES[:300] * 20)) for spell in NUMBER_SPELLINGS]
    + [DAYS.strftime(spelling).tolist() for spelling in DATE_FORMATS]
    + [
        [f"{n} kg" for n in range(1, 22)] * 20,
        [f"{n * 7} K{chr(65 + n % 26)}D" for n in range(300)],  # in many currencies
        [f"Q{n % 4 + 1} {2010 + n // 4}" for n in range(8)] * 9,
    ]
    + [
        ["01/02/2024", "01/03/2024", "01/04/2024"] * 50,
        ["1,5", "2", "2,5"],
        ["9:30", "10:15", "11:00"],
    ],
    ids=lambda texts: texts[1],
)
def test_text_that_needs_a_locale_or_a_unit_is_refused_with_the_fix(texts):
    message = "^Column 'x' of X holds ['\"](.*?)['\"], .*(reader|format).*categorical_features"
    with pytest.raises(ValueError, match=message) as caught:
        read(texts)
    assert re.match(message, str(caught.value))[1] in [repr(text)[1:-1] for text in texts]


@pytest.mark.parametrize("odd", ["Total", "about 5", "12,5", "1_0", "2024-01-01", "5\0"])
@pytest.mark.parametrize("numbers", [PRICES, np.arange(300), np.arange(300) % 5], ids=len)
def test_one_cell_that_is_no_number_is_named(numbers, odd):
    with pytest.raises(ValueError, match=re.escape(f"'x' of X holds {odd!r}")):
        read_training_table([{"x": text} for text in [*map(str, numbers), odd]])


@pytest.mark.parametrize("odd", ["2024-02-30", "2024-13-01", "soon", "2024-01-01T00:00Z", "45000"])
def test_one_cell_that_is_no_date_is_named(odd):
    with pytest.raises(ValueError, match=f"'x' of X holds .*{odd}"):
        read([*pd.date_range("2020", periods=2000).strftime("%Y-%m-%d"), odd])


@pytest.mark.parametrize(
    "levels",
    [
        ["02134", "10001", "94103"],
        ["0", "1", "2", "3+"],
        [1, 2, "X"],
        ["1st", "2nd", "3rd"],
        ["18-24", "25-34", "35-44", "65+"],
        ["none", "?", "unknown"],
        ["May", "June", "July"],
        ["1.2.3", "1.2.4", "2.0.1"],
        [f"C{n}" for n in range(7700, 7740)],
        [f"Store {n}" for n in range(40)],
        [f"Market {n}" for n in range(40)],
        [f"{n} Main St" for n in range(40)],
        [f"192.168.100.{n}" for n in range(40)],
        [*map(str, range(1000, 1030)), *(f"PC {n}" for n in range(10))],
    ],
    ids=lambda levels: levels[0],
)
def test_codes_stay_levels(levels):
    encoding = read_training_table([[level] for level in levels * 3])[1].encodings[0]
    assert set(encoding.numbers) == set(levels)


@pytest.mark.parametrize(
    "levels",
    [
        "3G,4G,5G", "36 months,60 months,84 months", "10 kg,20 kg,50 kg", "$10,$20,$50",
        "7 days,30 days,90 days", "9:00 AM,1:00 PM,5:00 PM", "7,7.5,8,8.5,One size",
        "08:00,16:00,24:00",
        "2009-10,2010-11,2011-12", "2011-12,2012-13", "2019/20,2020/21,2021/22",
        "3.1,3.10,3.2,3.20", "12E3,120E2,1E5", "3.10.12,3.11.10,3.9.18", "1.0.10,1.1.10,1.2.11",
        ",".join(f"{n:02}:00-{n + 1:02}:00" for n in range(24)),
        ",".join(f"{n}.{m}.{k}" for n in (1, 2) for m in range(12) for k in range(5, 30)),
        ",".join(f"{n}{letter}" for n in range(1, 30) for letter in "ABCDEF"),
        ",".join([*(f"250.{n}" for n in range(60)), "428", "V57", "E885.1"]),
        ",".join([*map(str, range(91000, 91200)), "91001-1234", "91007-5678"]),
        *(",".join(f"{1000 + n}{gap}K{chr(65 + n % 26)}" for n in range(60)) for gap in " -"),
        *(",".join(f"{n}{end}" for n in range(100, 160)) for end in (".jpg", "_at", "@a.cn", "xx")),
    ],
    ids=lambda levels: levels[:20],
)  # fmt: skip
def test_short_lists_and_codes_that_resemble_measurements_are_levels(levels):
    encoding = read_training_table(frame(x=levels.split(",") * 10))[1].encodings[0]
    assert set(encoding.numbers) == set(levels.split(","))


@pytest.mark.parametrize("n_rows", [1, 4])
def test_an_open_ended_class_is_a_level_however_rare(n_rows):
    assert read(["0", "1", "2"] * 100 + ["3+"] * n_rows)[-1] == 3


def test_texts_of_one_number_merge_only_if_they_differ_by_zeros_after_a_whole_one():
    many = list(map(str, np.arange(30) + 0.5))
    with pytest.raises(ValueError, match="'x' of X holds both '3.5' and '3.50'.*convert.*categ"):
        read([*many, "3.50"])
    assert_array_equal(read([*many, "3", "3.0", "3.00", " 3.5"])[30:], [3, 3, 3, 3.5])


@pytest.mark.parametrize("spelling", ["%YQ%q", "%Y-Q%q"])
def test_quarters_are_read_as_their_periods(spelling):
    quarters = pd.period_range("2010Q1", periods=9, freq="Q")
    assert_reads_as(quarters.strftime(spelling).tolist(), quarters)


@pytest.mark.parametrize("texts", [["10", "9", "8"], ["3 kg", "2 kg", "1 kg"], ["2024-01-01"]])
def test_a_category_dtype_or_a_choice_always_means_levels(texts):
    for values, choice in ((pd.Categorical(texts), "from_dtype"), (texts, ["x"])):
        encoding = read_training_table(frame(x=values), choice)[1].encodings[0]
        assert isinstance(encoding, Levels)
        assert list(encoding.numbers) == sorted(texts)


def test_text_in_rows_of_no_weight_or_in_unused_levels_does_not_count():
    texts = ["5", "7.5", "9", *(f"word {n}" for n in range(100))]
    table, fitted = read_training_table(frame(x=texts), keep=np.arange(103) < 3)
    assert_array_equal(table[:, 0], [5, 7.5, 9])
    assert_array_equal(fitted.read(frame(x=pd.Categorical(texts[:3], texts))), table)


def test_a_blank_column_may_hold_anything_later():
    assert np.isnan(read_training_table([[""], [" "]])[1].read([[1.5]]))


def test_distances_are_taken_between_the_numbers():
    assert_array_equal(as_table([["10", "1.5"], ["9", ""]]), [[10, 1.5], [9, NAN]])


@pytest.mark.parametrize(
    "store",
    [
        pd.DataFrame,
        pl.from_pandas,
        pa.table,
        lambda X: pa.table(X).to_pandas(types_mapper=pd.ArrowDtype),
        lambda X: X.astype(object),
        lambda X: X.to_numpy(object),
        lambda X: X.to_dict("records"),
    ],
)
def test_a_sampler_spells_the_rows_that_the_clean_table_gives(store):
    clean = frame(price=PRICES[:60], n=range(60), day=DAYS[:60], at=DAYS[:60].tz_localize("UTC"))
    X, y = store(clean.astype(str)), np.arange(60) < 10
    sampler = SMOTE(random_state=0, device="cpu")

    rows, expected = (sampler.fit_resample(table, y)[0] for table in (X, clean))

    assert type(rows) is type(X)
    assert_array_equal(read_training_table(rows)[0], read_training_table(expected)[0])


def test_a_selector_takes_dicts_and_a_regressor_scores_text():
    X = frame(noise=PRICES[:80], price=PRICES[80:160].astype(str))
    rows, y = X.to_dict("records"), X["price"].tolist()
    selector = OOBFeatureSelector(regressor("cpu", 40), 1).fit(rows, y)
    assert selector.transform([{"price": "3", "noise": 1}]) == [{"price": "3"}]
    assert selector.estimator_.score(selector.transform(rows), y) > 0.99
