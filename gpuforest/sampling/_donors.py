"""Find the levels that new rows should not inherit, and rows to take them from instead.

A few rows spread over many levels hold some and lack others by chance. Copied many times, those
levels would seem to mark the class.
"""

import numpy as np

from gpuforest._fit.category_order import THIN_ROWS, TOP_TARGET, is_spread_thin, score_levels
from gpuforest._model.trees import Array
from gpuforest.sampling._plan import (
    Plan,
    Problem,
    SyntheticRows,
    hashes_of,
    nearer_parents,
    pick_distinct,
    stream,
)


def donated_shares(problem: Problem, members: np.ndarray, rows: Array) -> dict[int, float]:
    """For each column over which a class is spread thin, the share of new rows that get a donor.

    `rows` are the class's `members`, on the device.
    """
    if problem.is_categorical is None or problem.n_dropped is None:
        return {}
    rows, shares = problem.backend.to_host(rows), {}
    for column in np.flatnonzero(problem.is_categorical).tolist():
        n_dropped = problem.n_dropped.get(column, 0)
        if len(members) >= THIN_ROWS * (len(np.unique(rows[:, column])) + n_dropped):
            continue
        levels = problem.host_table[:, column]
        _, places, sizes = np.unique(levels, return_inverse=True, return_counts=True)
        if is_spread_thin(len(members), len(sizes) + n_dropped):
            own = np.bincount(places[members], minlength=len(sizes))
            sums, squares = np.array([sizes, own * TOP_TARGET]), len(members) * TOP_TARGET**2
            _, (passes,) = score_levels(sums[:, None], np.array([squares]), None)
            # By Good and Turing, the chance that one more row would bring a level of its own.
            shares[column] = np.count_nonzero(own == 1) / len(members) if passes else 1.0
    return shares


def pick_donors(
    problem: Problem, synthetic: SyntheticRows, shares: dict[int, float], key: np.uint64
) -> dict[int, np.ndarray]:
    """`SyntheticRows.donors`."""
    if not shares:
        return {}
    parents = nearer_parents(Plan(synthetic_rows=[synthetic]).parents(problem.backend))
    chances = (hashes_of(stream(key, 0), len(synthetic)) >> 11) / 2.0**53
    strangers = _take_turns(stream(key, 1), len(problem.codes), len(synthetic))
    donors = {}
    for column, share in shares.items():
        donors[column] = rows = np.where(chances < share, strangers, parents)
        if share < 1 and problem.n_dropped and problem.n_dropped[column]:
            # Rare levels must stay rare, so that a forest still takes them for missing.
            is_rare = np.isnan(problem.host_table[:, column])
            rare, heirs = np.flatnonzero(is_rare), is_rare[rows]
            rows[heirs] = rare[_take_turns(stream(key, 2), len(rare), int(heirs.sum()))]
    return donors


def _take_turns(key: np.uint64, n_items: int, count: int) -> np.ndarray:
    """Numbers below `n_items`, all about equally often. Chance would look like a signal again."""
    n_rounds, n_last = divmod(count, n_items)
    last = pick_distinct(key, n_items, n_last) if n_last else np.arange(0)
    return np.concatenate([np.tile(np.arange(n_items), n_rounds), last])
