"""The "trees" of a model file."""

import math
from typing import Any

import numpy as np

from gpuforest._core.constants import MAX_ROWS, MAX_TERMS, MISSING_CODE
from gpuforest._io.files.fields import LARGEST, Fields, narrow, pack
from gpuforest._io.files.links import are_numbered_trees
from gpuforest._model.trees import Columns, Trees
from gpuforest._tables import Schema

MIXED = -1  # the class of a leaf that has shares
_FINITE, _AMOUNT = (-LARGEST, LARGEST), (0, LARGEST)


def write_trees(trees: Trees) -> dict[str, Any]:
    columns = trees.columns
    arrays = {
        "n_splits": np.diff(trees.split_starts),
        "root": trees.root,
        "children": trees.children,
        "feature": trees.feature,
        "threshold": trees.threshold,
        "threshold_rest": trees.threshold_rest,
        "missing_left": pack(trees.missing_left),
        "gain": trees.gain,
        "leaf_rows": trees.leaf_rows,
        "leaf_weight": trees.leaf_weight,
    }
    if trees.n_classes:
        arrays["leaf_class"] = np.maximum(trees.leaf_class, MIXED)
    if trees.class_counts:
        shares = trees.shares if trees.n_classes else trees.leaf_mean
        has_share = shares != 0
        arrays |= {"has_share": pack(has_share), "shares": shares[has_share]}
    else:
        arrays["leaf_mean"] = trees.leaf_mean
    if columns.level_ranks is not None:
        arrays["level_ranks"] = columns.level_ranks
    if columns.centres is not None and columns.factors is not None:
        arrays |= {"term_features": trees.term_features, "term_weights": trees.term_weights}
        arrays |= {"centres": columns.centres, "factors": columns.factors}
    narrowed = {name: narrow(array) for name, array in arrays.items()}
    return {"n_terms": trees.term_features.shape[1], **narrowed}


def read_trees(
    fields: Fields, schema: Schema, n_outputs: int, class_counts: tuple[int, ...]
) -> Trees:
    """Trees that no walk can leave or circle in, and that read only the schema's columns."""
    sizes = fields.array("n_splits", np.int64, (None,), (0, MAX_ROWS))
    fields.check("n_splits", len(sizes), "lists no tree")
    split_starts = np.cumulative_sum(sizes, include_initial=True)
    n_trees, n_splits = len(sizes), int(split_starts[-1])
    splits, leaves, features = (n_splits,), (n_splits + n_trees,), (0, schema.n_features - 1)

    root = fields.array("root", np.int32, (n_trees,))
    children = fields.array("children", np.int32, (n_splits, 2))
    fields.check("children", are_numbered_trees(split_starts, root, children), "do not form trees")

    terms = n_splits, fields.integer("n_terms", 0, MAX_TERMS)
    term_features, term_weights = np.empty((n_splits, 0), np.int32), np.empty((n_splits, 0), "f4")
    if terms[1]:
        term_features = fields.array("term_features", np.int32, terms, features)
        term_weights = fields.array("term_weights", np.float32, terms, (-1, 1))

    leaf_mean, leaf_class, shares = np.empty(0), np.empty(0, np.int32), np.empty((0, 0))
    share_starts = np.zeros_like(split_starts)
    if len(class_counts) == 1:
        leaf_starts = split_starts + np.arange(n_trees + 1)
        leaf_class, shares, share_starts = _read_classes(fields, leaf_starts, class_counts[0])
    elif class_counts:
        leaf_mean = _read_shares(fields, (*leaves, sum(class_counts)))
    else:
        shape = (*leaves, n_outputs) if n_outputs > 1 else leaves
        leaf_mean = fields.array("leaf_mean", np.float64, shape, _FINITE)
    return Trees(
        split_starts=split_starts,
        share_starts=share_starts,
        root=root,
        feature=fields.array("feature", np.int32, splits, features),
        threshold=fields.array("threshold", np.float64, splits, (-math.inf, math.inf)),
        threshold_rest=fields.array("threshold_rest", np.float32, splits, _FINITE),
        missing_left=fields.mask("missing_left", splits).view(np.uint8),
        children=children,
        gain=fields.array("gain", np.float64, splits, _FINITE),
        term_features=term_features,
        term_weights=term_weights,
        leaf_rows=fields.array("leaf_rows", np.int32, leaves, (0, MAX_ROWS)),
        leaf_weight=fields.array("leaf_weight", np.float64, leaves, _AMOUNT),
        leaf_mean=leaf_mean,
        leaf_class=leaf_class,
        shares=shares,
        columns=_read_columns(fields, schema, n_trees, is_oblique=terms[1] > 0),
        output_classes=class_counts if n_outputs > 1 else (),
    )


def _read_classes(
    fields: Fields, leaf_starts: np.ndarray, n_classes: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """`leaf_class`, `shares` and `share_starts`. Rows of shares are counted here, not read."""
    n_leaves = int(leaf_starts[-1])
    leaf_class = fields.array("leaf_class", np.int32, (n_leaves,), (MIXED, n_classes - 1))
    mixed = np.flatnonzero(leaf_class == MIXED)
    share_starts = np.searchsorted(mixed, leaf_starts).astype(np.int64)
    leaf_class[mixed] = ~(np.arange(len(mixed)) - share_starts[:-1].repeat(np.diff(share_starts)))
    return leaf_class, _read_shares(fields, (len(mixed), n_classes)), share_starts


def _read_shares(fields: Fields, shape: tuple[int, int]) -> np.ndarray:
    has_share = fields.mask("has_share", shape)
    values = fields.array("shares", np.float64, (int(np.count_nonzero(has_share)),), _AMOUNT)
    shares = np.zeros(has_share.shape)
    shares.ravel()[np.flatnonzero(has_share)] = values
    return shares


def _read_columns(fields: Fields, schema: Schema, n_trees: int, is_oblique: bool) -> Columns:
    ranks = centres = factors = None
    if (starts := schema.level_starts) is not None:
        ranks = fields.array("level_ranks", np.uint16, (n_trees, int(starts[-1])))
        n_levels = np.diff(starts)
        seen = is_oblique | (ranks != MISSING_CODE)
        in_range = ranks.max(axis=0, initial=0, where=seen) < n_levels.repeat(n_levels)
        fields.check("level_ranks", in_range.all(), "go past a column's levels")
    if is_oblique:
        centres = fields.array("centres", np.float64, (schema.n_features,), _FINITE)
        factors = fields.array("factors", np.float64, (schema.n_features,), _AMOUNT)
        if starts is not None:
            unchanged = ((centres == 0) & (factors == 1))[np.diff(starts) > 0]
            fields.check("centres", unchanged.all(), "or factors change level numbers")
    return Columns(starts, ranks, centres, factors)
