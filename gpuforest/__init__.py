"""Random forests and SMOTE on CUDA kernels, with identical results on any CPU."""

from gpuforest._backends import DeviceError
from gpuforest._files import ModelFileError, load
from gpuforest._merge import merge
from gpuforest.boosting import AdaBoostClassifier
from gpuforest.forest import (
    ExtraTreesClassifier,
    ExtraTreesRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
    from_sklearn,
)

__version__ = "0.1.0"
__all__ = [
    "AdaBoostClassifier",
    "DeviceError",
    "ExtraTreesClassifier",
    "ExtraTreesRegressor",
    "ModelFileError",
    "RandomForestClassifier",
    "RandomForestRegressor",
    "from_sklearn",
    "load",
    "merge",
]
