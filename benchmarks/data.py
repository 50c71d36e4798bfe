"""Workloads, generated once and then read from a folder that every process shares."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import workloads
from gpuforest._tables import to_device


@dataclass(frozen=True)
class Data:
    """A call of one function in `workloads`."""

    kind: str
    n_rows: int
    n_columns: int = 28
    seed: int = 0

    def generate(self, folder: Path) -> list[Path]:
        """The files of X and y, written unless they are there."""
        stem = f"{self.kind}-{self.n_rows}x{self.n_columns}-{self.seed}"
        paths = [folder / f"{stem}-{name}.npy" for name in "Xy"]
        if not all(path.exists() for path in paths):
            arrays = getattr(workloads, self.kind)(self.n_rows, self.n_columns, seed=self.seed)
            for path, array in zip(paths, arrays, strict=True):
                partial = path.with_suffix(".partial.npy")
                np.save(partial, array)
                partial.replace(path)
        return paths

    def load(self, folder: Path) -> tuple[np.ndarray, np.ndarray]:
        X, y = map(np.load, self.generate(folder))
        return X, y


def in_form(X: np.ndarray, form: str, device: str) -> Any:
    """A C-ordered float32 table, as a user might hold it instead."""
    match form:
        case "float32":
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
        case "cupy":  # a library that runs on the CPU gets the array where it needs it
            return X if device == "cpu" else to_device(X, device)
    raise ValueError(f"unknown form {form!r}")
