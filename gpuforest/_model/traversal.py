"""Go through trees on the host one level at a time. Splits are numbered through the forest."""

from collections.abc import Iterator

import numpy as np

from gpuforest._model.trees import Trees

NO_SPLIT = -1  # the parent of a root; arrays over splits may keep a last entry for it


def tree_of_splits(trees: Trees) -> np.ndarray:
    return np.arange(len(trees)).repeat(np.diff(trees.split_starts))


def levels(
    trees: Trees, within: np.ndarray | None = None
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Each level's splits from left to right, and their parents, beginning with the roots.

    A split outside the mask `within` is left out, with all that lies below it.
    """
    links, starts, parents = trees.root, trees.split_starts[:-1], np.full(len(trees), NO_SPLIT)
    while True:
        (places,) = (links >= 0).nonzero()
        if within is not None:
            places = places[within[starts[places] + links[places]]]
        if not len(places):
            return
        starts = starts[places]
        splits = starts + links[places]
        yield splits, parents[places]
        links = trees.children.take(splits, axis=0).ravel()
        starts, parents = starts.repeat(2), splits.repeat(2)
