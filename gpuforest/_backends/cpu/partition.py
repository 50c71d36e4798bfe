"""Divide nodes' rows by their cuts."""

from typing import NamedTuple

import numpy as np

from gpuforest._backends.constants import MISSING_CODE
from gpuforest._backends.cpu.candidates import Cuts
from gpuforest._backends.cpu.segments import Segments


class Sides(NamedTuple):
    """What a partition learns of each node."""

    n_left: np.ndarray
    left_code: np.ndarray  # the greatest code on the left
    right_code: np.ndarray  # the least on the right, which is MISSING_CODE if all are NaN
    missing_left: np.ndarray


def partition(
    codes: np.ndarray, weights: np.ndarray, cuts: Cuts, nodes: Segments
) -> tuple[np.ndarray, Sides]:
    """The stable order that puts each node's left rows first, from the winning columns' codes."""
    left_code = cuts.code.astype(np.uint16)
    is_missing = codes == MISSING_CODE
    is_above = codes > nodes.spread(left_code)
    right_code = nodes.reduce(np.minimum, codes | ~is_above * np.uint16(MISSING_CODE))
    goes_right = is_above & ~(is_missing & nodes.spread(cuts.missing_left > 0))

    children = 2 * nodes.owners + goes_right
    order = children.astype(np.min_scalar_type(2 * len(nodes))).argsort(kind="stable")
    n_left = np.bincount(children, minlength=2 * len(nodes))[::2]
    left_weight, right_weight = np.bincount(children, weights, 2 * len(nodes)).reshape(-1, 2).T
    has_missing = nodes.reduce(np.logical_or, is_missing)
    missing_left = np.where(has_missing, cuts.missing_left > 0, left_weight > right_weight)
    return order, Sides(n_left, left_code, right_code, missing_left)
