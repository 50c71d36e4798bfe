"""Gather Dask collections for a fit, with their rows paired by index."""

from numbers import Real
from typing import Any

import dask


def gather_rows(client: Any, **inputs: Any) -> list[Any]:
    """The `inputs` in this process, in the row order of the first one that has an index.

    Dask sorts a data frame by its index, so beside one, a row's position says little.
    """
    computed = dask.compute(*inputs.values(), traverse=False, scheduler=client)
    gathered = dict(zip(inputs, computed, strict=True))
    lazy = {name for name, given in inputs.items() if dask.is_dask_collection(given)}
    indexed = [name for name, rows in gathered.items() if hasattr(rows, "iloc")]
    if lazy.isdisjoint(indexed):
        return list(computed)

    first, index = indexed[0], gathered[indexed[0]].index
    moved = [name for name in indexed[1:] if not gathered[name].index.equals(index)]
    for name in moved:
        gathered[name] = pair_by_index(gathered[name], index, name, first)
    if local := set(indexed) - lazy:  # they show the order that the user knows
        is_reordered = not local.isdisjoint(moved)
    else:
        is_reordered = may_be_sorted(inputs[first], index)
    for name, given in inputs.items():
        is_scalar = given is None or isinstance(given, Real)
        if is_reordered and not (is_scalar or name in indexed):
            raise unpaired_error(name, first)
    return list(gathered.values())


def is_dask_frame(rows: Any) -> bool:
    """Or a series."""
    return hasattr(rows, "known_divisions")


def unpaired_error(name: str, frame_name: str) -> ValueError:
    return ValueError(
        f"{name} has no index, so its rows cannot be paired with those of {frame_name}, which "
        f"Dask may have sorted. Give {name} the index that {frame_name} had in pandas, or make "
        "them columns of one Dask data frame."
    )


def pair_by_index(rows: Any, index: Any, name: str, first: str) -> Any:
    if rows.index.equals(index):
        return rows
    if len(rows) != len(index):
        raise ValueError(f"{first} has {len(index):,} rows, but {name} has {len(rows):,}.")
    if not (index.is_unique and rows.index.is_unique):
        problem = "repeat some labels"
    elif ((places := rows.index.get_indexer(index)) < 0).any():
        problem = f"only that of {first} holds {index[places < 0].tolist()[0]!r}"
    else:
        return rows.iloc[places]
    raise ValueError(
        f"Beside a Dask data frame, rows are paired by index, but the indexes of {first} and "
        f"{name} differ, and {problem}. Make them columns of one Dask data frame, or call "
        "reset_index(drop=True) on both before dask.dataframe.from_pandas."
    )


def may_be_sorted(frame: Any, index: Any) -> bool:
    """`persist` forgets where a frame came from, but a shuffled one keeps no RangeIndex."""
    from dask.dataframe.dask_expr.io import FromPandas
    from pandas import RangeIndex

    if not is_dask_frame(frame):  # a delayed pandas frame
        return False
    if sources := list(frame.expr.find_operations(FromPandas)):
        given = (source.operand("frame").index for source in sources if source.operand("sort"))
        return not all(index.is_monotonic_increasing for index in given)
    return bool(frame.known_divisions) and not isinstance(index, RangeIndex)
