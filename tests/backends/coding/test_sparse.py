import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy import sparse

from gpuforest._backends import code_budget
from gpuforest._backends import sparse as sparse_tables
from gpuforest._backends.cpu import coding as twin
from gpuforest._backends.cuda.coding import table as coding
from gpuforest._backends.protocol import InfiniteValueError
from gpuforest._backends.sparse import SparseTable
from gpuforest._core.constants import MISSING_CODE
from tests.backends.coding.test_coding import DTYPES, random_table


def assert_coded_as_dense(backend, matrix):
    expected = twin.code_table(matrix.toarray())
    table = backend.code_table(SparseTable(matrix), dense=True)
    assert_array_equal(backend.to_host(table.codes), expected.codes, strict=True)
    starts, lows, highs = map(backend.to_host, (table.starts, table.lows, table.highs))
    widths = expected.codes.max(axis=0, initial=0, where=expected.codes != MISSING_CODE) + 1
    assert lows.shape == highs.shape == (1, widths.sum())
    for j, (start, width) in enumerate(zip(starts, widths, strict=True)):
        assert_array_equal(lows[0, start : start + width], expected.lows[j, :width], strict=True)
        assert_array_equal(highs[0, start : start + width], expected.highs[j, :width], strict=True)


@settings(max_examples=30)
@given(
    st.sampled_from([dtype for dtype in DTYPES if dtype != "f2"]),
    st.integers(1, 70),
    st.sampled_from([3, 16, 17, 65535]),
    st.integers(0, 2**32),
)
def test_a_sparse_table_gets_the_codes_of_its_dense_form(
    backend, monkeypatch, dtype, n_rows, limit, seed
):
    monkeypatch.setattr(code_budget, "MAX_CODES", limit)
    monkeypatch.setattr(sparse_tables, "GROUP_CELLS", 100)
    X = random_table((n_rows, 7), dtype, seed)
    X[np.random.default_rng(seed).random(X.shape) < [0, 0, 0.3, 0.75, 1, 0.9, 0.5]] = 0
    assert_coded_as_dense(backend, sparse.csr_array(X))


@pytest.mark.parametrize("form", ["csr", "csc", "coo", "lil", "dok", "dia", "bsr"])
def test_every_format_is_read(backend, form):
    matrix = sparse.coo_matrix([[0, -1, np.nan], [2, 0, np.nan], [0, 3, np.nan]])
    assert_coded_as_dense(backend, matrix.asformat(form))


def test_a_table_without_entries_has_one_code(backend):
    assert_coded_as_dense(backend, sparse.csr_array((33, 2)))


def test_repeated_cells_add_up_and_the_matrix_stays_as_it_was(backend):
    data, rows = np.array([1.0, 5, -1, 0, 2, 2]), np.int32([2, 0, 2, 1, 0, 0])
    matrix = sparse.csc_array((data, rows, np.int32([0, 3, 6])), (3, 2))
    data.flags.writeable = rows.flags.writeable = False
    assert_coded_as_dense(backend, matrix)
    assert matrix.nnz == 6


def test_the_first_infinite_column_is_named(backend):
    X = SparseTable(sparse.csr_array([[1, 0, 0, 0, np.inf], [0, 0, 0, -np.inf, 0]]))
    with pytest.raises(InfiniteValueError) as error:
        backend.code_table(X)
    assert error.value.column == 3


def test_dense_chunks_cover_the_rows(monkeypatch):
    monkeypatch.setattr(sparse_tables, "CHUNK_CELLS", 7)
    X = np.arange(15).reshape(5, 3) % 4
    chunks = list(SparseTable(sparse.csc_array(X)).dense_chunks())
    assert list(map(len, chunks)) == [2, 2, 1]
    assert_array_equal(np.vstack(chunks), X, strict=True)


@pytest.fixture
def wide(monkeypatch):
    monkeypatch.setattr(sparse_tables, "GROUP_CELLS", 2**12)
    rng = np.random.default_rng(0)
    full, rare = (
        sparse.csr_array(rng.random((4000, 1))),
        sparse.random(4000, 999, 0.002, random_state=rng),
    )
    return SparseTable(sparse.hstack([full, rare]))


@pytest.mark.parametrize(("dense", "cell_bytes"), [(True, 2.2), (False, 0.3)])
def test_coding_on_the_cpu_takes_little_more_than_the_codes(wide, dense, cell_bytes):
    tracemalloc.start()
    try:
        twin.code_table(wide, dense)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < cell_bytes * np.prod(wide.shape)


@pytest.mark.parametrize(("dense", "cell_bytes"), [(True, 2.2), (False, 0.3)])
def test_coding_on_a_gpu_takes_little_more_than_the_codes(
    emulator, monkeypatch, wide, dense, cell_bytes
):
    monkeypatch.setattr(coding, "DENSE_CELLS", 0)
    coding.code_table(emulator, wide, dense)
    assert emulator.peak_bytes < cell_bytes * np.prod(wide.shape)
