"""Candidate columns: their codes, and the best cut found among them."""

from typing import NamedTuple

import numpy as np

from gpuforest._backends.cpu.segments import Segments


class Cuts(NamedTuple):
    """For each node, a cut after the bucket of `2**shift` codes that starts at `code`."""

    score: np.ndarray  # -inf if there is no cut
    draw: np.ndarray  # the column's place among the candidates
    missing_left: np.ndarray
    code: np.ndarray
    shift: np.ndarray
    next_code: np.ndarray  # where the next bucket that holds a row starts, else where this one ends

    def updated(self, where: np.ndarray, other: "Cuts") -> "Cuts":
        return Cuts(*(np.where(where, new, old) for new, old in zip(other, self, strict=True)))


def gather_codes(
    table_codes: np.ndarray, features: np.ndarray, rows: np.ndarray, nodes: Segments
) -> np.ndarray:
    """Each row's codes (..., n_rows) in its node's columns (..., n_nodes)."""
    cells = nodes.spread(features.astype(np.intp) * len(table_codes))
    cells += rows
    return table_codes.ravel("F").take(cells)
