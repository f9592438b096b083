"""How fast a worker's GPU trains, measured before a sweep is sized to its budget."""

import json
import os
import socket
import subprocess
import sys
import time
from dataclasses import astuple, replace
from pathlib import Path

import numpy as np
import torch

from orchestrator.errors import UserError
from orchestrator.models.bert import Bert, BertConfig
from orchestrator.models.encoders import Encoder
from orchestrator.models.network import Network
from orchestrator.models.tokens import Tokens
from orchestrator.recipe import Recipe
from orchestrator.search.jobs import fold_work
from orchestrator.search.resources import Card
from orchestrator.targets import Target, Targets
from orchestrator.training.devices import Hardware, dedicate_to_training
from orchestrator.training.fit import fit
from orchestrator.training.memory import MicroBatcher
from orchestrator.training.steps import Examples

# A third of a base-sized encoder.
CONFIG = BertConfig(768, 3072, 12, 30_000, 256, 1, 1e-5, 0.1, 0.1, "gelu", None)
LAYERS, STEPS = 4, 60
# A step of so many keeps any card busy.
FILLING_TOKENS, FILLING_STEPS = 16_384, 16


def measure_gpu(text_tokens: int) -> Card:
    """In a process of its own, so that the command keeps none of the card's memory."""
    # With this process's path, and not the working directory's modules.
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run(
        [sys.executable, "-P", "-m", __name__, str(text_tokens)],
        capture_output=True,
        text=True,
        env=environment,
    )
    if done.returncode:
        reason = (done.stderr.strip().splitlines() or [f"the exit status was {done.returncode}"])[-1]
        raise UserError(
            f"The GPU of {socket.gethostname()} failed a short trial of training: {reason}\n"
            "Check that the card is free and that this build of torch supports it, "
            "or give --gpus-per-worker 0 to train on the CPU."
        )
    return Card(*json.loads(done.stdout.splitlines()[-1]))


def measure_card(text_tokens: int) -> Card:
    # Its own error, where the driver or the card is too old for this build of torch.
    torch.ones(1, device="cuda").item()
    hardware, length = Hardware.detect(), min(text_tokens, CONFIG.positions)
    alone = training_speed(hardware, length, Recipe.batch_size, STEPS)
    filled = training_speed(hardware, length, FILLING_TOKENS // length, FILLING_STEPS)
    torch.cuda.empty_cache()
    return Card(alone, filled, torch.cuda.mem_get_info()[0])


def training_speed(hardware: Hardware, length: int, batch_size: int, steps: int) -> float:
    """Against the reference core. The first half of the steps is a warm-up."""
    recipe = Recipe("", pooling="mean", epochs=1, batch_size=batch_size)
    tower, rng = Bert(CONFIG, LAYERS), np.random.default_rng(0)
    for weight in tower.parameters():
        torch.nn.init.normal_(weight, std=0.02)
    network = Network(recipe, Targets((Target("any", "binary", ("0", "1")),)), tower, CONFIG.width)
    rows = steps * batch_size
    tokens = Tokens(
        rng.integers(CONFIG.words, size=rows * length, dtype=np.int32), np.full(rows, length), 0, 0
    )
    examples = Examples(tokens, rng.integers(2, size=(rows, 1)).astype(np.float32), None, np.arange(rows))
    times = []

    def note_time(share: float) -> None:
        if share in (0.5, 1):
            torch.get_device_module(hardware.device).synchronize()
            times.append(time.perf_counter())

    fit(network, recipe, examples, hardware, rng, note_time, MicroBatcher(), None)
    encoder = Encoder(Path(), "", "", LAYERS, CONFIG.width, True, None)
    # As a fold's usual batches would be priced, so that two speeds compare as tokens a second do.
    usual = replace(recipe, batch_size=Recipe.batch_size)
    return fold_work(usual, encoder, encoder.split(recipe), 1, 1, rows // 2, 0, length) / (
        times[1] - times[0]
    )


if __name__ == "__main__":
    dedicate_to_training(1)
    try:
        print(json.dumps(astuple(measure_card(int(sys.argv[1])))))
    except Exception as error:
        # CUDA's errors end with lines of advice on debugging.
        sys.exit(f"{type(error).__name__}: {error}".splitlines()[0])
