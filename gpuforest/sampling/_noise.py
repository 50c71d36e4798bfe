"""The noise of a smoothed bootstrap. The host adds it, so it is the same for every device."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from gpuforest._backends import get_backend
from gpuforest._backends.moments import column_moments, finite_ranges
from gpuforest._core.random import hash64


@dataclass(frozen=True)
class Noise:
    """What moves the copies of one class."""

    bandwidth: float  # in standard deviations of the class
    key: np.uint64

    def move(
        self, copies: np.ndarray, position: int, members: np.ndarray, column: np.ndarray
    ) -> np.ndarray:
        """Copied cells, with normal noise. `members` are the class's values in the `column`.

        Integers stay within the column's range, so that no count turns negative.
        """
        if copies.dtype.kind == "b" or not len(members):
            return copies
        if copies.dtype.kind == "f":
            largest = np.finfo(copies.dtype).max
            moved = copies + self._draw(len(copies), position, members)
            return moved.clip(-largest, largest).astype(copies.dtype)
        # Wrapping uint64 arithmetic is exact for every integer type.
        starts, (low, high) = copies.astype("u8"), np.r_[column.min(), column.max()].astype("u8")
        noise = self._draw(len(copies), position, members.astype("u8") - low)
        steps = np.rint(np.abs(noise)).clip(max=2.0**63).astype("u8")
        down, up = np.minimum(steps, starts - low), np.minimum(steps, high - starts)
        return np.where(noise < 0, starts - down, starts + up).astype(copies.dtype)

    def _draw(self, count: int, position: int, members: np.ndarray) -> np.ndarray:
        host, table = get_backend("cpu"), [members.astype(np.float64)[:, None]]
        _, (deviation,) = column_moments(host, table, finite_ranges(host, table))
        cells = np.arange(count, dtype=np.uint64) + np.uint64(position << 40)
        uniform = ((hash64(self.key, cells) >> 12) + 0.5) / 2.0**52
        return ndtri(uniform) * (self.bandwidth * deviation)
