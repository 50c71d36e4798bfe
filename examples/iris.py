"""Iris as an R user does it: one fit gives the error, the importances and the proximities."""

import matplotlib.pyplot as plt
from sklearn.datasets import load_iris
from sklearn.model_selection import train_test_split

from gpuforest import RandomForestClassifier, plot
from gpuforest.inspection import oob_importance, proximity
from gpuforest.metrics import confusion_report


def main():
    iris = load_iris(as_frame=True)
    X, X_test, y, y_test = train_test_split(
        iris.data, iris.target_names[iris.target], test_size=0.2, random_state=1
    )
    forest = RandomForestClassifier(50, max_features=3, oob_score=True, random_state=0).fit(X, y)
    importances = oob_importance(forest, X, y, n_repeats=10, random_state=0)
    near = proximity(forest, X, oob=True)
    report = confusion_report(y_test, forest.predict(X_test))
    print(forest.summary(), importances, report, sep="\n\n")
    print(f"\nMean proximity within a species: {near[y[:, None] == y].mean():.2f}")
    print(f"Mean proximity between species: {near[y[:, None] != y].mean():.2f}")

    figure, axes = plt.subplots(2, 2, figsize=(10, 6.5), layout="constrained")
    plot.oob_error(forest, ax=axes[0, 0]).set_title("Error against trees")
    plot.importance(importances, ax=axes[0, 1]).set_title("Permutation importance")
    plot.embedding(forest, X, y, oob=True, ax=axes[1, 0]).set_title("Out-of-bag proximities")
    plot.confusion(report, ax=axes[1, 1]).set_title("Test rows")
    return figure


if __name__ == "__main__":
    main().savefig("iris.png")
