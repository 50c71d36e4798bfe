"""Growth on every back end: cases countable by hand, and what must hold in large nodes."""

import numpy as np
import pytest

from gpuforest._backends import get_backend
from gpuforest._backends.cpu.grow import block, criteria, growth
from gpuforest._core.floats import x_log2_x
from gpuforest._core.random import draw_features, root_keys
from gpuforest._core.settings import Criterion
from gpuforest._model.trees import join_trees
from tests.backends.growing import assert_same_trees, bags, grow, tree_keys

CRITERIA = list(Criterion)[:4]  # test_growth_objectives.py has the others
SQUARED_ERROR, TWO_CLASS_GINI, GINI, ENTROPY = CRITERIA
NAN = np.nan

each_criterion = pytest.mark.parametrize("criterion", CRITERIA, ids=lambda c: c.name)
# With 40 copies of each row, a hand-counted node is searched by histogram.
small_and_large = pytest.mark.parametrize("copies", [1, 40])


def column(values, copies=1):
    return np.repeat(values, copies)[:, None]


def noisy_table(criterion, n_rows, seed=0):
    """Columns that are smooth, tied, constant, and partly or wholly NaN."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 7))
    signal = X[:, 0] + X[:, 1] + X[:, 2] + rng.normal(size=n_rows)
    X[:, 1], X[:, 4], X[:, 5] = X[:, 1].round(), 3, NAN
    X[:, 2:4][rng.random((n_rows, 2)) < [0.2, 0.02]] = NAN
    if criterion == SQUARED_ERROR:
        return X, signal
    return X, np.digitize(signal, [0] if criterion == TWO_CLASS_GINI else np.linspace(-3, 3, 11))


@small_and_large
def test_a_regression_tree_is_numbered_from_left_to_right(backend, copies):
    y = np.repeat([1, 3, 10, 14], copies)

    trees = grow(backend, column([0, 1, 3, 7], copies), y, SQUARED_ERROR)

    assert trees.root.tolist() == [1]
    assert trees.children.tolist() == [[~0, ~1], [0, 2], [~2, ~3]]
    assert np.float32(trees.threshold).tolist() == [0.5, 2, 5]
    assert trees.gain.tolist() == [2 * copies, 100 * copies, 8 * copies]
    assert trees.leaf_mean.tolist() == [1, 3, 10, 14]
    assert trees.leaf_rows.tolist() == trees.leaf_weight.tolist() == [copies] * 4
    assert (trees.leaf_class.shape, trees.shares.shape) == ((0,), (0, 0))


@small_and_large
@pytest.mark.parametrize(
    ("criterion", "gain"),
    [(TWO_CLASS_GINI, 3.75 - 1.5), (GINI, 3.75 - 1.5), (ENTROPY, 16 - 5 * np.log2(5))],
)
def test_a_stump_has_a_pure_and_a_mixed_leaf(backend, criterion, gain, copies):
    X, y = column([0, 0, 0, 0, 1, 1, 1, 1], copies), np.repeat([1, 1, 1, 1, 0, 0, 0, 1], copies)

    trees = grow(backend, X, y, criterion)

    assert trees.gain.tolist() == pytest.approx([gain * copies], rel=1e-13)
    assert trees.leaf_class.tolist() == [1, ~0]
    assert trees.shares.tolist() == [[0.75, 0.25]]
    assert trees.leaf_mean.shape == (0,)


def test_each_tree_numbers_its_own_shares(backend):
    X, y = column([0, 0, 1, 2, 2, 2, 2]), [0, 2, 1, 0, 3, 3, 3]

    trees = grow(backend, X, y, GINI, tree_keys(2))

    assert trees.leaf_class.tolist() == [~0, 1, ~1] * 2
    assert trees.shares.tolist() == [[0.5, 0, 0.5, 0], [0.25, 0, 0, 0.75]] * 2
    assert trees.split_starts.tolist() == trees.share_starts.tolist() == [0, 2, 4]


@small_and_large
@pytest.mark.parametrize(
    ("values", "y", "threshold", "missing_left"),
    [
        ([0, 1, 2, NAN], [0, 1, 1, 0], 0.5, 1),  # NaN joins the rows that it resembles
        ([0, 1, 2, NAN], [0, 0, 1, 1], 1.5, 0),
        ([0, 1, 2, NAN], [0, 0, 0, 1], np.inf, 0),  # or is divided from all values
        ([5, 5, NAN], [0, 0, 1], np.inf, 0),
        ([0, 1, NAN, NAN], [0, 1, 0, 1], 0.5, 0),  # a tie sends it right
        ([0, 1, 2], [0, 0, 1], 1.5, 1),  # unseen, it goes to the heavier side
        ([0, 1, 2], [0, 1, 1], 0.5, 0),
        ([0, 1], [0, 1], 0.5, 0),
    ],
)
def test_the_side_of_nan(backend, values, y, threshold, missing_left, copies):
    trees = grow(backend, column(values, copies), np.repeat(y, copies), TWO_CLASS_GINI, max_depth=1)

    assert (np.float32(trees.threshold).tolist(), trees.missing_left.tolist()) == (
        [threshold],
        [missing_left],
    )


@small_and_large
@each_criterion
def test_a_split_without_gain_opens_up_xor(backend, criterion, copies):
    X = np.repeat([[0, 0], [0, 1], [1, 0], [1, 1]], copies, axis=0)

    trees = grow(backend, X, X[:, 0] ^ X[:, 1], criterion)

    assert trees.gain[trees.root[0]] == pytest.approx(0, abs=1e-11)
    assert (trees.leaf_class if trees.n_classes else trees.leaf_mean).tolist() == [0, 1, 1, 0]


@small_and_large
@each_criterion
def test_ties_go_to_the_earlier_candidate_and_then_the_lower_code(backend, criterion, copies):
    X, keys = np.tile(column([0, 1, 2], copies), 6), tree_keys(12)

    trees = grow(backend, X, np.repeat([0, 1, 0], copies), criterion, keys, max_depth=1)

    assert trees.feature.tolist() == draw_features(root_keys(keys), np.uint32([0]), 6).tolist()
    assert np.float32(trees.threshold).tolist() == [0.5] * 12


@small_and_large
@pytest.mark.parametrize("n_candidates", [1, 7])
def test_a_node_tries_candidates_until_one_can_split_it(backend, n_candidates, copies):
    X, y, keys = np.zeros((4 * copies, 30)), np.repeat([0, 0, 1, 1], copies), tree_keys(24)
    X[:, 1], X[:, 11], X[:, 22] = NAN, np.repeat([0, 1, 1, 1], copies), y

    trees = grow(backend, X, y, TWO_CLASS_GINI, keys, n_candidates=n_candidates, max_depth=1)

    order = draw_features(root_keys(keys), np.arange(30, dtype=np.uint32)[:, None], 30)
    weak_turn, strong_turn = ((order == c).argmax(axis=0) // n_candidates for c in (11, 22))
    assert trees.feature.tolist() == np.where(weak_turn < strong_turn, 11, 22).tolist()


@small_and_large
@each_criterion
def test_a_node_is_a_leaf_when_it_is_pure_or_the_columns_run_out(backend, criterion, copies):
    pure = grow(backend, column([0, 1, 2], copies), np.zeros(3 * copies), criterion)
    X = np.tile([5, NAN, 0], (2 * copies, 1))
    stuck = grow(backend, X, np.repeat([0, 1], copies), criterion, n_candidates=2)

    for trees in (pure, stuck):
        assert (trees.root.tolist(), trees.children.shape) == ([~0], (0, 2))
    assert (pure.leaf_class if pure.n_classes else pure.leaf_mean).tolist() == [0]
    assert (stuck.shares[:, 1] if stuck.n_classes else stuck.leaf_mean).tolist() == [0.5]


@pytest.mark.parametrize("n_rows", [1, 33, 1025])
def test_a_leaf_weighs_its_rows_by_the_bag(backend, n_rows):
    y, counts = np.arange(n_rows) ** 2, bags(3, n_rows)

    trees = grow(backend, np.zeros((n_rows, 1)), y, SQUARED_ERROR, tree_keys(3), counts=counts)

    assert trees.leaf_weight.tolist() == [n_rows] * 3
    assert trees.leaf_rows.tolist() == np.count_nonzero(counts, axis=1).tolist()
    assert trees.leaf_mean == pytest.approx(counts @ y / n_rows, rel=1e-14)


def test_an_offset_or_an_outlier_costs_no_resolution(backend):
    y = np.repeat([1e9 + 0.1, 1e9 + 0.101, 1e100], [70, 29, 1])

    trees = grow(backend, column(np.arange(100)), y, SQUARED_ERROR)

    assert np.float32(trees.threshold).tolist() == [69.5, 98.5]
    assert trees.leaf_mean.tolist() == [1e9 + 0.1, 1e9 + 0.101, 1e100]


@each_criterion
@pytest.mark.parametrize("n_left", [3, 1301, 4993])
def test_zooming_finds_the_exact_cut(backend, criterion, n_left):
    values = np.random.default_rng(0).permutation(5000)  # buckets of 128 codes, then 4, then 1

    trees = grow(backend, column(values), values >= n_left, criterion)

    assert np.float32(trees.threshold).tolist() == [n_left - 0.5]


@pytest.mark.parametrize("missing_class", [0, 1])
def test_zooming_keeps_nan_on_its_side(backend, missing_class):
    values = np.append(np.arange(3000), [NAN] * 100)
    y = np.where(np.isnan(values), missing_class, values >= 1301)

    trees = grow(backend, column(values), y, TWO_CLASS_GINI)

    assert (np.float32(trees.threshold).tolist(), trees.missing_left.tolist()) == (
        [1300.5],
        [1 - missing_class],
    )


@each_criterion
@pytest.mark.parametrize(("n_rows", "least"), [(3000, 101), (2602, 1301)])
def test_min_leaf_rows_is_met_exactly_in_a_large_node(backend, criterion, n_rows, least):
    values = np.arange(n_rows)

    trees = grow(backend, column(values), values < 5, criterion, min_leaf_rows=least)

    assert trees.leaf_rows.tolist() == [least, n_rows - least]


def test_a_large_node_without_a_valid_cut_tries_more_candidates(backend):
    X = np.stack([np.minimum(np.arange(200), 9), np.arange(200) % 2], axis=1)

    trees = grow(
        backend, X, X[:, 0] < 9, TWO_CLASS_GINI, tree_keys(6), n_candidates=1, min_leaf_rows=10
    )

    assert trees.feature.tolist() == [1] * 6


def test_alternating_classes_grow_a_chain(backend):
    trees = grow(backend, column(np.arange(200)), np.arange(200) % 2, TWO_CLASS_GINI)

    assert len(trees.children) == 199
    assert (trees.children < 0).any(axis=1).all()  # each split cuts off one leaf


@each_criterion
def test_a_tree_does_not_depend_on_its_batch(backend, criterion):
    (X, y), keys, counts = noisy_table(criterion, 300), tree_keys(4), bags(4, 300)

    together, first, others = (
        grow(backend, X, y, criterion, keys[some], n_candidates=2, counts=counts[some])
        for some in (slice(4), slice(1), slice(1, 4))
    )

    assert_same_trees(together, join_trees([first, others], np.concatenate))


@each_criterion
@pytest.mark.parametrize("min_leaf_rows", [1, 4])
def test_cpu_trees_do_not_depend_on_blocks_tiles_or_packing(criterion, min_leaf_rows, monkeypatch):
    arguments = get_backend("cpu"), *noisy_table(criterion, 2500), criterion, tree_keys(12)
    changes = {"n_candidates": 3, "counts": bags(12, 2500), "min_leaf_rows": min_leaf_rows}
    expected = grow(*arguments, **changes)
    monkeypatch.setattr(growth, "BLOCK_ROWS", 3000)
    monkeypatch.setattr(block, "TILE_CANDIDATES", 0)
    monkeypatch.setattr(criteria, "WORD_BITS", 0)

    assert_same_trees(grow(*arguments, **changes), expected)


def test_the_series_for_entropy_is_accurate():
    x = np.concatenate([np.arange(1, 5000), 2**30 - np.arange(5000)])

    np.testing.assert_allclose(x_log2_x(x), x * np.log2(x), rtol=1e-15)
    assert x_log2_x(np.array([0, 1, 2, 1024])).tolist() == [0, 0, 2, 10240]
