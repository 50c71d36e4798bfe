"""Run a script with our forests in the place of scikit-learn's."""

import runpy
import sys
from pathlib import Path

from gpuforest.patching import patch_sklearn


def run(script: str, arguments: list[str]) -> None:
    """The script sees the `sys.argv` and `sys.path` that `python script` would give it."""
    patch_sklearn()
    sys.argv[:] = [script, *arguments]
    if not sys.flags.safe_path:
        sys.path[0] = str(Path(script).resolve().parent)
    runpy.run_path(script, run_name="__main__")
