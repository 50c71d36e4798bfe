"""What a forest keeps in place of its bags: enough to draw them again, and to grow more trees."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from gpuforest._fit.bagging import Bagging
from gpuforest._fit.checksum import Checksum
from gpuforest._fit.grow import tree_keys

UNKNOWN_DATA = Checksum(bytes(32), bytes(32))  # marks trees that another library grew, or shards


class UnknownBagsError(AttributeError, ValueError):
    """As an AttributeError, it lets `hasattr` tell whether a forest knows its bags."""


@dataclass(frozen=True, eq=False)
class BagRecord:
    seed: int  # of the latest fit
    numbers: np.ndarray  # int64 (n_trees,) each tree's place among those of its seed
    keys: np.ndarray  # uint64 (n_trees,)
    baggings: tuple[Bagging, ...]  # one per tree; the trees of one fit share theirs
    checksums: tuple[Checksum, ...]  # likewise
    # For each training set, the `Weights.rows` of its latest fit whose bags leave rows out.
    weights: Mapping[Checksum, np.ndarray | None]

    @classmethod
    def of_fit(
        cls,
        seed: int,
        numbers: np.ndarray,
        bagging: Bagging,
        checksum: Checksum,
        weights: np.ndarray | None,
    ) -> "BagRecord":
        n_trees, keys = len(numbers), tree_keys(seed, len(numbers), int(numbers[0]))
        kept = {checksum: weights} if bagging.rule else {}  # only out-of-bag results use them
        return cls(seed, numbers, keys, (bagging,) * n_trees, (checksum,) * n_trees, kept)

    @classmethod
    def unknown(cls, seeds: list[int], n_rows: int) -> "BagRecord":
        """Of imported trees. Their own seeds stand in for keys, so that `merge` finds repeats."""
        record = cls.of_fit(seeds[0], np.arange(len(seeds)), Bagging(n_rows), UNKNOWN_DATA, None)
        return replace(record, keys=np.array(seeds, np.uint64))

    def check_known(self) -> None:
        if UNKNOWN_DATA in self.checksums:
            raise UnknownBagsError(
                "This forest has trees from a fit on shards or from from_sklearn, whose bags are "
                "unknown, so it has no out-of-bag rows. Call its own fit to get them. On shards, "
                "oob_score=True still gives the scores."
            )

    def check_out_of_bag(self) -> None:
        """ValueError unless the trees share their data, and some leave rows out."""
        self.check_known()
        if all(bagging.rule is None for bagging in self.baggings):
            raise ValueError(
                "This forest has no out-of-bag rows, since each bag starts from all rows. "
                "Fit with bootstrap=True, or with max_samples below 1."
            )
        if len(set(self.checksums)) > 1:
            raise ValueError(
                "Out-of-bag results need trees that were all fitted on the same training data, but "
                "a warm start changed X, y or the rows of weight zero, or such forests were merged."
            )

    def followed_by(self, later: "BagRecord") -> "BagRecord":
        numbers = np.concatenate([self.numbers, later.numbers])
        keys = np.concatenate([self.keys, later.keys])
        baggings, checksums = self.baggings + later.baggings, self.checksums + later.checksums
        weights = {**self.weights, **later.weights}
        return BagRecord(later.seed, numbers, keys, baggings, checksums, weights)

    def take(self, trees: np.ndarray) -> "BagRecord":
        baggings = tuple(self.baggings[tree] for tree in trees)
        checksums = tuple(self.checksums[tree] for tree in trees)
        bagged = {data for data, bagging in zip(checksums, baggings, strict=True) if bagging.rule}
        weights = {data: self.weights[data] for data in bagged}
        return BagRecord(
            self.seed, self.numbers[trees], self.keys[trees], baggings, checksums, weights
        )

    def drawn_rows(self) -> list[np.ndarray]:
        self.check_known()
        return list(map(Bagging.rows_of, self.baggings, self.keys))
