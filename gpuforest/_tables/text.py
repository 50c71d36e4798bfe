"""Columns of text that hold numbers or times. One odd cell makes a CSV reader deliver those."""

import re
from collections.abc import Callable

import numpy as np

from gpuforest._tables.columns import Column, ColumnError, Kind, index_of, missing_column
from gpuforest._tables.spelling import Form, Texts, forms_of

Warn = Callable[[str], None]  # takes text that continues "Column 'name' of X ..."

PROBE_VALUES = 64  # enough to rule out most columns of words
MIN_VALUES = 3  # fewer divide the rows in the same way, be they levels or numbers
FEW_CODES = 20  # whole numbers beside words, as in 1, 2, 3 and "X", may be this many
MOST_VALUES = 0.9
MOST_ROWS = 0.95

_NUMBERS = [Form.NUMBER, Form.TRUTH]
_TIMES = [Form.DATE, Form.INSTANT, Form.CLOCK]
_OR_LEVELS = " If the values are categories, name the column in categorical_features."


def interpret(column: Column, warn: Warn) -> Column:
    """A training column as the numbers or times that it spells, or itself if it holds levels."""
    step = len(column.values) // PROBE_VALUES + 1
    forms = forms_of(map(str, column.values[::step]))
    n_words, n_missing = forms.count(Form.WORD), forms.count(Form.MISSING)
    if n_words > 7 / 8 * len(forms) or (step == 1 and n_words + n_missing == len(forms)):
        return column
    texts = _as_texts(column)
    if _are_padded_codes(texts) or (_is_odd(texts).any() and not _mean_values(column, texts)):
        return column
    try:
        _refuse_thousands_points(texts)
        return _convert(column, texts, warn)
    except ColumnError as error:
        raise ColumnError(f"{error}{_OR_LEVELS}") from None


def parse(column: Column, warn: Warn) -> Column:
    """A column that has to hold numbers or times."""
    column = column.in_use() if column.is_category else column
    return _convert(column, _as_texts(column), warn)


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


def _mean_values(column: Column, texts: Texts) -> bool:
    """Whether a column that cannot be read looks like numbers or times, more than like levels."""
    is_filled = texts.forms != Form.MISSING
    is_value = is_filled & (texts.forms != Form.WORD)
    n_values, n_filled = is_value.sum(), is_filled.sum()
    if n_values < max(MIN_VALUES, n_filled / 2):
        return False
    if _is_measured(texts) or (n_values > FEW_CODES and n_values >= MOST_VALUES * n_filled):
        return True
    assert column.index is not None
    n_rows = np.bincount(column.index[column.index >= 0])
    units = [re.sub(r"^-|[0\s]", "", shape) for shape in texts.shapes]
    unit_of = np.unique(units, return_inverse=True)[1][texts.shape_of]
    in_one_unit = np.bincount(unit_of[is_value], n_rows[is_value]).max()
    return bool(in_one_unit >= MOST_ROWS * n_rows[is_filled].sum())


def _convert(column: Column, texts: Texts, warn: Warn) -> Column:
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
    if marks := sorted(set(texts.texts[~is_filled]) - {""}):
        warn(
            f"holds {', '.join(map(repr, marks[:5]))} in place of a value. That counts as missing."
        )
    return column.relisted(found if is_filled.all() else found.look_up(index_of(~is_filled)))


def _explain(texts: Texts, is_odd: np.ndarray) -> str:
    form = Form(texts.forms[is_odd].max())
    if form == Form.OTHER_NUMBER:
        fault = "a number with separators, a decimal comma, a unit or a sign beside it"
        fix = "Give the CSV reader its decimal and thousands marks, or leave plain numbers"
    elif form == Form.OTHER_TIME:
        fault = "a date or time that is not in ISO 8601"
        fix = "Convert the column with its format, as pandas.to_datetime(..., format=...) does"
    elif form == Form.WORD:
        fault = "text among numbers or dates"
        fix = "Correct that cell, make it missing, or drop its row if it is a heading or a total"
    else:
        other = min(texts.texts[texts.forms == _main_form(texts)])
        fault, fix = f"which is of another kind than {other!r}", "Convert them to one type"
    return f"holds {min(texts.texts[is_odd & (texts.forms == form)])[:40]!r}, {fault}. {fix}."
