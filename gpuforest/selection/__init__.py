"""Choose parameters and columns by out-of-bag results, with no folds."""

from gpuforest.selection._columns import OOBFeatureSelector
from gpuforest.selection._search import OOBSearch

__all__ = ["OOBFeatureSelector", "OOBSearch"]
