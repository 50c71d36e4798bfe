"""Read model files. Each estimator's `save` writes one."""

import os
from typing import Any

from gpuforest import boosting, forest, impute, isolation, quantile, sampling
from gpuforest._io import files
from gpuforest._io.files import ModelFileError

__all__ = ["ModelFileError", "load"]

# The only classes that a file can name.
_ESTIMATORS = {
    name: getattr(module, name)
    for module in (forest, boosting, quantile, isolation, impute)
    for name in module.__all__
}
_SAMPLERS = {name: kind for name, kind in vars(sampling).items() if hasattr(kind, "fit_resample")}


def load(path: str | os.PathLike[str]) -> Any:
    """Read the estimator that `save` wrote. This needs no GPU, and runs no code from the file.

    Parameters
    ----------
    path : str or path-like

    Returns
    -------
    estimator : a fitted forest, AdaBoostClassifier or ForestImputer
        It predicts exactly as the saved one did.

    Raises
    ------
    ModelFileError
        If the file is damaged, is no gpuforest model, or has a newer format.
    """
    return files.load(path, _ESTIMATORS, _SAMPLERS)
