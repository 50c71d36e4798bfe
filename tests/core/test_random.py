"""Bags and column draws: exact where they can be counted, and near uniform."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chisquare

from gpuforest._core.random import (
    below,
    child_keys,
    draw_features,
    hash64,
    place_features,
    root_keys,
)


def node_keys(n_keys):
    return root_keys(hash64(np.uint64(1), np.arange(n_keys, dtype=np.uint64)))


def test_hash64_is_the_splitmix64_stream():
    draws = hash64(np.uint64(0), np.arange(3, dtype=np.uint64))

    assert draws.tolist() == [0xE220A8397B1DCDAF, 0x6E789E6AA1B965F4, 0x06C45D188009454F]


@given(st.integers(0, 2**64 - 1), st.integers(1, 2**32 - 1))
def test_below_is_the_high_half_of_the_product(draw, bound):
    draws = [draw, 2**64 - 1 - draw]

    assert below(np.array(draws, np.uint64), bound).tolist() == [d * bound >> 64 for d in draws]


@pytest.mark.parametrize("n_features", [1, 2, 3, 15, 16, 17, 28, 255, 256, 257, 2308, 100_000])
def test_draws_are_permutations(n_features):
    places = np.arange(n_features, dtype=np.uint32)[:, None]

    columns = draw_features(node_keys(8), places, n_features)

    assert (np.sort(columns, axis=0) == places).all()


def test_a_draw_does_not_depend_on_the_others_made_with_it():
    keys, places = node_keys(50), np.arange(19, dtype=np.uint32)

    together = draw_features(keys, places[:, None], 19)

    for node in range(len(keys)):
        assert (draw_features(keys[[node]], places, 19) == together[:, node]).all()


@pytest.mark.parametrize("n_features", [2, 5, 16, 28, 100])
def test_every_column_is_equally_likely_at_every_place(n_features):
    places = np.uint32([[0], [1], [n_features - 1]])

    for columns in draw_features(node_keys(20_000), places, n_features):
        assert chisquare(np.bincount(columns, minlength=n_features)).pvalue > 0.0001


@pytest.mark.parametrize("n_features", [3, 5, 8, 16, 28, 54])
def test_every_pair_of_columns_is_about_equally_likely_to_come_first(n_features):
    n_pairs = n_features * (n_features - 1)

    first, second = draw_features(node_keys(500 * n_pairs), np.uint32([[0], [1]]), n_features)

    counts = np.bincount(first * n_features + second, minlength=n_features**2)
    assert np.count_nonzero(counts) == n_pairs
    assert np.abs(counts[counts > 0] / 500 - 1).max() < 0.25


@pytest.mark.parametrize("side", [0, 1])
def test_a_child_draws_independently_of_its_parent(side):
    keys, place = node_keys(20_000), np.uint32([0])

    parent, child = (draw_features(k, place, 7) for k in (keys, child_keys(keys, side)))

    assert chisquare(np.bincount(parent * 7 + child, minlength=49)).pvalue > 0.001


@pytest.mark.parametrize("n_features", [1, 2, 17, 1000, 2**20, 2**20 + 1, 2**31 - 1])
def test_placing_a_column_undoes_its_draw(n_features):
    rng = np.random.default_rng(n_features)
    keys = rng.integers(0, 2**32, 50, np.uint32)
    nodes, places = rng.integers(0, 50, 2000), rng.integers(0, n_features, 2000, np.uint32)
    columns = draw_features(keys[nodes], places, n_features)

    assert place_features(keys, nodes, columns, n_features).tolist() == places.tolist()
