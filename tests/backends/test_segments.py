"""Sums over ranges of an array, against a loop over the ranges."""

from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuforest._backends.cpu.segments import Segments


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.lists(st.integers(0, 9), min_size=1, max_size=8).filter(any), st.integers(0, 99))
def test_a_histogram_adds_repeated_slots_exactly(sizes, seed):
    rng, segments = np.random.default_rng(seed), Segments(np.array(sizes))
    slots = rng.integers(0, 4, (3, segments.length), np.uint16)
    amounts = rng.integers(0, 2**59, segments.length)  # more bits than float64 holds
    expected = np.zeros((3, len(sizes), 4), np.int64)
    for (candidate, item), slot in np.ndenumerate(slots):
        expected[candidate, np.repeat(range(len(sizes)), sizes)[item], slot] += amounts[item]

    np.testing.assert_array_equal(segments.histogram(slots, 4, amounts), expected)


@pytest.mark.parametrize("costs", [0, 10**9], ids=["slices and reduceat", "numbers and windows"])
@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.lists(st.integers(1, 70), min_size=1, max_size=8), st.integers(0, 99))
def test_either_way_of_reducing_and_moving_equals_the_loop(costs, sizes, seed):
    rng, segments = np.random.default_rng(seed), Segments(np.array(sizes))
    items = rng.integers(0, 2**16, (3, segments.length), np.uint16)
    parts = np.split(items, segments.firsts[1:], axis=1)
    starts, array = rng.permutation(len(sizes)) * 70, np.zeros(70 * len(sizes), np.uint16)
    expected = array.copy()
    for start, part in zip(starts, parts, strict=True):
        expected[start : start + part.shape[1]] = part[0]

    with mock.patch.multiple(Segments.__module__, BYTES_PER_SEGMENT=costs, LONG_SEGMENT=costs):
        least, greatest = segments.reduce(np.minimum, items), segments.reduce(np.maximum, items[0])
        segments.scatter(array, starts, items[0])
        gathered = segments.gather(array, starts)

    assert least.T.tolist() == [part.min(axis=1).tolist() for part in parts]
    assert greatest.tolist() == [part[0].max() for part in parts]
    np.testing.assert_array_equal(array, expected)
    np.testing.assert_array_equal(gathered, items[0])


def test_a_piece_is_divided_among_the_segments_that_it_meets():
    segments = Segments(np.array([3, 1, 4, 2]))

    found = [segments.within(slice(*ends)) for ends in [(0, 3), (2, 5), (5, 7), (4, 99)]]

    assert [own for own, _ in found] == [slice(0, 1), slice(0, 3), slice(2, 3), slice(2, 4)]
    assert [parts.sizes.tolist() for _, parts in found] == [[3], [1, 1, 1], [2], [4, 2]]


def test_running_sums_need_room_only_for_each_segment():
    segments, items = Segments(np.full(5, 2)), np.full(10, 2**30 - 1, np.int32)

    sums = segments.accumulate(items, np.full(5, 2**31 - 2))

    assert sums.dtype == np.int32
    assert sums.tolist() == [2**30 - 1, 2**31 - 2] * 5
