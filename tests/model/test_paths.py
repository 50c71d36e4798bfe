import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.sparse import csr_matrix

from gpuforest._model.traversal import decision_paths, staged_values
from gpuforest._model.trees import take_trees
from tests.backends.hand_trees import Split, build, random_rows, random_trees, slow_predict
from tests.model.reference import convert, fit_reference


def test_paths_of_a_hand_counted_forest_run_from_root_to_leaf():
    trees = build([Split(0, 1, Split(0, 0, 0, 1), 0), 1, Split(0, 0, 0, 1)], n_classes=2)

    paths, node_starts = decision_paths(trees, np.int32([[1, 0, 1], [2, 0, 0]]))

    assert isinstance(paths, csr_matrix)
    assert node_starts.tolist() == [0, 5, 6, 9]
    assert paths.indices.tolist() == [0, 1, 3, 5, 6, 8, 0, 4, 5, 6, 7]
    assert paths.toarray().tolist() == [[1, 1, 0, 1, 0, 1, 1, 0, 1], [1, 0, 0, 0, 1, 1, 1, 1, 0]]


@pytest.mark.parametrize("block_paths", [1, 200, 2**14])
def test_paths_equal_scikit_learns(monkeypatch, block_paths):
    monkeypatch.setattr("gpuforest._model.traversal.BLOCK_PATHS", block_paths)
    reference, X = fit_reference("gini")
    trees = convert(reference)
    expected, expected_starts = reference.decision_path(X)

    paths, node_starts = decision_paths(trees, slow_predict(trees, X)["leaves"])

    assert_array_equal(node_starts, expected_starts)
    assert_array_equal(paths.toarray(), expected.toarray(), strict=True)


def test_nodes_have_scikit_learns_numbers(backend):
    reference, X = fit_reference("gini")
    with backend.activate():
        nodes = backend.predictor(convert(reference)).predict(X, "nodes")
    assert_array_equal(nodes, reference.apply(X).astype(np.int32), strict=True)


def test_a_path_may_be_thousands_of_nodes_long():
    chain = 0
    for level in range(3000):
        chain = Split(0, level, chain, 1)

    paths, _ = decision_paths(build([chain], 2), np.int32([[0], [3000]]))

    assert paths.indices.tolist() == [*range(3001), 0, 6000]


@pytest.mark.parametrize(
    ("n_classes", "hard_votes"), [(0, False), (1, False), (3, False), (3, True)]
)
def test_each_stage_is_what_its_trees_predict(backend, n_classes, hard_votes):
    rng = np.random.default_rng(0)
    trees, X = random_trees(rng, 11, 4, n_classes), random_rows(rng, 30, 4)

    stages = list(staged_values(trees, slow_predict(trees, X)["leaves"], hard_votes))

    assert len(stages) == 11
    with backend.activate():
        for n_trees, stage in enumerate(stages, start=1):
            predictor = backend.predictor(take_trees(trees, range(n_trees)))
            assert_array_equal(stage, predictor.predict(X, "values", hard_votes), strict=True)
