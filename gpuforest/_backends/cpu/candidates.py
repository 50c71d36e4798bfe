"""Candidate columns: their codes, and the best cut found among them."""

from typing import NamedTuple

import numpy as np

from gpuforest._backends.cpu.block import Block
from gpuforest._backends.cpu.random import draw_features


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

    def best(self, other: "Cuts") -> "Cuts":
        """The better of two cuts. Ties go to the earlier draw, and then to `self`."""
        wins_tie = (other.score == self.score) & (other.draw < self.draw)
        return self.updated((other.score > self.score) | wins_tie, other)


def draw_candidates(keys: np.ndarray, draws: np.ndarray, n_features: int) -> np.ndarray:
    """The columns at places (..., n_nodes). A place past the end repeats the last column."""
    places = np.minimum(draws, n_features - 1).astype(np.uint32)
    return draw_features(keys, places, n_features).astype(np.intp)


def gather_codes(table_codes: np.ndarray, features: np.ndarray, block: Block) -> np.ndarray:
    """Each row's codes (..., n_rows) in its node's columns (..., n_nodes)."""
    cells = block.nodes.spread(features * len(table_codes))
    cells += block.rows
    return table_codes.ravel("F").take(cells)
