"""Emulated memory refuses what a GPU's would, and is accounted for."""

import pickle

import numpy as np
import pytest

from tests.emulator import EmulatedRuntime


@pytest.mark.parametrize(
    "misuse",
    [
        np.asarray,
        list,
        bool,
        pickle.dumps,
        lambda array: array == 1,
        lambda array: np.ones(3) + array,
        lambda array: array[0],
        lambda array: array[np.array([0])],
        lambda array: EmulatedRuntime().download(array),
    ],
)
def test_a_device_array_is_only_a_buffer(emulator, misuse):
    with pytest.raises(TypeError):
        misuse(emulator.zeros(3, np.int32))


def test_fresh_memory_is_poisoned(emulator):
    assert emulator.download(emulator.empty(3, np.uint8)).tolist() == [0xCD] * 3


def test_memory_is_held_until_the_last_view_goes(emulator):
    emulator.total_bytes = 1000
    view = emulator.empty(600, np.uint8)[:1]
    assert emulator.free_bytes() == 400
    with pytest.raises(MemoryError):
        emulator.empty(401, np.uint8)
    del view
    assert (emulator.free_bytes(), emulator.peak_bytes) == (1000, 600)


def test_copies_and_waits_are_counted(emulator):
    emulator.download(emulator.upload(np.zeros(5))[:2])
    assert (emulator.bytes_uploaded, emulator.bytes_downloaded) == (40, 16)
    assert emulator.n_synchronizations == 1
