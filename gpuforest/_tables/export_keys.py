"""Levels and labels as an ONNX graph meets them: as text, as float64, or as a hash of either."""

import struct
import sys
from collections.abc import Iterable
from itertools import repeat
from typing import Any

import numpy as np
from sklearn.utils import murmurhash3_32

from gpuforest._tables.columns import SECOND, TEXTS, Kind

# By seed. One MurmurHash3 can be run backwards, so each half of a hash is the sum of two.
HASH_FACTORS = {1: 2**30, 2: 2**30 + 1, 3: 1}


def export_keys(kind: Kind, keys: Iterable[Any]) -> list[Any]:
    """Keys of `Levels.numbers` as text if any may be text, and else as floats. Times in seconds."""
    if kind in TEXTS:
        return list(map(str, keys))
    if kind == Kind.NUMBERS:
        return [float(max(-sys.float_info.max, min(key, sys.float_info.max))) for key in keys]
    return [key / SECOND for key in keys]


def hash_keys(keys: Iterable[str | float]) -> list[int]:
    """An int64 for each of `export_keys`, by the only hash of text that ONNX Runtime has."""
    encoded = [
        key.encode("utf-8", "surrogatepass") if isinstance(key, str) else struct.pack("<d", key)
        for key in keys
    ]
    parts = [np.fromiter(map(murmurhash3_32, encoded, repeat(s)), np.int64) for s in HASH_FACTORS]
    return (list(HASH_FACTORS.values()) @ np.array(parts)).tolist()
