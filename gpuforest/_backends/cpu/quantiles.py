"""Quantiles of the targets in a query's leaves. The twin of `kernels/quantiles.cu`."""

from collections.abc import Callable
from itertools import pairwise

import numpy as np

from gpuforest._backends.cpu.segments import Segments
from gpuforest._backends.protocol.quantiles import (
    PLACE_BITS,
    SHARE_BITS,
    SHORTFALL,
    Members,
    Reached,
)
from gpuforest._core.constants import COUNT_BITS
from gpuforest._core.threads import map_threads, stop_if_abandoned

BLOCK_LEAVES = 2**17  # of the queries that one thread takes at a time
SEARCHED_LEAVES = 2**21  # the same for large leaves, so that many search one while it is cached
SORTED_ENTRIES = 2**15  # are sorted together, and stay in the cache
SEARCH_COST = 4  # of one search in a leaf, in entries that could be sorted in that time

_SHARE = 2**32 - 1  # the lower half of an entry


def list_members(
    rows: Reached, first_tree: int, bags: np.ndarray, n_leaves: np.ndarray, first_entry: int
) -> tuple[np.ndarray, np.ndarray]:
    entries, sizes = [], []
    for tree, bag in enumerate(bags):
        drawn = np.flatnonzero(bag > 0)
        leaves = rows.leaves[:, first_tree + tree][drawn].astype(np.int64)
        keys = (leaves << PLACE_BITS | rows.places.take(drawn)) << COUNT_BITS | bag.take(drawn)
        keys.sort()
        places, weights = keys >> COUNT_BITS & 2**PLACE_BITS - 1, keys & 2**COUNT_BITS - 1
        if rows.weights is not None:
            weights *= rows.weights.take(places)
        sizes.append(np.bincount(leaves, minlength=n_leaves[tree]))
        filled = Segments(sizes[-1][sizes[-1] > 0])
        totals = filled.sum(weights)
        shares = np.ceil(filled.accumulate(weights, totals) / filled.spread(totals) * 2**SHARE_BITS)
        entries.append(places << 32 | shares.astype(np.int64))
    return np.concatenate(entries), first_entry + np.concatenate(sizes).cumsum()


def find_quantiles(
    members: Members, leaves: np.ndarray, quantiles: np.ndarray, n_threads: int = 1
) -> np.ndarray:
    """A query with small leaves sorts their rows, and one with large leaves bisects."""
    found = np.full((len(leaves), len(quantiles)), np.nan)
    n_steps = len(members.targets).bit_length()
    most_sorted = SEARCH_COST * n_steps * len(quantiles)  # entries of a leaf

    def find_block(block: slice) -> None:
        numbers = leaves[block] + members.first_leaves
        starts = members.starts.take(numbers)
        sizes = members.starts[1:].take(numbers)
        sizes -= starts
        sizes *= leaves[block] >= 0
        n_trees, n_entries = np.count_nonzero(sizes, axis=1), sizes.sum(axis=1)
        needed = np.ceil(quantiles * SHORTFALL * (n_trees[:, None] << SHARE_BITS))
        needed = np.maximum(needed, 1).astype(np.int64)

        is_large = n_entries > most_sorted * n_trees
        if is_large.any():
            places = _bisect(members, leaves[block].compress(is_large, axis=0), needed[is_large])
            found[block][is_large] = members.targets.take(places)
        small = np.flatnonzero(~is_large & (n_trees > 0))
        # A sort's keys have room for this many queries above the places.
        groups = n_entries[small].cumsum() // SORTED_ENTRIES + (small >> 31 - n_steps)
        for first, stop in pairwise([*np.flatnonzero(np.diff(groups, prepend=-1)), len(small)]):
            part = small[first:stop]
            places = _sort(members, starts[part], sizes[part], needed[part], n_steps)
            found[block][part] = members.targets.take(places)

    are_large = len(members.entries) > most_sorted * len(members.starts)  # on average
    size = max((SEARCHED_LEAVES if are_large else BLOCK_LEAVES) // leaves.shape[1], 1)
    size = min(size, len(leaves) // n_threads + 1) if are_large else size
    blocks = [slice(start, start + size) for start in range(0, len(leaves), size)]
    list(map_threads(find_block, blocks, min(n_threads, len(blocks))))
    return found


def sum_shares(members: Members, leaves: np.ndarray, limits: np.ndarray) -> np.ndarray:
    sum_before = _share_finder(members, leaves)
    return np.column_stack([sum_before(places) for places in limits.T])


def _share_finder(members: Members, leaves: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """A function from a place for each query to the sum of its leaves' shares before that."""
    numbers = (leaves + members.first_leaves).T.copy()  # so that searches go tree by tree
    starts = np.where(leaves.T >= 0, members.starts.take(numbers), len(members.entries))

    def sum_before(places: np.ndarray) -> np.ndarray:
        stop_if_abandoned()
        cuts = members.keys.searchsorted((numbers << PLACE_BITS) + places)
        return ((members.entries.take(cuts - 1) & _SHARE) * (cuts > starts)).sum(axis=0)

    return sum_before


def _bisect(members: Members, leaves: np.ndarray, needed: np.ndarray) -> np.ndarray:
    """The least places at which the shares in each query's leaves add up to those `needed`."""
    rows = leaves.view((np.void, leaves[0].nbytes))[:, 0]  # many share all their leaves
    _, distinct, copies = np.unique(rows, return_index=True, return_inverse=True)
    sum_before, found = _share_finder(members, leaves[distinct]), np.zeros_like(needed[distinct])
    for places, wanted in zip(found.T, needed[distinct].T, strict=True):
        for bit in reversed(range(len(members.targets).bit_length())):
            places += (sum_before(places + (1 << bit)) < wanted) << bit
    return found[copies]


def _sort(
    members: Members, starts: np.ndarray, sizes: np.ndarray, needed: np.ndarray, n_bits: int
) -> np.ndarray:
    """The same places, from all the entries of each query's leaves in order."""
    leaves, queries = Segments(sizes.ravel()), Segments(sizes.sum(axis=1))
    keys = members.entries.take(leaves.count_from(starts.ravel()), mode="wrap")
    earlier = keys & _SHARE
    earlier[leaves.lasts] = 0  # an empty leaf names another's last
    keys[1:] -= earlier[:-1]  # leaves each row its own share
    keys |= queries.spread(np.arange(len(queries)) << 32 + n_bits)
    keys.sort()
    shares = np.bitwise_and(keys, _SHARE, out=earlier)
    running = shares.cumsum()
    before = running.take(queries.firsts) - shares.take(queries.firsts)
    reached = running.searchsorted(needed + before[:, None])
    return keys.take(reached) >> 32 & 2**n_bits - 1
