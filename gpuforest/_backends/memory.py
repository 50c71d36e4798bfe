"""The error for work that a GPU has no room for."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol


class Device(Protocol):
    """A back end or a runtime."""

    @property
    def name(self) -> str: ...

    def free_bytes(self) -> int: ...


@contextmanager
def explain_shortage(device: Device, purpose: str) -> Iterator[None]:
    """Give a GPU's MemoryError its cause and its fix, and release the unfinished work's arrays."""
    try:
        yield
    except KeyboardInterrupt as error:
        traceback.clear_frames(error.__traceback__)  # a notebook keeps the last traceback
        raise
    except MemoryError as error:
        if device.name == "cpu" or type(error).__module__.startswith("numpy"):  # the host is short
            raise
        left = device.free_bytes()
        traceback.clear_frames(error.__traceback__)
        free = device.free_bytes()
        raise MemoryError(
            f"{device.name} has {free:,} bytes free, too few to {purpose}. That had taken "
            f"{max(free - left, 0):,} when it needed more ({str(error).rstrip('.')}). "
            'Free some GPU memory, or use device="cpu".'
        ) from None
