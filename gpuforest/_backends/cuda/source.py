"""Read a kernel file: its text with headers inlined, its structs and its kernels' signatures."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

import numpy as np

from gpuforest._core import constants

_PACKAGE = Path(__file__).resolve().parents[2]
# A wheel holds the kernels inside the package; a checkout holds them beside it.
KERNEL_FOLDER = (
    _PACKAGE / "kernels" if (_PACKAGE / "kernels").is_dir() else _PACKAGE.parent / "kernels"
)

COMPILER_OPTIONS = ("--std=c++17", "--fmad=false")

_SCALARS = {
    "u8": "u1", "u16": "u2", "u32": "u4", "u64": "u8",
    "i8": "i1", "i16": "i2", "int": "i4", "i64": "i8",
    "float": "f4", "double": "f8",
}  # fmt: skip
C_TYPES = {np.dtype(code): name for name, code in _SCALARS.items()}

_INCLUDE = re.compile(r'#include "(.+)"')
_COMMENT = re.compile(r"//.*")
_KERNEL = re.compile(
    r'extern "C" __global__ void\s+(?:__launch_bounds__\([^)]*\)\s*)?(\w+)\(([^)]*)\)'
)
_VARIABLE = re.compile(r"(?:const\s+)?(\w+)\s*(\*?)\s*(?:__restrict__\s+)?(\w+)")


@dataclass(frozen=True)
class Variable:
    """A kernel's parameter or a struct's field."""

    name: str
    c_type: str
    dtype: np.dtype  # of the value, or of what it points to; structured for a struct
    is_pointer: bool

    @property
    def stored_dtype(self) -> np.dtype:
        return np.dtype(np.uint64) if self.is_pointer else self.dtype


class Source:
    """`kernels/<name>.cu` under a set of macros. A macro may name a type: `Value="float"`."""

    def __init__(self, name: str, macros: Mapping[str, int | str]) -> None:
        self.name = name
        self.macros = dict(macros)
        shared = {
            key: value
            for key, value in vars(constants).items()
            if key.isupper() and isinstance(value, int)
        }
        lines = [
            f"#define {key} {value if isinstance(value, str) else f'({value:d})'}"
            for key, value in (shared | self.macros).items()
        ]
        # CuPy's disk cache does not notice edits to included files, so they are inlined.
        self.text = "\n".join([*lines, *_inline(f"{name}.cu", set()), ""])
        self._code = _COMMENT.sub("", self.text)
        self._fields: dict[str, list[Variable]] = {}
        self._dtypes = {name: np.dtype(code) for name, code in _SCALARS.items()}

    @cached_property
    def kernels(self) -> dict[str, list[Variable]]:
        """Each kernel's parameters."""
        return {
            name: self._variables(parameters.split(","))
            for name, parameters in _KERNEL.findall(self._code)
        }

    def fields(self, struct: str) -> list[Variable]:
        """The fields of a struct that has no methods or arrays, and one field per statement."""
        if struct not in self._fields:
            found = re.search(rf"struct (?:alignas\(\d+\) )?{struct} {{([^}}]*)}};", self._code)
            if found is None:
                raise TypeError(f"{self.name}.cu uses the unknown type {struct}")
            self._fields[struct] = self._variables(found[1].split(";")[:-1])
        return self._fields[struct]

    def dtype(self, c_type: str) -> np.dtype:
        """The NumPy layout of a scalar or struct. An `alignas` must not add to a struct's size."""
        if c_type not in self._dtypes:
            layout = tuple((field.name, field.stored_dtype) for field in self.fields(c_type))
            self._dtypes[c_type] = _struct_dtype(layout)
        return self._dtypes[c_type]

    def _variables(self, declarations: list[str]) -> list[Variable]:
        variables = []
        for declaration in declarations:
            found = _VARIABLE.fullmatch(declaration.strip())
            if found is None:
                raise TypeError(f"cannot read the declaration {declaration!r} in {self.name}.cu")
            c_type = str(self.macros.get(found[1], found[1]))
            variables.append(Variable(found[3], c_type, self.dtype(c_type), bool(found[2])))
        return variables


@cache
def _struct_dtype(layout: tuple[tuple[str, np.dtype], ...]) -> np.dtype:
    """One object for all files, so that a launch seldom has to compare a struct's fields."""
    return np.dtype(list(layout), align=True)


def _inline(file_name: str, seen: set[str]) -> list[str]:
    """A file's lines, with each header put in at its first `#include`."""
    if file_name in seen:
        return []
    seen.add(file_name)
    lines = [f'#line 1 "{file_name}"']
    text = (KERNEL_FOLDER / file_name).read_text(encoding="utf-8")
    for number, line in enumerate(text.splitlines(), start=1):
        if included := _INCLUDE.match(line):
            lines += [*_inline(included[1], seen), f'#line {number + 1} "{file_name}"']
        else:
            lines.append(line)
    return lines
