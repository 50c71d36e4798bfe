"""What every forest shares: its parameters, its fit, and what it knows of its bags."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import KW_ONLY, replace
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import is_classifier
from sklearn.utils import Tags

from gpuforest._backends import get_backend
from gpuforest._backends.device import follow_data
from gpuforest._backends.memory import explain_shortage
from gpuforest._backends.protocol import Backend, OobSums, Predictor
from gpuforest._core.seeds import RandomState, resolve_seed
from gpuforest._core.settings import Criterion, GrowthSettings
from gpuforest._core.warn import warn_caller
from gpuforest._ensemble.base import BaseEnsemble, show_progress, type_name
from gpuforest._ensemble.constraints import find_breach
from gpuforest._ensemble.declarations import declares_parameters
from gpuforest._ensemble.fitted import Fitted, Model
from gpuforest._ensemble.parameters import (
    check_parameters,
    check_targets,
    count_tree_columns,
    resolve_settings,
)
from gpuforest._fit.absent_levels import grow_on_held_levels
from gpuforest._fit.bagging import make_bagging
from gpuforest._fit.checksum import Checksum
from gpuforest._fit.dataset import Dataset, read_dataset
from gpuforest._fit.grow import grow_forest
from gpuforest._fit.medians import refill_medians
from gpuforest._fit.steering import Steering
from gpuforest._fit.tree_inputs import FitSettings
from gpuforest._model.monotone import constrain
from gpuforest._model.pruning import prune
from gpuforest._model.trees import Trees, join_trees
from gpuforest._oob.bags import BagRecord
from gpuforest._oob.held import HeldRows
from gpuforest._oob.rows import TrainingRows, read_again
from gpuforest._oob.scores import OutOfBag, make_scoring, report
from gpuforest._oob.summary import Summary, summarize
from gpuforest._tables import device_of, move_to, name_infinite_column
from gpuforest._tables.targets import Classes, are_same_classes


class NoOutOfBagError(AttributeError, ValueError):
    """As an AttributeError, it lets `hasattr` tell whether a forest has the results."""


@declares_parameters
class BaseForest(BaseEnsemble):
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
    monotonic_cst: Any = None
    n_jobs: int | None = None
    random_state: RandomState = None
    verbose: int = 0
    device: str = "auto"

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Grow the forest. If this fails, an earlier fit stays as it was.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            An array, lists, a pandas, polars or Arrow table, a sparse matrix, or a CuPy or other
            DLPack array, which stays on its GPU. Values may be missing.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            Labels or targets.
        sample_weight : array-like of shape (n_samples,), default=None
            Bags draw a row by its weight. Only the ratios matter, and a row of weight zero is as
            good as absent.
        groups : array-like of shape (n_samples,), default=None
            A label for each row. Rows with the same one are out of a bag together.
        """
        return self._fit_dataset(self._read_dataset(X, y, sample_weight, groups), self.device)

    def _fit_dataset(
        self, data: Dataset, device: str, grow: Callable[..., Trees] = grow_forest
    ) -> Self:
        """The steps of every fit. A search brings its own dataset, and Dask its own `grow`."""
        settings = self._resolve_settings(data)
        backend = get_backend(follow_data(device, device_of(data.table)), self.n_jobs)
        if self._is_warm:
            self._check_warm_start(data, settings.growth)
            if self.n_estimators == len(self):
                return self._fit_no_trees(data)
        seed, numbers = self._number_trees()
        checksum = Checksum.of(data.table, data.targets, data.weights.keep)

        purpose = f"code a table of shape {data.table.shape} and grow one tree"
        with (
            backend.activate(),
            name_infinite_column(data.schema.names),
            explain_shortage(backend, purpose),
            show_progress(len(numbers), self.verbose) as advance,
        ):
            data = data.placed(backend, is_read_again=bool(self.oob_score))
            resampled, settings = self._steer_bags(backend, data, settings, seed)
            added = BagRecord.of_fit(seed, numbers, settings.bagging, checksum, data.weights.rows)
            bags = self._bags.followed_by(added) if self._is_warm else added
            if self.oob_score:
                bags.check_out_of_bag()
            trees = grow_on_held_levels(grow, backend, resampled, settings, added.keys, advance)
            del resampled  # frees any synthetic rows
            model = self._finish_trees(backend, trees, data, settings, added.keys)
            held = self._hold_rows(backend, model, data, settings, added.keys)

        out_of_bag = None
        if self.oob_score:
            rows = TrainingRows(backend, data.table, data.targets, bags)
            out_of_bag = self._score_out_of_bag(model, rows, data.classes)
        n_candidates = settings.growth.n_candidates
        fitted = Fitted(model, data.schema, data.classes, backend.name, bags, n_candidates)
        return self._set_fitted(replace(fitted, out_of_bag=out_of_bag, held=held))

    @property
    def estimators_samples_(self) -> list[np.ndarray]:
        """The rows in each tree's bag, once for each draw. They are drawn again on each use."""
        return self._bags.drawn_rows()

    @property
    def oob_score_(self) -> float:
        """Accuracy or R² out of bag, or what the callable `oob_score` returned."""
        return self._out_of_bag.score

    @property
    def oob_error_curve_(self) -> np.ndarray:
        """The error rate, or mean squared error, of the first tree, the first two, and so on."""
        return self._out_of_bag.error_curve

    @property
    def oob_tree_errors_(self) -> np.ndarray:
        """Each tree's own error rate, or mean squared error, on the rows that it did not draw."""
        return self._out_of_bag.tree_errors

    def summary(self) -> Summary:
        """The kind and size of the forest and its out-of-bag errors, as text to print."""
        results, classes = self._out_of_bag, getattr(self, "classes_", None)
        return summarize(type(self).__name__, self._fitted.n_candidates, results, classes)

    def to_sklearn(self) -> Any:
        """This forest as scikit-learn's estimator of the same name, for tools that take those.

        It predicts the same, NaN included. Oblique splits, categorical columns, times and
        columns too fine for float32 have no counterpart there, and raise a ValueError.
        """
        from gpuforest._io.sklearn import to_sklearn

        return to_sklearn(self)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    @property
    def _is_warm(self) -> bool:
        return self.warm_start and self.__sklearn_is_fitted__()

    @property
    def _bags(self) -> BagRecord:
        bags = self._fitted.bags
        assert bags is not None  # every forest has a record
        return bags

    @property
    def _out_of_bag(self) -> OutOfBag:
        if (results := self._fitted.out_of_bag) is None:
            self._bags.check_known()
            raise NoOutOfBagError(
                f"This {type(self).__name__} has no out-of-bag results. Only a fit with "
                "oob_score=True gives them, and slices and merges of forests do not keep them."
            )
        return results

    def _set_fitted(self, fitted: Fitted) -> Self:
        self.n_outputs_ = fitted.model.n_outputs
        return super()._set_fitted(fitted)

    def _read_dataset(
        self, X: Any, y: Any, sample_weight: Any, groups: Any, **reuse: Any
    ) -> Dataset:
        """Check the parameters, then the data. `reuse` is for `read_dataset`."""
        check_parameters(vars(self), self._criteria)
        data = read_dataset(
            X,
            y,
            sample_weight,
            groups,
            has_classes=is_classifier(self),
            categorical_features=self.categorical_features,
            class_weight=vars(self).get("class_weight"),
            fitted_schema=self._fitted.schema if self._is_warm else None,
            fitted_classes=self._fitted.classes if self._is_warm else None,
            **reuse,
        )
        return replace(data, columns=self.trees_.columns) if self._is_warm else data

    def _resolve_settings(self, data: Dataset) -> FitSettings:
        """What the parameters mean for this dataset. No weights steer the bags yet."""
        criterion, shape = self._criteria[self.criterion], data.table.shape
        check_targets(criterion, data.targets)
        groups, keep = data.given["groups"], data.weights.keep
        growth = resolve_settings(
            vars(self), criterion, shape, data.n_classes, self._random_cuts, data.schema,
            data.n_outputs, data.output_classes,
        )  # fmt: skip
        bagging = make_bagging(data.n_given_rows, self.bootstrap, self.max_samples, groups, keep)
        # Without a rule each bag is the whole table, which the weights have balanced already.
        if data.weights.balance_bags and data.n_outputs > 1 and bagging.rule is not None:
            raise ValueError(
                'class_weight="balanced_subsample" evens out the classes of one output in each '
                f'bag, but y has {data.n_outputs} outputs. Use class_weight="balanced", which '
                "takes each output's weights from the whole table."
            )
        knows_gains = growth.criterion != Criterion.ABSOLUTE_ERROR  # whose gains need the children
        return FitSettings(
            growth,
            bagging,
            balance_bags=data.weights.balance_bags,
            min_weight_fraction_leaf=float(self.min_weight_fraction_leaf),
            n_tree_features=count_tree_columns(vars(self), data.schema.n_features),
            min_impurity_decrease=float(self.min_impurity_decrease) if knows_gains else 0.0,
        )

    def _check_warm_start(self, data: Dataset, growth: GrowthSettings) -> None:
        if self.n_estimators < len(self):
            raise ValueError(
                f"With warm_start=True, n_estimators={self.n_estimators} must be at least the "
                f"{len(self)} fitted trees. For fewer, take forest[:{self.n_estimators}]."
            )
        if data.n_outputs != self.n_outputs_:
            needed = f"outputs as the fitted trees, {self.n_outputs_}, but y has {data.n_outputs}"
        elif not are_same_classes(data.classes, self._fitted.classes):
            needed = f"classes as the fitted trees, {self.classes_}, but y holds {data.classes}"
        elif growth.n_terms != (n_terms := max(self.trees_.term_features.shape[1], 1)):
            needed = f"feature_combinations as the fitted trees, which combine {n_terms}"
        elif breach := find_breach(self.trees_, self.monotonic_cst, data.schema):
            needed = f"constraints as the fitted trees, which {breach}"
        else:
            return
        raise ValueError(f"A warm start needs the same {needed}. Set warm_start=False to refit.")

    def _fit_no_trees(self, data: Dataset) -> Self:
        warn_caller("A warm start without increasing n_estimators fits no new trees.")
        if not self.oob_score:
            return self
        rows = training_rows(self, data.given["X"], data.given["y"])
        out_of_bag = self._score_out_of_bag(self._fitted.model, rows, data.classes)
        return self._set_fitted(replace(self._fitted, out_of_bag=out_of_bag))

    def _number_trees(self) -> tuple[int, np.ndarray]:
        """The new trees' seed, and their places among its trees. Only an integer reseeds."""
        if not self._is_warm:
            return resolve_seed(self.random_state), np.arange(int(self.n_estimators))
        is_drawn = isinstance(self.random_state, np.random.RandomState | np.random.Generator | None)
        seed = self._bags.seed if is_drawn else resolve_seed(self.random_state)
        return seed, self._bags.numbers.max() + 1 + np.arange(int(self.n_estimators) - len(self))

    def _steer_bags(
        self, backend: Backend, data: Dataset, settings: FitSettings, seed: int
    ) -> tuple[Dataset, FitSettings]:
        """Let the weights steer the draws. A classifier's sampler may also add rows."""
        labels = data.targets if data.n_classes else None
        steering = Steering.of(settings.bagging, data.weights.combined(), labels)
        return data, replace(settings, bagging=steering.bagging(), weights=steering.carried())

    def _finish_trees(
        self, backend: Backend, trees: Trees, data: Dataset, settings: FitSettings, keys: np.ndarray
    ) -> Model:
        """Prune new trees, constrain them and join them to earlier ones."""
        limits = self.max_leaf_nodes, self.min_impurity_decrease, self.ccp_alpha
        directions = settings.growth.directions
        if any(limits):
            trees = prune(trees.moved(backend.to_host), *limits)
            if settings.growth.criterion == Criterion.ABSOLUTE_ERROR:
                trees = refill_medians(backend, trees, data, settings, keys)
        if directions is not None:
            trees = _constrain(backend, trees, directions)
        if self._is_warm:
            trees = join_trees([self.trees_, trees.moved(backend.to_host)], np.concatenate)
        return Model(trees, backend)

    def _hold_rows(
        self, backend: Backend, model: Model, data: Dataset, settings: FitSettings, keys: np.ndarray
    ) -> HeldRows | None:
        """Only a quantile forest keeps anything of its training rows."""
        return None

    def _score_out_of_bag(
        self, model: Model, rows: TrainingRows, classes: Classes | None
    ) -> OutOfBag:
        scoring = make_scoring(np.asarray(rows.targets), rows.weights, self._hard_votes())

        def sum_votes(backend: Backend, predictor: Predictor) -> OobSums:
            return predictor.sum_out_of_bag(rows.on(backend).blocks(), scoring)

        sums = model.walk(rows.backend, self.n_jobs, sum_votes)
        metric = self.oob_score if callable(self.oob_score) else None
        return report(sums, scoring, metric, classes, rows.keep)


def _constrain(backend: Backend, trees: Trees, directions: np.ndarray) -> Trees:
    """Where the trees lie, if there is room."""
    if device_of(trees.root):
        with suppress(MemoryError):
            return backend.constrain(trees, directions)
    return constrain(trees.moved(backend.to_host), directions)


def training_rows(forest: BaseForest, X: Any, y: Any = None) -> TrainingRows:
    """ValueError unless the forest has out-of-bag rows, and was fitted on `X` (and `y`)."""
    forest._bags.check_out_of_bag()
    table, targets = read_again(forest._bags, forest._read, getattr(forest, "classes_", None), X, y)
    backend = forest._fitted.model.choose_backend(forest.device, forest.n_jobs, device_of(table))
    table = move_to(backend, table) if device_of(table) else table
    return TrainingRows(backend, table, targets, forest._bags)


def check_forest(forest: object) -> None:
    if not isinstance(forest, BaseForest):
        is_theirs = type(forest).__module__ == "sklearn.ensemble._forest"
        raise TypeError(
            f"forest must be gpuforest's random forest or extra-trees, not {type_name(forest)}."
            + " Convert it with gpuforest.from_sklearn." * is_theirs
        )
