"""The "bags" and "out_of_bag" of a model file."""

from itertools import groupby
from typing import Any

import numpy as np

from gpuforest._backends.prediction import result_layout
from gpuforest._backends.protocol import BagRule
from gpuforest._core.constants import DROP_STEPS, MAX_ROWS
from gpuforest._fit.bagging import MAX_DRAWS_PER_ROW, Bagging
from gpuforest._fit.balance import Balance
from gpuforest._fit.checksum import Checksum
from gpuforest._io.files.fields import LARGEST, Fields, narrow, pack
from gpuforest._io.files.values import read_value, write_value
from gpuforest._model.trees import Trees
from gpuforest._oob.bags import UNKNOWN_DATA, BagRecord
from gpuforest._oob.scores import ClassErrors, OutOfBag

_LAST_SEED = 2**64 - 1
_DIGEST_BYTES = 32
_LEAST_RATE = 2.0**-260  # below the ratio of any two weights


def write_bags(bags: BagRecord) -> dict[str, Any]:
    runs = groupby(zip(bags.baggings, bags.checksums, strict=True))
    fits = [(*fit, len(list(trees))) for fit, trees in runs]
    last = {data: number for number, (bagging, data, _) in enumerate(fits) if bagging.rule}
    weights = {number: bags.weights[data] for data, number in last.items()}
    return {
        "seed": bags.seed,
        "numbers": narrow(bags.numbers),
        "keys": bags.keys,
        "fits": [_write_fit(*fit, weights.get(number)) for number, fit in enumerate(fits)],
    }


def _write_fit(
    bagging: Bagging, checksum: Checksum, n_trees: int, weights: np.ndarray | None
) -> dict[str, Any]:
    digests = np.frombuffer(checksum.table + checksum.targets, np.uint8)
    return {
        "n_trees": n_trees,
        "digests": None if checksum == UNKNOWN_DATA else digests,
        "n_rows": int(bagging.n_rows),
        "keep": None if bagging.keep is None else pack(bagging.keep),
        "draws": bagging.rule and _write_rule(bagging.rule, bagging.seeks_start),
        "balance": bagging.balance and _write_balance(bagging.balance),
        "weights": None if weights is None else narrow(weights),
    }


def _write_rule(rule: BagRule, seeks_start: bool) -> dict[str, Any]:
    return {
        "count": rule.n_draws,
        "replace": rule.replace,
        "groups": None if rule.groups is None else narrow(rule.groups),
        "drops": rule.drops,
        "row_drops": rule.row_drops,
        "seeks_start": seeks_start,
    }


def _write_balance(balance: Balance) -> dict[str, Any]:
    return {
        "seed": int(balance.seed),
        "labels": narrow(balance.labels),
        "targets": balance.targets,
        "rates": balance.rates,
    }


def read_bags(fields: Fields, n_trees: int, n_classes: int) -> BagRecord:
    baggings: list[Bagging] = []
    checksums: list[Checksum] = []
    sizes: dict[Checksum, tuple[int, int]] = {}
    weights: dict[Checksum, np.ndarray | None] = {}
    for fit in fields.parts("fits"):
        count = fit.integer("n_trees", 1, n_trees - len(baggings))
        bagging, checksum = _read_bagging(fit, n_classes), UNKNOWN_DATA
        if fit.has("digests"):
            digests = fit.array("digests", np.uint8, (2 * _DIGEST_BYTES,)).tobytes()
            checksum = Checksum(digests[:_DIGEST_BYTES], digests[_DIGEST_BYTES:])
            size = bagging.n_rows, _count_kept(bagging)
            is_alike = sizes.setdefault(checksum, size) == size
            fit.check("n_rows", is_alike, "differs between fits on the same data")
        if bagging.rule:
            fit.check("digests", checksum != UNKNOWN_DATA, "are missing")
            weights[checksum] = _read_weights(fit, bagging) if fit.has("weights") else None
        baggings += [bagging] * count
        checksums += [checksum] * count
    fields.check("fits", len(baggings) == n_trees, "do not cover the trees")
    return BagRecord(
        fields.integer("seed", 0, _LAST_SEED),
        fields.array("numbers", np.int64, (n_trees,), (0, 2**31)),
        fields.array("keys", np.uint64, (n_trees,)),
        tuple(baggings),
        tuple(checksums),
        weights,
    )


def _read_weights(fit: Fields, bagging: Bagging) -> np.ndarray:
    weights = fit.array("weights", np.float64, (_count_kept(bagging),), (0, LARGEST))
    fit.check("weights", weights.any(), "are all zero")
    return weights


def _count_kept(bagging: Bagging) -> int:
    return bagging.n_rows if bagging.keep is None else int(np.count_nonzero(bagging.keep))


def _read_bagging(fit: Fields, n_classes: int) -> Bagging:
    n_rows = fit.integer("n_rows", 1, MAX_ROWS if fit.has("digests") else 2**62)  # of all shards
    keep = fit.mask("keep", (n_rows,)) if fit.has("keep") else None
    n_kept = _count_kept(Bagging(n_rows, keep))
    fit.check("keep", n_kept, "marks no row")
    rule = _read_rule(fit.part("draws"), n_kept) if fit.has("draws") else None
    balance = _read_balance(fit.part("balance"), n_kept, n_classes) if fit.has("balance") else None
    seeks_start = rule is None or fit.part("draws").get("seeks_start", bool)
    return Bagging(n_rows, keep, rule, balance, seeks_start)


def _read_rule(fields: Fields, n_rows: int) -> BagRule:
    n_units, groups = n_rows, None
    if fields.has("groups"):
        groups = fields.array("groups", np.int32, (n_rows,), (0, n_rows - 1))
        n_units = int(groups.max()) + 1
    replace = fields.get("replace", bool)
    n_draws = fields.integer("count", 1, n_units * (MAX_DRAWS_PER_ROW if replace else 1))
    drops, row_drops = (
        fields.array(name, np.uint16, (size,), (0, DROP_STEPS)) if fields.has(name) else None
        for name, size in (("drops", n_units), ("row_drops", n_rows))
    )
    if drops is not None and fields.get("seeks_start", bool):
        fields.check("drops", drops.min() == 0, "spare no row")  # else the search might not end
    fields.check("row_drops", row_drops is None or groups is not None, "need groups")
    return BagRule(n_units, n_draws, replace, drops, groups, row_drops)


def _read_balance(fields: Fields, n_rows: int, n_classes: int) -> Balance:
    labels = fields.array("labels", np.uint16, (n_rows,), (0, n_classes - 1))
    targets = fields.array("targets", np.int64, (n_classes,), (0, MAX_ROWS))
    seed = np.uint64(fields.integer("seed", 0, _LAST_SEED))
    rates = None
    if fields.has("rates"):
        rates = fields.array("rates", np.float64, (n_classes,), (_LEAST_RATE, 1))
    return Balance(np.bincount(labels, minlength=n_classes), targets, seed, labels, rates=rates)


def write_results(results: OutOfBag) -> dict[str, Any]:
    common = {
        "score": write_value(results.score),
        "n_scored": int(results.n_scored),
        "predictions": narrow(results.predictions),
        "error_curve": results.error_curve,
        "tree_errors": results.tree_errors,
    }
    if (errors := results.by_class) is None:
        return common | {"explained": write_value(results.explained)}
    return common | {"class_error_curve": errors.curve, "confusion": errors.confusion}


def read_results(fields: Fields, bags: BagRecord, trees: Trees) -> OutOfBag:
    n_trees, n_rows, n_classes = len(trees), bags.baggings[0].n_rows, trees.n_classes
    by_class = explained = None
    if n_classes:
        is_weighted = fields.get("confusion", np.ndarray).dtype.kind == "f"
        by_class = ClassErrors(
            fields.array("class_error_curve", np.float64, (n_trees, n_classes)),
            fields.array("confusion", "f8" if is_weighted else "i8", (n_classes, n_classes)),
        )
    elif not trees.class_counts:
        explained = _read_float(fields, "explained")
    return OutOfBag(
        _read_float(fields, "score"),
        fields.array("predictions", np.float64, (n_rows, *result_layout(trees, "values")[0])),
        fields.integer("n_scored", 0, n_rows),
        fields.array("error_curve", np.float64, (n_trees,)),
        fields.array("tree_errors", np.float64, (n_trees,)),
        by_class,
        explained,
    )


def _read_float(fields: Fields, name: str) -> float:
    value: float = read_value(fields.get(name))
    fields.check(name, isinstance(value, float), "is not a number")
    return value
