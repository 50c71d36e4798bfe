"""Plots with a point for each row: embeddings, decision boundaries and resampled tables."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import pyplot
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array
from matplotlib.patches import Patch
from sklearn.base import clone

from gpuforest._backends.sparse import SparseTable
from gpuforest._ensemble.parameters import _is_count
from gpuforest._tables import (
    Schema,
    as_targets,
    check_sample_counts,
    encode_labels,
    number_labels,
    read_training_table,
    to_host,
)
from gpuforest.forest import TreeClassifier
from gpuforest.inspection import embed
from gpuforest.inspection._used import narrow_forest, narrow_table, used_columns
from gpuforest.plot._plane import Plane, typical_row
from gpuforest.plot._style import (
    COLOURS,
    PLAIN,
    add_colour_scale,
    add_legend,
    axes_or_new,
    colour,
    point_area,
    scatter_class,
)

GRID_CELLS = 2**22  # rows times columns of the grid that is predicted at once
MARGIN = 0.05  # around the rows, as a share of their range
TINT = 0.3  # the opacity of a class's region
PANELS_PER_LINE = 5
RARE_SHARE = 0.1  # of the largest class

Features = Sequence[int | str] | None


def embedding(
    forest: Any, X: Any, y: Any = None, *, oob: bool = False, ax: Axes | None = None
) -> Axes:
    """The rows on the first two axes of `gpuforest.inspection.embed`.

    Parameters
    ----------
    forest : fitted forest
    X : table of shape (n_samples, n_features)
    y : array-like of shape (n_samples,), default=None
        Classes, or a regressor's targets, to colour the rows by.
    oob : bool, default=False
        Use the out-of-bag proximities, for which `X` must be the training rows.
    ax : matplotlib axes, default=None
    """
    points = to_host(embed(forest, X, 2, oob))
    ax = axes_or_new(ax)
    if y is None:
        scatter_class(ax, points, 0, len(points))
    elif hasattr(forest, "classes_"):
        classes, numbers = encode_labels(y)
        add_legend(ax, _scatter_classes(ax, points, numbers, len(classes)), classes)
    else:
        targets = as_targets(y)
        check_sample_counts(len(points), len(targets))
        dots: Any = scatter_class(ax, points, 0, len(points), color=None, c=targets, cmap="viridis")
        add_colour_scale(ax, dots, "Target")
    ax.set(xlabel="First axis of the proximities", ylabel="Second axis")
    return ax


def decision_boundary(
    forest: Any,
    X: Any,
    y: Any = None,
    *,
    n_trees: int | Sequence[int] | None = None,
    features: Features = None,
    resolution: int = 300,
    ax: Any = None,
) -> Any:
    """The class that the first trees predict at each point of a plane.

    Parameters
    ----------
    forest : fitted classifier
    X : table of shape (n_samples, n_features)
        Sets the range. Other columns are held at their median, or their commonest level.
    y : array-like of shape (n_samples,), default=None
        With labels, the rows are drawn too.
    n_trees : int or sequence of int, default=None
        How many trees vote; by default all. A sequence, such as `(1, 50)`, gives a panel for each.
    features : two names or positions, default=None
        The columns on the axes; by default the first two numeric ones.
    resolution : int, default=300
        Grid points along each axis.
    ax : matplotlib axes, or one for each panel, default=None

    Returns
    -------
    The axes, or for a sequence of `n_trees` an array of them.
    """
    if not isinstance(forest, TreeClassifier):
        raise TypeError(f"forest must be a gpuforest classifier, not {type(forest).__name__}.")
    if isinstance(forest.n_classes_, list):
        raise ValueError("This plot shows the classes of one output, but the forest has several.")
    counts = list(np.array(len(forest) if n_trees is None else n_trees, object).flat)
    if not counts or not all(_is_count(count, 1) and count <= len(forest) for count in counts):
        raise ValueError(f"n_trees must be from 1 to the {len(forest)} trees, not {n_trees!r}.")
    if not _is_count(resolution, 2):
        raise ValueError(f"resolution must be an integer of at least 2, not {resolution!r}.")
    table, plane = forest._read(X), Plane.choose(forest._fitted.schema, features)
    points, classes = plane.points(table), forest.classes_
    numbers = None if y is None else number_labels(y, classes)
    if numbers is not None and (numbers < 0).any():
        raise ValueError(f"y holds labels other than the forest's classes, {classes.tolist()}.")
    low, high = _limits(points)
    grid = low + (high - low) * (np.indices((resolution,) * 2).T.reshape(-1, 2) + 0.5) / resolution
    if isinstance(table, SparseTable):
        columns = np.union1d(used_columns(forest.trees_), plane.positions)
        table = narrow_table(table, columns, forest._fitted.schema)
        forest = narrow_forest(forest, columns)
        plane = Plane(columns.searchsorted(plane.positions).tolist(), plane.names)
    row = typical_row(table, forest.trees_.columns.level_starts)
    tints = to_rgba_array([colour(number) for number in range(len(classes))], TINT)

    panels = _panels(ax, len(counts))
    for panel, count in zip(panels, counts, strict=True):
        regions = _predict_grid(forest[:count], row, plane, grid).reshape(resolution, -1)
        extent = low[0], high[0], low[1], high[1]
        panel.imshow(tints[regions], extent=extent, origin="lower", aspect="auto")
        if len(classes) > len(COLOURS):
            _name_regions(panel, grid, regions.ravel(), classes)
        handles: list[Any] = [Patch(color=tint) for tint in tints]
        if numbers is not None:
            handles = _scatter_classes(panel, points, numbers, len(classes))
        panel.set_title("1 tree" if count == 1 else f"{count:,} trees")
        plane.label(panel)
        if ax is None and len(panels) <= PANELS_PER_LINE:
            panel.label_outer()
    add_legend(panels[-1], handles, classes)
    return panels if np.ndim(n_trees) else panels[0]  # type: ignore[arg-type]


def resampling(
    sampler: Any, X: Any, y: Any, *, features: Features = None, ax: Axes | None = None
) -> Axes:
    """The rows that a sampler keeps, adds (+) and drops (grey). A copy lies on its original.

    Parameters
    ----------
    sampler : any sampler with `fit_resample`
        A clone of it does the work.
    X : table of shape (n_samples, n_features)
    y : array-like of shape (n_samples,)
    features : two names or positions, default=None
        The columns on the axes; by default the first two numeric ones.
    ax : matplotlib axes, default=None
    """
    if not hasattr(sampler, "fit_resample"):
        raise TypeError(f"sampler must have fit_resample, which a {type(sampler).__name__} lacks.")
    table, schema = read_training_table(X)
    plane, (classes, numbers) = Plane.choose(schema, features), encode_labels(y)
    X_after, y_after = clone(sampler).fit_resample(X, y)
    before = np.column_stack([plane.points(table), numbers])
    after = np.column_stack([plane.points(schema.read(X_after)), number_labels(y_after, classes)])
    is_kept, is_old = _also_in(before, after), _also_in(after, before)

    ax = axes_or_new(ax)
    n_all = len(before) + int((~is_old).sum())
    kinds: dict[str, tuple[np.ndarray, dict[str, Any]]] = {
        "dropped": (before[~is_kept], {"color": "0.8", "linewidths": 0, "zorder": 1}),
        "added": (after[~is_old], {"marker": "+", "edgecolors": None, "linewidths": 0.6}),
        "kept": (before[is_kept], {}),
    }
    handles, names = [], []
    for number in np.argsort(-np.bincount(numbers), kind="stable"):  # rare classes on top
        for kind, (rows, style) in kinds.items():
            if len(points := rows[rows[:, 2] == number]):
                if kind == "kept" and (kinds["added"][0][:, 2] == number).any():
                    style = {"edgecolors": "black", "linewidths": 0.6}
                handles.append(scatter_class(ax, points, number, n_all, **style))
                names.append(f"{classes[number]}: {len(points):,} {kind}")
    add_legend(ax, handles, names)
    ax.set_title(type(sampler).__name__)
    plane.label(ax)
    return ax


def _scatter_classes(
    ax: Axes, points: np.ndarray, numbers: np.ndarray, n_classes: int
) -> list[Any]:
    check_sample_counts(len(points), len(numbers))
    sizes = np.bincount(numbers, minlength=n_classes)
    handles = []
    for number, size in enumerate(sizes):
        style: dict[str, Any] = {"zorder": 2 - size / len(points)}  # smaller classes on top
        if size < RARE_SHARE * sizes.max():  # as large as if it were alone, and outlined
            style |= {"s": point_area(size), "edgecolors": "black", "linewidths": 0.4}
        handles.append(scatter_class(ax, points[numbers == number], number, len(points), **style))
    return handles


def _limits(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    low, high = np.fmin.reduce(points), np.fmax.reduce(points)
    if not np.isfinite([low, high]).all():
        raise ValueError("A column on the axes holds infinity, or only missing values.")
    margin = np.where(high > low, MARGIN * (high - low), 0.5)
    return low - margin, high + margin


def _predict_grid(forest: Any, row: np.ndarray, plane: Plane, grid: np.ndarray) -> np.ndarray:
    """Class numbers. `row` is as the trees read it, so the forest must take it as it is."""
    forest = forest._copy(schema=Schema(None, len(row)))
    parts = []
    for points in np.array_split(grid, min(len(grid) * len(row) // GRID_CELLS + 1, len(grid))):
        rows = np.tile(row, (len(points), 1))
        rows[:, plane.positions] = points
        parts.append(number_labels(forest.predict(rows), forest.classes_))
    return np.concatenate(parts)


def _name_regions(ax: Axes, grid: np.ndarray, numbers: np.ndarray, classes: np.ndarray) -> None:
    """Write each class's name at its own point nearest to its middle, for when colours repeat."""
    for number in np.unique(numbers):
        points = grid[numbers == number]
        gaps = (points - points.mean(axis=0)) / np.ptp(grid, axis=0)
        across, up = points[np.hypot(*gaps.T).argmin()]
        ax.text(across, up, str(classes[number]), ha="center", va="center", **PLAIN)


def _panels(ax: Any, n_panels: int) -> np.ndarray:
    if ax is None and n_panels > 1:
        n_lines = -(-n_panels // PANELS_PER_LINE)
        n_columns = -(-n_panels // n_lines)
        figure = pyplot.figure(figsize=(2.7 * n_columns + 1, 3 * n_lines), layout="constrained")
        return np.array([figure.add_subplot(n_lines, n_columns, n + 1) for n in range(n_panels)])
    panels = np.ravel(np.array(axes_or_new(ax), object))
    if len(panels) != n_panels:
        raise ValueError(
            f"ax must hold {n_panels} axes, one for each of n_trees, not {len(panels)}."
        )
    return panels


def _also_in(rows: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Which of `rows` have a partner in `others`, each of which serves once. NaN equals NaN."""
    both = np.nan_to_num(np.concatenate([rows, others]), nan=np.inf)
    kinds = np.unique(both, axis=0, return_inverse=True)[1].ravel()
    own, supply = kinds[: len(rows)], np.bincount(kinds[len(rows) :], minlength=len(both))
    order = np.argsort(own, kind="stable")
    ranks = np.empty_like(own)
    ranks[order] = np.arange(len(own)) - np.searchsorted(own[order], own[order])
    return ranks < supply[own]
