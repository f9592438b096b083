"""Building an ONNX graph whose weights go to disk as they come, so that its size has no limit."""

import hashlib
from collections.abc import Sequence
from itertools import count
from pathlib import Path
from typing import IO, Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

OPSET = 18
# Shape inference reads constants such as axes and shapes, but only from the graph's own file.
LARGEST_INLINE_BYTES = 1024
# So that a runtime can map a weight into memory in place.
ALIGNMENT = 64

# The name of a value in the graph, or a constant.
Operand = str | NDArray[Any] | np.generic


class Graph:
    def __init__(self, weights: IO[bytes]) -> None:
        self._weights = weights
        self._model = helper.make_model_gen_version(
            onnx.GraphProto(name="ensemble"),
            opset_imports=[helper.make_opsetid("", OPSET)],
            producer_name="orchestrator",
        )
        self._constants: dict[tuple[str, tuple[int, ...], bytes], str] = {}
        self._numbers = count()

    def input(self, name: str, kind: int, shape: Sequence[str | int]) -> str:
        self._model.graph.input.append(helper.make_tensor_value_info(name, kind, shape))
        return name

    def output(self, name: str, value: str, shape: Sequence[str | int]) -> None:
        self.add(helper.make_node("Identity", [value], [name]))
        self._model.graph.output.append(helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape))

    def op(self, kind: str, *operands: Operand, **attributes: Any) -> str:
        """Adds a node with one output, and returns that output's name."""
        inputs = [each if isinstance(each, str) else self.constant(each) for each in operands]
        name = self.new_name(kind)
        self.add(helper.make_node(kind, inputs, [name], **attributes))
        return name

    def add(self, node: onnx.NodeProto) -> None:
        self._model.graph.node.append(node)

    def new_name(self, stem: str) -> str:
        return f"{stem}_{next(self._numbers)}"

    def constant(self, value: NDArray[Any] | np.generic) -> str:
        """Equal constants are stored once, such as one encoder's weights under two token limits."""
        array = np.asarray(value, order="C")
        key = (array.dtype.str, array.shape, hashlib.sha256(array.data).digest())
        if key not in self._constants:
            self._constants[key] = self.new_name("constant")
            self._model.graph.initializer.append(self._stored(array, self._constants[key]))
        return self._constants[key]

    def save(self, path: Path) -> None:
        path.write_bytes(self._model.SerializeToString())

    def _stored(self, array: NDArray[Any], name: str) -> onnx.TensorProto:
        if array.nbytes <= LARGEST_INLINE_BYTES:
            return numpy_helper.from_array(array, name)
        self._weights.write(bytes(-self._weights.tell() % ALIGNMENT))
        tensor = onnx.TensorProto(
            name=name,
            dims=array.shape,
            data_type=helper.np_dtype_to_tensor_dtype(array.dtype),
            data_location=onnx.TensorProto.EXTERNAL,
        )
        place = {"location": Path(self._weights.name).name, "offset": self._weights.tell()}
        for key, entry in {**place, "length": array.nbytes}.items():
            tensor.external_data.add(key=key, value=str(entry))
        self._weights.write(array.data)
        return tensor


def integers(*numbers: int) -> NDArray[np.int64]:
    return np.array(numbers, dtype=np.int64)
