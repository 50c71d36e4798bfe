"""Bagging beside boosting as labels get noisier. Boosting chases the wrong ones."""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import train_test_split

from gpuforest import AdaBoostClassifier, RandomForestClassifier

NOISES = (0, 0.1, 0.2)


def main(n_trees=100, n_splits=10):
    models = {
        "bagging": RandomForestClassifier(n_trees, max_features=None),
        "random forest": RandomForestClassifier(n_trees),
        "AdaBoost, depth 3": AdaBoostClassifier(n_estimators=n_trees, max_depth=3),
    }
    rows = load_breast_cancer(return_X_y=True)
    figure, axes = plt.subplots(1, 3, figsize=(10, 3.3), sharey=True, layout="constrained")
    for ax, noise in zip(axes, NOISES, strict=True):
        for (name, model), style in zip(models.items(), ("C0-", "k:", "C1--"), strict=True):
            curves = []
            for seed in range(n_splits):
                X, X_test, y, y_test = train_test_split(*rows, test_size=0.3, random_state=seed)
                is_flipped = np.random.default_rng(seed).random(len(y)) < noise
                model.set_params(random_state=seed).fit(X, y ^ is_flipped)
                errors = [np.mean(stage != y_test) for stage in model.staged_predict(X_test)]
                curves.append(np.pad(errors, (0, n_trees - len(errors)), "edge"))  # if it stopped
            curve = np.mean(curves, axis=0)
            print(f"{noise:4.0%} flipped, {name}: test error {curve[-1]:.3f}")
            ax.plot(range(1, n_trees + 1), curve, style, label=name)
        ax.set(title=f"{noise:.0%} of training labels flipped", xlabel="Trees", ylim=(0, 0.25))
        ax.grid(alpha=0.3)
    axes[0].set_ylabel(f"Test error, mean of {n_splits} splits")
    axes[0].legend()
    return figure


if __name__ == "__main__":
    main().savefig("label_noise.png")
