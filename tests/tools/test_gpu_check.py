"""The GPU check and its sanitizer's script work, as far as the emulator can tell."""

import sys

import pytest

from tests.emulator.reach import kernel_files
from tools import gpu_check, sanitized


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
