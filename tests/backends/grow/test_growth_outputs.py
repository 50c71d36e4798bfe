"""Several outputs, on every back end."""

import tracemalloc

import numpy as np
import pytest

from gpuforest._backends import get_backend
from gpuforest._backends.cpu import segments
from gpuforest._backends.cpu.grow import channels, growth
from gpuforest._core.settings import Criterion
from tests.backends.grow import test_growth_kernels as twins
from tests.backends.grow.test_growth_variants import assert_equals_plain_trees, random_problem
from tests.backends.growing import REGRESSIONS, assert_same_trees, grow, tree_keys

SQUARED_ERROR, LABELS, GINI, ENTROPY, _, POISSON, _ = Criterion
each_criterion = pytest.mark.parametrize(
    "criterion", [SQUARED_ERROR, LABELS, GINI, ENTROPY, POISSON], ids=lambda c: c.name
)
each_size = pytest.mark.parametrize("repeats", [1, 50, 200], ids=["small", "medium", "large"])
CORNERS = np.array([[0.0, 0], [0, 1], [1, 0], [1, 1]])


def outputs_for(criterion, X, n_outputs):
    """Noisy blends of the columns, with unlike scales or classes. A third one is constant."""
    rng = np.random.default_rng(len(X))
    Y = X.argsort(axis=0).argsort(axis=0) / len(X) @ rng.normal(size=(X.shape[1], n_outputs))
    Y = Y - np.median(Y, axis=0) + 0.2 * rng.normal(size=Y.shape)
    Y[:, 2:3] = -9
    if criterion in REGRESSIONS:
        scales = 0.5 ** (np.arange(n_outputs) % 7)
        return np.maximum(Y + 0.5, 0) * scales if criterion == POISSON else Y * scales + 1000
    return (Y > 0) + (Y > 0.7) * (np.arange(n_outputs) % 2) * (criterion != LABELS)


@each_criterion
@pytest.mark.parametrize("seed", range(6))
def test_the_twin_follows_the_documented_rules_to_the_bit(criterion, seed):
    n_rows, max_depth = [(12, 99), (50, 5), (130, 2)][seed % 3]
    kind = [{}, {"n_terms": 2}, {}, {"random_cuts": True}][seed % 4]
    X, _, options = random_problem(seed, SQUARED_ERROR, kind, n_rows, 2)
    Y, keys = outputs_for(criterion, X, 2 + seed % 3), tree_keys(2, seed)

    assert_equals_plain_trees(
        get_backend("cpu"), X, Y, criterion, keys, max_depth=max_depth, **options
    )


@each_criterion
@pytest.mark.parametrize("kind", ["plain", "all"])
def test_the_kernels_equal_the_twin(cuda_backend, criterion, kind):
    """The plain fits have one group of channels, and the others several, of which one is short."""
    X, _ = twins.problem(800, 5, 0, missing=0.1)
    options, changes = {"bags"}, {}
    n_outputs = 4 if criterion in (SQUARED_ERROR, LABELS, POISSON) else 2
    if kind == "all":
        options |= {"weights", "subspaces", "categories"}
        changes, n_outputs = {"min_leaf": 2, "random_cuts": criterion in (LABELS, POISSON)}, 6
    Y = outputs_for(criterion, X, n_outputs)
    counts = () if criterion in REGRESSIONS else tuple((Y.max(axis=0) + 1).tolist())
    changes |= {"n_outputs": n_outputs, "output_classes": counts}

    trees = twins.assert_twins_agree(
        cuda_backend, X, Y, twins.settings_for((criterion, 0), **changes), 1, options
    )

    assert len(trees.feature) > 15


def test_a_thousand_outputs_give_the_same_trees_in_the_kernels(cuda_backend):
    X, _ = twins.problem(90, 2, 0)
    arguments = X, outputs_for(SQUARED_ERROR, X, 1001), SQUARED_ERROR

    trees = grow(cuda_backend, *arguments, max_depth=2)

    assert trees.leaf_mean.shape == (4, 1001)
    assert_same_trees(trees, grow(get_backend("cpu"), *arguments, max_depth=2))


@pytest.mark.parametrize("criterion", [SQUARED_ERROR, LABELS], ids=lambda c: c.name)
@pytest.mark.parametrize("heavy", [1, 5, 255])
@pytest.mark.parametrize("n_outputs", [3, 40])
def test_the_twins_shortcut_changes_no_bit(monkeypatch, criterion, heavy, n_outputs):
    """Heavy draws make squares round, and take the largest nodes past the shortcut."""
    X, _ = twins.problem(1500, 3, 0, missing=0.1)
    arguments = get_backend("cpu"), X, outputs_for(criterion, X, n_outputs), criterion
    found = grow(*arguments, counts=np.full((1, 1500), heavy))
    monkeypatch.setattr(channels, "EXACT_WEIGHT", 0)

    assert_same_trees(found, grow(*arguments, counts=np.full((1, 1500), heavy)))


@pytest.mark.parametrize("criterion", [SQUARED_ERROR, LABELS, POISSON], ids=lambda c: c.name)
@pytest.mark.parametrize("heavy", [1, 255])
@pytest.mark.parametrize("n_outputs", [3, 40])
def test_the_twins_estimates_change_no_bit(monkeypatch, criterion, heavy, n_outputs):
    """Most pairs of equal rows have the same means, which leaves many cuts' order to rounding."""
    X, _ = twins.problem(700, 3, 0, missing=0.1)
    Y = np.random.default_rng(0).random((1400, n_outputs)) < 0.002
    Y ^= np.arange(1400)[:, None] % 2 == np.arange(n_outputs) % 2
    Y = Y.astype(int) if criterion == LABELS else Y * np.linspace(1, 7, n_outputs)
    arguments = get_backend("cpu"), X.repeat(2, axis=0), Y, criterion
    found = grow(*arguments, counts=np.full((1, 1400), heavy))
    monkeypatch.setattr(channels, "_may_win", lambda estimates, errors, node, is_valid: is_valid)

    assert_same_trees(found, grow(*arguments, counts=np.full((1, 1400), heavy)))


@pytest.mark.parametrize("mean", [0.3, 30, 1e5, 1e7])
def test_poissons_estimates_hide_no_winner_among_counts_of_any_size(monkeypatch, mean):
    """The greater the counts, the less their ratios differ from 1 in float32."""
    X, _ = twins.problem(1500, 3, 0)
    Y = np.random.default_rng(0).poisson(mean, (1500, 5)).astype(float)
    found = grow(get_backend("cpu"), X, Y, POISSON)
    monkeypatch.setattr(channels, "_may_win", lambda estimates, errors, node, is_valid: is_valid)

    assert_same_trees(found, grow(get_backend("cpu"), X, Y, POISSON))


@each_criterion
@pytest.mark.parametrize("seed", range(4))
def test_the_twins_trees_do_not_depend_on_layout_or_pieces(monkeypatch, criterion, seed):
    X, _, options = random_problem(seed, SQUARED_ERROR, {"random_cuts": seed == 3}, 400, 2)
    arguments = get_backend("cpu"), X, outputs_for(criterion, X, 4), criterion, tree_keys(2, seed)
    monkeypatch.setattr(channels, "FEW_CHANNELS", 99)
    expected = grow(*arguments, **options)
    monkeypatch.setattr(channels, "FEW_CHANNELS", 0)
    monkeypatch.setattr(channels, "RUNNING_CELLS", 500)
    monkeypatch.setattr(segments, "PIECE_CELLS", 100)
    monkeypatch.setattr(growth, "BLOCK_CELLS", 2000)

    assert_same_trees(grow(*arguments, **options), expected)


@pytest.mark.parametrize("criterion", [SQUARED_ERROR, LABELS, POISSON], ids=lambda c: c.name)
@pytest.mark.parametrize("n_rows", [128, 129, 257, 513])
def test_the_twins_sums_have_room_for_the_greatest_targets(criterion, n_rows):
    """The root's weight is just below 2**15 or just above it, and then 2**16 and 2**17."""
    X, Y = np.arange(n_rows)[:, None], np.full((n_rows, 2), 1 if criterion == LABELS else 0.99999)
    Y[0, 0] = 0
    Y[0, 1] = 0.5 if criterion == POISSON else 0
    options = {"counts": np.full((2, n_rows), 255), "max_depth": 1}

    assert_equals_plain_trees(get_backend("cpu"), X, Y, criterion, tree_keys(2), **options)


def test_the_twin_grows_on_many_outputs_in_less_room_than_they_take():
    X, _ = twins.problem(8000, 2, 0)
    Y = np.random.default_rng(0).random((8000, 1000))

    tracemalloc.start()
    grow(get_backend("cpu"), X, Y, SQUARED_ERROR, max_depth=1)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()

    assert peak < 1.8 * Y.nbytes  # of which one is the copy that `grow` makes


@each_size
def test_the_cut_that_helps_all_outputs_most_wins(backend, repeats):
    """Column 0 takes 25 from one output's squared error. Column 1 takes 16 from each of two."""
    X = CORNERS.repeat(repeats, axis=0)

    trees = grow(backend, X, X[:, [0, 1, 1]] * [5, 4, -4] + [0, 1e9, 0], SQUARED_ERROR, max_depth=1)

    assert trees.feature.tolist() == [1]
    assert trees.gain.tolist() == [32 * repeats / 3]
    assert trees.leaf_mean.tolist() == [[2.5, 1e9, 0], [2.5, 1e9 + 4, -4]]


@each_size
@pytest.mark.parametrize(("criterion", "gain"), [(LABELS, 4 / 3), (GINI, 4 / 3), (ENTROPY, 8 / 3)])
def test_a_gain_is_the_mean_of_the_outputs_gains(backend, repeats, criterion, gain):
    """Four rows lose a Gini of 1/2, or one bit, in two outputs out of three."""
    X = CORNERS.repeat(repeats, axis=0)

    trees = grow(backend, X, X[:, [0, 1, 1]].astype(int), criterion, max_depth=1)

    assert trees.gain == pytest.approx([gain * repeats], rel=1e-12)
    assert trees.leaf_mean.tolist() == [[0.5, 0.5, 1, 0, 1, 0], [0.5, 0.5, 0, 1, 0, 1]]


@each_size
def test_poisson_leaves_no_output_at_zero_unless_it_was(backend, repeats):
    X = CORNERS.repeat(repeats, axis=0)
    Y = np.c_[8 * X[:, 0], 1 + 2 * X[:, 1], 0 * X[:, 0]]

    trees = grow(backend, X, Y, POISSON)

    assert trees.leaf_mean.tolist() == [[4, 1, 0], [4, 3, 0]]
    assert trees.gain == pytest.approx([repeats * (6 * np.log(3) - 8 * np.log(2)) / 3])


@each_size
def test_a_faint_output_is_learnt_once_the_others_are_settled(backend, repeats):
    X = CORNERS.repeat(repeats, axis=0)

    trees = grow(backend, X, X * [1e-100, 1e100], SQUARED_ERROR)

    assert trees.leaf_mean.tolist() == [[0, 0], [1e-100, 0], [0, 1e100], [1e-100, 1e100]]
