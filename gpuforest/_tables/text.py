"""Columns of text that hold numbers or times. One odd cell makes a CSV reader deliver those."""

import math
import re
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from gpuforest._tables.columns import (
    COMMON_ROWS,
    Column,
    ColumnError,
    Kind,
    Warn,
    index_of,
    missing_column,
)
from gpuforest._tables.spelling import Form, Texts, form_of

PROBE_VALUES = 64  # enough to rule out most columns of words
MANY_TEXTS = 2**16  # fewer are searched for repeats in less time than a sample of them takes
MIN_VALUES = 3  # fewer divide the rows in the same way, be they levels or numbers
FEW_CODES = 20  # whole numbers beside words, as in 1, 2, 3 and "X", may be this many
MOST_VALUES = 0.9
MOST_ROWS = 0.95
LONE_ROWS = 0.1  # the share of rows, alone in their values, up to which a column is well filled

_NUMBERS = [Form.NUMBER, Form.TRUTH]
_TIMES = [Form.DATE, Form.INSTANT, Form.CLOCK]
_OR_LEVELS = " If the values are categories, name the column in categorical_features."


def is_worth_listing(n_rows: int, read: Callable[[Any], np.ndarray]) -> bool:
    """False for a long column of numbers or times as text, if few of them repeat.

    It only chooses the quicker way. `read` gives the cells of a slice or an array of rows.
    """
    if n_rows < MANY_TEXTS:
        return True
    size = min(4 * math.isqrt(n_rows), n_rows)
    # The first rows cost least, but only random ones show how often a cycle repeats.
    first = _texts_in(read(slice(size // 4)))
    if first and not _seldom_repeat(first, len(first), n_rows):
        return True
    rows = np.random.default_rng(0).choice(n_rows, size, replace=False)
    return not _seldom_repeat(_texts_in(read(np.sort(rows))), size, n_rows)


def _texts_in(cells: np.ndarray) -> list[str]:
    return [cell for cell in cells.tolist() if type(cell) is str]


def _seldom_repeat(texts: list[str], n_sampled: int, n_rows: int) -> bool:
    """Whether a sample shows numbers or times, and about two values for every three rows."""
    for text in texts[:PROBE_VALUES]:
        if form_of(text) > Form.CLOCK or re.fullmatch(r"0\d+", text):
            return False
    # Chao's estimate of the number of values is singles**2 / (2 * pairs). A few pairs are chance.
    sizes = Counter(Counter(texts).values())
    return 3 * sizes[1] > 2 * n_sampled and 3 * sizes[1] ** 2 >= 4 * (sizes[2] - 3) * n_rows


def interpret(column: Column, warn: Warn) -> Column:
    """A training column as the numbers or times that it spells, or itself if it holds levels."""
    if column.has_repeats:
        texts = Texts(column.values)
        with suppress(ColumnError):
            if texts.forms.any() and not (_are_padded_codes(texts) or _are_seasons(texts)):
                return _relist(column, *_convert_unambiguous(texts), warn)
        column = column.listed()  # what follows counts distinct values
    step = len(column.values) // PROBE_VALUES + 1
    forms = list(map(form_of, map(str, column.values[::step])))
    n_words, n_missing = forms.count(Form.WORD), forms.count(Form.MISSING)
    if n_words > 7 / 8 * len(forms) or (step == 1 and n_words + n_missing == len(forms)):
        return column
    texts = _as_texts(column)
    is_odd = _is_odd(texts)
    if _are_padded_codes(texts) or _are_seasons(texts):
        return column
    if is_odd.any() and not _mean_values(column, texts, is_odd):
        return column
    try:
        found, marks = _convert_unambiguous(texts)
    except ColumnError as error:
        if not is_odd.any() and _is_short_list(column, texts) and not _has_dates(texts):
            return column
        raise ColumnError(f"{error}{_OR_LEVELS}") from None
    return _relist(column, found, marks, warn)


def parse(column: Column, warn: Warn) -> Column:
    """A column that has to hold numbers or times."""
    column = column.in_use() if column.is_category else column
    return _relist(column, *_convert(_as_texts(column)), warn)


def _as_texts(column: Column) -> Texts:
    is_text = column.kind == Kind.TEXT
    return Texts(column.values if is_text else np.array(list(map(str, column.values)), object))


def _main_form(texts: Texts) -> Form:
    """The commonest of those that can be read."""
    counts = np.bincount(texts.forms, minlength=len(Form))
    return max([Form.NUMBER, *_TIMES], key=counts.__getitem__)


def _is_odd(texts: Texts) -> np.ndarray:
    form = _main_form(texts)
    is_odd = np.ones(len(Form), bool)
    is_odd[[Form.MISSING, *(_NUMBERS if form == Form.NUMBER else [form])]] = False
    return is_odd[texts.forms]


def _is_measured(texts: Texts) -> bool:
    """Whether there are fractions, separators or times, which codes do not have."""
    is_time = (texts.forms >= Form.DATE) & (texts.forms != Form.OTHER_NUMBER)
    return bool(((is_time | texts.have_shape("0[.,]0")) & (texts.forms != Form.WORD)).any())


def _are_padded_codes(texts: Texts) -> bool:
    is_digits = texts.have_shape("^00+$")
    return bool(is_digits.any()) and not _is_measured(texts) and min(texts.texts[is_digits]) < "1"


def _are_seasons(texts: Texts) -> bool:
    """Such as 2010-11 and 2011-12, which are no months."""
    if not any(re.fullmatch("0000[-/]00", shape) for shape in texts.shapes):
        return False
    filled = texts.texts[texts.forms != Form.MISSING]
    years = (re.fullmatch(r"\d\d(\d\d)[-/](\d\d)", text) for text in filled)
    return len(filled) > 1 and all(y and (int(y[1]) + 1) % 100 == int(y[2]) for y in years)


def _are_codes(texts: Texts, is_odd: np.ndarray) -> bool:
    """Whether some are plainly codes, so that those which resemble numbers or dates are too."""
    is_code = texts.have_shape(r"^(?:[A-Za-z]{1,2}0[.0]*|00000-0000|0+(?:\.0+){2,})$")
    if (is_code & (texts.forms == Form.WORD)).sum() >= max(2, is_odd.sum() / 10):
        return True
    lettered = [shape for shape in texts.shapes if re.fullmatch(r"0+[- ]?[A-Za-z]+", shape)]
    if len(lettered) > FEW_CODES and len({shape.count("0") for shape in lettered}) == 1:
        return True  # 1012 AB and 7590-VHVEG: no measurement has one width and so many units
    letters = {shape[-1].upper() for shape in lettered if re.fullmatch(r"0+ ?[A-Fa-f]", shape)}
    return "A" in letters and len(letters) > 1  # seats and flats


def _count_rows(column: Column, texts: Texts) -> np.ndarray:
    """How many hold each text, or none if it is missing."""
    assert column.index is not None
    return np.bincount(column.index[column.index >= 0]) * (texts.forms != Form.MISSING)


def _is_short_list(column: Column, texts: Texts) -> bool:
    """Whether the values are so few and well filled that levels serve as well as numbers."""
    if (n_values := np.count_nonzero(texts.forms != Form.MISSING)) > FEW_CODES:
        return False
    n_rows = _count_rows(column, texts)
    return bool(n_rows.sum() >= max(COMMON_ROWS * n_values, (n_rows == 1).sum() / LONE_ROWS))


def _has_dates(texts: Texts) -> bool:
    """Later rows bring new dates, however few there are now. 3.9.18 is a version."""
    if texts.have_shape(r"^0\.00?\.00$|^00\.0\.00$").any():
        return False
    is_date = np.isin(texts.forms, [Form.DATE, Form.INSTANT, Form.OTHER_DATE])
    return bool(2 * is_date.sum() >= np.count_nonzero(texts.forms != Form.MISSING))


def _find_twins(texts: Texts, found: Column) -> tuple[str, str] | None:
    """Two texts of one number, such as 3.1 and 3.10, that may be two codes. 3 and 3.0 are not."""
    endings = {shape.partition(".")[2] for shape in texts.shapes} - {""}
    is_plain = not any(re.search("0[eE]", shape) for shape in texts.shapes)
    if found.kind != Kind.NUMBERS or (is_plain and len(endings) < 2):
        return None
    ordered = np.sort(found.values)
    if not len(equal := np.flatnonzero(ordered[1:] == ordered[:-1])):
        return None
    filled = np.flatnonzero(texts.forms != Form.MISSING)
    pairs = found.values.argsort()[[equal, equal + 1]]
    rows = pairs[:, np.not_equal(*texts.texts[filled[pairs]])].ravel()
    first: dict[float, tuple[str, str]] = {}
    spellings = zip(texts.texts[filled[rows]], found.values[rows].tolist(), strict=True)
    for text, number in sorted(set(spellings)):
        is_zeros = re.fullmatch(r"[^.eE]*(?:\.0*)?|(?i:true|false)", text)
        ending = "" if is_zeros else text.lower().rpartition(".")[2]
        if (other := first.setdefault(number, (text, ending)))[1] != ending:
            return other[0], text
    return None


def _refuse_thousands_points(texts: Texts) -> None:
    """Whoever writes 950 for a round number does not write 1.250 for a fraction."""
    shapes = {shape.lstrip("-") for shape in texts.shapes if "0" in shape}
    if "000" in shapes and shapes <= {"0", "00", "000", "0.000", "00.000", "000.000"}:
        with_point = texts.texts[texts.have_shape(r"0\.")]
        if text := min((text for text in with_point if text.endswith("0")), default=None):
            raise ColumnError(
                f"holds {text!r}, whose point may mark thousands. Give the CSV reader its decimal "
                "and thousands marks."
            )


def _mean_values(column: Column, texts: Texts, is_odd: np.ndarray) -> bool:
    """Whether a column that cannot be read looks like numbers or times, more than like levels."""
    is_filled = texts.forms != Form.MISSING
    is_value = is_filled & (texts.forms != Form.WORD)
    n_values, n_filled = is_value.sum(), is_filled.sum()
    if n_values < max(MIN_VALUES, n_filled / 2) or _are_codes(texts, is_odd):
        return False
    n_rows = _count_rows(column, texts)
    if _is_short_list(column, texts) and not _has_dates(texts):
        is_stray = is_odd & ~texts.have_shape(r"^0+\+$")  # "3+" is a level, however rare
        if not 0 < n_rows[is_stray].sum() < COMMON_ROWS:
            return False
    if _is_measured(texts) or (n_values > FEW_CODES and n_values >= MOST_VALUES * n_filled):
        return True
    units = [re.sub(r"^-|[0\s]", "", shape) for shape in texts.shapes]
    unit_of = np.unique(units, return_inverse=True)[1][texts.shape_of]
    in_one_unit = np.bincount(unit_of[is_value], n_rows[is_value]).max()
    return bool(in_one_unit >= MOST_ROWS * n_rows.sum())


def _convert_unambiguous(texts: Texts) -> tuple[Column, np.ndarray]:
    _refuse_thousands_points(texts)
    found, marks = _convert(texts)
    if twins := _find_twins(texts, found):
        raise ColumnError(
            f"holds both {twins[0]!r} and {twins[1]!r}, which are one number. If that is "
            "meant, convert the column to numbers."
        )
    return found, marks


def _convert(texts: Texts) -> tuple[Column, np.ndarray]:
    """A row for each text, and the texts that stand for missing values."""
    if (is_odd := _is_odd(texts)).any():
        raise ColumnError(_explain(texts, is_odd))
    form, is_filled = _main_form(texts), texts.forms != Form.MISSING
    if not is_filled.any():
        found = missing_column(0)
    elif form == Form.NUMBER:
        found = Column(Kind.NUMBERS, texts.numbers(is_filled))
    else:
        try:
            found = texts.times(form)
        except ValueError as error:
            raise ColumnError(f"holds a time that does not exist: {error}. Correct it.") from None
    marks = texts.texts[~is_filled]
    return found.look_up(index_of(~is_filled)) if len(marks) else found, marks


def _relist(column: Column, found: Column, marks: np.ndarray, warn: Warn) -> Column:
    if shown := ", ".join(map(repr, sorted(set(marks) - {""})[:5])):
        warn(f"holds {shown} in place of a value. That counts as missing.")
    return column.relisted(found)


def _explain(texts: Texts, is_odd: np.ndarray) -> str:
    form = Form(texts.forms[is_odd].max())
    if form == Form.OTHER_NUMBER:
        fault = "a number with separators, a decimal comma, a unit or a sign beside it"
        fix = "Give the CSV reader its decimal and thousands marks, or leave plain numbers"
    elif form == Form.OTHER_SPAN:
        fault = "a duration, or a time of day that is not in ISO 8601"
        fix = "Convert it, as pandas.to_timedelta(...) or pandas.to_datetime(..., format=...) does"
    elif form == Form.OTHER_DATE:
        fault = "a date that is not in ISO 8601"
        fix = "Convert the column with its format, as pandas.to_datetime(..., format=...) does"
    elif form == Form.WORD:
        fault = "text among numbers or dates"
        fix = "Correct that cell, make it missing, or drop its row if it is a heading or a total"
    else:
        other = min(texts.texts[texts.forms == _main_form(texts)])
        fault, fix = f"which is of another kind than {other!r}", "Convert them to one type"
    return f"holds {min(texts.texts[is_odd & (texts.forms == form)])[:40]!r}, {fault}. {fix}."
