"""One forest out of several."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import reduce
from typing import TypeVar

import numpy as np

from gpuforest._ensemble.base import type_name
from gpuforest._ensemble.constraints import find_breach
from gpuforest._ensemble.fitted import Model
from gpuforest._ensemble.forest import BaseForest
from gpuforest._model.trees import Trees, join_trees
from gpuforest._oob.bags import BagRecord
from gpuforest._oob.held import HeldRows
from gpuforest._tables import Schema
from gpuforest._tables.scales import PLAIN
from gpuforest._tables.sources import column_label
from gpuforest._tables.targets import are_same_classes

_Forest = TypeVar("_Forest", bound=BaseForest)


def merge(forests: Iterable[_Forest]) -> _Forest:
    """A new forest with all the trees of `forests`, in order. Each tree has an equal say.

    Parameters
    ----------
    forests : iterable of fitted forests
        Of one class, with the same labels, columns, levels, `voting` and `feature_combinations`.
        All must keep the first one's `monotonic_cst`.
        They may have been fitted on different rows, and they stay as they are.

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
    _refuse_repeats(parts)

    trees = join_trees([part.trees_ for part in parts], np.concatenate)
    raw_integers = any(part._fitted.schema.raw_integers for part in parts)
    held = [part._fitted.held for part in parts if part._fitted.held]
    merged = first._copy(
        model=Model(trees, None, first._fitted.model.optional_device),
        schema=replace(first._fitted.schema, raw_integers=raw_integers),
        bags=reduce(BagRecord.followed_by, (part._bags for part in parts)),
        out_of_bag=None,
        held=reduce(HeldRows.followed_by, held) if held else None,
    )
    merged.n_estimators = len(trees)
    return merged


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
    classes, other_classes = first._fitted.classes, other._fitted.classes
    if not are_same_classes(classes, other_classes):
        return f"their classes are {classes} and {other_classes}"
    if first._hard_votes() != other._hard_votes():
        return "one has hard voting, and the other soft"
    schema = first._fitted.schema
    if difference := _compare_columns(schema, other._fitted.schema):
        return difference
    if difference := _compare_splits(first.trees_, other.trees_):
        return difference
    breach = find_breach(other.trees_, first.monotonic_cst, schema)
    return breach and f"the latter's trees {breach}"


def _compare_columns(first: Schema, other: Schema) -> str | None:
    if first.n_features != other.n_features:
        return f"they have {first.n_features} and {other.n_features} columns"
    if not first.has_headings(other.names, other.labels):
        return "their columns have different names, or are in another order"
    for position in sorted(first.encodings.keys() | other.encodings.keys()):
        if first.encodings.get(position, PLAIN) != other.encodings.get(position, PLAIN):
            return (
                f"they read column {column_label(first.names, position)} differently, since it had "
                "other levels, another type or another scale in their training rows"
            )
    return None


def _compare_splits(first: Trees, other: Trees) -> str | None:
    n_terms, other_terms = (max(trees.term_features.shape[1], 1) for trees in (first, other))
    if n_terms != other_terms:
        return f"their feature_combinations are {n_terms} and {other_terms}"
    scales = [np.array([trees.columns.centres, trees.columns.factors]) for trees in (first, other)]
    if not np.array_equal(scales[0], scales[1]):
        return "their oblique splits were standardised on different rows"
    return None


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
    return hash(tuple(array.tobytes() for array in arrays))
