"""Out-of-bag results of a forest that grew on shards.

A row is out of the bag of every other shard's tree, so those vote on it too. Its own shard's few
trees alone would score far below the forest.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from gpuforest._backends.protocol import Backend, OobSums, Predictor, Scoring
from gpuforest._ensemble.fitted import Model
from gpuforest._fit.weights import fixed_point
from gpuforest._model.trees import Array
from gpuforest._oob.bags import BagRecord
from gpuforest._oob.rows import MOST_BAGS, TrainingRows
from gpuforest._oob.scores import TOTAL_BITS, OutOfBag, _call_metric, describe, make_scoring
from gpuforest._tables.targets import Classes
from gpuforest.distributed._dealing import Census, Rows

BAG_BYTES = 2**25  # of the bags that are laid out at a time


class ShardScores(NamedTuple):
    places: np.ndarray
    means: np.ndarray  # these three as in OobSums
    totals: np.ndarray
    confusion: np.ndarray | None
    weight: float  # of all the rows
    # For regression, (3, n_outputs) in units of each output's range: the targets' mean, their
    # variance, and the mean squared error.
    moments: np.ndarray | None
    targets: np.ndarray | None  # these two only for a metric of the user's
    weights: np.ndarray | None


@dataclass(frozen=True, eq=False)
class _ShardRows(TrainingRows):
    """`record` covers the shard's own trees, which `is_own` marks among the forest's."""

    is_own: Array = None

    def all_bags(self) -> Iterator[tuple[int, Array]]:
        n_rows = self.table.shape[0]
        size = min(max(BAG_BYTES // n_rows, 1), MOST_BAGS)
        for first in range(0, len(self.is_own), size):
            is_own = self.is_own[first : first + size]
            bags = np.zeros((len(is_own), n_rows), np.uint8)
            if is_own.any():
                own = self.bags(int(self.is_own[:first].sum()), int(is_own.sum()))
                bags[is_own] = self.backend.to_host(own)
            yield first, self.backend.asarray(bags)


@dataclass(frozen=True, eq=False)
class Scorer:
    """All shards count weights and losses in the same units, so that their sums add up exactly."""

    units: Scoring  # whose `y` is each output's least and greatest target, or class number
    greatest_weight: float | None  # None if all weights are equal
    keeps_targets: bool

    @classmethod
    def of(cls, census: Census, has_classes: bool, hard_votes: bool, has_metric: bool) -> "Scorer":
        (least, greatest), n_outputs = census.weight_ends, len(census.outputs)
        ends = np.zeros((2, n_outputs), np.uint16)
        if not has_classes:
            ends = np.array([values[[0, -1]] for values in census.outputs]).T
        units = make_scoring(ends[:, 0] if n_outputs == 1 else ends, None, hard_votes)
        scale = fixed_point(np.array([census.weight_total / greatest]), TOTAL_BITS)
        units = replace(units, weight_scale=scale)
        return cls(units, None if least == greatest else greatest, has_metric)

    def score(
        self, backend: Backend, model: Model, rows: Rows, bags: BagRecord, is_own: np.ndarray
    ) -> ShardScores:
        weights = self.greatest_weight and rows.weights / self.greatest_weight  # type: ignore[operator]
        scoring = replace(self.units, y=rows.targets, weights=weights)  # type: ignore[arg-type]
        bagged = _ShardRows(backend, rows.readable(), rows.targets, bags, is_own=is_own)

        def sum_votes(backend: Backend, predictor: Predictor) -> OobSums:
            return predictor.sum_out_of_bag(bagged.on(backend).blocks(), scoring)

        sums, moments = model.walk(backend, backend.n_threads, sum_votes), None
        if rows.targets.dtype.kind == "f":
            moments = self._moments(scoring, sums.means)
        weight = len(rows.targets) if scoring.weights is None else scoring.weights.sum()
        given = (scoring.y, scoring.weights) if self.keeps_targets else (None, None)
        places = np.asarray(rows.places)
        return ShardScores(places, sums.means, sums.totals, sums.confusion, weight, moments, *given)

    def report(
        self,
        shards: Iterable[ShardScores],
        n_rows: int,
        metric: Callable[..., float] | None,
        classes: Classes | None,
    ) -> OutOfBag:
        """It holds one shard's rows at a time, beside the results."""
        by_row: dict[str, np.ndarray] = {}
        totals, confusion, weights, moments, n_scored = 0, None, [], [], 0
        for shard in shards:
            for name in ("means", "targets", "weights"):
                if (values := getattr(shard, name)) is not None:
                    if name not in by_row:
                        blank = np.nan if name == "means" else 0
                        by_row[name] = np.full((n_rows, *values.shape[1:]), blank, values.dtype)
                    by_row[name][shard.places] = values
            totals, n_scored = totals + shard.totals, n_scored + len(shard.places)  # type: ignore[assignment]
            confusion = shard.confusion if confusion is None else confusion + shard.confusion
            weights.append(shard.weight)
            moments.append(shard.moments)

        # The curves and the confusion need nothing of the rows but their mean weight.
        mean_weight = None if self.greatest_weight is None else np.array([sum(weights) / n_scored])
        one_row = replace(self.units, y=self.units.y[:1], weights=mean_weight)
        means = by_row["means"]
        sums = OobSums(np.zeros_like(means[:1]), 0, np.asarray(totals), confusion)
        results = describe(sums, one_row)
        means = means.reshape(n_rows, *results.predictions.shape[1:])
        results = replace(results, predictions=means, n_scored=n_scored)
        if classes is None:
            r2 = _explained(np.array(moments), np.array(weights))
            results = replace(results, score=r2, explained=r2)
        if metric is None:
            return results
        scoring = replace(self.units, y=by_row["targets"], weights=by_row.get("weights"))
        return replace(results, score=_call_metric(metric, means, scoring, classes))

    def _moments(self, scoring: Scoring, means: np.ndarray) -> np.ndarray:
        least, greatest = self.units.y.reshape(2, -1)
        y, spans = scoring.y.reshape(means.shape), np.where(least < greatest, greatest - least, 1)
        errors, y = np.minimum(abs(means - y), greatest - least) / spans, (y - least) / spans
        mean = np.average(y, 0, scoring.weights)
        with np.errstate(under="ignore"):
            squares = [np.average(d * d, 0, scoring.weights) for d in (y - mean, errors)]
        return np.array([mean, *squares])


def _explained(moments: np.ndarray, weights: np.ndarray) -> float:
    """The outputs' mean R², from each shard's moments. A constant output scores 1."""
    means, variances, errors = moments.swapaxes(0, 1)
    between = (means - np.average(means, 0, weights)) ** 2
    variance, error = (np.average(part, 0, weights) for part in (variances + between, errors))
    return math.fsum(1 - error / np.where(variance > 0, variance, np.inf)) / len(error)
