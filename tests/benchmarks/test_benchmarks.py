"""The benchmark works, at sizes too small to mean anything."""

import json
import sys
import time
from importlib import import_module
from types import SimpleNamespace

import pytest

from benchmarks import gpu_check, report, sanitized, sweep
from benchmarks.__main__ import main
from benchmarks.breakdown import break_down
from benchmarks.jobs import OURS, Setup
from benchmarks.measure import Measurement, measure_on_gpu, measure_row
from benchmarks.rows import ROWS, select_rows
from gpuforest._backends.cuda.source import KERNEL_FOLDER


@pytest.fixture
def small(tmp_path):
    return Setup("cpu", n_jobs=1, small=True, folder=tmp_path)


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


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row.name)
def test_every_row_runs_for_us_and_for_the_first_peer(row, small):
    # imbalanced-learn lacks the first, and only comes near the counts in the second.
    if getattr(row.job, "sampler", None) in ("ClusterSMOTE", "ADASYN"):
        X, y = row.job.prepare(OURS, small).run()
        assert len(X) == len(y) == 2 * y.sum()
        return
    if not row.job.peers:
        trial = row.job.prepare(OURS, small)
        assert trial.score(trial.run()) > 0.45
        return
    pytest.importorskip(row.job.peers[0])
    trials = [row.job.prepare(library, small) for library in (OURS, row.job.peers[0])]
    ours, theirs = (trial.run() for trial in trials)
    if trials[0].score:
        assert trials[0].score(ours) == pytest.approx(trials[1].score(theirs), abs=0.25)
    else:
        assert [len(part) for part in ours] == [len(part) for part in theirs]


def test_the_command_prints_a_table_and_writes_json(tmp_path, capsys):
    options = "--device cpu --scale small --rows cpu-fit-2k,first-fit-cold --peers sklearn cuml"
    path = tmp_path / "results.json"
    assert main([*options.split(), "--n-jobs", "1", "--commit", "abc", "--json", str(path)]) == 0
    record = json.loads(path.read_text())
    assert (record["commit"], record["scale"]) == ("abc", "small")
    assert "scikit-learn" in record["machine"]["packages"]
    first_fit, fit = record["rows"]
    assert first_fit["measurements"][OURS]["seconds"] is None
    assert fit["target_met"] is None
    for library in (OURS, "sklearn"):
        assert len(fit["measurements"][library]["runs"]) >= 5
        assert 0.4 < fit["measurements"][library]["score"] <= 1
    assert "not measured (needs a GPU)" in capsys.readouterr().out.splitlines()[-3]


def test_a_peer_past_its_budget_is_not_measured(tmp_path):
    (row,) = select_rows("cpu-fit-20k")
    full = Setup("cpu", n_jobs=1, small=False, folder=tmp_path)
    assert measure_row(row, "sklearn", full, repeats=1, budget=0) == Measurement(note="over 0 s")


def test_a_pattern_that_matches_nothing_is_an_error(capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["--device", "cpu", "--rows", "fit-1m,fitt*"])
    assert "No row matches 'fitt*'" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "device", "ours", "theirs", "verdict"),
    [
        ("fit-1m", "cuda:0", 0.25, None, True),
        ("fit-1m", "cuda:0", 0.26, None, False),
        ("fit-1m", "cpu", 0.26, None, None),
        ("cpu-fit-2k", "cpu", 1.0, 2.0, True),
        ("cpu-fit-2k", "cpu", 1.0, 1.9, False),
        ("cpu-fit-2k", "cpu", 1.0, None, None),
    ],
)
def test_a_target_is_judged_only_on_what_was_measured(name, device, ours, theirs, verdict):
    measurements = {OURS: Measurement(ours), "sklearn": Measurement(theirs)}
    result = report.Result(select_rows(name)[0], device, False, measurements)
    assert result.target_met is verdict
    assert ("MISSED" in report.format_table([result])) == (verdict is False)


@pytest.mark.parametrize(("plain", "verdict"), [(2.0, True), (1.9, False), (None, None)])
def test_a_feature_is_judged_against_the_plain_row(plain, verdict):
    (row,) = select_rows("fit-1m-weights")
    result = report.Result(row, "cuda:0", False, {OURS: Measurement(3.0)}, baseline_seconds=plain)
    assert result.target_met is verdict
    assert ("1.50x" in report.format_table([result])) == (verdict is True)


def test_the_command_divides_by_the_plain_row(tmp_path, monkeypatch):
    def measure(row, *_):
        return Measurement(3.0 if row.baseline else 2.0)

    monkeypatch.setattr("benchmarks.__main__.measure_row", measure)
    options = "--device cpu --no-peers --rows cpu-fit-20k-oblique,cpu-fit-20k,cpu-predict-*-oblique"
    main([*options.split(), "--json", str(tmp_path / "results.json")])
    rows = json.loads((tmp_path / "results.json").read_text())["rows"]
    assert [row["ratio"] for row in rows] == [None, 1.5, None]


def test_a_baseline_runs_before_its_variants():
    names = [row.name for row in ROWS]
    assert all(row.baseline in [None, *names[:place]] for place, row in enumerate(ROWS))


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
    assert reached == {path.stem for path in KERNEL_FOLDER.glob("*.cu")}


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
    file, constant = name.split(".")
    others, rows = sweep.SETTINGS[name]
    assert getattr(import_module(f"gpuforest._backends.cuda.{file}"), constant) not in others
    assert select_rows(rows)
