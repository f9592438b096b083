"""How weights are stored in the graph and multiplied: in fp32, or quantized to int8."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto

from orchestrator.exporting.graph import Graph, integers

Weight = NDArray[Any]

# A narrower matrix, such as a head's last layer, saves little and decides much.
LEAST_QUANTIZED_SIDE = 32
EIGHT_BITS = 127
# Without VNNI, an x86 CPU adds two products of bytes in 16 bits, which eight-bit weights would overflow.
SEVEN_BITS = 63
LEAST_SCALE = np.float32(1e-12)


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
        steps, scales = quantized(weight / moved[:, None], SEVEN_BITS, axis=0)
        sums = op("Cast", op("MatMulInteger", rounded, steps, zero), to=TensorProto.FLOAT)
        return op("Mul", op("Mul", sums, scales[0]), scale)

    def rows(self, table: Weight, ids: str) -> str:
        if not _worth_quantizing(table):
            return super().rows(table, ids)
        op = self.graph.op
        steps, scales = quantized(table, EIGHT_BITS, axis=1)
        return op(
            "Mul", op("Cast", op("Gather", steps, ids), to=TensorProto.FLOAT), op("Gather", scales, ids)
        )

    def whole(self, weight: Weight) -> str:
        if not _worth_quantizing(weight):
            return super().whole(weight)
        steps, scales = quantized(weight, EIGHT_BITS, axis=1)
        return self.graph.op("Mul", self.graph.op("Cast", steps, to=TensorProto.FLOAT), scales)


PRECISIONS = {"fp32": Fp32, "int8": Int8}


def quantized(weight: Weight, largest: int, axis: int) -> tuple[NDArray[np.int8], NDArray[np.float32]]:
    """Whole numbers within ±`largest`, and the scales that they are multiplied by."""
    scales = np.maximum(np.abs(weight).max(axis=axis, keepdims=True) / np.float32(largest), LEAST_SCALE)
    return np.rint(weight / scales).astype(np.int8), scales


def _worth_quantizing(weight: Weight) -> bool:
    return weight.dtype == np.float32 and weight.ndim == 2 and min(weight.shape) >= LEAST_QUANTIZED_SIDE
