"""Accuracy from 1 to 19 trees, with floor(log2 p) + 1 columns per node or per tree.

The second panel repeats it on the ten columns of highest out-of-bag importance.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import train_test_split

from gpuforest import RandomForestClassifier
from gpuforest.inspection import oob_importance

DRAWS = {
    "per node": {"max_features": "log2+1"},
    "per tree": {"max_features_per_tree": "log2+1", "max_features": None},
}


def main(n_seeds=30):
    X, y = load_breast_cancer(return_X_y=True)
    X, X_test, y, y_test = train_test_split(X, y, test_size=0.3, random_state=0)
    judge = RandomForestClassifier(200, random_state=0).fit(X, y)  # it never sees the test rows
    ranking = oob_importance(judge, X, y, random_state=0).ranking
    choices = {"All 30 columns": np.arange(30), "The 10 most important": ranking[:10]}

    figure, axes = plt.subplots(1, 2, figsize=(9, 3.4), sharey=True, layout="constrained")
    for ax, (title, columns) in zip(axes, choices.items(), strict=True):
        for (name, draw), style in zip(DRAWS.items(), ("o-", "s--"), strict=True):
            hits = []
            for seed in range(n_seeds):
                forest = RandomForestClassifier(19, random_state=seed, **draw).fit(X[:, columns], y)
                hits.append(
                    [stage == y_test for stage in forest.staged_predict(X_test[:, columns])]
                )
            accuracy = np.mean(hits, axis=(0, 2))
            print(f"{title}, {name}: {accuracy[0]:.3f} with 1 tree, {accuracy[-1]:.3f} with 19")
            ax.plot(range(1, 20), accuracy, style, markersize=4, label=f"columns drawn {name}")
        ax.set(title=title, xlabel="Trees", xticks=range(1, 20, 2))
        ax.grid(alpha=0.3)
    axes[0].set_ylabel(f"Test accuracy, mean of {n_seeds} forests")
    axes[0].legend()
    return figure


if __name__ == "__main__":
    main().savefig("breast_cancer.png")
