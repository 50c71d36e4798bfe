"""Random forests and SMOTE on CUDA kernels, with identical results on any CPU."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from gpuforest._core.version import __version__ as __version__

if TYPE_CHECKING:
    from gpuforest._backends import DeviceError as DeviceError
    from gpuforest._ensemble.merge import merge as merge
    from gpuforest.boosting import AdaBoostClassifier as AdaBoostClassifier
    from gpuforest.files import ModelFileError as ModelFileError
    from gpuforest.files import load as load
    from gpuforest.forest import ExtraTreesClassifier as ExtraTreesClassifier
    from gpuforest.forest import ExtraTreesRegressor as ExtraTreesRegressor
    from gpuforest.forest import RandomForestClassifier as RandomForestClassifier
    from gpuforest.forest import RandomForestRegressor as RandomForestRegressor
    from gpuforest.forest import from_sklearn as from_sklearn
    from gpuforest.isolation import IsolationForest as IsolationForest
    from gpuforest.patching import patch_sklearn as patch_sklearn
    from gpuforest.patching import unpatch_sklearn as unpatch_sklearn
    from gpuforest.quantile import ExtraTreesQuantileRegressor as ExtraTreesQuantileRegressor
    from gpuforest.quantile import RandomForestQuantileRegressor as RandomForestQuantileRegressor

# Each name is imported on first use, since a worker process needs none of them, and scikit-learn
# would triple the time that it takes to start.
_MODULES = {
    "AdaBoostClassifier": "boosting",
    "DeviceError": "_backends",
    "ExtraTreesClassifier": "forest",
    "ExtraTreesQuantileRegressor": "quantile",
    "ExtraTreesRegressor": "forest",
    "IsolationForest": "isolation",
    "ModelFileError": "files",
    "RandomForestClassifier": "forest",
    "RandomForestQuantileRegressor": "quantile",
    "RandomForestRegressor": "forest",
    "from_sklearn": "forest",
    "load": "files",
    "merge": "_ensemble.merge",
    "patch_sklearn": "patching",
    "unpatch_sklearn": "patching",
}
_SUBMODULES = "boosting", "forest", "impute", "inspection", "metrics", "sampling", "selection"
if not TYPE_CHECKING:  # a type checker must still see a misspelt name
    __all__ = list(_MODULES)

    def __getattr__(name: str) -> Any:
        if name in _SUBMODULES:
            return import_module(f"gpuforest.{name}")
        if name not in _MODULES:
            raise AttributeError(f"module 'gpuforest' has no attribute {name!r}")
        return getattr(import_module(f"gpuforest.{_MODULES[name]}"), name)

    def __dir__() -> list[str]:
        return [*globals(), *_MODULES]
