"""What a back end needs to know to grow a tree."""

from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property

import numpy as np


class Criterion(IntEnum):
    """The formula that scores a cut."""

    SQUARED_ERROR = 0
    TWO_CLASS_GINI = 1  # squared error of a 0/1 label, which ranks cuts as Gini does
    GINI = 2
    ENTROPY = 3
    TWO_CLASS_ENTROPY = 4  # the same scores, from the sums that a constraint needs
    POISSON = 5
    ABSOLUTE_ERROR = 6  # squared error of the signs about the node's median


@dataclass(frozen=True)
class GrowthSettings:
    """An estimator's parameters, resolved against one table."""

    criterion: Criterion
    n_classes: int  # 0 for regression, and for several outputs
    n_candidates: int  # candidates per node; at most a tree's columns, unless they are oblique
    max_depth: int  # 2**31 - 1 when unlimited
    min_split_rows: int  # at least 2 * min_leaf_rows, and below 2**31
    min_leaf_rows: int
    random_cuts: bool = False  # extra-trees: each candidate has one cut, drawn uniformly
    n_terms: int = 1  # columns in a candidate, at most MAX_TERMS; above 1, splits are oblique
    # int8 (n_features,) on the host: 1 where a cut's right side may not have the lower mean, -1
    # where its left side may not, else 0. Not for oblique splits, or for GINI and ENTROPY.
    directions: np.ndarray | None = None
    # Several outputs take no constraints and no ABSOLUTE_ERROR. TWO_CLASS_GINI is for labels.
    n_outputs: int = 1
    output_classes: tuple[int, ...] = ()  # as in `Trees`

    @cached_property
    def channels(self) -> np.ndarray:
        """What the search adds up for several outputs: int32 (n_channels, 2) outputs and classes.

        Of two classes, one tells all that Gini needs. Regression ignores the class.
        """
        if self.criterion in (Criterion.GINI, Criterion.ENTROPY) and self.output_classes:
            pairs = [(o, c) for o, count in enumerate(self.output_classes) for c in range(count)]
        else:
            pairs = [(output, 1) for output in range(self.n_outputs)]
        return np.array(pairs, np.int32)

    @property
    def width(self) -> int:
        """As in `Trees`."""
        return self.n_classes or sum(self.output_classes) or self.n_outputs

    @property
    def gain_divisor(self) -> float:
        """Turns the channels' gains into the mean of the outputs' gains."""
        return self.n_outputs / (2 if self.criterion == Criterion.TWO_CLASS_GINI else 1)
