"""What every fitted forest does: predict, describe itself, and come apart into its trees."""

import operator
import os
from collections.abc import Iterator, Sequence
from typing import Any, Self, SupportsIndex

import numpy as np
from scipy.sparse import csr_matrix
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags

from gpuforest._backends import get_backend
from gpuforest._backends.protocol import Output
from gpuforest._core.warn import warn_caller
from gpuforest._ensemble.model import Model
from gpuforest._model import traversal
from gpuforest._model.trees import Array, Trees
from gpuforest._oob.bags import BagRecord
from gpuforest._tables import (
    Schema,
    dense_chunks,
    device_of,
    move_to,
    name_infinite_column,
    to_device,
    to_host,
)
from gpuforest._tables.sources import Source, labels_differ, open_table


class BaseEnsemble(BaseEstimator):
    """What forests and boosted trees share."""

    n_estimators: int
    n_jobs: int | None
    device: str

    _model: Model
    _schema: Schema

    def apply(self, X: Any) -> Array:
        """The leaf that each row reaches in each tree, of shape (n_samples, n_estimators).

        A tree numbers its nodes from left to right, so its leaves have the even numbers.
        """
        leaves = self._predict(X, "leaves")
        most_splits = np.diff(self._model.split_starts).max()
        return look_up(np.arange(0, 2 * most_splits + 1, 2), leaves)

    def decision_path(self, X: Any) -> tuple[csr_matrix, np.ndarray]:
        """The nodes that each row visits, as a SciPy matrix, and each tree's first column in it.

        A tree's nodes are numbered as in `apply`.
        """
        leaves = to_host(self._predict(X, "leaves"))
        return traversal.decision_paths(self.trees_, leaves)

    @property
    def trees_(self) -> Trees:
        """The node arrays of all trees. Reading them moves them from the GPU to the host."""
        return self._fitted_model().host_trees()

    @property
    def estimators_(self) -> Sequence[Self]:
        """Each tree as a forest of its own, which is made when it is asked for."""
        self._fitted_model()
        return _SingleTrees(self._copy())

    @property
    def feature_importances_(self) -> np.ndarray:
        """Each column's share of the decrease in impurity, averaged over the trees."""
        return traversal.impurity_importances(self.trees_, self._schema.n_features)

    def get_depth(self) -> int:
        """The depth of the deepest tree."""
        return traversal.max_depth(self.trees_)

    def get_n_leaves(self) -> int:
        """The number of leaves in all trees together."""
        return int(self._fitted_model().split_starts[-1]) + len(self)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one file, without pickle, that `gpuforest.load` reads in this and later releases.

        If this fails, a file that was at `path` stays as it was.
        """
        from gpuforest._io.files import save  # which imports every estimator

        save(self, path)

    def __bool__(self) -> bool:
        """True like any estimator, fitted or not, although it has a length."""
        return True

    def __len__(self) -> int:
        """The number of fitted trees."""
        return len(self._fitted_model().split_starts) - 1

    def __getitem__(self, index: SupportsIndex | slice) -> Self:
        """One tree, or a slice of the trees, as a fitted forest."""
        return self._take(_choose_trees(len(self), index))

    def __iter__(self) -> Iterator[Self]:
        return iter(self.estimators_)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if self.__sklearn_is_fitted__():
            self._model.optional_device = self.device

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_model")

    def _take(self, trees: np.ndarray) -> Self:
        part = self._copy()
        part._model, part.n_estimators = self._model.take(trees), len(trees)
        return part

    def _copy(self) -> Self:
        """A forest that shares this fit. `copy.copy` would mark it as loaded from a pickle."""
        forest = object.__new__(type(self))
        forest.__dict__.update(vars(self))
        return forest

    def _fitted_model(self) -> Model:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")
        return self._model

    def _read(self, X: Any, keep: np.ndarray | None = None, by_column: bool = False) -> Array:
        """`X`, or the rows that `keep` marks, as the trees read it."""
        source = open_like(X, self._schema, type(self).__name__)
        return self._schema.read(source, type(self).__name__, keep, by_column)

    def _predict(self, X: Any, output: Output, hard_votes: bool = False) -> Array:
        """The predictor's output, on the host or on the GPU that holds X."""
        model, schema = self._fitted_model(), self._schema
        table = self._read(X, by_column=True)
        data_device = device_of(table)
        backend, predictor = model.predictor(self.device, self.n_jobs, data_device)
        with backend.activate(), name_infinite_column(schema.names):
            chunks = dense_chunks(move_to(backend, table) if data_device else table)
            parts = [predictor.predict(chunk, output, hard_votes) for chunk in chunks]
        return to_device(parts[0] if len(parts) == 1 else np.concatenate(parts), data_device)

    def _stages(self, X: Any, hard_votes: bool = False) -> tuple[Iterator[np.ndarray], str | None]:
        """The "values" after each tree, on the host, and the GPU that holds X."""
        leaves = self._predict(X, "leaves")
        return traversal.staged_values(self.trees_, to_host(leaves), hard_votes), device_of(leaves)


class FittedForest(BaseEnsemble):
    """Trees that know their bags."""

    _origins: BagRecord

    @property
    def estimators_samples_(self) -> list[np.ndarray]:
        """The rows in each tree's bag, once for each draw. They are drawn again on each use."""
        self._fitted_model()
        return self._bags.bags()

    def _take(self, trees: np.ndarray) -> Self:
        part = super()._take(trees)
        part._bags = self._bags.take(trees)
        return part


class _SingleTrees(Sequence[Any]):
    def __init__(self, forest: BaseEnsemble) -> None:
        self._forest = forest

    def __len__(self) -> int:
        return len(self._forest)

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return [self._forest[tree] for tree in range(len(self))[index]]
        return self._forest[index]

    def __repr__(self) -> str:
        return f"<the {len(self)} trees of {self._forest!r}>"


def type_name(estimator: object) -> str:
    """With its package, since scikit-learn's classes have the same names as ours."""
    return f"{type(estimator).__module__.partition('.')[0]}.{type(estimator).__name__}"


def open_like(X: Any, schema: Schema, model_name: str) -> Source:
    """`X`, if its columns are named as the fitted ones, be it by strings or by other labels."""
    source = open_table(X).in_order(schema.names, schema.labels)
    _check_names(source.names, schema.names, model_name)
    if labels_differ(source.labels, schema.labels):
        given, fitted = (np.array(part.labels).astype(str) for part in (source, schema))
        _check_names(given, fitted, model_name)
    return source


def look_up(values: np.ndarray, indices: Array) -> Array:
    """`values[indices]` where the indices lie, or on the host if a GPU cannot hold the values."""
    device = device_of(indices)
    if device is None or values.dtype.kind not in "biuf" or values.itemsize > 8:
        return values.take(to_host(indices))
    backend = get_backend(device)
    with backend.activate():
        return backend.take(backend.asarray(values), indices)


def _choose_trees(n_trees: int, index: SupportsIndex | slice) -> np.ndarray:
    if isinstance(index, slice):
        if not (chosen := range(n_trees)[index]):
            raise ValueError(f"{index} picks none of the {n_trees} trees.")
        return np.array(chosen)
    if not isinstance(index, SupportsIndex):
        raise TypeError(f"Pick trees with an integer or a slice, not {index!r}.")
    if not -n_trees <= (tree := operator.index(index)) < n_trees:
        raise IndexError(f"There is no tree {tree} in a forest of {n_trees}.")
    return np.array([tree % n_trees])


def _check_names(given: np.ndarray | None, fitted: np.ndarray | None, model_name: str) -> None:
    """Warn or raise in scikit-learn's words. Its own check misses the names of some tables."""
    if given is None or fitted is None:
        if given is not fitted:
            has = "does not have valid" if given is None else "has"
            had = "without" if fitted is None else "with"
            message = f"X {has} feature names, but {model_name} was fitted {had} feature names"
            warn_caller(message)
    elif given.tolist() != fitted.tolist():
        differences = {
            "Feature names unseen at fit time:": sorted({*given} - {*fitted}),
            "Feature names seen at fit time, yet now missing:": sorted({*fitted} - {*given}),
        }
        details = [
            "\n- ".join([heading, *names[:5], *["..."] * (len(names) > 5)])
            for heading, names in differences.items()
            if names
        ] or ["Feature names must be in the same order as they were in fit."]
        heading = "The feature names should match those that were passed during fit."
        raise ValueError("\n".join([heading, *details, ""]))
