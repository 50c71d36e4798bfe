"""What every forest shares: fitting, the way to its predictor, and what it says about itself."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags
from sklearn.utils.validation import validate_data

from gpuforest._backends import get_backend
from gpuforest._backends.device import follow_data
from gpuforest._backends.protocol import Output
from gpuforest._seeds import RandomState, resolve_seed
from gpuforest._tables import (
    column_names,
    device_of,
    name_infinite_column,
    read_table,
    to_device,
    to_host,
)
from gpuforest._trees import statistics
from gpuforest._trees.batches import grow_forest, tree_keys
from gpuforest._trees.model import Model
from gpuforest._trees.nodes import Array, Trees
from gpuforest._trees.parameters import check_parameters, resolve_settings
from gpuforest._trees.settings import Criterion


class BaseForest(BaseEstimator, ABC):
    _criteria: ClassVar[Mapping[str, Criterion]]

    n_estimators: int
    criterion: str
    n_jobs: int | None
    random_state: RandomState
    verbose: int
    device: str

    @abstractmethod
    def _read_targets(self, y: Any) -> tuple[np.ndarray | None, np.ndarray]:
        """The classes, if there are any, and the targets as the grower takes them."""

    def fit(self, X: Any, y: Any) -> Self:
        """Grow the forest. If this fails, an earlier fit stays as it was.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Numbers, with NaN for missing values: an array, lists, a data frame, or a CuPy or
            other DLPack array, which stays on its GPU.
        y : array-like of shape (n_samples,)
            Labels or targets.
        """
        parameters = vars(self)
        check_parameters(parameters, self._criteria)
        names = column_names(X)
        rows, time_dtype = read_table(X)
        classes, targets = self._read_targets(y)
        if len(targets) != len(rows):
            raise ValueError(
                f"X and y have inconsistent numbers of samples: {len(rows)} and {len(targets)}."
            )
        n_classes = 0 if classes is None else len(classes)
        criterion = self._criteria[self.criterion]
        settings = resolve_settings(parameters, criterion, rows.shape, n_classes)
        backend = get_backend(follow_data(self.device, device_of(rows)), self.n_jobs)
        keys = tree_keys(resolve_seed(self.random_state), self.n_estimators)

        with backend.activate(), _progress(len(keys), self.verbose) as advance:
            with name_infinite_column(names):
                table = backend.code_table(_within_reach(rows, backend.name))
            trees = grow_forest(backend, table, backend.asarray(targets), settings, keys, advance)

        self._model = Model(trees, backend)
        self._time_dtype = time_dtype
        self.device_ = backend.name
        self.n_features_in_: int = rows.shape[1]
        if classes is not None:
            self.classes_ = classes
        if names is not None:
            self.feature_names_in_ = names
        elif hasattr(self, "feature_names_in_"):
            del self.feature_names_in_
        return self

    def apply(self, X: Any) -> Array:
        """The leaf that each row reaches in each tree, of shape (n_samples, n_estimators).

        A tree numbers its nodes from left to right, so its leaves have the even numbers.
        """
        leaves = self._predict(X, "leaves")
        most_splits = np.diff(self._model.split_starts).max()
        return look_up(np.arange(0, 2 * most_splits + 1, 2), leaves)

    @property
    def trees_(self) -> Trees:
        """The node arrays of all trees. Reading them moves them from the GPU to the host."""
        return self._fitted_model().host_trees()

    @property
    def feature_importances_(self) -> np.ndarray:
        """Each column's share of the decrease in impurity, averaged over the trees."""
        return statistics.impurity_importances(self.trees_, self.n_features_in_)

    def get_depth(self) -> int:
        """The depth of the deepest tree."""
        return statistics.max_depth(self.trees_)

    def get_n_leaves(self) -> int:
        """The number of leaves in all trees together."""
        return int(self._fitted_model().split_starts[-1]) + len(self)

    def __len__(self) -> int:
        """The number of fitted trees."""
        return len(self._fitted_model().split_starts) - 1

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if self.__sklearn_is_fitted__():
            self._model.optional_device = self.device

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_model")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _fitted_model(self) -> Model:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")
        return self._model

    def _predict(self, X: Any, output: Output) -> Array:
        """The predictor's output, on the host or on the GPU that holds X."""
        model = self._fitted_model()
        names = getattr(self, "feature_names_in_", None)
        rows = self._read_like_fitted(X, names)
        data_device = device_of(rows)
        backend, predictor = model.predictor(self.device, self.n_jobs, data_device)
        with backend.activate(), name_infinite_column(names):
            result = predictor.predict(_within_reach(rows, backend.name), output)
        return to_device(result, data_device)

    def _read_like_fitted(self, X: Any, fitted_names: np.ndarray | None) -> Array:
        rows, time_dtype = read_table(X, self._time_dtype)
        names = column_names(X)
        if _as_list(names) != _as_list(fitted_names):
            validate_data(self, X, reset=False, skip_check_array=True)  # warns or raises
        if rows.shape[1] != self.n_features_in_:
            raise ValueError(
                f"X has {rows.shape[1]} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input."
            )
        given, fitted = str(time_dtype or "numbers"), str(self._time_dtype or "numbers")
        if given != fitted:
            raise ValueError(f"X holds {given}, but the forest was fitted on {fitted}.")
        return rows


def look_up(values: np.ndarray, indices: Array) -> Array:
    """`values[indices]` where the indices lie, or on the host if a GPU cannot hold the values."""
    device = device_of(indices)
    if device is None or values.dtype.kind not in "biuf" or values.itemsize > 8:
        return values.take(to_host(indices))
    backend = get_backend(device)
    with backend.activate():
        return backend.take(backend.asarray(values), indices)


def _as_list(names: np.ndarray | None) -> list[str]:
    return [] if names is None else names.tolist()


def _within_reach(rows: Array, backend_name: str) -> Array:
    """Host rows as they are, since a back end streams them; GPU rows on the back end's device."""
    if device_of(rows) is None:
        return rows
    return to_device(rows, None if backend_name == "cpu" else backend_name)


@contextmanager
def _progress(n_trees: int, verbose: int) -> Iterator[Callable[[int], object]]:
    """A function to tell of finished trees. Even a hidden bar would start a thread."""
    if verbose:
        from tqdm.auto import tqdm

        with tqdm(total=n_trees, unit="tree") as bar:
            yield bar.update
    else:
        yield lambda n_finished: None
