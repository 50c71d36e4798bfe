"""Partial dependence as curves over one column, or as colours over two."""

import math
from collections.abc import Mapping
from itertools import product
from typing import Any

import numpy as np
from matplotlib import dates
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.collections import LineCollection
from matplotlib.colors import Normalize
from matplotlib.ticker import MaxNLocator

from gpuforest._tables.columns import TICKS, Kind, is_wide, read_objects
from gpuforest._tables.scales import PLAIN as PLAIN_NUMBERS
from gpuforest.inspection._dependence import (
    check_kind,
    find_curves,
    list_curves,
    make_grids,
)
from gpuforest.inspection._grids import Grid
from gpuforest.inspection._terms import as_ensemble
from gpuforest.plot._style import (
    DASHES,
    MARKERS,
    PLAIN,
    SLANTED,
    add_colour_scale,
    add_legend,
    axes_or_new,
    colour,
)

MOST_ROWS = 100  # get a curve of their own
MOST_LABELS = 120  # a new figure makes room for this many levels
LABEL_INCHES = 0.17  # along the axis
MISSING_GAP = 0.16  # between the greatest value and "missing", as a share of the range


def partial_dependence(
    forest: Any,
    X: Any,
    features: Any,
    kind: str = "average",
    *,
    target: Any = None,
    grid_resolution: int | None = None,
    percentiles: tuple[float, float] = (0.05, 0.95),
    custom_values: Mapping[Any, Any] | None = None,
    sample_weight: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """`gpuforest.inspection.partial_dependence`: curves for one column, and colours for two.

    Parameters
    ----------
    forest, X, features, percentiles, custom_values, sample_weight
        As for that function.
    kind : {"average", "individual", "both"}, default="average"
        Individual curves are drawn for at most 100 rows, evenly spaced in `X`, and one column.
    target : default=None
        The class to show. With several outputs, an output's position, or for a classifier a pair
        of that and a class. Individual curves and colours need one, unless there is only one curve.
    grid_resolution : int, default=None
        By default 100 for one column, and 30 for two.
    ax : matplotlib axes, default=None
    """
    check_kind(kind)
    forest = as_ensemble(forest)
    is_pair = np.size(np.array(features, object)) == 2
    resolution = (30 if is_pair else 100) if grid_resolution is None else grid_resolution
    grids, table = make_grids(forest, X, features, resolution, percentiles, custom_values)
    if is_pair and kind != "average":
        raise ValueError(f'kind={kind!r} needs one column. For two, it must be "average".')
    shown, names = _choose_target(forest, target, needs_one=is_pair or kind != "average")
    label = "Prediction" if forest._fitted.classes is None else "Probability"
    label += f" of {names[0]}" if len(names) == 1 and names[0] else ""
    encodings = forest._fitted.schema.encodings
    rulers = [_Ruler(grid, encodings.get(grid.position, PLAIN_NUMBERS)) for grid in grids]
    found: dict[str, np.ndarray] = {}
    if kind != "individual":
        found |= find_curves(forest, table, grids, shown, "average", sample_weight)
    elif sample_weight is not None:
        raise ValueError('sample_weight weighs the average, which kind="individual" leaves out.')
    if kind != "average":
        rows = table[:: -(-len(table) // MOST_ROWS)]
        found |= find_curves(forest, rows, grids, shown, "individual")

    size = [6.4, 4.4]
    for side, ruler in enumerate(rulers):
        n_labels = min(len(ruler.places), MOST_LABELS) * ruler.is_levels
        size[side] = max(size[side], 1 + 1.35 * LABEL_INCHES * n_labels)
    ax = axes_or_new(ax, (size[0], size[1]))
    if is_pair:
        _draw_colours(ax, rulers, found["average"][0], label)
    else:
        _draw_curves(ax, rulers[0], found, names)
        ax.set_ylabel(label, **PLAIN)
    for ruler, axis in zip(rulers, (ax.xaxis, ax.yaxis), strict=False):
        ruler.label(axis)
    return ax


def _choose_target(forest: Any, target: Any, needs_one: bool) -> tuple[list[int], list[str]]:
    """The curves to show, as in `list_curves`, and their names."""
    curves, shown = list_curves(forest)
    has_outputs, has_classes = curves[-1][0] > 0, forest._fitted.classes is not None
    if has_outputs and has_classes:
        targets: list[Any] = curves
        names = [f"{label} in output {output}" for output, label in curves]
    elif has_classes:
        targets = [label for _, label in curves]
        names = list(map(str, targets))
    else:
        targets = [output for output, _ in curves]
        names = [f"output {output}" * has_outputs for output in targets]
    if target is not None:
        shown = [n for n, known in enumerate(targets) if bool(np.all(known == target))]
    if not shown or (needs_one and len(shown) > 1):
        examples = ", ".join(map(str, targets[:5]))
        raise ValueError(f"target must be one curve to show, such as {examples}, not {target!r}.")
    return shown, [names[n] for n in shown]


class _Ruler:
    """Where a grid's values lie along an axis. Missing numbers and times lie apart, at its end."""

    def __init__(self, grid: Grid, encoding: Any) -> None:
        self.grid, self._name = grid, grid.name
        self._are_dates = encoding.kind in (Kind.DATES, Kind.INSTANTS)
        is_missing = np.isnan(grid.numbers)
        if grid.is_levels or is_missing.all():
            self.is_levels, self.places = True, np.arange(len(is_missing), dtype=float)
            self.parts = [np.arange(len(is_missing))]
            return
        least = int(grid.numbers.min()) if is_wide(grid.numbers) else 0
        self.is_levels, self.places = False, (grid.numbers - least).astype(float)
        if encoding.kind != Kind.NUMBERS:
            self.places = (self.places + encoding.offset) * (encoding.unit / TICKS["s"])
            self._scale_seconds(encoding.kind)
        elif origin := least + encoding.offset:  # floats could not tell these integers apart
            self._name += f" {'-' if origin > 0 else '+'} {abs(origin)}"
        order = self.places.argsort()[: np.count_nonzero(~is_missing)]
        self._low, self._high = self.places[order[[0, -1]]]
        self._gap = MISSING_GAP * (self._high - self._low or 1)
        self.places[is_missing] = self._high + self._gap
        # Runs of the values, in rising order.
        self.parts = [order, *([is_missing.nonzero()[0][:1]] if is_missing.any() else [])]

    def edges(self, part: np.ndarray) -> np.ndarray:
        """Of the cells around a part's places."""
        places = self.places[part]
        if self.is_levels:
            return np.append(places - 0.5, places[-1] + 0.5)
        if len(places) == 1:
            return places[0] + np.array([-1, 1]) * self._gap / 3
        return np.concatenate([places[:1], (places[1:] + places[:-1]) / 2, places[-1:]])

    def label(self, axis: Axis) -> None:
        axis.set_label_text(self._name, **PLAIN)
        if self.is_levels:
            is_across = axis is axis.axes.xaxis
            inches = axis.axes.bbox.size[0 if is_across else 1] / axis.axes.figure.dpi
            step = math.ceil(len(self.places) * LABEL_INCHES / inches)
            pairs = zip(self.grid.values[::step], self.grid.numbers[::step], strict=True)
            names = [_level_name(value, number) for value, number in pairs]
            is_crowded = is_across and len(names) * max(map(len, names)) > 11 * inches
            axis.set_ticks(self.places[::step], names, **PLAIN, **SLANTED if is_crowded else {})
            return
        locator: Any = MaxNLocator(6, steps=[1, 2, 5, 10])
        if self._are_dates:
            locator = dates.AutoDateLocator("UTC", 3, 7)  # type: ignore[no-untyped-call]
            formatter = dates.ConciseDateFormatter(locator, "UTC")  # type: ignore[no-untyped-call]
            axis.set_major_formatter(formatter)
        axis.set_major_locator(locator)
        if len(self.parts) > 1:
            first = axis.get_view_interval()[0]
            axis.set_ticks([t for t in axis.get_majorticklocs() if first <= t <= self._high])
            axis.set_ticks([self._high + self._gap], ["missing"], minor=True)
            axis.set_tick_params("minor", length=3.5)

    def _scale_seconds(self, kind: Kind) -> None:
        """Turn the places into matplotlib's dates, or into a unit that the axis names."""
        if self._are_dates:
            epoch = dates.date2num(np.datetime64(0, "s"))  # type: ignore[no-untyped-call]
            self.places = epoch + self.places / 86_400
            return
        longest = np.nanmax(np.abs(self.places))
        units = {"days": 86_400, "hours": 3600, "minutes": 60}
        unit = next((unit for unit, length in units.items() if longest >= 3 * length), "seconds")
        self.places /= units.get(unit, 1)
        self._name += f" ({unit}{' since midnight' * (kind == Kind.CLOCK)})"


def _level_name(value: Any, number: float) -> str:
    """A level that the fit never saw counts as missing, but the user asked for it by name."""
    if not np.isnan(number):
        return str(value)
    return "missing" if read_objects([value]).is_empty() else f"{value} (unseen)"


def _draw_curves(ax: Axes, ruler: _Ruler, found: dict[str, np.ndarray], names: list[str]) -> None:
    faint: dict[str, Any] = {"color": colour(4), "alpha": 0.35, "zorder": 1}
    for rows, part in product(found.get("individual", ()), ruler.parts):
        points = np.stack(np.broadcast_arrays(ruler.places[part], rows[:, part]), axis=-1)
        if len(part) > 1:
            ax.add_collection(LineCollection(list(points), linewidths=0.6, **faint))
        else:
            ax.scatter(points[:, 0, 0], points[:, 0, 1], marker="_", s=120, linewidths=0.6, **faint)
    handles = []
    for number, curve in enumerate(found.get("average", ())):
        dashes: Any = ("-", *DASHES)[number % (1 + len(DASHES))]
        for part in ruler.parts:
            are_points = ruler.is_levels or len(part) == 1
            marker = MARKERS[number % len(MARKERS)] if are_points else None
            (line,) = ax.plot(
                ruler.places[part], curve[part], color=colour(number), linewidth=2, marker=marker,
                linestyle="none" if are_points else dashes,
            )  # fmt: skip
            if part is ruler.parts[0]:
                handles.append(line)
    ax.autoscale_view()
    if ruler.is_levels:
        ax.set_xlim(-0.5, len(ruler.places) - 0.5)
    ax.grid(alpha=0.3)
    if len(handles) > 1:
        add_legend(ax, handles, names)


def _draw_colours(ax: Axes, rulers: list[_Ruler], average: np.ndarray, label: str) -> None:
    (across, up), norm = rulers, Normalize(average.min(), average.max())
    for columns, rows in product(across.parts, up.parts):
        cells = average[np.ix_(columns, rows)].T
        mesh = ax.pcolormesh(
            across.edges(columns), up.edges(rows), cells, norm=norm, cmap="viridis"
        )
    add_colour_scale(ax, mesh, label)
