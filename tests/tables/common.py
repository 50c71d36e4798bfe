"""Columns for the tests of tables."""

import numpy as np
import pandas as pd

NAN = np.nan
NOON = pd.Series(pd.to_datetime(["2024-01-01 12:00", "2024-06-01 12:00"], utc=True))


def frame(**columns):
    return pd.DataFrame(columns)
