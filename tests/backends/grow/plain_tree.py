"""docs/internals/specification.md word for word, a node and a row at a time, in Python's numbers.

It shares only the hashes and the entropy series with the growers.
"""

import math
import struct
from fractions import Fraction
from functools import reduce
from operator import add
from typing import NamedTuple

import numpy as np

from gpuforest._core import random
from gpuforest._core.floats import before_rounding, x_log2_x
from gpuforest._core.settings import Criterion
from tests.backends.growing import make_settings

NAN_CODE = 65535
f32 = np.float32


def mix32(x):
    return int(random.mix32(np.uint32([x % 2**32]))[0])


def exponent(x):
    return math.frexp(x)[1]


def round_weight(weight):
    weight = min(max(weight, 1), 2.0**63)
    step = Fraction(2) ** (exponent(weight) - 11)
    return float(math.floor(Fraction(weight) / step + Fraction(1, 2)) * step)


def medians(pairs):
    """The lower and the upper weighted median of (whole weight, target) pairs."""
    total = sum(w for w, _ in pairs)
    through = {y: 2 * sum(w for w, other in pairs if other <= y) for _, y in pairs}
    return min(y for y in through if through[y] >= total), min(
        y for y in through if through[y] > total
    )


def leaf_mean(weights, y, unit, total):
    low, span = min(y), 2.0 ** max(exponent(max(y) - min(y)), -900)
    moment = sum(int((w / unit) * ((t - low) / span)) for w, t in zip(weights, y, strict=True))
    return low + (moment / total) * span


def combination_code(v):
    if np.isnan(v):
        return NAN_CODE
    bits, origin = struct.unpack("2i", struct.pack("2f", abs(v) + f32(1 / 16), 1 / 16))
    size = min((bits - origin) >> 12, 32767)
    return 32767 - size if v < 0 else 32767 + size


SIZES = [2.0 ** (size // 2048 - 4) * (1 + size % 2048 / 2048) - 1 / 16 for size in range(32768)]
COMBINATION_VALUES = [-size for size in SIZES[:0:-1]] + SIZES


class Candidate(NamedTuple):
    features: list
    weights: list
    codes: dict  # by row
    values: list  # by code


class PlainTree:
    """Tree `tree` of what `grow` gives for these arguments. `arrays` lists its nodes in order."""

    def __init__(self, X, y, criterion, keys, tree, **options):
        self.settings = make_settings(X, y, criterion, **options)
        self.X, self.key = X, keys[[tree]]
        self.y = y.tolist() if y.ndim == 1 else list(map(tuple, y.tolist()))

        def planned(name, default):
            return np.asarray(options[name])[tree].tolist() if name in options else default

        draws = planned("counts", [1] * len(y))
        self.columns = planned("subspaces", list(range(X.shape[1])))
        self.min_leaf_weight = planned("min_leaf_weights", 0)
        self.ranks = planned("level_ranks", [])
        self.level_starts = options.get("level_starts", [0] * (X.shape[1] + 1))
        self.is_weighted = "weights" in options or "class_factors" in options
        self.weights = np.multiply(draws, options.get("weights", 1.0))
        if "class_factors" in options:
            self.weights *= np.take(planned("class_factors", None), y)
        self.arrays = {name: [] for name in self.ARRAYS}
        self.grow(np.flatnonzero(draws).tolist(), int(random.root_keys(self.key)[0]), 0)

    ARRAYS = (
        *("feature", "threshold", "missing_left", "gain", "term_features", "term_weights"),
        *("leaf_rows", "leaf_weight", "leaf_mean", "shares"),
    )

    def record(self, **entries):
        for name, entry in entries.items():
            self.arrays[name].append(entry)

    def grow(self, rows, key, depth):
        """For absolute error, returns the node's deviation."""
        settings, cut = self.settings, None
        may_split = depth < settings.max_depth and len(rows) >= settings.min_split_rows
        if may_split and len({self.y[row] for row in rows}) > 1:
            node = (Node if settings.n_outputs == 1 else OutputsNode)(self, rows)
            places = range(max(len(self.columns), settings.n_candidates))
            for first in places[:: settings.n_candidates]:
                group = places[first : first + settings.n_candidates]
                if cut := node.search({d: self.candidate(rows, key, d) for d in group}, key):
                    break
        if not cut:
            return self.add_leaf(rows)
        left = cut.left
        right = [row for row in rows if row not in left]
        keys = [int(random.child_keys(np.uint32([key]), side)[0]) for side in (0, 1)]
        below = self.grow(left, keys[0], depth + 1)
        gains, number = self.arrays["gain"], len(self.arrays["gain"])
        self.add_split(node, cut, right)
        below += self.grow(right, keys[1], depth + 1)
        own = gains[number]
        if settings.criterion == Criterion.ABSOLUTE_ERROR:
            gains[number] = max(own - below, 0)
        return own

    def column_at(self, key, place, columns):
        return columns[random.draw_features(np.uint32([key]), np.uint32([place]), len(columns))[0]]

    def ranks_of(self, feature):
        return self.ranks[self.level_starts[feature] : self.level_starts[feature + 1]]

    def candidate(self, rows, key, d):
        feature = self.column_at(key, d % len(self.columns), self.columns)
        if self.settings.n_terms == 1:
            column, ranks = self.X[:, feature], self.ranks_of(feature)
            values = np.unique(column[~np.isnan(column)])
            code = dict(zip(values.tolist(), ranks or range(len(values)), strict=True))
            codes = {row: code.get(column[row], NAN_CODE) for row in rows}
            return Candidate([feature], [], codes, values.tolist())
        k, terms = mix32(key + (d + 1) * 0x85EBCA6B) >> 1, range(self.settings.n_terms)
        k += self.columns.index(feature) - k % 2 ** (len(self.columns) - 1).bit_length()
        others = [column for column in self.columns if column != feature]
        features = [feature] + [self.column_at(mix32(k), j - 1, others) for j in terms[1:]]
        weights = [((mix32(k + (j + 1) * 0x9E3779B9) >> 16) - 32767.5) / 32768 for j in terms]
        codes = {row: self.code_combination(row, features, weights) for row in rows}
        return Candidate(features, weights, codes, COMBINATION_VALUES)

    def code_combination(self, row, features, weights):
        v = f32(0)
        for feature, weight in zip(features, weights, strict=True):
            z, ranks = f32(self.X[row, feature]), self.ranks_of(feature)
            if ranks and not np.isnan(z):
                z = f32(ranks[int(z)] + 0.5) * (f32(3.5) / f32(len(ranks))) - f32(1.75)
            if feature == features[0] or not np.isnan(z):
                v = v + f32(weight) * z
        return combination_code(v)

    def add_split(self, node, cut, right):
        features, weights, codes, values = cut.candidate
        low = values[max(codes[row] for row in cut.left if codes[row] != NAN_CODE)]
        right_code, threshold = min(codes[row] for row in right), math.inf
        if right_code != NAN_CODE:
            low, high = float(f32(low)), float(f32(values[right_code]))
            threshold = (low + high) / 2
            if self.settings.random_cuts:
                number = np.uint64([len(self.arrays["feature"])])
                u = (int(random.hash64(random.mix64(self.key), number)[0]) >> 11) / 2**53
                threshold = low * (1 - u) + high * u
            threshold = before_rounding(np.float64([threshold]))[0]
        is_heavier = node.weigh(cut.left) > node.weigh(right)
        self.record(
            feature=features[0],
            threshold=threshold,
            missing_left=cut.nan_left if NAN_CODE in codes.values() else is_heavier,
            gain=node.gain(cut.score) * node.unit,
            term_features=features if weights else [],
            term_weights=weights,
        )

    def add_leaf(self, rows):
        weights, y = self.weights[rows].tolist(), [self.y[row] for row in rows]
        g = exponent(max(weights)) if self.is_weighted else 8
        unit = 2.0 ** (g - (62 - len(rows).bit_length()))
        total = float(sum(int(weight / unit) for weight in weights))
        self.record(leaf_rows=len(rows), leaf_weight=total * unit)
        pairs = list(zip(weights, y, strict=True))
        if counts := self.settings.output_classes:
            channels = [(output, c) for output, count in enumerate(counts) for c in range(count)]
            sums = [sum(int(w / unit) for w, row in pairs if row[o] == c) for o, c in channels]
            self.record(leaf_mean=[part / total for part in sums])
        elif self.settings.n_outputs > 1:
            self.record(
                leaf_mean=[leaf_mean(weights, own, unit, total) for own in zip(*y, strict=True)]
            )
        elif not self.settings.n_classes:
            span = 2.0 ** max(exponent(max(y) - min(y)), -900)
            if self.settings.criterion == Criterion.ABSOLUTE_ERROR:
                median = sum(medians([(int(w / unit), target) for w, target in pairs])) * 0.5
                self.record(leaf_mean=median)
                parts = (int((w / unit) * (abs(target - median) / span)) for w, target in pairs)
                return (float(sum(parts)) * unit) * span
            self.record(leaf_mean=leaf_mean(weights, y, unit, total))
        elif len(set(y)) > 1:
            classes = range(self.settings.n_classes)
            sums = [sum(int(w / unit) for w, label in pairs if label == c) for c in classes]
            self.record(shares=[part / total for part in sums])
        return 0


class Cut(NamedTuple):
    score: float
    candidate: Candidate
    nan_left: bool
    left: list
    buckets: list  # the starts of those that hold a row, from this cut's on
    shift: int


class Node:
    def __init__(self, tree, rows):
        self.settings, self.rows, self.criterion = tree.settings, rows, tree.settings.criterion
        self.targets = {row: tree.y[row] for row in rows}
        bits = 19
        if not self.settings.n_classes:
            low, high = min(self.targets.values()), max(self.targets.values())
            self.step = 2.0 ** (max(exponent(high - low), -900) - 16)
            self.targets = {row: int((y - low) / self.step) for row, y in self.targets.items()}
            bits = min(19, 36 - len(rows).bit_length())
        if self.criterion == Criterion.POISSON:
            self.targets = {row: max(t, tree.y[row] > low) for row, t in self.targets.items()}
            self.full_offset = (low / self.step) * 2.0**40
            self.offset = min(max(self.full_offset, 1), 2.0**66) if low else 0
        self.round_weights(tree, bits)
        if self.criterion == Criterion.ABSOLUTE_ERROR:
            pairs = [(self.weights[row], tree.y[row]) for row in rows]
            median, _ = medians(pairs)
            self.targets = {row: int(np.sign(tree.y[row] - median)) + 1 for row in rows}
            step = self.step * 2.0 ** (16 - 62 + exponent(self.weigh(rows)))
            self.deviation = float(sum(w * int(abs(y - median) / step) for w, y in pairs)) * step

    def round_weights(self, tree, bits):
        weights, self.unit = {row: tree.weights[row] for row in self.rows}, 1.0
        if tree.is_weighted:
            weights = {row: round_weight(weight) for row, weight in weights.items()}
            self.unit = 2.0 ** (exponent(max(weights.values())) - bits)
        self.weights = {row: max(math.floor(w / self.unit + 0.5), 1) for row, w in weights.items()}
        self.least_weight = math.ceil(tree.min_leaf_weight / self.unit)

    def lack(self, left, right):
        rows = self.settings.min_leaf_rows - min(len(left), len(right))
        return max(rows, self.least_weight - min(self.weigh(left), self.weigh(right)))

    def weigh(self, rows):
        return float(sum(self.weights[row] for row in rows))

    def term(self, weights):
        return weights * weights if self.criterion == Criterion.GINI else x_log2_x(weights)

    def sum_classes(self, rows):
        sums = np.bincount([self.targets[row] for row in rows], [self.weights[row] for row in rows])
        return reduce(add, self.term(sums).tolist(), 0.0)

    def sum_targets(self, rows):
        return float(sum(self.weights[row] * self.targets[row] for row in rows))

    def mean(self, rows):
        return (self.sum_targets(rows) / self.weigh(rows)) * 2.0**40 + self.offset

    def poisson_term(self, rows):
        return self.weigh(rows) * x_log2_x(np.array([self.mean(rows)]))[0]

    def score(self, left, direction):
        right = set(self.rows) - set(left)
        wl, wr = self.weigh(left), self.weigh(right)
        lack = self.lack(left, right)
        d = self.sum_targets(left) * (wl + wr) - self.sum_targets(self.rows) * wl
        is_poisson = self.criterion == Criterion.POISSON
        if lack > 0 or direction * d > 0 or (is_poisson and 0 in map(self.mean, (left, right))):
            return max(lack, 1) * -(2.0**60)
        if self.criterion <= Criterion.TWO_CLASS_GINI or self.criterion == Criterion.ABSOLUTE_ERROR:
            return (d * d) / (wl * wr)
        if is_poisson:
            return self.poisson_term(left) + self.poisson_term(right)
        al, ar = self.sum_classes(left), self.sum_classes(right)
        if self.criterion == Criterion.GINI:
            return (al * wr + ar * wl) / (wl * wr)
        return (al + ar) - self.term(np.array([wl, wr])).sum()

    def gain(self, score):
        total = self.weigh(self.rows)
        if self.criterion == Criterion.SQUARED_ERROR:
            return ((score / total) * self.step) * self.step
        if self.criterion == Criterion.ABSOLUTE_ERROR:
            return self.deviation
        if self.criterion == Criterion.POISSON:
            fall = max(score - self.poisson_term(self.rows), 0) * math.log(2)
            return (fall * (2.0**66 / max(self.full_offset, 2.0**66))) * (self.step / 2**40)
        if self.criterion == Criterion.TWO_CLASS_GINI:
            return (score / total) * 2
        if self.criterion == Criterion.GINI:
            return max(score - self.sum_classes(self.rows) / total, 0)
        return max(score - (self.sum_classes(self.rows) - self.term(np.array([total]))[0]), 0)

    def cuts_after(self, candidate, nan_left, buckets, shift):
        for place, start in enumerate(buckets):
            left = [
                row
                for row, code in candidate.codes.items()
                if (nan_left if code == NAN_CODE else code < start + (1 << shift))
            ]
            if len(left) < len(self.rows):
                right_codes = {candidate.codes[row] for row in set(self.rows) - set(left)}
                is_free = self.settings.directions is None or right_codes == {NAN_CODE}
                direction = 0 if is_free else int(self.settings.directions[candidate.features[0]])
                score = self.score(left, direction)
                yield Cut(score, candidate, nan_left, left, buckets[place:], shift)

    def first_cuts(self, candidate, key, d):
        codes, shift = sorted(set(candidate.codes.values()) - {NAN_CODE}), 0
        if not codes:
            return
        least, greatest, buckets = codes[0], codes[-1], codes
        if self.settings.random_cuts:
            u, values = mix32(key + (d + 1) * 0xC2B2AE35) / 2**32, candidate.values
            t = values[least] * (1 - u) + values[greatest] * u
            buckets = [max((code for code in codes[:-1] if values[code] <= t), default=least)]
        elif len(self.rows) > 64:
            shift = next(s for s in range(16) if (greatest - least) >> s < 64)
            buckets = sorted({least + ((code - least) >> shift << shift) for code in codes})
        for nan_left in sorted({False, NAN_CODE in candidate.codes.values()}):
            yield from self.cuts_after(candidate, nan_left, buckets, shift)

    def search(self, candidates, key):
        def best(cuts):
            return max(cuts, key=lambda cut: cut.score, default=None)  # the first of equals

        cut = best(cut for d, tried in candidates.items() for cut in self.first_cuts(tried, key, d))
        while cut and cut.shift:
            first, second = [*cut.buckets, cut.buckets[0] + (1 << cut.shift)][:2]
            shift, buckets = max(cut.shift - 5, 0), set()
            for code in set(cut.candidate.codes.values()) - {NAN_CODE}:
                start = second if code >= second else first
                if 0 <= (code - start) >> shift < 32:
                    buckets.add(start + ((code - start) >> shift << shift))
            cut = best(self.cuts_after(cut.candidate, cut.nan_left, sorted(buckets), shift))
        return cut if cut and cut.score > -(2.0**60) else None


class OutputsNode(Node):
    """A node with several outputs. Each of its `channels` is a target for each row."""

    def __init__(self, tree, rows):
        self.settings, self.rows, self.criterion = tree.settings, rows, tree.settings.criterion
        self.round_weights(tree, min(19, 36 - len(rows).bit_length()))
        self.step, self.divisor = 1.0, self.settings.n_outputs
        outputs = [{row: tree.y[row][o] for row in rows} for o in range(self.settings.n_outputs)]
        first = min(rows)
        if self.criterion == Criterion.TWO_CLASS_GINI:
            self.channels, self.divisor = outputs, self.divisor / 2
        elif counts := self.settings.output_classes:
            classes = [
                (y, c) for y, count in zip(outputs, counts, strict=True) for c in range(count)
            ]
            self.channels = [{row: y[row] == c for row in rows} for y, c in classes]
        elif self.criterion == Criterion.POISSON:
            reach = max(max(y.values()) for y in outputs if len(set(y.values())) > 1)
            self.step = 2.0 ** (max(exponent(reach), -900) - 16)
            self.channels = [
                {row: max(int(min(y[row] / self.step, 65535)), y[row] > 0) for row in rows}
                for y in outputs
            ]
        else:
            reach = max(abs(y[row] - y[first]) for y in outputs for row in rows)
            self.step = 2.0 ** (max(exponent(reach), -900) - 15)
            self.channels = [
                {row: int((y[row] - y[first]) / self.step) + 32768 for row in rows} for y in outputs
            ]

    def score(self, left, direction):
        if (lack := self.lack(left, set(self.rows) - set(left))) > 0:
            return lack * -(2.0**60)
        wl, w, total = self.weigh(left), self.weigh(self.rows), 0.0
        for targets in self.channels:
            sl, s = (
                float(sum(self.weights[r] * targets[r] for r in rows)) for rows in (left, self.rows)
            )
            if self.criterion == Criterion.ENTROPY:
                total += entropy_change(sl, s)
            elif self.criterion != Criterion.POISSON:
                total += (sl * w - s * wl) * (sl * w - s * wl)
            elif s and sl in (0, s):
                return -(2.0**60)
            else:
                weights = np.array([wl, w - wl, w])
                terms = weights * x_log2_x((np.array([sl, s - sl, s]) / weights) * 2.0**40)
                total += (terms[0] + terms[1]) - terms[2]
        if self.criterion == Criterion.ENTROPY:
            return total - self.divisor * entropy_change(wl, w)
        return total if self.criterion == Criterion.POISSON else total / (wl * (w - wl))

    def gain(self, score):
        if self.criterion == Criterion.ENTROPY:
            return max(score, 0) / self.divisor
        if self.criterion == Criterion.POISSON:
            return ((max(score, 0) * math.log(2)) * (self.step / 2**40)) / self.divisor
        return (((score / self.weigh(self.rows)) * self.step) * self.step) / self.divisor


def entropy_change(left, whole):
    terms = x_log2_x(np.array([left, whole - left, whole]))
    return (terms[0] + terms[1]) - terms[2]
