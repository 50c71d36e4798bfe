"""Every row of the benchmark, with its target."""

from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import Any, Literal

from benchmarks.data import Data
from benchmarks.files import Load, Save
from benchmarks.importance import Choice, Importance
from benchmarks.jobs import Boost, Fit, Job, Neighbors, Paths, Predict, Smote, Stages
from benchmarks.proximity import Proximity
from gpuforest.sampling import SMOTE, RandomUnderSampler


@dataclass(frozen=True)
class Row:
    name: str
    job: Job
    target_seconds: float | None = None  # on an H100
    target_speedup: float | None = None  # on the CPU, over the job's first peer
    # If set, the row is the time that the first call in a new process adds, with such a cache.
    kernel_cache: Literal["cold", "warm"] | None = None
    baseline: str | None = None  # the plain row that this one adds a feature to
    target_ratio: float | None = None  # the most time it may take, over that row's

    @property
    def cpu_only(self) -> bool:
        return self.name.startswith("cpu-")


_HEADLINE = Fit(Data("binary", 1_000_000))
_CPU_SIZES = {"2k": 2_000, "20k": 20_000, "200k": 200_000}
_CPU_MODEL = Fit(Data("binary", 20_000), max_depth=None)

GPU_TARGETS = [
    Row("fit-1m", _HEADLINE, 0.25),
    Row("fit-1m-deep", replace(_HEADLINE, max_depth=None), 0.5),
    Row("fit-1m-wide", Fit(Data("binary", 1_000_000, 220)), 0.65),
    Row("fit-1m-regression", Fit(Data("regression", 1_000_000), all_columns=True), 1.0),
    Row("fit-1m-multiclass", Fit(Data("multiclass", 1_000_000, 54)), 0.5),
    Row("fit-10m", Fit(Data("binary", 10_000_000)), 3.0),
    Row("fit-10k", Fit(Data("binary", 10_000), max_depth=None), 0.020),
    Row("predict-500k-device", Predict(_HEADLINE, 500_000, "cupy"), 0.005),
    Row("predict-500k-host", Predict(_HEADLINE, 500_000), 0.010),
    Row("neighbors", Neighbors(Data("imbalanced", 400_000, 32), n_queries=4_000, k=10), 0.0048),
    Row("smote-2m", Smote(Data("imbalanced", 2_000_000, 32)), 0.4),
    Row("first-fit-cold", _HEADLINE, 15.0, kernel_cache="cold"),
    Row("first-fit-warm", _HEADLINE, 1.0, kernel_cache="warm"),
]
CPU_TARGETS = [
    *(
        Row(f"cpu-fit-{size}{suffix}", Fit(Data(kind, n_rows), max_depth=None), target_speedup=2)
        for kind, suffix in (("binary", ""), ("regression", "-regression"))
        for size, n_rows in _CPU_SIZES.items()
    ),
    Row("cpu-predict-100k", Predict(_CPU_MODEL, 100_000), target_speedup=0.8),
    Row("cpu-predict-1", Predict(_CPU_MODEL, 1), target_speedup=5),
    Row("cpu-smote-200k", Smote(Data("imbalanced", 200_000, 32)), target_speedup=1),
    *(  # a twentieth of the rows are rare
        Row(f"cpu-smote-{size}x{width}", Smote(Data("imbalanced", n_rows, width)), target_speedup=1)
        for size, n_rows in (("20k", 20_000), ("1m", 1_000_000))
        for width in (6, 32)
    ),
]

# What each feature changes in a plain fit, and its target ratio.
_FEATURES: dict[str, tuple[dict[str, Any], float | None]] = {
    "pandas": ({"form": "pandas"}, 1.1),
    "polars": ({"form": "polars"}, 1.1),
    "arrow": ({"form": "arrow"}, None),
    "sparse": ({"form": "sparse"}, None),
    "weights": ({"weighted": True}, 1.5),
    "balanced": ({"options": {"class_weight": "balanced"}}, 1.5),
    "categories": ({"form": "categories"}, 1.5),
    "oblique": ({"options": {"feature_combinations": 3}}, 3),
    "extra": ({"family": "ExtraTrees"}, None),
    "subspace": ({"options": {"max_features_per_tree": 0.5}}, None),
    "half-bags": ({"options": {"max_samples": 0.5}}, None),
    "no-replacement": ({"options": {"bootstrap": False, "max_samples": 0.632}}, None),
    "groups": ({"grouped": True}, None),
    "warm-start": ({"warm": True}, None),
    "pruned": ({"options": {"max_leaf_nodes": 1000}}, None),
    "ccp-alpha": ({"options": {"ccp_alpha": 1e-5}}, None),
}


def _feature_rows(fit_name: str, fit: Fit, predict_name: str, predict: Predict) -> list[Row]:
    fits = {name: replace(fit, **changes) for name, (changes, _) in _FEATURES.items()}
    predictions = {
        "categories": replace(predict, fit=fits["categories"], form="categories"),
        "oblique": replace(predict, fit=fits["oblique"]),
        "hard": replace(predict, fit=replace(fit, options={"voting": "hard"})),
        "staged": Stages(fit, predict.n_rows),
    }
    return [
        *(
            Row(f"{fit_name}-{name}", fits[name], baseline=fit_name, target_ratio=ratio)
            for name, (_, ratio) in _FEATURES.items()
        ),
        *(
            Row(f"{predict_name}-{name}", job, baseline=predict_name)
            for name, job in predictions.items()
        ),
    ]


def _sampler_rows(name: str, data: Data) -> list[Row]:
    jobs = {
        "categories": Smote(data, form="categories"),
        "clusters": Smote(data, "ClusterSMOTE"),
        "borderline": Smote(data, "BorderlineSMOTE"),
        "adasyn": Smote(data, "ADASYN"),
        "random-over": Smote(data, "RandomOverSampler"),
        "random-under": Smote(data, "RandomUnderSampler"),
    }
    return [Row(f"{name}-{kind}", job, baseline=name) for kind, job in jobs.items()]


def _choosing_rows(prefix: str, size: str, fit: Fit) -> list[Row]:
    plain, speedup = f"{prefix}fit-{size}", 5 if prefix else None
    grid = {"min_samples_leaf": [1, 3], "max_features": [3, 5]}
    return [
        Row(
            f"{prefix}importance-{size}",
            Importance(fit),
            target_speedup=speedup,
            baseline=plain,
            target_ratio=3,
        ),
        Row(f"{prefix}search-{size}", Choice(fit, grid), baseline=plain),
        Row(f"{prefix}select-{size}", Choice(fit), baseline=plain),
    ]


def _oob_row(name: str, fit: Fit, target_ratio: float) -> Row:
    job = replace(fit, options={"oob_score": True})
    return Row(f"{name}-oob", job, baseline=name, target_ratio=target_ratio)


def _bag_sampler_rows(name: str, fit: Fit) -> list[Row]:
    samplers = {"smote": SMOTE(), "under": RandomUnderSampler()}
    return [
        Row(name, fit),
        *(
            Row(f"{name}-{kind}", replace(fit, options={"sampler": sampler}), baseline=name)
            for kind, sampler in samplers.items()
        ),
    ]


def _boosting_rows(name: str, n_rows: int, speedup: float | None = None) -> list[Row]:
    job = Boost(Data("binary", n_rows))
    return [
        Row(name, job, target_speedup=speedup),
        Row(f"{name}-resample", replace(job, options={"resample": True}), baseline=name),
    ]


def _proximity_rows(name: str) -> list[Row]:
    fit = Fit(Data("binary", 100_000), max_depth=None)
    kinds = ("top-10", "top-10-oob", "outliers", "embed")
    return [Row(f"{name}-{kind}", Proximity(fit, kind)) for kind in kinds]


def _file_rows(prefix: str, size: str, fit: Fit) -> list[Row]:
    return [
        Row(f"{prefix}save-{size}", Save(fit)),
        Row(f"{prefix}load-{size}", Load(fit), target_speedup=1 if prefix else None),
    ]


GPU_VARIANTS = [
    *_file_rows("", "1m", _HEADLINE),
    *_proximity_rows("proximity-100k"),
    *_boosting_rows("boost-1m", 1_000_000),
    *_bag_sampler_rows("fit-1m-imbalanced", Fit(Data("imbalanced", 1_000_000, 32))),
    _oob_row("fit-1m", _HEADLINE, 1.2),
    *_sampler_rows("smote-2m", Data("imbalanced", 2_000_000, 32)),
    *(
        Row(f"fit-1m-{form}", replace(_HEADLINE, form=form), baseline="fit-1m")
        for form in ("float64", "fortran", "cupy", "nan")
    ),
    Row("fit-1m-entropy", replace(_HEADLINE, entropy=True), baseline="fit-1m"),
    *_feature_rows("fit-1m", _HEADLINE, "predict-500k-host", Predict(_HEADLINE, 500_000)),
    Row(
        "fit-100k-sparse-wide",
        Fit(Data("binary", 100_000), form="sparse-wide", options={"max_features": "sqrt"}),
    ),
    *_choosing_rows("", "1m", _HEADLINE),
    Row("predict-1", Predict(_HEADLINE, 1)),
    Row("paths-10k", Paths(_HEADLINE, 10_000)),
]
CPU_VARIANTS = _feature_rows(
    "cpu-fit-20k", _CPU_MODEL, "cpu-predict-100k", Predict(_CPU_MODEL, 100_000)
)
CPU_VARIANTS += _sampler_rows("cpu-smote-20kx32", Data("imbalanced", 20_000, 32))
CPU_VARIANTS += _choosing_rows("cpu-", "20k", _CPU_MODEL)
CPU_VARIANTS += [_oob_row("cpu-fit-20k", _CPU_MODEL, 1.4)]
CPU_VARIANTS += _boosting_rows("cpu-boost-100k", 100_000, speedup=2)
CPU_VARIANTS += _bag_sampler_rows("cpu-fit-20k-imbalanced", Fit(Data("imbalanced", 20_000, 32)))
CPU_VARIANTS += [Row("cpu-paths-10k", Paths(_CPU_MODEL, 10_000))]
CPU_VARIANTS += _proximity_rows("cpu-proximity-100k")
CPU_VARIANTS += _file_rows("cpu-", "20k", _CPU_MODEL)
CPU_VARIANTS += _file_rows(
    "cpu-", "20k-regression", Fit(Data("regression", 20_000), max_depth=None)
)
ROWS = GPU_TARGETS + GPU_VARIANTS + CPU_TARGETS + CPU_VARIANTS  # a baseline comes first


def select_rows(patterns: str) -> list[Row]:
    """The rows that match any of the comma-separated shell patterns."""
    names: set[str] = set()
    for pattern in patterns.split(","):
        matches = {row.name for row in ROWS if fnmatchcase(row.name, pattern)}
        if not matches:
            known = ", ".join(row.name for row in ROWS)
            raise ValueError(f"No row matches {pattern!r}. The rows are {known}.")
        names |= matches
    return [row for row in ROWS if row.name in names]
