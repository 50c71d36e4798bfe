"""The jobs that store a forest, or exchange it with scikit-learn."""

import pickle
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import gpuforest
from benchmarks.fitting import OnForest
from benchmarks.jobs import OURS, Setup, Trial


@dataclass(frozen=True)
class Save(OnForest):
    """Against a pickle, and scored by what the file holds. Only gpuforest waits for the disk."""

    @property
    def peers(self) -> tuple[str, ...]:
        return ("sklearn",)

    def prepare(self, library: str, setup: Setup) -> Trial:
        forest, path = self.fit.fitted(library, setup), setup.folder / library
        return Trial(
            run=lambda: _save(library, forest, path),
            score=lambda _: self.fit.score(_load(library, path), library, setup),
        )


@dataclass(frozen=True)
class Load(Save):
    """Reads come from the operating system's cache."""

    def prepare(self, library: str, setup: Setup) -> Trial:
        path = setup.folder / library
        _save(library, self.fit.fitted(library, setup), path)
        score = partial(self.fit.score, library=library, setup=setup)
        return Trial(lambda: _load(library, path), score)


@dataclass(frozen=True)
class Exchange(OnForest):
    """Scored by the converted forest."""

    to_sklearn: bool

    def prepare(self, library: str, setup: Setup) -> Trial:
        forest = self.fit.fitted(library, setup)
        score = partial(self.fit.score, library=library, setup=setup)
        if self.to_sklearn:
            return Trial(forest.to_sklearn, score)
        return Trial(partial(gpuforest.from_sklearn, forest.to_sklearn(), setup.device), score)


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
