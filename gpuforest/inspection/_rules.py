"""One tree's rules, with the user's names, levels and dates."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from decimal import Decimal
from fractions import Fraction
from functools import cached_property
from typing import Any, SupportsIndex

import numpy as np

from gpuforest._core.combinations import CODE_VALUES, level_value
from gpuforest._core.constants import MISSING_CODE
from gpuforest._core.floats import before_rounding
from gpuforest._ensemble.base import BaseEnsemble, _choose_trees
from gpuforest._ensemble.forest import BaseForest
from gpuforest._ensemble.parameters import _is_count
from gpuforest._model.leaves import leaf_table
from gpuforest._model.trees import take_trees
from gpuforest._tables.categories import Levels
from gpuforest._tables.columns import TICKS, Kind
from gpuforest._tables.scales import FLOAT32_LIMIT, PLAIN, Scale
from gpuforest.inspection._terms import as_ensemble, as_times, column_name, named_levels

INDENT = "|   "
DIGITS = 6  # of a prediction or a factor


def tree_text(forest: Any, tree: int = 0, max_depth: int | None = None) -> str:
    """One tree's rules, a line for each node, with its children indented below it.

    Parameters
    ----------
    forest : a fitted model of gpuforest, or a random forest or extra-trees of scikit-learn
    tree : int, default=0
        The tree's position.
    max_depth : int or None, default=None
        Deeper nodes are summed up, with the weighted mean of their leaves.
    """
    rules = Rules(as_ensemble(forest), tree)
    lines = [
        INDENT * max(node.depth - 1, 0)
        + node.rule
        + (f" -> {rules.outcome(node)} ({rules.size(node)})" if node.is_end else "")
        for node in rules.nodes(max_depth)
        if node.depth or node.is_end
    ]
    return "\n".join([*lines, *rules.notes()])


@dataclass(frozen=True)
class Node:
    depth: int
    rule: str  # which of its parent's rows come here
    leaves: slice  # at or below it
    is_end: bool  # a leaf, or as deep as was asked for


@dataclass(frozen=True)
class _Reach:
    """What the splits above a node have left of a column."""

    low: int = 0  # the levels of ranks `low : high`
    high: int = MISSING_CODE
    has_missing: bool = True


class Rules:
    """Puts the nodes of one tree into words. A list of levels is cut after `most_levels`."""

    def __init__(self, forest: BaseEnsemble, tree: int, most_levels: int | None = None) -> None:
        if not isinstance(tree, SupportsIndex):
            raise TypeError(f"tree must be an integer, not {tree!r}.")
        self._tree = take_trees(forest.trees_, _choose_trees(len(forest), tree))
        self._schema, self._most_levels = forest._fitted.schema, most_levels
        classes = forest._fitted.classes
        self._classes = [classes] if isinstance(classes, np.ndarray) else classes
        self._has_shares = isinstance(forest, BaseForest)  # a boosted leaf holds one vote
        self._levels: dict[int, list[tuple[int, str | None]]] = {}
        self._ranked: set[int] = set()  # the columns whose ranks a formula has used

    def nodes(self, max_depth: int | None) -> Iterator[Node]:
        """Depth first, from the root, with the left child before the right."""
        if not (max_depth is None or _is_count(max_depth, 0)):
            raise ValueError(
                f"max_depth must be None or an integer of at least 0, not {max_depth!r}."
            )
        tree, everything = self._tree, slice(0, len(self._tree.leaf_rows))
        stack: list[tuple[int, int, str, slice, dict[int, _Reach]]]
        stack = [(int(tree.root[0]), 0, "all rows", everything, {})]
        while stack:
            link, depth, rule, leaves, reaches = stack.pop()
            is_end = link < 0 or depth == max_depth
            yield Node(depth, rule, leaves, is_end)
            if is_end:
                continue
            column = int(tree.feature[link])
            parts = slice(leaves.start, link + 1), slice(link + 1, leaves.stop)
            for side in (1, 0):
                rule, reach = self._side(link, side, reaches.get(column, _Reach()))
                child = int(tree.children[link, side])
                stack.append((child, depth + 1, rule, parts[side], reaches | {column: reach}))

    def values(self, node: Node) -> np.ndarray:
        """The weighted mean of the node's leaves."""
        weights = self._tree.leaf_weight[node.leaves]
        return weights / weights.sum() @ leaf_table(self._tree, leaves=node.leaves)

    @cached_property
    def _n_digits(self) -> list[int]:
        """For each output: six, and more where its leaves lie far from zero but close together."""
        leaves = leaf_table(self._tree)
        sizes, spreads = np.abs(leaves).max(axis=0), np.ptp(leaves, axis=0)
        ratios = np.divide(sizes, spreads, out=np.ones(len(sizes)), where=spreads > 0)
        return np.minimum(DIGITS + np.log10(ratios).astype(int), 15).tolist()

    def outcome(self, node: Node) -> str:
        """For each output, its value, or its most probable class with that one's share."""
        values = self.values(node)
        if self._classes is None:
            return ", ".join(map(_rounded, values, self._n_digits))
        by_output = np.split(values, self._tree.output_starts[1:-1])
        return ", ".join(
            _plain(labels[shares.argmax()]) + (f" {_percent(shares.max())}" * self._has_shares)
            for labels, shares in zip(self._classes, by_output, strict=True)
        )

    def size(self, node: Node) -> str:
        rows = self._tree.leaf_rows[node.leaves]
        text = _count(int(rows.sum()), "row")
        return text if len(rows) == 1 else f"{text} in {len(rows):,} leaves"

    def notes(self) -> list[str]:
        """What the ranks in the formulas so far stand for."""
        return [
            f"rank({self._name(column)}): "
            + self._list([name and f"{name} = {n}" for n, name in self._levels[column]])
            for column in sorted(self._ranked)
        ]

    def _name(self, column: int) -> str:
        return _plain(column_name(self._schema, column))

    def _side(self, split: int, side: int, reach: _Reach) -> tuple[str, _Reach]:
        """The rule of the left child, side 0, or of the right, and what it leaves of the column."""
        tree, column = self._tree, int(self._tree.feature[split])
        name, encoding = self._name(column), self._schema.encodings.get(column, PLAIN)
        threshold, sign = float(tree.threshold[split]), ("<=", ">")[side]
        takes_missing = reach.has_missing and side != int(tree.missing_left[split])
        reach = replace(reach, has_missing=takes_missing)
        if threshold == math.inf:
            if side:
                return f"{name} is missing", reach
            return f"{name} is {'anything' if takes_missing else 'not missing'}", reach
        if tree.term_features.size:
            rule = f"{self._formula(split)} {sign} {_rounded(_oblique_limit(threshold))}"
            return rule + f" or {name} is missing" * takes_missing, reach
        if isinstance(encoding, Levels):
            levels, cut = self._by_rank(column), math.floor(threshold) + 1
            reach = replace(reach, low=cut) if side else replace(reach, high=cut)
            chosen = [name for rank, name in levels if reach.low <= rank < reach.high]
            rule = f"{name} in {{{self._list(chosen if encoding.order else _sorted(chosen))}}}"
        else:
            limit = _limit(threshold, float(tree.threshold_rest[split]), encoding)
            rule = f"{name} {sign} {limit}"
        return rule + " or missing" * takes_missing, reach

    def _formula(self, split: int) -> str:
        """A term is a factor times a column's distance from its centre, in the column's units."""
        tree, terms = self._tree, []
        centres, factors = tree.columns.centres, tree.columns.factors
        assert centres is not None and factors is not None
        columns, weights = tree.term_features[split].tolist(), tree.term_weights[split].tolist()
        for column, weight in zip(columns, weights, strict=True):
            name, encoding = self._name(column), self._schema.encodings.get(column, PLAIN)
            centre, factor, unit = float(centres[column]), float(factors[column]), ""
            if not weight or not factor:
                continue  # as for a column that is constant
            if isinstance(encoding, Levels):
                if not (n_levels := len(self._by_rank(column))):
                    continue  # it is always missing
                if not encoding.order:
                    centre = (n_levels - 1) / 2
                    factor = float(level_value(np.array(n_levels - 1), n_levels) / (centre or 1))
                if not factor:
                    continue  # it has one level
                self._ranked.add(column)
                name, encoding = f"rank({name})", PLAIN
            if encoding.kind == Kind.NUMBERS:
                places = 5 + math.floor(math.log10(factor or 1))
                origin = _digits(round(centre, places))
                if encoding.offset:
                    origin = str(Decimal(origin) + encoding.offset)
            else:  # a day that is not whole needs its seconds
                tick = min(encoding.unit, TICKS["s"])
                count = round((Fraction(centre) + encoding.offset) * encoding.unit / tick)
                origin = str(as_times([count], tick, encoding.kind)[0])
                factor, unit = factor * TICKS["D"] / encoding.unit, "days"
            gap = f"{name} + {origin[1:]}" if origin[0] == "-" else f"{name} - {origin}"
            value = name if origin == "0" else f"{unit}({gap})"
            terms.append(f"{'-+'[weight > 0]} {_rounded(abs(weight) * factor)} * {value}")
        text = " ".join(terms) or "+ 0"
        return text[2:] if text[0] == "+" else f"-{text[2:]}"

    def _by_rank(self, column: int) -> list[tuple[int, str | None]]:
        """The levels that this tree knows, with their ranks. Those that have no name are None."""
        if column not in self._levels:
            levels, columns = self._schema.encodings[column], self._tree.columns
            assert isinstance(levels, Levels)
            ranks = np.arange(len(levels) + levels.n_dropped if levels.order else 0)
            if not levels.order and (starts := columns.level_starts) is not None:
                assert columns.level_ranks is not None
                ranks = columns.level_ranks[0, starts[column] : starts[column + 1]]
            names = {
                number: repr(level) if isinstance(level, str) else str(level)
                for number, level in named_levels(levels).items()
            }
            known = (number for number in ranks.argsort() if ranks[number] != MISSING_CODE)
            self._levels[column] = [(int(ranks[number]), names.get(number)) for number in known]
        return self._levels[column]

    def _list(self, levels: list[str | None]) -> str:
        named = [name for name in levels if name][: self._most_levels]
        if n_others := len(levels) - len(named):
            is_cut = n_others > levels.count(None)
            named.append(f"{n_others:,} more" if is_cut else _count(n_others, "rare level"))
        return ", ".join(named)


def _sorted(names: list[str | None]) -> list[str | None]:
    return sorted(names, key=lambda name: name or "")


def _limit(threshold: float, rest: float, scale: Scale) -> str:
    """The greatest value that goes left, in the fewest digits that say so."""
    if scale.kind != Kind.NUMBERS or scale.offset or rest:
        count = math.floor(Fraction(threshold) + Fraction(rest)) + scale.offset
        is_time = scale.kind != Kind.NUMBERS
        return str(as_times([count], scale.unit, scale.kind)[0] if is_time else count)
    # A threshold on the boundary between two float32 values stands for the lower of them.
    if abs(threshold) < FLOAT32_LIMIT and before_rounding(np.array([threshold]))[0] == threshold:
        return _digits(np.float32(threshold))
    return _digits(threshold)


def _oblique_limit(threshold: float) -> float:
    """Trees compare a combination after rounding it towards zero, to the value of a code."""
    place = CODE_VALUES[0].searchsorted(threshold, "right")
    return float(CODE_VALUES[0, place if threshold >= 0 else place - 1])


def _digits(number: Any) -> str:
    is_short = number == 0 or 1e-4 <= abs(number) < 1e16
    write = np.format_float_positional if is_short else np.format_float_scientific
    return write(number + 0, trim="-")


def _rounded(number: float, n_digits: int = DIGITS) -> str:
    return _digits(float(f"{number:.{n_digits}g}"))


def _percent(share: float) -> str:
    """Only a pure node has 100%."""
    return f"{share if share > 1 - 1e-9 else min(share, 0.99):.0%}"


def _count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _plain(name: Any) -> str:
    """A name that cannot break its line, or steer a terminal."""
    return text if (text := str(name)).isprintable() and text else repr(text)
