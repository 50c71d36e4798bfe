"""A file's digests and bags are what the manual says, also where tables are large.

Old files rely on these definitions, so a failure here is never mended by changing the test.
"""

import hashlib

import numpy as np
import pytest

from gpuforest import load
from gpuforest._ensemble.forest import training_rows
from gpuforest._io.files import container
from gpuforest._io.files.container import read_file, write_file
from gpuforest.sampling import RandomUnderSampler
from tests.forest.common import classifier

WORD, HALF = 2**64, 2**32


def mix64(x):
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 % WORD
    x = (x ^ x >> 27) * 0x94D049BB133111EB % WORD
    return x ^ x >> 31


def mix32(x):
    x = (x ^ x >> 16) * 0x85EBCA6B % HALF
    x = (x ^ x >> 13) * 0xC2B2AE35 % HALF
    return x ^ x >> 16


def hash64(key, j):
    return mix64((key + (j + 1) * 0x9E3779B97F4A7C15) % WORD)


def place_in_order(k, x, n):
    b = max((n - 1).bit_length(), 4)
    f = (b + 1) // 2
    while True:
        for r in (mix32(k ^ salt) for salt in (0x243F6A88, 0x13198A2E, 0xA4093822)):
            x = (x + r) * (r >> 15 | 1) % 2**b
            x ^= (x >> f) * r % HALF >> (32 - f)
        if x < n:
            return (x + k * n // HALF) % n


def pick(key, j, draws, n):
    """The unit of draw `j`, and whether it deserves to stay."""
    h = hash64(key, j)
    unit = h * n // WORD if draws["replace"] else place_in_order(key % HALF, j, n)
    return unit, draws["drops"] is None or h % 256 * 128 + h // 256 % 128 >= draws["drops"][unit]


def draw(key, draws, n_rows):
    groups = range(n_rows) if draws["groups"] is None else draws["groups"].tolist()
    counts = [0] * (n := max(groups) + 1)
    while draws["seeks_start"] and not pick(key, 0, draws, n)[1]:
        key = (key + 0x9E3779B97F4A7C15) % WORD
    for j in range(draws["count"]):
        unit, stays = pick(key, j, draws, n)
        counts[unit] += bool(stays or j == 0)
    counts = [counts[group] for group in groups]
    if draws["row_drops"] is not None:
        for i, drops in enumerate(draws["row_drops"].tolist()):
            rounding = hash64(key, draws["count"] + i) >> 32
            counts[i] = (counts[i] * (2**15 - drops) * 2**17 + rounding) >> 32
    return np.array(counts)


def thin(key, counts, balance):
    """Class 0 shrinks, and class 1 stays."""
    labels, k = balance["labels"], hash64(~key, 3) ^ balance["seed"]
    targets, drawn = balance["targets"] * balance["rates"], np.bincount(labels, counts)
    rates = int(min(drawn[1] / targets[1] * targets[0] / drawn[0], 1) * HALF), HALF
    pairs = enumerate(zip(counts.tolist(), labels, strict=True))
    return [(count * rates[label] + (hash64(k, i) >> 32)) >> 32 for i, (count, label) in pairs]


def sample(values, most):
    n, m = len(values), min(len(values), most)
    return values[[i * (n - 1) // max(m - 1, 1) for i in range(m)]].astype("<f8").tobytes()


def bags_in_file(forest, folder):
    forest.save(folder / "model.forest")
    return read_file(folder / "model.forest")["bags"]


@pytest.mark.parametrize("shape", [(12_000, 3), (30, 3000)])
def test_digests_are_of_the_sampled_rows(shape, tmp_path):
    X = np.random.default_rng(0).normal(size=shape)
    X[1, :2], keep = (np.nan, 0), np.arange(len(X)) % 7 > 0
    y = X[:, 2] > 0
    forest = classifier(n_estimators=1, max_depth=1).fit(X, y, keep)

    content = f"({keep.sum()}, {shape[1]})".encode() + np.packbits(keep).tobytes()
    content += sample(X[keep], max(16384 // shape[1], 8))
    expected = [hashlib.sha256(content + end).digest() for end in (b"", sample(y[keep], 8192))]
    assert bags_in_file(forest, tmp_path)["fits"][0]["digests"].tobytes() == b"".join(expected)


@pytest.mark.parametrize(
    ("options", "groups"),
    [
        ({"class_weight": "balanced"}, None),
        ({"bootstrap": False, "max_samples": 0.6}, None),
        ({"sampler": RandomUnderSampler()}, None),
        ({"bootstrap": False, "max_samples": 0.6, "class_weight": {1: 30}}, None),
        ({"sampler": RandomUnderSampler(), "class_weight": {1: 3}}, np.arange(2500) // 3),
    ],
    ids=["drops", "order", "balance", "order with drops", "all of them"],
)
def test_bags_follow_from_the_file(options, groups, tmp_path):
    X = np.arange(2500.0)[:, None]
    forest = classifier(n_estimators=2, max_depth=1, **options)
    forest.fit(X, X[:, 0] % 5 == 0, groups=groups)
    bags = bags_in_file(forest, tmp_path)
    (fit,) = bags["fits"]

    assert bags["keys"].tolist() == [hash64(mix64(bags["seed"]), tree) for tree in range(2)]
    for key, rows in zip(bags["keys"].tolist(), forest.estimators_samples_, strict=True):
        counts = draw(key, fit["draws"], len(X))
        expected = thin(key, counts, fit["balance"]) if fit["balance"] else counts.tolist()
        assert np.bincount(rows, minlength=len(X)).tolist() == expected


def test_format_1_counts_drops_in_256ths_and_always_keeps_draw_0(tmp_path, monkeypatch, device):
    X, drops = np.arange(2500.0)[:, None], np.arange(2500).astype(np.uint8)
    classifier(n_estimators=6, max_depth=1).fit(X, X[:, 0] > 9).save(path := tmp_path / "model")
    header = read_file(path)
    old_draws = {"count": 2500, "replace": True, "groups": None, "drops": drops}
    header["bags"]["fits"][0]["draws"] = old_draws
    with monkeypatch.context() as patch:
        patch.setattr(container, "FORMAT", 1)
        write_file(path, header)

    rows = training_rows(load(path).set_params(device=device), X)
    with rows.backend.activate():
        bags = rows.backend.to_host(rows.bags(0, 6))

    for key, bag in zip(header["bags"]["keys"].tolist(), bags, strict=True):
        expected = np.zeros(2500, int)
        for j in range(2500):
            row = hash64(key, j) * 2500 // WORD
            expected[row] += j == 0 or hash64(key, j) % 256 >= drops[row]
        assert bag.tolist() == expected.tolist()
