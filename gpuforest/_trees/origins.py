"""Where each tree of a forest came from: enough to draw its bag again, and to grow more trees."""

from dataclasses import dataclass

import numpy as np

from gpuforest._trees.bagging import Bagging
from gpuforest._trees.batches import tree_keys
from gpuforest._trees.checksum import Checksum

UNKNOWN_DATA = Checksum(bytes(32), bytes(32))  # marks trees that another library grew


class UnknownBagsError(AttributeError, ValueError):
    """As an AttributeError, it lets `hasattr` tell whether a forest knows its bags."""


@dataclass(frozen=True, eq=False)
class Origins:
    seed: int  # of the latest fit
    numbers: np.ndarray  # int64 (n_trees,) each tree's place among those of its seed
    keys: np.ndarray  # uint64 (n_trees,)
    baggings: tuple[Bagging, ...]  # one per tree; the trees of one fit share theirs
    checksums: tuple[Checksum, ...]  # likewise
    weights: np.ndarray | None  # `Weights.rows` of the latest fit whose bags leave rows out

    @classmethod
    def draw(
        cls,
        seed: int,
        first: int,
        n_trees: int,
        bagging: Bagging,
        checksum: Checksum,
        weights: np.ndarray | None,
    ) -> "Origins":
        stop = first + n_trees
        keys = tree_keys(seed, stop)[first:]
        weights = None if bagging.rule is None else weights  # only out-of-bag results use them
        return cls(
            seed, np.arange(first, stop), keys, (bagging,) * n_trees, (checksum,) * n_trees, weights
        )

    @classmethod
    def unknown(cls, seed: int, n_trees: int, n_rows: int) -> "Origins":
        """Of imported trees. The seed only tells them from others."""
        return cls.draw(seed, 0, n_trees, Bagging(n_rows), UNKNOWN_DATA, None)

    def check_known(self) -> None:
        if UNKNOWN_DATA in self.checksums:
            raise UnknownBagsError(
                "This forest has trees from from_sklearn, whose bags are unknown, so it has no "
                "out-of-bag rows. Fit it with gpuforest to get them."
            )

    @property
    def next_number(self) -> int:
        return int(self.numbers.max()) + 1

    def followed_by(self, later: "Origins") -> "Origins":
        numbers = np.concatenate([self.numbers, later.numbers])
        keys = np.concatenate([self.keys, later.keys])
        baggings, checksums = self.baggings + later.baggings, self.checksums + later.checksums
        is_same_data = self.checksums[-1] == later.checksums[-1]
        keeps_own = is_same_data and all(bagging.rule is None for bagging in later.baggings)
        weights = self.weights if keeps_own else later.weights
        return Origins(later.seed, numbers, keys, baggings, checksums, weights)

    def take(self, trees: np.ndarray) -> "Origins":
        baggings = tuple(self.baggings[tree] for tree in trees)
        checksums = tuple(self.checksums[tree] for tree in trees)
        weights = self.weights if checksums[-1] == self.checksums[-1] else None  # of other rows
        return Origins(
            self.seed, self.numbers[trees], self.keys[trees], baggings, checksums, weights
        )

    def bags(self) -> list[np.ndarray]:
        self.check_known()
        return list(map(Bagging.rows_of, self.baggings, self.keys))
