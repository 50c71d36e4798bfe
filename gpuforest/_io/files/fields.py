"""Read the fields of a header without trusting them, and make arrays small for writing."""

import math
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from gpuforest._io.files.container import require

LARGEST = float(np.finfo(np.float64).max)  # as a bound, it rules out infinity
_NARROW = tuple(map(np.dtype, ("u1", "i1", "u2", "i2", "u4", "i4", "f4")))
_PROBED = 256  # values that rule out most narrow types


class Fields:
    """One JSON object. Each method raises ModelFileError unless its field is as it says."""

    def __init__(self, entries: Any, place: str = "header") -> None:
        require(isinstance(entries, dict), f"{place} is not an object")
        self.entries: dict[str, Any] = entries
        self._place = place

    def check(self, name: str, condition: object, fault: str) -> None:
        require(condition, f"{self._place}.{name} {fault}")

    def has(self, name: str) -> bool:
        """Whether it is other than null."""
        return self.get(name) is not None

    def get(self, name: str, kind: type = object) -> Any:
        self.check(name, name in self.entries, "is missing")
        value = self.entries[name]
        self.check(name, kind is object or type(value) is kind, f"is not of type {kind.__name__}")
        return value

    def part(self, name: str) -> "Fields":
        return Fields(self.get(name), f"{self._place}.{name}")

    def parts(self, name: str) -> list["Fields"]:
        entries = self.get(name, list)
        return [Fields(entry, f"{self._place}.{name}[{i}]") for i, entry in enumerate(entries)]

    def integer(self, name: str, least: float, most: float) -> int:
        value: int = self.get(name, int)
        self.check(name, least <= value <= most, f"is not between {least} and {most}")
        return value

    def array(
        self,
        name: str,
        dtype: DTypeLike,
        shape: tuple[int | None, ...],
        bounds: tuple[float, float] | None = None,
    ) -> np.ndarray:
        """It may be stored in a narrower type. A size of None is any. Bounds also rule out NaN."""
        array: np.ndarray = self.get(name, np.ndarray)
        fits = array.ndim == len(shape) and all(
            wanted in (None, size) for wanted, size in zip(shape, array.shape, strict=True)
        )
        self.check(name, fits, f"has shape {array.shape}, and should have {shape}")
        is_number = array.dtype.kind in "iuf" and np.can_cast(array.dtype, dtype)
        self.check(name, is_number, f"has dtype {array.dtype}")
        with np.errstate(invalid="ignore"):  # a signalling NaN
            if bounds and array.size:
                inside = bounds[0] <= array.min().item() and array.max().item() <= bounds[1]
                self.check(name, inside, f"has values outside [{bounds[0]:g}, {bounds[1]:g}]")
            return array.astype(dtype, copy=False)

    def mask(self, name: str, shape: tuple[int, ...]) -> np.ndarray:
        """What `pack` wrote."""
        size = math.prod(shape)
        packed = self.array(name, np.uint8, (-(-size // 8),))
        return np.unpackbits(packed, count=size).view(bool).reshape(shape)


def pack(mask: np.ndarray) -> np.ndarray:
    return np.packbits(mask.ravel())


def narrow(array: np.ndarray) -> np.ndarray:
    """The array in the narrowest type that gives back every bit."""
    for dtype in _NARROW:
        if dtype.itemsize < array.itemsize and np.can_cast(dtype, array.dtype):
            probe = array.ravel()[:: array.size // _PROBED + 1]
            if _exactly(probe, dtype) is not None and (found := _exactly(array, dtype)) is not None:
                return found
    return array


def _exactly(array: np.ndarray, dtype: np.dtype) -> np.ndarray | None:
    with np.errstate(all="ignore"):
        narrowed = array.astype(dtype)
    bits = f"u{array.itemsize}"
    is_exact = np.array_equal(narrowed.astype(array.dtype).view(bits), array.view(bits))
    return narrowed if is_exact else None
