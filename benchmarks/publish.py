"""Print the results of `python -m benchmarks --json` as Markdown tables, and draw their chart."""

import argparse
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from benchmarks import report
from benchmarks.jobs import PEERS
from benchmarks.results import Measurement, Result, Run
from benchmarks.rows import select_names


def read_runs(paths: list[Path], patterns: str = "*") -> list[Run]:
    """The runs' rows that match. A row that several runs hold is kept only in the last."""
    runs = [Run.read(path) for path in paths]
    latest = {result.name: result for run in runs for result in run.results}
    names = select_names(patterns, list(latest))
    runs = [
        replace(run, results=[r for r in run.results if r.name in names and latest[r.name] is r])
        for run in runs
    ]
    return [run for run in runs if run.results]


def format_markdown(run: Run) -> str:
    """A table of the rows that have a peer, and one of the others. Bold marks a loss or a miss."""
    tables = [
        _table([_cells(result) for result in run.results if bool(result.fastest_peer) == has_peer])
        for has_peer in (True, False)
    ]
    return "\n\n".join([report.describe_run(run) + ".", *filter(None, tables)])


def _cells(result: Result) -> dict[str, str]:
    peer, speedup = result.fastest_peer, result.speedup

    def both(form: Callable[[Measurement], str]) -> str:
        return " / ".join(filter(None, (form(result.ours), form(result.of(peer)))))

    return {
        "Row": f"`{result.name}`",
        "Job": result.job,
        "Fastest peer": PEERS[peer] if peer else "",
        "Time": both(report.format_time).replace("*", r"\*"),
        "Speed-up": _bold(report.format_ratio(speedup), speedup is not None and speedup < 1),
        "Over plain": report.format_ratio(result.ratio),
        "Memory": both(report.format_memory),
        "Score": both(report.format_score),
        "Target": "; ".join(
            _bold(text + {True: "", False: ": missed", None: ": not judged"}[met], met is False)
            for text, met in report.judged_targets(result)
        ),
    }


def _bold(text: str, stands_out: bool) -> str:
    return f"**{text}**" if stands_out else text


def _table(rows: list[dict[str, str]]) -> str:
    """Without the columns that are empty."""
    if not rows:
        return ""
    columns = [column for column in rows[0] if any(row[column] for row in rows)]
    lines = [columns, ["---"] * len(columns), *([row[name] for name in columns] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.publish", description=__doc__)
    add = parser.add_argument
    add(
        "files", nargs="+", type=Path, metavar="JSON", help="a later file's row replaces an earlier"
    )
    add("--rows", default="*", metavar="PATTERNS", help="such as 'cpu-fit*' (default: all)")
    add("--chart", type=Path, metavar="FILE", help="draw a .png or .svg here; needs matplotlib")
    options = parser.parse_args(arguments)
    try:
        runs = read_runs(options.files, options.rows)
        if options.chart:
            from benchmarks.chart import draw_chart

            draw_chart(runs, options.chart)
    except (OSError, ValueError) as error:
        parser.error(str(error))
    print("\n\n".join(map(format_markdown, runs)))


if __name__ == "__main__":
    main()
