"""Many walkers, each a row in a tree, take every step together. The twin of `walk.cuh`."""

import numpy as np

from gpuforest._backends.cpu.predict.nodes import PackedTrees
from gpuforest._backends.cpu.predict.rows import Read

STEPS_PER_CHECK = 3
MOVING_SHARE = 0.7  # finished walkers are dropped once at most this share still moves


def walk(packed: PackedTrees, read: Read, slots: np.ndarray, row_starts: np.ndarray) -> np.ndarray:
    """The slot of the leaf that each walker reaches."""
    drops = []
    children = packed.child.take(slots, mode="wrap")
    while n_moving := np.count_nonzero(moves := children != slots):
        if n_moving <= MOVING_SHARE * len(slots):
            (kept,) = moves.nonzero()
            drops.append((slots, kept))
            slots, row_starts = slots.take(kept, mode="wrap"), row_starts.take(kept, mode="wrap")
            children = children.take(kept, mode="wrap")
        for _ in range(STEPS_PER_CHECK):
            children += read(slots, row_starts) > packed.limit.take(slots, mode="wrap")
            slots, children = children, packed.child.take(children, mode="wrap")

    for before, kept in reversed(drops):
        before[kept] = slots
        slots = before
    return slots
