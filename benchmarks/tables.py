"""Real tables: those that come with scikit-learn, and a user's own Parquet files."""

from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from sklearn import datasets
from sklearn.model_selection import train_test_split

BUNDLED = ("digits", "breast_cancer", "diabetes")
HELD_OUT_SHARE = 0.3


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
    import pandas

    frame = pandas.read_parquet(source)
    if "target" not in frame:
        raise ValueError(f'{source.name} has no column named "target".')
    target = frame.pop("target")
    if target.isna().any():
        raise ValueError(f"{source.name} has missing values in its target.")
    if target.dtype.kind == "f":
        return frame, target.to_numpy(np.float64)
    return frame, pandas.factorize(target, sort=True)[0].astype(np.int32)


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
