"""Trees built by hand or at random, and a slow, exact walk through them."""

import math
from dataclasses import dataclass, field, fields, replace
from fractions import Fraction

import numpy as np
from numpy.testing import assert_array_equal

from gpuforest._model.trees import Columns, Trees, join_trees


@dataclass
class Split:
    """A child is a Split or a leaf: a class (int), class shares (list) or a mean (float)."""

    feature: int
    threshold: float
    left: object = field(repr=False)
    right: object = field(repr=False)
    missing_left: bool = False
    rest: float = 0.0
    gain: float = 0.0


def in_order(root):
    """Leaves and splits from left to right. Trees may be too deep for recursion."""
    nodes, above, node = [], [], root
    while True:
        while isinstance(node, Split):
            above.append(node)
            node = node.left
        nodes.append(node)
        if not above:
            return nodes[::2], nodes[1::2]
        nodes.append(above.pop())
        node = nodes[-1].right


def build(roots, n_classes):
    return join_trees([_build_tree(root, n_classes) for root in roots], np.concatenate)


def _build_tree(root, n_classes):
    leaves, splits = in_order(root)
    numbers = {id(split): j for j, split in enumerate(splits)}
    children = [
        (numbers.get(id(split.left), ~j), numbers.get(id(split.right), ~(j + 1)))
        for j, split in enumerate(splits)
    ]
    shares, labels = [], []
    for leaf in leaves if n_classes else []:
        labels.append(~len(shares) if isinstance(leaf, list) else leaf)
        shares += [leaf] if isinstance(leaf, list) else []
    return Trees(
        split_starts=np.int64([0, len(splits)]),
        share_starts=np.int64([0, len(shares)]),
        root=np.int32([numbers.get(id(root), ~0)]),
        feature=np.int32([split.feature for split in splits]),
        threshold=np.float64([split.threshold for split in splits]),
        threshold_rest=np.float32([split.rest for split in splits]),
        missing_left=np.uint8([split.missing_left for split in splits]),
        children=np.int32(children).reshape(-1, 2),
        gain=np.float64([split.gain for split in splits]),
        term_features=np.zeros((len(splits), 0), np.int32),
        term_weights=np.zeros((len(splits), 0), np.float32),
        leaf_rows=np.ones(len(leaves), np.int32),
        leaf_weight=np.ones(len(leaves)),
        leaf_mean=np.float64([] if n_classes else leaves),
        leaf_class=np.int32(labels),
        shares=np.float64(shares).reshape(len(shares), n_classes),
    )


def random_trees(rng, n_trees, n_features, n_classes, depth=6):
    """Uneven trees, for rows like those of `random_rows`."""

    def grow(depth):
        if depth and rng.random() < 0.85:
            feature, threshold = int(rng.integers(n_features)), rng.integers(-8, 9) / 2
            return Split(feature, threshold, grow(depth - 1), grow(depth - 1), rng.random() < 0.5)
        if not n_classes:
            return rng.normal() * 10.0 ** rng.integers(-8, 8)
        if rng.random() < 0.5:
            return int(rng.integers(n_classes))
        return rng.dirichlet(np.ones(n_classes)).tolist()

    return build([grow(depth) for _ in range(n_trees)], n_classes)


def random_rows(rng, n_rows, n_features, dtype=np.float32):
    X = rng.integers(-5, 6, (n_rows, n_features)).astype(dtype)
    if X.dtype.kind == "f":
        X[rng.random(X.shape) < 0.1] = np.nan
    return X


def with_levels(rng, trees, n_levels):
    """Column j becomes categorical unless `n_levels[j]` is 0. Ranks may tie."""
    most = np.repeat(n_levels, n_levels)
    starts = np.cumulative_sum(n_levels, include_initial=True, dtype=np.int32)
    ranks = rng.integers(most, size=(len(trees), len(most)), dtype=np.uint16)
    return replace(trees, columns=replace(trees.columns, level_starts=starts, level_ranks=ranks))


def with_terms(trees, features, weights, centres, factors):
    """The splits become oblique."""
    features = np.int32(features)
    columns = replace(trees.columns, centres=np.float64(centres), factors=np.float64(factors))
    terms = {"term_features": features, "term_weights": np.float32(weights)}
    return replace(trees, feature=features[:, 0].copy(), **terms, columns=columns)


def with_random_terms(rng, trees, n_features, n_terms):
    starts = trees.columns.level_starts
    numeric = np.ones(n_features, bool) if starts is None else np.diff(starts) == 0
    centres = np.where(numeric, rng.normal(size=n_features), 0)
    factors = np.where(numeric, rng.uniform(0.2, 2, n_features), 1)
    shape = (len(trees.feature), n_terms)
    features, weights = rng.integers(n_features, size=shape), rng.uniform(-1, 1, shape)
    return with_terms(trees, features, weights, centres, factors)


def assert_same_trees(actual, expected):
    for kind, first, second in (
        (Trees, actual, expected),
        (Columns, actual.columns, expected.columns),
    ):
        for name in {each.name for each in fields(kind)} - {"columns"}:
            assert_array_equal(getattr(first, name), getattr(second, name), name, strict=True)


def goes_left(value, threshold, rest):
    return threshold == math.inf or Fraction(value) <= Fraction(threshold) + Fraction(float(rest))


def read_column(trees, tree, row, column):
    """A value, or the tree's rank of a level; and the column's number of levels."""
    starts = trees.columns.level_starts
    n_levels = 0 if starts is None else int(starts[column + 1] - starts[column])
    if not n_levels:
        return row[column], 0
    if not 0 <= row[column] < n_levels:
        return math.nan, n_levels
    return int(trees.columns.level_ranks[tree, starts[column] + int(row[column])]), n_levels


def compared_value(trees, tree, split, row):
    if not trees.term_features.shape[1]:
        return read_column(trees, tree, row, trees.feature[split])[0]
    f32, columns = np.float32, trees.columns
    v = f32(0)
    for j, column in enumerate(trees.term_features[split]):
        x, n_levels = read_column(trees, tree, row, column)
        if n_levels:
            z = f32(x + 0.5) * (f32(3.5) / f32(n_levels)) - f32(1.75)
        else:
            z = f32(
                np.clip((x - columns.centres[column]) * columns.factors[column], -(2**20), 2**20)
            )
        if j == 0 or not np.isnan(z):
            v = v + trees.term_weights[split, j] * z
    if np.isnan(v):
        return math.nan
    # The size plus 1/16 is cut to 12 significant bits, and stays below 4096.
    fraction, exponent = math.frexp(abs(v) + f32(1 / 16))
    cut = min(math.ldexp(math.floor(fraction * 2**12), exponent - 12), 4095)
    return math.copysign(cut - 1 / 16, v)


def slow_predict(trees, X, hard_votes=False):
    """Every output, by name, from one row and one node at a time."""
    leaves = np.empty((len(X), len(trees)), np.int32)
    sums = np.zeros((len(X), trees.n_classes) if trees.n_classes else len(X))
    for tree, start in enumerate(trees.split_starts[:-1]):
        for i, row in enumerate(X.tolist()):
            link = trees.root[tree]
            while link >= 0:
                j = start + link
                value = compared_value(trees, tree, j, row)
                if math.isnan(value):
                    left = trees.missing_left[j]
                else:
                    left = goes_left(value, trees.threshold[j], trees.threshold_rest[j])
                link = trees.children[j, 0 if left else 1]
            leaves[i, tree] = ~link
            leaf = start + tree + ~link
            if not trees.n_classes:
                sums[i] += trees.leaf_mean[leaf]
            elif trees.leaf_class[leaf] >= 0:
                sums[i, trees.leaf_class[leaf]] += 1
            else:
                shares = trees.shares[trees.share_starts[tree] + ~trees.leaf_class[leaf]]
                sums[i] += np.arange(len(shares)) == shares.argmax() if hard_votes else shares
    outputs = {"leaves": leaves, "values": sums / len(trees)}
    if trees.n_classes:
        outputs["classes"] = outputs["values"].argmax(axis=1).astype(np.int32)
    return outputs
