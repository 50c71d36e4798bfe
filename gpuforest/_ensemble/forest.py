"""The parameters that every forest takes, and the fit that they lead to."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import KW_ONLY
from typing import Any, ClassVar, Self

import numpy as np

from gpuforest._backends import get_backend
from gpuforest._backends.device import follow_data
from gpuforest._backends.memory import explain_shortage
from gpuforest._backends.protocol import Backend
from gpuforest._core.by_column import HostTable
from gpuforest._core.seeds import RandomState, resolve_seed
from gpuforest._core.settings import Criterion, GrowthSettings
from gpuforest._ensemble.declarations import declares_parameters
from gpuforest._ensemble.model import Model
from gpuforest._ensemble.parameters import check_parameters, count_tree_columns, resolve_settings
from gpuforest._ensemble.scored import ScoredForest
from gpuforest._fit.bagging import make_bagging
from gpuforest._fit.checksum import Checksum
from gpuforest._fit.dataset import Delegation, SharedTable
from gpuforest._fit.grow import grow_forest
from gpuforest._fit.plans import Recipe
from gpuforest._fit.resampling import Resampler
from gpuforest._fit.steering import Steering
from gpuforest._fit.weights import Weights, read_weights
from gpuforest._model.pruning import prune
from gpuforest._model.trees import Array, Columns, Trees, join_trees
from gpuforest._oob.bags import Origins
from gpuforest._oob.rows import TrainingRows, check_out_of_bag, training_rows
from gpuforest._tables import (
    check_sample_counts,
    device_of,
    move_to,
    name_infinite_column,
    read_training_table,
    remember_columns,
)
from gpuforest._tables.rows import warn_of_reordered_rows

TABLE_SHARE = 0.1  # of a GPU's free memory, may hold an uncoded table throughout a fit


@declares_parameters
class BaseForest(ScoredForest, ABC):
    """A forest of any kind."""

    _criteria: ClassVar[Mapping[str, Criterion]]
    _random_cuts: ClassVar[bool] = False
    # With metadata routing, groups are meant for a splitter unless the forest asks for them.
    __metadata_request__fit: ClassVar = {"groups": False}

    n_estimators: int = 100
    _: KW_ONLY
    criterion: str = "gini"
    max_depth: int | None = None
    min_samples_split: float = 2
    min_samples_leaf: float = 1
    min_weight_fraction_leaf: float = 0.0
    max_features: float | str | None = "sqrt"
    max_features_per_tree: float | str | None = None
    feature_combinations: int = 1
    categorical_features: Any = "from_dtype"
    max_leaf_nodes: int | None = None
    min_impurity_decrease: float = 0.0
    ccp_alpha: float = 0.0
    bootstrap: bool = True
    max_samples: float | None = None
    warm_start: bool = False
    oob_score: bool | Callable[..., float] = False
    monotonic_cst: None = None
    n_jobs: int | None = None
    random_state: RandomState = None
    verbose: int = 0
    device: str = "auto"

    @abstractmethod
    def _read_targets(self, y: Any) -> tuple[np.ndarray | None, np.ndarray]:
        """The classes, if there are any, and the targets as the grower takes them."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Grow the forest. If this fails, an earlier fit stays as it was.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            An array, lists, a pandas, polars or Arrow table, a sparse matrix, or a CuPy or other
            DLPack array, which stays on its GPU. Values may be missing.
        y : array-like of shape (n_samples,)
            Labels or targets.
        sample_weight : array-like of shape (n_samples,), default=None
            Bags draw a row by its weight. Only the ratios matter, and a row of weight zero is as
            good as absent.
        groups : array-like of shape (n_samples,), default=None
            A label for each row. Rows with the same one are out of a bag together.
        """
        X, grow, device = X if isinstance(X, Delegation) else (X, grow_forest, self.device)
        parameters = vars(self)
        check_parameters(parameters, self._criteria)
        classes, targets = self._read_targets(y)
        n_rows, weights = len(targets), Weights()
        if n_rows:  # else X has the clearer error
            weights = read_weights(sample_weight, parameters.get("class_weight"), targets, classes)
        codings, is_warm = None, self.warm_start and self.__sklearn_is_fitted__()
        if is_warm:
            table, schema = self._schema.read_more(X, self.categorical_features, weights.keep)
        elif isinstance(X, SharedTable):
            table, schema, codings = X.read(self.categorical_features, weights.keep)
        else:
            table, schema = read_training_table(
                X, self.categorical_features, weights.keep, by_column=True
            )
        if weights.keep is not None:
            targets = targets[weights.keep]
        check_sample_counts(table.shape[0], len(targets))
        warn_of_reordered_rows(X=X, y=y, sample_weight=sample_weight, groups=groups)
        criterion, n_classes = (
            self._criteria[self.criterion],
            0 if classes is None else len(classes),
        )
        settings = resolve_settings(
            parameters, criterion, table.shape, n_classes, self._random_cuts
        )
        bagging = make_bagging(n_rows, self.bootstrap, self.max_samples, groups, weights.keep)
        backend = get_backend(follow_data(device, device_of(table)), self.n_jobs)

        earlier = None
        if is_warm:
            self._check_warm_start(classes, settings)
            if self.n_estimators == len(self):
                message = "A warm start without increasing n_estimators fits no new trees."
                warnings.warn(message, UserWarning, stacklevel=2)
                if self.oob_score:
                    self._out_of_bag = self._score_out_of_bag(training_rows(self, X, y), classes)
                return self
            earlier = self.trees_
        (seed, first, n_trees), resampler = self._number_trees(earlier), None
        if (sampler := parameters.get("sampler")) is not None and classes is not None:
            resampler = Resampler(sampler, classes, targets, schema, seed)
            is_balanced = isinstance(parameters["class_weight"], str)
            bagging, carried = resampler.steer(bagging, weights, is_balanced)
        else:
            steering = Steering.of(bagging, weights.combined(), targets if n_classes else None)
            bagging, carried = steering.bagging(), steering.carried()
        recipe = Recipe(
            settings,
            bagging,
            carried,
            weights.balance_bags,
            min_weight_fraction_leaf=float(self.min_weight_fraction_leaf),
            n_tree_features=count_tree_columns(parameters, schema.n_features),
            columns=Columns(schema.level_starts) if earlier is None else earlier.columns,
            codings=codings,
        )
        checksum = Checksum.of(table, targets, weights.keep)
        added = Origins.draw(seed, first, n_trees, bagging, checksum, weights.rows)
        origins, out_of_bag = added if earlier is None else self._origins.followed_by(added), None
        if self.oob_score:
            check_out_of_bag(origins)
        with (
            backend.activate(),
            name_infinite_column(schema.names),
            explain_shortage(backend, f"code a table of shape {table.shape} and grow one tree"),
            show_progress(len(added.keys), self.verbose) as advance,
        ):
            # A back end streams host rows itself, but the out-of-bag pass would read them again.
            if device_of(table) or (self.oob_score and _is_small(table, backend)):
                table = move_to(backend, table)
            pooled = resampler.add_pool(backend, table, recipe) if resampler else None
            trees = grow(backend, *(pooled or (table, targets, recipe)), added.keys, advance)
            del pooled
            model = self._finish(trees, backend, earlier)
        if self.oob_score:
            rows = TrainingRows(backend, model, table, targets, origins, self.n_jobs)
            out_of_bag = self._score_out_of_bag(rows, classes)

        self._origins, self._out_of_bag, self._n_candidates = (
            origins,
            out_of_bag,
            settings.n_candidates,
        )
        self._model, self._schema = model, schema
        self.device_ = backend.name
        self.n_outputs_ = 1
        if classes is not None:
            self.classes_ = classes
        remember_columns(self, schema.n_features, schema.names)
        return self

    def to_sklearn(self) -> Any:
        """This forest as scikit-learn's estimator of the same name, for tools that take those.

        It predicts the same on float32 rows, NaN included. Oblique splits, categorical columns
        and times have no counterpart there, and raise a ValueError.
        """
        from gpuforest._io import sklearn as _exchange  # scikit-learn's forests are slow to import

        return _exchange.to_sklearn(self)

    def _check_warm_start(self, classes: np.ndarray | None, settings: GrowthSettings) -> None:
        if self.n_estimators < len(self):
            raise ValueError(
                f"With warm_start=True, n_estimators={self.n_estimators} must be at least the "
                f"{len(self)} fitted trees. For fewer, take forest[:{self.n_estimators}]."
            )
        if classes is not None and not np.array_equal(classes, self.classes_):
            needed = f"classes as the fitted trees, {self.classes_}, but y holds {classes}"
        elif settings.n_terms != (n_terms := max(self.trees_.term_features.shape[1], 1)):
            needed = f"feature_combinations as the fitted trees, which combine {n_terms}"
        else:
            return
        raise ValueError(f"A warm start needs the same {needed}. Set warm_start=False to refit.")

    def _number_trees(self, earlier: Trees | None) -> tuple[int, int, int]:
        """The new trees' seed, first number and count. Only an integer reseeds a warm start."""
        if earlier is None:
            return resolve_seed(self.random_state), 0, int(self.n_estimators)
        is_drawn = isinstance(self.random_state, np.random.RandomState | np.random.Generator | None)
        seed = self._origins.seed if is_drawn else resolve_seed(self.random_state)
        n_trees = int(self.n_estimators) - len(earlier)
        return seed, self._origins.next_number, n_trees

    def _finish(self, trees: Trees, backend: Backend, earlier: Trees | None) -> Model:
        """Prune new trees and join them to earlier ones. Either takes them to the host."""
        limits = self.max_leaf_nodes, self.min_impurity_decrease, self.ccp_alpha
        if earlier is None and not any(limits):
            return Model(trees, backend)
        trees = prune(trees.moved(backend.to_host), *limits)
        return Model(
            trees if earlier is None else join_trees([earlier, trees], np.concatenate), None
        )


def _is_small(table: Array, backend: Backend) -> bool:
    return isinstance(table, HostTable) and table.nbytes < TABLE_SHARE * backend.free_bytes()


@contextmanager
def show_progress(n_trees: int, verbose: int) -> Iterator[Callable[[int], object]]:
    """A function to tell of finished trees. Even a hidden bar would start a thread."""
    if verbose:
        from tqdm.auto import tqdm

        with tqdm(total=n_trees, unit="tree") as bar:
            yield bar.update
    else:
        yield lambda n_finished: None
