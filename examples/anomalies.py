"""Axis-aligned cuts see two clouds where there are none. Oblique cuts follow the real ones."""

import matplotlib.pyplot as plt
import numpy as np

from gpuforest import IsolationForest


def main(resolution=200):
    rng = np.random.default_rng(0)
    along, across = rng.normal(size=(2, 1500)) * [[0.7], [0.15]]
    along += rng.choice([-2.5, 2.5], 1500)
    X = np.column_stack([along + across, along - across])
    axis = np.linspace(-6, 6, resolution)
    grid = np.stack(np.meshgrid(axis, axis), axis=-1)

    figure, axes = plt.subplots(1, 2, figsize=(10, 4.6), sharey=True, layout="constrained")
    for n_terms, ax in enumerate(axes, 1):
        forest = IsolationForest(
            n_estimators=500, contamination=0.01, feature_combinations=n_terms, random_state=0
        )
        scores = forest.fit(X).score_samples(grid.reshape(-1, 2)).reshape(grid.shape[:2])
        ax.contourf(axis, axis, scores, levels=12, cmap="Blues")
        ax.contour(axis, axis, scores, [forest.offset_], colors="tab:red", linestyles="solid")
        ax.scatter(*X.T, s=1, color="white")
        ax.set(title=f"feature_combinations={n_terms}", aspect=1)
    return figure


if __name__ == "__main__":
    main().savefig("anomalies.png")
