"""How fast this machine's GPU trains, measured before a sweep is sized to its budget."""

import os
import subprocess
import sys
import time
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
from orchestrator.targets import Target, Targets
from orchestrator.training.devices import Hardware, dedicate_to_training
from orchestrator.training.fit import fit
from orchestrator.training.memory import MicroBatcher
from orchestrator.training.steps import Examples

# A third of a base-sized encoder, on texts of a usual length.
CONFIG = BertConfig(768, 3072, 12, 30_000, 64, 1, 1e-5, 0.1, 0.1, "gelu", None)
LAYERS, STEPS = 4, 60


def measure_gpu() -> float:
    """In a process of its own, so that the command keeps none of the card's memory."""
    # With this process's path, and not the working directory's modules.
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run(
        [sys.executable, "-P", "-m", __name__], capture_output=True, text=True, env=environment
    )
    if done.returncode:
        reason = (done.stderr.strip().splitlines() or [f"the exit status was {done.returncode}"])[-1]
        raise UserError(
            f"This machine's GPU failed a short trial of training: {reason}\n"
            "Check that the card is free and that this build of torch supports it, "
            "or give --gpus-per-worker 0 to train on the CPU."
        )
    return float(done.stdout.split()[-1])


def training_speed(hardware: Hardware, steps: int = STEPS) -> float:
    """Against the reference core. The first half of the steps is a warm-up."""
    recipe = Recipe("", pooling="mean", epochs=1)
    tower, rng = Bert(CONFIG, LAYERS), np.random.default_rng(0)
    for weight in tower.parameters():
        torch.nn.init.normal_(weight, std=0.02)
    network = Network(recipe, Targets((Target("any", "binary", ("0", "1")),)), tower, CONFIG.width)
    rows, length = steps * recipe.batch_size, CONFIG.positions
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
    return fold_work(recipe, encoder, encoder.split(recipe), 1, 1, rows // 2, 0, length) / (
        times[1] - times[0]
    )


if __name__ == "__main__":
    dedicate_to_training(1)
    try:
        print(training_speed(Hardware.detect()))
    except Exception as error:
        # CUDA's errors end with lines of advice on debugging.
        sys.exit(f"{type(error).__name__}: {error}".splitlines()[0])
