"""What makes a cut valid, and the best that each node has found among its candidates."""

from typing import NamedTuple

import numpy as np

from gpuforest._backends.cpu.grow.criteria import MeanScorer, Scorer, Spread


class Limits(NamedTuple):
    """The least that each side of a valid cut holds, and which may not have the greater mean."""

    rows: int
    weight: np.ndarray | None  # int64 (n_nodes,), in each node's unit
    directions: np.ndarray | None = None  # int8 (n_candidates, n_nodes), for one tile

    def go_against(
        self, scorer: Scorer, left: np.ndarray, left_weight: np.ndarray, spread: Spread
    ) -> np.ndarray:
        """Which cuts' means run against their candidate's direction; arguments as for scores."""
        assert isinstance(scorer, MeanScorer)
        assert self.directions is not None
        excess = scorer.excess(left, left_weight, spread(scorer.weight.astype(float)), spread)
        excess *= spread(self.directions)
        return excess > 0


class Cuts(NamedTuple):
    """For each node, a cut after the bucket of `2**shift` codes that starts at `code`."""

    score: np.ndarray  # -inf if there is no cut
    candidate: np.ndarray  # its place among those searched
    missing_left: np.ndarray
    code: np.ndarray
    shift: np.ndarray
    next_code: np.ndarray  # where the next bucket that holds a row starts, else where this one ends

    def updated(self, where: np.ndarray, other: "Cuts") -> "Cuts":
        return Cuts(*(np.where(where, new, old) for new, old in zip(other, self, strict=True)))

    def best(self, other: "Cuts") -> "Cuts":
        """The better of two cuts. Ties go to the earlier candidate, and then to `self`."""
        wins_tie = (other.score == self.score) & (other.candidate < self.candidate)
        return self.updated((other.score > self.score) | wins_tie, other)
