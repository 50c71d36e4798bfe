"""How results are judged, kept and shown."""

from dataclasses import replace

import pytest

from benchmarks import publish, report
from benchmarks.jobs import OURS
from benchmarks.results import Measurement, Result, Run, Target

MACHINE = {"cpu": "Z80", "n_cores": 4, "packages": {"scikit-learn": "1.9", "xgboost-cpu": "3.2"}}


def result(name, ours, **peers):
    times = {OURS: ours, **peers}
    found = {key: Measurement(seconds, n_repeats=3) for key, seconds in times.items()}
    return Result(name, "a job", "cpu", found)


def run_of(*results, commit="abc"):
    return Run(commit, MACHINE, "full", 1, list(results))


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
        OURS: Measurement(1.0, peak_bytes=150),
        "sklearn": Measurement(2.0, peak_bytes=100),
        "xgboost": Measurement(0.5, peak_bytes=999),
    }
    row = Result("fit", "a job", "cpu", found, target, "sklearn", "plain", baseline_seconds=0.5)
    assert row.verdicts() == verdicts
    assert report.format_table([row]).count("MISSED") == list(verdicts.values()).count(False)


def test_what_was_not_measured_is_not_judged():
    target = Target(speedup=2, memory=1.5, ratio=2)
    row = replace(result("fit", 1.0, sklearn=None), target=target, target_peer="sklearn")
    assert (row.verdicts(), row.speedup) == ({}, None)
    assert publish.format_markdown(run_of(row)).count("not judged") == 3


def test_the_speedup_is_over_the_fastest_peer_that_finished():
    row = result("fit", 2.0, sklearn=8.0, xgboost=3.0, cuml=None)
    assert (row.fastest_peer, row.speedup) == ("xgboost", 1.5)


def test_a_peer_that_was_stopped_is_shown_and_one_that_is_absent_is_not():
    row = result("fit", 2.0)
    row.measurements["xgboost"] = Measurement(note="not installed")
    assert row.fastest_peer is None
    row.measurements["sklearn"] = Measurement(note="over 9 s")
    assert "| scikit-learn | 2.00 s / over 9 s |" in publish.format_markdown(run_of(row))


def test_a_run_is_read_as_it_was_written_with_a_line_for_each_row(tmp_path):
    run = run_of(replace(result("a", 0.25, sklearn=None), target=Target(1)), result("b", 2.0))
    run.write(tmp_path / "run.json")
    assert Run.read(tmp_path / "run.json") == run
    assert len((tmp_path / "run.json").read_text().splitlines()) == 4


def test_the_tables_mark_a_loss_and_take_a_row_from_its_last_run(tmp_path, capsys):
    paths = [tmp_path / "old.json", tmp_path / "new.json"]
    run_of(result("a", 9.0, sklearn=1.0), result("b", 0.5), result("c", 1.0)).write(paths[0])
    run_of(result("a", 4.0, sklearn=2.0), commit="def").write(paths[1])
    publish.main([*map(str, paths), "--rows", "a,b"])
    assert [
        line for line in capsys.readouterr().out.splitlines() if line and "---" not in line
    ] == [
        "Z80, 1 of 4 cores; commit abc.",
        "| Row | Job | Time |",
        "| `b` | a job | 500 ms |",
        "Z80, 1 of 4 cores; scikit-learn 1.9; commit def.",
        "| Row | Job | Fastest peer | Time | Speed-up |",
        "| `a` | a job | scikit-learn | 4.00 s / 2.00 s | **0.50** |",
    ]


def test_another_json_file_is_an_error(tmp_path, capsys):
    (tmp_path / "other.json").write_text('{"rows": []}')
    with pytest.raises(SystemExit, match="2"):
        publish.main([str(tmp_path / "other.json")])
    assert "other.json was not written by" in capsys.readouterr().err


def test_the_chart_has_a_bar_from_one_to_each_speedup(tmp_path):
    pytest.importorskip("matplotlib")
    from benchmarks.chart import draw_chart

    run = run_of(result("win", 1.0, sklearn=4.0), result("alone", 1.0), result("loss", 2, cuml=1))
    figure = draw_chart([run], tmp_path / "chart.png")
    loss, win = figure.axes[0].patches
    assert [(bar.get_x(), bar.get_x() + bar.get_width()) for bar in (loss, win)] == [
        (1, 0.5),
        (1, 4),
    ]
    assert loss.get_facecolor() != win.get_facecolor()
    assert [label.get_text() for label in figure.axes[0].get_yticklabels()] == ["loss", "win"]
    assert "Z80, 1 of 4 cores; scikit-learn 1.9; commit abc" in figure.get_supxlabel()
    assert (tmp_path / "chart.png").read_bytes().startswith(b"\x89PNG")
    with pytest.raises(ValueError, match="nothing to draw"):
        draw_chart([run_of(result("alone", 1.0))], tmp_path / "chart.png")
