"""The dtypes and shapes that both back ends predict with."""

import numpy as np

from gpuforest._backends.protocol import Output
from gpuforest._trees.nodes import Trees


def comparison_dtype(dtype: np.dtype) -> np.dtype:
    """The first of float32, float64 and the 64-bit integers that holds each value of `dtype`."""
    if dtype.kind in "iu" and dtype.itemsize == 8:
        return dtype.newbyteorder("=")
    return np.promote_types(dtype, np.float32)


def result_layout(trees: Trees, output: Output) -> tuple[tuple[int, ...], np.dtype]:
    """The shape of one row's result, and its dtype."""
    if output == "values":
        return (trees.n_classes,) if trees.n_classes else (), np.dtype(np.float64)
    return (len(trees),) if output == "leaves" else (), np.dtype(np.int32)
