import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from numpy.testing import assert_array_equal
from scipy.sparse import csr_array
from sklearn.exceptions import DataConversionWarning

from gpuforest._tables import as_targets, encode_labels, number_labels, read_training_table
from tests.forest.common import NORMAL, classifier, regressor


def assert_encodes_like_unique(y):
    classes, codes = encode_labels(y)
    expected_classes, expected_codes = np.unique(np.asarray(y), return_inverse=True)
    assert_array_equal(classes, expected_classes, strict=True)
    assert_array_equal(codes, expected_codes.astype(np.uint16), strict=True)


@settings(derandomize=True, deadline=None, max_examples=150)
@given(st.data(), hnp.integer_dtypes() | hnp.unsigned_integer_dtypes())
def test_integers_of_any_range_are_ranked(data, dtype):
    limits = np.iinfo(dtype)
    low = data.draw(st.integers(limits.min, limits.max))
    span = data.draw(st.sampled_from([0, 1, 2, 300, 65_534, 65_535, 65_536, 2**64]))
    high = min(low + span, limits.max)
    labels = data.draw(st.lists(st.integers(low, high), max_size=20))
    assert_encodes_like_unique(np.array([high, *labels, low], dtype))


@pytest.mark.parametrize(
    "y",
    [
        [True, False],
        [True, True],
        np.float16([3, -1, 3]),
        [1e300, 1e300],
        [1e300, -0.0, 0.0],
        [2.0**53 - 1, 2.0**53 + 2],
        ["b", "a", "b"],
        [b"b", b"a"],
        np.array([2**70, 1], object),
        np.array(["2024-02-01", "2024-01-01"], "M8[D]"),
        pd.Series(["b", "a"]),
        pd.Series(["b", "a"], dtype="category"),
        pd.Series([5, 2], dtype="Int64"),
    ],
)
def test_labels_of_any_type_are_ranked(y):
    assert_encodes_like_unique(y)


@pytest.mark.parametrize(
    ("common", "rare"), [("m", ["z", "a"]), (0, [1, 2]), (0, [1, 3]), (-9.0, [3, 128])]
)
def test_a_class_of_one_row_among_many_is_found(common, rare):
    y = np.full(20_000, common)
    y[[1, 19_999]] = rare
    assert_encodes_like_unique(y)


def stored(y):
    """Text in each kind of column."""
    pl = pytest.importorskip("polars")
    declared = ["unused", *sorted(set(y) - {None}, reverse=True)]
    yield np.array(y, object)
    for dtype in ("string", "category", pd.CategoricalDtype(declared), object):
        yield pd.Series(y, index=range(len(y), 0, -1), dtype=dtype)
    for dtype in (pl.String, pl.Categorical, pl.Enum(declared)):
        yield pl.Series(y, dtype=dtype)
    yield pa.chunked_array([y[:1], y[1:]], pa.string())
    yield pa.chunked_array([y[:1], y[1:]], pa.string()).dictionary_encode()


@pytest.mark.parametrize("n_rows", [3, 9000])
def test_text_in_any_column_is_ranked_and_may_not_be_missing(n_rows):
    y = np.random.default_rng(0).choice(["é", "b", " c", "Bb"], n_rows).tolist()
    y[1] = "a rare one"
    for column in stored(y):
        assert_encodes_like_unique(column)
    for column in stored([*y, None]):
        with pytest.raises(ValueError, match="y contains missing"):
            encode_labels(column)


@pytest.mark.parametrize(
    "y",
    [
        pd.Series([1, None], dtype="category"),
        ["a", np.nan],
        ["a", None],
        ["a", 1],
        [None],
        pd.Series(["a", None]),
        pd.Series([True, None], dtype="boolean"),
        pd.Series([1, None], dtype="Int64"),
        np.array([1, np.nan], object),
        np.array(["2024-01-01", "NaT"], "M8[D]"),
    ],
)
def test_missing_or_mixed_labels_are_refused(y):
    with pytest.raises(ValueError, match="y contains.*NaN"):
        encode_labels(y)


@pytest.mark.parametrize("y", [[0, 0.5], [0, 0.5, 1], [0, 0.5, 1e9], np.array([0, 0.5], object)])
def test_fractions_are_not_labels(y):
    with pytest.raises(ValueError, match="continuous"):
        encode_labels(y)


def test_targets_have_no_negative_zero_and_the_input_is_untouched():
    y = np.array([-0.0, -1.0])
    assert np.signbit(as_targets(y)).tolist() == [False, True]
    assert np.signbit(y).all()


def test_a_column_is_flattened_with_a_warning():
    with pytest.warns(DataConversionWarning, match="column-vector"):
        assert as_targets([[1], [2]]).tolist() == [1, 2]


@pytest.mark.parametrize("y", [[2**63, 2**63 + 1, -1], [np.int64(2**60), np.int64(2**60 + 1), 0.0]])
def test_listed_integers_that_float64_would_merge_stay_apart(y):
    classes, codes = encode_labels(y)
    assert (classes.tolist(), codes.tolist()) == (sorted(map(int, y)), [1, 2, 0])


def test_na_is_named_as_a_missing_target():
    with pytest.raises(ValueError, match="y contains missing values"):
        as_targets(np.array([1.5, pd.NA], object))


def test_the_index_of_a_series_of_labels_may_hold_any_word():
    classes, codes = encode_labels(pd.Series(["verb", "noun"], ["gather", "take"], "category"))
    assert (classes.tolist(), codes.tolist()) == (["noun", "verb"], [1, 0])


@pytest.mark.parametrize("n_repeats", [1, 50])
@pytest.mark.parametrize(
    ("places", "values", "message"),
    [([0, 1], [{"a": 1}, {"a": 2}], "cannot be sorted"), ([0, 1, None], [1.0, 2.0], "missing")],
)
def test_unusable_arrow_categories_are_refused_as_labels(n_repeats, places, values, message):
    y = pa.chunked_array([pa.DictionaryArray.from_arrays(places * n_repeats, values)])
    with pytest.raises(ValueError, match=message):
        encode_labels(y)


def test_arrow_chunks_may_have_more_categories_together_than_their_index_holds():
    values = np.arange(200)
    parts = [pa.DictionaryArray.from_arrays(np.int8(range(100)), v) for v in np.split(values, 2)]
    column = pa.chunked_array(parts)
    assert_array_equal(encode_labels(column), [values, values])
    X = pa.table({"x": pa.chunked_array(parts * 3)})
    assert_array_equal(read_training_table(X)[0][:200, 0], values)


def test_a_null_among_the_categories_of_arrow_chunks_is_missing():
    parts = [pa.DictionaryArray.from_arrays([0, 1] * 50, [name, None]) for name in "ab"]
    table = read_training_table(pa.table({"x": pa.chunked_array(parts)}))[0]
    assert_array_equal(table[:, 0], [0, np.nan] * 50 + [1, np.nan] * 50)


def test_a_regressor_reads_targets_that_are_text():
    texts = ["1.5", " -2", "3e2"]
    for y in (texts, np.array(texts), *stored(texts), np.array([1.5, "-2", 300], object)):
        assert as_targets(y).tolist() == [1.5, -2, 300]


@pytest.mark.parametrize(
    ("odd", "message"),
    [
        ("?", r"y holds '\?'.* Drop those rows"),
        ("", "y contains NaN"),
        (None, "y contains NaN"),
        ("inf", "y contains infinity"),
        ("1,5", "y must hold numbers .*'1,5'"),
        ("1_5", "y must hold numbers .*'1_5'"),
    ],
)
def test_a_target_that_is_no_plain_number_is_named(odd, message):
    with pytest.raises(ValueError, match=message):
        as_targets(["1.5", odd])


class CudfSeries:
    """As cuDF's: no `__dlpack__`, and no implicit way to the host."""

    ndim = 1

    def __init__(self, values):
        self._values = pd.Series(values)
        self.dtype = np.dtype(object) if self._values.dtype.kind == "O" else self._values.dtype

    def __len__(self):
        return len(self._values)

    def _refuse(self, *args, **kwargs):
        raise TypeError("Implicit conversion to the host is not allowed.")

    __array__ = __iter__ = tolist = to_cupy = _refuse

    def to_pandas(self):
        return self._values


def test_a_cudf_series_may_be_labels_targets_weights_or_groups():
    X, rows = NORMAL[:60], np.arange(60)
    for make, y in ((classifier, np.where(X[:, 0] > 0, "a", "b")), (regressor, X[:, 0])):
        given = y, rows % 3, rows // 2
        forest, expected = make().fit(X, *map(CudfSeries, given)), make().fit(X, *given)
        assert_array_equal(forest.trees_.threshold, expected.trees_.threshold)
        assert forest.score(X, *map(CudfSeries, given[:2])) == expected.score(X, *given[:2])
    with pytest.raises(ValueError, match="y contains missing"):
        encode_labels(CudfSeries(["a", None]))


@pytest.mark.parametrize(
    ("odd", "message"),
    [("", "missing values .blank"), (" ", "missing values"), ("a ", "'a ', .* 'a' .* Strip")],
)
def test_blank_labels_and_stray_spaces_are_refused_in_fits_and_in_scores(odd, message):
    y = ["a", "b", odd]
    for column in (y, np.array(y), np.array(y, "S"), *stored(y)):
        with pytest.raises(ValueError, match=message):
            encode_labels(column)
    with pytest.raises(ValueError, match=message):
        number_labels([odd], np.array(["a", "b"]))


@pytest.mark.parametrize("mark", ".,")
def test_text_that_spells_continuous_numbers_is_no_label_unless_it_is_declared(mark):
    y = [f"{n}{mark}5" for n in range(30)]
    with pytest.raises(ValueError, match=f"continuous.*'0{mark}5'.*regressor.*category dtype"):
        encode_labels(y)
    for classes in (pd.Series(y, dtype="category"), y * 10, y[:20], [f"{n}.0" for n in range(200)]):
        assert_encodes_like_unique(classes)
    assert number_labels(y, np.unique(y)).min() == 0


@pytest.mark.parametrize("make", [classifier, regressor])
@pytest.mark.parametrize(
    ("y", "cause"),
    [
        ([{0}, {1}, {2}, {0}], "type set"),
        (pd.Series([frozenset("a"), frozenset("b")] * 2), "type frozenset"),
        (pd.Series(list(np.eye(4))), "type ndarray"),
        (pa.array([[0], [0, 1]] * 2), "type ndarray"),
        ([[0], [0, 1]] * 2, "differ in length"),
        ([["a", "b"], ["a"]] * 2, "differ in length"),
    ],
)
def test_a_collection_of_labels_for_each_row_is_refused(make, y, cause):
    with pytest.raises(ValueError, match=f"{cause}.*MultiLabelBinarizer"):
        make().fit(NORMAL[:4], y)


def test_tuples_are_labels():
    assert_encodes_like_unique(pd.Series([(1, 0), (0,), (0, 1), (0,)]))


def test_a_sparse_y_is_named_when_several_outputs_are_scored():
    Y = np.eye(4)
    with pytest.raises(ValueError, match="y is sparse"):
        classifier().fit(NORMAL[:4], Y).score(NORMAL[:4], csr_array(Y))
