"""Trees vote their way to a sine-shaped boundary, from clean labels and from noisy ones."""

import matplotlib.pyplot as plt
import numpy as np

from gpuforest import RandomForestClassifier, plot

N_TREES = (1, 6, 11, 16, 21)


def make_rows(n_rows, noise, seed):
    """`noise` is the share of labels that are flipped."""
    rng = np.random.default_rng(seed)
    X = rng.uniform([0, -2], [2 * np.pi, 2], (n_rows, 2))
    is_above = (X[:, 1] > np.sin(X[:, 0])) ^ (rng.random(n_rows) < noise)
    return X, np.where(is_above, "above", "below")


def main(resolution=200):
    figure, axes = plt.subplots(2, 5, figsize=(12, 5), layout="constrained")
    X_test, y_test = make_rows(5000, noise=0, seed=1)
    x = np.linspace(0, 2 * np.pi)
    for noise, panels in zip((0, 0.15), axes, strict=True):
        X, y = make_rows(800, noise, seed=0)
        forest = RandomForestClassifier(21, random_state=0).fit(X, y)
        plot.decision_boundary(forest, X, y, n_trees=N_TREES, resolution=resolution, ax=panels)
        for count, panel in zip(N_TREES, panels, strict=True):
            accuracy = forest[:count].score(X_test, y_test)
            print(f"{noise:4.0%} flipped, {count:2} trees: test accuracy {accuracy:.3f}")
            panel.plot(x, np.sin(x), color="black", linewidth=1)
            panel.set(title=f"{panel.get_title()}: {accuracy:.1%}", ylabel=f"{noise:.0%} flipped")
            panel.label_outer()
    return figure


if __name__ == "__main__":
    main().savefig("sine_boundary.png")
