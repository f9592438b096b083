"""Writing tensors as safetensors."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors.numpy import save_file
from torch import Tensor

Arrays = dict[str, NDArray[Any]]


def as_arrays(tensors: Mapping[str, Tensor]) -> Arrays:
    """As arrays, tied weights can be stored with no copy: safetensors refuses tensors that share memory."""
    return {name: tensor.detach().cpu().contiguous().numpy() for name, tensor in tensors.items()}


def write_arrays(path: Path, arrays: Arrays, metadata: dict[str, str] | None = None) -> None:
    """A full disk raises the OSError that it does for any other file."""
    try:
        save_file(arrays, path, metadata)
    except SafetensorError as error:
        if code := re.search(r"os error (\d+)", str(error)):
            raise OSError(int(code[1]), os.strerror(int(code[1])), str(path)) from error
        raise
