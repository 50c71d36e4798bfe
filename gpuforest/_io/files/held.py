"""The "held" rows of a quantile forest's file."""

from typing import Any

import numpy as np

from gpuforest._core.constants import MAX_TARGET
from gpuforest._fit.weights import MAX_WEIGHT, MIN_WEIGHT
from gpuforest._io.files.fields import Fields, narrow
from gpuforest._model.trees import Trees
from gpuforest._oob.bags import BagRecord
from gpuforest._oob.held import MAX_HELD_ROWS, HeldFit, HeldRows


def write_held(held: HeldRows) -> list[dict[str, Any]]:
    return [
        {
            "targets": narrow(fit.targets),
            "weights": None if fit.weights is None else narrow(fit.weights),
            "leaves": narrow(fit.leaves),
        }
        for fit in held.fits
    ]


def read_held(header: Fields, trees: Trees, bags: BagRecord) -> HeldRows:
    """Rows that the bags can draw, in leaves that the trees have."""
    fits, first, n_splits = [], 0, np.diff(trees.split_starts)
    for fields in header.parts("held"):
        header.check("held", first < len(trees), "has too many trees")
        bagging = bags.baggings[first]
        n_rows = bagging.n_rows if bagging.keep is None else int(bagging.keep.sum())
        leaves = fields.array("leaves", np.int32, (n_rows, None), (0, n_rows - 1))
        own = slice(first, first := first + leaves.shape[1])
        is_one_fit = first <= len(trees) and set(bags.baggings[own]) == {bagging}
        fields.check("leaves", is_one_fit, "are not of the trees of one fit")
        fits_trees = (leaves.max(axis=0) == n_splits[own]).all()
        fields.check("leaves", fits_trees, "do not end at each tree's last leaf")
        targets = fields.array("targets", np.float64, (n_rows,), (-MAX_TARGET, MAX_TARGET))
        weights = None
        if fields.has("weights"):
            weights = fields.array("weights", np.float64, (n_rows,), (MIN_WEIGHT, MAX_WEIGHT))
        fits.append(HeldFit(targets, weights, leaves, bagging, bags.keys[own]))
    header.check("held", first == len(trees), "does not cover the trees")
    n_held = sum(len(fit.targets) for fit in fits)
    header.check("held", n_held <= MAX_HELD_ROWS, "has too many rows")
    return HeldRows(tuple(fits))
