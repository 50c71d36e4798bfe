"""What every ensemble does: predict, describe itself, and come apart into its trees."""

import operator
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from importlib.util import find_spec
from typing import Any, Self, SupportsIndex

import numpy as np
from scipy.sparse import csr_matrix
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags

from gpuforest._backends import get_backend
from gpuforest._backends.memory import explain_shortage
from gpuforest._backends.protocol import Backend, InfiniteValueError, Output, Predictor
from gpuforest._core.warn import warn_caller
from gpuforest._ensemble.fitted import Fitted, Model
from gpuforest._model import traversal
from gpuforest._model.trees import Array, Trees, take_trees
from gpuforest._tables import (
    Schema,
    dense_chunks,
    device_of,
    move_to,
    name_infinite_column,
    remember_columns,
    to_device,
    to_host,
)
from gpuforest._tables.sources import Source, labels_differ, open_table


class BaseEnsemble(BaseEstimator):
    """What forests and boosted trees share."""

    n_estimators: int
    n_jobs: int | None
    device: str

    classes_: Any  # a classifier's sorted labels, or a list of those of each output

    def apply(self, X: Any) -> Array:
        """The leaf that each row reaches in each tree, of shape (n_samples, n_estimators).

        Nodes are numbered as in each tree's `tree_`: depth first, from 0 at the root.
        """
        nodes = self._predict(X, "nodes")
        if device_of(nodes) is None:
            return nodes.astype(np.intp)
        return look_up(np.arange(2 * np.diff(self._fitted.model.split_starts).max() + 1), nodes)

    def decision_path(self, X: Any) -> tuple[csr_matrix, np.ndarray]:
        """The nodes that each row visits, as a SciPy matrix, and each tree's first column in it.

        A tree's nodes are numbered as in `apply`.
        """
        leaves = to_host(self._predict(X, "leaves"))
        return traversal.decision_paths(self.trees_, leaves)

    @property
    def trees_(self) -> Trees:
        """The node arrays of all trees. Reading them moves them from the GPU to the host."""
        return self._fitted.model.host_trees()

    @property
    def estimators_(self) -> Sequence[Self]:
        """Each tree as a model of its own, which is made when it is asked for.

        It also has scikit-learn's `tree_`, so that `plot_tree` and `export_text` take it.
        """
        return _SingleTrees(self._copy())

    @estimators_.setter
    def estimators_(self, trees: object) -> None:
        raise AttributeError(
            "estimators_ cannot be set. Take some of the trees with a slice, such as model[:10], "
            "and join forests or their trees with gpuforest.merge."
        )

    @property
    def feature_importances_(self) -> np.ndarray:
        """Each column's share of the decrease in impurity, averaged over the trees."""
        return traversal.impurity_importances(self.trees_, self._fitted.schema.n_features)

    def get_depth(self) -> int:
        """The depth of the deepest tree."""
        return traversal.max_depth(self.trees_)

    def get_n_leaves(self) -> int:
        """The number of leaves in all trees together."""
        return int(self._fitted.model.split_starts[-1]) + len(self)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one file, without pickle, that `gpuforest.load` reads in this and later releases.

        If this fails, a file that was at `path` stays as it was.
        """
        from gpuforest._io.files import save

        save(self, path)

    def to_onnx(self) -> Any:
        """An `onnx.ModelProto` that takes the table's own columns. It needs the `onnx` extra.

        A table of numbers is one float64 input, `X`. Any other has an input of shape (n, 1) for
        each column: float64 numbers, strings with "" for missing, or times as float64 seconds
        since 1970. The outputs are `label` and `probabilities`, or `prediction`.
        """
        _require_extra("onnx")
        from gpuforest._io.export.onnx import to_onnx

        return to_onnx(self)

    def to_treelite(self) -> Any:
        """A `treelite.Model` that takes `encode(X)`. It needs the `treelite` extra.

        It gives what `predict_proba` does, or a regressor's `predict`.
        """
        _require_extra("treelite")
        from gpuforest._io.export.treelite import to_treelite

        return to_treelite(self)

    def encode(self, X: Any) -> Array:
        """The rows as the model of `to_treelite` takes them: a new float64 array of X's shape.

        Levels become their numbers, and missing values and unseen levels become NaN.
        """
        table = self._read(X)
        chunks = [to_host(chunk) for chunk in dense_chunks(table)]
        rows = np.concatenate(chunks, out=np.empty(table.shape))
        with name_infinite_column(self._fitted.schema.names):
            if (is_infinite := np.isinf(rows)).any():
                raise InfiniteValueError(int(is_infinite.any(axis=0).argmax()))
        return to_device(rows, device_of(table))

    def __bool__(self) -> bool:
        """True like any estimator, fitted or not, although it has a length."""
        return True

    def __len__(self) -> int:
        """The number of fitted trees."""
        return len(self._fitted.model.split_starts) - 1

    def __getitem__(self, index: SupportsIndex | slice) -> Self:
        """One tree, or a slice of the trees, as a fitted model without out-of-bag results."""
        part = self._take(_choose_trees(len(self), index))
        if isinstance(index, slice):
            return part
        from gpuforest._ensemble.single_tree import as_single_tree  # sklearn.tree is slow to import

        return as_single_tree(part)

    def __iter__(self) -> Iterator[Self]:
        return iter(self.estimators_)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if self.__sklearn_is_fitted__():
            self._fitted.model.optional_device = self.device

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_record")

    @property
    def _fitted(self) -> Fitted:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")
        return self._record

    def _set_fitted(self, fitted: Fitted) -> Self:
        """Replace any earlier fit, and set the attributes that scikit-learn's tools look for."""
        self._record, self.device_ = fitted, fitted.device
        if fitted.classes is not None:
            self.classes_ = fitted.classes
        remember_columns(self, fitted.schema.n_features, fitted.schema.names)
        return self

    def _copy(self, **changes: Any) -> Self:
        """With these changes to its record. `copy.copy` would mark it as loaded from a pickle."""
        ensemble = object.__new__(type(self))
        ensemble.__dict__.update(vars(self), _record=replace(self._fitted, **changes))
        return ensemble

    def _take(self, trees: np.ndarray) -> Self:
        fitted = self._fitted
        model = Model(take_trees(self.trees_, trees), None, fitted.model.optional_device)
        bags = fitted.bags and fitted.bags.take(trees)
        held = fitted.held and fitted.held.take(trees)
        part = self._copy(model=model, bags=bags, out_of_bag=None, held=held)
        part.n_estimators = len(trees)
        return part

    def _hard_votes(self) -> bool:
        return False

    def _softmax_factor(self) -> float | None:
        """If the probabilities are a softmax of the mean of the leaves, the factor on that mean."""
        return None

    def _read(self, X: Any, keep: np.ndarray | None = None, by_column: bool = False) -> Array:
        """`X`, or the rows that `keep` marks, as the trees read it."""
        schema, name = self._fitted.schema, type(self).__name__
        return schema.read(open_like(X, schema, name), name, keep, by_column)

    def _predict(self, X: Any, output: Output) -> Array:
        """The predictor's output, on the host or on the GPU that holds X."""
        model, names = self._fitted.model, self._fitted.schema.names
        hard_votes = output not in ("leaves", "nodes") and self._hard_votes()
        table = self._read(X, by_column=True)
        data_device = device_of(table)

        def predict(backend: Backend, predictor: Predictor) -> Array:
            rows = move_to(backend, table) if data_device else table
            return predictor.predict(rows, output, hard_votes)

        backend = model.choose_backend(self.device, self.n_jobs, data_device)
        with name_infinite_column(names), explain_shortage(backend, "hold the predictions"):
            return to_device(model.walk(backend, self.n_jobs, predict), data_device)

    def _stages(self, X: Any) -> tuple[Iterator[np.ndarray], str | None]:
        """The "values" after each tree, on the host, and the GPU that holds X."""
        leaves = self._predict(X, "leaves")
        stages = traversal.staged_values(self.trees_, to_host(leaves), self._hard_votes())
        return stages, device_of(leaves)


class _SingleTrees(Sequence[Any]):
    def __init__(self, forest: BaseEnsemble) -> None:
        self._forest = forest

    def __len__(self) -> int:
        return len(self._forest)

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return [self._forest[tree] for tree in range(len(self))[index]]
        return self._forest[index]

    def __add__(self, other: Sequence[Any]) -> list[Any]:
        return [*self, *other]

    def __repr__(self) -> str:
        return f"<the {len(self)} trees of {self._forest!r}>"


@contextmanager
def show_progress(
    total: int, verbose: int, unit: str = "tree"
) -> Iterator[Callable[[int], object]]:
    """A function to tell of finished units. Even a hidden bar would start a thread."""
    if verbose:
        from tqdm.auto import tqdm

        with tqdm(total=total, unit=unit) as bar:
            yield bar.update
    else:
        yield lambda n_finished: None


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


def _require_extra(package: str) -> None:
    if find_spec(package) is None:
        message = f'to_{package} needs {package}: pip install "gpuforest[{package}]"'
        raise ModuleNotFoundError(message, name=package)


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
