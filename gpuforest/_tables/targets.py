"""From a user's y to class numbers or float64 targets, on the host."""

import re
from collections.abc import Callable, Sequence
from itertools import chain
from numbers import Integral
from typing import Any, TypeVar

import numpy as np
from scipy.sparse import issparse
from sklearn.exceptions import DataConversionWarning

from gpuforest._core.constants import MAX_CLASSES, MAX_TARGET, MAX_WIDTH
from gpuforest._core.warn import warn_caller
from gpuforest._model.trees import Array
from gpuforest._tables.columns import EXACT_LIMIT, ColumnError, Kind, list_objects, pick, read_array
from gpuforest._tables.dlpack import as_array, to_host, without_cudf
from gpuforest._tables.rows import find_totals
from gpuforest._tables.series import number_values, take_rows
from gpuforest._tables.spelling import Form, Texts
from gpuforest._tables.text import FEW_CODES, MOST_VALUES, parse

_DECLARED = ("categor", "enum", "dictionary")  # how the names of category dtypes start
_SAMPLED_LABELS = 4096  # sorting this many finds all but the rare classes
_UNORDERED = (set, frozenset, np.ndarray)  # `<` gives these no order, though it may not fail
_SEVERAL_LABELS = (
    "Give several outputs as columns. scikit-learn's MultiLabelBinarizer makes those from a "
    "collection of labels for each row."
)
_MANY_CLASSES, _THIN_ROWS = 100, 10  # fractions are continuous with more classes, or thinner ones

Classes = np.ndarray | list[np.ndarray]  # the sorted labels, or those of each of several outputs
_Read = TypeVar("_Read")


def read_targets(y: Any) -> np.ndarray:
    """As `as_targets`, or (n_rows, n_outputs) if y has several columns."""
    if _is_plain_table(y):  # in one copy, where reading by columns takes three
        targets = np.add(y, 0.0, dtype=np.float64, order="C")  # -0.0 + 0.0 is 0.0
    elif (columns := _read_outputs(y, lambda _, column: _as_numbers(column))) is None:
        return as_targets(y)
    else:
        targets = np.stack(columns, axis=1)
    _refuse_totals(targets)
    return targets


def _is_plain_table(y: Any) -> bool:
    """Whether y is an array of several outputs with no value to parse or refuse."""
    if type(y) is not np.ndarray or y.ndim != 2 or not np.can_cast(y.dtype, np.float64):
        return False
    ends = float(y.min(initial=0)), float(y.max(initial=0))
    return 1 < y.shape[1] <= MAX_WIDTH and all(abs(end) <= MAX_TARGET for end in ends)


def read_labels(y: Any, are_fitted: bool = False) -> tuple[Classes, np.ndarray]:
    """As `encode_labels`, for each column if y has several. `are_fitted` is for `list_classes`."""
    encode = list_classes if are_fitted else encode_labels
    if (columns := _read_outputs(y, lambda _, column: encode(column))) is None:
        return encode(y)
    classes = [labels for labels, _ in columns]
    if (width := sum(map(len, classes))) > MAX_WIDTH:
        raise ValueError(f"y's outputs have {width:,} classes, and the limit is {MAX_WIDTH:,}.")
    return classes, np.stack([codes for _, codes in columns], axis=1)


def number_outputs(y: Any, classes: Classes) -> np.ndarray:
    """As `number_labels`, for one output or several."""
    if not isinstance(classes, list):
        return number_labels(y, classes)
    columns = _read_outputs(y, lambda o, column: number_labels(column, classes[o]), len(classes))
    return np.stack(columns or [], axis=1)


def name_labels(numbers: np.ndarray, classes: Classes) -> np.ndarray:
    """The labels that class numbers stand for."""
    if not isinstance(classes, list):
        return classes.take(numbers)
    starts = np.cumulative_sum(list(map(len, classes)), include_initial=True)
    return join_classes(classes).take(numbers + starts[:-1])


def join_classes(classes: list[np.ndarray]) -> np.ndarray:
    """All outputs' labels end to end: as objects, unless one dtype holds each as it is."""
    kinds = {labels.dtype.kind for labels in classes}
    listed = (own if own.dtype.kind in "mM" else own.tolist() for own in classes)  # not as integers
    objects = np.fromiter(chain.from_iterable(listed), object)
    if len(kinds) > 1 and not kinds <= set("biuf"):
        return objects
    joined = np.concatenate(classes)
    return joined if len(kinds) == 1 or joined.tolist() == objects.tolist() else objects


def are_same_classes(first: Classes | None, other: Classes | None) -> bool:
    if isinstance(first, list) and isinstance(other, list):
        return len(first) == len(other) and all(map(are_same_classes, first, other))
    if not (isinstance(first, np.ndarray) and isinstance(other, np.ndarray)):
        return first is other
    if {first.dtype.kind, other.dtype.kind} & set("mM"):
        return first.dtype.kind == other.dtype.kind and np.array_equal(first, other)
    return bool(first.tolist() == other.tolist())  # these compare exactly


def _read_outputs(
    y: Any, read: Callable[[int, Any], _Read], n_expected: int | None = None
) -> list[_Read] | None:
    """`read` of each column's number and values, or None unless y has several columns."""
    columns, names = _split_outputs(without_cudf(y))
    if n_expected is not None and len(columns) != n_expected:
        raise ValueError(
            f"The forest has {n_expected} outputs, but y has {max(len(columns), 1)}. "
            f"It needs the shape (n_samples, {n_expected})."
        )
    results = []
    for output, (column, name) in enumerate(zip(columns, names, strict=True)):
        try:
            results.append(read(output, column))
        except ValueError as error:
            raise ValueError(f"{error} This is in output {name!r} of y.") from None
    return results or None


def _split_outputs(y: Any) -> tuple[list[Any], Sequence[Any]]:
    """The columns of a y that has several, each in its own type, and their names or numbers."""
    _refuse_sparse(y)
    has_text = False
    if isinstance(y, list | tuple) and len(y) and np.ndim(y[0]) == 1:
        rows = as_labels(y)
        has_text = rows.dtype.kind in "SU"  # then NumPy has turned any numbers into text too
        y = np.array(y, object) if has_text else rows
    elif not hasattr(y, "shape") and hasattr(y, "__array__"):
        y = np.asarray(y)
    shape: Any = getattr(y, "shape", ())
    if len(shape) != 2 or shape[1] < 2:
        return [], []
    if shape[1] > MAX_WIDTH:
        raise ValueError(f"y has {shape[1]:,} outputs, and the limit is {MAX_WIDTH:,}.")
    if hasattr(y, "iloc"):  # pandas
        return [column for _, column in y.items()], y.columns.tolist()
    if hasattr(y, "column_names"):  # Arrow
        return y.columns, y.column_names
    if hasattr(y, "get_columns"):  # polars
        return y.get_columns(), y.columns
    columns = y.T if isinstance(y, np.ma.MaskedArray) else np.ascontiguousarray(to_host(y).T)
    return columns.tolist() if has_text else list(columns), range(shape[1])


def encode_labels(y: Any) -> tuple[np.ndarray, np.ndarray]:
    """The sorted classes in y's dtype, and each row's class number as uint16."""
    classes, codes = list_classes(y)
    if texts := _text_labels(classes):
        _check_spelling(texts)
        if not str(getattr(y, "dtype", getattr(y, "type", ""))).lower().startswith(_DECLARED):
            _refuse_spelled_fractions(texts, len(codes))
    return classes, codes


def list_classes(y: Any) -> tuple[np.ndarray, np.ndarray]:
    """As `encode_labels`, with no check of how text is spelt: for labels that a model gave."""
    examples, places = _list_labels(without_cudf(y))
    labels = _as_vector(examples)
    _refuse_collections(labels, _UNORDERED)
    if labels.dtype.kind in "SU" and isinstance(examples, list | tuple):
        as_given = np.array(examples, object).ravel()  # NumPy has turned any numbers into text
        if not all(issubclass(kind, str | bytes) for kind in set(map(type, as_given))):
            raise _unsortable()
    classes, codes = _encode_vector(labels)
    return classes, codes if places is None else pick(codes, places, 0)


def number_labels(y: Any, classes: np.ndarray) -> np.ndarray:
    """Each row's place in the sorted `classes`, or -1 if its label is none of them."""
    labels, codes = list_classes(y)
    if not {labels.dtype.kind, classes.dtype.kind} <= set("mM"):
        labels, classes = labels.astype(object), classes.astype(object)  # these compare exactly
    try:
        places = np.searchsorted(classes, labels)
    except TypeError:
        raise ValueError(
            f"y holds labels such as {labels[0]!r}, but the classes are like {classes[0]!r}."
        ) from None
    is_known = classes.take(places, mode="clip") == labels
    if unknown := _text_labels(labels[~is_known]):
        _check_spelling(unknown, _text_labels(classes))
    return np.where(is_known, places, -1)[codes]


def as_labels(y: Any) -> Array:
    """`y` as an array where it lies. Listed integers that float64 would round stay objects."""
    try:
        labels = as_array(y)
    except ValueError as error:
        if not isinstance(y, list | tuple):
            raise
        raise ValueError(f"The rows of y differ in length. {_SEVERAL_LABELS}") from error
    may_be_rounded = isinstance(y, list | tuple) and labels.dtype == np.float64
    if may_be_rounded and (np.abs(labels) >= EXACT_LIMIT).any():
        given = [int(v) if isinstance(v, Integral) else v for v in np.array(y, object).flat]
        if given != labels.ravel().tolist():
            return np.array(given, object).reshape(labels.shape)
    return labels


def check_sample_counts(n_rows: int, n_targets: int) -> None:
    if n_rows != n_targets:
        raise ValueError(f"X and y have inconsistent numbers of samples: {n_rows} and {n_targets}.")


def as_targets(y: Any) -> np.ndarray:
    """Finite float64 targets without negative zeros."""
    targets = _as_numbers(y)
    _refuse_totals(targets[:, None])
    return targets


def _as_numbers(y: Any) -> np.ndarray:
    values = _as_vector(y)
    if values.dtype.kind in "SUT" or (values.dtype == object and str in set(map(type, values))):
        values = _parse_targets(values)
    try:
        if values.dtype.kind not in "biufO":
            raise TypeError(f"it has dtype {values.dtype}")
        targets = values.astype(np.float64)
    except (TypeError, ValueError) as error:
        _refuse_collections(values, (list, tuple, *_UNORDERED))
        if any(type(value).__name__ == "NAType" for value in values):
            raise ValueError("y contains missing values (NA). Drop those rows.") from None
        raise ValueError(f"y must hold numbers for a regressor: {error}.") from error
    targets += 0.0  # -0.0 + 0.0 is 0.0
    if not max(-targets.min(initial=0), targets.max(initial=0)) <= MAX_TARGET:
        _check_finite(targets)
        raise ValueError(f"y holds values beyond the limit of {MAX_TARGET:g}. Scale it down.")
    return targets


def _refuse_totals(targets: np.ndarray) -> None:
    if found := find_totals(targets, range(targets.shape[1])):
        raise ValueError(
            f"The {found[0]} row of y is a total: its {found[2]:.10g} is the sum of the other "
            "rows. Drop that row from X and y."
        )


def _parse_targets(texts: np.ndarray) -> np.ndarray:
    def refuse(note: str) -> None:
        raise ValueError(f"y {note} Drop those rows.")

    if not len(texts):
        return np.empty(0)
    try:
        column = parse(read_array(texts), refuse)
    except ColumnError as error:
        raise ValueError(f"y must hold numbers for a regressor, but it {error}") from None
    if column.kind not in (Kind.NUMBERS, Kind.NOTHING):
        raise ValueError(f"y must hold numbers for a regressor, but it holds {column.kind}.")
    return column.spread(column.values.astype(np.float64))


def _as_vector(y: Any) -> np.ndarray:
    if y is None:
        raise ValueError("fit requires y to be passed, but the target y is None.")
    _refuse_sparse(y)
    if np.ma.is_masked(y):
        raise ValueError("y contains masked values. Drop those rows.")
    vector = to_host(as_labels(y))
    if vector.ndim == 2 and vector.shape[1] == 1:
        warn_caller(
            "A column-vector y was passed when a 1d array was expected. Pass y.ravel().",
            DataConversionWarning,
        )
        vector = vector[:, 0]
    if vector.ndim != 1:
        several = " Several outputs are not supported here." * (
            vector.ndim == 2 and vector.size > 0
        )
        raise ValueError(f"y should be a 1d array, got shape {vector.shape}.{several}")
    if vector.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: y has dtype {vector.dtype}.")
    return vector


def _refuse_sparse(y: Any) -> None:
    if issparse(y):
        raise ValueError("y is sparse, which is not supported. Pass y.toarray().")


def _refuse_collections(values: np.ndarray, kinds: tuple[type, ...]) -> None:
    found = set(map(type, values)) if values.dtype == object else ()
    if names := sorted(kind.__name__ for kind in found if issubclass(kind, kinds)):
        raise ValueError(f"y holds values of type {names[0]}. {_SEVERAL_LABELS}")


def _list_labels(y: Any) -> tuple[Any, np.ndarray | None]:
    """Text or categories as a few of their rows, with each row's place among them. Else `y`."""
    if (numbers := number_values(y)) is not None and len(numbers):
        if numbers.min() < 0:
            raise ValueError("y contains missing values (None, NaN or NA). Drop those rows.")
        rows, places = _find_examples(numbers)
        return take_rows(y, rows), places
    is_list = isinstance(y, list | tuple)
    if is_list or (getattr(y, "dtype", None) is np.dtype(object) and y.ndim == 1):
        values = y if is_list else y.tolist()
        if values and isinstance(values[0], str):
            try:
                distinct, places = list_objects(values)
            except TypeError as error:
                raise _unsortable() from error
            return distinct if is_list else np.fromiter(distinct, object), places
    return y, None


def _find_examples(numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A row that holds each of these integers, and each row's place in that list."""
    distinct, places = _encode_vector(numbers)
    rows, step = np.full(len(distinct), -1), _sample_step(places)
    rows[places[::step]] = np.arange(0, len(places), step)
    if rows.min() < 0:
        rows[places] = np.arange(len(places))
    return rows, places


def _encode_vector(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    if labels.dtype.kind in "biuf" and len(labels):
        ends = np.array([labels.min(), labels.max()])
        _check_classes(ends)
        low, high = map(int, ends)
        if high - low < MAX_CLASSES and (labels.dtype.kind != "f" or abs(low) < EXACT_LIMIT):
            return _encode_by_counting(labels, low, high)
        _check_classes(labels)
    try:
        return _encode_by_search(labels)
    except TypeError as error:
        raise _unsortable() from error


def _encode_by_counting(labels: np.ndarray, low: int, high: int) -> tuple[np.ndarray, np.ndarray]:
    """For numbers that span less than uint16."""
    whole = labels
    if labels.dtype.kind == "f":
        whole = labels.astype(np.min_scalar_type(min(low, -abs(high) - 1)))
        _check_classes(labels[whole != labels])
    codes = whole.astype(np.uint16)
    codes -= np.uint16(low % 2**16)  # wraps round, as the cast did
    offsets = np.union1d(codes[:: _sample_step(codes)], [0, high - low])
    while len(offsets) <= high - low:  # twice at most: the sample may lack a rare class
        ranks = np.full(high - low + 1, MAX_CLASSES, np.uint16)
        ranks[offsets] = np.arange(len(offsets))
        if (ranked := pick(ranks, codes, 0)).max() < MAX_CLASSES:
            codes = ranked
            break
        offsets = np.union1d(offsets, codes[ranked == MAX_CLASSES])
    return (offsets.astype(object) + low).astype(labels.dtype), codes


def _encode_by_search(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For any labels that sort. Only a sample, and the rows of classes it missed, are sorted."""
    classes = np.unique(labels[:: _sample_step(labels)])
    codes = np.searchsorted(classes, labels)
    missed = classes.take(codes, mode="clip") != labels
    if missed.any():
        classes = np.union1d(classes, labels[missed])
        codes = np.searchsorted(classes, labels)
    _check_classes(classes)
    if len(classes) > MAX_CLASSES:
        raise ValueError(f"y has {len(classes):,} classes, and the limit is {MAX_CLASSES:,}.")
    return classes, codes.astype(np.uint16)


def _sample_step(labels: np.ndarray) -> int:
    return len(labels) // _SAMPLED_LABELS + 1


def _check_classes(labels: np.ndarray) -> None:
    if labels.dtype.kind == "O":
        if any(label is None for label in labels):
            raise _unsortable()
        labels = np.array([v for v in labels if isinstance(v, float | np.floating)], np.float64)
    if labels.dtype.kind in "fmM":
        _check_finite(labels)
    if labels.dtype.kind == "f" and (labels != np.trunc(labels)).any():
        raise ValueError(
            "Unknown label type: continuous. y holds fractions, and a classifier needs discrete "
            "classes. Use a regressor, or turn the labels into integers or strings."
        )


def _text_labels(labels: np.ndarray) -> list[str]:
    listed = labels.tolist() if labels.dtype.kind in "OSUT" else []
    decoded = (v.decode(errors="surrogateescape") if isinstance(v, bytes) else v for v in listed)
    return [label for label in decoded if isinstance(label, str)]


def _check_spelling(labels: list[str], classes: Sequence[str] = ()) -> None:
    """Labels come back as they were given, so they cannot be tidied as levels are."""
    spellings = {label.strip(): label for label in classes}
    for label in labels:
        if not label.strip():
            raise ValueError(f"y contains missing values (blank text, {label!r}). Drop those rows.")
        if (other := spellings.setdefault(label.strip(), label)) != label:
            raise ValueError(
                f"y holds {label!r}, which differs from the class {other!r} only by spaces at "
                "the ends. Strip the labels."
            )


def _refuse_spelled_fractions(labels: list[str], n_rows: int) -> None:
    """A few well-filled classes may have names such as "2.5"."""
    if len(labels) <= max(FEW_CODES, min(_MANY_CLASSES, n_rows / _THIN_ROWS)):
        return
    texts = Texts(np.array(labels, object))
    is_number = np.isin(texts.forms, [Form.NUMBER, Form.OTHER_NUMBER])
    fractions = texts.texts[is_number & texts.have_shape("0[.,]0")]
    fraction = next((text for text in fractions if re.search(r"[.,]0*[1-9]", text)), None)
    if fraction and is_number.mean() >= MOST_VALUES:
        raise ValueError(
            f"Unknown label type: continuous. y holds {len(labels):,} texts such as {fraction!r}, "
            "which spell numbers. Use a regressor, or give y a category dtype if they are classes."
        )


def _check_finite(values: np.ndarray) -> None:
    if not np.isfinite(values).all():
        found = "NaN" if np.isnan(values).any() else "infinity"
        raise ValueError(f"y contains {found}. Drop those rows.")


def _unsortable() -> ValueError:
    return ValueError(
        "The labels in y cannot be sorted: y contains missing values (None, NaN or NA), "
        "or mixes types such as text and numbers."
    )
