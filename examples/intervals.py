"""Quantiles and a calibrated interval follow noise that grows and is skewed."""

import matplotlib.pyplot as plt
import numpy as np

from gpuforest import RandomForestQuantileRegressor


def make_rows(n_rows, seed):
    rng = np.random.default_rng(seed)
    x = rng.uniform(0, 10, n_rows)
    return x[:, None], 3 * np.sin(x) + (0.2 + 0.2 * x) * (rng.gamma(2, size=n_rows) - 2)


def main(n_rows=10_000):
    figure, (left, right) = plt.subplots(1, 2, figsize=(11, 4), sharey=True, layout="constrained")
    forest = RandomForestQuantileRegressor(min_samples_leaf=n_rows // 100, random_state=0)
    forest.fit(*make_rows(n_rows, seed=0))
    (X, y), grid = make_rows(2000, seed=1), np.linspace(0, 10, 300)

    levels = [0.95, 0.5, 0.05]
    left.scatter(X, y, s=4, color="0.7")
    left.plot(grid, forest.predict(grid[:, None], levels), label=list(map(str, levels)))
    left.set(title="Quantiles", xlabel="x", ylabel="y")
    left.legend()

    low, high = forest.predict_interval(X, coverage=0.8).T
    is_inside = (low <= y) & (y <= high)
    right.fill_between(grid, *forest.predict_interval(grid[:, None], coverage=0.8).T, alpha=0.3)
    right.scatter(X, y, s=4, color=np.where(is_inside, "0.5", "tab:red"))
    right.set(title=f"The 80% interval holds {is_inside.mean():.1%} of new rows", xlabel="x")
    return figure


if __name__ == "__main__":
    main().savefig("intervals.png")
