from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gpuforest import (
    AdaBoostClassifier,
    ExtraTreesRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from gpuforest._backends import code_budget
from gpuforest._backends.cpu import coding as cpu_coding
from gpuforest._backends.cpu import leaves as twin
from gpuforest._backends.cuda import leaves as launcher
from gpuforest._backends.cuda.coding import table as cuda_coding
from gpuforest._core.constants import MISSING_CODE
from tests.backends.coding.test_coding import DTYPES, random_table

HUGE = np.finfo(np.float64).max


def differ_in_float32(left, right):
    with np.errstate(over="ignore"):
        return -np.inf < np.float32(left) < np.float32(right) < np.inf


@pytest.fixture
def place(runtime):
    """Places thresholds with the twin, and checks that the kernel gives the same bits."""

    def place(X, feature, left_code, right_code, fractions=None):
        cuts = [np.int32(feature), np.uint16(left_code), np.uint16(right_code)]
        if fractions is not None:
            cuts.append(np.float64(fractions))
        expected = twin.place_thresholds(cpu_coding.code_table(X), *cuts)
        table = cuda_coding.code_table(runtime, X)
        found = launcher.place_thresholds(runtime, table, *map(runtime.upload, cuts))
        for array, other, bits in zip(found, expected, ("u8", "u4"), strict=True):
            assert_array_equal(runtime.download(array).view(bits), other.view(bits))
        return expected

    return place


@pytest.mark.parametrize(
    ("dtype", "left", "right", "threshold", "rest"),
    [
        ("f8", 1, 3, 2 + 2**-23, 0),
        ("?", False, True, 0.5 + 2**-25, 0),
        ("i1", -128, 127, -0.5 + 2**-26, 0),
        ("f8", 1 + 2**-23, 1 + 2**-22, 1 + 3 * 2**-24 - 2**-52, 0),  # the tie would round up
        ("f8", -1 - 2**-23, -1, -1 - 2**-24 - 2**-52, 0),
        ("f8", 1, 2.0**200, 2.0**199, 0),
        ("i4", 2**24 + 1, 2**24 + 2, 2**24 + 1, 0),
        ("i8", 2**60, 2**60 + 2**38, 2**60 + 3 * 2**36 - 256, 0),
        ("i8", 2**60 + 2**36 + 1, 2**60 + 2**36 + 201, 2**60 + 2**36, 101),
        ("f8", 1, 1 + 2**-52, 1, 0),
        ("f8", 1 - 2**-53, 1, 1 - 2**-53, 0),  # the midpoint rounds to the right value
        ("f8", -5e-324, 0, -5e-324, 0),
        ("f8", -HUGE, HUGE, 0, 0),
        ("f8", 2.0**1023, 1.5 * 2.0**1023, 1.25 * 2.0**1023, 0),
        ("f4", 2**-149, 2**-148, np.nextafter(1.5 * 2**-149, 0), 0),
        ("f2", -(2**-24), 0, -(2**-25) + 2**-50, 0),
        ("i8", 2**53 - 1, 2**53, 2**53 - 1, 0),  # as for the same values in float64
        ("i8", -(2**53), 1 - 2**53, -(2**53), 0),
        ("i8", 2**53, 2**53 + 1, 2**53, 0.5),
        ("i8", -(2**53) - 1, -(2**53), -(2**53), -0.5),
        ("i8", 2**60 + 49, 2**60 + 50, 2**60, 49.5),
        ("i8", -(2**63), 2**63 - 1, 2**-150, 0),
        ("u8", 2**64 - 2, 2**64 - 1, 2.0**64, -1.5),
    ],
)
def test_midpoints(place, dtype, left, right, threshold, rest):
    found = place(np.array([[right], [left]], dtype), [0], [0], [1])

    assert (found[0][0], found[1][0]) == (threshold, rest)


@pytest.mark.parametrize(
    ("dtype", "left", "right"),
    [
        ("f8", 1, 9),
        ("?", False, True),
        ("i1", -128, 127),
        ("f8", 0.1, np.nextafter(0.1, 1)),
        ("f8", -5e-324, 0),
        ("f8", -HUGE, HUGE),
        ("f8", np.nextafter(HUGE, 0), HUGE),
        ("f4", 2**-149, 2**-148),
        ("i8", 2**53 - 1, 2**53),
        ("i8", 2**60 + 49, 2**60 + 50),
        ("i8", -(2**60) - 1000, -(2**60)),
        ("i8", -(2**63), 2**63 - 1),
        ("u8", 0, 2**64 - 1),
        ("u8", 2**64 - 9, 2**64 - 1),
    ],
)
def test_a_fraction_places_the_threshold_within_the_gap(place, dtype, left, right):
    fractions = [0, 2**-53, 0.25, 1 - 2**-53, *np.random.default_rng(0).random(60)]
    zeros = np.zeros(len(fractions))

    found = place(np.array([[right], [left]], dtype), zeros, zeros, zeros + 1, fractions)

    low, high = Fraction(left), Fraction(right)
    is_wide = dtype in ("i8", "u8") and max(-left, right) > 2**53
    error = 1 + (high - low) / 2**52 if is_wide else max(-low, high) / 2**51 + Fraction(5e-324)
    if differ_in_float32(left, right):
        error = max(-low, high) / 2**22 + Fraction(2**-149)
    for fraction, threshold, rest in zip(fractions, *found, strict=True):
        exact = Fraction(threshold) + Fraction(float(rest))
        assert low <= exact < high
        if fraction < 0.999:  # a point that rounds to the right value falls back on the left one
            assert abs(exact - low - Fraction(fraction) * (high - low)) <= error


@pytest.mark.parametrize("fractions", [None, [0.3, 0.3]])
def test_a_cut_before_nan_is_infinite(place, fractions):
    threshold, rest = place(np.array([[1, 2**60]]), [0, 1], [0, 0], [MISSING_CODE] * 2, fractions)

    assert threshold.tolist() == [np.inf, np.inf] and rest.tolist() == [0, 0]


def test_no_cuts(place):
    threshold, rest = place(np.ones((2, 2), np.int64), [], [], [])

    assert (threshold.shape, threshold.dtype, rest.dtype) == ((0,), np.float64, np.float32)


@pytest.mark.parametrize("limit", [65535, 90])
@pytest.mark.parametrize("dtype", DTYPES)
def test_thresholds_divide_the_values_as_the_codes_do(place, monkeypatch, dtype, limit):
    monkeypatch.setattr(code_budget, "MAX_CODES", limit)
    X = random_table((300, 3), dtype)
    codes = cpu_coding.code_table(X).codes
    cuts = [
        (feature, code - 1, code)
        for feature in range(3)
        for code in set(codes[:, feature].tolist()) - {0, MISSING_CODE}
    ]

    thresholds, rests = place(X, *zip(*cuts, strict=True))

    for (feature, left, right), threshold, rest in zip(cuts, thresholds, rests, strict=True):
        below = X[codes[:, feature] == left, feature].max().item()
        above = X[codes[:, feature] == right, feature].min().item()
        exact = Fraction(threshold) + Fraction(float(rest))
        assert below <= exact < above
        if differ_in_float32(below, above):
            assert np.float32(threshold) <= threshold < np.float32(np.nextafter(threshold, np.inf))
        elif X.dtype.kind != "f":
            assert 2 * exact == below + above


@pytest.mark.parametrize("is_random", [False, True])
def test_a_table_and_its_float32_copy_get_the_same_thresholds(place, is_random):
    random = np.random.default_rng(0)
    X = np.sort(random.uniform(-10, 10, (2, 999)), axis=0) * 10.0 ** random.integers(-46, 38, 999)
    X = X[:, np.float32(X[0]) < np.float32(X[1])]
    zeros = np.zeros(X.shape[1])
    cuts = np.arange(len(zeros)), zeros, zeros + 1, random.random(len(zeros)) if is_random else None

    thresholds, _ = place(X, *cuts)

    assert_array_equal(thresholds, place(np.float32(X), *cuts)[0])
    assert ((X[0] <= thresholds) & (thresholds < X[1])).all()
    assert (np.float32(thresholds) <= thresholds).all()
    assert (np.float32(np.nextafter(thresholds, np.inf)) > thresholds).all()


@pytest.mark.parametrize(
    "kind", [RandomForestRegressor, RandomForestClassifier, ExtraTreesRegressor, AdaBoostClassifier]
)
def test_decimals_go_the_same_way_in_float64_in_float32_and_in_scikit_learn(kind):
    X = np.random.default_rng(0).uniform(0, 10, (3400, 4)).round(1)
    y = np.digitize(X.sum(axis=1), [17, 23])
    model, narrow = (kind(n_estimators=10, random_state=0, device="cpu") for _ in range(2))
    method = "predict_proba" if hasattr(kind, "predict_proba") else "predict"
    model.fit(X[:400], y[:400])

    expected = getattr(model, method)(X)

    assert_array_equal(getattr(model, method)(np.float32(X)), expected)
    assert_array_equal(getattr(narrow.fit(np.float32(X[:400]), y[:400]), method)(X), expected)
    if kind is not AdaBoostClassifier:
        assert_array_equal(getattr(model.to_sklearn(), method)(X), expected)


def test_a_decimal_on_the_midpoint_has_one_side(device):
    tree = RandomForestClassifier(1, bootstrap=False, device=device).fit([[0.1], [0.3]], [0, 1])

    assert tree.predict([[0.2]]) == tree.predict(np.float32([[0.2]])) == [0]
    assert tree.to_sklearn().predict([[0.2]]) == [0]
