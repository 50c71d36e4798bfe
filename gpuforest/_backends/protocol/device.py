"""What every step needs of a device: its arrays and its memory."""

from contextlib import AbstractContextManager
from typing import Protocol

import numpy as np

from gpuforest._model.trees import Array


class Device(Protocol):
    """One device. Call its methods, and every step, inside `activate()`."""

    @property
    def name(self) -> str:
        """Such as "cpu" or "cuda:0"."""

    @property
    def n_threads(self) -> int:
        """How many of the host's cores may work at once."""

    def activate(self) -> AbstractContextManager[object]:
        """Make this the calling thread's device."""

    def synchronize(self) -> None:
        """Wait for the queued work, and raise its errors."""

    def asarray(self, array: Array) -> Array:
        """A NumPy or DLPack array on this device, copied only where it has to be."""

    def to_host(self, array: Array, /) -> np.ndarray:
        """One of this back end's arrays, or a NumPy array, as a NumPy array."""

    def concatenate(self, arrays: list[Array], /) -> Array:
        """Join this back end's arrays along the first axis."""

    def take(self, array: Array, indices: Array) -> Array:
        """`array[indices]` along the first axis, for this back end's arrays."""

    def free_bytes(self) -> int:
        """An upper bound on what can still be allocated on this device."""

    def has_room_for(self, n_bytes: int) -> bool:
        """Whether finished trees of this size may stay on the device while more are grown."""
