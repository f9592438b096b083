"""Training steps as CUDA graphs: with short texts a GPU spends most of a step waiting for Python."""

import logging
import traceback
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from orchestrator.models.batch import Batch

# A whole step on a batch and its labels, update included. It returns the loss.
Step = Callable[[Batch, Tensor], Tensor]

# Libraries set themselves up in these, which they cannot do while a graph is captured.
WARM_UP_STEPS = 3
# A capture costs about as much as this many plain steps, so a shape must come up that often to get one.
LEAST_SIGHTINGS = 3


@dataclass(frozen=True)
class _Graph:
    graph: torch.cuda.CUDAGraph
    # Its inputs and its result, at the addresses that it has recorded.
    batch: Batch
    labels: Tensor
    loss: Tensor


class StepGraphs:
    """One graph for each shape of batch. They take turns, and so share their memory."""

    def __init__(self, longest: int) -> None:
        """No batch is padded beyond `longest`, since the encoder may have no further positions."""
        self._longest = longest
        self._graphs: dict[tuple[int, int], _Graph] = {}
        self._sightings = Counter[tuple[int, int]]()
        self._pool: Any = None
        # The ways of capturing that have not failed. The second is slower.
        self._ways: list[AbstractContextManager[object]] = [nullcontext(), _HostConstants()]

    @property
    def is_open(self) -> bool:
        return bool(self._ways)

    def replay(self, step: Step, batch: Batch, labels: Tensor) -> Tensor | None:
        """Takes the step and returns its loss, which the next one overwrites. None if it has no graph."""
        length = min(padded_length(batch.mask.shape[1]), self._longest)
        shape = len(labels), length
        self._sightings[shape] += 1
        if shape not in self._graphs:
            if self._sightings[shape] < LEAST_SIGHTINGS or self._sightings.total() <= WARM_UP_STEPS:
                return None
            self._add(step, shape, batch.padded(length).map(Tensor.clone), labels.clone())
        if (graph := self._graphs.get(shape)) is None:
            return None
        graph.batch.copy_(batch.padded(length))
        graph.labels.copy_(labels)
        graph.graph.replay()
        return graph.loss

    def close(self) -> None:
        """Frees their memory. No more are captured."""
        self._graphs.clear()
        self._ways.clear()

    def _add(self, step: Step, shape: tuple[int, int], batch: Batch, labels: Tensor) -> None:
        """Capturing runs nothing, so a failure leaves the weights as they were."""
        reason = ""
        while self._ways:
            graph, draws = torch.cuda.CUDAGraph(), torch.get_rng_state()
            pool = self._pool if self._graphs else torch.cuda.graph_pool_handle()
            try:
                with _capturing(graph, pool), self._ways[0]:
                    loss = step(batch, labels)
                if not torch.equal(draws, torch.get_rng_state()):
                    raise RuntimeError("it draws random numbers on the host, which a graph would repeat")
            except RuntimeError:
                reason = traceback.format_exc()
                # A graph that is dropped may take with it the cuBLAS workspace that the others write to.
                graph.reset()
                self._graphs.clear()
                torch.set_rng_state(draws)
                del self._ways[0]
            else:
                self._graphs[shape], self._pool = _Graph(graph, batch, labels, loss), pool
                return
        logging.getLogger(__name__).debug("Steps cannot be captured: %s", reason)


def padded_length(tokens: int) -> int:
    """Few lengths need few graphs: a multiple of 16, and from 128 on, four to each doubling."""
    step = max(16, 2 ** (tokens.bit_length() - 3))
    return 1 if tokens == 1 else int(-(-tokens // step) * step)


@contextmanager
def side_stream(device: torch.device) -> Iterator[None]:
    """A GPU's default stream cannot be captured."""
    if device.type != "cuda":
        yield
        return
    default, side = torch.cuda.current_stream(), _stream()
    side.wait_stream(default)
    try:
        with torch.cuda.stream(side):
            yield
    finally:
        default.wait_stream(side)


@cache
def _stream() -> torch.cuda.Stream:
    """Always the same one, since each keeps cached memory and a cuBLAS workspace of its own."""
    return torch.cuda.Stream()


@contextmanager
def _capturing(graph: torch.cuda.CUDAGraph, pool: Any) -> Iterator[None]:
    """`torch.cuda.graph` would first wait for the GPU and empty its cache."""
    with warnings.catch_warnings(action="ignore"):
        graph.capture_begin(pool, capture_error_mode="relaxed")
        try:
            # torch then refuses to wait for the GPU before CUDA does, which would spoil the stream.
            torch.cuda.set_sync_debug_mode("error")
            yield
        finally:
            torch.cuda.set_sync_debug_mode("default")
            graph.capture_end()


class _HostConstants(TorchDispatchMode):
    """DeBERTa and MPNet make constants on the host at each step. These are sent once, outside the graph."""

    def __init__(self) -> None:
        super().__init__()
        self._kept: list[Tensor] = []

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        destination = kwargs.get("device") if func is torch.ops.aten._to_copy.default else None
        if destination is None or destination.type != "cuda" or not args[0].is_cpu:
            return func(*args, **kwargs)
        torch.cuda.set_sync_debug_mode("default")
        with torch.cuda.stream(torch.cuda.default_stream()):
            self._kept.append(func(*args, **kwargs | {"non_blocking": False}))
        torch.cuda.set_sync_debug_mode("error")
        # The model may change it in place.
        return self._kept[-1].clone()
