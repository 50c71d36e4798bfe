"""Fill missing cells with forests. See docs/guide/imputation.md."""

import os
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags
from sklearn.utils._set_output import _get_output_config

from gpuforest._backends import get_backend
from gpuforest._backends.device import follow_data
from gpuforest._backends.protocol import Backend, BaggedRows, InfiniteValueError
from gpuforest._core.constants import MAX_TARGET
from gpuforest._core.random import draw_features
from gpuforest._core.seeds import RandomState, resolve_seed
from gpuforest._core.warn import warn_caller
from gpuforest._ensemble.base import open_like, show_progress
from gpuforest._ensemble.fitted import Fitted
from gpuforest._ensemble.imputation import Imputation, Step
from gpuforest._ensemble.parameters import check_parameters
from gpuforest._fit.grow import tree_keys
from gpuforest._model.trees import Array
from gpuforest._oob.rows import TrainingRows
from gpuforest._oob.scores import make_scoring
from gpuforest._tables import (
    Schema,
    dense_chunks,
    device_of,
    name_infinite_column,
    read_training_table,
    remember_columns,
    to_host,
)
from gpuforest._tables.categories import Levels
from gpuforest._tables.columns import SECOND, Kind
from gpuforest._tables.filling import convert_frame, fill, learn_decoder, make_patch
from gpuforest._tables.scales import PLAIN, Scale
from gpuforest._tables.sources import Source, column_label, open_table
from gpuforest._tables.unseen import find_blanks
from gpuforest.forest import RandomForestClassifier, RandomForestRegressor

__all__ = ["ForestImputer"]

PROBE_ROWS = 2048  # for each column, within these cells for all of them:
PROBE_CELLS = 2**24
VOTE_CELLS = 2**22  # rows times levels, beyond which only a sample of the rows is scored
MANY_LEVELS = 64  # with more, leaves are made pure, since a mixed one holds a share of each level


class ForestImputer(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):
    """Fill each column's missing cells with a forest on the other columns, as missForest does.

    It fills numbers, categories and dates. The result has the container and the column types of
    its input, and no other cell changes.

    Parameters
    ----------
    n_estimators : int, default=50
        The trees in each forest.
    max_iter : int, default=10
        The most rounds. Each fits one forest for each column whose error still falls.
    tol : float, default=0.01
        A column is done once a round lowers its out-of-bag error by less than this share.
    max_features : {"sqrt", "log2", "log2+1"}, int, float or None, default=0.5
        The columns tried at each node, as in the forests.
    min_samples_leaf : int or float, default=3
        The fewest distinct rows in a leaf. It is 1 for a column of over 64 levels.
    max_depth : int or None, default=None
        The greatest depth of a tree.
    categorical_features : "from_dtype", None, or names, positions or a mask, default="from_dtype"
        The columns whose values have no order. "from_dtype" takes text and categories.
    n_jobs : int or None, default=None
        Cores to use on the CPU, counted as in scikit-learn. It never changes a result.
    random_state : int, RandomState, Generator or None, default=None
        An integer fixes the result bit for bit, on every device.
    verbose : int, default=0
        Above 0, `fit` shows a progress bar for each round.
    device : str, default="auto"
        "cpu", "cuda", "cuda:N", or "auto" for a working GPU if there is one and else the CPU.

    Attributes
    ----------
    oob_errors_ : ndarray of shape (n_features,)
        The error to expect in a filled cell: the error rate for a category, and else the mean
        squared error, with times in seconds. NaN where it cannot be measured.
    n_iter_ : int
        The rounds that were run.
    n_features_in_, feature_names_in_, device_
        As in the forests.
    """

    def __init__(
        self,
        n_estimators: int = 50,
        max_iter: int = 10,
        *,
        tol: float = 0.01,
        max_features: float | str | None = 0.5,
        min_samples_leaf: float = 3,
        max_depth: int | None = None,
        categorical_features: Any = "from_dtype",
        n_jobs: int | None = None,
        random_state: RandomState = None,
        verbose: int = 0,
        device: str = "auto",
    ) -> None:
        self.n_estimators = n_estimators
        self.max_iter = max_iter
        self.tol = tol
        self.max_features = max_features
        self.min_samples_leaf = min_samples_leaf
        self.max_depth = max_depth
        self.categorical_features = categorical_features
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose
        self.device = device

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn to fill every column of `X`, also those without blanks. `y` is ignored."""
        self._fit(X)
        return self

    def fit_transform(self, X: Any, y: Any = None) -> Any:
        """What `transform(X)` would give after `fit(X)`."""
        return self._write(X, *self._fit(X))

    def transform(self, X: Any) -> Any:
        """A copy of `X` with its missing cells filled. A row's result depends on no other row."""
        fitted, name = self._fitted, type(self).__name__
        source = open_like(X, fitted.schema, name)
        table = _as_floats(fitted.schema.read(source, name), fitted.schema)
        blanks = _find_blanks(source, table, fitted.schema)
        device = follow_data(self.device, device_of(source.block))

        def run(step: Step, inputs: np.ndarray) -> None:
            forest = _as_forest(step.forest, device, self.n_jobs)
            _fill_column(table, blanks[:, step.column], step.column, forest, inputs)

        # No forest has met blanks in the columns that had none, so those are filled first.
        first, later = fitted.steps[: len(fitted.decoders)], fitted.steps[len(fitted.decoders) :]
        for step in 2 * [step for step in first if not fitted.had_blanks[step.column]]:
            run(step, table)
        given = table.copy()
        for step in (step for step in first if fitted.had_blanks[step.column]):
            run(step, given)
        for step in later:
            run(step, table)
        return self._write(X, source, table, blanks)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one file, without pickle, that `gpuforest.load` reads in this and later releases.

        If this fails, a file that was at `path` stays as it was.
        """
        from gpuforest._io.files import save

        save(self, path)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        for step in self._fitted.steps if self.__sklearn_is_fitted__() else ():
            step.forest.model.optional_device = self.device

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_record")

    @property
    def _fitted(self) -> Imputation:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")
        return self._record

    def _set_fitted(self, fitted: Imputation) -> Self:
        self._record, self.device_ = fitted, fitted.device
        self.oob_errors_, self.n_iter_ = fitted.errors, fitted.n_rounds
        remember_columns(self, fitted.schema.n_features, fitted.schema.names)
        return self

    def _fit(self, X: Any) -> tuple[Source, np.ndarray, np.ndarray]:
        """Returns the opened table, its filled numbers, and the mask of its blanks."""
        check_parameters(vars(self))
        source = open_table(X)
        table, schema = read_training_table(source, self.categorical_features)
        table = _as_floats(table, schema)
        blanks = _find_blanks(source, table, schema)
        device = get_backend(follow_data(self.device, device_of(source.block)), self.n_jobs).name

        known = _find_known_rows(table, blanks, schema)
        decoders = {
            j: learn_decoder(X, source, j, schema.encodings.get(j, PLAIN), rows, table[rows, j])
            for j, rows in known.items()
        }
        rounds = _Rounds(self, device, schema, table, blanks, known)
        # Columns with few blanks go first, so that the others build on the surest cells.
        columns, n_rounds = sorted(known, key=lambda j: blanks[:, j].sum()), 0
        while n_rounds == 0 or (columns and n_rounds < self.max_iter):
            with show_progress(len(columns) * self.n_estimators, self.verbose) as advance:
                columns = rounds.run(columns, advance)
            n_rounds += 1
        had_blanks, errors = np.asarray(blanks.any(axis=0)), rounds.errors()
        self._set_fitted(
            Imputation(schema, device, decoders, had_blanks, rounds.steps, errors, n_rounds)
        )
        return source, table, blanks

    def _write(self, X: Any, source: Source, table: np.ndarray, blanks: np.ndarray) -> Any:
        patches, encodings = [], self._fitted.schema.encodings
        for j, decoder in self._fitted.decoders.items():
            if (is_blank := blanks[:, j]).any():
                numbers, encoding = table[is_blank, j], encodings.get(j, PLAIN)
                patches.append(make_patch(X, source, j, is_blank, numbers, decoder, encoding))
        filled, library = fill(X, source, patches), _get_output_config("transform", self)["dense"]
        # `set_output` would take another library's frame through an array, which has one type.
        is_converted = library in ("pandas", "polars") and source.is_frame and not source.keys
        return convert_frame(filled, library) if is_converted else filled


class _Rounds:
    """Fills a table in place, round by round, and measures each column's error.

    A forest's own out-of-bag error is honest only in the first round. After it, a row's filled
    cells were predicted from the very cell that is to be predicted, and give it away. So *probes*,
    copies of rows with one more blank, go through the same steps as the table.
    """

    def __init__(
        self,
        imputer: ForestImputer,
        device: str,
        schema: Schema,
        table: np.ndarray,
        blanks: np.ndarray,
        known: dict[int, np.ndarray],
    ) -> None:
        self._imputer, self._device, self._schema = imputer, device, schema
        self._table, self._blanks, self._known = table, blanks, known
        self._seed, self._n_forests = resolve_seed(imputer.random_state), 0
        self.steps: list[Step] = []
        self._first_errors: dict[int, float] = {}  # of all scored rows
        self._probe_errors: dict[int, list[float]] = {}  # after each of a column's steps

        # Only columns with blanks have later rounds. These are their probes' places in `known`.
        probed = [j for j in known if blanks[:, j].any()]
        most = min(max(PROBE_CELLS // (table.shape[1] * max(len(probed), 1)), 1), PROBE_ROWS)
        self._probed = {j: _sample(len(known[j]), most, j) for j in probed}
        rows = np.concatenate([np.empty(0, np.intp), *(known[j][self._probed[j]] for j in probed)])
        self._owners = np.repeat(probed, list(map(len, self._probed.values()))).astype(np.intp)
        self._probes, self._probe_blanks = table[rows], blanks[rows]
        self._probes[np.arange(len(rows)), self._owners] = np.nan

    def run(self, columns: list[int], advance: Callable[[int], object]) -> list[int]:
        """One round. Returns the columns that are worth another."""
        is_first, open_columns = not self.steps, []
        table, probes = (a.copy() if is_first else a for a in (self._table, self._probes))
        for j in columns:
            inputs, truth = _without(table[self._known[j]], j), table[self._known[j], j]
            forest = self._fit_forest(j, inputs, truth)
            advance(len(forest))
            is_own, places = self._owners == j, self._probed.get(j, np.empty(0, np.intp))
            inputs[places] = _without(probes[is_own], j)
            scored = self._first_scored(j, forest, len(places)) if is_first else places
            guesses = _predict_out_of_bag(forest, inputs, truth, scored)
            error = _mean_error(forest, guesses[places], truth[places])
            if is_first:
                self._first_errors[j] = _mean_error(forest, guesses, truth)
            before = self._probe_errors.setdefault(j, [])
            if not is_first and not error < before[-1]:
                continue
            if error > 0 and (is_first or error < (1 - self._imputer.tol) * before[-1]):
                open_columns.append(j)
            before.append(error)
            self.steps.append(Step(j, replace(forest._fitted, bags=None)))
            _fill_column(self._table, self._blanks[:, j], j, forest, table)
            _fill_column(self._probes, self._probe_blanks[:, j], j, forest, probes)
            self._probes[is_own, j] = guesses[places]
        return open_columns if len(self._probed) > 1 else []  # a lone column's inputs never change

    def errors(self) -> np.ndarray:
        """The first round's errors, lowered as much as the probes' have fallen since."""
        errors = np.full(self._schema.n_features, np.nan)
        for j, error in self._first_errors.items():
            if len(found := self._probe_errors[j]) > 1:
                error *= found[-1] / found[0]
            encoding = self._schema.encodings.get(j, PLAIN)
            if isinstance(encoding, Levels):  # rare levels are never guessed
                error = 1 - (1 - error) * len(self._known[j]) / np.sum(~self._blanks[:, j])
            elif encoding.kind != Kind.NUMBERS:
                error *= (encoding.unit / SECOND) ** 2
            errors[j] = error
        return errors

    def _first_scored(self, column: int, forest: Any, n_probes: int) -> np.ndarray:
        """Places in `known`. The probes begin the same sample, so they are among them."""
        n_known, n_levels = len(self._known[column]), len(getattr(forest, "classes_", ()))
        if n_known * n_levels <= VOTE_CELLS:
            return np.arange(n_known)
        return _sample(n_known, max(VOTE_CELLS // n_levels, n_probes), column)

    def _fit_forest(self, column: int, inputs: np.ndarray, truth: np.ndarray) -> Any:
        imputer, encodings = self._imputer, self._schema.encodings
        levels = encodings.get(column)
        n_levels = len(levels.numbers) if isinstance(levels, Levels) else 0
        unordered = [j for j, e in encodings.items() if isinstance(e, Levels) and not e.order]
        self._n_forests += 1
        forest = (RandomForestClassifier if n_levels else RandomForestRegressor)(
            imputer.n_estimators,
            max_features=imputer.max_features,
            max_depth=imputer.max_depth,
            min_samples_leaf=1 if n_levels > MANY_LEVELS else imputer.min_samples_leaf,
            categorical_features=[j for j in unordered if j != column],
            n_jobs=imputer.n_jobs,
            random_state=int(tree_keys(self._seed, 1, self._n_forests)[0]),
            device=self._device,
        )
        return forest.fit(inputs, truth.astype(np.int64 if n_levels else np.float64))


def _as_floats(table: Array, schema: Schema) -> np.ndarray:
    """A dense copy on the host."""
    dtype = np.promote_types(table.dtype, np.float32)
    floats = np.concatenate([to_host(chunk) for chunk in dense_chunks(table)], dtype=dtype)
    with name_infinite_column(schema.names):
        if (is_infinite := np.isinf(floats).any(axis=0)).any():
            raise InfiniteValueError(int(is_infinite.argmax()))
    return floats


def _find_blanks(source: Source, table: np.ndarray, schema: Schema) -> np.ndarray:
    """A level that the fit did not keep is NaN in the table too, but is no blank."""
    blanks: np.ndarray = np.isnan(table)
    if source.block is None:
        for j, encoding in schema.encodings.items():
            if not isinstance(encoding, Scale) and blanks[:, j].any():
                blanks[:, j] = find_blanks(source.column(j))
    elif schema.encodings:
        blanks &= np.concatenate([np.isnan(to_host(c)) for c in dense_chunks(source.block)])
    return blanks


def _find_known_rows(
    table: np.ndarray, blanks: np.ndarray, schema: Schema
) -> dict[int, np.ndarray]:
    """For each column that can be filled, the rows whose values a forest may learn to give."""
    known = {}
    for j, values in enumerate(table.T):
        is_known, n_given = ~blanks[:, j], np.sum(~blanks[:, j])
        if isinstance(levels := schema.encodings.get(j), Levels):
            is_known = np.isin(values, list(levels.numbers.values()))
        label = column_label(schema.names, j)
        if float(np.abs(values).max(initial=0, where=is_known)) > MAX_TARGET:
            raise ValueError(
                f"Column {label} of X holds values beyond {MAX_TARGET:g}. Scale it down."
            )
        if not n_given:
            warn_caller(f"Column {label} of X is all missing, so it stays missing.")
        elif is_known.sum() >= (n_given / 2 if getattr(levels, "n_dropped", 0) else 1):
            known[j] = np.flatnonzero(is_known)
        elif n_given < len(values):
            warn_caller(f"Column {label} of X has few values that repeat, so its blanks stay.")
    return known


def _sample(n_rows: int, most: int, key: int) -> np.ndarray:
    places = np.arange(min(n_rows, most), dtype=np.uint32)[:, None]
    return draw_features(np.array([key], np.uint32), places, n_rows)[:, 0]


def _without(rows: np.ndarray, column: int) -> np.ndarray:
    """Change a copy of some rows so that no tree can use this column."""
    rows[:, column] = 0
    return rows


def _as_forest(fitted: Fitted, device: str, n_jobs: int | None) -> Any:
    kind = RandomForestRegressor if fitted.classes is None else RandomForestClassifier
    return kind(device=device, n_jobs=n_jobs)._set_fitted(fitted)


def _fill_column(
    table: np.ndarray, is_blank: np.ndarray, column: int, forest: Any, inputs: np.ndarray
) -> None:
    if is_blank.any():
        table[is_blank, column] = forest.predict(_without(inputs[is_blank], column))


def _predict_out_of_bag(
    forest: Any, rows: np.ndarray, truth: np.ndarray, scored: np.ndarray
) -> np.ndarray:
    """For `rows` in the place of the training rows. NaN unless `scored` and out of some bag."""
    model, classes, scored = forest._fitted.model, forest._fitted.classes, np.sort(scored)
    y = truth.astype(np.float64) if classes is None else classes.searchsorted(truth).astype("u2")
    backend = model.choose_backend(forest.device, forest.n_jobs, None)
    given = TrainingRows(backend, rows, y, forest._bags)
    table, scoring = forest._read(rows[scored]), make_scoring(y[scored], None, False)

    def blocks(used: Backend) -> Iterator[BaggedRows]:
        for first_tree, bags in given.on(used).all_bags():
            if len(scored) < len(rows):
                bags = used.asarray(used.to_host(bags).take(scored, axis=1))
            yield BaggedRows(table, bags, first_tree)

    means = model.walk(
        backend, forest.n_jobs, lambda used, trees: trees.sum_out_of_bag(blocks(used), scoring)
    ).means
    found = means[:, 0] if classes is None else classes[means.argmax(axis=1)]
    guesses = np.full(len(rows), np.nan)
    guesses[scored] = np.where(np.isnan(means[:, 0]), np.nan, found)
    return guesses


def _mean_error(forest: Any, guesses: np.ndarray, truth: np.ndarray) -> float:
    errors = (guesses - truth)[~np.isnan(guesses)]
    losses = errors**2 if forest._fitted.classes is None else errors != 0
    return float(losses.mean()) if len(losses) else np.nan
