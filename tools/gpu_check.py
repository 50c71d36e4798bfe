"""Check everything that needs a real GPU: device tests, compute-sanitizer, and the targets.

Options not listed here go to `python -m benchmarks`.
"""

import argparse
import os
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.rows import GPU_TARGETS, select_rows
from gpuforest._backends import DeviceError, get_backend

CHECK_SECONDS = 300  # for the tests and the sanitizer, which run side by side
TOTAL_SECONDS = 470
SHOWN_LINES = 40

_ROOT = Path(__file__).parents[1]
_ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}


def check_commands() -> dict[str, list[str]]:
    n_workers = min(max((os.cpu_count() or 1) - 4, 1), 12)
    sanitizer = ["compute-sanitizer", "--error-exitcode", "1", "--print-limit", "10"]
    script = [sys.executable, "-m", "tools.sanitized"]
    return {
        "tests": [sys.executable, "-m", "pytest", "-q", "-m", "gpu", "-n", str(n_workers)],
        # CuPy probes for driver features with calls that may fail.
        "memcheck": [
            *sanitizer,
            "--tool",
            "memcheck",
            "--report-api-errors",
            "no",
            *script,
            "9001",
        ],
        # This tool is much slower. Its fewer rows still give nodes of every size.
        "racecheck": [
            *sanitizer,
            "--tool",
            "racecheck",
            "--kernel-name-exclude",
            "kns=cub",
            *script,
            "901",
        ],
    }


def run(command: list[str], seconds: float, log: Path | None = None) -> str | None:
    """Why a command failed, or None. Without a log it prints, and may use all cores."""
    with open(log or os.devnull, "w") as file:
        try:
            process = subprocess.Popen(
                command,
                cwd=_ROOT,
                env=os.environ | (_ONE_THREAD if log else {}),
                stdout=file if log else None,
                stderr=subprocess.STDOUT,
                process_group=0,
            )
        except FileNotFoundError:
            return f"{command[0]} is not on the PATH"
    try:
        return f"exit status {status}" if (status := process.wait(seconds)) else None
    except subprocess.TimeoutExpired:
        return f"stopped after {seconds:.0f} s"
    finally:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)  # the workers too
            process.wait()


def check(name: str, command: list[str], folder: Path) -> bool:
    start, log = time.monotonic(), folder / f"{name}.log"
    failure = run(command, CHECK_SECONDS, log)
    tail = log.read_text(errors="replace").splitlines()[-SHOWN_LINES if failure else -1 :]
    verdict = f"FAILED ({failure})" if failure else "passed"
    heading = f"== {name}: {verdict} in {time.monotonic() - start:.0f} s; see {log}"
    print("\n".join([heading, *tail]), flush=True)
    return failure is None


def main(arguments: list[str] | None = None) -> int:
    deadline = time.monotonic() + TOTAL_SECONDS
    parser = argparse.ArgumentParser("python -m tools.gpu_check", description=__doc__)
    parser.add_argument("--out", type=Path, default=_ROOT / "build/gpu-check", help="for logs")
    parser.add_argument("--rows", default=",".join(row.name for row in GPU_TARGETS))
    options, others = parser.parse_known_args(arguments)
    try:
        rows = select_rows(options.rows)
        get_backend("cuda")  # or the device tests would be skipped, and pass
    except (DeviceError, ValueError) as error:
        parser.error(str(error))
    out = options.out.resolve()
    out.mkdir(parents=True, exist_ok=True)

    with tempfile.TemporaryDirectory() as cache:
        with ThreadPoolExecutor(6) as pool:
            checks = {n: pool.submit(check, n, c, out) for n, c in check_commands().items()}
            inputs = {data for row in rows for data in row.job.inputs}
            list(pool.map(lambda data: data.generate(Path(cache)), inputs))
        failed = [name for name, passed in checks.items() if not passed.result()]
        # Timing starts only now that nothing else uses the GPU.
        benchmark = [sys.executable, "-m", "benchmarks", "--device", "cuda", "--rows", options.rows]
        benchmark += ["--no-peers", "--profile", "fit-1m", "--repeats", "3", "--cache", cache]
        benchmark += ["--json", str(out / "benchmarks.json"), *others]
        if failure := run(benchmark, deadline - time.monotonic()):
            failed.append(f"benchmark ({failure})")
    print(f"FAILED: {', '.join(failed)}" if failed else "The tests and the sanitizer passed.")
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
