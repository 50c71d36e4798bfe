"""What a fitted forest can tell about its columns and its rows."""

from gpuforest.inspection._dependence import partial_dependence
from gpuforest.inspection._embedding import embed
from gpuforest.inspection._importance import oob_importance
from gpuforest.inspection._proximity import outlier_scores, proximity
from gpuforest.inspection._ranking import Importances
from gpuforest.inspection._rules import tree_text
from gpuforest.inspection._shap import ShapValues, shap_values

__all__ = [
    "Importances",
    "ShapValues",
    "embed",
    "oob_importance",
    "outlier_scores",
    "partial_dependence",
    "proximity",
    "shap_values",
    "tree_text",
]
