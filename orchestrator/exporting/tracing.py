"""A network traced once without its weights, and placed in the graph once for each set of them."""

import logging
import warnings
from collections.abc import Mapping

import onnx
import torch
from onnx import helper, numpy_helper
from torch import Tensor, nn

from orchestrator.exporting.graph import OPSET, Fp32, Weight
from orchestrator.models.batch import Batch

INPUTS = ("inputs", "mask", "segments")
# The operator's defaults, and a linear layer on a matrix as torch writes it.
GEMM = {"alpha": 1, "beta": 1, "transA": 0, "transB": 0}
LINEAR = GEMM | {"transB": 1}

# Each trace would list the operators of torchvision that it has no need of.
logging.getLogger("torch.onnx").setLevel(logging.ERROR)


class _OnTensors(nn.Module):
    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module

    def forward(self, inputs: Tensor, mask: Tensor, segments: Tensor | None = None) -> Tensor:
        output: Tensor = self.module(Batch(inputs, mask, segments))
        return output


def trace(module: nn.Module, width: int | None, paired: bool = False) -> onnx.GraphProto:
    """`module` takes a batch of hidden states of this width or, with no width, of token ids."""
    # With padding, since an encoder may leave out the mask of a batch that has none.
    mask = torch.arange(7) < torch.tensor([[7], [4], [2]])
    ids = torch.zeros_like(mask, dtype=torch.long)
    given = (ids, mask, *[ids.clone()] * paired) if width is None else (torch.zeros(*mask.shape, width), mask)
    wrapped, sizes = _OnTensors(module).eval(), dict.fromkeys((0, 1), torch.export.Dim.DYNAMIC)
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        program = torch.onnx.export(
            wrapped,
            given,
            opset_version=OPSET,
            # It would fold weights into constants of other names.
            optimize=False,
            input_names=list(INPUTS[: len(given)]),
            dynamic_shapes=[sizes] * len(given),
            verbose=False,
        )
    assert program
    graph = program.model.graph
    # As inputs, the weights are named but not stored.
    graph.inputs.extend(
        graph.initializers.pop(name) for name in wrapped.state_dict() if name in graph.initializers
    )
    traced: onnx.GraphProto = program.model_proto.graph
    return traced


def place(traced: onnx.GraphProto, weights: Mapping[str, Weight], precision: Fp32, *given: str) -> str:
    """Copies the traced nodes into the graph, and returns the name of their output."""
    copy = _Copy(precision, dict(zip(INPUTS, given, strict=False)))
    for each in traced.input:
        if each.name not in INPUTS:
            copy.weights[each.name] = weights[each.name.removeprefix("module.")]
    copy.weights |= {each.name: numpy_helper.to_array(each) for each in traced.initializer}
    for node in traced.node:
        copy.add(node)
    return copy.name(traced.output[0].name)


class _Copy:
    """A weight is stored only when a node uses it, in the form that suits that use."""

    def __init__(self, precision: Fp32, names: dict[str, str]) -> None:
        self.precision, self.graph, self.names = precision, precision.graph, names
        self.weights: dict[str, Weight] = {}

    def add(self, node: onnx.NodeProto) -> None:
        kind, result = node.op_type, node.output[0]
        attributes = {each.name: helper.get_attribute_value(each) for each in node.attribute}
        first, second = (self.weights.get(name) for name in [*node.input, "", ""][:2])
        if kind == "Constant" and "value" in attributes:
            self.names[result] = self.graph.constant(numpy_helper.to_array(attributes["value"]))
        elif kind == "Transpose" and first is not None:
            self.weights[result] = first.transpose(attributes.get("perm"))
        elif kind == "Gather" and first is not None and not attributes.get("axis"):
            self.names[result] = self.precision.rows(first, self.name(node.input[1]))
        elif kind == "MatMul" and second is not None:
            self.names[result] = self.precision.product(self.name(node.input[0]), second)
        elif kind == "Gemm" and second is not None and GEMM | attributes == LINEAR and len(node.input) == 3:
            product = self.precision.product(self.name(node.input[0]), second.T)
            self.names[result] = self.graph.op("Add", product, self.name(node.input[2]))
        else:
            copied = onnx.NodeProto()
            copied.CopyFrom(node)
            self._rename(copied)
            self.graph.add(copied)

    def name(self, traced: str) -> str:
        # An empty name stands for an optional input that is left out.
        if traced and traced not in self.names:
            weight = self.weights.get(traced)
            self.names[traced] = self.graph.new_name("v") if weight is None else self.precision.whole(weight)
        return traced and self.names[traced]

    def _rename(self, node: onnx.NodeProto) -> None:
        node.ClearField("name")
        node.input[:] = [self.name(each) for each in node.input]
        node.output[:] = [self.name(each) for each in node.output]
        # The branches of an If and the body of a Loop.
        for inner in (each.g for each in node.attribute if each.HasField("g")):
            for value in (*inner.input, *inner.output):
                value.name = self.name(value.name)
            for nested in inner.node:
                self._rename(nested)
