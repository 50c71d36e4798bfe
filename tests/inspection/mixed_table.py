"""A table with a column of each type, every one of which matters and has missing values."""

import datetime as dt

import numpy as np
import pandas as pd


def mixed_table(n_rows=240, seed=0):
    rng = np.random.default_rng(seed)
    steps = rng.integers(0, 40, (11, n_rows))
    start = pd.Timestamp("2021-03-01")
    X = pd.DataFrame(
        {
            "float": steps[0] / 10 - 1,
            "count": pd.array(steps[1], "Int64"),
            "text": np.array(["car", "home", "it's", "a, b"])[steps[2] // 10],
            "grade": pd.Categorical.from_codes(steps[3] // 10, ["low", "mid", "high", "top"], True),
            "code": pd.Categorical(steps[4] // 8 * 5),
            "day": start + pd.to_timedelta(steps[5], "D"),
            "instant": start.tz_localize("Europe/Paris") + pd.to_timedelta(steps[6], "h"),
            "wait": pd.to_timedelta(steps[7], "min"),
            "clock": [dt.time(step // 2, step % 2 * 30) for step in steps[8]],
            "flag": pd.array(steps[9] > 20, "boolean"),
            "serial": pd.array(2**60 + steps[10], "Int64"),
        }
    )
    for name in X:
        X.loc[rng.random(n_rows) < 0.06, name] = None
    return X, steps.sum(axis=0) / 40
