"""Every row of the benchmark: each device's targets, then one list that is sized for either."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import partial
from typing import Any, Literal

import numpy as np

from benchmarks import fitted, serving
from benchmarks.data import BUNDLED, CATEGORICAL, Data, Table
from benchmarks.fitted import OnForest, Predict
from benchmarks.fitting import Boost, Fit
from benchmarks.imputation import Impute
from benchmarks.isolation import Isolate
from benchmarks.jobs import Job, Setup
from benchmarks.quantiles import Quantiles
from benchmarks.results import Target
from benchmarks.sampling import Neighbors, Resample
from benchmarks.shap_values import Shap
from gpuforest.sampling import SMOTE, RandomUnderSampler


@dataclass(frozen=True)
class Row:
    name: str
    job: Job
    target: Target = field(default_factory=Target)
    baseline: str | None = None  # the plain row that this one adds a feature to
    alone: bool = False  # the baseline is the point, so no peer is timed again
    # If set, the row is the time that the first call in a new process adds, with such a cache.
    kernel_cache: Literal["cold", "warm"] | None = None

    @property
    def cpu_only(self) -> bool:
        return self.name.startswith(CPU.prefix)

    @property
    def peers(self) -> tuple[str, ...]:
        return () if self.alone or self.kernel_cache else self.job.peers


class FitRates(Fit):
    """A fit on the positive part of the target, for Poisson."""

    def load(self, data: Data | Table, library: str, setup: Setup) -> tuple[Any, np.ndarray]:
        X, y = super().load(data, library, setup)
        return X, np.maximum(y, 0)


@dataclass(frozen=True)
class FitOutputs(Fit):
    """A fit on the target, and on further outputs that each add a column to it."""

    n_outputs: int = 4

    def __str__(self) -> str:
        return f"{super().__str__()}, {self.n_outputs:,} outputs"

    def load(self, data: Data | Table, library: str, setup: Setup) -> tuple[Any, np.ndarray]:
        X, y = super().load(data, library, setup)
        columns = X.take(range(1 - self.n_outputs, 0), axis=1, mode="wrap")
        Y = np.column_stack([y, y[:, None] + np.tanh(columns)])
        return X, np.maximum(Y, 0) if self.options.get("criterion") == "poisson" else Y

    @property
    def peers(self) -> tuple[str, ...]:
        return ("sklearn",)


@dataclass(frozen=True)
class Scale:
    """The sizes and limits by which the rows of a GPU differ from those of the CPU."""

    prefix: str
    fit: Fit
    regression: Fit
    predict_rows: int
    predict_suffix: str
    smote: Data
    boost: Boost
    shapes: dict[str, Fit]
    forms: tuple[str, ...]  # of the inputs that users pass, besides a float32 array
    form_ratio: float | None  # the most time that each may take over that array's
    frame_ratio: float  # the same, for a fit on a data frame
    oob_ratio: float

    def name(self, operation: str, n_rows: int) -> str:
        size = f"{n_rows // 10**6}m" if n_rows >= 10**6 else f"{n_rows // 1000}k"
        return f"{self.prefix}{operation}-{size}"

    def speedup(self, least: float) -> Target:
        """A speed-up is a target only on the CPU, where both sides have the same threads."""
        return Target(speedup=least if self is CPU else None)


HOST_FORMS = ("float64", "fortran", "pandas", "polars", "arrow", "sparse")
GPU = Scale(
    prefix="",
    fit=Fit(Data("binary", 1_000_000)),
    regression=Fit(Data("regression", 1_000_000), all_columns=True),
    predict_rows=500_000,
    predict_suffix="-host",
    smote=Data("imbalanced", 2_000_000, 32),
    boost=Boost(Data("binary", 1_000_000)),
    shapes={
        "small": Fit(Data("binary", 500), max_depth=None),
        "tall": Fit(Data("binary", 5_000_000, 8)),
        "wide": Fit(Data("binary", 20_000, 2_000)),
        "many-classes": Fit(Data("multiclass", 200_000, 54, n_classes=30)),
    },
    forms=(*HOST_FORMS, "cupy"),
    form_ratio=None,
    frame_ratio=1.1,
    oob_ratio=1.15,
)
CPU = Scale(
    prefix="cpu-",
    fit=Fit(Data("binary", 20_000), max_depth=None),
    regression=Fit(Data("regression", 20_000), max_depth=None),
    predict_rows=100_000,
    predict_suffix="",
    smote=Data("imbalanced", 200_000, 32),
    boost=Boost(Data("binary", 100_000)),
    shapes={
        "small": Fit(Data("binary", 500), max_depth=None),
        "tall": Fit(Data("binary", 500_000, 8), n_trees=10),
        "wide": Fit(Data("binary", 2_000, 2_000), max_depth=None),
        "many-classes": Fit(Data("multiclass", 10_000, 54, n_classes=30), max_depth=None),
    },
    forms=HOST_FORMS,
    form_ratio=1.5,
    frame_ratio=1.5,
    oob_ratio=1.4,
)

GPU_TARGETS = [
    Row("fit-1m", GPU.fit, Target(0.055)),
    Row("fit-1m-deep", replace(GPU.fit, max_depth=None), Target(0.100)),
    Row("fit-1m-wide", Fit(Data("binary", 1_000_000, 220)), Target(0.250)),
    Row("fit-1m-regression", GPU.regression, Target(0.180)),
    Row("fit-1m-multiclass", Fit(Data("multiclass", 1_000_000, 54)), Target(0.090)),
    Row("fit-10m", Fit(Data("binary", 10_000_000)), Target(0.550)),
    Row("fit-10k", Fit(Data("binary", 10_000), max_depth=None), Target(0.010)),
    Row("predict-500k-device", Predict(GPU.fit, GPU.predict_rows, "cupy"), Target(0.0015)),
    Row("predict-500k-host", Predict(GPU.fit, GPU.predict_rows), Target(0.004)),
    Row("neighbors", Neighbors(Data("imbalanced", 400_000, 32), 4_000, k=10), Target(0.0025)),
    Row("smote-2m", Resample(GPU.smote), Target(0.080)),
    Row("shap-10k", Shap(GPU.fit, 10_000), Target(0.36)),  # 5e10 a second, for 1.8M leaves
    Row("shap-10k-first", Shap(GPU.fit, 10_000, is_first=True), baseline="shap-10k"),
    Row("shap-1k-multiclass", Shap(Fit(Data("multiclass", 1_000_000, 54)), 1_000)),
    Row("shap-1k-interactions", Shap(GPU.fit, 1_000, interactions=True)),
    Row("quantiles-100k", Quantiles(Data("regression", 1_000_000), 100_000), Target(0.030)),
    Row("isolation-1m", Isolate(Data("binary", 1_000_000, 100)), Target(0.060)),
    Row("first-fit-cold", GPU.fit, Target(4.0), kernel_cache="cold"),
    Row("first-fit-warm", GPU.fit, Target(0.5), kernel_cache="warm"),
]
CPU_TARGETS = [
    *(
        Row(f"cpu-fit-{size}{suffix}", Fit(Data(kind, n), None), Target(speedup=2, memory=1.5))
        for kind, suffix in (("binary", ""), ("regression", "-regression"))
        for size, n in (("2k", 2_000), ("20k", 20_000), ("200k", 200_000))
    ),
    *(
        Row(
            f"cpu-fit-5k-{name}{n_outputs}-outputs",
            FitOutputs(Data("regression", 5_000), None, 20, options=options, n_outputs=n_outputs),
            Target(speedup=2),
        )
        for name, options in (("", {}), ("poisson-", {"criterion": "poisson"}))
        for n_outputs in (12, 200)
    ),
    Row("cpu-predict-100k", Predict(CPU.fit, CPU.predict_rows), Target(speedup=0.8)),
    *(
        Row(
            f"cpu-shap-{size}{suffix}",
            Shap(Fit(Data(kind, n), None, n_trees), 100, peers=("shap",)),
            Target(speedup=3),
        )
        for kind in ("binary", "regression", "multiclass")
        for suffix in ["" if kind == "binary" else f"-{kind}"]
        for size, n, n_trees in (("2k", 2_000, 100), ("50k", 50_000, 5))
    ),
    Row(
        "cpu-shap-2k-interactions",
        Shap(Fit(Data("binary", 2_000), None, 10), 100, interactions=True, peers=("shap",)),
        Target(speedup=3),
    ),
    Row("cpu-quantiles-20k", Quantiles(Data("regression", 20_000), 20_000), Target(speedup=1)),
    Row("cpu-isolation-100k", Isolate(Data("binary", 100_000, 100)), Target(speedup=1)),
    Row("cpu-smote-200k", Resample(CPU.smote), Target(speedup=1)),
    *(
        Row(f"cpu-smote-{size}x{width}", Resample(Data("imbalanced", n, width)), Target(speedup=1))
        for size, n in (("20k", 20_000), ("1m", 1_000_000))
        for width in (6, 32)
    ),
]


# What each feature changes in a plain fit, and the most time it may take over that fit's.
_FEATURES: dict[str, tuple[dict[str, Any], float | None]] = {
    "entropy": ({"entropy": True}, None),
    "extra": ({"family": "ExtraTrees"}, None),
    "oblique": ({"options": {"feature_combinations": 3}}, 3),
    "subspace": ({"options": {"max_features_per_tree": 0.5}}, None),
    "weights": ({"weighted": True}, 1.5),
    "balanced": ({"options": {"class_weight": "balanced"}}, 1.5),
    "categories": ({"form": "categories"}, 1.5),
    "category-codes": ({"form": "codes", "options": {"categorical_features": CATEGORICAL}}, 1.5),
    "nan": ({"form": "nan"}, None),
    "half-bags": ({"options": {"max_samples": 0.5}}, None),
    "no-replacement": ({"options": {"bootstrap": False, "max_samples": 0.632}}, None),
    "groups": ({"grouped": True}, None),
    "warm-start": ({"warm": True}, None),
    "pruned": ({"options": {"max_leaf_nodes": 1000}}, None),
    "few-splits": ({"options": {"min_impurity_decrease": 0.01}}, None),
    "ccp-alpha": ({"options": {"ccp_alpha": 1e-5}}, None),
}
# The same for a plain regression, on a GPU.
_OBJECTIVES: dict[str, tuple[dict[str, Any], float]] = {
    "monotone": ({"monotonic_cst": [1] + [0] * 27}, 1.3),
    "poisson": ({"criterion": "poisson"}, 1.3),
    "absolute": ({"criterion": "absolute_error"}, 2),
}
_SAMPLERS = {
    "clusters": "ClusterSMOTE",
    "borderline": "BorderlineSMOTE",
    "adasyn": "ADASYN",
    "random-over": "RandomOverSampler",
    "random-under": "RandomUnderSampler",
}


def _variant(baseline: str, name: str, job: Job, ratio: float | None = None) -> Row:
    return Row(f"{baseline}-{name}", job, Target(ratio=ratio), baseline)


def _input_row(baseline: str, form: str, job: Job, ratio: float | None) -> Row:
    """Peers are timed again only on CuPy arrays, which spare those on a GPU an upload."""
    return replace(_variant(baseline, form, job, ratio), alone=form != "cupy")


def _fit_rows(scale: Scale) -> Iterator[Row]:
    fit, n_rows = scale.fit, scale.fit.data.n_rows
    plain = scale.name("fit", n_rows)
    for name, (changes, ratio) in _FEATURES.items():
        limit = 1.15 if scale is GPU and name in ("entropy", "weights", "categories") else ratio
        yield _variant(plain, name, replace(fit, **changes), limit)
    yield _variant(plain, "oob", replace(fit, options={"oob_score": True}), scale.oob_ratio)
    yield _variant(f"{plain}-regression", "extra", replace(scale.regression, family="ExtraTrees"))
    for name, (options, ratio) in _OBJECTIVES.items():
        kind = FitRates if name == "poisson" else Fit
        job = replace(kind(**vars(scale.regression)), options=options)
        yield _variant(f"{plain}-regression", name, job, ratio if scale is GPU else None)
    target = Target(ratio=2.5) if scale is GPU else Target(speedup=2)
    outputs = FitOutputs(**vars(scale.regression))
    yield Row(f"{plain}-regression-outputs", outputs, target, f"{plain}-regression")
    for form in scale.forms:
        ratio = scale.frame_ratio if form in ("pandas", "polars") else scale.form_ratio
        yield _input_row(plain, form, replace(fit, form=form), ratio)
    sparse = replace(fit, data=Data("binary", n_rows // 10), form="sparse-wide")
    yield Row(scale.name("fit", n_rows // 10) + "-sparse-wide", sparse)
    few = Fit(Data("binary", 2_000), max_depth=None, n_trees=3)
    yield Row(f"{scale.prefix}fit-2k-few-trees", few)

    rare = Fit(Data("imbalanced", n_rows, 32))
    yield Row(f"{plain}-imbalanced", rare)
    for name, sampler in (("smote", SMOTE()), ("under", RandomUnderSampler())):
        yield _variant(f"{plain}-imbalanced", name, replace(rare, options={"sampler": sampler}))

    boosting = scale.name("boost", scale.boost.data.n_rows)
    yield Row(boosting, scale.boost, scale.speedup(2))
    yield _variant(boosting, "resample", replace(scale.boost, options={"resample": True}))


def _prediction_rows(scale: Scale) -> Iterator[Row]:
    fit, n_rows = scale.fit, scale.predict_rows
    plain = scale.name("predict", n_rows) + scale.predict_suffix
    single = f"{scale.prefix}predict-1"
    yield Row(single, Predict(fit, 1), scale.speedup(5))
    for form in ("pandas", "polars", "categories"):
        yield _input_row(single, form, Predict(replace(fit, form=form), 1), scale.form_ratio)
    for size in (1_000, 1_000_000):
        yield Row(scale.name("predict", size), Predict(fit, size))
    fits = {name: replace(fit, **_FEATURES[name][0]) for name in ("oblique", "categories", "nan")}
    fits |= {"regression": scale.regression, "hard": replace(fit, options={"voting": "hard"})}
    for name, other in fits.items():
        yield _variant(plain, name, Predict(other, n_rows))
    yield _variant(plain, "staged", Predict(fit, n_rows, method="staged_predict"))
    yield _variant(plain, "leaves", Predict(fit, n_rows, method="apply"))
    for form in HOST_FORMS:  # on CuPy arrays it is a target row
        yield _input_row(plain, form, Predict(replace(fit, form=form), n_rows), scale.form_ratio)
    words = replace(fit, data=Data("binary", fit.data.n_rows // 4), form="words")
    yield Row(scale.name("predict", n_rows // 5) + "-words", Predict(words, n_rows // 5))
    yield Row(scale.name("paths", 10_000), Predict(fit, 10_000, method="decision_path"))


def _sampler_rows(scale: Scale) -> Iterator[Row]:
    plain = scale.name("smote", scale.smote.n_rows)
    for name, sampler in _SAMPLERS.items():
        yield _variant(plain, name, Resample(scale.smote, sampler))
    yield _variant(plain, "categories", Resample(scale.smote, form="categories"))
    for form in scale.forms:
        baseline, job = plain, Resample(scale.smote, form=form)
        if form == "sparse":  # which the samplers that interpolate rows refuse
            baseline, job = f"{plain}-random-over", replace(job, sampler="RandomOverSampler")
        yield replace(_variant(baseline, form, job, scale.form_ratio), alone=True)


def _shape_rows(scale: Scale) -> Iterator[Row]:
    for name, fit in scale.shapes.items():
        yield Row(f"{scale.prefix}fit-{name}", fit)
        yield Row(f"{scale.prefix}predict-{name}", Predict(fit, fit.data.n_rows))
        yield Row(f"{scale.prefix}smote-{name}", Resample(fit.data), scale.speedup(1))
    for table in map(Table, BUNDLED):
        yield from _table_rows(scale, table, "float32")
        if table.kind != "regression":
            yield Row(f"{scale.prefix}smote-{table.name}", Resample(table), scale.speedup(1))


def _table_rows(scale: Scale, table: Table, form: str) -> Iterator[Row]:
    plain, fit = f"{scale.prefix}fit-{table.name}", Fit(table, max_depth=None, form=form)
    yield Row(plain, fit)
    yield _variant(plain, "extra", replace(fit, family="ExtraTrees"))
    yield Row(f"{scale.prefix}predict-{table.name}", Predict(fit, table.for_testing().n_rows))


def _fitted_forest_rows(scale: Scale) -> Iterator[Row]:
    fit, name = scale.fit, partial(scale.name, n_rows=scale.fit.data.n_rows)
    importance = OnForest(fit, fitted.importance, ("sklearn",))
    yield Row(name("importance"), importance, replace(scale.speedup(5), ratio=3), name("fit"))
    yield _variant(name("importance"), "groups", OnForest(fit, fitted.grouped_importance))
    for suffix, features in (("", [6]), ("-pair", [6, 7])):
        dependence = OnForest(fit, partial(fitted.dependence, features), ("sklearn",))
        yield Row(name("dependence") + suffix, dependence, scale.speedup(2))
    for use in (fitted.search, fitted.select, fitted.to_sklearn, fitted.from_sklearn):
        yield Row(name(use.__name__.replace("_", "-")), OnForest(fit, use), baseline=name("fit"))
    for suffix, model in (("", fit), ("-regression", scale.regression)):
        save, load = (OnForest(model, use, ("sklearn",)) for use in (fitted.save, fitted.load))
        yield Row(name("save") + suffix, save)
        yield Row(name("load") + suffix, load, scale.speedup(1))
    full = Fit(Data("binary", 200_000), max_depth=None, form="categories")
    for export in (serving.to_onnx, serving.to_treelite):
        yield Row(scale.name(export.__name__.replace("_", "-"), 200_000), OnForest(full, export))
    for size, n_rows in (("1", 1), ("10k", 10_000)):
        job = OnForest(CPU.fit, partial(serving.predict_in_onnx, n_rows), ("sklearn",))
        yield Row(f"{scale.prefix}onnx-predict-{size}", job)
    deep = Fit(Data("binary", 100_000), max_depth=None)
    for kind in ("top-10", "top-10-oob", "top-10-new", "outliers", "embed"):
        job = OnForest(deep, partial(fitted.proximities, kind))
        yield Row(f"{scale.prefix}proximity-100k-{kind}", job)


def _quantile_rows(scale: Scale) -> Iterator[Row]:
    job = Quantiles(Data("regression", scale.regression.data.n_rows), scale.predict_rows // 5)
    plain = scale.name("quantiles", job.n_rows)
    yield Row(scale.name("fit-quantiles", job.data.n_rows), replace(job, step="fit"))
    yield _variant(plain, "intervals", replace(job, step="intervals"))
    yield _variant(plain, "shallow", replace(job, max_depth=3))


def _unsupervised_rows(scale: Scale) -> Iterator[Row]:
    data = Data("binary", 1_000_000 if scale is GPU else 100_000, 100)
    yield _variant(scale.name("isolation", data.n_rows), "oblique", Isolate(data, n_terms=3))
    yield Row(scale.name("isolation", 1000), Isolate(Data("binary", 1000)), scale.speedup(1))
    data = Data("binary", 100_000 if scale is GPU else 2_000, 8)
    yield Row(scale.name("impute", data.n_rows), Impute(data), scale.speedup(2))


def _common_rows(scale: Scale) -> list[Row]:
    groups = _fit_rows, _prediction_rows, _sampler_rows, _shape_rows, _fitted_forest_rows
    return [row for group in (*groups, _quantile_rows, _unsupervised_rows) for row in group(scale)]


# A baseline comes before its variants.
ROWS = GPU_TARGETS + _common_rows(GPU) + CPU_TARGETS + _common_rows(CPU)


def rows_of_tables(tables: list[Table]) -> list[Row]:
    """A fit, a fit of extra-trees and a prediction for each table, on either device."""
    return [
        row
        for scale in (GPU, CPU)
        for table in tables
        for row in _table_rows(scale, table, "as-read")
    ]


def matches(name: str, patterns: str) -> bool:
    """Whether a name matches any of the comma-separated shell patterns."""
    return any(fnmatchcase(name, pattern) for pattern in patterns.split(","))


def select_rows(patterns: str, rows: Sequence[Row] = ROWS) -> list[Row]:
    for pattern in patterns.split(","):
        if not any(matches(row.name, pattern) for row in rows):
            raise ValueError(f"No row matches {pattern!r}.")
    return [row for row in rows if matches(row.name, patterns)]
