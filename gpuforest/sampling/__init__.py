"""Resampling for imbalanced classes, and the neighbour search that it rests on."""

from gpuforest.sampling._neighbors import nearest_neighbors
from gpuforest.sampling._smote import SMOTE

__all__ = ["SMOTE", "nearest_neighbors"]
