"""Divide nodes' rows by their cuts."""

from typing import NamedTuple

import numpy as np

from gpuforest._backends.cpu.grow.block import Block
from gpuforest._backends.cpu.grow.criteria import Scorer, narrowed
from gpuforest._backends.cpu.grow.cuts import Cuts
from gpuforest._backends.cpu.segments import Segments
from gpuforest._core.constants import MISSING_CODE


class Sides(NamedTuple):
    """What a partition learns of each node."""

    n_left: np.ndarray
    left_code: np.ndarray  # the greatest code on the left
    right_code: np.ndarray  # the least on the right, which is MISSING_CODE if all are NaN
    missing_left: np.ndarray


def partition_rows(
    entries: np.ndarray, block: Block, scorer: Scorer, codes: np.ndarray, cuts: Cuts
) -> Sides:
    """Move each node's left rows to the front of its range of `entries`, keeping their order.

    `codes` are those of the winning candidates. A node with no cut stays as it is.
    """
    nodes = block.nodes
    left_code = np.where(cuts.score > -np.inf, cuts.code, MISSING_CODE).astype(np.uint16)
    goes_left = codes <= nodes.spread(left_code)
    right_code = nodes.reduce(np.minimum, codes | goes_left * np.uint16(MISSING_CODE))
    has_missing = np.zeros(len(nodes), bool)
    if codes.max() == MISSING_CODE:
        is_missing = codes == MISSING_CODE
        goes_left |= is_missing & nodes.spread(cuts.missing_left)
        has_missing = nodes.reduce(np.logical_or, is_missing)

    n_left = nodes.sum(goes_left.astype(np.int32)).astype(np.intp)
    Segments(n_left).scatter(entries, block.starts, block.entries.compress(goes_left))
    right_entries = block.entries.compress(~goes_left)
    Segments(nodes.sizes - n_left).scatter(entries, block.starts + n_left, right_entries)

    weights = narrowed(scorer.weights, 2 * scorer.weight.max(), np.int8)
    left_is_heavier = 2 * nodes.sum_where(weights, goes_left) > scorer.weight
    missing_left = np.where(has_missing, cuts.missing_left, left_is_heavier)
    return Sides(n_left, left_code, right_code, missing_left.view(np.uint8))
