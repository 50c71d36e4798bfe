"""New rows do not inherit levels that their class holds only by chance."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gpuforest._backends.cuda import smote
from gpuforest.sampling import ADASYN, SMOTE, ClusterSMOTE

ROWS = np.arange(600)
RARE = ROWS < 40
RANDOM = np.random.default_rng(0)
NUMBERS, NOISE = RANDOM.integers(99, size=600), RANDOM.permutation(600) % 100


def resample(X, y=RARE, kind=SMOTE, device="cpu", **parameters):
    return kind(random_state=0, device=device, **parameters).fit_resample(X, y)[0]


@pytest.mark.parametrize("kind", [SMOTE, ClusterSMOTE, ADASYN])
def test_noise_is_picked_evenly_from_the_table_and_moves_no_other_cell(kind):
    X = np.c_[NUMBERS, NOISE, ROWS % 3]

    new = resample(X, kind=kind, categorical_features=[1, 2], sampling_strategy={True: 640})[600:]

    assert np.bincount(new[:, 1]).tolist() == [6] * 100
    if kind is not ADASYN:  # which also searches the whole table
        without = resample(
            X[:, ::2], kind=kind, categorical_features=[1], sampling_strategy={True: 640}
        )
        assert_array_equal(new[:, ::2], without[600:])


def test_few_levels_are_inherited_though_they_say_nothing_alone():
    signs = np.where(RARE, ROWS, ROWS + 1) % 2  # the class is where both columns agree

    new = resample(np.c_[signs * 100.0, ROWS % 2], categorical_features=[1])[600:]

    assert_array_equal(new[:, 0], new[:, 1] * 100)


@pytest.mark.parametrize("n_single", [0, 10])
def test_informative_levels_are_picked_as_often_as_rows_are_alone_in_theirs(n_single):
    levels = np.where(RARE, np.where(n_single > ROWS, 5 + ROWS, ROWS % 5), 15 + NOISE)

    new = resample(np.c_[NUMBERS, levels], categorical_features=[1])[600:]

    assert (new[:, 1] >= 15).mean() == pytest.approx(n_single / 40 * 560 / 600, rel=0.25)


@pytest.mark.parametrize("dtype", ["i2", "f2", "f4", "f8"])
def test_donors_are_the_same_on_any_device(cuda_backend, monkeypatch, dtype):
    monkeypatch.setattr(smote, "CHUNK_CELLS", 1000)
    X, y = np.c_[NOISE[::-1], NUMBERS, NOISE].astype(dtype), np.minimum(ROWS // 40, 2)
    expected = resample(X, y, categorical_features=[0, 2])

    for table in (X, cuda_backend.asarray(X)):
        found = resample(table, y, device="cuda", categorical_features=[0, 2])
        assert_array_equal(cuda_backend.to_host(found), expected, strict=True)


@pytest.mark.parametrize("container", ["objects", "pandas", "polars"])
def test_text_gets_the_donors_that_its_numbers_get(container):
    y = np.minimum(ROWS // 40, 2)
    expected = resample(np.c_[NUMBERS, NOISE], y, categorical_features=[1])
    columns = {"a": NUMBERS, "b": [f"shop {level:02}" for level in NOISE]}
    if container == "objects":
        X = np.array(list(zip(*columns.values(), strict=True)), object)
    else:
        X = pytest.importorskip(container).DataFrame(columns)

    found = resample(X, y)

    cells = found[:, 1] if container == "objects" else found["b"]
    assert list(cells) == [f"shop {level:02}" for level in expected[:, 1]]


@pytest.mark.filterwarnings("ignore:.*identifier")
@pytest.mark.parametrize("n_unknown", [0, 30])
def test_identifiers_stay_rare(n_unknown):
    pd = pytest.importorskip("pandas")
    rows = np.arange(1500)
    names = [f"user {row}" if row >= n_unknown else "unknown" for row in rows]

    found = resample(pd.DataFrame({"a": rows / 7, "name": names}), rows < 60)["name"]

    assert found[found != "unknown"].value_counts().max() == 2
    assert (found[1500:] == "unknown").mean() == pytest.approx(n_unknown / 60, abs=0.07)
