"""Write an ONNX graph in place. The package's helpers would copy the trees at every level."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import DTypeLike
from onnx import AttributeProto, GraphProto, helper, numpy_helper

OPSETS = {"": 21, "ai.onnx.ml": 5, "com.microsoft": 1}
IR_VERSION = 10  # that of ONNX 1.16, which brought those operator sets
_DOMAINS = {
    "LabelEncoder": "ai.onnx.ml",
    "TreeEnsemble": "ai.onnx.ml",
    "MurmurHash3": "com.microsoft",
}
STEP = 2**16  # integers are listed for protobuf at a time, so that they stay in the cache


class Ints:
    """An array that becomes a list of integers in an attribute, and not a tensor."""

    def __init__(self, values: np.ndarray) -> None:
        self.values = values


class Graph:
    """Values go by their names. Any other argument of an operator is a constant."""

    def __init__(self, proto: GraphProto, names: Iterator[str], domains: set[str]) -> None:
        self.proto, self.domains, self._names = proto, domains, names

    def input(self, name: str | None, dtype: DTypeLike, shape: list[int | str]) -> str:
        name = name or next(self._names)
        self.proto.input.append(helper.make_tensor_value_info(name, tensor_type(dtype), shape))
        return name

    def output(self, name: str, dtype: DTypeLike, shape: list[int | str]) -> None:
        self.proto.output.append(helper.make_tensor_value_info(name, tensor_type(dtype), shape))

    def apply(self, operator: str, *inputs: Any, into: str | None = None, **attributes: Any) -> str:
        """Add a node that has one output, and give that output's name."""
        names = [value if isinstance(value, str) else self._constant(value) for value in inputs]
        self.domains.add(domain := _DOMAINS.get(operator, ""))
        node = self.proto.node.add(op_type=operator, domain=domain, input=names)
        node.output.append(into or next(self._names))
        for name, value in attributes.items():
            if isinstance(value, Ints):
                listed = node.attribute.add(name=name, type=AttributeProto.INTS).ints
                for start in range(0, len(value.values), STEP):
                    listed.extend(value.values[start : start + STEP].tolist())
            else:
                value = numpy_helper.from_array(value) if isinstance(value, np.ndarray) else value
                node.attribute.append(helper.make_attribute(name, value))
        return str(node.output[0])

    def cast(self, value: str | np.ndarray, dtype: DTypeLike) -> str:
        return self.apply("Cast", value, to=tensor_type(dtype))

    def scan(self, value: str) -> tuple["Graph", str]:
        """An empty body to run on each row of `value`, and the name of its stacked outputs."""
        stacked = self.apply("Scan", value, num_scan_inputs=1)
        body = self.proto.node[-1].attribute.add(name="body", type=AttributeProto.GRAPH).g
        body.name = next(self._names)
        return Graph(body, self._names, self.domains), stacked

    def _constant(self, value: Any) -> str:
        name = next(self._names)
        self.proto.initializer.append(numpy_helper.from_array(np.asarray(value), name))
        return name


def tensor_type(dtype: DTypeLike) -> int:
    return int(helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


def as_strings(texts: list[str], owner: str) -> np.ndarray:
    try:
        "".join(texts).encode()
    except UnicodeEncodeError:
        raise ValueError(
            f"ONNX holds only UTF-8, and {owner} has other text. Decode it, and fit again."
        ) from None
    return np.array(texts, object)
