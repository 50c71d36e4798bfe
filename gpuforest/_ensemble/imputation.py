"""What an imputer's fit leaves behind."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpuforest._ensemble.fitted import Fitted
from gpuforest._tables import Schema
from gpuforest._tables.filling import Decoder


class Step(NamedTuple):
    """A forest that predicts one column's numbers from a table in which that column is zero."""

    column: int
    forest: Fitted


@dataclass(frozen=True, eq=False)
class Imputation:
    schema: Schema
    device: str  # where the forests were grown
    decoders: dict[int, Decoder]  # of the columns that can be filled
    had_blanks: np.ndarray  # bool (n_features,)
    # The first round has a step for each of those columns, and sees the blanks as they are.
    # Later steps follow one by one, and each sees what was filled before it.
    steps: list[Step]
    errors: np.ndarray  # float64 (n_features,)
    n_rounds: int
