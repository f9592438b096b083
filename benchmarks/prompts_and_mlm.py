"""What a prompt, or masked-language training on the task's texts, gains one tuned layer of RoBERTa-base.

python -m benchmarks.prompts_and_mlm --data DIR --workspace DIR
"""

import argparse
import multiprocessing
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoModelForMaskedLM

from benchmarks.portfolio import ROBERTA
from benchmarks.sampled_sweeps import TRUNK_SHARE, VALIDATED_FOLDS, SampledSweep
from orchestrator.corpus.cleaning import clean
from orchestrator.models.batch import Batch, padding_mask
from orchestrator.models.network import Network, pretrained_network
from orchestrator.models.tokens import Tokens
from orchestrator.recipe import Recipe
from orchestrator.targets import Indices
from orchestrator.training.batches import inference_batches, training_batches
from orchestrator.training.devices import Hardware, dedicate_to_training
from orchestrator.training.fit import fit, predict
from orchestrator.training.memory import MicroBatcher
from orchestrator.training.steps import Examples, Inputs
from orchestrator.training.trunk import Trunk
from orchestrator.training.trunk_files import TrunkStates
from orchestrator.training.trunk_outputs import TrunkOutput

# With a word for each class, in the task's order.
PROMPTS = {
    "pcl_sub1": (" Is this condescending? <mask>.", (" No", " Yes")),
    "davidson": (" This tweet is <mask>.", (" racist", " fine", " offensive")),
}
RECIPE = Recipe(
    ROBERTA,
    1,
    TRUNK_SHARE,
    truncation="head_and_tail",
    soft_labels=True,
    sampler="weighted",
    balance=0.5,
    rows_per_epoch=2000,
    batch_size=64,
    learning_rate=5e-4,
    head_learning_rate=1e-3,
)
DEPTH, LAST_DEPTH, SEEDS = 8, 11, 2
MASKED_SHARE, MASKED_TOKENS = 0.15, 64


class MaskFirst:
    """A layer is blind to its tokens' order, so the mask can take the place that `first` pools."""

    def __init__(self, states: list[Tensor], masks: list[int]) -> None:
        self._states = [each.roll(-mask, 0) for each, mask in zip(states, masks, strict=True)]
        self.lengths = np.array([len(each) for each in states])

    def batch(self, rows: Indices) -> Batch:
        states = pad_sequence([self._states[row] for row in rows], batch_first=True)
        return Batch(states.float(), padding_mask(self.lengths[rows]))


class Verbalizer(nn.Module):
    """The language model's own head, over a word for each class."""

    def __init__(self, head: Any, words: list[int], width: int) -> None:
        super().__init__()
        self.dense, self.norm = (
            nn.Linear(head.dense.in_features, head.dense.out_features),
            nn.LayerNorm(head.dense.out_features),
        )
        self.dense.load_state_dict(head.dense.state_dict())
        self.norm.load_state_dict(head.layer_norm.state_dict())
        vectors = head.decoder.weight[words].detach()
        self.words = nn.Parameter(vectors[1:] - vectors[:1] if width == 1 else vectors.clone())
        self.bias = nn.Parameter(torch.zeros(width))

    def forward(self, pooled: list[Tensor]) -> list[Tensor]:
        return [self.norm(nn.functional.gelu(self.dense(pooled[0]))) @ self.words.T + self.bias]


def prompted(table: SampledSweep, prompt: str, tokenizer: Any) -> dict[int, MaskFirst]:
    """By depth."""
    texts = tokenizer(clean(table.sweep.train.texts, table.sweep.cleaning), truncation=True, max_length=240)
    ending = tokenizer(prompt)["input_ids"][1:]
    ids = [row[:-1] + ending for row in texts["input_ids"]]
    tokens = Tokens(
        np.concatenate(ids).astype(np.int32), np.array([len(row) for row in ids]), tokenizer.pad_token_id, 0
    )
    outputs = [TrunkOutput(depth, pooled=False) for depth in (DEPTH, LAST_DEPTH)]
    trunk, states = Trunk(table.encoder, outputs, tokens, Hardware.detect()), {}
    for rows in inference_batches(np.arange(len(ids)), tokens.lengths):
        for depth, batch in trunk.states(rows).items():
            for row, own in zip(rows, batch.inputs.half(), strict=True):
                states[depth, row] = own[: len(ids[row])]
    masks = [len(row) - len(ending) + ending.index(tokenizer.mask_token_id) for row in ids]
    return {d: MaskFirst([states[d, row] for row in range(len(ids))], masks) for d in (DEPTH, LAST_DEPTH)}


def adapt_layer(model: Any, tokens: Tokens, mask_id: int) -> None:
    """One pass over the texts, which trains the layer above the trunk and nothing else."""
    layer, rng = model.roberta.encoder.layer[DEPTH], np.random.default_rng(0)
    model.requires_grad_(False)
    optimizer = torch.optim.AdamW(layer.requires_grad_(True).parameters(), lr=1e-4)
    for rows in training_batches(rng.permutation(len(tokens.lengths)), tokens.lengths, 16, rng):
        batch = tokens.batch(rows).map(lambda each: each[:, :MASKED_TOKENS])
        masked = torch.from_numpy(rng.random(batch.mask.shape) < MASKED_SHARE) & batch.mask
        masked[:, 0] = False
        states = model.roberta(batch.inputs.masked_fill(masked, mask_id), batch.mask).last_hidden_state
        nn.functional.cross_entropy(model.lm_head(states[masked]), batch.inputs[masked]).backward()
        optimizer.step()
        optimizer.zero_grad()


def score(
    table: SampledSweep, recipe: Recipe, inputs: Inputs, change: Callable[[Network], object] = lambda _: None
) -> float:
    sweep, hardware, scores = table.sweep, Hardware.detect(), []
    for seed in range(SEEDS):
        probabilities = np.empty_like(sweep.train.labels)
        for fold in range(VALIDATED_FOLDS):
            torch.manual_seed(seed)
            change(network := pretrained_network(recipe, sweep.targets, table.encoder))
            examples = Examples(
                inputs, sweep.train.labels, sweep.train.soft_labels, sweep.training_rows(fold)
            )
            fit(
                network,
                recipe,
                examples,
                hardware,
                np.random.default_rng(seed),
                lambda _: None,
                MicroBatcher(),
                None,
            )
            rows = sweep.validation_rows(fold)
            probabilities[rows] = predict(network, inputs, rows, hardware, lambda _: None, MicroBatcher())
        scores.append(table.average_precision(probabilities[sweep.validated]))
    return float(np.mean(scores))


def measure(name: str, data: Path, workspace: Path) -> dict[str, float]:
    dedicate_to_training(1)
    table, (prompt, words) = SampledSweep(name, ROBERTA, data, workspace), PROMPTS[name]
    tokenizer, model = table.encoder.load_tokenizer(), AutoModelForMaskedLM.from_pretrained(ROBERTA).eval()
    table.out_of_fold(replace(RECIPE, epochs=1))
    job: Any = table.job_builder.jobs(0, RECIPE).folds[0]
    tokens, [target] = table.job_builder.tokens(RECIPE)[1], table.sweep.targets.scored
    plain, masks = TrunkStates(job.trunk, tokens, DEPTH), prompted(table, prompt, tokenizer)
    ids = [tokenizer(word)["input_ids"][1] for word in words]

    def verbalize(network: Network) -> None:
        network.head = Verbalizer(model.lm_head, ids, target.width)

    def start_adapted(network: Any) -> None:
        network.towers[0].layers[0].load_state_dict(model.roberta.encoder.layer[DEPTH].state_dict())

    last = replace(RECIPE, trunk_share=None, learning_rate=2e-4, head_learning_rate=2e-4)
    scores = {
        "plain": score(table, RECIPE, plain),
        "the prompt's mask": score(table, RECIPE, masks[DEPTH]),
        "the same in the last layer, with label words": score(table, last, masks[LAST_DEPTH], verbalize),
    }
    adapt_layer(model, tokens, tokenizer.mask_token_id)
    return scores | {"masked-language training first": score(table, RECIPE, plain, start_adapted)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--workspace", type=Path, required=True)
    arguments = parser.parse_args()
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        scores = pool.map(partial(measure, data=arguments.data, workspace=arguments.workspace), PROMPTS)
        print(pd.DataFrame(dict(zip(PROMPTS, scores, strict=True))).round(3).to_string())


if __name__ == "__main__":
    main()
