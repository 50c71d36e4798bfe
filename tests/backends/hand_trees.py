"""Trees built by hand or at random, and a slow, exact walk through them."""

import math
from dataclasses import dataclass, field
from fractions import Fraction

import numpy as np

from gpuforest._trees.nodes import Trees, join_trees


@dataclass
class Split:
    """A child is a Split or a leaf: a class (int), class shares (list) or a mean (float)."""

    feature: int
    threshold: float
    left: object = field(repr=False)
    right: object = field(repr=False)
    missing_left: bool = False
    rest: float = 0.0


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
        gain=np.zeros(len(splits)),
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


def goes_left(value, threshold, rest):
    return threshold == math.inf or Fraction(value) <= Fraction(threshold) + Fraction(float(rest))


def slow_predict(trees, X):
    """Every output, by name, from one row and one node at a time."""
    leaves = np.empty((len(X), len(trees)), np.int32)
    sums = np.zeros((len(X), trees.n_classes) if trees.n_classes else len(X))
    for tree, start in enumerate(trees.split_starts[:-1]):
        for i, row in enumerate(X.tolist()):
            link = trees.root[tree]
            while link >= 0:
                j = start + link
                value = row[trees.feature[j]]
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
                sums[i] += trees.shares[trees.share_starts[tree] + ~trees.leaf_class[leaf]]
    outputs = {"leaves": leaves, "values": sums / len(trees)}
    if trees.n_classes:
        outputs["classes"] = outputs["values"].argmax(axis=1).astype(np.int32)
    return outputs
