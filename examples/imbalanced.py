"""Ways to find a rare class, by precision and recall, out-of-bag beside test."""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import make_classification
from sklearn.metrics import precision_score, recall_score
from sklearn.model_selection import train_test_split

from gpuforest import RandomForestClassifier, sampling

SAMPLERS = [
    "RandomOverSampler",
    "SMOTE",
    "ClusterSMOTE",
    "BorderlineSMOTE",
    "ADASYN",
    "RandomUnderSampler",
]


def main(n_rows=10_000, n_trees=100):
    X, y = make_classification(n_rows, 10, n_informative=5, weights=[0.96], random_state=0)
    X, X_test, y, y_test = train_test_split(X, y, test_size=0.5, stratify=y, random_state=0)
    methods = {  # the forest's parameters, and its training rows
        "plain": ({}, X, y),
        "balanced class weights": ({"class_weight": "balanced"}, X, y),
        **{name: ({"sampler": getattr(sampling, name)()}, X, y) for name in SAMPLERS},
        "SMOTE before the fit (wrong)": ({}, *sampling.SMOTE(random_state=0).fit_resample(X, y)),
    }
    scores = []
    print(f"{'':28}  out-of-bag precision, recall  test precision, recall")
    for name, (parameters, rows, labels) in methods.items():
        forest = RandomForestClassifier(n_trees, oob_score=True, random_state=0, **parameters)
        votes = forest.fit(rows, labels).oob_decision_function_
        scored = ~np.isnan(votes[:, 0])
        pairs = (labels[scored], votes[scored].argmax(axis=1)), (y_test, forest.predict(X_test))
        scores.append([score(*pair) for pair in pairs for score in (precision_score, recall_score)])
        print("{:28}  {:20.2f} {:7.2f}  {:14.2f} {:7.2f}".format(name, *scores[-1]))

    figure, axes = plt.subplots(1, 2, figsize=(9, 3.6), sharey=True, layout="constrained")
    by_measure = np.reshape(scores, (-1, 2, 2)).T
    for ax, measure, (oob, test) in zip(axes, ("Precision", "Recall"), by_measure, strict=True):
        ax.hlines(list(methods), oob, test, color="0.6")
        ax.plot(oob, list(methods), "o", label="out-of-bag")
        ax.plot(test, list(methods), "^", label="test")
        ax.set(xlabel=f"{measure} on the rare class", xlim=(0, 1.03))
        ax.grid(alpha=0.3)
    axes[0].invert_yaxis()
    axes[0].legend(loc="upper left")
    return figure


if __name__ == "__main__":
    main().savefig("imbalanced.png")
