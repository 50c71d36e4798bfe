"""Resampling for imbalanced classes, and the neighbour search that it rests on."""

from gpuforest.sampling._borders import ADASYN, BorderlineSMOTE
from gpuforest.sampling._clusters import ClusterSMOTE
from gpuforest.sampling._neighbors import nearest_neighbors
from gpuforest.sampling._random import RandomOverSampler, RandomUnderSampler
from gpuforest.sampling._smote import SMOTE

__all__ = [
    "ADASYN",
    "SMOTE",
    "BorderlineSMOTE",
    "ClusterSMOTE",
    "RandomOverSampler",
    "RandomUnderSampler",
    "nearest_neighbors",
]
