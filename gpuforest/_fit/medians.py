"""The medians of pruned trees' leaves. Unlike means, they do not follow from the leaves' parts."""

from dataclasses import replace

import numpy as np

from gpuforest._backends.cpu.grow.row_lists import list_rows, rows_of
from gpuforest._backends.cpu.leaves import fill_leaves
from gpuforest._backends.protocol import Backend, TrainingSet, TreePlans
from gpuforest._fit.bagging import Bags
from gpuforest._fit.dataset import Dataset
from gpuforest._fit.tree_inputs import FitSettings
from gpuforest._model.trees import Trees, take_trees
from gpuforest._tables import to_host

BATCH_ROWS = 2**20  # trees times rows


def refill_medians(
    backend: Backend, trees: Trees, data: Dataset, settings: FitSettings, keys: np.ndarray
) -> Trees:
    """Send each host tree's bag down it again."""
    bags, medians = Bags(backend, settings.bagging), []
    rows = TrainingSet(None, data.targets, settings.weights)  # type: ignore[arg-type]
    size = max(BATCH_ROWS // len(data.targets), 1)
    for first in range(0, len(trees), size):
        part, part_keys = take_trees(trees, slice(first, first + size)), keys[first : first + size]
        counts, predictor = bags.draw(part_keys), backend.predictor(part)
        plans = TreePlans(part_keys, None if counts is None else backend.to_host(counts))
        entries, lists = list_rows(rows, plans)
        tree = lists.spread(np.arange(len(part)))
        leaves = to_host(predictor.predict(data.table, "leaves"))[rows_of(entries), tree]
        entries = entries[(part.split_starts[tree] + tree + leaves).argsort(kind="stable")]
        sizes, n_leaves = part.leaf_rows.astype(np.intp), np.diff(part.split_starts) + 1
        filled, _ = fill_leaves(rows, plans, entries, lists, sizes, n_leaves, settings.growth)
        medians.append(filled["leaf_mean"])
    return replace(trees, leaf_mean=np.concatenate(medians))
