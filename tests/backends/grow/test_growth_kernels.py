"""The growing kernels against their NumPy twin."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from sklearn.datasets import load_breast_cancer, load_diabetes, load_digits

from gpuforest._backends import get_backend
from gpuforest._backends.cuda import runtime
from gpuforest._backends.cuda.grow import growth, splitter
from gpuforest._backends.protocol import CodedTable, TrainingSet, TreePlans
from gpuforest._core.combinations import CODE_VALUES
from gpuforest._core.random import mix64
from gpuforest._core.settings import Criterion, GrowthSettings
from gpuforest._model.trees import join_trees
from tests.backends import growing
from tests.backends.growing import assert_same_trees

TASKS = {
    "squared error": (Criterion.SQUARED_ERROR, 0),
    "two-class gini": (Criterion.TWO_CLASS_GINI, 2),
    "gini": (Criterion.GINI, 5),
    "entropy": (Criterion.ENTROPY, 3),
}
every_task = pytest.mark.parametrize("task", TASKS.values(), ids=TASKS)
N_LEVELS = 37
KINDS = {
    "weights": ({"bags", "weights"}, {}),
    "wild weights": ({"wild weights"}, {}),
    "heavy leaves": ({"bags", "heavy leaves"}, {}),
    "subspaces": ({"bags", "subspaces"}, {}),
    "categories": ({"bags", "categories"}, {}),
    "extra": ({"categories"}, {"random_cuts": True}),
    "oblique": ({"bags"}, {"n_terms": 3, "n_candidates": 7}),
    "all": (
        {"bags", "weights", "heavy leaves", "subspaces", "categories"},
        {"n_terms": 2, "random_cuts": True, "min_leaf": 2},
    ),
}


def settings_for(task, n_candidates=2, max_depth=2**31 - 1, min_leaf=1, min_split=2, **kind):
    return GrowthSettings(
        *task, n_candidates, max_depth, max(min_split, 2 * min_leaf), min_leaf, **kind
    )


def problem(n_rows, n_features, n_classes, seed=0, missing=0.0):
    """Continuous, skewed and three-valued columns, with a noisy target."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, n_features))
    y = np.sin(2 * X[:, 0]) + X[:, -1] + 0.3 * rng.normal(size=n_rows)
    X[:, 1::3] = np.exp(X[:, 1::3])
    X[:, 2::4] = np.digitize(X[:, 2::4], [0.3, 0.8])
    X[rng.random(X.shape) < missing] = np.nan
    if n_classes:
        y = y.argsort().argsort() * n_classes // n_rows
    return X, y


def plans_for(trees, n_rows, n_classes, n_features, options):
    """Each tree's plan follows from its number alone."""

    def per_tree(option, draw, dtype):
        if option not in options:
            return None
        return np.array([draw(np.random.default_rng(tree)) for tree in trees], dtype)

    def bag(rng):
        return np.bincount(rng.integers(n_rows, size=n_rows), minlength=n_rows)

    return TreePlans(
        keys=mix64(np.array(trees, np.uint64) + 1),
        counts=per_tree("bags", bag, np.uint8),
        class_factors=per_tree("factors", lambda rng: rng.uniform(1, 9, n_classes), float),
        min_leaf_weights=per_tree("heavy leaves", lambda rng: rng.uniform(0, n_rows / 9), float),
        subspaces=per_tree("subspaces", lambda rng: rng.permutation(n_features)[:3], np.int32),
        level_ranks=per_tree("categories", lambda rng: rng.permutation(N_LEVELS), np.uint16),
    )


def grow(backend, X, y, settings, trees, options=("bags",)):
    n_rows, n_features = X.shape
    weights = level_starts = None
    if spread := 1 * ("weights" in options) + 12 * ("wild weights" in options):
        weights = np.random.default_rng(0).lognormal(spread, spread, n_rows).clip(max=2.0**50)
    if "categories" in options:
        ranks = X[:, 0].argsort().argsort()
        X = np.c_[np.where(np.isnan(X[:, 0]), np.nan, ranks % N_LEVELS), X[:, 1:]]
        level_starts = np.int32([0] + [N_LEVELS] * n_features)
    if settings.n_terms > 1:
        values = np.array(X, np.float32, order="F" if backend.name == "cpu" else "C")
        table = CodedTable(*map(backend.asarray, (values, CODE_VALUES, CODE_VALUES)))
    else:
        table = backend.code_table(X)
    has_classes = settings.n_classes or settings.output_classes
    y = backend.asarray(y.astype(np.uint16 if has_classes else np.float64, order="C"))
    data = TrainingSet(
        table, y, weights if weights is None else backend.asarray(weights), level_starts
    )
    plans = plans_for(trees, n_rows, settings.n_classes, n_features, options)
    if plans.counts is not None:
        plans = replace(plans, counts=backend.asarray(plans.counts))
    return backend.grow_trees(data, settings, plans).moved(backend.to_host)


def assert_twins_agree(backend, X, y, settings, n_trees=2, options=("bags",)):
    expected = grow(get_backend("cpu"), X, y, settings, range(n_trees), options)
    assert_same_trees(grow(backend, X, y, settings, range(n_trees), options), expected)
    return expected


@every_task
@pytest.mark.parametrize("missing", [0, 0.15])
def test_full_trees_equal_the_twins(cuda_backend, task, missing):
    X, y = problem(900, 6, task[1], missing=missing)
    trees = assert_twins_agree(cuda_backend, X, y, settings_for(task))
    assert len(trees.feature) > 100


@every_task
@pytest.mark.parametrize(("options", "kind"), KINDS.values(), ids=KINDS)
def test_every_kind_of_tree_equals_the_twin(cuda_backend, task, options, kind):
    X, y = problem(900, 6, task[1], missing=0.05)
    if task[1] and "weights" in options:
        options = {*options, "factors"}
    trees = assert_twins_agree(cuda_backend, X, y, settings_for(task, **kind), options=options)
    assert len(trees.feature) > 10


@pytest.mark.parametrize("dtype", ["u1", "i2", "f2", "f4", "i8", "u8"])
def test_random_cuts_in_any_dtype_equal_the_twins(cuda_backend, dtype):
    X, y = problem(400, 3, 0)
    X = (np.clip(X, -3, 3) * 30 + 100 * (dtype[0] == "u")).astype(dtype)
    X *= {"f4": 1e-42, "i8": 2**55 + 1, "u8": 2**56 + 1}.get(dtype, 1)
    assert_twins_agree(cuda_backend, X, y, settings_for(TASKS["squared error"], random_cuts=True))


def test_the_longest_combination_equals_the_twin(cuda_backend):
    X, y = problem(500, 40, 2)
    assert_twins_agree(cuda_backend, X, y, settings_for(TASKS["two-class gini"], n_terms=32))


def test_weighted_regression_with_fewer_bits_equals_the_twin(cuda_backend):
    X, y = problem(2**17 + 5, 1, 0)
    settings = settings_for(TASKS["squared error"], n_candidates=1, max_depth=2)
    assert_twins_agree(cuda_backend, X, y, settings, n_trees=1, options={"weights"})


@every_task
@pytest.mark.parametrize("n_rows", [1, 2, 3, 32, 33, 64, 65, 256, 257, 513, 1025])
def test_nodes_at_the_edge_of_each_size_equal_the_twins(cuda_backend, task, n_rows):
    X, y = problem(n_rows, 3, task[1], seed=n_rows)
    assert_twins_agree(cuda_backend, X, y, settings_for(task, max_depth=3), options=())


@every_task
def test_two_zooms_equal_the_twins(cuda_backend, task):
    X, y = problem(5000, 2, task[1], missing=0.05)
    assert_twins_agree(cuda_backend, X, y, settings_for(task, max_depth=6), n_trees=1)


@every_task
@pytest.mark.parametrize(("min_leaf", "min_split"), [(1, 90), (7, 2), (349, 2)])
def test_size_limits_equal_the_twins(cuda_backend, task, min_leaf, min_split):
    X, y = problem(700, 4, task[1], missing=0.02)
    settings = settings_for(task, min_leaf=min_leaf, min_split=min_split)
    assert len(assert_twins_agree(cuda_backend, X, y, settings, options=()).feature) >= 2


@pytest.mark.parametrize("criterion", [Criterion.GINI, Criterion.ENTROPY], ids=["gini", "entropy"])
@pytest.mark.parametrize(("n_classes", "n_rows"), [(16, 900), (17, 900), (33, 1800), (300, 700)])
def test_many_classes_equal_the_twins(cuda_backend, criterion, n_classes, n_rows):
    X, y = problem(n_rows, 3, n_classes, missing=0.05)
    settings = settings_for((criterion, n_classes), max_depth=6, min_leaf=1 + n_classes % 2)
    assert_twins_agree(cuda_backend, X, y, settings, n_trees=1)


def test_a_large_node_of_300_classes_equals_the_twin(cuda_backend, monkeypatch):
    monkeypatch.setattr(growth, "MEDIUM_ROWS_PER_CLASS", 0)
    X, y = problem(700, 2, 300)
    settings = settings_for((Criterion.GINI, 300), max_depth=2)
    assert_twins_agree(cuda_backend, X, y, settings, n_trees=1)


@pytest.mark.parametrize("task", [TASKS["squared error"], TASKS["gini"]], ids=["mean", "gini"])
@pytest.mark.parametrize(
    ("n_features", "n_candidates", "n_rows"),
    [(1, 1, 500), (9, 8, 500), (9, 9, 500), (70, 33, 100), (2000, 44, 450), (2000, 2000, 20)],
)
def test_any_width_equals_the_twin(cuda_backend, task, n_features, n_candidates, n_rows):
    X, y = problem(n_rows, n_features, task[1])
    settings = settings_for(task, n_candidates=n_candidates, max_depth=4)
    assert_twins_agree(cuda_backend, X, y, settings, n_trees=1)


@every_task
def test_nodes_that_draw_again_equal_the_twins(cuda_backend, task):
    """Few columns can split, and the repeated rows cannot be told apart at all."""
    X, y = problem(900, 11, task[1])
    X[:, 1:4], X[:, 4:6], X[:, 7:] = 1, np.nan, 0
    X[:, 0], X[::2, 6] = np.round(X[:, 0]), np.nan
    assert_twins_agree(cuda_backend, X, y, settings_for(task, n_candidates=3))


@every_task
def test_ties_between_copies_of_a_column_equal_the_twins(cuda_backend, task):
    X, y = problem(700, 1, task[1])
    settings = settings_for(task, n_candidates=3, max_depth=6)
    trees = assert_twins_agree(cuda_backend, np.tile(X, 4), y, settings)
    assert len(set(trees.feature)) == 4


@pytest.mark.parametrize("n_rows", [40, 200, 700])
@pytest.mark.parametrize("side", [1, -1])
def test_a_side_of_exactly_the_least_weight_is_valid(backend, n_rows, side):
    x = np.arange(n_rows)
    y = backend.asarray((x < 3).astype(np.uint16))
    data = TrainingSet(backend.code_table(side * x[:, None]), y)
    plans = TreePlans(np.uint64([1]), min_leaf_weights=np.array([9.0]))
    settings = settings_for(TASKS["two-class gini"], n_candidates=1)
    trees = backend.grow_trees(data, settings, plans).moved(backend.to_host)
    assert trees.leaf_weight.tolist() == [9, n_rows - 9][::side]


@pytest.mark.parametrize(("offset", "scale"), [(1e9, 1), (0, 1e-300), (-5, 1e130)])
def test_extreme_targets_equal_the_twins(cuda_backend, offset, scale):
    X, y = problem(500, 3, 0)
    y[7] *= 1e6
    settings = settings_for(TASKS["squared error"], max_depth=9)
    assert_twins_agree(cuda_backend, X, offset + scale * y, settings)


@pytest.mark.parametrize(
    ("load", "task"),
    [
        (load_breast_cancer, TASKS["two-class gini"]),
        (load_breast_cancer, (Criterion.ENTROPY, 2)),
        (load_digits, (Criterion.GINI, 10)),
        (load_diabetes, TASKS["squared error"]),
    ],
)
def test_real_rows_equal_the_twins(cuda_backend, load, task):
    X, y = load(return_X_y=True)
    assert_twins_agree(cuda_backend, X[:700], y[:700], settings_for(task, n_candidates=5))


@given(
    task=st.sampled_from(list(TASKS.values())),
    n_rows=st.integers(1, 600),
    n_levels=st.sampled_from([2, 10, 1000]),
    missing=st.sampled_from([0, 0.1, 0.9]),
    n_candidates=st.integers(1, 3),
    max_depth=st.integers(1, 8),
    min_leaf=st.sampled_from([1, 1, 3, 40]),
    options=st.sets(st.sampled_from(["bags", "wild weights", "heavy leaves", "subspaces"])),
)
def test_any_small_problem_equals_the_twin(
    cuda_backend, task, n_rows, n_levels, missing, options, **limits
):
    X, y = problem(n_rows, 4, task[1], seed=n_rows, missing=missing)
    assert_twins_agree(
        cuda_backend, np.floor(X * n_levels / 4), y, settings_for(task, **limits), 2, options
    )


@pytest.mark.parametrize("task", [TASKS["squared error"], TASKS["gini"]], ids=["mean", "gini"])
def test_batches_and_chunks_of_any_size_give_the_same_trees(cuda_backend, monkeypatch, task):
    X, y = problem(700, 4, task[1])
    settings = settings_for(task, max_depth=5)
    together = grow(cuda_backend, X, y, settings, range(4))
    monkeypatch.setattr(growth, "MIN_CHUNK_ROWS", 72)
    apart = [grow(cuda_backend, X, y, settings, trees) for trees in ([0], [1, 2, 3])]
    assert_same_trees(join_trees(apart, np.concatenate), together)


@every_task
def test_one_warp_splits_thousands_of_rows_as_the_twin_does(cuda_backend, monkeypatch, task):
    monkeypatch.setattr(growth, "MEDIUM_CELLS", 2 * growth.MAX_MEDIUM_ROWS)
    X, y = problem(growth.MAX_MEDIUM_ROWS, 3, task[1], missing=0.05)
    assert_twins_agree(cuda_backend, X, y, settings_for(task, max_depth=5), 1, options=())


@pytest.mark.parametrize("slice_codes", [1, 50])
def test_a_gather_in_slices_equals_the_twin(cuda_backend, monkeypatch, slice_codes):
    monkeypatch.setattr(splitter, "SLICE_BYTES", 300)
    monkeypatch.setattr(splitter, "SLICE_CODES", slice_codes)
    X, y = problem(1500, 7, 2, missing=0.05)
    settings = settings_for(TASKS["two-class gini"], n_candidates=3, max_depth=4)
    assert_twins_agree(cuda_backend, X, y, settings)


@every_task
def test_rows_that_are_drawn_255_times_overflow_no_sum(cuda_backend, monkeypatch, task):
    """Whole groups are drawn together, so any number of rows may have such counts."""
    monkeypatch.setattr(growth, "MEDIUM_CELLS", 2 * growth.MAX_MEDIUM_ROWS)
    monkeypatch.setattr(growth, "MIN_CHUNK_ROWS", growth.MAX_CHUNK_ROWS)
    X, y = problem(900, 3, task[1])
    options = {"counts": np.full((1, len(y)), 255), "max_depth": 4}
    expected = growing.grow(get_backend("cpu"), X, y, task[0], **options)
    assert_same_trees(growing.grow(cuda_backend, X, y, task[0], **options), expected)


def test_a_warp_hands_on_a_long_chain_of_splits(emulator, monkeypatch):
    X = np.arange(250.0)[:, None]  # each split peels off one row
    settings = settings_for(TASKS["two-class gini"], n_candidates=1)
    monkeypatch.setattr(splitter, "ZEROED_QUEUES", 2)
    assert_twins_agree(get_backend("cuda"), X, X[:, 0] % 2, settings, 1, options=())
    assert 1 < emulator.launches["split_medium_nodes"] < 8


def test_long_work_is_divided_among_launches(emulator, monkeypatch):
    X, y = problem(2000, 4, 2)
    settings, launches = settings_for(TASKS["two-class gini"], max_depth=7), []
    monkeypatch.setattr(splitter, "FULL_WARPS", 1)
    for steps in (runtime.LAUNCH_STEPS, 1000):
        monkeypatch.setattr(runtime, "LAUNCH_STEPS", steps)
        emulator.reset_counters()
        assert_twins_agree(get_backend("cuda"), X, y, settings)
        launches.append(dict(emulator.launches))
    for kernel in ("count_chunks", "split_medium_nodes", "grow_small_subtrees"):
        assert launches[0][kernel] < launches[1][kernel]


@pytest.mark.parametrize(("n_codes", "n_zooms"), [(2048, 1), (2049, 2)])
def test_zooms_are_as_few_as_single_codes_need(emulator, n_codes, n_zooms):
    X = np.arange(n_codes, dtype=float)[:, None]
    settings = settings_for(TASKS["two-class gini"], n_candidates=1, max_depth=1)
    trees = assert_twins_agree(get_backend("cuda"), X, X[:, 0] > 1000, settings, options=())
    assert np.float32(trees.threshold).tolist() == [1000.5] * 2
    assert emulator.launches["count_chunks"] == 1 + n_zooms


def test_zooms_reach_single_ranks_of_more_levels_than_rows(cuda_backend):
    X, ranks = np.arange(400.0)[:, None], np.zeros((1, 5000), np.uint16)
    ranks[0, :400] = np.append(np.arange(399), 4999)
    y = cuda_backend.asarray((X[:, 0] > 200).astype(np.uint16))
    data = TrainingSet(cuda_backend.code_table(X), y, None, np.int32([0, 5000]))
    settings = settings_for(TASKS["two-class gini"], n_candidates=1, max_depth=1)
    trees = cuda_backend.grow_trees(data, settings, TreePlans(np.uint64([1]), level_ranks=ranks))
    assert cuda_backend.to_host(trees.leaf_rows).tolist() == [201, 199]


@pytest.mark.gpu
@every_task
@pytest.mark.parametrize(
    ("options", "kind"),
    [({"bags"}, {}), KINDS["weights"], KINDS["all"]],
    ids=["plain", "weights", "all"],
)
def test_large_forests_equal_the_twins(gpu, task, options, kind):
    X, y = problem(150_000, 12, task[1], missing=0.02)
    settings = settings_for(task, n_candidates=3, **kind)
    backend = get_backend(gpu.name)
    expected = assert_twins_agree(backend, X, y, settings, options=options)
    many = grow(backend, X, y, settings, range(200), options)  # with the longest chunks
    assert_array_equal(many.threshold[: len(expected.threshold)], expected.threshold)
    assert_array_equal(many.gain[: len(expected.gain)], expected.gain)
