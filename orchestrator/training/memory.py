"""Running a batch as micro-batches when memory runs out."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import pairwise
from typing import TypeVar

import torch

from orchestrator.targets import Indices

Result = TypeVar("Result")

# Only CUDA's caching allocator has an exception of its own. The others raise RuntimeError.
SIGNS = (
    "DefaultCPUAllocator",
    "std::bad_alloc",
    "CUDA error: out of memory",
    "CUBLAS_STATUS_ALLOC_FAILED",
    "CUDNN_STATUS_ALLOC_FAILED",
)
REMEDY = "tune fewer layers, or use a smaller encoder or fewer workers"


class TooLargeError(Exception):
    """Memory ran out, and smaller micro-batches cannot help."""


def is_out_of_memory(error: BaseException) -> bool:
    if isinstance(error, MemoryError | torch.OutOfMemoryError):
        return True
    return isinstance(error, RuntimeError) and any(sign in str(error) for sign in SIGNS)


@contextmanager
def explaining_memory() -> Iterator[None]:
    """For what no batch size changes: weights, the optimizer's moments and the rows."""
    try:
        yield
    except Exception as error:
        if is_out_of_memory(error):
            raise TooLargeError(f"out of memory for the model and its rows; {REMEDY}") from error
        raise


class MicroBatcher:
    """Cuts batches, and remembers what was too much.

    The limit is in padded tokens, so a batch of short rows stays whole after one of long rows did not fit.
    """

    def __init__(self, least: int = 1) -> None:
        self._least = least
        self._most_tokens: int | None = None

    def run(self, lengths: Indices, work: Callable[[list[slice]], Result]) -> Result:
        """`work` gets the micro-batches of rows with these `lengths`, and starts afresh on smaller ones."""
        longest = int(lengths.max())
        while True:
            micro_batches = self._cut(len(lengths), longest)
            try:
                return work(micro_batches)
            except Exception as error:
                if not is_out_of_memory(error):
                    raise
            # Past the handler, since the traceback holds on to the failed attempt's tensors.
            rows = -(-len(lengths) // len(micro_batches))
            if rows == 1:
                raise TooLargeError(
                    f"out of memory even for one row at a time, of {longest} tokens; "
                    f"lower max_tokens, {REMEDY}"
                )
            self._most_tokens = -(-rows // 2) * longest

    def _cut(self, rows: int, longest: int) -> list[slice]:
        most_rows = rows if self._most_tokens is None else max(1, self._most_tokens // longest)
        count = min(rows, max(self._least, -(-rows // most_rows)))
        return [slice(*ends) for ends in pairwise(rows * index // count for index in range(count + 1))]
