"""The jobs that fit a forest."""

import hashlib
import math
import pickle
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any

import numpy as np
from sklearn.metrics import accuracy_score, balanced_accuracy_score, r2_score

from benchmarks.data import Data, Table, in_form
from benchmarks.jobs import OURS, Setup, Trial, generated
from gpuforest._tables import to_host
from gpuforest.sampling import RandomUnderSampler

_METRICS = {"regression": r2_score, "imbalanced": balanced_accuracy_score}
_OURS_ALONE = {
    "bootstrap",
    "categorical_features",
    "feature_combinations",
    "max_features_per_tree",
    "sampler",
    "voting",
}
_ARRAYS = ("float32", "float64", "fortran", "cupy")


@dataclass(frozen=True)
class Fit:
    """Scored on other rows, or out of bag: by accuracy, balanced if a class is rare, or by R²."""

    data: Data | Table
    max_depth: int | None = 16
    n_trees: int = 100
    all_columns: bool = False
    entropy: bool = False
    form: str = "float32"
    weighted: bool = False
    grouped: bool = False  # in groups of ten rows
    warm: bool = False  # in two fits, of half the trees each
    family: str = "RandomForest"
    options: dict[str, Any] = field(default_factory=dict)  # further parameters of the forest

    def __str__(self) -> str:
        parts = [str(self.data)]
        parts += [f"{self.n_trees} trees"] if self.n_trees != Fit.n_trees else []
        parts += [f"depth {self.max_depth}"] if self.max_depth else []
        return ", ".join(parts + (["all columns"] if self.all_columns else []))

    @property
    def peers(self) -> tuple[str, ...]:
        """Those that can grow the same kind of forest. They read levels as numbers."""
        if isinstance(self.options.get("sampler"), RandomUnderSampler):
            return ("imblearn",)
        if self.grouped or self.options.keys() & _OURS_ALONE:
            return ()
        if self.family != "RandomForest" or self.warm:
            return ("sklearn",)
        can_grow = {
            "sklearn": True,
            # It has one criterion, and with more than two classes it grows a forest for each.
            "xgboost": not (self.options or self.entropy or self.data.kind == "multiclass")
            and self.form in (*_ARRAYS, "nan", "as-read"),
            "cuml": self.options.keys() <= {"oob_score", "class_weight", "max_samples"}
            and self.form in _ARRAYS
            and not self.weighted,
        }
        return tuple(peer for peer, can in can_grow.items() if can)

    @property
    def inputs(self) -> tuple[Data, ...]:
        return generated(self.data, self.data.for_testing())

    def prepare(self, library: str, setup: Setup) -> Trial:
        X, y = self.load(self.data, library, setup)
        if self.form == "cupy":
            y = in_form(y, self.form, setup.device)
        arguments: dict[str, Any] = {}
        if self.weighted:
            arguments["sample_weight"] = np.random.default_rng(0).lognormal(0, 0.5, len(y))
        if self.grouped:
            arguments["groups"] = np.arange(len(y)) // 10

        def run() -> Any:
            forest = self.forest(library, setup)
            if self.warm:
                n_trees = forest.n_estimators
                forest.set_params(n_estimators=n_trees // 2, warm_start=True).fit(X, y, **arguments)
                forest.set_params(n_estimators=n_trees)
            return forest.fit(X, y, **arguments)

        return Trial(run, lambda forest: self.score(forest, library, setup))

    def load(self, data: Data | Table, library: str, setup: Setup) -> tuple[Any, np.ndarray]:
        X, y = setup.load(data, library)
        return in_form(X, self.form, setup.device), y

    def score(self, forest: Any, library: str, setup: Setup) -> float:
        if self.options.get("oob_score"):
            return forest.oob_score_
        X, y = self.load(self.data.for_testing(), library, setup)
        return self.rate(y, forest.predict(X))

    def rate(self, y: np.ndarray, predicted: Any) -> float:
        return _METRICS.get(self.data.kind, accuracy_score)(y, to_host(predicted))

    def fitted(self, library: str, setup: Setup) -> Any:
        """The forest, fitted once per run on the CPU. A GPU's must stay where its fit left it."""
        if setup.models is None or setup.on_gpu or isinstance(self.data, Table):
            return self.prepare(library, setup).run()
        path = setup.models / hashlib.sha256(repr((self, library, setup)).encode()).hexdigest()
        if not path.exists():
            partial = path.with_suffix(".partial")
            partial.write_bytes(pickle.dumps(self.prepare(library, setup).run()))
            partial.replace(path)
        return pickle.loads(path.read_bytes())

    def forest(self, library: str, setup: Setup) -> Any:
        task = "Regressor" if self.data.kind == "regression" else "Classifier"
        n_trees = 3 if setup.small else self.n_trees
        if library == "xgboost":  # one boosting round of many trees; it has no bootstrap
            n_columns = self.data.n_columns
            n_candidates = n_columns if self.all_columns else math.isqrt(n_columns)
            return getattr(import_module(library), f"XGB{task}")(
                n_estimators=1,
                num_parallel_tree=n_trees,
                learning_rate=1,
                max_depth=self.max_depth or 0,
                subsample=0.632,
                colsample_bynode=min((n_candidates + 0.01) / n_columns, 1),  # it rounds down
                reg_lambda=1e-5,
                min_child_weight=0,  # its default stops at leaves of four rows in a classifier
                device=setup.device,
                n_jobs=setup.n_jobs,
                random_state=0,
            )
        options: dict[str, Any] = {
            "n_estimators": n_trees,
            "max_depth": self.max_depth,
            "max_features": 1.0 if self.all_columns else "sqrt",
            "random_state": 0,
        }
        if self.entropy:
            options["split_criterion" if library == "cuml" else "criterion"] = "entropy"
        if library != "cuml":
            options["n_jobs"] = setup.n_jobs
        if library == OURS:
            options["device"] = setup.device
        module = import_module(library if library == OURS else f"{library}.ensemble")
        if library == "imblearn":
            return module.BalancedRandomForestClassifier(**options)
        return getattr(module, f"{self.family}{task}")(**options, **self.options)


@dataclass(frozen=True)
class Boost(Fit):
    """AdaBoost, on trees that try every column."""

    max_depth: int | None = 1
    n_trees: int = 20

    @property
    def peers(self) -> tuple[str, ...]:
        return () if self.options else ("sklearn",)

    def forest(self, library: str, setup: Setup) -> Any:
        n_trees = 3 if setup.small else self.n_trees
        options = {"n_estimators": n_trees, "random_state": 0, **self.options}
        if library == OURS:
            options |= {"max_depth": self.max_depth, "device": setup.device, "n_jobs": setup.n_jobs}
            return import_module(library).AdaBoostClassifier(**options)
        tree = import_module("sklearn.tree").DecisionTreeClassifier(max_depth=self.max_depth)
        return import_module("sklearn.ensemble").AdaBoostClassifier(tree, **options)
