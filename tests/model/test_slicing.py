import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gpuforest._model.trees import join_trees, take_trees
from tests.backends import hand_trees as hand


def random_forest(n_classes):
    rng = np.random.default_rng(0)
    trees = hand.with_levels(rng, hand.random_trees(rng, 12, 3, n_classes), [4, 0, 6])
    assert 0 in np.diff(trees.split_starts)
    return hand.with_random_terms(rng, trees, 3, 2), hand.random_rows(rng, 20, 3)


@pytest.mark.parametrize("n_classes", [0, 3])
@pytest.mark.parametrize(
    "index", [4, [-1], [5, 2, 2, 0], range(3), slice(None, None, -2), np.arange(12) % 3 == 0]
)
def test_taken_trees_send_rows_where_they_did(n_classes, index):
    trees, X = random_forest(n_classes)
    expected = hand.slow_predict(trees, X)["leaves"][:, index].reshape(len(X), -1)

    assert_array_equal(hand.slow_predict(take_trees(trees, index), X)["leaves"], expected)


@pytest.mark.parametrize("n_classes", [0, 3])
def test_single_trees_join_into_the_same_forest(n_classes):
    trees, _ = random_forest(n_classes)
    singles = [take_trees(trees, [tree]) for tree in range(len(trees))]

    hand.assert_same_trees(join_trees(singles, np.concatenate), trees)
    hand.assert_same_trees(take_trees(trees, [7, 1]), join_trees(singles[7::-6], np.concatenate))


def test_a_tree_past_the_end_is_an_index_error():
    with pytest.raises(IndexError):
        take_trees(random_forest(0)[0], [12])


def test_one_tree_costs_little_memory_and_does_not_keep_the_forest_alive():
    rng = np.random.default_rng(0)
    trees = join_trees([hand.random_trees(rng, 4, 3, 2, depth=10)] * 100, np.concatenate)

    tracemalloc.start()
    tree = take_trees(trees, [201])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()

    assert peak < trees.nbytes / 50
    assert not np.shares_memory(tree.threshold, trees.threshold)
