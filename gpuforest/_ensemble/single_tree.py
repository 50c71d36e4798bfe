"""One tree of an ensemble, which also passes for one of scikit-learn's decision trees."""

import os
from functools import cache
from typing import Any

import numpy as np
from sklearn.base import clone, is_classifier
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor


class NoTreeError(AttributeError, ValueError):
    """As an AttributeError, it lets `hasattr` tell whether scikit-learn can hold the tree."""


class SingleTree:
    """Mixed into the class of a model that has one tree. Its copies and refits are plain models."""

    _ensemble: type  # that class

    @property
    def tree_(self: Any) -> Any:
        """scikit-learn's `Tree`, whose nodes are numbered as in `apply`."""
        return self._export().tree_

    @property
    def max_features_(self: Any) -> int:
        return self._export().max_features_

    def save(self, path: str | os.PathLike[str]) -> None:
        self._copy().save(path)

    def __reduce__(self) -> tuple[Any, ...]:
        return as_single_tree, (self._copy(),)

    def __sklearn_clone__(self) -> Any:
        return clone(self._copy())

    def _compute_partial_dependence_recursion(self, grid: Any, features: Any) -> np.ndarray:
        """scikit-learn's `partial_dependence` asks this of any regression tree."""
        return self._export()._compute_partial_dependence_recursion(grid, features)

    def _export(self: Any) -> Any:
        exports, hard_votes = vars(self).setdefault("_exports", {}), self._hard_votes()
        if hard_votes not in exports:
            try:
                (exports[hard_votes],) = self.to_sklearn().estimators_
            except ValueError as error:
                advice = "gpuforest.inspection.tree_text and gpuforest.plot.tree show any tree."
                raise NoTreeError(f"This tree has no tree_. {error} {advice}") from None
        return exports[hard_votes]

    def _copy(self, **changes: Any) -> Any:
        return _as_plain(super()._copy(**changes))  # type: ignore[misc]

    def _set_fitted(self, fitted: Any) -> Any:
        return _as_plain(self)._set_fitted(fitted)


def as_single_tree(model: Any) -> Any:
    """Change the class of a model that has one tree, and return it."""
    ensemble: type = type(model)
    model.__class__ = _tree_class(ensemble, is_classifier(model))
    return model


def _as_plain(tree: Any) -> Any:
    vars(tree).pop("_exports", None)
    tree.__class__ = tree._ensemble
    return tree


@cache
def _tree_class(ensemble: type, has_classes: bool) -> type:
    """`plot_tree` and `export_text` test the class. A virtual subclass inherits no method."""
    kind = type(ensemble.__name__, (SingleTree, ensemble), {"_ensemble": ensemble})
    return (DecisionTreeClassifier if has_classes else DecisionTreeRegressor).register(kind)
