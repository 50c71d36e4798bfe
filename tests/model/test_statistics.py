import pytest
from numpy.testing import assert_allclose

from gpuforest._model.traversal import impurity_importances, max_depth
from tests.backends.hand_trees import Split, build, with_terms


@pytest.fixture
def trees():
    return build(
        [Split(0, 0, 0, Split(2, 0, 0, 1, gain=1), gain=3), 1, Split(2, 0, 0, 1, gain=9)], 2
    )


def test_depth_counts_the_splits_on_the_longest_path(trees):
    assert (max_depth(trees), max_depth(build([0], 1))) == (2, 0)


def test_each_tree_that_gains_counts_equally(trees):
    assert impurity_importances(trees, 4).tolist() == [3 / 8, 0, 5 / 8, 0]


def test_an_oblique_split_shares_its_gain_by_the_size_of_its_weights(trees):
    weights = [[0.25, -0.5], [-0.5, -0.5], [0.125, 0.375]]
    trees = with_terms(trees, [[0, 1], [2, 1], [2, 3]], weights, [0] * 4, [1] * 4)

    assert_allclose(impurity_importances(trees, 4), [2 / 16, 5 / 16, 3 / 16, 6 / 16])
