"""Results as a table, and the facts that a JSON file needs to stand on its own."""

import os
import platform
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any

from benchmarks.breakdown import Breakdown
from benchmarks.jobs import OURS, PEERS
from benchmarks.measure import Measurement
from benchmarks.rows import Row
from gpuforest._backends import device as devices

_PACKAGES = re.compile(r"numpy|scipy|scikit-learn|pandas|imbalanced-learn|(cupy|cuml|xgboost).*")


@dataclass(frozen=True)
class Result:
    row: Row
    device: str
    small: bool
    measurements: dict[str, Measurement]  # by library
    breakdown: Breakdown | None = None
    baseline_seconds: float | None = None  # of the row's baseline, if this run measured it

    @property
    def ratio(self) -> float | None:
        seconds = self.measurements[OURS].seconds
        return seconds / self.baseline_seconds if seconds and self.baseline_seconds else None

    def speedup(self, peer: str) -> float | None:
        ours = self.measurements[OURS].seconds
        theirs = self.measurements.get(peer, Measurement()).seconds
        return theirs / ours if ours and theirs else None

    @property
    def target_met(self) -> bool | None:
        """None where the target does not apply to this run, or something was not measured."""
        row, seconds = self.row, self.measurements[OURS].seconds
        if self.small or seconds is None:
            return None
        if row.target_seconds and self.device != "cpu":
            return seconds <= row.target_seconds
        if row.target_speedup and (speedup := self.speedup(row.job.peers[0])):
            return speedup >= row.target_speedup
        if row.target_ratio and self.ratio:
            return self.ratio <= row.target_ratio
        return None


def format_table(results: list[Result]) -> str:
    peers = [peer for peer in PEERS if any(peer in result.measurements for result in results)]
    lines = [["row", "device", OURS, "over plain", "target", "", *peers]]
    for result in results:
        lines.append(
            [
                result.row.name,
                result.device,
                format_measurement(result.measurements[OURS]),
                f"{result.ratio:.2f}x" if result.ratio else "",
                _format_target(result.row),
                {True: "met", False: "MISSED", None: ""}[result.target_met],
                *(_format_peer(result, peer) for peer in peers),
            ]
        )
    legend = (
        "Cells: median time after a warm-up (* the first call alone), test score, peak memory,\n"
        "and for a peer its time over ours. Targets in seconds are for an H100 at full scale."
    )
    return f"{_align(lines)}\n{legend}"


def format_measurement(found: Measurement) -> str:
    if found.seconds is None:
        return f"not measured ({found.note})"
    parts = [_format_seconds(found.seconds) + ("" if found.runs else "*")]
    if found.score is not None:
        parts.append(f"{found.score:.4f}")
    if found.peak_bytes is not None:
        parts.append(f"{found.peak_bytes / 1e6:,.0f} MB")
    return ", ".join(parts)


def format_breakdown(name: str, breakdown: Breakdown) -> str:
    def line(label: str, seconds: float, calls: str = "") -> list[str]:
        return [label, calls, f"{seconds * 1000:8.2f}", f"{seconds / breakdown.seconds:6.1%}"]

    def ranked(steps: dict[str, list[float]], indent: str) -> list[list[str]]:
        order = sorted(steps, key=lambda step: -sum(steps[step]))
        return [line(indent + step, sum(steps[step]), f"{len(steps[step]):5}") for step in order]

    return _align(
        [
            [name, "calls", "      ms", " share"],
            *ranked(breakdown.kernels, ""),
            line("host and library", breakdown.host_and_library_seconds),
            *ranked(breakdown.library_steps, "  of which "),
            line("total", breakdown.seconds),
        ]
    )


def describe_machine(device: str) -> dict[str, Any]:
    cpu_info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", cpu_info.read_text()) if cpu_info.exists() else None
    machine: dict[str, Any] = {
        "cpu": model[1] if model else platform.machine(),
        "n_cores": os.cpu_count(),
        "system": platform.platform(),
        "python": sys.version.split()[0],
        "packages": {
            package.name: package.version
            for package in metadata.distributions()
            if _PACKAGES.fullmatch(package.name or "")
        },
    }
    if device != "cpu":
        from gpuforest._backends.cuda.cupy_runtime import versions

        runtime: Any = devices.open_runtime(int(device.removeprefix("cuda:")))
        machine |= {"gpu": runtime.model, "gpu_bytes": runtime.total_bytes, "cuda": versions()}
    return machine


def current_commit() -> str | None:
    """The checkout's commit, marked if files have changed; None outside git."""
    root = Path(__file__).parents[1]
    if not (root / ".git").exists() or shutil.which("git") is None:
        return None
    command = ["git", "-C", str(root), "describe", "--always", "--dirty", "--abbrev=12"]
    return (
        subprocess.run(command, capture_output=True, text=True, check=False).stdout.strip() or None
    )


def _format_target(row: Row) -> str:
    if row.target_speedup:
        return f"{row.target_speedup:g}x {row.job.peers[0]}"
    if row.target_ratio:
        return f"{row.target_ratio:g}x {row.baseline}"
    return _format_seconds(row.target_seconds) if row.target_seconds else ""


def _format_peer(result: Result, peer: str) -> str:
    if peer not in result.measurements:
        return ""
    speedup = result.speedup(peer)
    return format_measurement(result.measurements[peer]) + (f", {speedup:.2f}x" if speedup else "")


def _format_seconds(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 0.9995 else f"{seconds * 1000:.3g} ms"


def _align(lines: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)
