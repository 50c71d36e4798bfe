"""Categorical columns in which a value that the fit did not see is not the same as a blank."""

from dataclasses import fields, replace

import numpy as np

from gpuforest._tables.categories import MAX_LEVELS, Levels, with_index
from gpuforest._tables.columns import TEXTS, Column
from gpuforest._tables.schema import Encoding, Schema


class OpenLevels(Levels):
    """With one more level, the last, for every other value."""

    def __len__(self) -> int:
        return super().__len__() + 1

    def encode(self, column: Column) -> np.ndarray:
        numbers = super().encode(column)
        if not (is_unknown := np.isnan(numbers)).any():
            return numbers
        return np.where(is_unknown & ~find_blanks(column), np.float32(len(self) - 1), numbers)


def open_levels(schema: Schema) -> Schema:
    """Ordered categories stay as they are, and so do identifiers, where new values are the rule."""
    return replace(schema, encodings={j: _open(found) for j, found in schema.encodings.items()})


def find_blanks(column: Column) -> np.ndarray:
    """A mask of the rows that are missing, or hold only spaces."""
    if column.kind in TEXTS:
        column = with_index(column)
        is_blank = [isinstance(value, str) and not value.strip() for value in column.values]
    else:
        is_blank = column.values != column.values
    return np.isnan(column.spread(np.where(is_blank, np.float32(np.nan), np.float32(0))))


def _open(encoding: Encoding) -> Encoding:
    if not isinstance(encoding, Levels) or encoding.order or encoding.n_dropped:
        return encoding
    if not 0 < len(encoding) < MAX_LEVELS:
        return encoding
    return OpenLevels(**{field.name: getattr(encoding, field.name) for field in fields(Levels)})
