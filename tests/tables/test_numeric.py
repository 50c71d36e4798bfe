import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from gpuforest._tables import as_table, device_of
from gpuforest._tables.sources import open_table

ODD = 2**60 + 1  # float64 would round it


class DLPackOnly:
    """A tensor that, like PyTorch's, must be detached and offers only DLPack."""

    def __init__(self, array, requires_grad=True):
        self._array, self.requires_grad = array, requires_grad

    def detach(self):
        return DLPackOnly(self._array, requires_grad=False)

    def __dlpack__(self, **options):
        assert not self.requires_grad
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self._array.__dlpack_device__()


@pytest.mark.parametrize("dtype", ["?", "i1", "u8", "f2", "f4", "f8"])
def test_a_numeric_array_passes_through(dtype):
    X = np.ones((4, 6), dtype)[::-1, ::2]
    assert as_table(X) is X


@pytest.mark.parametrize("wrap", [lambda X: pd.DataFrame(X, copy=False), DLPackOnly, memoryview])
@pytest.mark.parametrize("dtype", ["f4", "i8"])
def test_a_wrapped_array_is_not_copied(wrap, dtype):
    X = np.arange(6, dtype=dtype).reshape(3, 2)
    assert device_of(wrap(X)) is None
    assert np.shares_memory(as_table(wrap(X)), X)
    assert_array_equal(as_table(wrap(X)), X, strict=True)


@pytest.mark.parametrize(
    ("X", "expected"),
    [
        ([[ODD, 1]], np.array([[ODD, 1]])),
        (np.array([[ODD, 1]], object), np.array([[ODD, 1]])),
        ([[2**60, 0.5, None]], np.array([[2**60, 0.5, np.nan]])),
        (np.ma.masked_equal([[1, 2]], 2), np.array([[1, np.nan]])),
        (np.array([[0.5, np.nan]], np.longdouble), np.array([[0.5, np.nan]])),
        (pd.DataFrame({"a": [ODD], "b": [True], "c": np.int8([3])}), np.array([[ODD, 1, 3]])),
        (pd.DataFrame({"a": np.float32([0.5]), "b": np.int8([3])}), np.float32([[0.5, 3]])),
        (pd.DataFrame({"a": [0.5], "b": [2**60]}), np.array([[0.5, 2**60]])),
        (pd.DataFrame({"a": pd.array([ODD], "Int64")}), np.array([[ODD]])),
        (pd.DataFrame({"a": pd.array([True, None], "boolean")}), np.float32([[1], [np.nan]])),
        (pd.DataFrame({"a": pd.array([0.5, None], "Float64")}), np.array([[0.5], [np.nan]])),
        (pd.DataFrame({"a": [None, None], "b": [1, 2]}), np.array([[np.nan, 1], [np.nan, 2]])),
    ],
)
def test_every_value_is_kept(X, expected):
    assert_array_equal(as_table(X), expected, strict=True)


@pytest.mark.parametrize(
    ("X", "named"),
    [
        ([[ODD, 0.5]], "Column 0 of X"),
        ([[2**63 + 1, -1]], "Column 0 of X"),
        ([[2**70 + 1, 1]], "Column 0 of X"),
        (pd.DataFrame({"a": [0.5], "b": [ODD]}), "Column 'b' of X"),
        (pd.DataFrame({"a": [-1], "b": np.uint64([2**64 - 1])}), "Column 'b' of X"),
        (pd.DataFrame({"a": pd.array([ODD, None], "Int64")}), "Column 'a' of X"),
    ],
)
def test_values_are_never_rounded_silently(X, named):
    with pytest.raises(ValueError, match=f"^{named} holds values that would lose precision"):
        as_table(X)


@pytest.mark.parametrize(
    "values", [["a", "b"], pd.Categorical([1, 2]), pd.to_datetime([1, 2]), [1, "b"], [1j, 2j]]
)
def test_a_column_that_is_not_numeric_is_named(values):
    with pytest.raises(ValueError, match="Column 'b' of X"):
        as_table(pd.DataFrame({"a": [1, 2], "b": values}))


def test_an_arrow_table_reads_like_a_data_frame():
    table = pa.table({"a": [1, None], "b": [True, False]})
    assert_array_equal(as_table(table), [[1, 1], [np.nan, 0]])
    assert open_table(table).names.tolist() == ["a", "b"]


def test_only_strings_are_column_names():
    assert open_table(pd.DataFrame([[1, 2]])).names is None
