"""What a fitted forest can tell about its columns and its rows."""

from gpuforest.inspection._embedding import embed
from gpuforest.inspection._proximity import outlier_scores, proximity

__all__ = ["embed", "outlier_scores", "proximity"]
