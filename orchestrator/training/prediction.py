"""A network's probabilities for a fold's rows."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import torch

from orchestrator.models.network import Network
from orchestrator.targets import Indices, Matrix
from orchestrator.training.batches import inference_batches
from orchestrator.training.checkpoints import DivergedError
from orchestrator.training.devices import Hardware
from orchestrator.training.fit import Examples, Inputs
from orchestrator.training.memory import MicroBatcher, is_out_of_memory


def predict(
    network: Network,
    inputs: Inputs,
    rows: Indices,
    hardware: Hardware,
    on_progress: Callable[[float], None],
    batcher: MicroBatcher,
) -> Matrix:
    network.to(hardware.device).eval()
    probabilities = np.empty((len(rows), network.columns), dtype=np.float32)
    lengths = inputs.lengths[rows]

    def fill(indices: Indices, cuts: list[slice]) -> None:
        for cut in cuts:
            batch = inputs.batch(rows[indices[cut]]).to(hardware.device)
            probabilities[indices[cut]] = network.probabilities(batch).cpu().numpy()

    with torch.no_grad(), hardware.autocast():
        for indices in inference_batches(np.arange(len(rows)), lengths):
            batcher.run(lengths[indices], partial(fill, indices))
            on_progress(1.0)
    if any(np.isnan(probabilities[:, output.columns]).any() for output in network.outputs):
        raise DivergedError("the trained model gives NaN; lower the learning rate")
    return probabilities


def workable(hardware: Hardware, network: Network, examples: Examples) -> Hardware:
    """`hardware`, but in fp32 for an encoder that overflows in half precision, as DeBERTa v1 does."""
    try:
        predict(network, examples.inputs, examples.rows[:2], hardware, lambda _: None, MicroBatcher())
    except (RuntimeError, DivergedError) as error:
        if is_out_of_memory(error):
            raise
        return replace(hardware, precision=torch.float32)
    return hardware
