"""The mutation tool tells a fault that a test catches from one that it does not."""

import sys

from gpuforest._backends.cuda.source import KERNEL_FOLDER
from tools import mutate

TEST = "tests/backends/neighbors/test_points.py::test_ranges_see_the_first_and_the_last_row"


def test_a_plain_atomic_is_caught_only_by_a_test_that_runs_it(emulator, monkeypatch, capsys):
    file = KERNEL_FOLDER / "neighbors/points.cu"
    first, *_, last = (mutant for mutant in mutate.find_mutants(file) if mutant.kind == "atomics")
    monkeypatch.setattr(mutate, "find_mutants", lambda path: [first, last])
    monkeypatch.setattr(sys, "argv", ["mutate", str(file), "--tests", TEST])
    mutate.main()
    *verdicts, _ = capsys.readouterr().out.splitlines()
    assert verdicts == [f"caught    {first}", f"survived  {last}"]
