"""Figures as text, for the terminal."""

from dataclasses import asdict

from benchmarks.breakdown import Breakdown
from benchmarks.jobs import OURS, PEERS
from benchmarks.results import Measurement, Result, Run
from benchmarks.rows import Row

_LIMITS = {"speedup": "{:g}x as fast", "memory": "{:g}x the memory", "ratio": "{:g}x plain"}


def format_table(results: list[Result]) -> str:
    lines = [["row", OURS, "fastest peer", "", "speed-up", "over plain", "target"]]
    for result in results:
        peer = result.fastest_peer
        lines.append(
            [
                result.name,
                format_measurement(result.ours),
                peer or "",
                format_measurement(result.of(peer)) if peer else "",
                format_ratio(result.speedup),
                format_ratio(result.ratio),
                "; ".join(
                    text + {True: ": met", False: ": MISSED", None: ""}[met]
                    for text, met in judged_targets(result)
                ),
            ]
        )
    legend = (
        "Cells: median time of the calls after the first (* the first alone), score, peak memory.\n"
        "Targets in seconds are for an H100."
    )
    return f"{_align(lines)}\n{legend}"


def format_rows(rows: list[Row]) -> str:
    return _align([[row.name, str(row.job), ", ".join(row.peers)] for row in rows])


def format_measurement(found: Measurement) -> str:
    if found.seconds is None:
        return f"not measured ({found.note})"
    parts = [format_time(found), format_score(found), format_memory(found)]
    return ", ".join(part for part in parts if part)


def format_time(found: Measurement) -> str:
    if found.seconds is None:
        return found.note
    return _format_seconds(found.seconds) + ("" if found.n_repeats else "*")


def format_score(found: Measurement) -> str:
    return "" if found.score is None else f"{found.score:.3f}"


def format_memory(found: Measurement) -> str:
    if found.peak_bytes is None:
        return ""
    return f"{found.peak_bytes / 1e6:,.{int(found.peak_bytes < 1e7)}f} MB"


def format_ratio(ratio: float | None) -> str:
    return "" if ratio is None else f"{ratio:,.{2 if ratio < 2 else 1 if ratio < 20 else 0}f}"


def judged_targets(result: Result) -> list[tuple[str, bool | None]]:
    """Each part of the target in words, and whether it is met, if that was measured."""
    verdicts = result.verdicts()
    return [
        (
            _LIMITS[part].format(limit) if part in _LIMITS else _format_seconds(limit),
            verdicts.get(part),
        )
        for part, limit in asdict(result.target).items()
        if limit
    ]


def describe_run(run: Run) -> str:
    """Its hardware, threads, peers and commit."""
    machine = run.machine
    threads = "all" if run.n_jobs == -1 else run.n_jobs
    parts = [machine["gpu"]] if "gpu" in machine else []
    parts.append(f"{machine['cpu']}, {threads} of {machine['n_cores']} cores")
    timed = {
        name for result in run.results for name in result.measurements if result.of(name).seconds
    }
    versions = [
        f"{title} {version}"
        for peer, title in PEERS.items()
        for package, version in machine["packages"].items()
        if peer in timed and package.startswith(title.lower())
    ]
    parts += [", ".join(versions)] if versions else []
    parts.append(f"commit {run.commit or 'unknown'}")
    return "; ".join(parts + (["TEST SIZES"] if run.scale == "small" else []))


def format_breakdown(name: str, breakdown: Breakdown) -> str:
    def line(label: str, seconds: float, calls: str = "") -> list[str]:
        return [label, calls, f"{seconds * 1000:8.2f}", f"{seconds / breakdown.seconds:6.1%}"]

    def ranked(steps: dict[str, list[float]], indent: str) -> list[list[str]]:
        order = sorted(steps, key=lambda step: -sum(steps[step]))
        return [line(indent + step, sum(steps[step]), f"{len(steps[step]):5}") for step in order]

    return _align(
        [
            [name, "calls", "      ms", " share"],
            *ranked(breakdown.kernels, ""),
            line("host and library", breakdown.host_and_library_seconds),
            *ranked(breakdown.library_steps, "  of which "),
            line("total", breakdown.seconds),
        ]
    )


def _format_seconds(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 0.9995 else f"{seconds * 1000:.3g} ms"


def _align(lines: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)
