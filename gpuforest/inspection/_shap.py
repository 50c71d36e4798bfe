"""SHAP values: how much each column adds to each row's prediction."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from sklearn.base import is_classifier

from gpuforest._backends.memory import explain_shortage
from gpuforest._backends.prediction import Splits, kind_of_splits
from gpuforest._backends.protocol import Backend, Predictor
from gpuforest._backends.protocol.shap import Explainer, Readout
from gpuforest._backends.shap import exact_dtype, explained_columns
from gpuforest._backends.sparse import SparseTable
from gpuforest._ensemble.base import BaseEnsemble, open_like, show_progress
from gpuforest._model.trees import Array
from gpuforest._tables import (
    Schema,
    device_of,
    move_to,
    name_infinite_column,
    to_device,
    to_host,
)
from gpuforest.boosting import AdaBoostClassifier
from gpuforest.inspection._cells import Cells, DrawnName, read_cells
from gpuforest.inspection._leaves import check_host_room
from gpuforest.inspection._terms import as_ensemble, column_names
from gpuforest.inspection._used import narrow_table, narrow_trees, used_columns

# A model's latest explainer lives as long as its predictor, which stands for its trees and device.
# It reads all columns, or those of a sparse table that the trees use.
_prepared: WeakKeyDictionary[Predictor, tuple[tuple[object, ...], Explainer, np.ndarray | None]]
_prepared = WeakKeyDictionary()


@dataclass(frozen=True, eq=False)
class ShapValues:
    """What `shap_values` returns. A row's base value and its values add up to its prediction.

    Attributes
    ----------
    values : float64 array of shape (n_samples, n_features)
        With interactions, the axis of the features comes twice. Classes or outputs add a last axis.
    base_values : float64 array of shape (n_samples,)
        The mean prediction over the training weight, for each row. It has the same last axis.
    feature_names : list of str
        "x0", "x1" and so on if the columns have no names.
    output_names : list of str or None
        What the last axis stands for, if there is one.
    """

    values: Array
    base_values: Array
    output_names: list[str] | None
    _cells: Cells = field(repr=False)
    _headings: Schema = field(repr=False)

    @cached_property
    def feature_names(self) -> list[str]:
        """A million of them would take longer than a row's values."""
        return column_names(self._headings)

    def to_shap(self) -> Any:
        """A `shap.Explanation` with the rows' own values, for the plots of the shap package.

        They draw one class at a time, as in `shap.plots.beeswarm(explanation[:, :, 1])`.
        """
        from shap import Explanation

        data, display_data = self._cells.for_plots()
        return Explanation(
            to_host(self.values),
            to_host(self.base_values),
            data,
            display_data,
            feature_names=list(map(DrawnName.of, self.feature_names)),
            output_names=self.output_names,
        )


def shap_values(forest: Any, X: Any, interactions: bool = False) -> ShapValues:
    """Exact SHAP values of a forest's predictions, at any depth.

    They explain `predict` of a regressor, `predict_proba` of a forest classifier, and
    `decision_function` of AdaBoost. Where a column is left out, each split on it divides the row
    by the shares of training weight, as in shap's `TreeExplainer` without background data.

    Parameters
    ----------
    forest : a fitted model of gpuforest, or a random forest or extra-trees of scikit-learn
        Its `device`, `n_jobs` and `verbose` apply. Oblique splits are a ValueError.
    X : table of shape (n_samples, n_features)
        Whatever `predict` takes. GPU input gets GPU arrays back.
    interactions : bool, default=False
        Whether to divide each column's value among its pairs with all columns, itself included.

    Returns
    -------
    ShapValues
        A result that is larger than the memory is a MemoryError, before any work is done.
    """
    if not isinstance(interactions, bool | np.bool_):
        raise ValueError(f"interactions must be True or False, not {interactions!r}.")
    interactions, forest = bool(interactions), as_ensemble(forest)
    model, schema, trees = forest._fitted.model, forest._fitted.schema, forest.trees_
    if kind_of_splits(trees) == Splits.OBLIQUE:
        raise ValueError(
            "SHAP values need splits on one column each, and this forest has oblique splits. "
            "Fit it with feature_combinations=1."
        )
    source = open_like(X, schema, type(forest).__name__)
    scale = _Scale.of(forest)
    n_rows, n_entries = source.shape[0], len(scale.readout.sources)
    shape = (n_rows, *[schema.n_features] * (1 + interactions), n_entries)
    data_device = device_of(source.block)
    backend = model.choose_backend(forest.device, forest.n_jobs, data_device)
    _check_room(shape if scale.names else shape[:-1], backend if data_device else None)
    table = schema.read(source, type(forest).__name__)
    dtype, hard_votes = exact_dtype(trees, table.dtype), forest._hard_votes()
    kind = dtype, hard_votes, isinstance(table, SparseTable)

    def explain(backend: Backend, predictor: Predictor) -> tuple[Array, np.ndarray]:
        found = _prepared.get(predictor)
        if found is None or found[0] != kind:
            used = used_columns(trees) if isinstance(table, SparseTable) else None
            own = trees if used is None else narrow_trees(trees, used)
            found = _prepared[predictor] = kind, backend.explainer(own, dtype, hard_votes), used
        _, explainer, used = found
        read, cells = table, tuple[Any, ...]()
        if used is not None:
            read, cells = narrow_table(table, used, schema), np.ix_(*[used] * (1 + interactions))

        def parts() -> Iterator[Array]:
            rows = move_to(backend, read) if data_device else read
            n_chunks = -(-n_rows // explainer.chunk_rows(read.shape[1], interactions))
            with show_progress(n_rows, forest.verbose, "row") as advance:
                # Even chunks, since the CPU would prepare the trees anew for a last few rows.
                for start, stop in pairwise(n_rows * k // n_chunks for k in range(n_chunks + 1)):
                    chunk = rows[start:stop] if used is None else rows.matrix[start:stop].toarray()
                    yield explainer.shap_values(chunk, interactions, scale.readout)
                    advance(len(chunk))

        if data_device and backend.name != "cpu":
            return backend.concatenate(list(parts())), explainer.expected
        values, start = np.zeros(shape), 0
        for part in parts():
            values[start : start + len(part), *cells] = part
            start += len(part)
        return values, explainer.expected

    with name_infinite_column(schema.names), explain_shortage(backend, "hold the SHAP values"):
        values, expected = model.walk(backend, forest.n_jobs, explain)
        base_values = np.tile(expected[scale.columns] * scale.factor + scale.shift, (n_rows, 1))
        if scale.names is None:
            values, base_values = values.reshape(shape[:-1]), base_values[:, 0]
        values, base_values = to_device(values, data_device), to_device(base_values, data_device)
    headings = Schema(schema.names, schema.n_features)
    return ShapValues(values, base_values, scale.names, read_cells(source, schema), headings)


@dataclass(frozen=True, eq=False)
class _Scale:
    """The prediction that is explained: `factor` times some columns of the trees' mean, shifted."""

    columns: np.ndarray
    factor: float
    shift: float
    names: list[str] | None
    readout: Readout

    @classmethod
    def of(cls, forest: BaseEnsemble) -> "_Scale":
        trees = forest.trees_
        columns, factor, shift, names = np.arange(trees.width), 1.0, 0.0, _output_names(forest)
        if isinstance(forest, AdaBoostClassifier):
            n_others = trees.n_classes - 1
            mean_vote = float(forest.estimator_weights_[: len(trees)].mean())
            if n_others == 1:  # the second class's margin, less the first's
                columns, factor, shift, names = columns[1:], 4 / mean_vote, -2.0, None
            elif n_others:
                factor, shift = trees.n_classes / n_others / mean_vote, -1 / n_others
            else:
                factor = 0.0
        sources = columns - explained_columns(trees).start
        factors = np.where(sources < 0, -factor, factor)  # the first of two classes
        return cls(columns, factor, shift, names, Readout(sources.clip(0).astype("i4"), factors))


def _output_names(forest: BaseEnsemble) -> list[str] | None:
    n_outputs = forest.trees_.n_outputs
    if not is_classifier(forest):
        return None if n_outputs == 1 else [f"y{output}" for output in range(n_outputs)]
    if n_outputs == 1:
        return list(map(str, forest.classes_))
    return [f"y{j}={label}" for j, classes in enumerate(forest.classes_) for label in classes]


def _check_room(shape: tuple[int, ...], gpu: Backend | None) -> None:
    """`gpu` would hold the result, and for a moment its chunks too."""
    n_bytes = 8 * math.prod(shape)
    what, advice = f"SHAP values of shape {shape}", "Explain fewer rows at a time."
    if gpu is None or gpu.name == "cpu":
        check_host_room(n_bytes, what, advice)
        return
    with gpu.activate():
        free = gpu.free_bytes()
    if 2 * n_bytes > free:
        raise MemoryError(
            f"{what} would take {n_bytes:,} bytes, and twice that to put together, but {gpu.name} "
            f"has {free:,} free. {advice}"
        )
