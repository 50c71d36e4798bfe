"""The forests that a choice is made between."""

from numbers import Integral

from sklearn.base import clone

from gpuforest._core.seeds import resolve_seed
from gpuforest._ensemble.forest import BaseForest
from gpuforest._oob.rows import check_forest


def scoring_copy(forest: BaseForest) -> BaseForest:
    """An unfitted copy that scores itself. Its clones share a seed, and so their bags."""
    check_forest(forest)
    copy: BaseForest = clone(forest)
    if not isinstance(copy.random_state, Integral):
        copy.set_params(random_state=resolve_seed(copy.random_state))
    return copy.set_params(oob_score=copy.oob_score or True)  # type: ignore[no-any-return]
