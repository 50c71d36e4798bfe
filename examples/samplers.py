"""What each sampler does to a rare class that has a few strays among the common one."""

import matplotlib.pyplot as plt
import numpy as np

from gpuforest import plot, sampling


def main():
    rng = np.random.default_rng(0)
    common = rng.normal([0, 0], [1.3, 1], (400, 2))
    rare = rng.normal([2.6, 1.6], 0.6, (36, 2))
    strays = rng.normal([-1, -0.5], 0.8, (4, 2))
    X, y = np.vstack([common, rare, strays]), np.repeat(["common", "rare"], [400, 40])
    samplers = [
        sampling.SMOTE(),
        sampling.ClusterSMOTE(n_clusters=1, n_core=25),
        sampling.BorderlineSMOTE(),
        sampling.ADASYN(),
        sampling.RandomOverSampler(),
        sampling.RandomUnderSampler(),
    ]
    figure, axes = plt.subplots(3, 2, figsize=(10.5, 8), layout="constrained")
    for sampler, ax in zip(samplers, axes.flat, strict=True):
        plot.resampling(sampler.set_params(random_state=0), X, y, ax=ax).label_outer()
    return figure


if __name__ == "__main__":
    main().savefig("samplers.png")
