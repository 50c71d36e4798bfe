"""Which rows of a quantile forest are copies. See docs/internals/specification.md."""

import math

import numpy as np

from gpuforest._backends import get_backend
from gpuforest._backends.protocol import CodedTable, TrainingSet
from gpuforest._core.random import hash64, mix64
from gpuforest._fit.category_order import FEW_LEVELS, NUMBERS_SHARE, THIN_ROWS, find_copies
from gpuforest._model.trees import Trees
from gpuforest._oob.held import HeldRows


def number_copies(held: HeldRows, trees: Trees) -> np.ndarray | None:
    """A number for each row that its copies share. None if rows repeat only by chance, or rarely.

    The forest does not hold `X`. So a row's *cell*, its leaves in all trees, stands for its values.
    """
    rules = [fit.bagging.rule for fit in held.fits]
    if all(rule is None or rule.groups is not None for rule in rules):
        return None  # the user has said which rows belong together
    targets = held.fits[0].targets
    cells = np.zeros(len(targets), np.uint64)
    for fit in held.fits:
        cells += np.einsum("rt,t->r", fit.leaves, mix64(fit.keys) | 1, dtype="u8", casting="unsafe")
    hashes = hash64(cells, mix64(targets.view(np.uint64)))
    _, numbers, counts = np.unique(hashes, return_inverse=True, return_counts=True)
    if not FEW_LEVELS < len(counts) < len(targets) or _is_grid(trees, cells, len(counts)):
        return None

    # Chance does not give many counts a common factor: the whole table was copied so many times.
    factor = int(np.gcd.reduce(counts))
    runs, turns = np.divmod(numbers.argsort(kind="stable").argsort(), factor)
    # Trees stop where the target is constant, so rows that differ share a cell there.
    _, values, sizes = np.unique(targets, return_inverse=True, return_counts=True)
    repeats = counts[numbers]
    is_flat = (repeats >= THIN_ROWS * np.quantile(counts, 0.1)) & (repeats < sizes[values])
    is_telling = (turns == 0) & ~is_flat & (values != sizes.argmax())
    is_chance = _are_frequencies(counts // factor)
    if not is_chance and _has_copies(cells[is_telling], targets[is_telling]):
        return np.unique(np.where(is_flat, ~runs, numbers), return_inverse=True)[1]
    return runs if factor > 1 else None


def _are_frequencies(counts: np.ndarray) -> bool:
    """Whether counts are large and very uneven, as those of a category's levels are."""
    large = counts[counts >= THIN_ROWS]
    return bool(counts.mean() >= THIN_ROWS and large.std() >= large.mean())


def _has_copies(cells: np.ndarray, targets: np.ndarray) -> bool:
    def tells_apart(values: np.ndarray) -> bool:
        """The fit's rule, with `values` for the one numeric column."""
        data = TrainingSet(CodedTable(np.column_stack([values, cells]), None, None), targets)
        found = find_copies(get_backend("cpu"), data, targets, 0, np.array([True, False]))
        return found.is_original is not None

    # Many cells with a few targets each, which no other cell has, do not repeat them by chance.
    is_thin = THIN_ROWS * FEW_LEVELS < len(np.unique(targets)) < THIN_ROWS * len(np.unique(cells))
    return len(cells) > 0 and (tells_apart(cells) or (is_thin and tells_apart(targets.view("u8"))))


def _is_grid(trees: Trees, cells: np.ndarray, n_distinct: int) -> bool:
    """Whether columns of few values decide the target, and have fewer combinations than rows."""
    if len(np.unique(cells)) < NUMBERS_SHARE * n_distinct:
        return False
    cuts = np.unique(trees.feature + 1j * np.nan_to_num(trees.threshold))
    n_values = np.unique(cuts.real, return_counts=True)[1] + 1
    are_few = (n_values <= max(FEW_LEVELS, n_distinct // 4)).all()
    return bool(are_few and math.prod(n_values.tolist()) <= len(cells))
