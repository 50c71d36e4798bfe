import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

from gpuforest.sampling import SMOTE, _output, _smote, nearest_neighbors

B = np.random.default_rng(0).normal(size=(1000, 5))
B.flags.writeable = False
ROWS = np.arange(1000)


def resample(X, y, device, **parameters):
    return SMOTE(random_state=0, device=device, **parameters).fit_resample(X, y)


def test_few_rows_lower_k_and_one_row_is_an_error(device):
    with pytest.warns(UserWarning, match="'rare' has only 3 rows, so its k_neighbors is now 2"):
        _, y = resample(B, np.where(ROWS < 3, "rare", "common"), device)
    assert np.unique(y, return_counts=True)[1].tolist() == [997, 997]
    with pytest.raises(ValueError, match="'rare' has one row"):
        resample(B, np.where(ROWS < 1, "rare", "common"), device)


def test_a_twin_is_a_neighbour_but_the_row_itself_is_not(device):
    x = np.r_[0.0, 0, 1, np.full(3003, 9)][:, None]
    X, _ = resample(x, x[:, 0] < 9, device, k_neighbors=2)
    assert (X[len(x) :] == 0).mean() == pytest.approx(1 / 3, abs=0.04)


@pytest.mark.parametrize("offset", [0, 2**62 + 1])
def test_integers_are_rounded_without_bias(device, offset):
    x = offset + np.r_[0, 1, np.full(2002, 9)][:, None]
    X, _ = resample(x, np.arange(2004) < 2, device, k_neighbors=1)
    assert (X.shape, X.dtype) == ((4004, 1), np.int64)
    assert (X[2004:] - offset).mean() == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize("scale", [False, True])
def test_nan_stays_in_its_column_at_about_its_rate(device, scale):
    holed = B.copy()
    holed[::7, 2] = np.nan
    X, y = resample(holed, ROWS < 50, device, scale=scale)

    assert np.bincount(y).tolist() == [950, 950]
    assert_array_equal(X[:1000], holed)
    assert_allclose(np.isnan(X[1000:]).mean(axis=0), [0, 0, 0.16, 0, 0], rtol=0.4)
    assert_array_equal(X, resample(holed, ROWS < 50, "cpu", scale=scale)[0])


def test_an_offset_changes_no_new_row(device):
    X = np.random.default_rng(0).normal(size=(1000, 20))
    plain, shifted = (resample(X + offset, ROWS < 100, device)[0] for offset in (0, 1e9))
    assert_allclose(shifted - 1e9, plain, rtol=0, atol=1e-5)


def test_an_integer_offset_beyond_float64_changes_no_new_row(device):
    X = (B * 20).astype(np.int64)
    plain, shifted = (resample(X + offset, ROWS < 100, device)[0] for offset in (0, 2**60))
    assert_array_equal(shifted - 2**60, plain, strict=True)


def test_picks_are_the_hashes_of_the_seed_the_class_and_the_row(monkeypatch):
    def mix(x):
        x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        x = (x ^ x >> 27) * 0x94D049BB133111EB % 2**64
        return x ^ x >> 31

    def hashed(key, number):
        return mix((key + (number + 1) * 0x9E3779B97F4A7C15) % 2**64)

    monkeypatch.setattr(_smote, "HASH_BLOCK", 3)
    x = np.r_[0.0, 2**32, np.full(10, -1)][:, None]
    X, _ = SMOTE(k_neighbors=1, random_state=7, device="cpu").fit_resample(x, x[:, 0] >= 0)
    hashes = [hashed(hashed(mix(7), 1), row) for row in range(8)]
    assert X[12:, 0].tolist() == [2**32 - (d >> 32) if d % 2 else d >> 32 for d in hashes]


def test_listed_labels_beyond_float64_come_back_exact():
    y = [2**63] * 9 + [2**63 + 1] * 7 + [-1] * 9
    assert resample(B[:25], y, "cpu")[1].tolist() == y + [2**63 + 1] * 2


def test_scale_keeps_a_wide_column_from_drowning_a_narrow_one(device):
    X = np.c_[ROWS % 2, np.random.default_rng(0).uniform(0, 1e6, 1000), np.ones(1000)]
    raw, scaled = (resample(X, ROWS < 100, device, scale=s)[0][1000:, 0] for s in (False, True))
    assert (raw % 1 > 0).mean() == pytest.approx(0.5, abs=0.15)
    assert (scaled % 1 == 0).all()


@given(
    seed=st.integers(0, 2**64 - 1),
    sizes=st.lists(st.integers(4, 25), min_size=2, max_size=4),
    n_features=st.integers(2, 9),
    k=st.integers(1, 3),
)
def test_each_new_row_lies_between_neighbours_of_its_class(device, seed, sizes, n_features, k):
    rng = np.random.default_rng(seed)
    y = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    X = rng.normal(size=(len(y), n_features))
    sampler = SMOTE(k_neighbors=k, random_state=seed, device=device)

    rows, labels = sampler.fit_resample(X, y)

    assert np.bincount(labels).tolist() == [max(sizes)] * len(sizes)
    assert_array_equal(np.c_[rows, labels][: len(y)], np.c_[X, y])
    assert_array_equal(rows, clone(sampler).set_params(device="cpu").fit_resample(X, y)[0])
    for row, label in zip(rows[len(y) :], labels[len(y) :], strict=True):
        starts = X[y == label][:, None]
        ends = X[y == label][nearest_neighbors(X[y == label], k, device="cpu")[1]]
        legs = np.linalg.norm(row - starts, axis=2) + np.linalg.norm(ends - row, axis=2)
        assert (legs - np.linalg.norm(ends - starts, axis=2)).min() < 1e-12


def test_pairs_and_steps_are_uniform():
    X = np.r_[np.eye(4), np.zeros((12_004, 4))]
    new = resample(X, X.any(axis=1), "cpu", k_neighbors=3)[0][len(X) :]
    assert_allclose(np.unique(new > 0, axis=0, return_counts=True)[1], [2000] * 6, rtol=0.1)
    assert_allclose(np.histogram(new.max(axis=1), 5, (0.5, 1))[0], [2400] * 5, rtol=0.1)


def test_another_seed_gives_other_rows():
    one, other = (SMOTE(random_state=s, device="cpu").fit_resample(B, ROWS < 50)[0] for s in (1, 2))
    assert (one[1000:] != other[1000:]).all()


def test_only_the_values_count_not_their_storage(device, monkeypatch):
    expected = resample(B, ROWS < 50, "cpu")[0]
    monkeypatch.setattr(_output, "COPY_BYTES", 4096)
    for X in (np.asfortranarray(B), B[::-1].copy()[::-1], B.astype(">f8"), B.tolist()):
        assert_array_equal(resample(X, ROWS < 50, device)[0], expected, strict=True)


@pytest.mark.parametrize(
    "classes",
    [np.int8([-7, 3]), np.array([10**12, 3]), np.array(["b", "a"], object), np.float32([1, 0])],
)
def test_labels_come_back_as_given(classes):
    y = classes[(ROWS < 50).astype(int)]
    assert_array_equal(resample(B, y, "cpu")[1], np.r_[y, y[:1].repeat(900)], strict=True)


@pytest.mark.parametrize("where", ["auto", "cpu"])
def test_gpu_arrays_get_gpu_arrays_back(runtime, where):
    X, y = B.astype(np.float32), np.minimum(ROWS // 40, 2)
    on_device = runtime.upload(X)

    results = resample(on_device, runtime.upload(y), where)

    for result, expected in zip(results, resample(X, y, "cpu"), strict=True):
        assert_array_equal(runtime.download(result), expected, strict=True)
    assert_array_equal(runtime.download(on_device), X)


def test_only_the_minority_is_uploaded_and_no_device_rows_are_downloaded(emulator):
    X, y = np.tile(B, 20), ROWS < 50
    resample(X, y, "cuda")
    assert 0 < emulator.bytes_uploaded < X.nbytes / 10
    before = emulator.bytes_downloaded
    resample(emulator.upload(X), y, "cuda")
    assert emulator.bytes_downloaded - before < X.nbytes / 100


def test_a_pandas_frame_keeps_its_names_and_dtypes(device):
    pd = pytest.importorskip("pandas")
    i = np.arange(100)
    X = pd.DataFrame({"a": np.float32(i / 7), "b": np.int16(i), "c": pd.array(i, "Int64")})
    X["flag"], X["holed"] = i % 2 == 0, X["c"].mask(i == 3)
    y = pd.Series(i < 10, dtype="boolean", name="rare")
    X.index = y.index = i[::-1] + 5

    rows, labels = resample(X, y, device)

    pd.testing.assert_frame_equal(rows[:100], X.reset_index(drop=True))
    pd.testing.assert_series_equal(labels, pd.concat([y, *[y[:10]] * 8], ignore_index=True))
    assert rows.index.equals(labels.index)
    assert (rows["b"] - 7 * rows["a"]).abs().max() <= 0.501
    assert 1 < rows["holed"].isna().sum() < 30


def test_an_arrow_table_keeps_its_schema_and_nulls():
    pa = pytest.importorskip("pyarrow")
    X = pa.table({"a": np.float32(B[:, 0]), "b": pa.array(ROWS, pa.int16(), mask=ROWS == 3)})
    rows, _ = resample(X, ROWS < 10, "cpu")
    assert (rows.schema, len(rows)) == (X.schema, 1980)
    assert rows["b"].null_count > 1


def test_a_frame_is_refused_by_the_name_of_its_bad_column():
    frame = pytest.importorskip("pandas").DataFrame(B, columns=list("abcde"))
    with pytest.raises(ValueError, match="infinity in column 'd'"):
        resample(frame.assign(d=np.inf), ROWS < 50, "cpu")
    with pytest.raises(ValueError, match="infinity in column 'd'"):
        resample(frame.assign(d=np.where(ROWS == 999, np.inf, 0), e="text"), ROWS < 50, "cpu")
    with pytest.raises(ValueError, match="Column 'e'"):
        resample(frame.assign(e=1j), ROWS < 50, "cpu")


def test_infinity_in_any_class_is_refused(backend, device, monkeypatch):
    monkeypatch.setattr(_output, "COPY_BYTES", 4096)
    X = B.copy()
    X[500, 4] = X[999, 3] = -np.inf
    for table in (X, backend.asarray(X)):
        with pytest.raises(ValueError, match="infinity in column 3"):
            resample(table, ROWS < 50, device)


def test_an_output_too_large_for_memory_is_refused(backend, device):
    with pytest.raises(MemoryError, match=r"resampled rows would take [\d,]+ bytes"):
        resample(backend.asarray(B), ROWS < 50, device, sampling_strategy={True: 10**13})


@pytest.mark.parametrize(
    ("parameters", "y", "message"),
    [
        ({"k_neighbors": 0}, ROWS < 50, "k_neighbors must be"),
        ({"scale": "yes"}, ROWS < 50, "scale must be"),
        ({"random_state": "x"}, ROWS < 50, "random_state must be"),
        ({"target_share": 0.3, "sampling_strategy": ROWS}, ROWS < 50, "not both"),
        ({"device": "tpu"}, ROWS < 50, "device must be"),
        ({}, ROWS[:99] < 50, "inconsistent numbers of samples"),
        ({}, B[:, 0], "continuous"),
    ],
)
@pytest.mark.parametrize("method", ["fit", "fit_resample"])
def test_bad_parameters_and_labels_are_refused(method, parameters, y, message):
    with pytest.raises(ValueError, match=message):
        getattr(SMOTE(**parameters), method)(B, y)


@pytest.mark.parametrize(("n_rare", "k"), [(60, 1), (60, 5), (9, 8), (1030, 1024)])
def test_a_search_from_the_picked_rows_alone_makes_the_same_rows(device, monkeypatch, n_rare, k):
    X = np.random.default_rng(k).integers(0, 3, (n_rare + 5, 2)).astype(float)  # many twins
    y, found = np.arange(len(X)) < n_rare, []
    options = {"k_neighbors": k, "sampling_strategy": {True: n_rare + (40 if k < 9 else 3)}}
    for where, rows_per_query in [("cpu", len(X)), (device, 0)]:
        monkeypatch.setattr(_smote, "ROWS_PER_QUERY", rows_per_query)
        found.append(resample(X, y, where, **options)[0])
    assert_array_equal(*found)
