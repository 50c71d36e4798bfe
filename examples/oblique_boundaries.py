"""A boundary smooths out from 1 to 1,000 oblique trees, each grown on half of the rows."""

from sklearn.datasets import make_moons

from gpuforest import RandomForestClassifier, plot


def main(n_trees=(1, 10, 100, 1000), resolution=250):
    X, y = make_moons(300, noise=0.25, random_state=0)
    X_test, y_test = make_moons(5000, noise=0.25, random_state=1)
    forest = RandomForestClassifier(
        max(n_trees), feature_combinations=2, max_features=2, max_samples=0.5, random_state=0
    ).fit(X, y)
    for count in n_trees:
        print(f"{count:5} trees: test accuracy {forest[:count].score(X_test, y_test):.3f}")
    return plot.decision_boundary(forest, X, y, n_trees=n_trees, resolution=resolution)[0].figure


if __name__ == "__main__":
    main().savefig("oblique_boundaries.png")
