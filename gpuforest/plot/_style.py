"""What all plots share: colours, markers, and text that is never read as markup."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from matplotlib import pyplot
from matplotlib.artist import Artist
from matplotlib.axes import Axes

# Okabe and Ito's palette for colour-blind readers, without its black.
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#F0E442")
# Their numbers are prime to that of the colours, so that later classes get new combinations.
MARKERS = "o^sDvP*<"
DASHES = ("--", "-.", ":", (0, (6, 1, 1, 1, 1, 1)))
PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}
SLANTED: dict[str, Any] = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
LEGEND_ROWS = 14
CROWD = 5_000  # more points than this become an image in vector formats


def axes_or_new(ax: Axes | None, size: tuple[float, float] = (6.4, 4)) -> Axes:
    return pyplot.subplots(figsize=size, layout="constrained")[1] if ax is None else ax


def colour(number: int) -> str:
    return COLOURS[number % len(COLOURS)]


def point_area(n_points: int) -> float:
    return float(np.clip(5_000 / max(n_points, 1), 4, 24))


def scatter_class(ax: Axes, points: np.ndarray, number: int, n_all: int, **style: Any) -> Artist:
    """One class's points, which shrink as the whole picture gets more of them."""
    area = point_area(n_all)
    usual: dict[str, Any] = {
        "s": area,
        "color": colour(number),
        "marker": MARKERS[number % len(MARKERS)],
        "edgecolors": "white",
        "linewidths": area / 60,
        "rasterized": n_all > CROWD,
    }
    return ax.scatter(points[:, 0], points[:, 1], **(usual | style))


def add_colour_scale(ax: Axes, coloured: Any, label: str) -> None:
    ax.figure.colorbar(coloured, cax=ax.inset_axes((1.04, 0, 0.05, 1))).set_label(label, **PLAIN)


def add_legend(ax: Axes, handles: Sequence[Artist], names: Iterable[Any]) -> None:
    """Beside the axes. Names go in last, as matplotlib hides those that start with "_"."""
    legend = ax.legend(
        handles,
        ["name"] * len(handles),
        fontsize="small",
        ncols=-(-len(handles) // LEGEND_ROWS),
        loc="upper left",
        bbox_to_anchor=(1, 1),
        frameon=False,
    )
    for text, name in zip(legend.get_texts(), names, strict=True):
        text.set(text=str(name), **PLAIN)
    for handle in legend.legend_handles:
        if handle is not None and hasattr(handle, "set_sizes"):
            handle.set_sizes([24])
