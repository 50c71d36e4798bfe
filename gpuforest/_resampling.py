"""A forest's `sampler`, turned into what acts inside each bag. See docs/plans.md."""

from dataclasses import replace
from typing import Any

import numpy as np

from gpuforest._backends.constants import MAX_ROWS
from gpuforest._backends.protocol import Backend
from gpuforest._backends.sparse import SparseTable
from gpuforest._seeds import resolve_seed
from gpuforest._tables import Schema, move_to
from gpuforest._tables.choice import chosen_columns
from gpuforest._trees.balance import Balance, pool_sizes
from gpuforest._trees.nodes import Array
from gpuforest._trees.plans import Recipe
from gpuforest._trees.weights import normalize
from gpuforest.sampling import SMOTE, RandomOverSampler, RandomUnderSampler
from gpuforest.sampling._arrays import check_room
from gpuforest.sampling._base import BaseSampler
from gpuforest.sampling._output import PLAN_BYTES
from gpuforest.sampling._plan import Problem, label_list, new_rows, stream

_STREAM = 2**63  # no tree's number, so the sampler's draws are none of a bag's


class Resampler:
    """What a sampler asks of the kept rows, whose class numbers are `y`."""

    def __init__(
        self, sampler: Any, classes: np.ndarray, y: np.ndarray, schema: Schema, seed: int
    ) -> None:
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
        self._is_categorical = _categorical_columns(sampler, schema)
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

    def adapt(self, recipe: Recipe, balanced_weights: bool) -> Recipe:
        """Let a random sampler thin the bags. Balanced weights even out only what is left to."""
        balance, weights, bagging = self._balance, recipe.weights, recipe.bagging
        growth = np.maximum(balance.targets, 1) / np.maximum(balance.sizes, 1)
        if balanced_weights:
            before = 1.0 if weights.classes is None else weights.classes
            recipe = replace(recipe, weights=replace(weights, classes=normalize(before / growth)))
        if (balance.targets < balance.sizes).any():
            bagging = replace(bagging, balance=balance)
        elif isinstance(self._sampler, RandomOverSampler) and growth.max() > 1:
            # Copies alone act as weights. They, and no factor, make up the balance after thinning.
            bagging = replace(bagging.thinned(growth, balance.labels), survival=None)
        return replace(recipe, bagging=bagging)

    def add_pool(
        self, backend: Backend, table: Array, recipe: Recipe
    ) -> tuple[Array, np.ndarray, Recipe]:
        """The table, its classes and the recipe, with any new rows after the real ones."""
        balance, weights = self._balance, recipe.weights
        n_new = pool_sizes(np.maximum(balance.targets - balance.sizes, 0), recipe.bagging.rule)
        if not n_new.any():
            return table, balance.labels, recipe
        table, parents, new_labels = self._make_pool(backend, table, n_new)
        y = np.concatenate([balance.labels, new_labels])
        if (rows := weights.rows) is not None:
            rows = np.concatenate([rows, (rows[parents[0]] + rows[parents[1]]) / 2])
        weights = replace(weights, rows=rows, labels=y)
        pool = replace(balance, labels=y, parents=parents)
        return table, y, replace(recipe, weights=weights, pool=pool, codings=None)

    def _make_pool(
        self, backend: Backend, table: Array, n_new: np.ndarray
    ) -> tuple[Array, np.ndarray, np.ndarray]:
        """The longer table, and the parents and classes of its new rows."""
        balance, blends = self._balance, isinstance(self._sampler, SMOTE)
        if not isinstance(table, SparseTable):
            table = move_to(backend, table)
        elif blends:
            raise ValueError(
                f"{type(self._sampler).__name__} cannot blend the rows of a sparse X. "
                "Pass X.toarray(), or use RandomOverSampler or RandomUnderSampler."
            )
        _check_pool(backend, table, sum(n_new.tolist()))
        totals = dict(zip(self._labels, (balance.sizes + n_new).tolist(), strict=True))
        problem = Problem(
            backend, table, balance.labels, self._labels, self._is_categorical, scale=True
        )
        plan = self._sampler._plan(problem, totals, int(balance.seed))
        pairs = plan.parents(backend)
        if blends:
            table = backend.concatenate([table, *(new_rows(problem, b) for b in plan.broods)])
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


def _check_pool(backend: Backend, table: Array, n_new: int) -> None:
    what = f"{len(table) + n_new:,} rows of X and the sampler's pool (a low max_samples adds to it)"
    if len(table) + n_new > MAX_ROWS:
        raise ValueError(f"A forest takes at most {MAX_ROWS:,} rows, not the {what}.")
    cell_bytes = 0 if isinstance(table, SparseTable) else table.dtype.itemsize
    n_cells = (len(table) + 2 * n_new) * table.shape[1]
    check_room(backend, n_cells * cell_bytes + n_new * PLAN_BYTES, what)
