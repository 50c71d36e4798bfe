"""The operations that are timed, each set up alike for gpuforest and for its peers."""

import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from importlib import import_module
from pathlib import Path
from typing import Any, ClassVar, Protocol

import numpy as np
from scipy.spatial.distance import cdist
from sklearn.metrics import accuracy_score, r2_score

from benchmarks.data import Data, in_form
from gpuforest._tables import to_host

OURS = "gpuforest"
PEERS = ("sklearn", "xgboost", "cuml", "imblearn")  # by the names that they are imported under


@dataclass(frozen=True)
class Setup:
    """What all libraries of a row share."""

    device: str  # "cpu" or "cuda:N"
    n_jobs: int
    small: bool  # sizes that only show that the benchmark works
    folder: Path  # of generated workloads

    @property
    def on_gpu(self) -> bool:
        return self.device != "cpu"

    def scaled(self, data: Data) -> Data:
        return replace(data, n_rows=min(data.n_rows, 400)) if self.small else data

    def load(self, data: Data) -> tuple[np.ndarray, np.ndarray]:
        return self.scaled(data).load(self.folder)


@dataclass(frozen=True)
class Trial:
    """A call to time, and the quality of what it returns."""

    run: Callable[[], Any]
    score: Callable[[Any], float] | None = None


@dataclass(frozen=True)
class Fit:
    """Scored by accuracy or R² on rows of another seed."""

    data: Data
    max_depth: int | None = 16
    all_columns: bool = False
    entropy: bool = False
    form: str = "float32"
    weighted: bool = False
    grouped: bool = False  # in groups of ten rows
    warm: bool = False  # in two fits, of half the trees each
    family: str = "RandomForest"
    options: dict[str, Any] = field(default_factory=dict)  # further parameters of the forest

    @property
    def peers(self) -> tuple[str, ...]:
        """Those that can grow the same kind of forest. scikit-learn reads levels as numbers."""
        if self.grouped or self.options.keys() & {"voting", "bootstrap"}:
            return ()
        if self.options.keys() & {"feature_combinations", "max_features_per_tree", "sampler"}:
            return ()
        on_arrays = self.form not in ("polars", "arrow", "categories", "sparse", "sparse-wide")
        plain = on_arrays and self.family == "RandomForest" and not (self.options or self.weighted)
        return ("sklearn", "xgboost", "cuml") if plain and not self.warm else ("sklearn",)

    @property
    def inputs(self) -> tuple[Data, Data]:
        return self.data, replace(self.data, n_rows=50_000, seed=1)

    def prepare(self, library: str, setup: Setup) -> Trial:
        (X, y), (X_test, y_test) = map(setup.load, self.inputs)
        X, X_test = (in_form(table, self.form, setup.device) for table in (X, X_test))
        if self.form == "cupy":
            y = in_form(y, self.form, setup.device)
        weights = np.random.default_rng(0).lognormal(0, 0.5, len(y)) if self.weighted else None
        arguments: dict[str, Any] = {} if weights is None else {"sample_weight": weights}
        if self.grouped:
            arguments["groups"] = np.arange(len(y)) // 10
        metric = r2_score if self.data.kind == "regression" else accuracy_score
        self.forest(library, setup)  # its imports belong to neither the time nor the memory

        def run() -> Any:
            forest = self.forest(library, setup)
            if self.warm:
                n_trees = forest.n_estimators
                forest.set_params(n_estimators=n_trees // 2, warm_start=True).fit(X, y, **arguments)
                forest.set_params(n_estimators=n_trees)
            return forest.fit(X, y, **arguments)

        return Trial(
            run=run,
            score=lambda forest: metric(y_test, to_host(forest.predict(X_test))),
        )

    def forest(self, library: str, setup: Setup) -> Any:
        task = "Regressor" if self.data.kind == "regression" else "Classifier"
        n_trees = 3 if setup.small else 100
        n_draws = self.data.n_columns if self.all_columns else math.isqrt(self.data.n_columns)
        if library == "xgboost":  # one boosting round of many trees; it has no bootstrap
            return getattr(import_module(library), f"XGB{task}")(
                n_estimators=1,
                num_parallel_tree=n_trees,
                learning_rate=1,
                max_depth=self.max_depth or 0,
                subsample=0.632,
                colsample_bynode=min((n_draws + 0.01) / self.data.n_columns, 1),
                reg_lambda=1e-5,
                min_child_weight=0,
                device=setup.device,
                n_jobs=setup.n_jobs,
                random_state=0,
            )
        options: dict[str, Any] = {"max_depth": self.max_depth, "max_features": n_draws}
        if self.entropy:
            options["split_criterion" if library == "cuml" else "criterion"] = "entropy"
        if library != "cuml":
            options["n_jobs"] = setup.n_jobs
        if library == OURS:
            options["device"] = setup.device
        module = import_module(library if library == OURS else f"{library}.ensemble")
        forest = getattr(module, f"{self.family}{task}")
        return forest(n_estimators=n_trees, random_state=0, **(options | self.options))


@dataclass(frozen=True)
class Boost(Fit):
    """AdaBoost, on trees that try every column."""

    max_depth: int | None = 1
    family: str = "AdaBoost"

    @property
    def peers(self) -> tuple[str, ...]:
        return () if self.options else ("sklearn",)

    def forest(self, library: str, setup: Setup) -> Any:
        options = {"n_estimators": 3 if setup.small else 20, "random_state": 0, **self.options}
        if library == OURS:
            options |= {"max_depth": self.max_depth, "device": setup.device, "n_jobs": setup.n_jobs}
            return import_module(library).AdaBoostClassifier(**options)
        tree = import_module("sklearn.tree").DecisionTreeClassifier(max_depth=self.max_depth)
        return import_module("sklearn.ensemble").AdaBoostClassifier(tree, **options)


@dataclass(frozen=True)
class Predict:
    """`predict_proba`, scored by accuracy."""

    fit: Fit
    n_rows: int
    form: str = "float32"

    @property
    def peers(self) -> tuple[str, ...]:
        return self.fit.peers

    @property
    def inputs(self) -> tuple[Data, Data]:
        return self.fit.data, replace(self.fit.data, n_rows=max(self.n_rows, 50_000), seed=1)

    def prepare(self, library: str, setup: Setup) -> Trial:
        (X_train, y_train), (X, y) = map(setup.load, self.inputs)
        forest = self.fit.forest(library, setup)
        forest.fit(in_form(X_train, self.fit.form, setup.device), y_train)
        rows = in_form(X[: self.n_rows], self.form, setup.device)
        if self.n_rows > 1:
            return Trial(
                run=lambda: forest.predict_proba(rows),
                score=lambda shares: accuracy_score(y[: len(rows)], to_host(shares).argmax(axis=1)),
            )
        if library != "cuml":
            forest.set_params(n_jobs=1)  # starting threads would be most of a peer's time
        return Trial(lambda: forest.predict_proba(rows))


@dataclass(frozen=True)
class Stages(Predict):
    """Every stage of `staged_predict`, scored by the accuracy of the last."""

    @property
    def peers(self) -> tuple[str, ...]:
        return ()

    def prepare(self, library: str, setup: Setup) -> Trial:
        training, (X, y) = map(setup.load, self.inputs)
        forest, rows = self.fit.forest(library, setup).fit(*training), X[: self.n_rows]
        return Trial(
            run=lambda: deque(forest.staged_predict(rows), maxlen=1).pop(),
            score=lambda labels: accuracy_score(y[: len(rows)], labels),
        )


@dataclass(frozen=True)
class Paths(Predict):
    """`decision_path`, of which only the trees' offsets are kept."""

    @property
    def peers(self) -> tuple[str, ...]:
        return ("sklearn",)

    def prepare(self, library: str, setup: Setup) -> Trial:
        training, (X, _) = map(setup.load, self.inputs)
        forest = self.fit.forest(library, setup).fit(*training)
        return Trial(lambda: forest.decision_path(X[: self.n_rows])[1:])


@dataclass(frozen=True)
class Neighbors:
    """Scored by the share of the first queries' true neighbours that are found."""

    data: Data
    n_queries: int
    k: int

    peers: ClassVar = ("sklearn", "cuml")

    @property
    def inputs(self) -> tuple[Data, Data]:
        return self.data, replace(self.data, n_rows=self.n_queries, seed=1)

    def prepare(self, library: str, setup: Setup) -> Trial:
        tables = [setup.load(data)[0] for data in self.inputs]
        X, queries = (in_form(table, "cupy", setup.device) for table in tables)

        def recall(found: tuple[Any, Any]) -> float:
            true = cdist(tables[1][:20], tables[0]).argpartition(self.k)[:, : self.k]
            return float((to_host(found[1])[:20, :, None] == true[:, None]).any(axis=2).mean())

        if library == OURS:
            search = import_module("gpuforest.sampling").nearest_neighbors
            return Trial(lambda: search(X, self.k, queries, device=setup.device), recall)
        index = import_module(f"{library}.neighbors").NearestNeighbors
        return Trial(
            lambda: index(n_neighbors=self.k, algorithm="brute").fit(X).kneighbors(queries), recall
        )


@dataclass(frozen=True)
class Smote:
    """Resampling to equal classes, from the host to the host."""

    data: Data
    sampler: str = "SMOTE"
    form: str = "float32"

    @property
    def peers(self) -> tuple[str, ...]:
        return () if self.sampler == "ClusterSMOTE" else ("imblearn",)

    @property
    def inputs(self) -> tuple[Data]:
        return (self.data,)

    def prepare(self, library: str, setup: Setup) -> Trial:
        X, y = setup.load(self.data)
        X = in_form(X, self.form, setup.device)
        if library == OURS:
            sampler = getattr(import_module("gpuforest.sampling"), self.sampler)(random_state=0)
            if "device" in sampler.get_params():
                sampler.set_params(device=setup.device)
        elif self.form == "categories":
            sampler = import_module("imblearn.over_sampling").SMOTENC("auto", random_state=0)
        else:
            side = "under" if self.sampler == "RandomUnderSampler" else "over"
            kind = getattr(import_module(f"imblearn.{side}_sampling"), self.sampler)
            sampler = kind(random_state=0)
        return Trial(lambda: sampler.fit_resample(X, y))


class Job(Protocol):
    @property
    def peers(self) -> tuple[str, ...]: ...

    @property
    def inputs(self) -> tuple[Data, ...]: ...

    def prepare(self, library: str, setup: Setup) -> Trial: ...
