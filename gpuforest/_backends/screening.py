"""The limits of the neighbour search, and the error margins of its screen.

Let Q and R be two points less a common centre, times `SCREEN_GAIN`, and N = |Q|^2 + |R|^2. The
screen rounds them to q and r, in a type whose unit roundoff is u, and estimates their squared
distance over p columns as |q|^2 + (|r|^2 - 2 q.r). To first order the estimate is off by at most

    8 u N          from centring and rounding the coordinates,
    2 (p + 1) u N  from the dot product in any order, whose partial sums stay below 2 N,
    (p + 2) u N    from the squared lengths,
    (2 p + 6) v N  from the float64 distance that it is compared with, where v = 2**-53.

The relative margin is the sum of these, and half as much again for the higher orders, which is
ample while p u <= 1/16. Each operation may also flush a result below the least normal number to
zero, which the absolute margin covers. Nothing overflows: coordinates stay below 2**50.

So the estimate with both lengths times (1 - relative), less the absolute margin, is a lower bound
on the distance. Its error depends on that pair alone: an outlier does not loosen other bounds.
"""

import numpy as np

MAX_NEIGHBORS = 1024  # a warp keeps its list in shared memory
MAX_COLUMNS = 2**19  # keeps the relative margin below 1/4
POINT_BITS = 480  # points are scaled up to 2**POINT_BITS, so that small gaps do not underflow
SCREEN_GAIN = 2.0 ** (49 - POINT_BITS)
CENTRE_SAMPLES = 255  # the centre is the median of this many points


def margins(n_features: int, dtype: type) -> tuple[float, float]:
    """The relative and the absolute margin of a screen in this float type."""
    limits: np.finfo[np.floating] = np.finfo(dtype)
    first_order = (3 * n_features + 12) * float(limits.epsneg) + (2 * n_features + 6) * 2.0**-53
    return 1.5 * first_order, 8 * (n_features + 1) * float(limits.smallest_normal)
