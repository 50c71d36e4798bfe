"""A JSON header and the arrays that it describes, in one file with a checksum."""

import json
import math
import os
import re
import secrets
import shutil
import stat
import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

FORMAT = 2
MAGIC = b"\x89gpuforest\r\n"
OPENING = struct.Struct("<12sIQQ")  # MAGIC, FORMAT, and the bytes of the header and of the arrays
CHECKSUM = struct.Struct("<I")
DTYPES = re.compile(
    r"\|(b1|[iu]1|S[1-9]\d*)|<([iu][248]|f[248]|U[1-9]\d*|[mM]8(\[([1-9]\d*)?[a-zA-Z]+\])?)"
)


class ModelFileError(ValueError):
    """A file is damaged, is no gpuforest model, or comes from a newer release."""


def require(condition: object, fault: str) -> None:
    if not condition:
        raise ModelFileError(f"it is damaged: {fault}")


def write_file(path: Path, header: dict[str, Any]) -> None:
    """`header` holds what JSON does, and arrays."""
    arrays: list[np.ndarray] = []
    n_bytes = 0

    def describe(array: np.ndarray) -> dict[str, Any]:
        nonlocal n_bytes
        array = np.ascontiguousarray(array, array.dtype.newbyteorder("<"))
        arrays.append(_bytes_of(array))
        offset, n_bytes = n_bytes, n_bytes + array.nbytes
        return {"dtype": array.dtype.str, "shape": array.shape, "offset": offset}

    text = json.dumps(header, default=describe, allow_nan=False, separators=(",", ":")).encode()
    parts: list[Any] = [OPENING.pack(MAGIC, FORMAT, len(text), n_bytes), text, *arrays]
    checksum = 0
    with path.open("wb") as file:
        for part in parts:
            file.write(part)
            checksum = zlib.crc32(part, checksum)
        file.write(CHECKSUM.pack(checksum))
        file.flush()
        os.fsync(file.fileno())


def read_file(path: Path) -> Any:
    """The header, with its arrays in place and the file's "format" added.

    The arrays take no more memory than the file has bytes.
    """
    if not stat.S_ISREG(path.stat().st_mode):  # opening a pipe would wait for a writer
        raise ModelFileError("it is not a regular file")
    with path.open("rb") as file:
        opening = file.read(OPENING.size)
        version, n_text, n_bytes = _read_opening(opening, os.fstat(file.fileno()).st_size)
        text = file.read(n_text)
        position, checksum = 0, zlib.crc32(text, zlib.crc32(opening))

        def fill_in(entry: dict[str, Any]) -> Any:
            nonlocal position, checksum
            if entry.keys() != {"dtype", "shape", "offset"}:
                return entry
            require(entry["offset"] == position, "an array is out of place")
            array = _allocate(entry["dtype"], entry["shape"], n_bytes - position)
            raw: Any = _bytes_of(array)
            position, checksum = position + file.readinto(raw), zlib.crc32(raw, checksum)
            return array

        try:
            header = json.loads(text.decode(), object_hook=fill_in)
        except ModelFileError:
            raise
        except (ValueError, TypeError, RecursionError) as error:
            raise ModelFileError(f"it is damaged: its header is unreadable ({error})") from error
        require(position == n_bytes, "its arrays do not fill it")
        require(file.read() == CHECKSUM.pack(checksum), "its checksum is wrong")
    require(isinstance(header, dict), "header is not an object")
    return header | {"format": version}


def _read_opening(opening: bytes, file_bytes: int) -> tuple[int, int, int]:
    if not MAGIC.startswith(opening[: len(MAGIC)]):
        hint = ", and looks like a pickle" if opening.startswith(b"\x80") else ""
        raise ModelFileError(f"it is not a model that gpuforest's save wrote{hint}")
    require(len(opening) == OPENING.size, f"it has only {len(opening)} bytes")
    _, version, n_text, n_bytes = OPENING.unpack(opening)
    if version > FORMAT:
        raise ModelFileError(
            f"it has format {version}, and this release reads up to {FORMAT}. Upgrade gpuforest"
        )
    require(version, "it has no format number")
    expected = OPENING.size + n_text + n_bytes + CHECKSUM.size
    require(file_bytes == expected, f"it has {file_bytes:,} bytes, and should have {expected:,}")
    return version, n_text, n_bytes


def _allocate(dtype: Any, shape: Any, bytes_left: int) -> np.ndarray:
    require(isinstance(dtype, str) and DTYPES.fullmatch(dtype), "an array has an unknown dtype")
    is_shape = isinstance(shape, list) and len(shape) in (1, 2)
    require(is_shape and all(type(n) is int and n >= 0 for n in shape), "an array has a bad shape")
    size = math.prod(shape) * np.dtype(dtype).itemsize
    require(0 <= size <= bytes_left, "an array is larger than the rest of the file")
    return np.empty(shape, dtype)


def _bytes_of(array: np.ndarray) -> np.ndarray:
    return array.reshape(-1).view(np.uint8)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A new file that takes the place of `path`, or of what it links to, if the block succeeds."""
    target = Path(os.path.realpath(path))
    if target.exists() and not target.is_file():
        raise ValueError(f"Cannot save to {str(path)!r}: it exists, and is not a regular file.")
    partial = target.with_name(f".gpuforest-{secrets.token_hex(8)}.tmp")
    try:
        partial.touch(exist_ok=False)
        if target.exists():
            shutil.copymode(target, partial)
        yield partial
        partial.replace(target)
    except OSError as error:
        error.filename = str(path)  # the user has never heard of `partial`
        raise
    finally:
        if partial.exists():
            partial.unlink()
