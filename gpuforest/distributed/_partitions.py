"""Cut the arguments of a fit into the partitions of X, without gathering them."""

from itertools import pairwise
from numbers import Real
from typing import Any, NamedTuple

import dask
import dask.array
import numpy as np

from gpuforest.distributed._gathering import (
    gather_rows,
    is_dask_frame,
    may_be_sorted,
    pair_by_index,
    unpaired_error,
)


class Partition(NamedTuple):
    X: Any
    y: Any
    sample_weight: Any
    groups: Any

    @property
    def n_rows(self) -> int:
        return count_rows(self.X)


def partition_rows(client: Any, **inputs: Any) -> list[Any]:
    """A delayed `Partition` for each of X's. Rows are paired as `gather_rows` pairs them."""
    X = inputs["X"]
    if not (is_dask_frame(X) or isinstance(X, dask.array.Array)):
        whole = Partition(*gather_rows(client, **inputs))
        return [dask.delayed(Partition)(*(dask.delayed(rows, traverse=False) for rows in whole))]
    if X.ndim != 2:
        raise ValueError(f"X must have 2 dimensions, but it has {X.ndim}.")
    shared = {name: v for name, v in inputs.items() if v is None or isinstance(v, Real)}
    given = {name: rows for name, rows in inputs.items() if name not in shared}
    with dask.config.set(scheduler=client):
        _refuse_unpaired(given)
        if is_dask_frame(X):
            frames = {name: given.pop(name) for name in list(given) if is_dask_frame(given[name])}
            bundles = _bundle_frames(frames)
            sizes = tuple(X.map_partitions(len).compute()) if given else ()
            if indexed := [name for name, rows in given.items() if hasattr(rows, "iloc")]:
                index = X.index.compute()  # as long as what this process holds already
                given |= {name: pair_by_index(given[name], index, name, "X") for name in indexed}
        else:
            given["X"] = _with_sizes(X)
            sizes = given["X"].chunks[0]
            bundles = [{}] * len(sizes)
        cut = {name: _cut(rows, sizes, name) for name, rows in given.items()}
    return [
        dask.delayed(_pair)(bundle, **shared, **{name: parts[place] for name, parts in cut.items()})
        for place, bundle in enumerate(bundles)
    ]


def count_rows(rows: Any) -> int:
    return int(rows.shape[0]) if hasattr(rows, "shape") else len(rows)


def _refuse_unpaired(given: dict[str, Any]) -> None:
    """Beside a Dask array as X, even a pandas index cannot be used."""
    has_index = is_dask_frame(given["X"])
    plain = [name for name, rows in given.items() if not (has_index and hasattr(rows, "loc"))]
    for name, rows in given.items() if plain else ():
        if is_dask_frame(rows) and may_be_sorted(rows, rows.index.partitions[0].compute()):
            raise unpaired_error(plain[0], name)


def _bundle_frames(frames: dict[str, Any]) -> list[Any]:
    """A dict for each partition. In one graph, columns of one frame share its shuffles."""
    X = frames["X"]
    for name, rows in frames.items():
        ends, own_ends = ([frame.divisions[0], frame.divisions[-1]] for frame in (X, rows))
        if X.known_divisions and own_ends == ends and rows.divisions != X.divisions:
            frames[name] = rows.repartition(divisions=X.divisions)
        if frames[name].npartitions != X.npartitions:
            raise ValueError(
                f"X has {X.npartitions:,} partitions and {name} has {rows.npartitions:,}, which "
                "their indexes do not match up. Make them columns of one Dask data frame."
            )
    others = list(frames.values())[1:]
    options = {"names": tuple(frames), "meta": X._meta, "enforce_metadata": False}
    return list(X.map_partitions(_by_name, *others, **options).to_delayed())


def _by_name(*parts: Any, names: tuple[str, ...]) -> dict[str, Any]:
    return dict(zip(names, parts, strict=True))


def _with_sizes(array: Any) -> Any:
    return array.copy().compute_chunk_sizes() if np.isnan(array.shape).any() else array


def _cut(rows: Any, sizes: tuple[int, ...], name: str) -> list[Any]:
    """Delayed runs of rows, by position."""
    if is_dask_frame(rows):
        rows = rows.to_dask_array(lengths=True)
    elif isinstance(rows, dask.array.Array):
        rows = _with_sizes(rows)
    elif dask.is_dask_collection(rows):
        rows = rows.compute()
    if (n_rows := count_rows(rows)) != sum(sizes):
        raise ValueError(f"X has {sum(sizes):,} rows, but {name} has {n_rows:,}.")
    if isinstance(rows, dask.array.Array):
        return list(rows.rechunk((sizes, *[-1] * (rows.ndim - 1))).to_delayed().ravel())
    by_position, starts = getattr(rows, "iloc", rows), np.cumsum([0, *sizes]).tolist()
    return [dask.delayed(by_position[a:b], traverse=False) for a, b in pairwise(starts)]


def _pair(bundle: dict[str, Any], **others: Any) -> Partition:
    inputs = bundle | others
    if hasattr(X := inputs["X"], "iloc"):
        indexed = [name for name, rows in inputs.items() if hasattr(rows, "iloc")]
        inputs |= {name: pair_by_index(inputs[name], X.index, name, "X") for name in indexed}
    return Partition(**inputs)
