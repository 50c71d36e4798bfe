"""The isolation forest, which finds anomalies. See docs/guide/anomalies.md."""

from numbers import Integral, Real
from typing import Any, NoReturn, Self

import numpy as np
from sklearn.base import OutlierMixin

from gpuforest._backends import get_backend
from gpuforest._backends.device import follow_data
from gpuforest._backends.memory import explain_shortage
from gpuforest._core.constants import MAX_ROWS
from gpuforest._core.seeds import RandomState, resolve_seed
from gpuforest._core.settings import Criterion, GrowthSettings
from gpuforest._core.warn import warn_caller
from gpuforest._ensemble.base import BaseEnsemble, show_progress
from gpuforest._ensemble.fitted import Fitted, Model
from gpuforest._ensemble.parameters import check_parameters
from gpuforest._fit.bagging import make_bagging
from gpuforest._fit.checksum import Checksum
from gpuforest._fit.grow import tree_keys
from gpuforest._fit.isolation import Sampling, grow_isolation_trees, read_sample, take_sample
from gpuforest._fit.steering import Steering
from gpuforest._fit.tree_inputs import FitSettings, draw_subspaces
from gpuforest._fit.weights import Weights, read_weights
from gpuforest._model.isolation import usual_path_length
from gpuforest._model.trees import Array, Columns, join_trees
from gpuforest._oob.bags import BagRecord
from gpuforest._tables import device_of, name_infinite_column, to_device, to_host
from gpuforest._tables.rows import warn_of_reordered_rows
from gpuforest._tables.sources import Source, chosen_columns, open_table
from gpuforest._tables.unseen import open_levels

__all__ = ["IsolationForest"]

AUTO_SAMPLES = 256


class IsolationForest(OutlierMixin, BaseEnsemble):
    """An isolation forest: a row is an anomaly if a few random cuts set it apart.

    Unlike scikit-learn's, it takes text, categories and dates as they are, has oblique splits,
    returns GPU arrays for GPU arrays, and grows the same trees on every device.

    Parameters
    ----------
    n_estimators : int, default=100
        The number of trees.
    max_samples : "auto", int or float, default="auto"
        The rows that each tree draws: a count, a share, or 256 if there are that many.
    contamination : "auto" or float, default="auto"
        The share of the training rows that `predict` calls anomalies, above 0 and at most 0.5.
        With "auto", it calls those so whose score is below -0.5.
    max_features : int or float, default=1.0
        The random columns that each tree is limited to: a count or a share.
    feature_combinations : int, default=1
        The columns in a split. Above 1, splits are oblique, as in the extended isolation forest.
    categorical_features : "from_dtype", None, or names, positions or a mask, default="from_dtype"
        The columns whose values have no order. "from_dtype" takes text and categories.
    bootstrap : bool, default=False
        Whether each tree draws its rows with replacement.
    n_jobs : int or None, default=None
        Cores to use on the CPU, counted as in scikit-learn. It never changes a result.
    random_state : int, RandomState, Generator or None, default=None
        An integer fixes the forest bit for bit, on every device.
    verbose : int, default=0
        Above 0, `fit` shows a progress bar.
    warm_start : bool, default=False
        Whether `fit` keeps the fitted trees and adds more, up to `n_estimators`.
    device : str, default="auto"
        "cpu", "cuda", "cuda:N", or "auto" for a working GPU if there is one and else the CPU.

    Attributes
    ----------
    offset_ : float
        The score below which a row is an anomaly.
    max_samples_ : int
    estimators_ : sequence of forests
        Each tree as a forest of its own.
    estimators_samples_, estimators_features_ : list of ndarray
        The rows and the columns of each tree.
    n_features_in_, feature_names_in_, device_, trees_
        As in the other forests. The leaves of `trees_` hold path lengths.
    """

    offset_: float
    max_samples_: int

    def __init__(
        self,
        *,
        n_estimators: int = 100,
        max_samples: float | str = "auto",
        contamination: float | str = "auto",
        max_features: float = 1.0,
        feature_combinations: int = 1,
        categorical_features: Any = "from_dtype",
        bootstrap: bool = False,
        n_jobs: int | None = None,
        random_state: RandomState = None,
        verbose: int = 0,
        warm_start: bool = False,
        device: str = "auto",
    ) -> None:
        self.n_estimators = n_estimators
        self.max_samples = max_samples
        self.contamination = contamination
        self.max_features = max_features
        self.feature_combinations = feature_combinations
        self.categorical_features = categorical_features
        self.bootstrap = bootstrap
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose
        self.warm_start = warm_start
        self.device = device

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Grow the forest. If this fails, an earlier fit stays as it was.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            Any that the other forests take. Of columns that hold no text, only the rows that the
            trees draw are read, unless `contamination` is a number.
        y : ignored
        sample_weight : array-like of shape (n_samples,), default=None
            Trees draw a row by its weight. A row of weight zero is as good as absent.
        """
        self._check_parameters()
        source = open_table(X)
        if (n_rows := source.shape[0]) > MAX_ROWS:
            raise ValueError(f"X has {n_rows:,} rows, and the limit is {MAX_ROWS:,}.")
        weights = read_weights(sample_weight, None, np.empty(n_rows, np.uint8), None)
        warn_of_reordered_rows(X=X, sample_weight=sample_weight)
        sampling = self._resolve_sampling(source.shape, weights)
        if self._is_warm:
            self._check_warm_start(source, sampling)
        if self._is_warm and self.n_estimators == len(self):
            warn_caller("A warm start without increasing n_estimators fits no new trees.")
            fitted = self._fitted
        else:
            fitted = self._grow(X, source, sampling)

        offset = -0.5
        if not isinstance(self.contamination, str):
            rows = source if weights.keep is None else source.take(np.flatnonzero(weights.keep))
            grown = type(self)(device=self.device, n_jobs=self.n_jobs)._set_fitted(fitted)
            scores = _scores(to_host(grown._predict(rows, "values")), sampling.n_samples)
            method: Any = "linear" if weights.rows is None else "inverted_cdf"
            share = float(self.contamination)
            offset = float(np.quantile(scores, share, method=method, weights=weights.rows))
        self.offset_, self.max_samples_ = offset, sampling.n_samples
        return self._set_fitted(fitted)

    def path_lengths(self, X: Any) -> Array:
        """The splits that it takes to isolate each row, averaged over the trees.

        A row that shares its leaf counts the usual length for that many rows on top of its depth.
        This is what `inspection.shap_values` explains.
        """
        return self._predict(X, "values")

    def score_samples(self, X: Any) -> Array:
        """Each row's score, from -1 for a sure anomaly towards 0. About -0.5 is undecided."""
        lengths = self.path_lengths(X)
        return to_device(_scores(to_host(lengths), self.max_samples_), device_of(lengths))

    def decision_function(self, X: Any) -> Array:
        """`score_samples` less `offset_`, so that anomalies are below 0."""
        scores = self.score_samples(X)
        return to_device(to_host(scores) - self.offset_, device_of(scores))

    def predict(self, X: Any) -> Array:
        """-1 for each anomaly, and 1 for each other row."""
        scores = self.score_samples(X)
        return to_device(np.where(to_host(scores) < self.offset_, -1, 1), device_of(scores))

    def to_sklearn(self) -> Any:
        """This forest as scikit-learn's `IsolationForest`, which gives the same scores.

        Oblique splits, categorical columns and times have no counterpart, and raise a ValueError.
        """
        from gpuforest._io.sklearn_isolation import export_isolation_forest

        return export_isolation_forest(self)

    def to_onnx(self, *_: Any, **__: Any) -> NoReturn:
        """Raise a ValueError. Other formats' converters take what `to_sklearn` returns."""
        raise ValueError("An IsolationForest has only one export, to_sklearn(). Convert that.")

    to_treelite = encode = to_onnx

    @property
    def estimators_samples_(self) -> list[np.ndarray]:
        """The rows in each tree's bag, once for each draw. They are drawn again on each use."""
        return self._bags.drawn_rows()

    @property
    def estimators_features_(self) -> list[np.ndarray]:
        """The columns that each tree may use. Its `tree_` numbers them in this order."""
        n_features = self._fitted.schema.n_features
        subspaces = draw_subspaces(self._bags.keys, self._fitted.n_candidates, n_features)
        return list(
            np.tile(np.arange(n_features), (len(self), 1)) if subspaces is None else subspaces
        )

    @property
    def feature_importances_(self) -> NoReturn:
        """There are none, since cuts are random. `inspection.shap_values` explains a score."""
        raise AttributeError("Random cuts give no feature_importances_. Use shap_values.")

    @property
    def _is_warm(self) -> bool:
        return self.warm_start and self.__sklearn_is_fitted__()

    @property
    def _bags(self) -> BagRecord:
        bags = self._fitted.bags
        assert bags is not None  # every fit makes a record
        return bags

    def _check_parameters(self) -> None:
        check_parameters({k: v for k, v in vars(self).items() if k != "max_features"})
        share, size = self.contamination, self.max_samples
        if not (_is_auto(share) or (isinstance(share, Real) and 0 < float(share) <= 0.5)):
            raise ValueError(
                f'contamination must be "auto", or above 0 and at most 0.5, but it is {share!r}.'
            )
        amount = "an integer of at least 1, or a fraction in (0, 1]"
        if not (_is_auto(size) or _is_amount(size)):
            raise ValueError(f'max_samples must be "auto", {amount}, but it is {size!r}.')
        if not _is_amount(self.max_features):
            raise ValueError(f"max_features must be {amount}, but it is {self.max_features!r}.")

    def _resolve_sampling(self, shape: tuple[int, int], weights: Weights) -> Sampling:
        n_rows, n_features = shape
        n_kept = n_rows if weights.keep is None else int(np.count_nonzero(weights.keep))
        n_samples = AUTO_SAMPLES if _is_auto(self.max_samples) else _count(self.max_samples, n_kept)
        if n_samples > n_kept and not _is_auto(self.max_samples):
            warn_caller(
                f"max_samples ({n_samples}) is greater than the total number of samples "
                f"({n_kept}). max_samples will be set to n_samples for estimation."
            )
        n_samples, n_columns = min(n_samples, n_kept), _count(self.max_features, n_features)
        if n_columns > n_features:
            raise ValueError(f"max_features is {n_columns:,}, but X has {n_features:,} columns.")
        growth = GrowthSettings(
            Criterion.SQUARED_ERROR,
            n_classes=0,
            n_candidates=1,
            max_depth=max(n_samples - 1, 1).bit_length(),
            min_split_rows=2,
            min_leaf_rows=1,
            random_cuts=True,
            n_terms=min(int(self.feature_combinations), n_columns),
        )
        plain = make_bagging(n_rows, self.bootstrap, n_samples, None, weights.keep)
        steering = Steering.of(plain, weights.rows, None)
        settings = FitSettings(
            growth, steering.bagging(), steering.carried(), n_tree_features=n_columns
        )
        return Sampling(settings, n_kept, n_samples)

    def _check_warm_start(self, source: Source, sampling: Sampling) -> None:
        if self.n_estimators < len(self):
            raise ValueError(
                f"With warm_start=True, n_estimators={self.n_estimators} must be at least the "
                f"{len(self)} fitted trees. For fewer, take forest[:{self.n_estimators}]."
            )
        schema, settings = self._fitted.schema, sampling.settings
        chosen = chosen_columns(self.categorical_features, schema.names, schema.n_features)
        n_terms = max(self.trees_.term_features.shape[1], 1)
        differences = {
            "columns": source.shape[1] != schema.n_features,
            "max_samples": sampling.n_samples != self.max_samples_,
            "max_features": settings.n_tree_features != self._fitted.n_candidates,
            "feature_combinations": settings.growth.n_terms != n_terms,
            "categorical_features": chosen != schema.chosen,
        }
        if name := next((name for name, differs in differences.items() if differs), None):
            raise ValueError(
                f"A warm start needs the same {name} as the fitted trees. "
                "Set warm_start=False to refit."
            )

    def _grow(self, X: Any, source: Source, sampling: Sampling) -> Fitted:
        n_fitted, first = (len(self), self._bags.numbers.max() + 1) if self._is_warm else (0, 0)
        numbers = first + np.arange(self.n_estimators - n_fitted)
        keeps_seed = self._is_warm and not isinstance(self.random_state, Integral)
        seed = self._bags.seed if keeps_seed else resolve_seed(self.random_state)
        keys, settings = tree_keys(seed, len(numbers), int(first)), sampling.settings

        rows, keep = sampling.rows_in(keys), settings.bagging.keep
        if self._is_warm:
            table = self._read(take_sample(X, source, rows, keep))
            schema, columns = self._fitted.schema, self.trees_.columns
        else:
            table, schema = read_sample(X, source, rows, keep, self.categorical_features)
            schema = open_levels(schema)
            columns = Columns(schema.level_starts)

        backend = get_backend(follow_data(self.device, device_of(table)), self.n_jobs)
        with (
            backend.activate(),
            name_infinite_column(schema.names),
            explain_shortage(backend, f"code a sample of shape {table.shape} and grow its trees"),
            show_progress(len(keys), self.verbose) as advance,
        ):
            trees = grow_isolation_trees(
                backend, table, schema, columns, rows, sampling, keys, advance
            )
        bags = BagRecord.of_fit(
            seed, numbers, settings.bagging, Checksum.of(table, None, keep), None
        )
        if self._is_warm:
            trees, bags = (
                join_trees([self.trees_, trees], np.concatenate),
                self._bags.followed_by(bags),
            )
        # With one candidate at a node, `n_candidates` is free to count each tree's columns.
        return Fitted(Model(trees), schema, None, backend.name, bags, settings.n_tree_features or 0)


def _scores(lengths: np.ndarray, n_samples: int) -> np.ndarray:
    """On the host, since a GPU's power may differ in the last bit."""
    if not (usual := usual_path_length(n_samples)):
        return np.full(len(lengths), -0.5)
    scores = lengths / -usual
    return np.negative(np.exp2(scores, out=scores), out=scores)


def _is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == "auto"


def _is_amount(value: Any) -> bool:
    if isinstance(value, Integral):
        return not isinstance(value, bool) and int(value) >= 1
    return isinstance(value, Real) and 0 < float(value) <= 1


def _count(amount: Any, total: int) -> int:
    return int(amount) if isinstance(amount, Integral) else max(int(amount * total), 1)
