"""Fit a forest on more rows than one process holds: each tree grows on one shard of them.

It takes two graphs. The first takes a census of the partitions, which settles the schema and the
classes. The second reads the partitions again, deals their rows, and grows and scores the trees.
Every task is a pure function of its inputs, so Dask repeats what a dead worker took with it.
"""

import threading
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from copy import deepcopy
from dataclasses import dataclass, replace
from itertools import chain
from operator import getitem
from typing import Any, NamedTuple

import numpy as np
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import DataNode, List, Task, TaskRef
from distributed import Client, as_completed
from sklearn.base import clone, is_classifier

from gpuforest._backends import get_backend
from gpuforest._backends.protocol import Backend
from gpuforest._backends.sparse import SparseTable
from gpuforest._core.random import mix64
from gpuforest._ensemble.base import show_progress
from gpuforest._ensemble.fitted import Fitted, Model
from gpuforest._ensemble.forest import BaseForest
from gpuforest._ensemble.parameters import check_parameters
from gpuforest._fit.bagging import Bagging
from gpuforest._fit.checksum import sample_rows
from gpuforest._fit.dataset import MOST_SAMPLED_ROWS, Dataset, standardize_table
from gpuforest._fit.weights import read_weights
from gpuforest._model.trees import _NODE_ARRAYS, Columns, Trees, join_trees, take_trees
from gpuforest._oob.bags import UNKNOWN_DATA, BagRecord
from gpuforest._tables import Schema, dense_chunks, name_infinite_column
from gpuforest._tables.schema import mark_levels
from gpuforest._tables.sources import Source, column_warnings
from gpuforest._tables.targets import _check_spelling, _text_labels
from gpuforest._tables.union import among_classes
from gpuforest.distributed._dealing import Census, Dealer, Rows, join_rows
from gpuforest.distributed._memory import (
    refuse_large_forest,
    refuse_large_shards,
    return_freed_memory,
    watching_memory,
)
from gpuforest.distributed._scoring import Scorer, ShardScores

FAN_IN = 8  # censuses that one task adds up
FETCH_BYTES = 2**21  # of trees, are fetched at a time
ADVICE = (
    "Use more shards, smaller partitions, or workers with more memory for each thread. With "
    "oob_score, each also needs room for the forest."
)

_GPU = threading.Lock()  # a batch of trees fills it


class _Grown(NamedTuple):
    """What the caller must know of a shard's trees before it fetches them."""

    lengths: dict[str, int]  # of the node arrays
    n_trees: int
    n_bytes: int
    device: str


def fit_on_shards(
    client: Client, forest: BaseForest, partitions: list[Any], n_shards: int
) -> Fitted:
    """`partitions` are delayed."""
    seed, numbers = forest._number_trees()
    census, dealer = _settle(client, forest, partitions, n_shards, seed)
    n_rows = sum(census.n_given)
    # To draw the bags again, the caller would have to keep something of every row.
    bags = BagRecord.of_fit(seed, numbers, Bagging(n_rows), UNKNOWN_DATA, None)
    grower, n_candidates = _make_grower(forest, census, dealer, bags.keys)
    graph, scorer = _Graph(client, partitions), None
    if forest.oob_score:
        has_metric = callable(forest.oob_score)
        scorer = Scorer.of(census, dealer.has_classes, forest._hard_votes(), has_metric)
    keys = _add_tasks(graph, census, dealer, grower, scorer)

    with graph.run(*keys) as (summaries, singles, scores):
        with show_progress(len(numbers), forest.verbose) as advance:
            for summary in as_completed(summaries, loop=client.loop):
                advance((shard := summary.result()).n_trees)
                if scorer is not None:
                    refuse_large_forest(client, shard.n_bytes * len(numbers) // shard.n_trees)
        grown: list[_Grown] = client.gather(summaries)
        trees, out_of_bag = _fetch_trees(client, singles, grown), None
        if scorer is not None:
            metric = forest.oob_score if callable(forest.oob_score) else None
            out_of_bag = scorer.report(_fetch(client, scores), n_rows, metric, dealer.classes)

    if forest._is_warm:
        trees = join_trees([forest.trees_, trees], np.concatenate)
        bags = forest._bags.followed_by(bags)
    model, schema = Model(trees, None, forest.device), grower.data.schema
    return Fitted(model, schema, dealer.classes, grown[0].device, bags, n_candidates, out_of_bag)


def check_sharded_fit(forest: BaseForest, n_shards: int) -> None:
    """Refuse what needs no look at the rows."""
    check_parameters(vars(forest), forest._criteria)
    if (n_new := forest.n_estimators - (len(forest) if forest._is_warm else 0)) < n_shards:
        raise ValueError(
            f"n_shards={n_shards} needs a tree for each shard, but n_estimators="
            f"{forest.n_estimators} asks for {max(n_new, 0)} new ones."
        )
    if forest._is_warm and forest.oob_score:
        raise ValueError(
            "A warm start on shards has no out-of-bag results, since it cannot tell which rows the "
            "fitted trees drew. Set oob_score=False."
        )
    if hasattr(forest, "predict_interval"):
        raise ValueError("A quantile forest keeps all its training rows, so it needs n_shards=1.")


class _Graph:
    """Tasks on top of the partitions'. A delayed object for each would cost far more."""

    def __init__(self, client: Client, partitions: list[Any]) -> None:
        self._client, self._partitions = client, partitions
        self._tasks: dict[Any, Any] = {}
        self._token = uuid.uuid4().hex
        self.partitions = [TaskRef(partition.key) for partition in partitions]

    def add(self, name: str, function: Callable[..., Any], *arguments: Any) -> Any:
        """Arguments that are lists hold references to other tasks."""
        key = (f"{name}-{self._token}", len(self._tasks))
        given = (List(*value) if isinstance(value, list) else value for value in arguments)
        self._tasks[key] = Task(key, function, *given)
        return TaskRef(key)

    def share(self, name: str, value: object) -> Any:
        """So that the graph holds one copy, and a worker fetches it once."""
        key = f"{name}-{self._token}"
        self._tasks[key] = DataNode(key, value)
        return TaskRef(key)

    @contextmanager
    def run(self, *wanted: list[Any]) -> Iterator[list[list[Any]]]:
        """Futures for these references."""
        graph = HighLevelGraph.from_collections(self._token, self._tasks, self._partitions)
        keys = [[reference.key for reference in references] for references in wanted]
        futures = self._client.get(graph, keys, sync=False)
        try:
            with watching_memory(self._client, list(chain.from_iterable(futures)), ADVICE):
                yield futures
        finally:  # `Client.cancel` fails on a task whose dependents have no futures
            for future in chain.from_iterable(futures):
                future.release()


def _settle(
    client: Client, forest: BaseForest, partitions: list[Any], n_shards: int, seed: int
) -> tuple[Census, Dealer]:
    """The first graph, and a dealer that knows the schema and the classes."""
    fitted = forest._fitted if forest._is_warm else None
    key = ~mix64(np.array([seed], np.uint64))[0]  # another stream than the trees' keys
    dealer = Dealer(n_shards, key, is_classifier(forest), forest.categorical_features)
    graph = _Graph(client, partitions)
    shared = graph.share("dealer", replace(dealer, schema=fitted.schema if fitted else None))
    parts = [graph.add("count", Dealer.count, shared, part) for part in graph.partitions]
    while len(parts) > 1:
        starts = range(0, len(parts), FAN_IN)
        parts = [graph.add("add", Dealer.add, shared, parts[i : i + FAN_IN]) for i in starts]
    with graph.run([graph.add("learn", _learn_schema, *parts)]) as ((future,),):
        census, schema, notes = future.result()

    _check_sizes(client, census, n_shards)
    schema = fitted.schema if fitted else schema
    with column_warnings(schema.names) as warn:
        for position, note in notes:
            warn(position)(note)
    classes = None
    if dealer.has_classes:
        for labels in census.outputs:
            _check_spelling(_text_labels(labels))
        classes = census.outputs if len(census.outputs) > 1 else census.outputs[0]
        if fitted:
            any_row = np.zeros((1, len(census.outputs)), np.uint16)
            classes, _ = among_classes(classes, any_row, fitted.classes)
    dealer = replace(dealer, schema=schema, classes=classes, first_groups=census.groups)
    return census, replace(dealer, keeps_places=bool(forest.oob_score), warns=bool(fitted))


def _learn_schema(census: Census) -> tuple[Census, Schema | None, list[tuple[int, str]]]:
    schema, notes = census.survey.learn() if census.survey else (None, [])
    return replace(census, survey=None), schema, notes


def _check_sizes(client: Client, census: Census, n_shards: int) -> None:
    if not any(census.n_given):
        raise ValueError("X is empty: none of its partitions has a row.")
    if not any(census.n_kept):
        raise ValueError("Every sample_weight is zero. At least one weight must be above zero.")
    n_units, units = len(census.groups) or sum(census.n_kept), "rows"
    if n_units < n_shards:
        units = "groups" if len(census.groups) else units
        raise ValueError(f"n_shards={n_shards} is more than the {n_units} {units} to deal.")
    refuse_large_shards(client, census.n_bytes, sum(census.n_kept), n_shards)


@dataclass(frozen=True, eq=False)
class _Grower:
    """What workers do with shards. Tree t grows on shard t % n_shards, so any slice spans them."""

    forest: BaseForest  # unfitted
    data: Dataset  # without rows
    keys: np.ndarray  # the first n_shards are the shards' seeds
    n_shards: int

    def join(self, pieces: list[Rows]) -> Rows:
        """A shard, without the classes of weight zero."""
        keep = self._weigh(rows := join_rows(pieces)).keep
        return rows if keep is None else rows.take(np.flatnonzero(keep))

    def standardize(self, rows: Rows, ends: list[np.ndarray]) -> Columns:
        """For oblique splits: by a sample of one shard, and the ends of all."""
        least, greatest = _find_ends([np.vstack(ends)])
        sample = np.vstack([least, sample_rows(rows.readable(), MOST_SAMPLED_ROWS), greatest])
        with name_infinite_column(self.data.schema.names):
            return standardize_table(get_backend("cpu"), sample, self.data.columns)[1]

    def grow(self, shard: int, rows: Rows, columns: Columns | None) -> tuple[Any, ...]:
        """The trees, their bags and a `_Grown`."""
        data = replace(
            self.data,
            table=rows.readable(),
            columns=columns or self.data.columns,
            targets=rows.targets,
            weights=self._weigh(rows),
            given={"groups": rows.groups},
            held_levels=_mark_levels(rows.readable(), self.data.schema),
        )
        n_trees = int(self._own_trees(shard).sum())
        forest = clone(self.forest).set_params(
            n_estimators=n_trees, random_state=int(self.keys[shard])
        )
        with self._open_device():
            trees = forest._fit_dataset(data, forest.device).trees_
        lengths = {name: len(getattr(trees, name)) for name in _NODE_ARRAYS}
        singles = [take_trees(trees, [tree]) for tree in range(n_trees)]
        return singles, forest._bags, _Grown(lengths, n_trees, trees.nbytes, forest.device_)

    def score(
        self, shard: int, rows: Rows, bags: BagRecord, model: Model, scorer: Scorer
    ) -> ShardScores:
        with self._open_device() as backend:
            return scorer.score(backend, model, rows, bags, self._own_trees(shard))

    def _own_trees(self, shard: int) -> np.ndarray:
        return np.arange(len(self.keys)) % self.n_shards == shard

    def _weigh(self, rows: Rows) -> Any:
        class_weight = vars(self.forest).get("class_weight")
        return read_weights(rows.weights, class_weight, rows.targets, self.data.classes)

    @contextmanager
    def _open_device(self) -> Iterator[Backend]:
        backend = get_backend(self.forest.device, self.forest.n_jobs)
        try:
            with nullcontext() if backend.name == "cpu" else _GPU:
                yield backend
        finally:
            return_freed_memory()


def _make_grower(
    forest: BaseForest, census: Census, dealer: Dealer, keys: np.ndarray
) -> tuple[_Grower, int]:
    """With the candidates per node. Parameters are checked here, before any row is dealt."""
    schema, n_outputs = dealer.schema, len(census.outputs)
    assert schema is not None
    columns = forest.trees_.columns if forest._is_warm else Columns(schema.level_starts)
    targets = np.zeros((1, n_outputs), np.uint16)
    if not dealer.has_classes:
        targets = np.array([ends[[0, -1]] for ends in census.outputs]).T
    targets = targets if n_outputs > 1 else targets[:, 0]
    data = Dataset(None, schema, columns, targets, dealer.classes, given={"groups": None})
    template = clone(forest).set_params(warm_start=False, oob_score=False, verbose=0)

    shape = (-(-sum(census.n_kept) // dealer.n_shards), schema.n_features)
    like_shard = replace(data, table=np.broadcast_to(0.0, shape))
    growth = clone(template).set_params(max_samples=None)._resolve_settings(like_shard).growth
    if forest._is_warm:
        forest._check_warm_start(data, growth)
    template.feature_combinations = growth.n_terms
    return _Grower(template, data, keys, dealer.n_shards), growth.n_candidates


def _add_tasks(
    graph: _Graph, census: Census, dealer: Dealer, grower: _Grower, scorer: Scorer | None
) -> tuple[list[Any], list[Any], list[Any]]:
    """The second graph. It gives each shard's `_Grown`, each tree, and any `ShardScores`."""
    dealing, growing = graph.share("dealer", dealer), graph.share("grower", grower)
    n_shards = dealer.n_shards
    firsts = np.cumsum([[0, *census.n_given], [0, *census.n_kept]], axis=1).T.tolist()
    hands = [
        graph.add("deal", Dealer.deal, dealing, part, census.n_given[place], *firsts[place])
        for place, part in enumerate(graph.partitions)
        if census.n_kept[place]
    ]
    shards = []
    for shard in range(n_shards):
        pieces = [graph.add("piece", getitem, hand, shard) for hand in hands]
        shards.append(graph.add("shard", _Grower.join, growing, pieces))
    columns = None
    if grower.forest.feature_combinations > 1 and grower.data.columns.centres is None:
        ends = [graph.add("ends", _find_shard_ends, rows) for rows in shards]
        columns = graph.add("standardize", _Grower.standardize, growing, shards[0], ends)

    grown = [graph.add("grow", _Grower.grow, growing, *both, columns) for both in enumerate(shards)]
    summaries = [graph.add("summary", getitem, results, 2) for results in grown]
    trees = [
        graph.add("tree", _pick_tree, grown[tree % n_shards], tree // n_shards)
        for tree in range(len(grower.keys))
    ]
    if scorer is None:
        return summaries, trees, []
    model, scores = graph.add("forest", _join_model, trees), []
    for shard, rows in enumerate(shards):
        bags = graph.add("bags", getitem, grown[shard], 1)
        scores.append(graph.add("score", _Grower.score, growing, shard, rows, bags, model, scorer))
    return summaries, trees, scores


def _pick_tree(grown: tuple[Any, ...], tree: int) -> Trees:
    return grown[0][tree]


def _join_model(trees: list[Trees]) -> Model:
    return Model(join_trees(trees, np.concatenate))


def _find_shard_ends(rows: Rows) -> np.ndarray:
    return _find_ends(dense_chunks(rows.readable()))


def _find_ends(chunks: Any) -> np.ndarray:
    """Each column's least and greatest value, or NaN."""
    ends = np.array([[np.fmin.reduce(rows), np.fmax.reduce(rows)] for rows in chunks], np.float64)
    return np.array([np.fmin.reduce(ends[:, 0]), np.fmax.reduce(ends[:, 1])])


def _mark_levels(table: Any, schema: Schema) -> np.ndarray | None:
    """`Dataset.held_levels`."""
    if (starts := schema.level_starts) is None:
        return None
    block = table.by_columns() if isinstance(table, SparseTable) else table
    source, sizes = Source(table.shape, block=block), np.diff(starts)
    masks = [mark_levels(source.column(j).values, sizes[j]) for j in np.flatnonzero(sizes).tolist()]
    return None if all(map(np.all, masks)) else np.concatenate(masks)


def _fetch(client: Client, futures: list[Any], n_at_once: int = 1) -> Iterator[Any]:
    for first in range(0, len(futures), n_at_once):
        yield from client.gather(futures[first : first + n_at_once])


def _fetch_trees(client: Client, futures: list[Any], grown: list[_Grown]) -> Trees:
    """As `join_trees`, but into arrays of the final size, so that no tree is held twice."""
    n_at_once = max(FETCH_BYTES * len(futures) // sum(shard.n_bytes for shard in grown), 1)
    arrays: dict[str, Any] = {}
    filled, outlines = dict.fromkeys(_NODE_ARRAYS, 0), []
    for tree in _fetch(client, futures, n_at_once):
        for name, start in filled.items():
            values = getattr(tree, name)
            if name not in arrays:
                length = sum(shard.lengths[name] for shard in grown)
                arrays[name] = np.empty((length, *values.shape[1:]), values.dtype)
            filled[name] += len(values)
            arrays[name][start : filled[name]] = values
        outlines.append(deepcopy(tree.moved(lambda values: values[:0])))  # frees Dask's buffer
    return replace(join_trees(outlines, np.concatenate), **arrays)
