"""Users' tables and targets, checked and turned into what a back end takes."""

from gpuforest._tables.dlpack import as_array, device_of, to_device, to_host
from gpuforest._tables.numeric import as_table
from gpuforest._tables.schema import Schema, dense_chunks, read_training_table
from gpuforest._tables.sources import column_names, name_infinite_column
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
    "read_training_table",
    "to_device",
    "to_host",
]
