"""Many walkers, each a row in a tree, take every step together. The twin of `kernels/walk.cuh`."""

import numpy as np

from gpuforest._backends.cpu.prediction_nodes import PackedTrees
from gpuforest._backends.cpu.prediction_rows import Reader

STEPS_PER_CHECK = 3
MOVING_SHARE = 0.7  # finished walkers are dropped once at most this share still moves


def walk(
    packed: PackedTrees, read: Reader, slots: np.ndarray, row_starts: np.ndarray
) -> np.ndarray:
    """The slot of the leaf that each walker reaches."""
    drops = []
    while True:
        for _ in range(STEPS_PER_CHECK):
            right = read(slots, row_starts) > packed.limit.take(slots, mode="wrap")
            previous, slots = slots, packed.child.take(slots, mode="wrap")
            slots += right
        moved = slots != previous
        n_moved = np.count_nonzero(moved)
        if n_moved == 0:
            break
        if n_moved <= MOVING_SHARE * len(slots):
            (kept,) = moved.nonzero()
            drops.append((slots, kept))
            slots, row_starts = slots.take(kept, mode="wrap"), row_starts.take(kept, mode="wrap")

    for before, kept in reversed(drops):
        before[kept] = slots
        slots = before
    return slots
