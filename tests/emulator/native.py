"""Compile the emulator's core and the kernel files with g++, and call them."""

import ctypes
import fcntl
import hashlib
import os
import platform
import re
import shutil
import subprocess
from functools import cache
from pathlib import Path
from unittest import SkipTest

FOLDER = Path(__file__).parent
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "gpuforest-emulator"

_FLAGS = (
    "-std=c++17", "-fPIC", "-g1", "-msse4.2", "-fvisibility=hidden", "-fcf-protection=none",
    "-U_FORTIFY_SOURCE", "-fno-stack-protector", "-fno-exceptions", "-fno-strict-aliasing",
)  # fmt: skip
_KERNEL_FLAGS = (
    "-O1", "-ffp-contract=off", "-fwrapv", "-fno-math-errno", "-fno-builtin", "-fno-plt",
    "-fno-extern-tls-init", "-Werror=return-type", "-Wno-attributes",
    "-fsanitize=thread,alignment,bounds,shift-exponent,float-cast-overflow",
    "-fno-sanitize-recover=all",
    "--param=tsan-instrument-func-entry-exit=0", "--param=tsan-distinguish-volatile=1",
)  # fmt: skip
_LAUNCH_BOUNDS = re.compile(r"__launch_bounds__\(([^)]*)\)\s*(\w+)\(")


class CompileError(Exception):
    """g++ refused a source, or cannot be used."""


class KernelError(Exception):
    """A kernel did what a GPU forbids or leaves undefined."""


class _Launch(ctypes.Structure):
    _fields_ = (
        ("entry", ctypes.c_void_p),
        ("arguments", ctypes.POINTER(ctypes.c_char_p)),
        ("grid", ctypes.c_uint32 * 3),
        ("block", ctypes.c_uint32 * 3),
        ("constants", ctypes.c_uint64 * 2),
        ("static_shared", ctypes.c_uint64 * 2),
        ("dynamic_shared_bytes", ctypes.c_uint64),
        ("seed", ctypes.c_uint64),
        ("cpu_seconds", ctypes.c_double),
        ("fault_sites", ctypes.c_uint64 * 2),
        ("fault", ctypes.c_char * 512),
    )


def _run(*command, text=None):
    done = subprocess.run(command, input=text, capture_output=True, text=True, check=False)
    if done.returncode:
        raise CompileError(done.stderr)
    return done.stdout


@cache
def obstacle():
    """Why the emulator cannot be built on this machine, or None."""
    if (system := f"{platform.machine()} {platform.system()}") != "x86_64 Linux":
        return f"The emulator needs x86_64 Linux, and this is {system}."
    if missing := [name for name in ("g++", "nm", "addr2line") if not shutil.which(name)]:
        return f"The emulator needs g++ and binutils, and the PATH lacks {', '.join(missing)}."
    if (version := int(_run("g++", "-dumpversion").split(".")[0])) < 11:
        return f"The emulator needs g++ 11 or newer, and this is g++ {version}."
    return None


def require_toolchain():
    """Skip the running test if the emulator cannot be built. In CI, fail it."""
    if obstacle():
        raise (CompileError if os.environ.get("CI") else SkipTest)(obstacle())


@cache
def _toolchain_digest():
    files = sorted([*FOLDER.glob("*.h"), *FOLDER.glob("*.cpp")])
    parts = [_run("g++", "--version"), *(file.read_text() for file in files)]
    return hashlib.sha256("".join(parts).encode()).hexdigest()


def _build(name, text, flags, libraries=()):
    """The path of a shared library, which one process builds and all others reuse."""
    digest = hashlib.sha256(repr((_toolchain_digest(), text, flags)).encode()).hexdigest()
    path = CACHE / f"{name}-{digest[:24]}.so"
    CACHE.mkdir(parents=True, exist_ok=True)
    with path.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not path.exists():
            # Two steps, or g++ would link the sanitizers' own libraries.
            compiled, linked = path.with_suffix(".o"), path.with_suffix(".partial")
            _run("g++", *flags, f"-I{FOLDER}", "-c", "-xc++", "-", "-o", compiled, text=text)
            _run("g++", "-shared", "-Wl,-z,defs,-z,now", compiled, *libraries, "-o", linked)
            compiled.unlink()
            linked.rename(path)
    return path


@cache
def _core_path():
    text = "".join(f'#include "{file.name}"\n' for file in sorted(FOLDER.glob("*.cpp")))
    return _build("core", text, (*_FLAGS, "-O2"))


@cache
def core():
    """PyDLL keeps Python's global lock during a call, so the core runs one call at a time."""
    library = ctypes.PyDLL(_core_path())
    library.add_allocation.argtypes = (ctypes.c_uint64, ctypes.c_uint64)
    library.remove_allocation.argtypes = (ctypes.c_uint64,)
    return library


def _entry_points(source):
    """For each kernel, a function that takes an array of arguments, and its launch bound."""
    bounds = {name: bound for bound, name in _LAUNCH_BOUNDS.findall(source.text)}
    lines = ['#line 1 "entry points"']
    for name, parameters in source.kernels.items():
        types = [parameter.c_type + "*" * parameter.is_pointer for parameter in parameters]
        arguments = ", ".join(f"*({c_type}*)values[{i}]" for i, c_type in enumerate(types))
        lines += [
            f"EMULATOR_EXPORT void enter_{name}(void** values) {{ {name}({arguments}); }}",
            f"EMULATOR_EXPORT int bound_{name}()",
            f"{{ return emulator::max_threads({bounds.get(name, '')}); }}",
            *(
                f"static_assert(sizeof({parameter.c_type}) == {parameter.dtype.itemsize});"
                for parameter in parameters
            ),
        ]
    return "\n".join(lines)


class Library:
    """One source, compiled for the host."""

    def __init__(self, source, arch):
        text = f'#include "cuda.h"\n{source.text}\n{_entry_points(source)}\n'
        flags = (*_FLAGS, *_KERNEL_FLAGS, f"-D__CUDA_ARCH__={arch}")
        self._path = _build(Path(source.name).name, text, flags, [_core_path()])
        self._library = ctypes.PyDLL(self._path)
        symbols = _run("nm", "--format=sysv", "--defined-only", self._path).splitlines()
        rows = [line.replace(" ", "").split("|") for line in symbols if " TLS|" in line]
        self._shared = {row[0]: (int(row[1], 16), int(row[4], 16)) for row in rows}
        self._shared_bytes = max(offset + size for offset, size in self._shared.values())

    def max_threads(self, kernel):
        return getattr(self._library, f"bound_{kernel}")()

    def static_shared_bytes(self, kernel):
        """Of the variables that the kernel's own body declares."""
        prefix = f"_ZZ{len(kernel)}{kernel}E"
        return sum(size for name, (_, size) in self._shared.items() if name.startswith(prefix))

    def launch(self, kernel, grid, block, shared_bytes, values, seed, cpu_seconds):
        addresses = (ctypes.c_uint64 * 3)()
        self._library.emulator_locate(addresses)
        begin, end, anchor = addresses
        launch = _Launch(
            entry=ctypes.cast(getattr(self._library, f"enter_{kernel}"), ctypes.c_void_p),
            arguments=(ctypes.c_char_p * len(values))(*(value.tobytes() for value in values)),
            grid=grid,
            block=block,
            constants=(begin, end - begin),
            static_shared=(anchor - self._shared["emulator_anchor"][0], self._shared_bytes),
            dynamic_shared_bytes=shared_bytes,
            seed=seed,
            cpu_seconds=cpu_seconds,
        )
        core().run_launch(ctypes.byref(launch))
        if launch.fault:
            places = [self._place(s - begin) for s in launch.fault_sites if begin <= s < end]
            where = "\n  and ".join(places) or "an unknown line"
            raise KernelError(f"{kernel}, {launch.fault.decode()}\n  at {where}")

    def _place(self, return_offset):
        """The kernel lines of a call, innermost first."""
        lines = _run("addr2line", "-s", "-i", "-e", self._path, hex(return_offset - 1))
        return ", called from ".join(re.findall(r"\S+\.cuh?:\d+", lines))
