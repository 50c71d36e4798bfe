"""Users' tables and targets, checked and turned into what a back end takes."""

from gpuforest._tables.dlpack import as_array, device_of, to_device, to_host
from gpuforest._tables.features import as_table, column_names, name_infinite_column, read_table
from gpuforest._tables.schema import Schema, dense_chunks, read_training_table
from gpuforest._tables.targets import as_targets, encode_labels

__all__ = [
    "Schema",
    "as_array",
    "as_table",
    "as_targets",
    "column_names",
    "dense_chunks",
    "device_of",
    "encode_labels",
    "name_infinite_column",
    "read_table",
    "read_training_table",
    "to_device",
    "to_host",
]
