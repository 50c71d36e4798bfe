import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from numpy.testing import assert_array_equal

from gpuforest._backends import code_budget
from gpuforest._backends.cpu import coding as twin
from gpuforest._backends.cuda.coding import ranges
from gpuforest._backends.cuda.coding import table as coding
from gpuforest._backends.protocol import InfiniteValueError
from gpuforest._core.constants import MISSING_CODE

DTYPES = ["?", "u1", "i1", "u2", "i2", "f2", "u4", "i4", "f4", "u8", "i8", "f8"]


def codes_of(backend, values):
    X = values.reshape(len(values), -1)
    return backend.to_host(backend.code_table(X).codes).reshape(values.shape)


def random_table(shape, dtype, seed=0):
    """Columns of arbitrary bits, of a few values, and of mostly one value, in turn."""
    rng = np.random.default_rng(seed)
    if dtype == "?":
        return rng.random(shape) < 0.3
    X = rng.integers(0, 256, (*shape, np.dtype(dtype).itemsize), np.uint8).view(dtype)[..., 0]
    X[np.isinf(X)] = 0
    X[:, 1::3] = rng.integers(0, 5, X[:, 1::3].shape)
    X[:, 2::3][rng.random(X[:, 2::3].shape) < 0.6] = 1
    return X


def assert_equals_twin(runtime, X, given_as=None):
    expected = twin.code_table(X)
    table = coding.code_table(runtime, X if given_as is None else given_as)
    for name in ("codes", "lows", "highs"):
        found = runtime.download(getattr(table, name))
        assert_array_equal(found, getattr(expected, name), err_msg=name, strict=True)


def test_codes_are_ranks_among_distinct_values(backend):
    X = np.array([[2.5, 7], [-1, 7], [np.nan, 7], [2.5, np.nan], [9, -3]])

    table = backend.code_table(X)

    assert backend.to_host(table.codes).T.tolist() == [[1, 0, 65535, 1, 2], [1, 1, 1, 65535, 0]]
    assert backend.to_host(table.lows).tolist() == [[-1, 2.5, 9, 0, 0], [-3, 7, 0, 0, 0]]


@pytest.mark.parametrize("size", [2, 4, 8])
def test_zeros_are_equal_denormals_differ_and_every_nan_is_missing(backend, size):
    sign, tiny = 1 << (8 * size - 1), 1
    signalling = int(np.array(np.inf, f"f{size}").view(f"u{size}")) + 1
    bits = [sign + tiny, sign, 0, tiny, 2 * tiny, signalling, sign + signalling, 2 * sign - 1]
    values = np.array(bits, f"u{size}").view(f"f{size}")

    assert codes_of(backend, values).tolist() == [0, 1, 1, 2, 3] + [MISSING_CODE] * 3


@pytest.mark.parametrize("dtype", ["i4", "u4", "i8", "u8"])
def test_integers_keep_their_precision_to_the_ends_of_their_range(backend, dtype):
    least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
    values = np.array([most, least, most - 1, least + 1], dtype)

    assert codes_of(backend, values).tolist() == [3, 0, 2, 1]


def test_a_column_of_nan_has_no_codes(backend, monkeypatch):
    monkeypatch.setattr(code_budget, "MAX_CODES", 4)

    assert (codes_of(backend, np.full(9, np.nan)) == MISSING_CODE).all()


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
@pytest.mark.parametrize("order", ["C", "F"])
def test_the_first_infinite_column_is_named(backend, monkeypatch, dtype, order):
    monkeypatch.setattr(twin, "GROUP_CELLS", 140)
    monkeypatch.setattr(coding, "GROUP_CELLS", 70 * 20)
    monkeypatch.setattr(coding, "CHUNK_BYTES", 1000)
    X = np.zeros((70, 40), dtype, order)
    X[0, 3], X[69, 33], X[0, 34], X[1, 39] = np.nan, -np.inf, np.inf, np.inf

    with pytest.raises(InfiniteValueError) as error:
        backend.code_table(X)

    assert error.value.column == 33


def test_storage_does_not_matter(backend, monkeypatch):
    monkeypatch.setattr(code_budget, "MAX_CODES", 21)
    A = np.random.default_rng(0).integers(-11, 12, (200, 3)) ** 3 // 11
    frozen = A.astype("f4")
    frozen.flags.writeable = False
    others = [A.astype(dtype) for dtype in ("i1", "f2", ">i2", "f4", ">f4", ">f8")]
    others += [frozen, np.asfortranarray(A), A.repeat(2, axis=1)[:, ::2], A[::-1].copy()[::-1]]

    for other in others:
        assert_array_equal(codes_of(backend, other), codes_of(backend, A))


def test_edges_go_to_the_widest_gaps_and_then_by_mass(backend, monkeypatch):
    monkeypatch.setattr(code_budget, "MAX_CODES", 5)
    # Two edges isolate the outliers, and two more cut the twelve rows into thirds.
    X = np.array([-100, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 500])[:, None]

    table = backend.code_table(X)

    assert backend.to_host(table.codes).ravel().tolist() == [0, 1, 1, 1, 2, 2, 2, 2, 3, 3, 3, 4]
    assert backend.to_host(table.lows).tolist() == [[-100, 1, 4, 8, 500]]
    assert backend.to_host(table.highs).tolist() == [[-100, 3, 7, 10, 500]]


def test_values_are_distinct_up_to_the_limit(backend):
    values = np.random.default_rng(0).permutation(np.arange(90_000, dtype=np.int32) % 65535)

    assert_array_equal(codes_of(backend, values), values)


@pytest.mark.parametrize("dtype", ["?", "i1", "u2", "i4", "u8", "f2", "f4", "f8"])
@pytest.mark.parametrize("limit", [7, 65_535])
def test_the_twin_codes_a_column_alike_alone_and_in_a_group(monkeypatch, dtype, limit):
    monkeypatch.setattr(code_budget, "MAX_CODES", limit)
    rng = np.random.default_rng(0)
    lows = np.repeat([0, -128, 2040, 2**24 - 3, 2**31 - 4, -(2**31) - 1, 2**40], 4)
    with np.errstate(over="ignore"):
        X = (lows + rng.integers(0, [1, 7, 8, 250] * 7, (300, 28))).astype(dtype)
    if X.dtype.kind == "f":
        X[np.isinf(X) | (rng.random(X.shape) < [0, 0.2] * 14)] = np.nan
        X[-1, 2], X[0, 0] = 0.5, -0.0
    expected = twin.code_table(X)

    monkeypatch.setattr(twin, "GROUP_CELLS", 1)
    found = twin.code_table(X)

    for name in ("codes", "lows", "highs"):
        assert getattr(found, name).tobytes() == getattr(expected, name).tobytes()


def test_rare_tails_keep_their_own_codes():
    values = np.sort(np.random.default_rng(0).lognormal(0, 2, 300_000))

    rows_per_code = np.bincount(twin.code_table(values[:, None]).codes[:, 0])

    assert 55_000 < len(rows_per_code) <= 65535
    assert rows_per_code.max() <= 10
    assert rows_per_code[-1000:].sum() <= 1010


def test_a_dominant_value_gets_one_code_and_leaves_the_rest_to_others():
    values = np.zeros(1_000_000, np.int32)
    values[:100_001] = np.arange(-50_000, 50_001)

    codes = twin.code_table(values[:, None]).codes[:, 0]

    assert_array_equal(codes == codes[-1], values == 0)
    assert codes.max() > 65_000


tables = st.sampled_from(DTYPES).flatmap(
    lambda dtype: hnp.arrays(
        dtype,
        st.tuples(st.integers(1, 70), st.integers(1, 3)),
        elements={"allow_infinity": False} if dtype[0] == "f" else None,
    )
)


@settings(max_examples=200)
@given(tables, st.integers(1, 40))
def test_codes_keep_the_order_and_bound_their_values(monkeypatch, X, limit):
    monkeypatch.setattr(code_budget, "MAX_CODES", limit)
    table = twin.code_table(X)

    for values, codes, lows, highs in zip(X.T, table.codes.T, table.lows, table.highs, strict=True):
        assert_array_equal(codes == MISSING_CODE, np.isnan(values))
        values, codes = values[codes != MISSING_CODE], codes[codes != MISSING_CODE]
        distinct, ranks = np.unique(values, return_inverse=True)
        if len(distinct) <= limit:
            assert_array_equal(codes, ranks)
        n_used = len(set(codes))
        assert set(codes) == set(range(n_used)) and n_used <= limit
        assert list(lows[:n_used]) == [values[codes == code].min() for code in range(n_used)]
        assert list(highs[:n_used]) == [values[codes == code].max() for code in range(n_used)]
        assert (highs[:n_used][:-1] < lows[1:n_used]).all()


@settings(max_examples=60)
@given(tables, st.integers(1, 40))
def test_kernels_equal_the_twin_on_any_table(runtime, monkeypatch, X, limit):
    monkeypatch.setattr(code_budget, "MAX_CODES", limit)
    assert_equals_twin(runtime, X)


@pytest.mark.parametrize("limit", [65535, 101])
@pytest.mark.parametrize("dtype", DTYPES)
def test_kernels_equal_the_twin_in_every_dtype(runtime, monkeypatch, dtype, limit):
    monkeypatch.setattr(code_budget, "MAX_CODES", limit)
    monkeypatch.setattr(ranges, "WARP_TILE", 96)
    monkeypatch.setattr(ranges, "GAP_TILE", 300)
    monkeypatch.setattr(coding, "SEARCH_TILE", 600)
    assert_equals_twin(runtime, random_table((701, 3), dtype))


@pytest.mark.parametrize(
    "shape", [(1, 1), (2, 2000), (64, 32), (65, 33), (512, 2), (513, 2), (4096, 1), (8193, 3)]
)
def test_kernels_equal_the_twin_at_awkward_sizes(runtime, shape):
    assert_equals_twin(runtime, random_table(shape, "f4"))


def test_kernels_equal_the_twin_past_the_real_limit(runtime):
    X = np.random.default_rng(0).standard_cauchy((75_000, 1)).astype(np.float32)
    X[::50], X[1::50] = 0, np.nan
    assert len(np.unique(X)) > 65535
    assert_equals_twin(runtime, X)


@pytest.mark.parametrize("source", ["rows", "columns", "device"])
def test_groups_and_chunks_do_not_matter(runtime, monkeypatch, source):
    monkeypatch.setattr(code_budget, "MAX_CODES", 50)
    monkeypatch.setattr(coding, "CHUNK_BYTES", 1700)
    monkeypatch.setattr(runtime, "free_bytes", lambda: 300_000)
    X = random_table((100, 11), "f8")
    sources = {"rows": X, "columns": np.asfortranarray(X), "device": runtime.upload(X)}
    assert_equals_twin(runtime, X, sources[source])


@pytest.mark.parametrize("n_rows", [33, 4096 + 545])
@pytest.mark.parametrize("dtype", ["u4", "u8"])
def test_columns_are_sorted_apart(runtime, dtype, n_rows):
    keys = random_table((n_rows, 3), dtype).T

    result = ranges.sort_columns(runtime, runtime.upload(keys), keys.itemsize)

    assert_array_equal(runtime.download(result), np.sort(keys, axis=1))


def test_more_columns_need_no_more_launches_or_waits(emulator):
    work = []
    for n_columns in (1, 40):
        emulator.reset_counters()
        coding.code_table(emulator, random_table((600, n_columns), "f4"))
        work.append((emulator.n_launches, emulator.n_synchronizations))

    assert work[0] == work[1]
    assert emulator.n_synchronizations == 1


def test_a_host_table_need_not_fit_on_the_device(emulator, monkeypatch):
    monkeypatch.setattr(code_budget, "MAX_CODES", 100)
    X = random_table((2000, 60), "f8")
    emulator.total_bytes = X.nbytes * 3 // 4

    assert_equals_twin(emulator, X)
