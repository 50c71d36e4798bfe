"""Put our forests in the place of scikit-learn's."""

from contextlib import suppress
from importlib import import_module

from sklearn import ensemble
from sklearn.ensemble import _forest as originals
from sklearn.ensemble import _iforest

from gpuforest import forest
from gpuforest.isolation import IsolationForest

__all__ = ["patch_sklearn", "unpatch_sklearn"]

# These build on the private parts of whatever forests they find as they are imported.
_NEED_ORIGINALS = ("sklearn.inspection", "imblearn")


def patch_sklearn() -> None:
    """Make the forests of `sklearn.ensemble` those of gpuforest, `IsolationForest` too.

    Call it before they are imported: a name that was imported earlier keeps its class.
    """
    for module in _NEED_ORIGINALS:
        with suppress(ImportError):
            import_module(module)
    for name in forest.__all__:
        setattr(ensemble, name, getattr(forest, name))
    ensemble.IsolationForest = IsolationForest


def unpatch_sklearn() -> None:
    """Give `sklearn.ensemble` its own forests back. Existing models stay as they are."""
    for name in forest.__all__:
        setattr(ensemble, name, getattr(originals, name))
    ensemble.IsolationForest = _iforest.IsolationForest
