"""Out-of-bag importance against a plain recomputation, R's values, and the other device."""

from dataclasses import asdict

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats
from sklearn.base import clone, is_classifier
from sklearn.datasets import load_diabetes, load_iris
from sklearn.exceptions import NotFittedError

from gpuforest import RandomForestClassifier, RandomForestRegressor
from gpuforest._backends import get_backend, importance
from gpuforest._backends.cpu.oob import importance as twin
from gpuforest._backends.cuda import oob as launcher
from gpuforest._backends.cuda import predict as prediction
from gpuforest._core.random import below, draw_features, hash64, mix64
from gpuforest._tables import dense_chunks, to_device
from gpuforest.inspection import oob_importance
from gpuforest.inspection._groups import ColumnGroups
from gpuforest.inspection._noise import noise_rows, normal_quantiles
from gpuforest.sampling import SMOTE, RandomUnderSampler
from tests.forest.common import KINDS, LABELS, NORMAL, classifier, make_kind, regressor

pytestmark = pytest.mark.filterwarnings("ignore:Some inputs do not have OOB scores")

TREE_METHODS = ["permute", "uniform", "gaussian"]


def fitted_kind(kind):
    forest, X, y, arguments = make_kind(kind)
    if "extra" in kind:
        forest.set_params(bootstrap=True)
    return forest.fit(X, y, **arguments), X, y, arguments.get("sample_weight", np.ones(len(y)))


def half_brier(shares, classes, y):
    return np.square(shares - (np.asarray(y)[:, None] == classes)).sum(axis=1) / 2


def plain_importance(forest, X, y, weights, method, n_repeats, scoring, groups):
    """Predict every out-of-bag row anew for each tree, repeat and column, with seed 0."""
    table, cpu = np.concatenate(list(dense_chunks(forest._read(X)))), get_backend("cpu")
    level_starts = forest._fitted.schema.level_starts
    noise = noise_rows(cpu, table[weights > 0], level_starts, method == "gaussian")
    ColumnGroups.of(forest._fitted.schema, groups).decouple(
        noise, np.arange(table.shape[1]), mix64(np.uint64([0]))
    )
    sets = [*groups.values()]
    sets += [[j] for j in range(table.shape[1]) if not any(j in columns for columns in sets)]
    classes = forest.classes_ if is_classifier(forest) else []
    by_tree = np.zeros((len(forest), len(sets), 1 + len(classes)))
    local, counts = np.zeros((len(table), len(sets))), np.zeros((len(table), 1))
    repeats = hash64(mix64(np.uint64([0])), np.arange(n_repeats, dtype=np.uint64))
    for t, (tree, bag) in enumerate(zip(forest, forest.estimators_samples_, strict=True)):
        rows = np.setdiff1d(np.flatnonzero(weights), bag)
        if (rule := forest._bags.baggings[t].rule) and (groups := rule.groups) is not None:
            rows = rows[~np.isin(groups[rows], groups[bag])]
        if len(rows) == 0:
            continue

        def losses(values, predict=cpu.predictor(tree.trees_).predict, truth=y[rows]):  # noqa: B008
            if scoring == "error":
                return 1.0 * (classes[predict(values, "classes")] != truth)
            if len(classes):
                return half_brier(predict(values, "values"), classes, truth)
            return (predict(values, "values") - truth) ** 2

        rises, places = np.zeros((len(rows), len(sets))), np.arange(len(rows), dtype="u8")
        for key in mix64(forest._bags.keys[t] ^ repeats)[:, None]:
            donors = noise[below(hash64(key, places), len(noise))]
            if method == "permute":
                donors = table[
                    rows[draw_features(key.astype("u4"), places.astype("u4"), len(rows))]
                ]
            for j, columns in enumerate(sets):
                (shift,) = below(hash64(~key, np.uint64([min(columns)])), len(rows))
                changed = table[rows].astype(np.result_type(table, donors))
                changed[:, columns] = np.roll(donors[:, columns], -int(shift), axis=0)
                rises[:, j] += (losses(changed) - losses(table[rows])) / n_repeats
        local[rows] += rises
        counts[rows] += 1
        for c, chosen in enumerate([rows >= 0, *(y[rows] == label for label in classes)]):
            if chosen.any():
                by_tree[t, :, c] = np.average(rises[chosen], 0, weights[rows][chosen])
    errors = by_tree.std(axis=0) / np.sqrt(len(forest))
    return by_tree.mean(axis=0), errors, local / np.where(counts, counts, np.nan)


def assert_is_plain(
    forest, X, y, weights, method="permute", n_repeats=2, scoring=None, groups=None
):
    options = {"scoring": scoring, "column_groups": groups}
    found = oob_importance(forest, X, y, method, n_repeats, True, 0, **options)
    means, errors, local = plain_importance(
        forest, X, y, weights, method, n_repeats, scoring, groups or {}
    )
    assert_allclose(found.importances_mean, means[:, 0], atol=1e-12)
    assert_allclose(found.standard_errors, errors[:, 0], atol=1e-12)
    assert_allclose(found.local, local, atol=1e-12)
    if is_classifier(forest):
        assert_allclose(found.by_class, means[:, 1:], atol=1e-12)
        assert_allclose(found.by_class_errors, errors[:, 1:], atol=1e-12)
    else:
        assert found.by_class is None
    return found


def assert_same(first, second):
    for name, values in asdict(first).items():
        assert_array_equal(getattr(second, name), values, err_msg=name)


def assert_devices_agree(forest, X, y, method="permute", **options):
    results = [
        oob_importance(forest.set_params(device=device), X, y, method, 2, True, 1, **options)
        for device in ("cpu", "cuda")
    ]
    assert_same(*results)
    return results[0]


@pytest.mark.parametrize("method", TREE_METHODS)
@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_equals_the_plain_recomputation(kind, method):
    assert assert_is_plain(*fitted_kind(kind), method).importances_mean[0] > 0


@pytest.mark.parametrize("method", ["permute", "gaussian"])
@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_is_the_same_on_the_gpu(runtime, kind, method):
    assert_devices_agree(*fitted_kind(kind)[:3], method)


@settings(max_examples=25)
@given(st.integers(2, 40), st.integers(1, 4), st.integers(0, 99), st.sampled_from(TREE_METHODS))
def test_tiny_tables_equal_the_plain_recomputation_on_both_devices(runtime, n, p, seed, method):
    rng = np.random.default_rng(seed)
    X, y = rng.integers(0, 4, (n, p)) / 2, rng.integers(0, 3, n)
    forest = (classifier if seed % 2 else regressor)().set_params(random_state=seed).fit(X, y)
    assert_is_plain(forest, X, y, np.ones(n), method)
    assert_devices_agree(forest, X, y, method)


@pytest.mark.parametrize("scoring", ["brier", "error"])
@pytest.mark.parametrize(("n_classes", "voting"), [(1, "soft"), (2, "hard"), (11, "soft")])
def test_mixed_leaves_are_scored_as_asked_on_both_devices(runtime, n_classes, voting, scoring):
    X, y = NORMAL[:200], NORMAL[:200, :2].sum(axis=1).argsort().argsort() * n_classes // 200
    forest = classifier(min_samples_leaf=7, voting=voting).fit(X, y)
    assert assert_is_plain(forest, X, y, np.ones(200), scoring=scoring).scoring == scoring
    assert_devices_agree(forest, X, y, scoring=scoring)


def test_the_brier_score_of_pure_leaves_is_their_error_rate():
    forest = classifier().fit(NORMAL, LABELS)
    brier, error = (
        oob_importance(forest, NORMAL, LABELS, random_state=0, scoring=s) for s in (None, "error")
    )
    assert_array_equal(brier.by_class, error.by_class)
    assert str(brier).startswith("Rise in the out-of-bag half Brier score")
    assert str(error).startswith("Rise in the out-of-bag error rate")


@pytest.mark.parametrize("method", [*TREE_METHODS, "retrain"])
def test_a_column_matters_for_a_class_too_rare_to_win_a_vote(method):
    rng = np.random.default_rng(0)
    X = rng.integers(0, 2, (4000, 6))
    y = rng.random(4000) < np.where(X[:, 5], 0.16, 0.01)
    forest = classifier(n_estimators=20).fit(X, y)
    found = oob_importance(forest, X, y, method, random_state=0).importances_mean
    votes = oob_importance(forest, X, y, method, random_state=0, scoring="error").importances_mean
    assert found[5] > 4 * abs(found[:5]).max()
    assert abs(votes).max() < found[5] / 4


@pytest.mark.parametrize("n_terms", [1, 3])
def test_columns_64_apart_each_get_one_detour(runtime, n_terms):
    X = np.zeros((300, 130))
    X[:, [0, 1, 64, 65, 128]] = NORMAL[:300]
    y = NORMAL[:300].sum(axis=1)
    forest = regressor(n_estimators=2, feature_combinations=n_terms).fit(X, y)
    assert_is_plain(forest, X, y, np.ones(300), n_repeats=1)
    found = assert_devices_agree(forest, X, y)
    assert sorted(found.ranking[:5]) == [0, 1, 64, 65, 128]
    assert np.count_nonzero(found.importances_mean) == 5


def test_batches_blocks_and_threads_change_nothing(device, monkeypatch):
    X, y = NORMAL, NORMAL[:, 0] ** 3
    forest = regressor(n_estimators=5).fit(X, y)
    expected = oob_importance(forest, X, y, local=True, random_state=0)
    monkeypatch.setattr(importance, "BATCH_DRAWS", 2000)
    for name, value in {"WALKERS": 100, "DETOURS": 70}.items():
        monkeypatch.setattr(twin, name, value)
    for name, value in {"RUN_ROWS": 96, "MAX_SHARED_BYTES": 0, "THREADS": 32}.items():
        monkeypatch.setattr(launcher, name, value)
    forest.set_params(device=device, n_jobs=2)
    assert_same(expected, oob_importance(forest, X, y, local=True, random_state=0))


@pytest.mark.parametrize("dtype", ["f4", "i1", "i8"])
def test_other_dtypes_and_wide_nodes_agree(runtime, monkeypatch, dtype):
    monkeypatch.setattr(prediction, "NARROW_ROUTE_BITS", 0)
    X, y = (9 * NORMAL[:200]).astype(dtype), LABELS[:200]
    forest = classifier().fit(X, y)
    assert_is_plain(forest, X, y, np.ones(200), "gaussian")
    assert_devices_agree(forest, X, y, "gaussian")


def test_blocks_that_share_a_tree_add_up_their_sums(runtime, monkeypatch):
    X, y = NORMAL, NORMAL[:, 0] ** 3
    forest = regressor(n_estimators=2).fit(X, y)
    expected = oob_importance(forest, X, y, random_state=0)
    monkeypatch.setattr(launcher, "THREADS", 32)
    monkeypatch.setattr(launcher, "ROWS_PER_THREAD", 1)
    forest.set_params(device="cuda")
    assert_array_equal(
        oob_importance(forest, X, y, random_state=0).importances_mean, expected.importances_mean
    )


def test_a_table_on_the_gpu_gives_the_same_and_launches_do_not_grow_with_trees(emulator):
    X, y, launches = NORMAL[:200], LABELS[:200], []
    for n_trees in (2, 6):
        forest = classifier("cuda", n_trees, max_depth=3).fit(X, y)
        expected = oob_importance(forest, X, y, random_state=0)
        before = emulator.launches.total()
        assert_same(expected, oob_importance(forest, to_device(X, "cuda:0"), y, random_state=0))
        launches.append(emulator.launches.total() - before)
    assert launches[0] == launches[1]


@pytest.mark.parametrize(
    "sampler", [SMOTE(k_neighbors=3, categorical_features=["b", "e"]), RandomUnderSampler()]
)
def test_a_sampler_changes_the_bags_but_adds_no_row_to_score(sampler):
    forest, X, y, _ = make_kind("categories")
    assert_is_plain(forest.set_params(sampler=sampler).fit(X, y), X, y, np.ones(len(y)))
    assert oob_importance(forest, X, y, "retrain", random_state=0).ranking[0] == 0


def test_slices_and_warm_starts_use_their_own_bags():
    X, y = NORMAL[:100], LABELS[:100]
    forest = classifier(warm_start=True, bootstrap=False).fit(X, y)
    forest.set_params(n_estimators=6, max_samples=0.5).fit(X, y)
    assert_is_plain(forest, X, y, np.ones(100))
    assert_is_plain(forest[2::2], X, y, np.ones(100))


def assert_within_tolerance(results, expected):
    """`expected` holds the means and the standard deviations of many of R's forests."""
    for name, (mean, deviation) in expected.items():
        found = np.mean([getattr(result, name) for result in results], axis=0)
        tolerance = np.multiply(deviation, 1 + 4 / np.sqrt(len(results))) + 1e-9
        assert (abs(found - mean) <= tolerance).all(), (name, found)


def importances_of_seeds(forest, X, y, n_seeds):
    forests = (clone(forest).set_params(random_state=seed) for seed in range(n_seeds))
    return [oob_importance(f.fit(X, y), X, y, random_state=f.random_state) for f in forests]


def test_iris_matches_r():
    forest = RandomForestClassifier(50, max_features=3, device="cpu")
    by_class = [[0, 171, 75], [0, -38, 88], [3378, 3418, 2889], [3407, 3424, 2584]]
    spreads = [[0, 76, 66], [0, 33, 51], [480, 295, 316], [485, 290, 254]]
    expected = {
        "importances_mean": ([0.00823, 0.00166, 0.3200, 0.3115], [0.0033, 0.00198, 0.0303, 0.0296]),
        "standard_errors": ([0.00324, 0.00195, 0.0293, 0.0296], [6.4e-4, 3.8e-4, 0.00167, 0.00153]),
        "scaled": ([2.499, 0.846, 10.94, 10.55], [0.784, 1.0, 1.213, 1.14]),
        "by_class": np.divide([by_class, spreads], 10_000),
    }
    assert_within_tolerance(importances_of_seeds(forest, *load_iris(return_X_y=True), 16), expected)


def test_diabetes_matches_r():
    forest = RandomForestRegressor(500, max_features=3, device="cpu")
    expected = {
        "importances_mean": (
            [52.98, 67.63, 1424.6, 530.2, 155.3, 161.0, 281.4, 408.7, 1591.6, 146.6],
            [16.62, 11.94, 40.51, 31.31, 26.41, 23.58, 24.39, 31.40, 53.67, 24.32],
        ),
        "standard_errors": (
            [19.28, 12.10, 43.32, 30.79, 22.55, 23.30, 27.46, 34.12, 48.58, 23.57],
            [0.763, 0.668, 1.276, 1.156, 1.022, 1.256, 1.084, 1.951, 1.779, 0.938],
        ),
    }
    results = importances_of_seeds(forest, *load_diabetes(return_X_y=True), 2)
    assert_within_tolerance(results, expected)


@pytest.mark.parametrize("method", ["permute", "gaussian"])
def test_noise_columns_do_not_matter_however_many_levels_they_have(method):
    X = pd.DataFrame(NORMAL[:, :3], columns=["a", "b", "noise"])
    X["levels"] = pd.Categorical(np.random.default_rng(0).integers(200, size=len(X)))
    found = oob_importance(
        classifier(n_estimators=50).fit(X, LABELS), X, LABELS, method, 1, False, 0
    )
    assert found.importances_mean[:2].min() > 0.2
    assert abs(found.importances_mean[2:]).max() < 0.005


def test_noise_has_each_columns_range_or_moments_and_all_its_levels():
    table = np.column_stack([np.exp(NORMAL[:, 0]), np.arange(1000) % 4])
    table[0, 0] = np.nan
    values, starts, cpu = table[1:, 0], np.int32([0, 0, 4]), get_backend("cpu")
    uniform, gaussian = (noise_rows(cpu, table, starts, flag) for flag in (False, True))
    assert_allclose(uniform[[0, -1], 0], [values.min(), values.max()], atol=np.ptp(values) / 4096)
    assert_allclose(
        [gaussian[:, 0].mean(), gaussian[:, 0].std()], [values.mean(), values.std()], 1e-3
    )
    for noise in (uniform, gaussian):
        assert np.bincount(noise[:, 1].astype(int)).tolist() == [1024] * 4
    shares = np.linspace(1e-4, 1 - 1e-4, 999)
    assert_allclose(normal_quantiles(shares), stats.norm.ppf(shares), atol=5e-4)


@pytest.mark.parametrize(
    "kind",
    ["balanced multiclass hard", "categories regression weights pruned", "balanced-bags groups"],
)
def test_retraining_equals_fits_on_shuffled_tables(kind):
    forest, X, y, arguments = make_kind(kind)
    forest.set_params(n_estimators=4).fit(X, y, **arguments)
    found = oob_importance(forest, X, y, "retrain", local=True, random_state=0)
    weights = arguments.get("sample_weight", np.ones(len(y)))
    kept = np.flatnonzero(weights)

    def losses(table):
        copy = clone(forest).set_params(oob_score=True).fit(table, y, **arguments)
        if not is_classifier(forest):
            return (copy.oob_prediction_ - y) ** 2
        return half_brier(copy.oob_decision_function_, copy.classes_, y)

    key = hash64(hash64(mix64(np.uint64([0])), np.uint64([0])), np.uint64([0]))
    shuffled = pd.DataFrame(X).copy()
    order = hash64(key, np.arange(len(kept), dtype=np.uint64)).argsort()
    shuffled.iloc[kept, 0] = shuffled.iloc[kept[order], 0].to_numpy()
    rises = losses(shuffled) - losses(X)
    scored = ~np.isnan(rises)
    assert_allclose(found.local[:, 0], rises, atol=1e-12)
    assert_allclose(found.importances_mean[0], np.average(rises[scored], weights=weights[scored]))
    if is_classifier(forest):
        assert_allclose(found.standard_errors[0], stats.sem(rises[scored], ddof=0))
        assert_allclose(found.by_class[0, 1], rises[scored & (y == 1)].mean())


def test_retraining_finds_that_a_copy_can_stand_in_for_a_column():
    X, y = NORMAL[:400, [0, 0, 1]], LABELS[:400]
    forest = classifier(n_estimators=25).fit(X, y)
    assert oob_importance(forest, X, y, random_state=0).importances_mean.min() > 0.1
    found = oob_importance(forest, X, y, "retrain", 2, random_state=0).importances_mean
    assert abs(found[:2]).max() < 0.04
    assert found[2] > 0.15


@pytest.mark.parametrize("method", ["permute", "retrain"])
def test_a_class_of_weight_zero_is_as_good_as_absent(runtime, method):
    X, y = (
        sparse.csr_array(NORMAL[:90, :2]),
        np.array([*"abc"])[np.digitize(NORMAL[:90, 0], [-1, 0])],
    )
    found = assert_devices_agree(classifier(class_weight={"a": 0}).fit(X, y), X, y, method)
    assert not found.by_class[:, 0].any()
    assert found.by_class[0, 1:].min() > 0.1
    assert np.isnan(found.local[y == "a"]).all()


@pytest.mark.parametrize("power", [-400, 400])
def test_the_scale_of_the_targets_only_scales_the_result(power):
    X, y = NORMAL[:100], NORMAL[:100, 0]
    plain, scaled = (
        oob_importance(regressor().fit(X, t), X, t, random_state=0) for t in (y, y * 2.0**power)
    )
    assert_array_equal(scaled.importances_mean, plain.importances_mean * 4.0**power)
    assert_array_equal(scaled.standard_errors, plain.standard_errors * 4.0**power)


def test_the_result_prints_as_a_ranked_table():
    X = pd.DataFrame(np.hstack([np.zeros((100, 24)), NORMAL[:100, :1]])).add_prefix("c")
    y = np.where(X["c24"] > 0, "yes", "no")
    found = oob_importance(classifier().fit(X, y), X, y)
    lines = [line.split() for line in str(found).splitlines()]
    assert lines[1] == ["column", "importance", "std.", "error", "no", "yes"]
    assert [line[0] for line in lines[2:]] == ["c24", *X.columns[:-1]]
    assert lines[2][1] == f"{found.importances_mean[24]:.4f}"
    assert "and 5 more" in repr(found)
    assert found.local is None


def test_bad_input_is_refused():
    X, y = NORMAL[:50], LABELS[:50]
    forest = classifier().fit(X, y)
    for arguments, message in [
        ((X, y, "drop"), "method must be one of"),
        ((X, y, "permute", 0), "n_repeats must be"),
        ((X, y, "permute", 1.5), "n_repeats must be"),
        ((X, y, "permute", 1, "yes"), "local must be"),
        ((X, y, "permute", 1, False, -1), "random_state must be"),
        ((X, None), "needs the y"),
        ((X[::-1], y), "X is not the table"),
        ((X, ~y), "y is not what"),
    ]:
        with pytest.raises(ValueError, match=message):
            oob_importance(forest, *arguments)
    for fitted, scoring in [
        (forest, "squared_error"),
        (forest, []),
        (regressor().fit(X, y), "brier"),
    ]:
        with pytest.raises(ValueError, match="scoring must be None or one of"):
            oob_importance(fitted, X, y, scoring=scoring)
    with pytest.raises(ValueError, match="no out-of-bag rows"):
        oob_importance(classifier(bootstrap=False).fit(X, y), X, y)
    with pytest.raises(NotFittedError):
        oob_importance(classifier(), X, y)
    with pytest.raises(TypeError, match="gpuforest's random forest or extra-trees"):
        oob_importance("forest", X, y)


@pytest.mark.filterwarnings("ignore:Some inputs do not have OOB scores")
@pytest.mark.parametrize("method", ["permute", "retrain"])
def test_nothing_is_measured_if_every_tree_drew_every_row(device, method):
    X, y = NORMAL[:30], LABELS[:30]
    forest = classifier(device).fit(X, y, groups=np.zeros(30))
    with pytest.raises(ValueError, match="every tree drew every row"):
        oob_importance(forest, X, y, method)


def test_a_sparse_table_too_large_to_make_dense_is_refused(monkeypatch):
    X, y = sparse.csr_matrix(NORMAL[:100]), LABELS[:100]
    forest = classifier().fit(X, y)
    monkeypatch.setattr(type(get_backend("cpu")), "free_bytes", lambda self: 7999)
    with pytest.raises(MemoryError, match=r"Making X dense.*8,000 bytes"):
        oob_importance(forest, X, y)


@pytest.mark.filterwarnings("ignore:Some inputs do not have OOB scores")
def test_retraining_takes_declared_classes_that_are_spelt_like_fractions():
    X, codes = NORMAL[:360, :2], NORMAL[:360, 0].argsort().argsort() // 3
    found = [
        oob_importance(classifier().fit(X, y), X, y, "retrain", random_state=0).importances_mean
        for y in (codes, pd.Series([f"{250 + code}.01" for code in codes], dtype="category"))
    ]
    assert_array_equal(*found)
