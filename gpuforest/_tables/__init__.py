"""Users' tables and targets, checked and turned into what a back end takes.

A table goes one way, and `schema` leads it:

1. `sources` opens the container, with `frames` for data frames and `dlpack` for other arrays.
2. `series` and `columns` read each column's values. `text` finds the numbers and times that
   `spelling` sees in text. `categories` and `scales` then encode the column.
3. `assembly` joins the columns into one table, which `rows` searches for totals and copies.

A single row to predict skips the columns where `one_row` can encode its cells.
`numeric` takes the same way without encoding, for distances, and `targets` reads y.
"""

from gpuforest._tables.dlpack import as_array, device_of, move_to, to_device, to_host
from gpuforest._tables.numeric import as_table
from gpuforest._tables.schema import Schema, dense_chunks, read_training_table
from gpuforest._tables.sources import name_infinite_column, remember_columns
from gpuforest._tables.targets import (
    as_labels,
    as_targets,
    check_sample_counts,
    encode_labels,
    number_labels,
)

__all__ = [
    "Schema",
    "as_array",
    "as_labels",
    "as_table",
    "as_targets",
    "check_sample_counts",
    "dense_chunks",
    "device_of",
    "encode_labels",
    "move_to",
    "name_infinite_column",
    "number_labels",
    "read_training_table",
    "remember_columns",
    "to_device",
    "to_host",
]
