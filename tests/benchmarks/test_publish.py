"""How results are judged, kept and shown."""

from dataclasses import replace

import pytest

from benchmarks import publish
from benchmarks.jobs import OURS
from benchmarks.results import Measurement, Result, Run, Target, digest_kernels

MACHINE = {"cpu": "Z80", "n_cores": 4, "packages": {"scikit-learn": "1.9", "xgboost-cpu": "3.2"}}


def result(name, ours, device="cpu", **peers):
    found = {key: Measurement(seconds) for key, seconds in {OURS: ours, **peers}.items()}
    return Result(name, "a job", device, found)


def run_of(*results, commit="abc", n_jobs=1, **others):
    return Run(commit, MACHINE, "full", n_jobs, list(results), **others)


def test_the_manuals_tables_are_those_of_the_records():
    page = publish.PAGE.read_text("utf-8")
    assert "| `fit-1m` |" in publish.write_tables("<!-- gpu: targets -->\n<!-- end -->")
    assert publish.write_tables(page) == page, "run `python -m benchmarks.publish`"


@pytest.mark.parametrize(
    ("target", "verdicts"),
    [
        (Target(), {}),
        (Target(seconds=1), {"seconds": True}),
        (Target(seconds=0.9), {"seconds": False}),
        (Target(speedup=2, memory=1.4), {"speedup": True, "memory": False}),
        (Target(speedup=2.1, memory=1.5), {"speedup": False, "memory": True}),
        (Target(speedup=2, ratio=1.9), {"speedup": True, "ratio": False}),
        (Target(ratio=2), {"ratio": True}),
    ],
)
def test_each_part_of_a_target_is_judged_against_its_own_peer(target, verdicts):
    found = {
        OURS: Measurement(1.0, peak_bytes=250_000_000),
        "sklearn": Measurement(2.0, peak_bytes=100_000_000),
        "xgboost": Measurement(0.5, peak_bytes=999_000_000),
    }
    row = Result("fit", "a job", "cpu", found, target, "sklearn", "plain", baseline_seconds=0.5)
    assert row.verdicts() == verdicts
    assert publish.format_run(run_of(row)).count("missed") == list(verdicts.values()).count(False)


def test_what_was_not_measured_is_not_judged():
    target = Target(speedup=2, memory=1.5, ratio=2)
    row = replace(result("fit", 1.0, sklearn=None), target=target, target_peer="sklearn")
    assert (row.verdicts(), row.speedup) == ({}, None)
    assert publish.format_run(run_of(row)).count("not judged") == 3


def test_the_speedup_is_over_the_fastest_peer_that_finished():
    row = result("fit", 2.0, sklearn=8.0, xgboost=3.0, cuml=None)
    assert (row.fastest_peer, row.speedup) == ("xgboost", 1.5)


def test_a_peer_that_was_stopped_is_shown_and_one_that_is_absent_is_not():
    row = result("fit", 2.0)
    row.measurements["xgboost"] = Measurement(note="not installed")
    assert row.fastest_peer is None
    row.measurements["sklearn"] = Measurement(note="over 9 s")
    assert "scikit-learn  2 s / over 9 s" in publish.format_run(run_of(row))


def test_a_run_is_read_as_it_was_written_with_a_line_for_each_row(tmp_path):
    run = run_of(replace(result("a", 0.25, sklearn=None), target=Target(1)), result("b", 2.0))
    run.write(tmp_path / "run.json")
    assert Run.read(tmp_path / "run.json") == run
    assert len((tmp_path / "run.json").read_text().splitlines()) == 4


def generated(folder, *parts):
    page = "".join(f"<!-- {part} -->\nstale\n<!-- end -->\n" for part in parts)
    lines = publish.write_tables(page, folder).splitlines()
    return [line for line in lines if "--" not in line]


def test_a_new_gpu_record_replaces_the_transcribed_one_under_todays_targets(tmp_path):
    old = [result(name, 9.0, "cuda:0") for name in ("fit-1m", "fit-10m")]
    run_of(*old, transcribed="Typed in.").write(tmp_path / "z.json")
    sentence, source = generated(tmp_path, "gpu: last run", "gpu: runs")
    assert sentence.endswith("`abc`; today's kernels differ, and have not run on one.")
    assert source.endswith("at abc. Typed in.")

    new = replace(result("fit-1m", 0.06, "cuda:0"), target=Target(1))
    run_of(new, commit="def", date="2027", kernels=digest_kernels()).write(tmp_path / "a.json")
    assert generated(tmp_path, "gpu: last run", "gpu: runs", "gpu: targets") == [
        "The last commit to run on a GPU is `def`; today's kernels are the same.",
        "Measured with Z80 with 4 cores; at def.",
        "| Row | Job | Time | Target |",
        "| `fit-1m` | a job | 60 ms | **55 ms: missed** |",
    ]


def test_a_row_stands_once_and_a_loss_on_any_threads_is_listed(tmp_path):
    wins = [result(name, 1.0, sklearn=4.0) for name in "abc"]
    run_of(result("fit-1m", 1.0, "cuda:0"), *wins).write(tmp_path / "one.json")
    losses = [result(name, 2.0, sklearn=1.0) for name in "ab"]
    run_of(*losses, n_jobs=-1).write(tmp_path / "all.json")
    _, first, _, *others = generated(tmp_path, "cpu: a", "cpu: losses")
    assert first == "| `a` | a job | scikit-learn | 1 s / 4 s | 4.0 | **0.50** |"
    assert others == [first.replace("`a`", "`b`")]


def test_another_json_file_is_an_error(tmp_path, capsys):
    (tmp_path / "other.json").write_text('{"rows": []}')
    with pytest.raises(SystemExit, match="2"):
        publish.main([str(tmp_path / "other.json")])
    assert "other.json was not written by" in capsys.readouterr().err
