"""Warnings that point at the user's line, however deep in the package they arise."""

import inspect
import traceback
import warnings


def warn_caller(message: str, category: type[Warning] = UserWarning) -> None:
    frames = traceback.walk_stack(inspect.currentframe())
    packages = [frame.f_globals.get("__name__", "").partition(".")[0] for frame, _ in frames]
    outermost = len(packages) - packages[::-1].index("gpuforest")
    warnings.warn(message, category, stacklevel=outermost + 1)
