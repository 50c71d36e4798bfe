"""Declared orders, the spelling of levels, and the values that a model may hold."""

import pickle
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gpuforest import ModelFileError, load, merge
from gpuforest._io.files.container import read_file, write_file
from gpuforest._tables import read_training_table
from tests.files.models import every_column, round_trip
from tests.forest.common import assert_same_trees, classifier, regressor
from tests.tables.common import NAN, frame

pl = pytest.importorskip("polars")
pytestmark = pytest.mark.filterwarnings("error")


def numbers_of(later, fitted, choice="from_dtype"):
    schema = read_training_table([[value] for value in fitted], choice)[1]
    return schema.read([[value] for value in later])[:, 0]


def test_another_spelling_gets_the_same_answer_also_from_a_file(tmp_path):
    X, y = frame(side=["north", "south"] * 20), [1, 0] * 20
    forest = classifier().fit(X, y)
    for model in (forest, round_trip(forest, tmp_path)):
        for spelled in (X["side"].str.upper(), " " + X["side"]):
            assert model.predict(frame(side=spelled)).tolist() == y


@pytest.mark.parametrize(
    ("fitted", "later", "expected"),
    [
        ([1, 2, "X"], ["1", "2", "X", "x ", "3", 2], [0, 1, 2, 2, NAN, 1]),
        ([1, 2, "X"], ["1", "2.0"], [0, 1]),
        ([1, "1", "X"], [1, "1"], [0, 0]),
        (["1", "2", "X"], [2, 1.0, 3], [1, 0, NAN]),
        ([10, 20], ["20", " 10", "", "thirty"], [1, 0, NAN, NAN]),
        (["007", "01", "1"], [7, 1], [0, NAN]),
        (["1.1", "1.2"], ["1.10", "1.2"], [NAN, 1]),
        (["False", "True"], [True, False], [1, 0]),
        (["hId", "hid", "hod"], ["hId ", "hid", "HID", "HOD"], [0, 1, NAN, 2]),
        (["hId", "hid"], ["hId ", "hid", "HID", "a", "b"], [0, 1, NAN, NAN, NAN]),
        ([" a", "a ", "b", " "], ["a", "b", "", None], [0, 1, NAN, NAN]),
        (["é", "e\N{COMBINING ACUTE ACCENT}", "z"], ["E\N{COMBINING ACUTE ACCENT}"], [1]),
    ],
)
def test_a_value_is_the_one_level_that_it_can_mean(fitted, later, expected):
    assert_array_equal(numbers_of(later, fitted, [0]), expected)


def test_iso_text_matches_levels_that_are_dates():
    fitted = pd.to_datetime(["2024-01-01", "2024-01-02"])
    assert_array_equal(numbers_of(["2024-01-02", "2024-01-03"], fitted, [0]), [1, NAN])


def test_a_model_of_format_1_matches_levels_exactly_also_when_saved_again(tmp_path):
    old = load(Path(__file__).parents[1] / "files" / "format_1" / "regressor.forest")
    X = every_column(9)[0]
    for model in (old, round_trip(old, tmp_path)):
        a, upper, blank, missing = (model.predict(X.assign(text=v)) for v in ("a", "A", "", None))
        assert_array_equal(upper, missing)
        assert (a != missing).any()
        assert (blank != missing).any()


def test_a_column_with_no_fitted_value_is_named_with_both_spellings():
    fitted = ["north", "south"]
    with pytest.warns(UserWarning, match="Column 0 of X has none of .* 'N', .* 'north'"):
        numbers_of(["N", "N", "S", None, "N"] * 10, fitted)
    for ordinary in (["N"], ["N"] * 49 + ["north"], ["N"] + [None, ""] * 25):
        assert np.isnan(numbers_of(ordinary, fitted)[0])


@pytest.mark.parametrize(
    ("odd", "message"),
    [("MW", "both 'MW' and 'mW'"), ("Oslo.", "both 'Oslo' and"), ("Total", "'Total' in one")],
)
def test_a_likely_slip_is_pointed_out_unless_the_levels_are_declared(odd, message):
    X = frame(town=["Oslo", "mW"] * 9 + [odd])
    with pytest.warns(UserWarning, match=f"'town' of X holds {message}"):
        table, _ = read_training_table(X)
    assert_array_equal(read_training_table(X.astype("category"))[0], table)


@pytest.mark.parametrize("choice", ["from_dtype", ["x"]])
@pytest.mark.parametrize(
    ("clean", "typed"),
    [
        (["NEAR BAY", "<1H OCEAN", "INLAND"], ["Near Bay", "<1h ocean", "Inland"] * 5),
        (["Yes", "No"], ["yes", "no", "YES", "NO"]),
        (["McDonald", "Oslo", "Évry"], ["MCDONALD", "OSlo", "ÉVRY"]),
    ],
)
def test_slips_of_case_give_the_clean_table(length, clean, typed, choice):
    meant = [next(word for word in clean if word.lower() == text.lower()) for text in typed]
    expected, schema = read_training_table(frame(x=meant + clean * 10))
    table, fitted = read_training_table(X := frame(x=typed + clean * 10), choice)
    assert fitted.encodings == schema.encodings
    assert_array_equal(table, expected)
    assert_array_equal(fitted.read(X), expected)
    assert read_training_table(X.astype("category"))[1].level_starts[1] == len({*clean, *typed})


@pytest.mark.parametrize(
    "codes", ["mW MW", "Co CO", "AA Aa aa", "MPa mPa", "AaBb AABB aabb", "abc ABC xYz XyZ pQr PqR"]
)
def test_codes_that_differ_in_case_stay_apart(codes):
    codes = codes.split()
    with pytest.warns(UserWarning, match="which are two levels"):
        _, fitted = read_training_table(frame(x=codes + codes[:1] * 15))
    assert set(fitted.encodings[0].numbers) == set(codes)


def ordered(codes, declared):
    values = pd.Categorical.from_codes(codes, declared, ordered=True)
    yield frame(x=values)
    yield pa.table(frame(x=values))
    if isinstance(declared[0], str):
        yield pl.from_pandas(frame(x=values.astype(object))).cast(pl.Enum(declared))


@pytest.mark.parametrize("n_levels", [30, 400])
@pytest.mark.parametrize("spell", ["grade {}".format, int])
def test_a_declared_order_gives_the_forest_of_its_codes(length, tmp_path, n_levels, spell):
    rng = np.random.default_rng(0)
    declared = list(map(spell, rng.permutation(n_levels)))
    codes, every = np.r_[-1, rng.integers(0, n_levels, 40), [5] * 3], np.arange(n_levels)
    y = codes + rng.normal(size=44)
    expected = regressor().fit(np.where(codes < 0, NAN, codes)[:, None].astype("f4"), y)
    answers = expected.predict(every[:, None])

    for X in ordered(codes, declared):
        forest = regressor().fit(X, y)
        assert_same_trees(forest, expected)
    for model in (forest, round_trip(forest, tmp_path)):
        for later in ordered(every, declared):
            assert_array_equal(model.predict(later), answers)
        assert model.predict([{"x": declared[5]}]) == answers[5]
        backwards = model.predict(next(ordered(every[::-1], declared[::-1])))
        is_known = (np.bincount(codes[1:], minlength=n_levels) >= 3) | (n_levels <= 100)
        assert_array_equal(backwards, np.where(is_known, answers, expected.predict([[NAN]])))


def test_naming_an_ordered_column_makes_it_unordered():
    X = next(ordered([0, 2], ["low", "middle", "high"]))
    assert read_training_table(X)[1].level_starts is None
    assert read_training_table(X, ["x"])[1].level_starts.tolist() == [0, 2]


def test_ordered_columns_need_not_have_the_same_rows_to_merge_or_start_warm():
    first, second = (next(ordered(codes, list("cba"))) for codes in ([0, 1] * 5, [1, 2] * 5))
    parts = [
        regressor().set_params(random_state=n).fit(X, range(10))
        for n, X in enumerate((first, second))
    ]
    both = merge(parts)
    both.set_params(warm_start=True, n_estimators=len(both) + 1).fit(second, range(10))
    assert both._fitted.schema.encodings[0].order


@pytest.mark.parametrize(("n_values", "n_times"), [(101, 1), (1000, 1), (5000, 2)])
@pytest.mark.parametrize("dtype", ["str", "category", pd.CategoricalDtype(ordered=True)], ids=repr)
def test_no_rare_value_of_many_reaches_a_file_or_a_pickle(tmp_path, n_values, n_times, dtype):
    addresses = [f"user{n}@example.org" for n in range(n_values)] * n_times + ["guest"] * 3
    warnings.filterwarnings("ignore", ".*identifier")
    X = frame(mail=addresses).astype(dtype)
    forest = classifier("cpu", 1, max_depth=3).fit(X, np.arange(len(X)) % 2)
    forest.predict(X)
    forest.save(tmp_path / "model")

    for content in ((tmp_path / "model").read_bytes(), pickle.dumps(forest)):
        assert b"guest" in content
        assert b"@example" not in content


@pytest.mark.parametrize(
    ("n_common", "n_rare", "n_spelled", "n_levels"),
    [(99, 1, 100, 100), (100, 1, 100, 101), (4, 196, 4, 200), (4, 197, 4, 4)],
)
def test_rare_values_are_levels_unless_nearly_all_are_rare(n_common, n_rare, n_spelled, n_levels):
    X = frame(x=[f"town {n}" for n in [*range(n_common)] * 50 + [*range(-n_rare, 0)]])
    table, fitted = read_training_table(X)
    assert (len(fitted.encodings[0].numbers), fitted.level_starts[1]) == (n_spelled, n_levels)
    assert np.isnan(table[-1, 0]) == (n_levels == n_common)


SHOPS = np.random.default_rng(0).integers(0, 140, 400)
IS_RARE = np.bincount(SHOPS)[SHOPS] < 3


@pytest.mark.parametrize("is_ordered", [False, True])
def test_rare_levels_predict_as_in_the_fit_but_are_in_no_file(tmp_path, is_ordered):
    names = np.array([f"shop{n:03}@example.org" for n in SHOPS])
    X, y = frame(x=pd.Categorical(names, ordered=is_ordered)), np.sin(SHOPS)
    forest = regressor("cpu", 1, bootstrap=False).fit(X, y)
    forest.save(tmp_path / "model")

    for content in ((tmp_path / "model").read_bytes(), pickle.dumps(forest)):
        assert [name.encode() not in content for name in names] == IS_RARE.tolist()
    for model in (forest, load(tmp_path / "model")):
        for later in (X, frame(x=names), frame(x=np.strings.upper(names))):
            assert model.score(later, y) > 0.99
        assert model.predict([{"x": "new"}]) == model.predict([{"x": None}])


@pytest.mark.parametrize(
    ("spell", "respell"),
    [
        (int, float), (int, str), ("{:05}".format, int), (lambda n: n / 7, np.float32),
        (int, "{:.1f}".format), (lambda n: n / 10, "{:.2f}".format), ("{:03}.50".format, float),
        (lambda n: n / 7e9, np.float32), (lambda n: np.datetime64(int(n), "D"), str),
        (lambda n: f"{'mM'[n % 2]}W{n // 2}", " {} ".format),
    ],
)  # fmt: skip
def test_a_rare_level_is_found_in_another_type_and_kept_apart_from_its_like(spell, respell):
    fitted = list(map(spell, SHOPS))
    expected = np.unique(fitted, return_inverse=True)[1]
    assert_array_equal(numbers_of(map(respell, fitted), fitted, [0]), expected)


def test_a_blank_is_not_the_rare_level_zero():
    fitted = ["000", *(f"{n + 1:03}" for n in SHOPS)]
    assert_array_equal(numbers_of(["", " ", "000"], fitted), [NAN, NAN, 0])


def test_a_rare_word_is_found_in_any_case_beside_itself_after_a_zero():
    fitted = ["0shop", "shop", *(f"shop{n}" for n in SHOPS)]
    assert_array_equal(numbers_of(["0SHOP", "SHOP", "00shop"], fitted), [0, 1, NAN])


@pytest.mark.parametrize("is_ordered", [False, True])
@pytest.mark.parametrize("n_added", [100, 800])
def test_forests_merge_whichever_of_their_levels_are_rare(tmp_path, is_ordered, n_added):
    parts = []
    for shops in (np.r_[SHOPS, np.resize(SHOPS, n_added)], SHOPS):
        X = frame(x=pd.Categorical([f"shop{n}" for n in shops], ordered=is_ordered))
        parts.append(regressor().set_params(random_state=len(shops)).fit(X, np.sin(shops)))
    expected = (parts[0].predict(X) + parts[1].predict(X)) / 2
    for order in (parts, parts[::-1]):
        assert_allclose(round_trip(merge(order), tmp_path).predict(X), expected, atol=1e-9)


@pytest.mark.parametrize(("name", "value"), [("places", 0), ("places", 999), ("digests", 0)])
def test_damaged_rare_levels_are_refused(tmp_path, name, value):
    regressor(categorical_features=[0]).fit(frame(x=SHOPS), SHOPS).save(path := tmp_path / "model")
    header = read_file(path)
    rare = header["columns"]["encodings"][0]["rare"]
    rare[name] = np.r_[[value] * 2, rare[name][2:].astype(object)].astype(rare[name].dtype)
    write_file(path, header)
    with pytest.raises(ModelFileError, match="rare.* repeat"):
        load(path)
