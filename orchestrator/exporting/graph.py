"""Building an ONNX graph in fp32 or int8. Weights go to disk as they come, so its size has no limit."""

import hashlib
from collections.abc import Sequence
from itertools import count
from pathlib import Path
from typing import IO, Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

OPSET = 18
# Shape inference reads constants such as axes and shapes, but only from the graph's own file.
LARGEST_INLINE_BYTES = 1024
# So that a runtime can map a weight into memory in place.
ALIGNMENT = 64

# The name of a value in the graph, or a constant.
Operand = str | NDArray[Any] | np.generic

Weight = NDArray[Any]

# A narrower matrix, such as a head's last layer, saves little and decides much.
LEAST_QUANTIZED_SIDE = 32
EIGHT_BITS = 127
# Without VNNI, an x86 CPU adds two products of bytes in 16 bits, which eight-bit weights would overflow.
SEVEN_BITS = 63
LEAST_SCALE = np.float32(1e-12)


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

    def output(
        self, name: str, value: str, shape: Sequence[str | int], kind: int = TensorProto.FLOAT
    ) -> None:
        self.add(helper.make_node("Identity", [value], [name]))
        self._model.graph.output.append(helper.make_tensor_value_info(name, kind, shape))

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
        location = {"location": Path(self._weights.name).name, "offset": self._weights.tell()}
        for key, entry in {**location, "length": array.nbytes}.items():
            tensor.external_data.add(key=key, value=str(entry))
        self._weights.write(array.data)
        return tensor


def integers(*numbers: int) -> NDArray[np.int64]:
    return np.array(numbers, dtype=np.int64)


class Fp32:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph

    def product(self, values: str, weight: Weight) -> str:
        """`values @ weight`"""
        return self.graph.op("MatMul", values, weight)

    def rows(self, table: Weight, ids: str) -> str:
        """`table[ids]`"""
        return self.graph.op("Gather", table, ids)

    def whole(self, weight: Weight) -> str:
        return self.graph.constant(weight)


class Int8(Fp32):
    """Dynamic quantization, with a scale for each column of a weight and for each token's activations.

    onnxruntime's own has one scale for a whole batch, so a text's label would depend on its neighbours.
    """

    def product(self, values: str, weight: Weight) -> str:
        if not _worth_quantizing(weight):
            return super().product(values, weight)
        op, zero = self.graph.op, np.uint8(EIGHT_BITS + 1)
        # An encoder has a few huge activations, which meet small weights and leave the rest few steps.
        # Moving the root of each row's norm over to its activation evens them out, with no sample of texts.
        moved = np.sqrt(np.maximum(np.linalg.norm(weight, axis=1), LEAST_SCALE))
        evened = op("Mul", values, moved)
        largest = op("ReduceMax", op("Abs", evened), integers(-1))
        scale = op("Max", op("Div", largest, np.float32(EIGHT_BITS)), LEAST_SCALE)
        rounded = op("QuantizeLinear", op("Div", evened, scale), np.float32(1), zero)
        steps, scales = _quantized(weight / moved[:, None], SEVEN_BITS, axis=0)
        # In this form onnxruntime fuses the three nodes into one product of integers.
        left = op("DequantizeLinear", rounded, np.float32(1), zero)
        right = op("DequantizeLinear", steps, scales[0], np.zeros(weight.shape[1], np.int8), axis=1)
        return op("Mul", op("MatMul", left, right), scale)

    def rows(self, table: Weight, ids: str) -> str:
        if not _worth_quantizing(table):
            return super().rows(table, ids)
        op = self.graph.op
        steps, scales = _quantized(table, EIGHT_BITS, axis=1)
        return op(
            "Mul", op("Cast", op("Gather", steps, ids), to=TensorProto.FLOAT), op("Gather", scales, ids)
        )

    def whole(self, weight: Weight) -> str:
        if not _worth_quantizing(weight):
            return super().whole(weight)
        steps, scales = _quantized(weight, EIGHT_BITS, axis=1)
        return self.graph.op("Mul", self.graph.op("Cast", steps, to=TensorProto.FLOAT), scales)


PRECISIONS = {"fp32": Fp32, "int8": Int8}


def _quantized(weight: Weight, largest: int, axis: int) -> tuple[NDArray[np.int8], NDArray[np.float32]]:
    """Whole numbers within ±`largest`, and the scales that they are multiplied by."""
    scales = np.maximum(np.abs(weight).max(axis=axis, keepdims=True) / np.float32(largest), LEAST_SCALE)
    return np.rint(weight / scales).astype(np.int8), scales


def _worth_quantizing(weight: Weight) -> bool:
    return weight.dtype == np.float32 and weight.ndim == 2 and min(weight.shape) >= LEAST_QUANTIZED_SIDE
