"""One forest out of several."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any, TypeVar

import numpy as np

from gpuforest._ensemble.base import type_name
from gpuforest._ensemble.constraints import find_breach
from gpuforest._ensemble.fitted import Model
from gpuforest._ensemble.forest import BaseForest
from gpuforest._fit.bagging import Bagging
from gpuforest._model.renumbering import renumber_classes, renumber_levels, rescale_thresholds
from gpuforest._model.trees import Trees, join_trees
from gpuforest._oob.bags import BagRecord
from gpuforest._oob.held import HeldRows
from gpuforest._tables import Schema
from gpuforest._tables.union import place_classes, unit_factors, unite_classes, unite_schemas

_Forest = TypeVar("_Forest", bound=BaseForest)


def merge(forests: Iterable[_Forest]) -> _Forest:
    """A new forest with all the trees of `forests`, in order. Each tree has an equal say.

    It predicts the mean of the parts, weighted by their numbers of trees. A tree gives no share to
    a class that it never saw, and takes a level that it never saw for a missing value.

    Parameters
    ----------
    forests : iterable of fitted forests
        Of one class, with the same columns, outputs, `voting` and `feature_combinations`. All must
        keep the first one's `monotonic_cst`. They may have been fitted on different rows, with
        other levels and other classes, and they stay as they are.

    Returns
    -------
    forest
        It has the first one's parameters, apart from `n_estimators`, and no out-of-bag results.

    Raises
    ------
    ValueError
        If the forests are unlike, or a tree is repeated, as after two fits with one seed.
    """
    parts = _list_forests(forests)
    first = parts[0]
    for number, part in enumerate(parts[1:], 1):
        if difference := _find_difference(first, part):
            raise ValueError(f"Cannot merge forests 0 and {number}: {difference}.")
    try:
        parts = _with_all_classes(_with_one_schema(parts))
        for number, part in enumerate(parts[1:], 1):
            if breach := find_breach(part.trees_, first.monotonic_cst, part._fitted.schema):
                raise ValueError(f"the trees of forest {number} {breach}")
    except ValueError as error:
        raise ValueError(f"Cannot merge these forests: {str(error).rstrip('.')}.") from None
    _refuse_repeats(parts)

    trees, merged = join_trees([part.trees_ for part in parts], np.concatenate), parts[0]
    merged.n_estimators = len(trees)
    held = [part._fitted.held for part in parts if part._fitted.held]
    return merged._set_fitted(
        replace(
            merged._fitted,
            model=Model(trees, None, first._fitted.model.optional_device),
            bags=reduce(BagRecord.followed_by, (part._bags for part in parts)),
            out_of_bag=None,
            held=reduce(HeldRows.followed_by, held) if held else None,
        )
    )


def _list_forests(forests: Iterable[_Forest]) -> list[_Forest]:
    if hasattr(forests, "fit"):  # a forest would pass for a list of its trees
        raise TypeError("merge takes a list of forests, as in merge([first, second]).")
    parts = list(forests)
    if not parts:
        raise ValueError("merge needs at least one forest.")
    for part in parts:
        if not isinstance(part, BaseForest):
            kind = type_name(part)
            raise TypeError(f"merge takes gpuforest's random forests and extra-trees, not {kind}.")
    return [part._copy() for part in parts]  # or NotFittedError. Single trees become forests.


def _find_difference(first: BaseForest, other: BaseForest) -> str | None:
    if type(first) is not type(other):
        return f"their kinds are {type(first).__name__} and {type(other).__name__}"
    if first.n_outputs_ != other.n_outputs_:
        return f"they have {first.n_outputs_} and {other.n_outputs_} outputs"
    if first._hard_votes() != other._hard_votes():
        return "one has hard voting, and the other soft"
    schemas = first._fitted.schema, other._fitted.schema
    return _compare_columns(*schemas) or _compare_splits(first.trees_, other.trees_, *schemas)


def _compare_columns(first: Schema, other: Schema) -> str | None:
    if first.n_features != other.n_features:
        return f"they have {first.n_features} and {other.n_features} columns"
    if not first.has_headings(other.names, other.labels):
        return "their columns have different names, or are in another order"
    return None


def _compare_splits(first: Trees, other: Trees, schema: Schema, other_schema: Schema) -> str | None:
    n_terms, other_terms = (max(trees.term_features.shape[1], 1) for trees in (first, other))
    if n_terms != other_terms:
        return f"their feature_combinations are {n_terms} and {other_terms}"
    scales = [np.array([trees.columns.centres, trees.columns.factors]) for trees in (first, other)]
    # In a combination, a rank's value depends on the number of levels.
    has_other_levels = n_terms > 1 and schema.encodings != other_schema.encodings
    if has_other_levels or not np.array_equal(scales[0], scales[1]):
        return "their oblique splits were standardised on different rows. Use a warm start instead"
    return None


def _with_one_schema(parts: list[_Forest]) -> list[_Forest]:
    schema, sources = unite_schemas([part._fitted.schema for part in parts])
    united = []
    for part, own in zip(parts, sources, strict=True):
        trees = rescale_thresholds(part.trees_, unit_factors(part._fitted.schema, schema))
        trees = renumber_levels(trees, schema.level_starts, own)
        united.append(part._copy(model=Model(trees), schema=schema))
    return united


def _with_all_classes(parts: list[_Forest]) -> list[_Forest]:
    if parts[0]._fitted.classes is None:
        return parts
    is_single = parts[0].n_outputs_ == 1
    given: list[Any] = [[part.classes_] if is_single else part.classes_ for part in parts]
    united = list(map(unite_classes, zip(*given, strict=True)))
    counts, widened = list(map(len, united)), []
    for part, own in zip(parts, given, strict=True):
        places = list(map(place_classes, own, united))
        bags = part._bags
        baggings = {old: _widen_balance(old, places[0], counts[0]) for old in set(bags.baggings)}
        widened.append(
            part._copy(
                model=Model(renumber_classes(part.trees_, places, counts)),
                classes=united[0] if is_single else united,
                bags=replace(bags, baggings=tuple(map(baggings.__getitem__, bags.baggings))),
            )
        )
    return widened


def _widen_balance(bagging: Bagging, places: np.ndarray, n_classes: int) -> Bagging:
    """An under-sampler's record lists the classes. It still draws the same bags."""
    if (balance := bagging.balance) is None or len(places) == n_classes:
        return bagging
    (sizes, targets), rates = np.zeros((2, n_classes), np.int64), None
    sizes[places], targets[places] = balance.sizes, balance.targets
    if balance.rates is not None:
        rates = np.ones(n_classes)
        rates[places] = balance.rates
    labels = places.astype(np.uint16)[balance.labels]
    balance = replace(balance, sizes=sizes, targets=targets, labels=labels, rates=rates)
    return replace(bagging, balance=balance)


def _refuse_repeats(parts: Sequence[BaseForest]) -> None:
    """Trees of different keys may be equal by chance, and those of one key differ by their data."""
    _, index, counts = np.unique(
        np.concatenate([part._bags.keys for part in parts]),
        return_inverse=True,
        return_counts=True,
    )
    places = [(number, tree) for number, part in enumerate(parts) for tree in range(len(part))]
    seen: dict[tuple[int, int], tuple[int, int]] = {}
    for shared in np.flatnonzero(counts[index] > 1):
        number, tree = place = places[shared]
        earlier = seen.setdefault((index[shared], _hash_tree(parts[number].trees_, tree)), place)
        if earlier[0] != number:
            raise ValueError(
                f"Cannot merge repeated trees: tree {tree} of forest {number} is the same as tree "
                f"{earlier[1]} of forest {earlier[0]}. Give each forest its own random_state."
            )


def _hash_tree(trees: Trees, tree: int) -> int:
    start, stop = trees.split_starts[tree : tree + 2]
    splits, leaves = slice(start, stop), slice(start + tree, stop + tree + 1)
    arrays = [
        *(array[splits] for array in (trees.children, trees.feature, trees.threshold)),
        *(array[leaves] for array in (trees.leaf_weight, trees.leaf_mean, trees.leaf_class)),
        trees.shares[slice(*trees.share_starts[tree : tree + 2])],
    ]
    if trees.columns.level_ranks is not None:
        arrays.append(trees.columns.level_ranks[tree])
    return hash(tuple(array.tobytes() for array in arrays))
