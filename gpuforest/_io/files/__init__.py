"""Model files. docs/reference/file-format.md defines them; its format 1 never changes."""

from gpuforest._io.files.container import ModelFileError
from gpuforest._io.files.estimators import load, save

__all__ = ["ModelFileError", "load", "save"]
