"""Levels and labels as an ONNX graph meets them: as text, as float64, or as a hash of either."""

import struct
import sys
from collections.abc import Iterable
from typing import Any

from sklearn.utils import murmurhash3_32

from gpuforest._tables.columns import SECOND, TEXTS, Kind

HIGH_SEED, LOW_SEED = 1, 2


def export_keys(kind: Kind, keys: Iterable[Any]) -> list[Any]:
    """Keys of `Levels.numbers` as text if any may be text, and else as floats. Times in seconds."""
    if kind in TEXTS:
        return list(map(str, keys))
    if kind == Kind.NUMBERS:
        return [float(max(-sys.float_info.max, min(key, sys.float_info.max))) for key in keys]
    return [key / SECOND for key in keys]


def hash_keys(keys: Iterable[str | float]) -> list[int]:
    """An int64 for each of `export_keys`, by the only hash of text that ONNX Runtime has."""
    encoded = (
        key.encode(errors="surrogatepass") if isinstance(key, str) else struct.pack("<d", key)
        for key in keys
    )
    return [
        murmurhash3_32(key, HIGH_SEED) * 2**32 + murmurhash3_32(key, LOW_SEED, positive=True)
        for key in encoded
    ]
