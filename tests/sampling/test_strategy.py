from collections import Counter

import numpy as np
import pytest

from gpuforest.sampling import SMOTE, RandomUnderSampler

TWO = {0: 100, 1: 10}
THREE = {"a": 30, "b": 8, "c": 12}


def resampled_counts(counts, sampler):
    y = np.repeat(list(counts), list(counts.values()))
    X = np.random.default_rng(0).normal(size=(len(y), 2))
    return dict(Counter(sampler.fit_resample(X, y)[1].tolist()))


@pytest.mark.parametrize(
    "strategy",
    ["auto", "minority", "not minority", "not majority", "all", {"c": 20}, lambda y: {"b": len(y)}],
)
def test_strategies_mean_what_they_do_in_imbalanced_learn(strategy):
    theirs = pytest.importorskip("imblearn.over_sampling").SMOTE(sampling_strategy=strategy)
    ours = SMOTE(sampling_strategy=strategy, device="cpu")
    assert resampled_counts(THREE, ours) == resampled_counts(THREE, theirs)
    assert ours.sampling_strategy_ == theirs.sampling_strategy_


@pytest.mark.parametrize(
    ("counts", "parameters", "expected"),
    [
        (TWO, {"sampling_strategy": 0.57}, {0: 100, 1: 57}),
        (TWO, {"sampling_strategy": np.float32(0.57)}, {0: 100, 1: 57}),
        (TWO, {"sampling_strategy": 0.579}, {0: 100, 1: 57}),
        (TWO, {"sampling_strategy": 0.1}, TWO),
        (TWO, {"sampling_strategy": 1}, {0: 100, 1: 100}),
        ({0: 300, 1: 10}, {"sampling_strategy": 1 / 3}, {0: 300, 1: 100}),
        (TWO, {"target_share": 0.2}, {0: 100, 1: 25}),
        (TWO, {"target_share": 0.3}, {0: 100, 1: 43}),
        (TWO, {"target_share": 0.9}, {0: 100, 1: 900}),
        (TWO, {"target_share": 0.01}, TWO),
        (THREE, {"target_share": 1 / 3}, {"a": 30, "b": 21, "c": 12}),
        ({0: 9, 1: 1, 2: 6}, {"sampling_strategy": {2: 7}}, {0: 9, 1: 1, 2: 7}),
    ],
)
def test_counts_are_exact(counts, parameters, expected):
    assert resampled_counts(counts, SMOTE(**parameters, device="cpu")) == expected


@pytest.mark.parametrize(
    ("counts", "parameters", "message"),
    [
        ({7: 20}, {}, "one class, 7"),
        (TWO, {"sampling_strategy": "majority"}, "must be one of"),
        (TWO, {"sampling_strategy": [1]}, "must be one of"),
        (TWO, {"sampling_strategy": 1.5}, r"in \(0, 1\]"),
        (TWO, {"sampling_strategy": 0.05}, "5 rows of class 1, which already has 10"),
        (THREE, {"sampling_strategy": 0.5}, "needs two classes"),
        (THREE, {"sampling_strategy": {"z": 50}}, "'z', which is not in y"),
        (THREE, {"sampling_strategy": {"b": 9.5}}, "whole number"),
        (TWO, {"target_share": 1.0}, "cannot be reached"),
        (TWO, {"target_share": float("nan")}, "cannot be reached"),
        (TWO, {"target_share": 0.3, "sampling_strategy": 0.5}, "not both"),
    ],
)
def test_impossible_requests_are_refused_by_cause(counts, parameters, message):
    with pytest.raises(ValueError, match=message):
        resampled_counts(counts, SMOTE(**parameters, device="cpu"))


@pytest.mark.parametrize(
    "strategy",
    ["auto", "majority", "not minority", "not majority", "all", {"c": 0}, lambda y: {"a": 9}, 0.3],
)
def test_under_sampling_strategies_mean_what_they_do_in_imbalanced_learn(strategy):
    kinds = RandomUnderSampler, pytest.importorskip("imblearn.under_sampling").RandomUnderSampler
    ours, theirs = (kind(sampling_strategy=strategy) for kind in kinds)
    counts = TWO if strategy == 0.3 else THREE
    assert resampled_counts(counts, ours) == resampled_counts(counts, theirs)
    assert ours.sampling_strategy_ == theirs.sampling_strategy_


@pytest.mark.parametrize(
    ("counts", "share", "expected"),
    [
        (TWO, 0.2, {0: 40, 1: 10}),
        (TWO, 0.3, {0: 23, 1: 10}),
        (TWO, 0.01, TWO),
        (TWO, 1e-20, TWO),
        (THREE, 0.2, {"a": 20, "b": 8, "c": 12}),
        (THREE, 0.35, {"a": 7, "b": 8, "c": 7}),
    ],
)
def test_a_share_thins_the_largest_classes_first(counts, share, expected):
    sampler = RandomUnderSampler(target_share=share)
    assert resampled_counts(counts, sampler) == expected


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"sampling_strategy": "minority"}, "must be one of"),
        ({"sampling_strategy": 0.05}, "200 rows of class 0, which has only 100"),
        ({"sampling_strategy": {0: -1}}, "whole number"),
        ({"target_share": 0.95}, "cannot be reached: class 1 has 10 rows"),
    ],
)
def test_impossible_thinning_is_refused_by_cause(parameters, message):
    with pytest.raises(ValueError, match=message):
        resampled_counts(TWO, RandomUnderSampler(**parameters))
