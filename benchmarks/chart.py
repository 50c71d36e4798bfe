"""The chart of speed-ups: a bar for each row that has a peer, on a log axis."""

from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter

from benchmarks import report
from benchmarks.jobs import PEERS
from benchmarks.results import Run

FASTER, SLOWER = "#2f6fa7", "#d1432f"
ROW_INCHES = 0.19


def draw_chart(runs: list[Run], path: Path) -> Figure:
    """Write the chart, in the format of the path's suffix. The slowest rows come last."""
    compared = [(row.speedup, row) for run in runs for row in run.results if row.speedup]
    if not compared:
        raise ValueError("No row was measured beside a peer, so there is nothing to draw.")
    speedups, results = zip(*sorted(compared, key=lambda pair: pair[0]), strict=True)
    colors = [FASTER if speedup >= 1 else SLOWER for speedup in speedups]
    places = range(len(results))

    height = ROW_INCHES * len(results) + 0.16 * len(runs) + 1.5
    figure = Figure(figsize=(9.5, height), layout="constrained")
    axes = figure.subplots()
    axes.barh(places, [speedup - 1 for speedup in speedups], 0.72, left=1, color=colors, zorder=2)
    axes.axvline(1, color="black", linewidth=1, zorder=3)
    for place, speedup, color in zip(places, speedups, colors, strict=True):
        axes.annotate(
            report.format_ratio(speedup),
            (speedup, place),
            (3 if speedup >= 1 else -3, 0),
            textcoords="offset points",
            ha="left" if speedup >= 1 else "right",
            va="center",
            color=color,
            fontsize=8,
        )

    lowest, highest = min(speedups[0], 0.7), max(speedups[-1], 2)
    margin = (highest / lowest) ** 0.08
    axes.set(xscale="log", xlim=(lowest / margin, highest * margin), ylim=(-0.7, len(places) - 0.3))
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if highest / lowest < 1000 else (1,)))
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,g}"))
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.grid(axis="x", color="0.88")
    axes.tick_params(which="both", length=0, labelsize=8, labeltop=True)
    axes.spines[:].set_visible(False)

    axes.set_yticks(places, [result.name for result in results])
    for label, color in zip(axes.get_yticklabels(), colors, strict=True):
        label.set_color(SLOWER if color == SLOWER else "black")
    peers = [PEERS[str(result.fastest_peer)] for result in results]
    times = [
        f"{report.format_time(row.ours)} against {report.format_time(row.of(row.fastest_peer))}"
        for row in results
    ]
    right = axes.secondary_yaxis("right")
    right.set_yticks(places, [f"{time}, {peer}" for time, peer in zip(times, peers, strict=True)])
    right.tick_params(length=0, labelsize=7.5, labelcolor="0.35")
    right.spines[:].set_visible(False)

    n_slower = colors.count(SLOWER)
    tally = f"faster in {len(colors) - n_slower} rows, slower in {n_slower}"
    figure.suptitle(f"Speed-up over the fastest peer (log scale): {tally}", fontsize=11)
    captions = [*dict.fromkeys(map(report.describe_run, runs)), "* a single call"]
    figure.supxlabel("\n".join(captions), fontsize=7.5, color="0.35")
    figure.savefig(path, dpi=110)
    return figure
