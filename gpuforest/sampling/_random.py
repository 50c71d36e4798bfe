"""Samplers that copy or drop rows at random, and so take any table."""

import math
from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np

from gpuforest._backends.protocol import Interpolations
from gpuforest._core.seeds import RandomState
from gpuforest.sampling._base import BaseSampler, check_flag
from gpuforest.sampling._input import Input, read_for_copies, read_for_interpolation
from gpuforest.sampling._noise import Noise
from gpuforest.sampling._plan import Plan, Problem, SyntheticRows, pick_distinct, pick_from, stream
from gpuforest.sampling._strategy import Strategy


class RandomSampler(BaseSampler):
    _picks_rows = True

    def __init__(
        self,
        *,
        sampling_strategy: Strategy = "auto",
        target_share: float | None = None,
        random_state: RandomState = None,
    ) -> None:
        self.sampling_strategy = sampling_strategy
        self.target_share = target_share
        self.random_state = random_state

    @property
    def _reads_values(self) -> bool:
        return vars(self).get("shrinkage") is not None

    def _read(self, X: Any) -> Input:
        if self._reads_values:
            return read_for_interpolation(X, "from_dtype", "cpu")
        return read_for_copies(X)


class RandomOverSampler(RandomSampler):
    """Enlarge rare classes with copies of their rows, picked with replacement.

    It takes any table, sparse ones too. `sampling_strategy`, `target_share`, `random_state` and
    the attributes are those of `SMOTE`, and `sample_indices_` is as in `RandomUnderSampler`.

    Parameters
    ----------
    shrinkage : float, dict or None, default=None
        A factor on normal noise that moves the numbers and times of each copy, as in
        imbalanced-learn's smoothed bootstrap. A dict has one for each class that grows. The table
        must then be dense.
    """

    def __init__(
        self,
        *,
        sampling_strategy: Strategy = "auto",
        target_share: float | None = None,
        shrinkage: float | Mapping[Any, float] | None = None,
        random_state: RandomState = None,
    ) -> None:
        super().__init__(
            sampling_strategy=sampling_strategy,
            target_share=target_share,
            random_state=random_state,
        )
        self.shrinkage = shrinkage

    def _check_parameters(self) -> None:
        super()._check_parameters()
        given = 0 if self.shrinkage is None else self.shrinkage
        for factor in given.values() if isinstance(given, Mapping) else [given]:
            if not (isinstance(factor, Real) and 0 <= float(factor) < math.inf):
                raise ValueError(
                    "shrinkage must be None, a finite number of at least 0, or a dict of such "
                    f"numbers by class, not {self.shrinkage!r}."
                )

    def _noise(self, problem: Problem, number: int, key: np.uint64) -> Noise | None:
        factor, label = self.shrinkage, problem.labels[number]
        if isinstance(factor, Mapping):
            if label not in factor:
                raise ValueError(f"shrinkage has no factor for class {label!r}, which grows.")
            factor = factor[label]
        if not factor:
            return None
        n_rows, n_features = problem.table.shape
        silverman = (4 / ((n_features + 2) * n_rows)) ** (1 / (n_features + 4))
        return Noise(float(factor) * silverman, key)

    def _plan(self, problem: Problem, totals: Mapping[Any, int], seed: int) -> Plan:
        synthetic_rows = []
        for number, members, n_new in problem.changes(totals):
            key = stream(seed, number)
            places = pick_from(key, np.arange(len(members)), n_new)
            copied, steps = map(problem.backend.asarray, (places, np.zeros(n_new, np.uint32)))
            copies = Interpolations(copied, copied, steps)
            noise = self._noise(problem, number, stream(key, 0))
            synthetic_rows.append(SyntheticRows(number, members, copies, noise=noise))
        return Plan(synthetic_rows=synthetic_rows)


class RandomUnderSampler(RandomSampler):
    """Thin common classes by dropping rows at random. The rest keep their order and index labels.

    It takes any table, sparse ones too.

    Parameters
    ----------
    sampling_strategy : str, float, dict or callable, default="auto"
        "majority", "not majority", "not minority" (or "auto") and "all" name the classes to bring
        down to the smallest. With two classes, a float is the wanted ratio of minority to majority.
        A dict, or a function of `y` that returns one, gives classes their numbers of rows.
    target_share : float, default=None
        Instead, thin the largest classes until the smallest has at least this share of all rows.
    replacement : bool, default=False
        Whether the rows of each class that the strategy aims at are picked with replacement.
    random_state : int, RandomState, Generator or None, default=None
        An integer fixes the rows.

    Attributes
    ----------
    sampling_strategy_ : dict
        The number of rows kept of each class that the strategy aims at.
    sample_indices_ : ndarray of int
        After `fit_resample`, the position in `X` of each row that it returned.
    n_features_in_ : int
    feature_names_in_ : ndarray of str
        Only if `X` has column names that are strings.
    """

    _removes_rows = True

    def __init__(
        self,
        *,
        sampling_strategy: Strategy = "auto",
        target_share: float | None = None,
        replacement: bool = False,
        random_state: RandomState = None,
    ) -> None:
        super().__init__(
            sampling_strategy=sampling_strategy,
            target_share=target_share,
            random_state=random_state,
        )
        self.replacement = replacement

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_flag("replacement", self.replacement)

    def _plan(self, problem: Problem, totals: Mapping[Any, int], seed: int) -> Plan:
        times = np.ones(len(problem.codes), np.int64)
        for number, (label, members) in enumerate(
            zip(problem.labels, problem.members, strict=True)
        ):
            key, n_rows = stream(seed, number), len(members)
            if self.replacement and label in totals:
                picked = pick_from(key, np.arange(n_rows), totals[label])
                times[members] = np.bincount(picked, minlength=n_rows)
            elif n_dropped := n_rows - totals.get(label, n_rows):
                times[members[pick_distinct(key, n_rows, n_dropped)]] = 0
        return Plan(kept=np.arange(len(times)).repeat(times))
