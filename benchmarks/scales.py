"""The sizes and limits by which the rows of a GPU differ from those of the CPU."""

from dataclasses import dataclass

from benchmarks.data import Data
from benchmarks.fitting import Boost, Fit
from benchmarks.results import Target


@dataclass(frozen=True)
class Scale:
    """How large the common rows are on one kind of device."""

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
