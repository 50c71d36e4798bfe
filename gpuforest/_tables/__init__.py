"""Users' tables and targets, checked and turned into what a back end takes."""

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
