"""Print the path of the newest released CPython on this machine that can make an environment."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

# Free-threaded builds and prereleases lack wheels, so they print nothing.
PRINT_VERSION = """
import ensurepip, sys, sysconfig
if sys.version_info.releaselevel == "final" and not sysconfig.get_config_var("Py_GIL_DISABLED"):
    print(*sys.version_info[:3] if sys.implementation.name == "cpython" else ())
"""
# Where version managers keep Pythons: their variable, its default, and the folders below.
MANAGERS = [
    ("PYENV_ROOT", "~/.pyenv", "versions/*/bin"),
    ("UV_PYTHON_INSTALL_DIR", "~/.local/share/uv/python", "*/bin"),
    ("ASDF_DATA_DIR", "~/.asdf", "installs/python/*/bin"),
    ("MISE_DATA_DIR", "~/.local/share/mise", "installs/python/*/bin"),
    ("RUNNER_TOOL_CACHE", "/opt/hostedtoolcache", "Python/*/*/bin"),
]


def find_candidates() -> list[str]:
    """Programs whose names promise a later Python than this one."""
    folders = [Path(folder) for folder in os.get_exec_path()]
    for variable, default, pattern in MANAGERS:
        folders += Path(os.environ.get(variable, default)).expanduser().glob(pattern)
    return [
        str(path)
        for folder in folders
        for path in folder.glob("python3.*")
        if (name := re.fullmatch(r"python3\.(\d+)", path.name))
        and int(name[1]) > sys.version_info.minor
        and shutil.which(path)
    ]


def ask_version(python: str) -> tuple[int, ...]:
    """Empty for one that does not work, such as a version manager's shim."""
    answer = subprocess.run([python, "-c", PRINT_VERSION], capture_output=True, text=True)
    return tuple(map(int, answer.stdout.split())) if answer.returncode == 0 else ()


if __name__ == "__main__":
    versions = {python: ask_version(python) for python in find_candidates()}
    if any(versions.values()):
        print(max(versions, key=versions.__getitem__))
    else:
        print(
            "There is no newer Python here than {}.{}, so scikit-learn is tested only up to its "
            "last release for that one.".format(*sys.version_info),
            file=sys.stderr,
        )
        print(sys.executable)
