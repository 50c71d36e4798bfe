"""How many codes a column gets, and how they are spent. See docs/internals/specification.md."""

from dataclasses import dataclass

import numpy as np

from gpuforest._core.constants import MISSING_CODE

MAX_CODES = MISSING_CODE  # for the values of one column
GAP_SHIFT = 50  # a gap's class is what this leaves of its float64: the exponent and two more bits
MASS_SHIFT = 40  # fraction bits of the factor that turns a mass into a part of the column


@dataclass(frozen=True)
class CodeBudget:
    dtype: np.dtype  # the table's, in native byte order; uint8 for booleans
    n_codes: int  # no column gets more
    may_overflow: bool  # whether a column can have more distinct values than that
    gap_edges: int  # at most this many edges go to the widest gaps
    mass_cap: int  # a value's rows count up to here, which is enough to earn it its own code

    @classmethod
    def of(cls, n_rows: int, dtype: np.dtype) -> "CodeBudget":
        dtype = np.dtype(np.uint8) if dtype.kind == "b" else dtype.newbyteorder("=")
        most_distinct = min(n_rows, 256**dtype.itemsize)
        n_codes = min(most_distinct, MAX_CODES)
        gap_edges = (n_codes - 1) // 2
        rows_per_part = -(-n_rows // (n_codes - gap_edges))
        return cls(dtype, n_codes, most_distinct > n_codes, gap_edges, 2 * rows_per_part)
