"""Random forests and SMOTE on CUDA kernels, with identical results on any CPU."""

from gpuforest._backends import DeviceError
from gpuforest.boosting import AdaBoostClassifier
from gpuforest.forest import (
    ExtraTreesClassifier,
    ExtraTreesRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)

__version__ = "0.1.0"
__all__ = [
    "AdaBoostClassifier",
    "DeviceError",
    "ExtraTreesClassifier",
    "ExtraTreesRegressor",
    "RandomForestClassifier",
    "RandomForestRegressor",
]
