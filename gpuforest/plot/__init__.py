"""Pictures of forests and samplers. Each function takes `ax=` and returns the axes."""

from importlib.util import find_spec

if find_spec("matplotlib") is None:
    raise ModuleNotFoundError(
        'gpuforest.plot needs matplotlib: pip install "gpuforest[plot]"', name="matplotlib"
    )

from gpuforest.plot._dependence import partial_dependence
from gpuforest.plot._results import confusion, importance, oob_error
from gpuforest.plot._rows import decision_boundary, embedding, resampling
from gpuforest.plot._tree import tree

__all__ = [
    "confusion",
    "decision_boundary",
    "embedding",
    "importance",
    "oob_error",
    "partial_dependence",
    "resampling",
    "tree",
]
