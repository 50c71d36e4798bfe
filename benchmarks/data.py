"""The tables that are timed: generated ones, scikit-learn's own, and a user's Parquet files."""

from dataclasses import dataclass, replace
from functools import lru_cache
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse
from sklearn import datasets
from sklearn.model_selection import train_test_split

from benchmarks import workloads
from gpuforest._tables import to_device

TEST_ROWS = 50_000
HELD_OUT_SHARE = 0.3
BUNDLED = ("digits", "breast_cancer", "diabetes")
CATEGORICAL = (0, 2, 3, 5, 8, 12, 16, 20)  # in the forms that have such columns


@dataclass(frozen=True)
class Data:
    """A call of one function in `workloads`, kept in a folder that every process shares."""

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
            options = {"n_classes": self.n_classes} if self.n_classes else {}
            workload = getattr(workloads, self.kind)
            arrays = workload(self.n_rows, self.n_columns, seed=self.seed, **options)
            for path, array in zip(paths, arrays, strict=True):
                partial = path.with_suffix(".partial.npy")
                np.save(partial, array)
                partial.replace(path)
        return paths

    def load(self, folder: Path) -> tuple[np.ndarray, np.ndarray]:
        X, y = map(np.load, self.generate(folder))
        return X, y


@dataclass(frozen=True)
class Table:
    """One side of a fixed, shuffled split. A target of floats makes it a regression."""

    source: str | Path  # one of BUNDLED, or a Parquet file with a column named "target"
    held_out: bool = False
    most_rows: int | None = None

    def __str__(self) -> str:
        return f"{self.name}, {self.n_rows:,} \N{MULTIPLICATION SIGN} {self.n_columns:,}"

    @property
    def name(self) -> str:
        return self.source.stem if isinstance(self.source, Path) else self.source.replace("_", "-")

    @property
    def kind(self) -> str:
        _, y = _read(self.source)
        if y.dtype.kind == "f":
            return "regression"
        return "binary" if y.max() == 1 else "multiclass"

    @property
    def n_rows(self) -> int:
        return len(self._rows())

    @property
    def n_columns(self) -> int:
        return _read(self.source)[0].shape[1]

    def for_testing(self, n_rows: int | None = None) -> "Table":
        """The held-out side, of at most `n_rows` rows."""
        return replace(self, held_out=True, most_rows=n_rows)

    def load(self, as_numbers: bool) -> tuple[Any, np.ndarray]:
        """A file's frame is left as it was read, unless it is wanted `as_numbers`."""
        (X, y), rows = _read(self.source), self._rows()
        if isinstance(X, np.ndarray):
            return X[rows], y[rows]
        return _as_numbers(X)[rows] if as_numbers else X.iloc[rows], y[rows]

    def _rows(self) -> np.ndarray:
        rows = np.arange(len(_read(self.source)[1]))
        sides = train_test_split(rows, test_size=HELD_OUT_SHARE, random_state=0)
        return sides[self.held_out][: self.most_rows]


def find_tables(folder: Path) -> list[Table]:
    """Every Parquet file of a folder. Each is read once here, so that a bad one fails early."""
    paths = sorted(folder.glob("*.parquet"))
    if not paths:
        raise ValueError(f"{folder} holds no .parquet file.")
    for path in paths:
        _read(path)
    return [Table(path) for path in paths]


@lru_cache(maxsize=1)
def _read(source: str | Path) -> tuple[Any, np.ndarray]:
    if isinstance(source, str):
        X, y = getattr(datasets, f"load_{source}")(return_X_y=True)
        return X.astype(np.float32), y
    frame = import_module("pandas").read_parquet(source)
    if "target" not in frame:
        raise ValueError(f'{source.name} has no column named "target".')
    target = frame.pop("target")
    if target.isna().any():
        raise ValueError(f"{source.name} has missing values in its target.")
    if target.dtype.kind == "f":
        return frame, target.to_numpy(np.float64)
    return frame, target.factorize(sort=True)[0].astype(np.int32)


def _as_numbers(frame: Any) -> np.ndarray:
    """Float32, with ordinal codes for text, categories and dates, and NaN for what is missing."""
    X = np.empty(frame.shape, np.float32)
    for place, (_, column) in enumerate(frame.items()):
        if column.dtype.kind in "biuf":
            X[:, place] = column.to_numpy(np.float32, na_value=np.nan)
        else:
            codes, _ = column.factorize(sort=True)
            X[:, place] = np.where(codes < 0, np.nan, codes)
    return X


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
            return import_module("pandas").DataFrame(X).add_prefix("x")
        case "polars":
            return import_module("polars").DataFrame(np.asfortranarray(X), orient="row")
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
        case "words":  # each cell is a word of 32,768, and few of those are common
            words = (np.rint(20 * X**3).astype(int) * X.shape[1] + np.arange(X.shape[1])) % 2**15
            ones, rows = np.ones(X.size, X.dtype), np.arange(len(X)).repeat(X.shape[1])
            return sparse.csr_matrix((ones, (rows, words.ravel())), (len(X), 2**15))
        case "cupy":  # a library that runs on the CPU gets the array where it needs it
            return X if device == "cpu" else to_device(X, device)
    raise ValueError(f"unknown form {form!r}")
