"""Exact nearest neighbours."""

import re
from numbers import Integral
from typing import Any

from gpuforest._backends import get_backend
from gpuforest._backends.device import follow_data
from gpuforest._backends.screening import MAX_NEIGHBORS
from gpuforest._model.trees import Array
from gpuforest._tables import (
    as_table,
    device_of,
    move_to,
    name_infinite_column,
    to_device,
)
from gpuforest._tables.sources import labels_differ, open_table
from gpuforest.sampling._metric import choose_metric, shift_wide_integers
from gpuforest.sampling._output import check_room


def nearest_neighbors(
    X: Any, k: int, queries: Any = None, device: str = "auto"
) -> tuple[Array, Array]:
    """Find the `k` rows of `X` nearest to each query, exactly, by Euclidean distance.

    Parameters
    ----------
    X : array-like of shape (n_samples, n_features)
        Numbers. NaN counts as the mean of its column in `X`.
    k : int
        From 1 to 1,024.
    queries : array-like of shape (n_queries, n_features), default=None
        Without them the rows of `X` are the queries, and a row is not its own neighbour.
    device : {"auto", "cpu", "cuda", "cuda:N"}, default="auto"
        Where to search. The result is the same on all.

    Returns
    -------
    distances, indices : float64 and int64 arrays of shape (n_queries, k)
        Nearest first; ties go to the lower row. They are on the GPU if an input was.
    """
    check_neighbor_count("k", k)
    source = open_table(X)
    names, rows = source.names, as_table(source)
    if queries is not None:
        try:
            asked = open_table(queries).in_order(names, source.labels)
            queries = as_table(asked)
        except (TypeError, ValueError) as error:  # the readers call every table X
            error.args = (re.sub(r"(?<!')\bX\b", "queries", str(error)),)
            raise
        if queries.shape[1] != rows.shape[1]:
            raise ValueError(f"queries has {queries.shape[1]} columns, but X has {rows.shape[1]}.")
        is_renamed = names is not None and asked.names is not None and (names != asked.names).any()
        if is_renamed or labels_differ(source.labels, asked.labels):
            raise ValueError("queries must have the column names of X, in the same order.")
    n_others = len(rows) - (queries is None)
    if k > n_others:
        raise ValueError(f"k is {k}, but X has only {n_others} rows that can be neighbours.")
    home = device_of(rows) or device_of(queries)
    backend = get_backend(follow_data(device, home))

    with backend.activate():
        rows = move_to(backend, rows)
        queries = None if queries is None else move_to(backend, queries)
        check_room(backend, 16 * int(k) * len(rows if queries is None else queries), "neighbours")
        rows, queries = shift_wide_integers(backend, rows, queries)
        with name_infinite_column(names):
            metric = choose_metric(backend, rows, queries)
        distances, indices = backend.find_neighbors(rows, queries, int(k), metric)
        return to_device(distances, home), to_device(indices, home)


def check_neighbor_count(name: str, k: Any, n_spare: int = 0) -> None:
    """`n_spare` more neighbours will be asked for than `k`."""
    limit = MAX_NEIGHBORS - n_spare
    if isinstance(k, bool) or not isinstance(k, Integral) or not 1 <= int(k) <= limit:
        raise ValueError(f"{name} must be an integer from 1 to {limit}, not {k!r}.")
