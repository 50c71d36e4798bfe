"""An ensemble as an ONNX graph: read the columns, add up the leaves, and name the results.

Two things do not fit the operator TreeEnsemble. Each tree orders levels in its own way, so the
graph gives each tree a column of ranks. And a leaf can add only one number, so a leaf that has
several gives its row in a table.
"""

from functools import partial, reduce
from itertools import count, pairwise
from typing import Any, NamedTuple

import numpy as np
from onnx import ModelProto, checker, helper

from gpuforest._core.constants import MISSING_CODE
from gpuforest._core.version import __version__
from gpuforest._ensemble.base import BaseEnsemble
from gpuforest._io.export.limits import input_limits
from gpuforest._io.export.onnx_graph import IR_VERSION, OPSETS, Graph, Ints, as_strings
from gpuforest._io.export.onnx_inputs import ROWS, Table, input_names, read_table
from gpuforest._model.leaves import leaf_table, pad_outputs, with_hard_votes
from gpuforest._model.traversal import tree_of_splits
from gpuforest._model.trees import Trees
from gpuforest._tables.columns import SECOND, TEXTS, Kind, read_array

MAX_BYTES = checker.MAXIMUM_PROTOBUF
GROUP_LEAVES = 2**15  # in one operator; ONNX Runtime takes all rows through it while it is cached
BLOCK_CELLS = 2**22  # of the ranks and leaf values that the graph holds at a time


class Votes(NamedTuple):
    """What each leaf adds in TreeEnsemble, and to which target."""

    targets: np.ndarray
    weights: np.ndarray
    # If there is a table, the targets are the trees and the weights are its rows. A pure leaf of
    # a single output has the row ~class, which counts from the end.
    table: np.ndarray | None = None
    lacks_pure_rows: bool = False  # they would outweigh the model; the table starts with zeros


def to_onnx(model: BaseEnsemble) -> ModelProto:
    trees, fitted = model.trees_, model._fitted
    trees = with_hard_votes(trees) if model._hard_votes() else trees
    votes = _votes(trees)
    _check_size(_count_bytes(trees, votes))
    limits = input_limits(trees, fitted.schema)

    outputs = ["label", "probabilities"] if trees.class_counts else ["prediction"]
    inputs = input_names(fitted.schema, outputs)
    taken = set(inputs)
    proto = ModelProto(
        ir_version=IR_VERSION, producer_name="gpuforest", producer_version=__version__
    )
    proto.graph.name = type(model).__name__
    graph = Graph(proto.graph, (name for i in count() if (name := f"_{i}") not in taken), set())

    table = read_table(graph, fitted.schema, inputs)
    _check_size(_count_bytes(trees, votes) + proto.ByteSize())
    means = graph.apply("Div", _sum_in_blocks(graph, table, trees, limits, votes), len(trees) * 1.0)
    if trees.class_counts:
        classes: Any = fitted.classes
        _name_classes(graph, means, classes if trees.n_outputs > 1 else [classes])
        _name_probabilities(graph, means, trees, model._softmax_factor())
    else:
        shape = [trees.width] * (trees.width > 1)
        graph.apply("Reshape", means, [-1, *shape], into="prediction")
        graph.output("prediction", np.float64, [ROWS, *shape])
    proto.opset_import.extend(helper.make_opsetid(d, OPSETS[d]) for d in sorted(graph.domains))
    return proto


def _votes(trees: Trees) -> Votes:
    n_leaves = trees.leaf_starts[-1]
    if trees.n_classes and not len(trees.shares):
        return Votes(trees.leaf_class, np.ones(n_leaves))
    if trees.width == 1:
        return Votes(np.zeros(n_leaves, np.int32), leaf_table(trees)[:, 0])
    owners = np.arange(len(trees), dtype=np.int32).repeat(np.diff(trees.leaf_starts))
    if not trees.n_classes:
        return Votes(owners, np.arange(n_leaves, dtype=np.float64), leaf_table(trees))
    is_mixed = trees.leaf_class < 0
    rows = np.where(is_mixed, is_mixed.cumsum(), ~trees.leaf_class).astype(np.float64)
    lacks_pure_rows = trees.width**2 > trees.shares.size + n_leaves
    pure = np.empty((0, trees.width)) if lacks_pure_rows else np.eye(trees.width)[::-1]
    table = np.vstack([np.zeros(trees.width), trees.shares, pure])
    return Votes(owners, rows, table, lacks_pure_rows)


def _count_bytes(trees: Trees, votes: Votes) -> int:
    """At least those of the trees in a file, where an integer takes a byte and one per 7 bits."""

    def listed(greatest: int) -> int:
        return 2 + max(int(greatest).bit_length() - 1, 0) // 7

    n_leaves, ranks = len(votes.weights) + len(trees), trees.columns.level_ranks
    n_in_group = min(n_leaves, 2 * GROUP_LEAVES + np.diff(trees.leaf_starts).max())
    n_inputs = trees.feature.max(initial=0) if ranks is None else 2**31
    per_split = 8 + 1 + 3 * listed(1) + 2 * listed(n_in_group) + listed(n_inputs)
    per_leaf = 8 + listed(votes.targets.max())
    tables = (0 if votes.table is None else votes.table.nbytes) + (
        0 if ranks is None else 4 * (ranks.size + len(trees))
    )
    return n_leaves * (per_split + per_leaf) + tables


def _check_size(n_bytes: int) -> None:
    if n_bytes > MAX_BYTES:
        raise ValueError(
            f"This model would take about {n_bytes:,} bytes in ONNX, whose limit is {MAX_BYTES:,}. "
            "Export fewer trees, as in model[:50], raise min_samples_leaf, or use to_treelite()."
        )


def _sum_in_blocks(
    graph: Graph, table: Table, trees: Trees, limits: np.ndarray, votes: Votes
) -> str:
    """The sums (n_rows, width). Where a row needs room for each tree, few rows go at a time."""
    starts = trees.columns.level_starts
    per_tree = 0 if starts is None else np.count_nonzero(np.diff(starts))
    per_tree += 0 if votes.table is None else trees.width
    if not per_tree:
        return _sum_leaves(graph, table, trees, limits, votes)

    # Blocks are equal in size, so the last one is filled up with the last row.
    most_rows = max(BLOCK_CELLS // (int(per_tree) * len(trees) + table.width), 1)
    n_rows = graph.apply("Shape", table.name, end=1)
    last = graph.apply("Sub", n_rows, 1)
    n_blocks = graph.apply("Add", graph.apply("Div", graph.apply("Max", last, 0), most_rows), 1)
    size = graph.apply("Div", graph.apply("Add", last, n_blocks), n_blocks)
    rows = graph.apply("Range", 0, graph.apply("Squeeze", graph.apply("Mul", n_blocks, size)), 1)
    shape = graph.apply("Concat", n_blocks, size, axis=0)
    blocks = graph.apply("Reshape", graph.apply("Min", rows, last), shape, allowzero=1)

    body, sums = graph.scan(blocks)
    block = body.apply("Gather", table.name, body.input(None, np.int64, ["block"]))
    block_sums = _sum_leaves(body, table._replace(name=block), trees, limits, votes)
    body.output(block_sums, np.float64, ["block", trees.width])
    return graph.apply("Slice", graph.apply("Flatten", sums, axis=2), [0], n_rows)


def _sum_leaves(graph: Graph, table: Table, trees: Trees, limits: np.ndarray, votes: Votes) -> str:
    features, columns = _add_ranks(graph, table, trees)
    firsts = np.flatnonzero(np.diff(trees.leaf_starts[:-1] // GROUP_LEAVES, prepend=-1)).tolist()
    groups = [
        _walk(graph, features, trees, range(*ends), columns, limits, votes)
        for ends in pairwise([*firsts, len(trees)])
    ]
    if votes.table is None:
        return reduce(partial(graph.apply, "Add"), groups)
    rows = graph.cast(graph.apply("Concat", *groups, axis=1), np.int64)
    if not votes.lacks_pure_rows:
        values = graph.apply("Gather", votes.table, rows)
    else:
        values = graph.apply("Gather", votes.table, graph.apply("Max", rows, 0))
        rows = graph.apply("Unsqueeze", rows, [2])
        classes = graph.apply("Max", graph.apply("Sub", -1, rows), 0)
        is_pure = graph.cast(graph.apply("Less", rows, 0), np.float64)
        values = graph.apply("ScatterElements", values, classes, is_pure, axis=2, reduction="add")
    # Unlike ReduceSum, this keeps to tree order, so that close classes compare as in `predict`.
    return graph.apply("Gather", graph.apply("CumSum", values, 1), -1, axis=1)


def _add_ranks(graph: Graph, table: Table, trees: Trees) -> tuple[str, np.ndarray]:
    """The table with each tree's rank of each level, and the column there of each split."""
    starts, ranks = trees.columns.level_starts, trees.columns.level_ranks
    if starts is None or ranks is None:
        return table.name, table.places[trees.feature]
    is_ranked = np.diff(starts) > 0
    by_level = np.full((ranks.shape[1] + 1, len(trees)), np.nan, np.float32)
    np.copyto(by_level[:-1], ranks.T, where=ranks.T != MISSING_CODE)  # a level new to the tree
    levels = graph.apply("Gather", table.name, table.places[is_ranked], axis=1)
    found = graph.apply("Gather", graph.cast(by_level, np.float64), graph.cast(levels, np.int64))
    features = graph.apply("Concat", table.name, graph.apply("Flatten", found), axis=1)

    firsts = np.where(is_ranked, table.width + (is_ranked.cumsum() - 1) * len(trees), table.places)
    return features, firsts[trees.feature] + is_ranked[trees.feature] * tree_of_splits(trees)


def _walk(
    graph: Graph,
    features: str,
    trees: Trees,
    group: range,
    columns: np.ndarray,
    limits: np.ndarray,
    votes: Votes,
) -> str:
    """One TreeEnsemble, which numbers splits and leaves through all trees of the group."""
    starts = trees.split_starts[group.start : group.stop + 1]
    splits = slice(starts[0], starts[-1])
    leaves = slice(splits.start + group.start, splits.stop + group.stop)
    starts, owners = starts - starts[0], np.arange(len(group)).repeat(np.diff(starts))
    targets, weights, n_targets = votes.targets[leaves], votes.weights[leaves], trees.width
    if votes.table is not None:
        targets, n_targets = targets - group.start, len(group)

    # A tree must have a split, and ONNX Runtime misreads one whose two sides are the same leaf.
    roots = starts[:-1] + trees.root[group]
    (bare,) = (np.diff(starts) == 0).nonzero()
    roots[bare] = len(owners) + np.arange(len(bare))
    lone_leaves, copies = starts[bare] + bare, len(weights) + np.arange(len(bare))

    def padded(values: np.ndarray, added: Any = 0) -> np.ndarray:
        return np.append(values, np.full(len(bare), added, values.dtype))

    def nodes(links: np.ndarray) -> np.ndarray:
        return starts[owners] + np.where(links < 0, owners + ~links, links)

    left, right = trees.children[splits].T
    return graph.apply(
        "TreeEnsemble",
        features,
        n_targets=n_targets,
        tree_roots=Ints(roots),
        nodes_featureids=Ints(padded(columns[splits])),
        nodes_modes=np.zeros(len(owners) + len(bare), np.uint8),  # "less than or equal"
        nodes_splits=padded(limits[splits]),
        nodes_missing_value_tracks_true=Ints(padded(trees.missing_left[splits])),
        nodes_truenodeids=Ints(padded(nodes(left), lone_leaves)),
        nodes_falsenodeids=Ints(padded(nodes(right), copies)),
        nodes_trueleafs=Ints(padded((left < 0).view(np.uint8), 1)),
        nodes_falseleafs=Ints(padded((right < 0).view(np.uint8), 1)),
        leaf_targetids=Ints(padded(targets, targets[lone_leaves])),
        leaf_weights=padded(weights, weights[lone_leaves]),
    )


def _name_classes(graph: Graph, means: str, classes: list[np.ndarray]) -> None:
    """The output `label`: each output's first most probable class."""
    starts = np.cumulative_sum(list(map(len, classes)), include_initial=True)
    labels = _as_tensor(np.concatenate(classes))
    if len(classes) == 1:
        best = graph.apply("ArgMax", means, axis=1, keepdims=0)
    else:
        shares = (graph.apply("Slice", means, [a], [b], [1]) for a, b in pairwise(starts))
        best = graph.apply("Concat", *(graph.apply("ArgMax", s, axis=1) for s in shares), axis=1)
        best = graph.apply("Add", best, starts[:-1])
    graph.apply("Gather", labels, best, into="label")
    graph.output("label", labels.dtype, [ROWS, *[len(classes)] * (len(classes) > 1)])


def _name_probabilities(graph: Graph, means: str, trees: Trees, factor: float | None) -> None:
    shape: list[Any] = [trees.width]
    if trees.n_outputs > 1:
        places = pad_outputs(np.arange(1, trees.width + 1)[None], trees.output_starts)[0]
        shape, after_zero = list(places.shape), graph.apply("Pad", means, [0, 1, 0, 0])
        graph.apply("Gather", after_zero, places.astype(np.int64), axis=1, into="probabilities")
    elif factor is None:
        graph.apply("Identity", means, into="probabilities")
    else:
        graph.apply("Softmax", graph.apply("Mul", means, factor), into="probabilities")
    graph.output("probabilities", np.float64, [ROWS, *shape])


def _as_tensor(labels: np.ndarray) -> np.ndarray:
    """Times become seconds, as in the inputs."""
    column = read_array(labels)
    values = column.values if column.index is None else column.values[column.index]
    if column.kind in TEXTS:
        return as_strings(list(map(str, values)), "y")
    if column.kind != Kind.NUMBERS:
        return np.array([ticks * column.tick / SECOND for ticks in values.tolist()])
    return values if values.dtype.kind != "O" and values.itemsize <= 8 else values.astype(float)
