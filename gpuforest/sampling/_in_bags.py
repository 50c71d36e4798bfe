"""A forest's `sampler`, turned into what acts inside each bag.

See docs/internals/specification.md.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from gpuforest._backends.protocol import Backend
from gpuforest._backends.sparse import SparseTable
from gpuforest._core.constants import MAX_ROWS
from gpuforest._core.seeds import resolve_seed
from gpuforest._fit.bagging import Bagging
from gpuforest._fit.balance import Balance, count_synthetic_rows
from gpuforest._fit.dataset import Dataset
from gpuforest._fit.steering import Steering
from gpuforest._fit.tree_inputs import FitSettings
from gpuforest._fit.weights import Weights, normalize
from gpuforest._model.trees import Array
from gpuforest._tables import Schema, move_to
from gpuforest._tables.sources import chosen_columns
from gpuforest.sampling import RandomOverSampler, RandomUnderSampler
from gpuforest.sampling._base import BaseSampler
from gpuforest.sampling._output import PLAN_BYTES, check_room
from gpuforest.sampling._plan import Problem, label_list, new_rows, stream

_STREAM = 2**63  # no tree's number, so the sampler's draws are none of a bag's


def resample_bags(
    sampler: Any,
    backend: Backend,
    data: Dataset,
    settings: FitSettings,
    seed: int,
    balanced_weights: bool,
) -> tuple[Dataset, FitSettings]:
    """The dataset with any synthetic rows, and the settings whose bags the sampler steers."""
    resampler = _Resampler(sampler, data, seed)
    bagging, carried = resampler.steer(settings.bagging, data.weights, balanced_weights)
    return resampler.add_rows(backend, data, replace(settings, bagging=bagging, weights=carried))


class _Resampler:
    """What a sampler asks of a dataset."""

    def __init__(self, sampler: Any, data: Dataset, seed: int) -> None:
        classes, y = np.asarray(data.classes), data.targets
        if not isinstance(sampler, BaseSampler):
            raise ValueError(
                "sampler must be None or a sampler from gpuforest.sampling, such as SMOTE(), but "
                f"it is {sampler!r} from {getattr(sampler, '__module__', 'Python')}."
            )
        sampler._check_parameters()
        if isinstance(sampler, RandomUnderSampler) and sampler.replacement:
            raise ValueError(
                "Inside a forest, bootstrap decides whether rows are drawn with replacement. "
                "Leave the sampler's replacement at False."
            )
        self._sampler, self._labels = sampler, label_list(classes)
        self._is_categorical = _categorical_columns(sampler, data.schema)
        sizes = np.bincount(y, minlength=len(classes))
        counts = {label: n for label, n in zip(self._labels, sizes.tolist(), strict=True) if n}
        given = classes[y] if callable(sampler.sampling_strategy) else None
        totals = counts | sampler._aimed_counts(counts, given)
        targets = np.array([totals.get(label, 0) for label in self._labels])
        if not targets.any():
            raise ValueError("The sampler's sampling_strategy leaves no row.")
        if sampler.random_state is not None:
            seed = resolve_seed(sampler.random_state)
        self._balance = Balance(sizes, targets, stream(seed, _STREAM), y)
        self._n_synthetic = np.zeros_like(sizes)

    def steer(
        self, plain: Bagging, weights: Weights, balanced_weights: bool
    ) -> tuple[Bagging, np.ndarray | None]:
        """The bags, and the weights that their draws carry. The sampler multiplies the weights."""
        balance = self._balance
        sizes, targets, labels = balance.sizes, balance.targets, balance.labels
        self._n_synthetic = count_synthetic_rows(np.maximum(targets - sizes, 0), plain.rule)
        growth = np.maximum(targets, 1) / np.maximum(sizes, 1)
        if balanced_weights:  # they even out only what the sampler leaves uneven
            before = 1.0 if weights.classes is None else weights.classes
            weights = replace(weights, classes=normalize(before / growth))
        steering = Steering.of(plain, weights.combined(), labels)
        rates = steering.class_rates(labels, len(sizes))
        self._balance = replace(balance, rates=rates)
        if (targets < sizes).any():
            return replace(steering.bagging(), balance=self._balance), steering.carried()
        if not (isinstance(self._sampler, RandomOverSampler) and plain.rule and growth.max() > 1):
            return steering.bagging(), steering.carried()
        # Copies act as weights, so they steer too. Their own draws make up for what that does to a
        # class as a whole, so a draw carries only the differences between the class's rows.
        given = 1.0 if steering.weights is None else steering.weights
        copies = Steering.of(plain, normalize(given * growth[labels]), labels)
        carried = None
        if steering.weights is not None:
            factors = (copies.class_rates(labels, len(sizes)) / rates / growth)[labels]
            carried = normalize(factors if (rest := copies.carried()) is None else rest * factors)
        return copies.bagging(), carried

    def add_rows(
        self, backend: Backend, data: Dataset, settings: FitSettings
    ) -> tuple[Dataset, FitSettings]:
        """With any synthetic rows after the real ones."""
        if not self._n_synthetic.any():
            return data, settings
        table, parents, new_labels = self._make_rows(backend, data.table, self._n_synthetic)
        y, weights = np.concatenate([data.targets, new_labels]), settings.weights
        if weights is not None:
            # A parent of another class would bring that class's weight.
            own = np.where(y[parents] == new_labels, parents, parents[0])
            weights = np.concatenate([weights, (weights[own[0]] + weights[own[1]]) / 2])
        synthetic = replace(self._balance, labels=y, parents=parents)
        longer = replace(data, table=table, targets=y, codes=None)
        return longer, replace(settings, weights=weights, synthetic=synthetic)

    def _make_rows(
        self, backend: Backend, table: Array, n_new: np.ndarray
    ) -> tuple[Array, np.ndarray, np.ndarray]:
        """The longer table, and the parents and classes of its new rows."""
        balance, interpolates = self._balance, self._sampler._reads_values
        if not isinstance(table, SparseTable):
            table = move_to(backend, table)
        elif interpolates:
            raise ValueError(
                f"{type(self._sampler).__name__} cannot interpolate or smooth the rows of a sparse "
                "X. Pass X.toarray(), or use a sampler that only copies or drops rows."
            )
        _check_size(backend, table, sum(n_new.tolist()))
        totals = dict(zip(self._labels, (balance.sizes + n_new).tolist(), strict=True))
        problem = Problem(
            backend, table, balance.labels, self._labels, self._is_categorical, scale=True
        )
        plan = self._sampler._plan(problem, totals, int(balance.seed))
        pairs = plan.parents(backend)
        if interpolates:
            table = backend.concatenate(
                [table, *(new_rows(problem, b) for b in plan.synthetic_rows)]
            )
        elif isinstance(table, SparseTable):
            table = SparseTable(table.matrix.tocsr()[np.r_[: len(table), pairs.firsts]])
        else:
            table = backend.concatenate([table, problem.take(pairs.firsts)])
        return table, np.array([pairs.firsts, pairs.seconds], np.int32), plan.new_codes()


def _categorical_columns(sampler: BaseSampler, schema: Schema) -> np.ndarray | None:
    """The forest's, as a mask. The sampler may repeat them, but not differ."""
    starts = schema.level_starts
    mask = None if starts is None else np.diff(starts) > 0
    own = vars(sampler).get("categorical_features", "from_dtype")
    chosen = chosen_columns(own, schema.names, schema.n_features)
    if chosen is not None and chosen != set([] if mask is None else np.flatnonzero(mask)):
        raise ValueError(
            "The sampler's categorical_features are not the forest's. Inside a forest a sampler "
            "reads columns as the forest does, so set categorical_features on the forest alone."
        )
    return mask


def _check_size(backend: Backend, table: Array, n_new: int) -> None:
    what = f"{len(table) + n_new:,} real and synthetic rows (a low max_samples adds to them)"
    if len(table) + n_new > MAX_ROWS:
        raise ValueError(f"A forest takes at most {MAX_ROWS:,} rows, not the {what}.")
    cell_bytes = 0 if isinstance(table, SparseTable) else table.dtype.itemsize
    n_cells = (len(table) + 2 * n_new) * table.shape[1]
    check_room(backend, n_cells * cell_bytes + n_new * PLAN_BYTES, what)
