"""A first or last row that sums the others is refused."""

import numpy as np
import pandas as pd
import pytest

from gpuforest._tables import as_targets, read_training_table
from tests.forest.common import regressor
from tests.tables.common import NAN, frame

pytestmark = pytest.mark.filterwarnings("ignore:.*'Total' in one row")


def with_totals(n_rows, label=None):
    rng = np.random.default_rng(0)
    X = frame(cost=rng.uniform(-90, 0, n_rows), n=rng.integers(5, 9, n_rows), town="Oslo")
    X.loc[3, "cost"] = NAN
    return pd.concat([X, pd.DataFrame([{**X.sum(numeric_only=True), "town": label}])])


@pytest.mark.parametrize("n_rows", [12, 64, 65, 3000])
@pytest.mark.parametrize("label", [None, "Total"])
def test_totals_are_refused_at_either_end_however_they_are_stored(length, n_rows, label):
    X = with_totals(n_rows, label)
    numbers = X[["cost", "n"]]
    alone = [X.assign(n=[1] * n_rows + [None])] if n_rows > 12 else []
    for table in (X, X.round(1), numbers.astype("f4"), *alone):
        for rows, end in ((table, "last"), (table[::-1], "first")):
            with pytest.raises(ValueError, match=f"{end} row of X .* -.* 'cost' .* Drop that row"):
                read_training_table(rows, by_column=True)
    with pytest.raises(ValueError, match="in column 0 is the sum"):
        read_training_table(numbers.to_numpy())


def test_a_total_in_y_or_in_a_warm_start_is_refused_and_a_row_of_no_weight_is_absent():
    X, y = with_totals(30), np.arange(31)
    with pytest.raises(ValueError, match=f"last row of y is a total: its {X['n'].max():.0f} is"):
        regressor().fit(X[["town"]], X["n"])
    forest = regressor().fit(X, y, sample_weight=y < 30)
    with pytest.raises(ValueError, match="last row of X holds totals"):
        forest.set_params(warm_start=True, n_estimators=99).fit(X, y)


@pytest.mark.parametrize(
    "values",
    [
        [1, 2, 3], [1, 1, 1, 1, 4], [0] * 50, [0] * 50 + [1, 1], [0] * 50 + [5], [1, -1] * 9 + [0],
        2.0 ** np.arange(60), [1] * 50 + [51], [1] * 7 + [3, 10],
        [NAN] * 20 + [1], [1e308] * 9 + [np.inf],
    ],
)  # fmt: skip
def test_small_and_degenerate_tables_pass(values):
    for rows in (values, values[::-1]):
        read_training_table(np.c_[rows, rows])


@pytest.mark.parametrize("n_rows", [10, 30, 300])
def test_sorted_counts_with_long_tails_pass(n_rows):
    rng = np.random.default_rng(0)
    for _ in range(100):
        X = np.sort(rng.lognormal(1, 2, (n_rows, 10)).round(), axis=0)
        read_training_table(X)
        as_targets(X[:, 0])
