"""What launchers may ask of a GPU, and the checks that every launch passes.

Launchers treat a device array as a buffer. They read `shape`, `size`, `ndim`, `dtype` and
`nbytes`, call `len`, `reshape` and `view`, and slice the first axis. All else is a method here.
"""

import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from gpuforest._backends.cuda.source import Source, Variable
from gpuforest._core.by_column import HostTable
from gpuforest._model.trees import Array

WARP = 32
# A display's watchdog ends a launch after 2 s. A multiprocessor's share of one is held to this many
# steps, each about as dear as counting one code.
LAUNCH_STEPS = 2**28
_NULL = np.uint64(0)

Shape = int | tuple[int, ...]
# Takes the grid, the block, dynamic shared bytes, and one NumPy scalar or record per parameter.
Kernel = Callable[[tuple[int, ...], tuple[int, ...], int, tuple[Any, ...]], None]


def ceil_div(total: int, part: int) -> int:
    return -(-total // part)


class Runtime(ABC):
    """One GPU. Work is queued in order; only `download` and `synchronize` wait for it."""

    name: str  # "cuda:0"
    n_multiprocessors: int
    max_shared_bytes: int  # per block

    def __init__(self) -> None:
        self._modules: dict[tuple[object, ...], Module] = {}

    def module(self, name: str, **macros: int | str) -> "Module":
        """The kernels of `kernels/<name>.cu`, compiled once for each set of macros."""
        key = (name, *macros.items())
        if key not in self._modules:
            self._modules[key] = Module(self, Source(name, macros))
        return self._modules[key]

    def upload_chunks(self, array: HostTable, chunk_rows: int) -> Iterator[Array]:
        """Upload `array` by rows. A runtime may copy later chunks while earlier ones are in use."""
        for start in range(0, len(array), chunk_rows):
            yield self.upload(array[start : start + chunk_rows])

    def most_per_launch(self, steps_each: int) -> int:
        """How many pieces of work of this many steps one launch may take; at least one."""
        return max(LAUNCH_STEPS * self.n_multiprocessors // steps_each, 1)

    @abstractmethod
    def activate(self) -> AbstractContextManager[object]:
        """Make this the calling thread's device."""

    @abstractmethod
    def free_bytes(self) -> int:
        """An upper bound on what can still be allocated."""

    @abstractmethod
    def synchronize(self) -> None:
        """Wait for the queued work."""

    @abstractmethod
    def empty(self, shape: Shape, dtype: DTypeLike) -> Array:
        """An array of arbitrary bytes."""

    @abstractmethod
    def zeros(self, shape: Shape, dtype: DTypeLike) -> Array:
        """An array of zeros."""

    @abstractmethod
    def upload(self, array: HostTable) -> Array:
        """A C-ordered device copy of a host array of any strides, in native byte order."""

    @abstractmethod
    def download(self, array: Array, out: np.ndarray | None = None) -> np.ndarray:
        """A host copy, made in `out` if given: C-ordered, and of the same shape and dtype."""

    @abstractmethod
    def adopt(self, array: Any) -> Array:
        """A user's DLPack GPU array, C-ordered and on this device. Never write to it."""

    @abstractmethod
    def astype(self, array: Array, dtype: DTypeLike) -> Array:
        """The array in another dtype, or itself. Float32 denormals become zero."""

    @abstractmethod
    def concatenate(self, arrays: list[Array]) -> Array:
        """Join arrays of one dtype along the first axis."""

    @abstractmethod
    def take(self, array: Array, indices: Array) -> Array:
        """`array[indices]` along the first axis."""

    @abstractmethod
    def cumsum(self, array: Array) -> Array:
        """The running totals of a 1-D integer array, in its own dtype."""

    @abstractmethod
    def sort(self, array: Array) -> None:
        """Sort a 1-D integer array in place."""

    @abstractmethod
    def address(self, array: Array) -> int:
        """Where an array begins. TypeError unless it is C-contiguous and on this device."""

    @abstractmethod
    def compile(self, source: Source) -> dict[str, Kernel]:
        """Every kernel in a source, by name."""


@dataclass(frozen=True)
class Struct:
    """A checked struct, to pass by value."""

    record: np.ndarray
    fields: dict[str, Any]  # keeps alive the arrays that the record points to

    def __getitem__(self, name: str) -> Any:
        return self.fields[name]


class Module:
    """A compiled kernel file. A raw launch checks nothing, so this checks every argument."""

    def __init__(self, runtime: Runtime, source: Source) -> None:
        self._runtime = runtime
        self._source = source
        self._kernels = runtime.compile(source)
        self._parameters = {
            kernel: [self._converter(parameter) for parameter in parameters]
            for kernel, parameters in source.kernels.items()
        }
        self._fields: dict[str, dict[str, Callable[[Any], Any]]] = {}

    def launch(
        self, kernel: str, grid: Shape, block: Shape, *arguments: Any, shared_bytes: int = 0
    ) -> None:
        """Queue a kernel, unless its grid is empty. `None` is a null pointer."""
        grid = grid if isinstance(grid, tuple) else (grid,)
        block = block if isinstance(block, tuple) else (block,)
        parameters = self._parameters[kernel]
        if len(arguments) != len(parameters):
            raise TypeError(f"{kernel} takes {len(parameters)} arguments, not {len(arguments)}")
        if 0 not in grid:
            values = tuple(map(operator.call, parameters, arguments))
            self._kernels[kernel](grid, block, shared_bytes, values)

    def launch_threads(self, kernel: str, n_threads: int, *arguments: Any) -> None:
        """Queue a kernel on at least `n_threads` threads."""
        self.launch(kernel, ceil_div(n_threads, 256), 256, *arguments)

    def launch_warps(self, kernel: str, n_warps: Shape, *arguments: Any) -> None:
        """Queue a kernel on at least `n_warps` warps, four to a block along the first axis."""
        first, *others = n_warps if isinstance(n_warps, tuple) else (n_warps,)
        self.launch(kernel, (ceil_div(first, 4), *others), 4 * WARP, *arguments)

    def struct(self, c_type: str, /, **fields: Any) -> Struct:
        """A struct with all its fields given."""
        if c_type not in self._fields:
            self._fields[c_type] = {v.name: self._converter(v) for v in self._source.fields(c_type)}
        converters = self._fields[c_type]
        if fields.keys() != converters.keys():
            raise TypeError(f"{c_type} has the fields {list(converters)}")
        values = tuple([convert(fields[name]) for name, convert in converters.items()])
        return Struct(np.array([values], self._source.dtype(c_type)), fields)

    def dtype(self, c_type: str) -> np.dtype:
        """A struct's layout. On the device, n of them are uint8 (n, itemsize)."""
        return self._source.dtype(c_type)

    def empty(self, c_type: str, count: int) -> Array:
        """Room for `count` structs."""
        return self._runtime.empty((count, self.dtype(c_type).itemsize), np.uint8)

    def zeros(self, c_type: str, count: int) -> Array:
        """`count` structs whose bytes are zero."""
        return self._runtime.zeros((count, self.dtype(c_type).itemsize), np.uint8)

    def _converter(self, variable: Variable) -> Callable[[Any], Any]:
        """What checks a value for this variable, and turns it into a NumPy scalar or record."""
        dtype, scalar, runtime = variable.dtype, variable.stored_dtype.type, self._runtime
        is_struct = dtype.names is not None
        element = np.dtype(np.uint8) if is_struct else dtype

        def pointer(value: Array) -> Any:
            if value is None:
                return _NULL
            if value.dtype != element or (is_struct and value.shape[-1] != dtype.itemsize):
                raise TypeError(
                    f"{variable.name} points to {variable.c_type}, not {value.dtype} {value.shape}"
                )
            return scalar(runtime.address(value))

        def record(value: Struct) -> np.ndarray:
            if value.record.dtype is not dtype and value.record.dtype != dtype:
                raise TypeError(f"{variable.name} must be a {variable.c_type}")
            return value.record

        def integer(value: int) -> Any:
            return scalar(operator.index(value))  # an OverflowError if it does not fit

        if variable.is_pointer:
            return pointer
        return record if is_struct else scalar if dtype.kind == "f" else integer


def format_of(module: Module, dtype: np.dtype) -> Struct:
    return module.struct("Format", kind=ord(dtype.kind), n_bits=8 * dtype.itemsize)


def as_bytes(values: Array) -> Array:
    return values.reshape(-1).view(np.uint8)
