"""What is built on proximities, timed on the training rows. No peer has it."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from benchmarks.data import Data
from benchmarks.jobs import Fit, Setup, Trial
from gpuforest.inspection import embed, outlier_scores, proximity


@dataclass(frozen=True)
class Proximity:
    """Scored by how well the result tells the classes apart, or finds flipped labels."""

    fit: Fit
    kind: str  # "top-10", "top-10-oob", "outliers" or "embed"

    peers: ClassVar[tuple[str, ...]] = ()

    @property
    def inputs(self) -> tuple[Data]:
        return (self.fit.data,)

    def prepare(self, library: str, setup: Setup) -> Trial:
        X, y = setup.load(self.fit.data)
        forest = self.fit.forest(library, setup).fit(X, y)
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
