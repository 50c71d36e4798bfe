"""What is built on proximities, timed on the training rows. No peer has it."""

from dataclasses import dataclass

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from benchmarks.fitting import OnForest
from benchmarks.jobs import Setup, Trial
from gpuforest.inspection import embed, outlier_scores, proximity


@dataclass(frozen=True)
class Proximity(OnForest):
    """Scored by how well the result tells the classes apart, or finds flipped labels."""

    kind: str  # "top-10", "top-10-oob", "outliers" or "embed"

    def prepare(self, library: str, setup: Setup) -> Trial:
        (X, y), forest = setup.load(self.fit.data), self.fit.fitted(library, setup)
        if self.kind == "embed":
            return Trial(
                lambda: embed(forest, X),
                lambda points: LogisticRegression(C=1e6).fit(points, y).score(points, y),
            )
        if self.kind == "outliers":
            is_flipped = np.arange(len(y)) % 20 == 0
            return Trial(
                lambda: outlier_scores(forest, X, y ^ is_flipped),
                lambda scores: roc_auc_score(is_flipped, scores),
            )
        return Trial(
            lambda: proximity(forest, X, oob=self.kind == "top-10-oob", top_k=10),
            lambda near: np.equal(*y[np.array(near.nonzero())]).mean(),
        )
