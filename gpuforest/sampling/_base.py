"""What samplers share: reading the input, counting the rows wanted and carrying out a plan."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, OneToOneFeatureMixin
from sklearn.utils import InputTags, Tags

from gpuforest._core.seeds import RandomState, check_seed, resolve_seed
from gpuforest._tables import (
    check_sample_counts,
    encode_labels,
    name_infinite_column,
    remember_columns,
)
from gpuforest._tables.rows import warn_of_reordered_rows
from gpuforest.sampling._input import Input
from gpuforest.sampling._output import carry_out, check_output, take_labels
from gpuforest.sampling._plan import Plan, Problem, label_list
from gpuforest.sampling._strategy import Strategy, aimed_counts


@dataclass
class SamplerInputTags(InputTags):
    dataframe: bool = True


@dataclass
class SamplerTags:
    sample_indices: bool = False


@dataclass
class ImbalancedLearnTags(Tags):
    """With the fields that imbalanced-learn adds, which need not be installed."""

    sampler_tags: SamplerTags = field(default_factory=SamplerTags)


class BaseSampler(OneToOneFeatureMixin, BaseEstimator, ABC):
    _removes_rows: ClassVar[bool] = False
    _picks_rows: ClassVar[bool] = False  # whether each row that it returns has one source

    sampling_strategy: Strategy
    target_share: float | None
    random_state: RandomState

    @abstractmethod
    def _read(self, X: Any) -> Input:
        """Read as much of `X` as the sampler needs, and choose the device."""

    @abstractmethod
    def _plan(self, problem: Problem, totals: Mapping[Any, int], seed: int) -> Plan:
        """How to bring classes to these numbers of rows. A class that is not named stays."""

    @property
    def _sampling_type(self) -> str:
        """imbalanced-learn's ensembles read this."""
        return "under-sampling" if self._removes_rows else "over-sampling"

    @property
    def _reads_values(self) -> bool:
        """Whether it makes new values, and so needs a dense table."""
        return True

    def _check_parameters(self) -> None:
        check_seed(self.random_state)

    def _aimed_counts(self, counts: Mapping[Any, int], y: Any = None) -> dict[Any, int]:
        """As `aimed_counts`. Only a function as `sampling_strategy` needs `y`."""
        return aimed_counts(
            self.sampling_strategy, self.target_share, y, counts, self._removes_rows
        )

    def fit(self, X: Any, y: Any) -> Self:
        """Check the parameters and the input, and set `sampling_strategy_`. No rows are made."""
        self._remember(*self._prepare(X, y))
        self.__dict__.pop("sample_indices_", None)  # of an earlier table
        return self

    def fit_resample(self, X: Any, y: Any) -> tuple[Any, Any]:
        """The rows that are kept, in their order, then the new ones class by class; and labels.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            A data frame keeps its names and dtypes, and a GPU array stays on its GPU.
        y : array-like of shape (n_samples,)
            Labels of any type.
        """
        given, problem, totals = self._prepare(X, y)
        check_output(given, sum({**problem.class_counts, **totals}.values()))
        with problem.backend.activate(), name_infinite_column(given.source.names):
            plan = self._plan(problem, totals, resolve_seed(self.random_state))
            resampled = carry_out(given, problem, plan)
        labels = take_labels(y, plan, resampled)
        self._remember(given, problem, totals)
        if self._picks_rows:
            self.sample_indices_ = plan.sources(problem)
        return resampled, labels

    def __sklearn_tags__(self) -> Tags:
        plain = super().__sklearn_tags__()
        tags = ImbalancedLearnTags(**{tag.name: getattr(plain, tag.name) for tag in fields(plain)})
        tags.sampler_tags.sample_indices = self._picks_rows
        tags.estimator_type = "sampler"
        tags.input_tags = SamplerInputTags(allow_nan=True, string=True)
        tags.input_tags.sparse = not self._reads_values
        tags.target_tags.required = True
        return tags

    def _prepare(self, X: Any, y: Any) -> tuple[Input, Problem, dict[Any, int]]:
        self._check_parameters()
        warn_of_reordered_rows(X=X, y=y)
        given = self._read(X)
        classes, codes = encode_labels(y)
        check_sample_counts(given.source.shape[0], len(codes))
        labels = label_list(classes)
        problem = Problem(
            given.backend,
            given.table,
            codes,
            labels,
            given.is_categorical,
            n_dropped=given.n_dropped,
        )
        return given, problem, self._aimed_counts(problem.class_counts, y)

    def _remember(self, given: Input, problem: Problem, totals: dict[Any, int]) -> None:
        self.sampling_strategy_ = {
            label: total if self._removes_rows else total - problem.class_counts[label]
            for label, total in totals.items()
        }
        remember_columns(self, given.source.shape[1], given.source.names)


def check_flag(name: str, value: Any) -> None:
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"{name} must be True or False, not {value!r}.")
