"""Model files, against scikit-learn's pickles. Reads come from the operating system's cache."""

import pickle
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar

import gpuforest
from benchmarks.data import Data
from benchmarks.jobs import OURS, Fit, Setup, Trial


@dataclass(frozen=True)
class Save:
    """Scored by the accuracy or R² of what the file holds. Only gpuforest waits for the disk."""

    fit: Fit

    peers: ClassVar = ("sklearn",)

    @property
    def inputs(self) -> tuple[Data, Data]:
        return self.fit.data, replace(self.fit.data, n_rows=50_000, seed=1)

    def prepare(self, library: str, setup: Setup) -> Trial:
        training, test = map(setup.load, self.inputs)
        forest, path = self.fit.forest(library, setup).fit(*training), setup.folder / library
        return Trial(
            run=lambda: _save(library, forest, path),
            score=lambda _: _load(library, path).score(*test),
        )


@dataclass(frozen=True)
class Load(Save):
    def prepare(self, library: str, setup: Setup) -> Trial:
        training, test = map(setup.load, self.inputs)
        path = setup.folder / library
        _save(library, self.fit.forest(library, setup).fit(*training), path)
        return Trial(run=lambda: _load(library, path), score=lambda forest: forest.score(*test))


def _save(library: str, forest: Any, path: Path) -> None:
    if library == OURS:
        forest.save(path)
    else:
        with path.open("wb") as file:
            pickle.dump(forest, file, pickle.HIGHEST_PROTOCOL)


def _load(library: str, path: Path) -> Any:
    if library == OURS:
        return gpuforest.load(path)
    with path.open("rb") as file:
        return pickle.load(file)
