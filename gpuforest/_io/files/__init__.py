"""Model files. docs/files.md defines the format: what it says of format 1 never changes."""

from gpuforest._io.files.container import ModelFileError
from gpuforest._io.files.estimators import load, save

__all__ = ["ModelFileError", "load", "save"]
