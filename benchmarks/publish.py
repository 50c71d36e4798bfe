"""Print every row of some records. Without any, write benchmarks/recorded/ into the manual."""

import argparse
import re
from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path

from benchmarks.jobs import PEERS
from benchmarks.results import Measurement, Result, Run, digest_kernels
from benchmarks.rows import ROWS, matches

RECORDS = Path(__file__).parent / "recorded"
PAGE = Path(__file__).parents[1] / "docs/reference/benchmarks.md"

# The page marks each generated part as <!-- gpu: WHAT -->, or cpu, up to <!-- end -->.
_PART = re.compile(r"(<!-- (gpu|cpu): (.+?) -->\n).*?(<!-- end -->)", re.DOTALL)
_LIMITS = {
    "speedup": "{:g}x as fast",
    "memory": "{:g}x the memory + 100 MB",
    "ratio": "{:g}x plain",
}
_TARGETS = {row.name: row.target for row in ROWS}


def format_run(run: Run) -> str:
    table = align(_lines([_cells(result) for result in run.results]))
    heading = f"{describe_runs([run])} n_jobs={run.n_jobs}, {run.scale} sizes."
    return f"{heading}\n{table}\nCells give our figure / the peer's. * marks a single call."


def describe_runs(runs: list[Run]) -> str:
    """Their hardware, peers and commits."""
    parts = [run.machine.get("gpu") for run in runs]
    parts += [f"{run.machine['cpu']} with {run.machine['n_cores']} cores" for run in runs]
    parts += [
        f"{title} {version}"
        for peer, title in PEERS.items()
        for run in runs
        for package, version in run.machine["packages"].items()
        if package.startswith(title.lower()) and any(row.of(peer).seconds for row in run.results)
    ]
    commits = ", ".join(sorted({run.commit or "unknown" for run in runs}))
    return f"{', '.join(dict.fromkeys(filter(None, parts)))}; at {commits}."


def format_measurement(found: Measurement) -> str:
    return ", ".join(filter(None, (_time(found), _score(found), _memory(found))))


def align(lines: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def _seconds(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 0.9995 else f"{seconds * 1000:.3g} ms"


def _time(found: Measurement) -> str:
    if found.seconds is None:
        return found.note
    return _seconds(found.seconds) + ("*" if found.n_repeats == 0 else "")


def _score(found: Measurement) -> str:
    return "" if found.score is None else f"{found.score:.3f}"


def _memory(found: Measurement) -> str:
    n_bytes = found.peak_bytes
    return "" if n_bytes is None else f"{n_bytes / 1e6:,.{int(n_bytes < 1e7)}f} MB"


def _ratio(ratio: float | None) -> str:
    return "" if ratio is None else f"{ratio:,.{2 if ratio < 2 else 1 if ratio < 20 else 0}f}"


def _cells(result: Result, all_cores: Result | None = None) -> dict[str, str]:
    def both(form: Callable[[Measurement], str]) -> str:
        return " / ".join(filter(None, (form(result.ours), form(result.of(result.fastest_peer)))))

    def judge(part: str, limit: float) -> str:
        met, text = result.verdicts().get(part), _LIMITS.get(part, "").format(limit)
        verdict = ": not judged" if met is None else "" if met else ": missed"
        if met and all_cores and all_cores.verdicts().get(part) is False:
            verdict = ": missed on all cores"
        return (text or _seconds(limit)) + verdict

    return {
        "Row": result.name,
        "Job": result.job,
        "Peer": PEERS.get(result.fastest_peer or "", ""),
        "Time": both(_time),
        "Speed-up": _ratio(result.speedup),
        "Speed-up, all cores": _ratio(all_cores.speedup if all_cores else None),
        "Over plain": _ratio(result.ratio),
        "Memory": both(_memory),
        "Score": both(_score),
        "Target": "; ".join(judge(*part) for part in asdict(result.target).items() if part[1]),
    }


def _lines(rows: list[dict[str, str]], without: tuple[str, ...] = ()) -> list[list[str]]:
    """A heading and the rows, in the columns that are not empty."""
    columns = [name for name in rows[0] if name not in without and any(row[name] for row in rows)]
    return [columns, *([row[name] for name in columns] for row in rows)]


def _is_loss(column: str, cell: str) -> bool:
    return "missed" in cell or (column.startswith("Speed-up") and cell.startswith("0."))


def _markdown(rows: list[dict[str, str]]) -> str:
    def mark(column: str, cell: str) -> str:
        cell = f"`{cell}`" if column == "Row" else cell.replace("*", r"\*")
        return f"**{cell}**" if _is_loss(column, cell) else cell

    only_variants = all(row["Over plain"] for row in rows)  # that ratio is then the point
    heading, *lines = _lines(rows, ("Job", "Time", "Memory") if only_variants else ())
    table = [heading, ["---"] * len(heading), *(map(mark, heading, line) for line in lines)]
    return "\n".join(f"| {' | '.join(line)} |" for line in table)


def _latest(runs: list[Run], on_gpu: bool) -> tuple[list[Run], dict[str, Result]]:
    """Each row's last result, under today's target, and the runs that these come from."""
    last = {r.name: (run, r) for run in runs for r in run.results if (r.device != "cpu") == on_gpu}
    names = [*(name for name in _TARGETS if name in last), *sorted(last.keys() - _TARGETS.keys())]
    results = {n: replace(last[n][1], target=_TARGETS.get(n, last[n][1].target)) for n in names}
    return [run for run in runs if any(run is source for source, _ in last.values())], results


def write_tables(page: str, records: Path = RECORDS) -> str:
    """The page with its generated parts made anew. A row goes to the first table that asks."""
    runs = sorted(map(Run.read, sorted(records.rglob("*.json"))), key=lambda run: run.date)
    if any(run.scale == "small" for run in runs):
        raise ValueError(f"{records} holds a record of test sizes.")
    last = _latest(runs, on_gpu=True)[0][-1]  # older commits' rows would not compare with its own
    gpu_runs, gpu = _latest([run for run in runs if run.commit == last.commit], on_gpu=True)
    one_runs, one_thread = _latest([run for run in runs if run.n_jobs == 1], on_gpu=False)
    all_runs, all_cores = _latest([run for run in runs if run.n_jobs == -1], on_gpu=False)
    sources = {"gpu": gpu_runs, "cpu": one_runs + all_runs}
    left = {"gpu": gpu, "cpu": one_thread}

    def generate(device: str, what: str) -> str:
        if what == "last run":
            same = last.kernels == digest_kernels()
            today = "are the same" if same else "differ, and have not run on one"
            return f"The last commit to run on a GPU is `{last.commit}`; today's kernels {today}."
        if what == "runs":
            notes = [run.transcribed for run in sources[device] if run.transcribed]
            return " ".join([f"Measured with {describe_runs(sources[device])}", *notes])
        rows = []
        for name, result in list(left[device].items()):
            cells = _cells(result, all_cores.get(name))
            kinds = {
                "targets": result.target.seconds,
                "losses": any(_is_loss(*cell) for cell in cells.items()),
                "public fits": name not in _TARGETS and "-fit-" in name and not result.baseline,
            }
            if kinds.get(what, matches(name, what)):
                rows.append(cells)
                del left[device][name]
        return _markdown(rows) if rows else "The records hold no such row."

    return _PART.sub(lambda part: f"{part[1]}{generate(part[2], part[3])}\n{part[4]}", page)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.publish", description=__doc__)
    parser.add_argument("files", nargs="*", type=Path, help="from `python -m benchmarks --json`")
    files = parser.parse_args(arguments).files
    try:
        for run in map(Run.read, files):
            print(format_run(run), end="\n\n")
        if not files:
            PAGE.write_text(write_tables(PAGE.read_text("utf-8")), "utf-8")
    except (OSError, ValueError) as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()
