"""What a run found, how it is judged, and the JSON file that keeps it."""

import hashlib
import json
import math
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from benchmarks.jobs import OURS
from gpuforest._backends.cuda.source import KERNEL_FOLDER

NOT_INSTALLED, NEEDS_GPU = "not installed", "needs a GPU"
SPARE_BYTES = 10**8


@dataclass(frozen=True)
class Target:
    seconds: float | None = None  # the most time on an H100
    speedup: float | None = None  # the least, over the row's first peer
    memory: float | None = None  # the most peak memory beyond SPARE_BYTES, over that peer's
    ratio: float | None = None  # the most time, over that of the row's baseline


@dataclass(frozen=True)
class Measurement:
    seconds: float | None = None  # the median of the repeats, or the first call's if there are none
    first_seconds: float | None = None
    n_repeats: int | None = None
    spread: float | None = None  # the slowest repeat's time over the fastest's
    score: float | None = None
    peak_bytes: int | None = None  # what the first call adds, on the device that it runs on
    note: str = ""  # why it was not measured

    @property
    def tried(self) -> bool:
        return self.note not in (NOT_INSTALLED, NEEDS_GPU)


@dataclass(frozen=True)
class Result:
    name: str
    job: str
    device: str
    measurements: dict[str, Measurement]  # by library: ours, then the row's peers in order
    target: Target = field(default_factory=Target)  # the parts that apply to this run
    target_peer: str | None = None
    baseline: str | None = None
    baseline_seconds: float | None = None  # if this run measured it
    profile: dict[str, Any] | None = None  # each kernel's time

    @property
    def ours(self) -> Measurement:
        return self.measurements[OURS]

    @property
    def fastest_peer(self) -> str | None:
        """If none finished, the first that was tried."""
        peers = [name for name, found in self.measurements.items() if name != OURS and found.tried]
        return min(peers, key=lambda peer: self.of(peer).seconds or math.inf, default=None)

    @property
    def speedup(self) -> float | None:
        """Over the fastest peer."""
        return _divide(self.of(self.fastest_peer).seconds, self.ours.seconds)

    @property
    def ratio(self) -> float | None:
        return _divide(self.ours.seconds, self.baseline_seconds)

    def of(self, peer: str | None) -> Measurement:
        return self.measurements.get(peer or "", Measurement())

    def verdicts(self) -> dict[str, bool]:
        """Whether each part of the target is met, for the parts that were measured."""
        ours, theirs = self.ours, self.of(self.target_peer)
        figures = {
            "seconds": ours.seconds,
            "speedup": _divide(theirs.seconds, ours.seconds),
            "memory": _divide(ours.peak_bytes and ours.peak_bytes - SPARE_BYTES, theirs.peak_bytes),
            "ratio": self.ratio,
        }
        return {
            part: figure >= limit if part == "speedup" else figure <= limit
            for part, limit in asdict(self.target).items()
            if limit and (figure := figures[part]) is not None
        }


@dataclass(frozen=True)
class Run:
    commit: str | None
    machine: dict[str, Any]
    scale: str
    n_jobs: int
    results: list[Result] = field(default_factory=list)
    date: str = ""  # of its start, in UTC; of two records of a row, the later one counts
    kernels: str = ""  # what `digest_kernels` gave
    transcribed: str = ""  # if the figures were typed in: what a reader should know of them

    def write(self, path: Path) -> None:
        """One line for each row, without what is unset. It names no path of this machine."""
        path.parent.mkdir(parents=True, exist_ok=True)
        head = asdict(self)
        rows = ",\n".join(
            json.dumps(_compact(row), ensure_ascii=False) for row in head.pop("results")
        )
        path.write_text(f'{json.dumps(head)[:-1]}, "results": [\n{rows}\n]}}\n', encoding="utf-8")

    @classmethod
    def read(cls, path: Path) -> "Run":
        try:
            head = json.loads(path.read_text(encoding="utf-8"))
            return cls(**head | {"results": [_as_result(row) for row in head["results"]]})
        except (KeyError, TypeError, ValueError) as error:
            raise ValueError(f"{path} was not written by `python -m benchmarks --json`.") from error


def digest_kernels() -> str:
    texts = [path.read_text("utf-8") for path in sorted(KERNEL_FOLDER.rglob("*.cu*"))]
    return hashlib.sha256("".join(texts).encode()).hexdigest()[:12]


def _as_result(row: dict[str, Any]) -> Result:
    measurements = {name: Measurement(**found) for name, found in row["measurements"].items()}
    row.update(measurements=measurements, target=Target(**row["target"]))
    return Result(**row)


def _compact(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _compact(part) for key, part in value.items() if part not in (None, "")}
    if isinstance(value, list):
        return [_compact(part) for part in value]
    return float(f"{value:.5g}") if isinstance(value, float) else value


def _divide(top: float | None, bottom: float | None) -> float | None:
    return round(top / bottom, 9) if top is not None and bottom else None
