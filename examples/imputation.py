"""A column's mean puts filled cells on a line. A forest puts them where the other rows lie."""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_iris
from sklearn.impute import SimpleImputer

from gpuforest.impute import ForestImputer


def main():
    X = load_iris(as_frame=True).data
    is_blank = np.random.default_rng(0).random(X.shape) < 0.2
    is_filled = is_blank[:, 2:].any(axis=1)

    figure, axes = plt.subplots(1, 2, figsize=(10, 4), sharey=True, layout="constrained")
    for imputer, ax in zip((SimpleImputer(), ForestImputer(random_state=0)), axes, strict=True):
        filled = imputer.set_output(transform="pandas").fit_transform(X.mask(is_blank))
        error = np.sqrt(np.mean((filled - X).to_numpy()[is_blank] ** 2))
        ax.scatter(*filled[~is_filled].to_numpy().T[2:], s=14, color="0.6", label="given")
        ax.scatter(*filled[is_filled].to_numpy().T[2:], s=14, color="tab:red", label="filled")
        ax.set(title=f"{type(imputer).__name__}: off by {error:.2f} cm", xlabel=X.columns[2])
    axes[0].set_ylabel(X.columns[3])
    axes[0].legend()
    return figure


if __name__ == "__main__":
    main().savefig("imputation.png")
