"""Proximities, outlier scores and the embedding, against R and against plain recomputations."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.datasets import load_iris
from sklearn.exceptions import NotFittedError

from gpuforest import ExtraTreesClassifier, RandomForestClassifier, RandomForestRegressor
from gpuforest._oob import rows as _out_of_bag
from gpuforest._tables import device_of, to_device, to_host
from gpuforest.inspection import _embedding, _leaves, _proximity, embed, outlier_scores, proximity
from gpuforest.inspection._embedding import scale_leaves
from gpuforest.inspection._leaves import Leaves
from gpuforest.inspection._proximity import dense_proximities, score_outliers, top_proximities

X, y = load_iris(return_X_y=True)

# A forest of R's randomForest 4.7 on 20 rows of iris, a line for each tree, and what R makes of it.
R_LEAVES = """
     2  2  2  2  2  2  7  7  4 11  8  7  8 11  4 11  8 10 10 10
     2  2  2 12  2  2  9  9  6 12  6  9 11 13  2 13 10 13 13 13
     2  2  2  2  2  2  4  4  4  9  4  7  4  7  8  7  4  7  4  9
     2  2  2  2  2  2  8 13  6 16 10 13 15 13 10 17 10 10 14 16
     2  2  2  2  2  2  4  7  4 10  8  7 10 11  8 11  8 11 11 10
     2  2  2  2  2  2 11 11 12 11 11 11 11  5 13  7  8 11 11 11
     6  8  8  6  6  8  5  5  8  5 12 11 13  7  8  5 13  8 13  8
     4  4  4  4  4  4  9  9 10  9 10 13 12  7  5  7 10 12 10 13
"""
R_DRAWS = """
     1  2  1  3  1  3  1  1  0  1  0  2  1  0  1  0  0  0  1  1
     0  1  0  0  0  1  0  0  4  1  2  2  1  3  0  1  1  0  1  2
     0  4  0  2  1  1  1  0  0  1  0  0  2  3  1  3  0  1  0  0
     3  0  0  1  0  0  4  1  1  1  0  1  1  0  3  1  1  0  2  0
     0  2  3  1  0  0  2  0  1  1  0  1  1  1  2  1  2  0  2  0
     2  0  0  1  0  2  1  1  1  2  1  1  2  1  1  3  1  0  0  0
     0  0  0  3  4  0  0  1  0  1  1  2  0  1  2  0  1  1  1  2
     1  0  2  1  0  0  1  3  0  1  0  0  3  0  1  2  1  0  3  1
"""
R_LABELS = np.repeat([0, 1, 2], [6, 7, 7])
R_RESULTS = {
    False: {
        "near": [0.875, 1, 1, 0.75, 0.875, 1],
        "outliers": [44.65128827735, -2.699535277439, 1.808075462466],
        "unlabelled": [-1.457662850783, -0.299778572645, 0.459995372574],
        "points": [[0.538529921527, 0.078030304004], [0.342611932055, 0.097242486718]],
        "eigenvalues": [2.768498465224, 1.276254412825],
    },
    True: {
        "near": [0.666666666667, 1, 1, 0, 1, 1],
        "outliers": [16.944523957583, -0.674490759477, 0],
        "unlabelled": [5.779192220112, -0.615770868846, -0.261724469458],
        "points": [[0.014314161884, 0.205519860584], [0.462668687464, 0.185163514056]],
        "eigenvalues": [2.359519434978, 1.616009967521],
    },
}


@pytest.fixture(scope="module")
def forest():
    return RandomForestClassifier(20, max_features=3, random_state=0, device="cpu").fit(X, y)


def plain_proximities(numbers, counted=None):
    counted = np.ones(numbers.shape, bool) if counted is None else counted
    both = counted[:, None] & counted
    matrix = (both & (numbers[:, None] == numbers)).sum(axis=2) / np.maximum(both.sum(axis=2), 1)
    np.fill_diagonal(matrix, 1)
    return matrix


def plain_outliers(matrix, labels):
    raw = len(labels) / (matrix**2 * (labels[:, None] == labels)).sum(axis=1)
    for label in set(labels):
        centred = raw[labels == label] - np.median(raw[labels == label])
        raw[labels == label] = centred / (1.4826 * np.median(abs(centred)))
    return raw


def plain_embedding(matrix, n_components):
    centring = np.eye(len(matrix)) - 1 / len(matrix)
    values, vectors = np.linalg.eigh(-centring @ (1 - matrix) ** 2 @ centring / 2)
    return (vectors * np.sqrt(values.clip(0)))[:, ::-1][:, :n_components]


def out_of_bag(forest, n_rows):
    return np.array([~np.isin(range(n_rows), bag) for bag in forest.estimators_samples_]).T


def assert_same_shape(points, expected, atol=1e-9):
    """Equal up to a rotation or a reflection."""
    assert_allclose(points @ points.T, expected @ expected.T, rtol=0, atol=atol)


@pytest.mark.parametrize("oob", [False, True])
def test_a_forest_of_r_gives_the_results_of_r(oob):
    numbers, draws = (np.loadtxt(text.splitlines(), np.int32).T for text in (R_LEAVES, R_DRAWS))
    leaves = Leaves(numbers, draws == 0 if oob else None)
    points = scale_leaves(leaves, 2)
    results = {
        "near": dense_proximities(leaves)[2, :6],
        "outliers": score_outliers(leaves, R_LABELS)[[3, 7, 16]],
        "unlabelled": score_outliers(leaves, 0 * R_LABELS)[[3, 7, 16]],
        "points": abs(points[[3, 7]]),
        "eigenvalues": (points**2).sum(axis=0),
    }
    for name, expected in R_RESULTS[oob].items():
        assert_allclose(results[name], expected, rtol=0, atol=1e-9, err_msg=name)


@pytest.mark.parametrize(
    ("oob", "means", "deviations"),
    [
        (False, (0.84503, 0.00995), (0.00699, 0.00109)),
        (True, (0.82582, 0.02628), (0.00923, 0.00231)),
    ],
)
def test_iris_has_the_proximities_of_r_within_and_between_classes(oob, means, deviations):
    forests = [RandomForestClassifier(50, max_features=3, random_state=seed) for seed in range(4)]
    matrix = np.mean([proximity(forest.fit(X, y), X, oob) for forest in forests], axis=0)
    same = y[:, None] == y
    found = matrix[same & ~np.eye(150, dtype=bool)].mean(), matrix[~same].mean()
    assert (abs(np.subtract(found, means)) < np.multiply(deviations, 1 + 4 / 4**0.5)).all()


@settings(max_examples=40, derandomize=True, deadline=None)
@given(
    n_rows=st.integers(1, 40),
    n_trees=st.sampled_from([1, 3, 64, 65, 300]),
    n_leaves=st.sampled_from([1, 2, 30]),
    top_k=st.integers(1, 12),
    oob=st.booleans(),
    block_entries=st.sampled_from([20, 200, 10**6]),
    n_jobs=st.sampled_from([1, 1, 2]),
)
def test_blocks_of_any_size_give_the_plain_proximities(
    n_rows, n_trees, n_leaves, top_k, oob, block_entries, n_jobs
):
    rng = np.random.default_rng(n_rows)
    numbers = rng.integers(n_leaves, size=(n_rows, n_trees), dtype=np.int32)
    leaves = Leaves(numbers, rng.random(numbers.shape) < 0.4 if oob else None, n_jobs)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_leaves, "BLOCK_ENTRIES", block_entries)
        patch.setattr(_leaves, "BANDS", 2)
        dense, top = dense_proximities(leaves), top_proximities(leaves, top_k)
        patch.setattr(_proximity, "CROWDED_SHARE", 2)
        assert_array_equal(top_proximities(leaves, top_k).toarray(), top.toarray())

    expected = plain_proximities(numbers, leaves.out_of_bag)
    assert_array_equal(dense, expected)
    dropped = np.argsort(-expected - np.eye(n_rows), axis=1, kind="stable")[:, top_k:]
    np.put_along_axis(expected, dropped, 0, axis=1)
    assert_array_equal(top.toarray(), expected)
    assert top.data.all()


@pytest.mark.parametrize("oob", [False, True])
def test_every_device_gives_the_plain_results(device, oob, monkeypatch):
    monkeypatch.setattr(_out_of_bag, "BAG_BYTES", 5 * len(X))
    forest = ExtraTreesClassifier(12, bootstrap=True, random_state=0, device=device).fit(X, y)
    expected = plain_proximities(forest.apply(X), out_of_bag(forest, 150) if oob else None)

    assert_array_equal(proximity(forest, X, oob), expected)
    assert_array_equal(proximity(forest, X, oob, top_k=10**30).toarray(), expected)
    assert_allclose(outlier_scores(forest, X, y, oob), plain_outliers(expected, y), atol=1e-9)
    assert_same_shape(embed(forest, X, 3, oob), plain_embedding(expected, 3))


def test_gpu_rows_get_gpu_arrays_back(runtime):
    rows = to_device(X, runtime.name)
    forest = RandomForestClassifier(3, random_state=0, device="cuda").fit(rows, y)
    for function in (proximity, outlier_scores, embed):
        result = function(forest, rows, oob=True)
        assert device_of(result) == runtime.name
        assert_array_equal(to_host(result), function(forest, X, oob=True))


@pytest.mark.parametrize("form", [sparse.csr_matrix, lambda X: pd.DataFrame(X).add_prefix("x")])
def test_other_containers_give_the_same_proximities(forest, form):
    other = RandomForestClassifier(**forest.get_params()).fit(form(X), y)
    assert_array_equal(proximity(other, form(X), oob=True), proximity(forest, X, oob=True))


def test_rows_of_weight_zero_are_never_out_of_bag(forest):
    keep = np.arange(150) % 7 > 0
    weighted = RandomForestClassifier(**forest.get_params()).fit(X, y, sample_weight=keep * 1.0)
    without = RandomForestClassifier(**forest.get_params()).fit(X[keep], y[keep])
    expected = np.eye(150)
    expected[np.ix_(keep, keep)] = proximity(without, X[keep], oob=True)
    assert_array_equal(proximity(weighted, X, oob=True), expected)
    scores, points = outlier_scores(weighted, X, y, oob=True), embed(weighted, X, oob=True)
    assert_array_equal(scores[keep], outlier_scores(without, X[keep], y[keep], oob=True))
    assert_array_equal(points[keep], embed(without, X[keep], oob=True))
    assert np.isnan(np.c_[scores, points][~keep]).all()


def test_a_forest_whose_trees_drew_every_row_is_refused():
    with pytest.raises(ValueError, match="every tree drew every row"):
        embed(RandomForestClassifier(2).fit(X, y, groups=0 * y), X, oob=True)


@pytest.mark.parametrize("n_leaves", [2, 100])
def test_pairs_of_trees_give_the_same_outlier_scores(n_leaves, monkeypatch):
    numbers = np.random.default_rng(0).integers(n_leaves, size=(150, 30), dtype=np.int32)
    monkeypatch.setattr(_proximity, "LARGE_LEAVES", 0)
    monkeypatch.setattr(Leaves, "map_blocks", None)
    expected = plain_outliers(plain_proximities(numbers), y)
    assert_allclose(score_outliers(Leaves(numbers), y), expected, atol=1e-9)


def test_a_mislabelled_row_is_the_outlier():
    labels = np.array(["setosa", "versicolor", "virginica"])[y]
    labels[10] = "virginica"
    forest = RandomForestClassifier(30, random_state=0).fit(X, labels)
    scores = outlier_scores(forest, X, labels)
    assert scores[labels == "virginica"].max() == scores[10] > 10


def test_scores_are_finite_where_most_rows_of_a_class_are_alike():
    leaves = Leaves(np.int32([[0], [0], [0], [1], [2]]))
    assert_allclose(score_outliers(leaves, np.array([0, 0, 0, 0, 1])), [0, 0, 0, 4 / 1.2533, 0])


def test_a_regressor_scores_all_rows_as_one_class():
    forest = RandomForestRegressor(10, random_state=0).fit(X[:, 1:], X[:, 0])
    expected = plain_outliers(proximity(forest, X[:, 1:]), 0 * y)
    assert_allclose(outlier_scores(forest, X[:, 1:]), expected, atol=1e-9)
    with pytest.raises(ValueError, match="regressor has no classes"):
        outlier_scores(forest, X[:, 1:], X[:, 0])


@pytest.mark.parametrize("oob", [False, True])
def test_the_iterative_embedding_is_the_dense_one(forest, oob, monkeypatch):
    expected = embed(forest, X, 3, oob)
    monkeypatch.setattr(_embedding, "DENSE_ROWS", 0)
    monkeypatch.setattr(_leaves, "BLOCK_ENTRIES", 2000)
    assert_allclose(embed(forest, X, 3, oob), expected, atol=1e-9)


@pytest.mark.parametrize(("n_trees", "atol"), [(1, 1e-9), (7, 1e-9), (100, 0.01)])
def test_sampled_pairs_of_trees_come_close_and_all_pairs_are_exact(n_trees, atol, monkeypatch):
    forest = RandomForestClassifier(n_trees, random_state=0).fit(X, y)
    expected = embed(forest, X)
    monkeypatch.setattr(_embedding, "EXACT_ENTRIES", 0)
    monkeypatch.setattr(Leaves, "map_blocks", None)  # no proximity is formed
    assert_same_shape(embed(forest, X), expected, atol)


@pytest.mark.parametrize("n_rows", [2, 600])
def test_axes_without_a_positive_eigenvalue_are_zero(n_rows):
    numbers = np.zeros((n_rows, 3), np.int32)
    assert not scale_leaves(Leaves(numbers), 2).any()
    numbers[::2] = 1
    assert_allclose(abs(scale_leaves(Leaves(numbers), 2)), [[0.5, 0]] * n_rows)


def test_a_matrix_too_large_is_refused_before_any_prediction(forest, monkeypatch):
    monkeypatch.setattr(Leaves, "of", None)
    rows = np.broadcast_to(X[0], (5_000_000, 4))
    with pytest.raises(MemoryError, match=r"5,000,000 rows would take 200,000.0 GB.*top_k=10"):
        proximity(forest, rows)
    with pytest.raises(MemoryError, match="Lower top_k"):
        proximity(forest, rows, top_k=1_000_000)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda forest: proximity(forest, X, top_k=0), "top_k must be"),
        (lambda forest: proximity(forest, X, top_k=2.5), "top_k must be"),
        (lambda forest: proximity(forest, X, y), "oob must be True or False"),
        (lambda forest: proximity(forest, X[:, :3]), "3 features"),
        (lambda forest: proximity(forest, X + 1, oob=True), "training data"),
        (lambda forest: proximity(ExtraTreesClassifier(2).fit(X, y), X, True), "no out-of-bag"),
        (lambda forest: outlier_scores(forest, X, y[1:]), "150 and 149"),
        (lambda forest: embed(forest, X, 0), "n_components must be"),
        (lambda forest: embed(forest, X, 151), "150 rows"),
    ],
)
def test_bad_arguments_are_named(forest, call, message):
    with pytest.raises(ValueError, match=message):
        call(forest)


def test_the_forest_must_be_ours_and_fitted():
    with pytest.raises(NotFittedError):
        proximity(RandomForestClassifier(), X)
    with pytest.raises(TypeError, match="or extra-trees, not numpy.ndarray"):
        embed(X, X)


@pytest.mark.parametrize("oob", [False, True])
@pytest.mark.parametrize("crowded_share", [0, 2])
def test_new_rows_meet_the_training_rows_in_their_leaves(forest, monkeypatch, oob, crowded_share):
    monkeypatch.setattr(_leaves, "BLOCK_ENTRIES", 400)
    monkeypatch.setattr(_proximity, "CROWDED_SHARE", crowded_share)
    new = X[::7] + np.random.default_rng(0).normal(0, 0.5, X[::7].shape)
    counted = out_of_bag(forest, len(X)) if oob else np.ones((len(X), len(forest)), bool)
    meet = (forest.apply(new)[:, None] == forest.apply(X)) & counted
    expected = meet.sum(axis=2) / np.maximum(counted.sum(axis=1), 1)
    assert_array_equal(proximity(forest, X, oob, Y=new), expected)

    dropped = np.argsort(-expected, kind="stable")[:, 4:]
    np.put_along_axis(expected, dropped, 0, axis=1)
    assert_array_equal(proximity(forest, X, oob, 4, Y=new).toarray(), expected)


def test_a_new_row_may_reach_leaves_that_no_other_row_does(forest):
    far = proximity(forest, X[:3], Y=X[[-1, 0]])
    assert_array_equal(far, [[0, 0, 0], proximity(forest, X[:3])[0]])
    assert proximity(forest, X[:3], top_k=9, Y=X[-1:]).nnz == 0


def test_new_rows_are_checked_and_sized_before_any_work(forest):
    with pytest.raises(ValueError, match="has 3 features"):
        proximity(forest, X, Y=X[:, :3])
    many = sparse.csr_array((10**6, 4))
    with pytest.raises(MemoryError, match="1,000,000 rows to 1,000,000"):
        proximity(forest, many, Y=many)


def test_new_rows_on_a_gpu_get_a_gpu_matrix(runtime, forest):
    found = proximity(forest[:].set_params(device="auto"), X, Y=to_device(X[:2], runtime.name))
    assert device_of(found) == runtime.name
    assert_array_equal(to_host(found), proximity(forest, X)[:2])
