"""The facts that a run's figures need to stand on their own."""

import os
import platform
import re
import shutil
import subprocess
import sys
from importlib import metadata
from pathlib import Path
from typing import Any

from gpuforest._backends import device as devices

_PACKAGES = re.compile(r"numpy|scipy|scikit-learn|pandas|imbalanced-learn|(cupy|cuml|xgboost).*")


def describe_machine(device: str) -> dict[str, Any]:
    cpu_info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", cpu_info.read_text()) if cpu_info.exists() else None
    machine: dict[str, Any] = {
        "cpu": model[1] if model else platform.machine(),
        "n_cores": os.cpu_count(),
        "system": platform.system(),
        "python": sys.version.split()[0],
        "packages": {
            package.name: package.version
            for package in metadata.distributions()
            if _PACKAGES.fullmatch(package.name or "")
        },
    }
    if device != "cpu":
        from gpuforest._backends.cuda.cupy_runtime import versions

        runtime: Any = devices.open_runtime(int(device.removeprefix("cuda:")))
        machine |= {"gpu": runtime.model, "gpu_bytes": runtime.total_bytes, "cuda": versions()}
    return machine


def current_commit() -> str | None:
    """The checkout's commit, marked if files have changed; None outside git."""
    root = Path(__file__).parents[1]
    if not (root / ".git").exists() or shutil.which("git") is None:
        return None
    command = ["git", "-C", str(root), "describe", "--always", "--dirty", "--abbrev=12"]
    return (
        subprocess.run(command, capture_output=True, text=True, check=False).stdout.strip() or None
    )
