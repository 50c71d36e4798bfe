"""Quantile regression forests, and their prediction intervals. See docs/guide/quantiles.md."""

from collections.abc import Callable, Iterator
from dataclasses import KW_ONLY
from functools import partial
from numbers import Real
from typing import Any, NoReturn, SupportsIndex

import numpy as np
from sklearn.metrics import d2_pinball_score
from sklearn.utils import Tags

from gpuforest._backends.memory import explain_shortage
from gpuforest._backends.protocol import Backend, Predictor
from gpuforest._backends.protocol.quantiles import SHARE_BITS, Members
from gpuforest._backends.sparse import SparseTable
from gpuforest._ensemble.declarations import declares_parameters
from gpuforest._ensemble.fitted import Model
from gpuforest._ensemble.forest import training_rows
from gpuforest._fit.dataset import Dataset
from gpuforest._fit.tree_inputs import FitSettings
from gpuforest._model.trees import Array, take_trees
from gpuforest._oob.copies import number_copies
from gpuforest._oob.held import HeldFit, HeldRows, check_held_rows
from gpuforest._oob.intervals import Calibration, calibrate, choose_evidence
from gpuforest._tables import (
    device_of,
    move_to,
    name_infinite_column,
    to_device,
    to_host,
)
from gpuforest._tables.rows import warn_of_reordered_rows
from gpuforest._tables.targets import read_targets
from gpuforest.forest import ExtraTreesRegressor, ForestRegressor, RandomForestRegressor
from gpuforest.inspection._leaves import check_host_room

__all__ = ["ExtraTreesQuantileRegressor", "RandomForestQuantileRegressor"]

CHUNK_CELLS = 2**24  # of the queries' values, or of their leaves, at a time


@declares_parameters
class QuantileRegressor(ForestRegressor):
    """What both quantile forests share."""

    _: KW_ONLY
    default_quantiles: Any = 0.5

    def predict(self, X: Any, quantiles: Any = None, oob_score: bool = False) -> Array:
        """Quantiles of the training targets, weighted by their share of each row's leaves.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
        quantiles : float, list of float, "mean" or None, default=None
            Each from 0 to 1. None takes `default_quantiles`, which is the median unless it is set.
        oob_score : bool, default=False
            Whether `X` is the training table, whose rows then get only the trees that did not draw
            them. A row without such a tree, or of weight zero, gets NaN.

        Returns
        -------
        ndarray of shape (n_samples,) for a number, or (n_samples, n_quantiles) for a list
        """
        levels = _read_quantiles(self.default_quantiles if quantiles is None else quantiles)
        if levels is None:
            if oob_score:
                raise ValueError("Out-of-bag means are in oob_prediction_, with oob_score=True.")
            return super().predict(X)
        found = (self._out_of_bag_quantiles if oob_score else self._quantiles)(X, levels.ravel())
        return found.reshape(len(found), *levels.shape)

    def predict_interval(self, X: Any, coverage: float = 0.9) -> Array:
        """For each row, two ends between which its target lies with the chance `coverage`.

        They are two quantiles, narrowed or widened until they cover that share of the training
        rows out of bag. The chance is over rows like those, and not for each row by itself.
        They come from as many trees as leave a training row out, about a third by default.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
        coverage : float, default=0.9
            Above 0 and below 1. It takes `coverage / (1 - coverage)` out-of-bag rows or more.

        Returns
        -------
        ndarray of shape (n_samples, 2)
        """
        if not (isinstance(coverage, Real) and 0 < float(coverage) < 1):
            raise ValueError(f"coverage must be above 0 and below 1, but it is {coverage!r}.")
        calibration = self._calibrate(float(coverage))
        if self._held.thinned is None:
            self._held.thinned = self._take(calibration.trees)._fitted
        ends = self._copy(**vars(self._held.thinned))._quantiles(X, calibration.levels)
        return to_device(calibration.widen(to_host(ends)), device_of(ends))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R² if `default_quantiles` is 0.5 or "mean". Else the pinball loss's D², averaged.

        R² would favour the forest whose quantile lies nearest to the mean, and not the true one.
        """
        levels = _read_quantiles(self.default_quantiles)
        if levels is None or levels.tolist() == 0.5:
            return super().score(X, y, sample_weight)
        warn_of_reordered_rows(X=X, y=y, sample_weight=sample_weight)
        targets, found = to_host(read_targets(y)), to_host(self._quantiles(X, levels.ravel()))
        weights = None if sample_weight is None else to_host(sample_weight)
        scores = [
            d2_pinball_score(targets, column, sample_weight=weights, alpha=level)
            for column, level in zip(found.T, levels.ravel(), strict=True)
        ]
        return float(np.mean(scores))

    def staged_predict(self, X: Any) -> Iterator[Array]:
        """What `predict` gives with the first tree, the first two, and so on."""
        if (levels := _read_quantiles(self.default_quantiles)) is None:
            return super().staged_predict(X)
        reached, trees = self._predict(X, "leaves"), np.arange(len(self))
        leaves, device = to_host(reached), device_of(reached)
        stages = (np.where(trees <= last, leaves, -1) for last in trees)
        found = (self._quantiles_in(stage, levels.ravel()) for stage in stages)
        return (to_device(stage.reshape(-1, *levels.shape), device) for stage in found)

    def without_targets(self) -> ForestRegressor:
        """The same trees as a plain forest, which predicts means and holds no training row."""
        plain = (ExtraTreesRegressor if self._random_cuts else RandomForestRegressor)()
        plain.set_params(**{name: getattr(self, name) for name in vars(plain)})
        return plain._set_fitted(self._copy(held=None)._fitted)

    def to_sklearn(self, *_: Any, **__: Any) -> NoReturn:
        """Raise a ValueError, since an export would predict means. See `without_targets`."""
        raise ValueError(
            f"Only gpuforest can predict the quantiles of a {type(self).__name__}. To export its "
            "trees, which predict means, export forest.without_targets()."
        )

    to_onnx = to_treelite = to_sklearn

    def __getitem__(self, index: SupportsIndex | slice) -> Any:
        """A slice of the trees as a quantile forest, or one tree, which predicts means."""
        if isinstance(index, slice):
            return super().__getitem__(index)
        return self.without_targets()[index]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = False
        return tags

    @property
    def _held(self) -> HeldRows:
        held = self._fitted.held
        assert held is not None  # every quantile forest has them
        return held

    def _resolve_settings(self, data: Dataset) -> FitSettings:
        _read_quantiles(self.default_quantiles)
        if self.monotonic_cst is not None:
            raise ValueError(
                "monotonic_cst must be None in a quantile forest, since a constraint on the "
                "leaves' means does not hold for their quantiles."
            )
        if data.targets.ndim > 1:
            raise ValueError(
                f"A quantile forest takes one output, but y has {data.targets.shape[1]}. "
                "Fit one forest for each."
            )
        check_held_rows(len(data.targets))
        return super()._resolve_settings(data)

    def _hold_rows(
        self, backend: Backend, model: Model, data: Dataset, settings: FitSettings, keys: np.ndarray
    ) -> HeldRows:
        if self._is_warm:
            model = Model(take_trees(model.host_trees(), slice(len(self), None)))

        def find_leaves(backend: Backend, predictor: Predictor) -> np.ndarray:
            table = move_to(backend, data.table) if device_of(data.table) else data.table
            return backend.to_host(predictor.predict(table, "leaves"))

        leaves = model.walk(backend, self.n_jobs, find_leaves)
        fit = HeldFit(data.targets.copy(), settings.weights, leaves, settings.bagging, keys)
        return HeldRows((*self._held.fits, fit) if self._is_warm else (fit,))

    def _quantiles(self, X: Any, levels: np.ndarray) -> Array:
        """(n_rows, n_levels), on the host or on the GPU that holds X."""
        model, table = self._fitted.model, self._read(X, by_column=True)
        data_device = device_of(table)
        _check_room(table.shape[0], levels)
        is_sparse = isinstance(table, SparseTable)  # the predictor reads those as it sees fit
        size = max(CHUNK_CELLS // max(len(self), 0 if is_sparse else table.shape[1]), 1)
        table = table.by_rows() if is_sparse else table

        def find(backend: Backend, predictor: Predictor) -> Array:
            members, parts = self._members(backend), []
            for start in range(0, len(table), size):
                rows = table[start : start + size]
                leaves = predictor.predict(rows if is_sparse else move_to(backend, rows), "leaves")
                found = backend.find_quantiles(members, move_to(backend, leaves), levels)
                parts.append(found if data_device else backend.to_host(found))
            return backend.concatenate(parts) if data_device else _join(parts)

        backend = self._backend(data_device)
        with (
            name_infinite_column(self._fitted.schema.names),
            explain_shortage(backend, "hold the quantiles"),
        ):
            return to_device(model.walk(backend, self.n_jobs, find), data_device)

    def _quantiles_in(self, leaves: np.ndarray, levels: np.ndarray) -> np.ndarray:
        """The same from host leaves, of which -1 leaves a tree out."""
        return self._with_members(
            lambda backend, members: backend.find_quantiles(
                members, backend.asarray(leaves), levels
            )
        )

    def _shares_in(self, leaves: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """The mean share of each row's leaves that lies below its target, and up to it."""

        def find(backend: Backend, members: Members) -> Array:
            ordered = backend.to_host(members.targets)
            limits = [ordered.searchsorted(targets), ordered.searchsorted(targets, "right")]
            places = backend.asarray(np.stack(limits, axis=1, dtype=np.int32))
            return backend.sum_shares(members, backend.asarray(leaves), places)

        return self._with_members(find) / ((leaves >= 0).sum(axis=1, keepdims=True) << SHARE_BITS)

    def _with_members(self, work: Callable[[Backend, Members], Array]) -> np.ndarray:
        return self._fitted.model.walk(
            self._backend(),
            self.n_jobs,
            lambda backend, _: backend.to_host(work(backend, self._members(backend))),
        )

    def _members(self, backend: Backend) -> Members:
        return self._held.members(backend, np.diff(self._fitted.model.split_starts) + 1)

    def _backend(self, data_device: str | None = None) -> Backend:
        return self._fitted.model.choose_backend(self.device, self.n_jobs, data_device)

    def _calibrate(self, coverage: float) -> Calibration:
        self._bags.check_out_of_bag()
        held, weights = self._held, self._bags.weights[self._bags.checksums[0]]
        if coverage not in held.calibrations:
            targets, copies = held.fits[0].targets, number_copies(held, self.trees_)
            find_leaves = partial(held.out_of_bag_leaves, self._backend())
            rows, leaves = choose_evidence(len(targets), copies, find_leaves)
            held.calibrations[coverage] = calibrate(
                coverage,
                leaves,
                targets[rows],
                None if weights is None else weights[rows],
                self._quantiles_in,
                self._shares_in,
                has_copies=copies is not None,
            )
        return held.calibrations[coverage]

    def _out_of_bag_quantiles(self, X: Any, levels: np.ndarray) -> Array:
        rows = training_rows(self, X)
        _check_room(rows.table.shape[0], levels)
        leaves = self._held.out_of_bag_leaves(rows.backend, np.arange(rows.table.shape[0]))
        found = np.full((self._bags.baggings[0].n_rows, len(levels)), np.nan)
        found[slice(None) if rows.keep is None else rows.keep] = self._quantiles_in(leaves, levels)
        return to_device(found, device_of(X))


@declares_parameters
class RandomForestQuantileRegressor(QuantileRegressor):
    """A random forest that predicts quantiles and intervals. It holds its training targets."""


@declares_parameters
class ExtraTreesQuantileRegressor(QuantileRegressor):
    """Extra-trees that predict quantiles and intervals. They hold their training targets.

    They bootstrap by default, since intervals are calibrated out of bag.
    """

    _random_cuts = True


def _read_quantiles(quantiles: Any) -> np.ndarray | None:
    """float64 with no axis or one; None for "mean"."""
    if isinstance(quantiles, str) and quantiles == "mean":
        return None
    levels = to_host(quantiles)
    if levels.dtype.kind not in "iuf" or levels.ndim > 1 or not levels.size:
        raise ValueError(
            f'quantiles must be a number, a list of numbers or "mean", not {quantiles!r}.'
        )
    if (outside := levels[~((levels >= 0) & (levels <= 1))]).size:
        raise ValueError(f"A quantile must be from 0 to 1, but one is {outside[0]}.")
    return levels.astype(np.float64)


def _check_room(n_rows: int, levels: np.ndarray) -> None:
    what = f"{len(levels):,} quantiles of {n_rows:,} rows"
    check_host_room(8 * n_rows * len(levels), what, "Predict fewer rows at a time.")


def _join(parts: list[np.ndarray]) -> np.ndarray:
    return parts[0] if len(parts) == 1 else np.concatenate(parts)
