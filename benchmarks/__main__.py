"""Time gpuforest against its targets, beside its peers."""

import argparse
import os
import platform
import re
import subprocess
import sys
import tempfile
import traceback
from dataclasses import asdict, replace
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path
from typing import Any

from benchmarks import publish
from benchmarks.breakdown import break_down
from benchmarks.data import find_tables
from benchmarks.jobs import OURS, PEERS, Setup
from benchmarks.measure import measure_row
from benchmarks.results import Measurement, Result, Run, Target, digest_kernels
from benchmarks.rows import ROWS, Row, matches, rows_of_tables, select_rows
from gpuforest._backends import DeviceError, get_backend
from gpuforest._backends import device as devices

_PACKAGES = re.compile(r"numpy|scipy|scikit-learn|pandas|imbalanced-learn|(cupy|cuml|xgboost).*")


def main(arguments: list[str] | None = None) -> int:
    """Exits with 1 if gpuforest failed on a row. A missed target is only reported."""
    options = _parse(arguments)
    if options.list:
        print(publish.align([[r.name, str(r.job), ", ".join(r.peers)] for r in options.rows]))
        return 0
    commit, machine = options.commit or _current_commit(), _describe_machine(options.device)
    date = datetime.now(UTC).isoformat(timespec="seconds")
    run = Run(commit, machine, options.scale, options.n_jobs, date=date, kernels=digest_kernels())
    with tempfile.TemporaryDirectory() as scratch, get_backend(options.device).activate():
        folder = options.cache or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        setup = Setup(options.device, options.n_jobs, run.scale == "small", folder, Path(scratch))
        for row in options.rows:
            result = _run_row(row, replace(setup, device="cpu") if row.cpu_only else setup, options)
            times = {earlier.name: earlier.ours.seconds for earlier in run.results}
            run.results.append(replace(result, baseline_seconds=times.get(row.baseline or "")))
            if options.json:  # after each row, so that a run that is stopped loses little
                run.write(options.json)
    print(f"\n{publish.format_run(run)}")
    return int(any(result.ours.note == "failed" for result in run.results))


def _run_row(row: Row, setup: Setup, options: argparse.Namespace) -> Result:
    measurements = {}
    for library in [OURS, *(peer for peer in row.peers if peer in options.peers)]:
        try:
            found = measure_row(row, library, setup, options.repeats, options.peer_budget)
        except Exception:  # the other rows are still worth having
            traceback.print_exc()
            found = Measurement(note="failed")
        if library == OURS or found.tried:
            print(f"{row.name}, {library}: {publish.format_measurement(found)}", flush=True)
        measurements[library] = found
    profile = None
    wanted = matches(row.name, options.profile)
    if wanted and setup.on_gpu and not row.kernel_cache and measurements[OURS].seconds:
        breakdown = break_down(row.job.prepare(OURS, setup), setup.device)
        print(f"\n{row.name}: calls, time and share\n{breakdown}\n", flush=True)
        profile = asdict(breakdown)
    applies = not setup.small and (setup.on_gpu or row.cpu_only)
    return Result(
        row.name,
        str(row.job),
        setup.device,
        measurements,
        target=row.target if applies else Target(),
        target_peer=row.peers[0] if row.target.speedup else None,
        baseline=row.baseline,
        profile=profile,
    )


def _describe_machine(device: str) -> dict[str, Any]:
    cpu_info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", cpu_info.read_text()) if cpu_info.exists() else None
    packages = {package.name or "": package.version for package in metadata.distributions()}
    machine: dict[str, Any] = {
        "cpu": model[1] if model else platform.machine(),
        "n_cores": os.cpu_count(),
        "system": platform.system(),
        "python": platform.python_version(),
        "packages": {name: packages[name] for name in filter(_PACKAGES.fullmatch, packages)},
    }
    if device != "cpu":
        from gpuforest._backends.cuda.cupy_runtime import versions

        runtime: Any = devices.open_runtime(int(device.removeprefix("cuda:")))
        machine |= {"gpu": runtime.model, "gpu_bytes": runtime.total_bytes, "cuda": versions()}
    return machine


def _current_commit() -> str | None:
    """The checkout's commit, marked if files have changed; None where git cannot tell."""
    command = "git --git-dir=.git describe --always --dirty --abbrev=12"
    root = Path(__file__).parents[1]
    done = subprocess.run(command, shell=True, cwd=root, capture_output=True, text=True)
    return done.stdout.strip() or None


def _parse(arguments: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("--list", action="store_true", help="only show the rows, with their sizes and peers")
    add("--rows", metavar="PATTERNS", help="such as 'fit-1m*,smote*' (default: the device's rows)")
    add("--tables", type=Path, help="time a folder's .parquet files, each with a column 'target'")
    add("--device", default="auto", help="auto, cpu, cuda or cuda:N; cpu-* rows always use the CPU")
    add("--scale", choices=["full", "small"], default="full", help="small only tests the benchmark")
    add("--n-jobs", type=int, default=-1, help="CPU threads (default: all cores)")
    add("--repeats", type=int, default=5, help="calls after the first (default: 5)")
    add("--peers", nargs="+", choices=PEERS, default=PEERS, help="default: all that are installed")
    add("--no-peers", dest="peers", action="store_const", const=(), help="time only gpuforest")
    add("--peer-budget", type=float, default=300, help="a peer's seconds for a row (default: 300)")
    add("--cache", type=Path, metavar="FOLDER", help="keep the generated workloads here")
    add("--profile", nargs="?", const="*", default="", help="time each kernel, in all or some rows")
    add("--json", type=Path, metavar="FILE", help="write the results, for benchmarks.publish")
    add("--commit", help="for the JSON file, where git cannot tell")
    options = parser.parse_args(arguments)
    try:
        options.device = get_backend(options.device, options.n_jobs).name
        on_cpu = options.device == "cpu"
        rows = rows_of_tables(find_tables(options.tables)) if options.tables else ROWS
        default_rows = [row for row in rows if row.cpu_only == on_cpu]
        options.rows = select_rows(options.rows, rows) if options.rows else default_rows
    except (DeviceError, ValueError) as error:
        parser.error(str(error))
    if options.profile and on_cpu:
        parser.error("--profile needs a GPU")
    return options


if __name__ == "__main__":
    sys.exit(main())
