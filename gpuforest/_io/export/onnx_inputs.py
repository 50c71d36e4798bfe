"""The part of an ONNX graph that reads the table's own columns."""

from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from gpuforest._io.export.onnx_graph import Graph, as_strings
from gpuforest._tables import Schema
from gpuforest._tables.categories import Levels
from gpuforest._tables.columns import TEXTS, Kind
from gpuforest._tables.export_keys import HASH_FACTORS, export_keys, hash_keys
from gpuforest._tables.sources import column_label

ROWS = "n"  # the name of the first axis


class Table(NamedTuple):
    """A float64 value in a graph.

    A categorical column holds places in a tree's `level_ranks`, and the one after the last where
    it is missing. Numbers and times are as they came.
    """

    name: str
    width: int
    places: np.ndarray  # of the fitted columns among its own


def input_names(schema: Schema, outputs: list[str]) -> list[str]:
    """Those of the columns, unless ONNX forbids one: it then ends in an underscore."""
    if _is_one_input(schema):
        return ["X"]
    given = schema.labels if schema.names is None else schema.names.tolist()
    names = [str(name) for name in given or (f"x{j}" for j in range(schema.n_features))]
    taken, seen = {*names, *outputs}, {"", *outputs}
    for position, name in enumerate(names):
        if name in seen:
            while name in taken:
                name += "_"
            taken.add(name)
        seen.add(name)
        names[position] = name
    return as_strings(names, "a column's name").tolist()


def read_table(graph: Graph, schema: Schema, names: list[str]) -> Table:
    """Declare the inputs, and join them."""
    levels = {
        position: found
        for position, found in schema.encodings.items()
        if isinstance(found, Levels) and found.kind != Kind.NOTHING
    }
    starts, places = schema.level_starts, np.arange(schema.n_features)

    def number_levels(position: int, column: str) -> str:
        is_ranked = starts is not None and starts[position + 1] > starts[position]
        first, missing = (starts[position], starts[-1]) if is_ranked else (0, np.nan)  # type: ignore[index]
        owner = f"column {column_label(schema.names, position)}"
        return _number_levels(graph, column, levels[position], first, missing, owner)

    if _is_one_input(schema):
        parts = [graph.input(names[0], np.float64, [ROWS, schema.n_features])]
        parts += [number_levels(j, graph.apply("Gather", parts[0], [j], axis=1)) for j in levels]
        places[list(levels)] = schema.n_features + np.arange(len(levels))
    else:
        parts = []
        for j, name in enumerate(names):
            is_text = j in levels and levels[j].kind in TEXTS
            graph.input(name, object if is_text else np.float64, [ROWS, 1])
            parts.append(number_levels(j, name) if j in levels else name)
    joined = graph.apply("Concat", *parts, axis=1) if len(parts) > 1 else parts[0]
    return Table(joined, int(places.max()) + 1, places)


def _is_one_input(schema: Schema) -> bool:
    return all(found.kind in (Kind.NUMBERS, Kind.NOTHING) for found in schema.encodings.values())


def _number_levels(
    graph: Graph, column: str, levels: Levels, first: float, missing: float, owner: str
) -> str:
    """`first` plus each row's level number. With rare levels, all are matched by their hashes."""
    if levels.order and levels.n_dropped:
        raise ValueError(
            f"The model does not hold the ordered levels of {owner}, since nearly all are rare. "
            "Fit on its codes to export it."
        )
    if not levels.rare.keys() <= levels.hashes.keys():
        raise ValueError(f"The model lacks the hashes of the rare levels of {owner}. Fit it again.")
    keys = export_keys(levels.kind, levels.numbers)
    listed = as_strings(keys, owner) if levels.kind in TEXTS else np.array(keys, np.float64)
    if levels.rare:
        listed = np.array([*hash_keys(keys), *map(levels.hashes.get, levels.rare)], np.int64)
        hashes = (graph.apply("MurmurHash3", column, seed=s, positive=0) for s in HASH_FACTORS)
        terms = [
            graph.apply("Mul", graph.cast(part, np.int64), factor)
            for part, factor in zip(hashes, HASH_FACTORS.values(), strict=True)
        ]
        column = reduce(partial(graph.apply, "Add"), terms)
    if len(set(listed.tolist())) < len(listed):
        raise ValueError(
            f"Some levels of {owner} are equal as "
            f"{'text' if levels.kind in TEXTS else 'float64'}, which is what the graph reads. "
            "Give each a text of its own, and fit again."
        )
    numbers = np.array([*levels.numbers.values(), *levels.rare.values()], np.float64) + first
    if not len(listed):  # an identifier; the operator needs a key
        listed = np.array([""], object) if levels.kind in TEXTS else np.zeros(1)
        numbers = np.array([missing], np.float64)
    default = np.array([missing], np.float64)
    return graph.apply(
        "LabelEncoder", column, keys_tensor=listed, values_tensor=numbers, default_tensor=default
    )
