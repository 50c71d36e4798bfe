"""Time gpuforest against its targets, beside its peers."""

import argparse
import json
import sys
import tempfile
import traceback
from dataclasses import asdict, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from benchmarks import report
from benchmarks.breakdown import break_down
from benchmarks.jobs import OURS, PEERS, Setup
from benchmarks.measure import Measurement, measure_row
from benchmarks.rows import ROWS, Row, select_rows
from gpuforest._backends import DeviceError, get_backend


def main(arguments: list[str] | None = None) -> int:
    """Exits with 1 if gpuforest failed on a row. A missed target is only reported."""
    options = _parse(arguments)
    record: dict[str, Any] = {
        "commit": options.commit or report.current_commit(),
        "machine": report.describe_machine(options.device),
        "scale": options.scale,
        "n_jobs": options.n_jobs,
        "rows": [],
    }
    results: list[report.Result] = []
    with tempfile.TemporaryDirectory() as scratch, get_backend(options.device).activate():
        folder = options.cache or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        for row in options.rows:
            times = {result.row.name: result.measurements[OURS].seconds for result in results}
            plain = times.get(row.baseline) if row.baseline else None
            results.append(replace(_run_row(row, options, folder), baseline_seconds=plain))
            record["rows"].append(_as_json(results[-1]))
            if options.json:  # after each row, so that a run that is stopped loses little
                options.json.write_text(json.dumps(record, indent=1) + "\n")
    machine = record["machine"]
    print(f"\n{machine.get('gpu', 'No GPU')}; {machine['cpu']}, {machine['n_cores']} cores")
    print(report.format_table(results))
    return int(any(result.measurements[OURS].note == "failed" for result in results))


def _run_row(row: Row, options: argparse.Namespace, folder: Path) -> report.Result:
    device = "cpu" if row.cpu_only else options.device
    setup = Setup(device, options.n_jobs, options.scale == "small", folder)
    peers = [] if row.kernel_cache else [peer for peer in row.job.peers if peer in options.peers]
    measurements = {}
    for library in [OURS, *peers]:
        try:
            found = measure_row(row, library, setup, options.repeats, options.peer_budget)
        except Exception:  # the other rows are still worth having
            traceback.print_exc()
            found = Measurement(note="failed")
        measurements[library] = found
        print(f"{row.name}, {library}: {report.format_measurement(found)}", flush=True)
    breakdown = None
    wanted = any(fnmatchcase(row.name, pattern) for pattern in options.profile.split(","))
    if wanted and setup.on_gpu and not row.kernel_cache and measurements[OURS].seconds:
        breakdown = break_down(row.job.prepare(OURS, setup), device)
        print(f"\n{report.format_breakdown(row.name, breakdown)}\n", flush=True)
    return report.Result(row, device, setup.small, measurements, breakdown)


def _as_json(result: report.Result) -> dict[str, Any]:
    return {**asdict(result.row), "target_met": result.target_met, "ratio": result.ratio} | {
        key: value for key, value in asdict(result).items() if key not in ("row", "small")
    }


def _parse(arguments: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "python -m benchmarks",
        description=__doc__,
        epilog="Rows: " + ", ".join(row.name for row in ROWS),
    )
    add = parser.add_argument
    add("--rows", metavar="PATTERNS", help="such as 'fit-1m*,smote*' (default: the device's rows)")
    add("--device", default="auto", help="auto, cpu, cuda or cuda:N; cpu-* rows always use the CPU")
    add("--scale", choices=["full", "small"], default="full", help="small only tests the benchmark")
    add("--n-jobs", type=int, default=-1, help="CPU threads of each forest (default: all cores)")
    add("--repeats", type=int, default=5, help="timed calls after the warm-up (default: 5)")
    add("--peers", nargs="+", choices=PEERS, default=PEERS, help="(default: all)")
    add("--no-peers", dest="peers", action="store_const", const=())
    add(
        "--peer-budget",
        type=float,
        default=60,
        metavar="SECONDS",
        help="stop a peer after this long on a row (default: 60)",
    )
    add(
        "--profile",
        nargs="?",
        const="*",
        default="",
        metavar="PATTERNS",
        help="show each kernel's time, for all rows or for these",
    )
    add("--cache", type=Path, metavar="FOLDER", help="keep the generated workloads here")
    add("--json", type=Path, metavar="FILE", help="write every measurement here")
    add("--commit", help="for the JSON file, where git cannot tell")
    options = parser.parse_args(arguments)
    try:
        options.device = get_backend(options.device, options.n_jobs).name
        on_cpu = options.device == "cpu"
        default_rows = [row for row in ROWS if row.cpu_only == on_cpu]
        options.rows = select_rows(options.rows) if options.rows else default_rows
    except (DeviceError, ValueError) as error:
        parser.error(str(error))
    if options.profile and on_cpu:
        parser.error("--profile needs a GPU")
    return options


if __name__ == "__main__":
    sys.exit(main())
