"""Faster arithmetic must still give the losses that transformers' own layers gave."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from orchestrator.models.encoders import Encoder
from orchestrator.models.network import pretrained_network
from orchestrator.models.tokenization import Window
from orchestrator.models.tokens import tokenize
from orchestrator.recipe import Recipe
from orchestrator.storage.files import read_json, write_json
from orchestrator.targets import Target, Targets
from orchestrator.training.checkpoints import Checkpoint
from orchestrator.training.devices import Hardware
from orchestrator.training.fit import fit
from orchestrator.training.memory import MicroBatcher
from orchestrator.training.steps import Examples

FIXTURES = Path(__file__).parents[1] / "fixtures"
ROWS = 90


def losses(folder, pooling, precision):
    [stored] = FIXTURES.glob("release-1/workspace/cache/encoders/*")
    encoder = Encoder.read(shutil.copytree(stored, folder / "encoder"))
    config = encoder.folder / "config.json"
    write_json(config, read_json(config) | {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0})
    table = pd.read_csv(FIXTURES / "release-1" / "train.csv")[:ROWS]
    # Of several lengths, so that batches are padded.
    texts = [" ".join(text.split()[row % 4 :]) for row, text in enumerate(table["text"])]
    labels = (table[["label"]] == "south").to_numpy(np.float32)
    examples = Examples(tokenize(encoder.load_tokenizer(), texts, Window(32)), labels, None, np.arange(ROWS))
    recipe = Recipe("", pooling=pooling, dropout=0, epochs=4, learning_rate=0.005)
    torch.manual_seed(0)
    network = pretrained_network(recipe, Targets((Target("a", "binary", ("north", "south")),)), encoder)
    hardware, checkpoint = Hardware(torch.device("cpu"), precision), Checkpoint(folder / "checkpoint", "")
    rng = np.random.default_rng(0)
    return [
        loss
        for _, loss in fit(
            network, recipe, examples, hardware, rng, lambda _: None, MicroBatcher(), checkpoint
        )
    ]


@pytest.mark.parametrize("pooling", ["first", "mean"])
@pytest.mark.parametrize(("precision", "tolerance"), [(torch.float32, 1e-3), (torch.bfloat16, 0.03)])
def test_every_steps_loss_is_as_stored(tmp_path, pooling, precision, tolerance):
    stored = read_json(FIXTURES / "loss-curves.json")[pooling]
    np.testing.assert_allclose(losses(tmp_path, pooling, precision), stored, atol=tolerance, rtol=0)
