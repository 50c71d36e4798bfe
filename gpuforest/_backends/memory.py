"""The error for work that a GPU has no room for."""

import traceback
from typing import Protocol


class Device(Protocol):
    """A back end or a runtime."""

    @property
    def name(self) -> str: ...

    def free_bytes(self) -> int: ...


def is_gpu_shortage(device: Device, error: BaseException | None) -> bool:
    """Whether it is the GPU's memory that has run out, and not the host's."""
    host_is_short = device.name == "cpu" or type(error).__module__.startswith("numpy")
    return isinstance(error, MemoryError) and not host_is_short


class explain_shortage:
    """Give a GPU's MemoryError its cause and its fix, and release the unfinished work's arrays.

    As a generator it would leave the error in a cycle, from Python 3.12 on, and so keep arrays.
    """

    def __init__(self, device: Device, purpose: str) -> None:
        self._device, self._purpose = device, purpose

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        device = self._device
        if isinstance(error, KeyboardInterrupt):
            traceback.clear_frames(error.__traceback__)  # a notebook keeps the last traceback
        if error is None or not is_gpu_shortage(device, error):
            return
        left = device.free_bytes()
        traceback.clear_frames(error.__traceback__)
        free = device.free_bytes()
        raise MemoryError(
            f"{device.name} has {free:,} bytes free, too few to {self._purpose}. That had taken "
            f"{max(free - left, 0):,} when it needed more ({str(error).rstrip('.')}). "
            'Free some GPU memory, or use device="cpu".'
        ) from None
