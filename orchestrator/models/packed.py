"""Linear layers for prediction alone, with their weights in the order that oneDNN reads them."""

from collections.abc import Container

import torch
from torch import Tensor, nn

from orchestrator.models.bert import ONEDNN_IS_FASTER

# The order suits any number of rows.
TYPICAL_ROWS = 64


def pack(module: nn.Module, but: Container[nn.Module] = ()) -> None:
    """oneDNN would reorder each weight on every call, which is a third of a single text's time."""
    for name, each in list(module.named_modules()) if ONEDNN_IS_FASTER else ():
        # Another library's subclass may compute something else.
        is_plain = type(each) is nn.Linear or type(each).__module__.startswith(__package__)
        if isinstance(each, nn.Linear) and is_plain and each.weight.is_cpu and each not in but:
            module.set_submodule(name, Packed(each))


class Packed(nn.Module):
    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self.weight = torch.ops.mkldnn._reorder_linear_weight(linear.weight.detach(), TYPICAL_ROWS)
        self.bias = linear.bias

    def forward(self, values: Tensor) -> Tensor:
        product: Tensor = torch.ops.mkldnn._linear_pointwise(values, self.weight, self.bias, "none", [], "")
        return product
