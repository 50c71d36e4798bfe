"""One tree as boxes, from its root on the left to its leaves on the right."""

import textwrap
from itertools import islice
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path

from gpuforest.inspection._rules import Node, Rules
from gpuforest.inspection._terms import as_ensemble
from gpuforest.plot._style import PLAIN, axes_or_new, colour

MOST_NODES = 511
MOST_LEVELS = 6  # are named in a box
LINE_LENGTH, MOST_LINES = 34, 8  # of a rule
FONT_SIZE = 9
# These are in units of the font's size.
LINE_HEIGHT, ROW_GAP, COLUMN_GAP = 1.35, 1.3, 3


def tree(forest: Any, tree: int = 0, max_depth: int | None = 3, *, ax: Axes | None = None) -> Axes:
    """The rules of `gpuforest.inspection.tree_text`, each in a box with its rows' prediction.

    Parameters
    ----------
    forest : a fitted model of gpuforest, or a random forest or extra-trees of scikit-learn
    tree : int, default=0
        The tree's position.
    max_depth : int or None, default=3
        Deeper nodes are summed up. A picture holds at most 511 nodes.
    ax : matplotlib axes, default=None
        The text shrinks to fit them. By default, the figure grows to fit the text.
    """
    forest = as_ensemble(forest)
    rules = Rules(forest, tree, MOST_LEVELS)
    nodes = list(islice(rules.nodes(max_depth), MOST_NODES + 1))
    if len(nodes) > MOST_NODES:
        raise ValueError(
            f"With max_depth={max_depth} the tree has over {MOST_NODES} nodes, which no picture "
            "can show. Lower max_depth, or use inspection.tree_text."
        )
    boxes = [[*_wrap(n.rule), *_wrap(f"→ {rules.outcome(n)}"), rules.size(n)] for n in nodes]
    notes = [line for note in rules.notes() for line in _wrap(note, 3 * LINE_LENGTH)]
    widths = np.zeros(max(node.depth for node in nodes) + 1)
    np.maximum.at(widths, [node.depth for node in nodes], list(map(_width, boxes)))
    lefts = np.cumulative_sum(widths + COLUMN_GAP, include_initial=True) + 1
    heights = [LINE_HEIGHT * len(box) + ROW_GAP for box in boxes]
    middles, parents, bottom = _place(nodes, heights)
    size = max(lefts[-1] - COLUMN_GAP, _width(notes)) + 1, bottom + LINE_HEIGHT * len(notes)

    is_new = ax is None
    ax = axes_or_new(ax, (size[0] * FONT_SIZE / 72 + 0.1, size[1] * FONT_SIZE / 72 + 0.1))
    ax.set(xlim=(0, size[0]), ylim=(size[1], 0))
    ax.set_axis_off()
    room = np.divide(ax.bbox.size, size) * 72 / ax.figure.dpi
    style: dict[str, Any] = {"fontsize": FONT_SIZE if is_new else min(*room, FONT_SIZE), **PLAIN}
    fills = _fills(np.array([rules.values(node) for node in nodes]), forest)
    for node, box, middle, parent, fill in zip(nodes, boxes, middles, parents, fills, strict=True):
        left = lefts[node.depth]
        frame = {"boxstyle": "round,pad=0.4", "facecolor": fill, "edgecolor": "0.4", "lw": 0.6}
        ax.text(left, middle, "\n".join(box), va="center", bbox=frame, **style)
        if node.depth:
            bend, start = left - COLUMN_GAP / 2, middles[parent]
            across = [lefts[node.depth - 1], bend, bend, left]
            ax.plot(across, [start, start, middle, middle], color="0.4", linewidth=0.8)
    if notes:
        ax.text(1, bottom, "\n".join(notes), va="top", **style)
    return ax


def _wrap(text: str, length: int = LINE_LENGTH) -> list[str]:
    return textwrap.wrap(text, length, break_on_hyphens=False, max_lines=MOST_LINES)


def _width(lines: list[str]) -> float:
    """With room for the rounding of letters to pixels."""
    font, measure = FontProperties(size=1), text_to_path.get_text_width_height_descent
    return 1.04 * max((measure(line, font, ismath=False)[0] for line in lines), default=0)


def _place(nodes: list[Node], heights: list[float]) -> tuple[np.ndarray, list[int], float]:
    """Each node's middle from the top, its parent, and the height of all.

    Ends follow each other, and a split lies midway between its children. Two ends leave it room.
    """
    parents, path = [], [0]
    for number, node in enumerate(nodes):
        parents.append(path[node.depth])
        path[node.depth + 1 :] = [number]
    is_end = np.array([node.is_end for node in nodes])
    steps = is_end * np.maximum(heights, max(heights) / 2)
    middles = is_end * (steps.cumsum() - steps / 2)
    for number in range(len(nodes) - 1, 0, -1):
        middles[parents[number]] += middles[number] / 2
    return middles, parents, float(steps.sum())


def _fills(values: np.ndarray, forest: Any) -> np.ndarray:
    """The likeliest class's colour, deeper with its lead; else deeper with the first value."""
    if forest.trees_.n_classes > 1:
        second, first = np.sort(values / values.sum(axis=1, keepdims=True))[:, -2:].T
        numbers, depths = values.argmax(axis=1), first - second
    else:
        numbers, depths = np.zeros(len(values), int), values[:, 0] - values[:, 0].min()
        depths /= depths.max() or 1
    return 1 - 0.5 * depths[:, None] * (1 - np.array([to_rgb(colour(n)) for n in numbers]))
