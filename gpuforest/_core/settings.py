"""What a back end needs to know to grow a tree."""

from dataclasses import dataclass
from enum import IntEnum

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
    n_classes: int  # 0 for regression
    n_candidates: int  # candidates per node; at most a tree's columns, unless they are oblique
    max_depth: int  # 2**31 - 1 when unlimited
    min_split_rows: int  # at least 2 * min_leaf_rows, and below 2**31
    min_leaf_rows: int
    random_cuts: bool = False  # extra-trees: each candidate has one cut, drawn uniformly
    n_terms: int = 1  # columns in a candidate, at most MAX_TERMS; above 1, splits are oblique
    # int8 (n_features,) on the host: 1 where a cut's right side may not have the lower mean, -1
    # where its left side may not, else 0. Not for oblique splits, or for GINI and ENTROPY.
    directions: np.ndarray | None = None
