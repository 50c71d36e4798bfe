"""A long data frame reaches the back ends as its own columns."""

import tracemalloc

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from gpuforest._backends.cuda.coding import table as coding
from gpuforest._core.by_column import ColumnTable
from gpuforest._tables import columns, read_training_table, sources
from gpuforest.inspection import oob_importance
from gpuforest.sampling import SMOTE
from tests.forest.common import classifier
from tests.tables.common import NAN, frame

pl = pytest.importorskip("polars")


def mixed_frame(n_rows):
    rng = np.random.default_rng(0)
    return frame(
        real=rng.normal(size=n_rows).astype("f4"),
        count=rng.integers(-500, 500, n_rows),
        flag=rng.random(n_rows) < 0.3,
        ordered=pd.Categorical(rng.choice(["a", "b", "c"], n_rows)),
        shuffled=pd.Categorical(rng.choice([7, 3, NAN], n_rows), [9, 7, 3]),
    )


@pytest.mark.parametrize("store", [pd.DataFrame, pl.from_pandas, pa.table])
def test_a_long_frame_is_read_without_a_copy(store):
    given = mixed_frame(2**18)[["real", "count", "ordered"]]
    X = store(given.assign(**{f"x{j}": given["real"] for j in range(29)}))
    expected, schema = read_training_table(X)

    tracemalloc.start()
    try:
        tables = read_training_table(X, by_column=True)[0], schema.read(X, by_column=True)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()

    assert peak < expected.nbytes / 8
    for table in tables:
        assert [values.itemsize for values in table.columns[:2]] == [4, 8]
        assert_array_equal(np.asarray(table), expected, strict=True)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"oob_score": True},
        {"feature_combinations": 2},
        {"sampler": SMOTE(k_neighbors=2)},
        {"warm_start": True},
    ],
    ids=str,
)
@pytest.mark.filterwarnings("ignore:.*out-of-bag")
def test_columns_give_the_forest_of_their_stack(device, monkeypatch, options):
    X = mixed_frame(150)
    y = (X["real"] > 0.5) ^ (X["shuffled"] == 3)
    expected = classifier("cpu", 3, **options).fit(X, y)
    shares, ranking = expected.predict_proba(X), oob_importance(expected, X, y, random_state=0)

    monkeypatch.setattr(sources, "LONG_ROWS", 0)
    monkeypatch.setattr(coding, "CHUNK_BYTES", 500)
    monkeypatch.setattr(coding, "GROUP_CELLS", 450)
    forest = classifier(device, 2 if "warm_start" in options else 3, **options).fit(X, y)
    if "warm_start" in options:
        forest.set_params(n_estimators=3).fit(X, y)

    assert_array_equal(forest.trees_.threshold, expected.trees_.threshold)
    assert_array_equal(forest.predict_proba(X), shares, strict=True)
    assert_array_equal(oob_importance(forest, X, y, random_state=0).ranking, ranking.ranking)
    for call in (forest.predict, lambda X: classifier(device, **options).fit(X, y)):
        with pytest.raises(ValueError, match="infinity in column 'flag'"):
            call(X.assign(flag=np.inf))


@pytest.mark.parametrize("piece_bytes", [64, 1000, 10**6])
def test_an_upload_stacks_and_casts_the_columns(runtime, monkeypatch, piece_bytes):
    if type(runtime).__name__ == "CupyRuntime":
        monkeypatch.setattr("gpuforest._backends.cuda.cupy_runtime.PIECE_BYTES", piece_bytes)
        runtime = type(runtime)(runtime.index)  # its pinned buffers take the patched size
    values = np.arange(-100, 100)
    arrays = [
        values[::2] * np.float32(1e-42),
        values[:100].astype("i1"),
        values[100:],
        values[::-2] > 0,
    ]
    table, expected = ColumnTable(arrays, np.dtype("f4")), np.column_stack(arrays).astype("f4")

    chunks = [runtime.upload(table), *runtime.upload_chunks(table, 33)]

    assert all(runtime.address(chunk) for chunk in chunks)
    found = np.concatenate([runtime.download(chunk) for chunk in chunks])
    assert_array_equal(found, np.tile(expected, (2, 1)), strict=True)


@pytest.mark.parametrize("seed", range(20))
def test_levels_that_come_late_or_never_are_told_apart(monkeypatch, seed):
    monkeypatch.setattr(columns, "STEP_ROWS", 8)
    rng = np.random.default_rng(seed)
    codes = rng.choice([-1, 0, 1, 2, 3], 200, p=rng.dirichlet(np.full(5, 0.4)))
    codes = np.append(np.sort(codes) if seed % 2 else codes, rng.integers(4))
    declared = rng.permutation(4) if seed % 3 else np.arange(4)
    values = np.append(declared, NAN)[codes]
    levels = np.unique(values[codes >= 0])

    table, schema = read_training_table(frame(x=pd.Categorical.from_codes(codes, declared)))

    assert list(schema.encodings[0].numbers) == levels.tolist()
    assert_array_equal(table[:, 0], np.where(codes < 0, NAN, levels.searchsorted(values)))
