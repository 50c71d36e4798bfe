"""Time gpuforest against its targets, beside its peers."""

import argparse
import sys
import tempfile
import traceback
from dataclasses import asdict, replace
from fnmatch import fnmatchcase
from pathlib import Path

from benchmarks import report
from benchmarks.breakdown import break_down
from benchmarks.jobs import OURS, PEERS, Setup
from benchmarks.machine import current_commit, describe_machine
from benchmarks.measure import measure_row
from benchmarks.results import Measurement, Result, Run, Target
from benchmarks.rows import ROWS, Row, rows_of_tables, select_rows
from benchmarks.tables import find_tables
from gpuforest._backends import DeviceError, get_backend


def main(arguments: list[str] | None = None) -> int:
    """Exits with 1 if gpuforest failed on a row. A missed target is only reported."""
    options = _parse(arguments)
    if options.list:
        print(report.format_rows(options.rows))
        return 0
    commit = options.commit or current_commit()
    run = Run(commit, describe_machine(options.device), options.scale, options.n_jobs)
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
    print(f"\n{report.describe_run(run)}\n{report.format_table(run.results)}")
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
            print(f"{row.name}, {library}: {report.format_measurement(found)}", flush=True)
        measurements[library] = found
    profile = None
    wanted = any(fnmatchcase(row.name, pattern) for pattern in options.profile.split(","))
    if wanted and setup.on_gpu and not row.kernel_cache and measurements[OURS].seconds:
        breakdown = break_down(row.job.prepare(OURS, setup), setup.device)
        print(f"\n{report.format_breakdown(row.name, breakdown)}\n", flush=True)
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


def _parse(arguments: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    add = parser.add_argument_group("what to time").add_argument
    add("--list", action="store_true", help="only show the rows, with their sizes and peers")
    add("--rows", metavar="PATTERNS", help="such as 'fit-1m*,smote*' (default: the device's rows)")
    add(
        "--tables",
        type=Path,
        metavar="FOLDER",
        help="time your own .parquet tables instead; each needs a column named target, "
        "which holds floats for a regression and anything else for classes",
    )
    add("--device", default="auto", help="auto, cpu, cuda or cuda:N; cpu-* rows always use the CPU")
    add("--scale", choices=["full", "small"], default="full", help="small only tests the benchmark")

    add = parser.add_argument_group("how").add_argument
    add("--n-jobs", type=int, default=-1, metavar="N", help="CPU threads (default: all cores)")
    add("--repeats", type=int, default=5, metavar="N", help="calls after the first (default: 5)")
    add(
        "--peers",
        nargs="+",
        choices=PEERS,
        default=PEERS,
        metavar="NAME",
        help=f"of {', '.join(PEERS)} (default: all that are installed)",
    )
    add("--no-peers", dest="peers", action="store_const", const=(), help="time only gpuforest")
    add(
        "--peer-budget",
        type=float,
        default=300,
        metavar="SECONDS",
        help="stop a peer after this long on a row (default: 300)",
    )
    add("--cache", type=Path, metavar="FOLDER", help="keep the generated workloads here")

    add = parser.add_argument_group("output").add_argument
    add(
        "--profile",
        nargs="?",
        const="*",
        default="",
        metavar="PATTERNS",
        help="show each kernel's time, for all rows or for these",
    )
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
