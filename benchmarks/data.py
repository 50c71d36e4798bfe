"""Workloads, generated once and then read from a folder that every process shares."""

from dataclasses import dataclass, replace
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from benchmarks import workloads
from gpuforest._tables import to_device

TEST_ROWS = 50_000

CATEGORICAL = (0, 2, 3, 5, 8, 12, 16, 20)  # in the forms that have such columns


@dataclass(frozen=True)
class Data:
    """A call of one function in `workloads`."""

    kind: str
    n_rows: int
    n_columns: int = 28
    seed: int = 0
    n_classes: int | None = None  # of `multiclass`, if not its default

    def __str__(self) -> str:
        kind = f"{self.n_classes} classes" if self.n_classes else self.kind
        return f"{kind}, {self.n_rows:,} \N{MULTIPLICATION SIGN} {self.n_columns:,}"

    def for_testing(self, n_rows: int = TEST_ROWS) -> "Data":
        return replace(self, n_rows=n_rows, seed=1)

    def generate(self, folder: Path) -> list[Path]:
        """The files of X and y, written unless they are there."""
        stem = f"{self.kind}{self.n_classes or ''}-{self.n_rows}x{self.n_columns}-{self.seed}"
        paths = [folder / f"{stem}-{name}.npy" for name in "Xy"]
        if not all(path.exists() for path in paths):
            options = {"seed": self.seed} | (
                {"n_classes": self.n_classes} if self.n_classes else {}
            )
            arrays = getattr(workloads, self.kind)(self.n_rows, self.n_columns, **options)
            for path, array in zip(paths, arrays, strict=True):
                partial = path.with_suffix(".partial.npy")
                np.save(partial, array)
                partial.replace(path)
        return paths

    def load(self, folder: Path) -> tuple[np.ndarray, np.ndarray]:
        X, y = map(np.load, self.generate(folder))
        return X, y


def in_form(X: Any, form: str, device: str) -> Any:
    """A C-ordered float32 table, as a user might hold it instead. A real table stays as read."""
    match form:
        case "float32" | "as-read":
            return X
        case "float64":
            return X.astype(np.float64)
        case "fortran":
            return np.asfortranarray(X)
        case "nan":
            missing = np.random.default_rng(0).random(X.shape, np.float32) < 0.05
            return np.where(missing, np.nan, X)
        case "pandas":
            import pandas

            return pandas.DataFrame(X).add_prefix("x")
        case "polars":
            import polars

            return polars.DataFrame(np.asfortranarray(X), orient="row")
        case "arrow":
            return import_module("pyarrow").table({f"x{j}": values for j, values in enumerate(X.T)})
        case "categories":  # four columns of 3 levels, and four of 100 in a scrambled order
            frame = in_form(X, "pandas", device)
            for name in ("x0", "x2", "x3", "x5"):
                frame[name] = np.digitize(frame[name], np.linspace(-2.5, 2.5, 99)) * 37 % 100
            return frame.astype({f"x{j}": "category" for j in CATEGORICAL})
        case "codes":  # the same, as an ordinal encoder leaves them
            return np.ascontiguousarray(in_form(X, "categories", device), np.float32)
        case "sparse":
            return sparse.csr_matrix(X)
        case "sparse-wide":  # 10,000 columns, of which the added ones are 99.9% zeros
            shape = len(X), 10_000 - X.shape[1]
            noise = sparse.random(*shape, 0.001, "csr", X.dtype, np.random.default_rng(0))
            return sparse.hstack([sparse.csr_matrix(X), noise], "csr")
        case "cupy":  # a library that runs on the CPU gets the array where it needs it
            return X if device == "cpu" else to_device(X, device)
    raise ValueError(f"unknown form {form!r}")
