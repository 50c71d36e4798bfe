"""The tools for a GPU work, at sizes too small to mean anything."""

import sys
import time
from importlib import import_module
from types import SimpleNamespace

import pytest

from benchmarks import report
from benchmarks.breakdown import break_down
from benchmarks.jobs import OURS, Setup
from benchmarks.measure import measure_on_gpu
from benchmarks.rows import select_rows
from tests.emulator.reach import kernel_files
from tools import gpu_check, sanitized, sweep


@pytest.fixture
def timed_gpu(runtime, request, monkeypatch):
    """A GPU, with a stand-in for CuPy's events and pool if it is the emulator."""

    class Event:
        def record(self):
            self.ms = time.perf_counter() * 1000

    if "emulator" in request.node.callspec.id:
        pool = SimpleNamespace(
            free_all_blocks=runtime.reset_counters, total_bytes=lambda: runtime.peak_bytes
        )
        cuda = SimpleNamespace(
            Event=Event,
            get_elapsed_time=lambda start, end: end.ms - start.ms,
            runtime=SimpleNamespace(deviceSynchronize=runtime.synchronize),
        )
        cupy = SimpleNamespace(cuda=cuda, get_default_memory_pool=lambda: pool, ndarray=Event)
        monkeypatch.setitem(sys.modules, "cupy", cupy)
    return runtime


@pytest.mark.parametrize("name", ["fit-1m-cupy", "predict-500k-device", "neighbors"])
def test_a_gpu_row_is_measured_and_broken_down_by_kernel(timed_gpu, tmp_path, name):
    job, setup = select_rows(name)[0].job, Setup("cuda:0", n_jobs=1, small=True, folder=tmp_path)
    assert measure_on_gpu(job, setup, repeats=1).score > 0.4
    breakdown = break_down(job.prepare(OURS, setup), setup.device)
    assert 0 < breakdown.host_and_library_seconds < breakdown.seconds
    assert all(kernel in report.format_breakdown(name, breakdown) for kernel in breakdown.kernels)


def test_the_sanitizers_script_agrees_with_the_cpu_and_reaches_every_kernel_file(emulator):
    sanitized.run(n_rows=200)
    reached = {s.name for s in emulator.sources if emulator.launches.keys() & s.kernels.keys()}
    assert reached == set(kernel_files())


@pytest.mark.parametrize("failing", [None, "tests", "racecheck", "benchmark"])
def test_gpu_check_fails_if_any_step_does(emulator, monkeypatch, tmp_path, capsys, failing):
    def run(command, seconds, log=None):
        if log:
            log.write_text("the last line\n")
        return "exit status 1" if failing == (log.stem if log else "benchmark") else None

    monkeypatch.setattr(gpu_check, "run", run)
    assert gpu_check.main(["--out", str(tmp_path), "--rows", "fit-10k"]) == bool(failing)
    assert (failing or "passed") in capsys.readouterr().out.splitlines()[-1]


def test_gpu_check_says_why_a_command_failed(tmp_path):
    def run(code, seconds=60):
        return gpu_check.run([sys.executable, "-c", code], seconds, tmp_path / "log")

    assert run("print('fine')") is None
    assert (tmp_path / "log").read_text() == "fine\n"
    assert run("raise SystemExit(3)") == "exit status 3"
    assert run("import time; time.sleep(60)", seconds=0) == "stopped after 0 s"
    assert gpu_check.run([str(tmp_path / "absent")], 1).endswith("is not on the PATH")


def test_the_sweep_times_each_value_of_a_setting(timed_gpu, capsys):
    sweep.main(["neighbors.GROUP_ROWS", "--scale", "small"])
    tried = [line.split(":")[0] for line in capsys.readouterr().out.splitlines()]
    assert tried == [f"neighbors, neighbors.GROUP_ROWS = {value}" for value in (64, 32, 128)]


@pytest.mark.parametrize("name", sweep.SETTINGS)
def test_the_sweep_names_real_settings_and_rows(name):
    file, constant = name.rsplit(".", 1)
    others, rows = sweep.SETTINGS[name]
    assert getattr(import_module(f"gpuforest._backends.cuda.{file}"), constant) not in others
    assert select_rows(rows)
