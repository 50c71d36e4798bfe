"""How the command times, weighs and records a row."""

import platform
from itertools import count
from types import SimpleNamespace

import numpy as np
import pytest

from benchmarks import measure
from benchmarks.__main__ import main
from benchmarks.jobs import OURS, Setup, Trial
from benchmarks.results import Measurement, Run, Target, digest_kernels
from benchmarks.rows import select_rows

needs_glibc = pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc")


@needs_glibc
def test_the_command_prints_a_table_and_writes_json(tmp_path, capsys):
    options = "--device cpu --scale small --rows cpu-predict-breast*,*-cold --peers sklearn cuml"
    path = tmp_path / "new" / "results.json"
    assert main([*options.split(), "--n-jobs", "1", "--commit", "abc", "--json", str(path)]) == 0
    run = Run.read(path)
    assert (run.commit, run.scale, run.kernels) == ("abc", "small", digest_kernels())
    assert "scikit-learn" in run.machine["packages"]
    first_fit, predict = run.results
    assert first_fit.ours == Measurement(note="needs a GPU")
    assert first_fit.target == Target()
    assert predict.fastest_peer == "sklearn"
    for found in (predict.ours, predict.of("sklearn")):
        assert found.n_repeats >= 5
        assert 0.9 < found.score <= 1
        assert 0 <= found.peak_bytes < 10**7
    assert "needs a GPU" in capsys.readouterr().out.splitlines()[-3]
    assert "/" not in path.read_text().replace(run.machine["cpu"], "")


def test_the_command_divides_by_the_plain_row_and_times_no_peer_for_an_input(tmp_path, monkeypatch):
    def measure_row(row, *_):
        return Measurement(3.0 if row.baseline else 2.0)

    monkeypatch.setattr("benchmarks.__main__.measure_row", measure_row)
    rows, path = "cpu-fit-20k-pandas,cpu-fit-20k,cpu-predict-*-oblique", tmp_path / "results.json"
    main(["--device", "cpu", "--peers", "sklearn", "--rows", rows, "--json", str(path)])
    plain, frame, oblique = Run.read(path).results
    assert (plain.ratio, frame.ratio, oblique.ratio) == (None, 1.5, None)
    assert (plain.verdicts(), frame.verdicts()) == ({"speedup": False}, {"ratio": True})
    assert list(frame.measurements) == [OURS]


def test_listing_shows_sizes_and_peers(capsys):
    assert main(["--device", "cpu", "--list", "--rows", "cpu-smote-200k"]) == 0
    assert capsys.readouterr().out.split("  ") == [
        "cpu-smote-200k",
        "imbalanced, 200,000 \N{MULTIPLICATION SIGN} 32",
        "imblearn\n",
    ]


@pytest.mark.parametrize(
    ("options", "message"),
    [("--rows fit-1m,fitt*", "No row matches 'fitt*'"), ("--tables absent", "no .parquet")],
)
def test_a_bad_option_is_an_error_before_anything_is_timed(options, message, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["--device", "cpu", *options.split()])
    assert message in capsys.readouterr().err


def test_a_peer_past_its_budget_is_not_measured(tmp_path):
    (row,) = select_rows("cpu-fit-20k")
    found = measure.measure_row(row, "sklearn", Setup("cpu", 1, False, tmp_path), 1, budget=0)
    assert found == Measurement(note="over 0 s")


@pytest.mark.parametrize(
    ("seconds", "on_gpu", "n_repeats"), [(1, False, 3), (3, False, 1), (6, False, 0), (6, True, 1)]
)
def test_long_calls_are_repeated_less(seconds, on_gpu, n_repeats, monkeypatch):
    monkeypatch.setattr(measure, "time", SimpleNamespace(perf_counter=count(0, seconds).__next__))
    monkeypatch.setattr(measure, "wait_for_gpu", lambda: None)
    *_, found = measure.time_trial(Trial(lambda: 2, lambda two: two), 3, None, on_gpu)
    assert (found.seconds, found.n_repeats, found.score) == (seconds, n_repeats, 2)


@needs_glibc
def test_the_peak_ignores_an_earlier_peak_and_counts_memory_that_is_reused():
    def blocks():  # 50 MB, in pieces that malloc keeps when they are freed
        return [np.ones(50_000, np.uint8) for _ in range(1000)]

    np.ones(200_000_000, np.uint8)
    pinned = blocks()[-1]
    peak = measure.reset_resident_peak()
    before = peak()
    assert len(blocks()[0]) == len(pinned)
    assert 45e6 < peak() - before < 70e6
