"""Real tokens a second in full fine-tuning, beside `transformers.Trainer`, on a CPU or a GPU.

python -m benchmarks.training minilm|roberta [--data DIR] [--rows N] [--repeats 3]

Run it in a checkout. It needs torch and transformers, and the Trainer itself needs accelerate: without that,
the peer is the stock model in a plain loop with the Trainer's defaults. Without --data nothing is downloaded:
the weights are random, and so are the rows, with lengths like PCL's.

Each contender runs in a process of its own, in turn, and is timed over one pass after a warm-up.
"""

import argparse
import importlib.util
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import torch

from benchmarks.pcl_rows import read_split
from benchmarks.random_encoders import MAX_TOKENS, random_encoder, random_rows
from orchestrator.models.encoders import Encoder
from orchestrator.models.fetching import fetch_encoder
from orchestrator.models.network import pretrained_network
from orchestrator.models.tokenization import Window
from orchestrator.models.tokens import Tokens, tokenize
from orchestrator.recipe import Recipe
from orchestrator.targets import Target, Targets
from orchestrator.training.checkpoints import Checkpoint
from orchestrator.training.devices import Hardware, dedicate_to_training
from orchestrator.training.fit import fit
from orchestrator.training.memory import MicroBatcher
from orchestrator.training.steps import Examples

MODELS = {"minilm": "sentence-transformers/all-MiniLM-L6-v2", "roberta": "FacebookAI/roberta-base"}
BATCH, WARM_ROWS, LEARNING_RATE = 16, 48, 5e-5
ROWS = {"cpu": 800, "cuda": 8000}
# Given a number of rows, it makes ready the pass that is timed.
Train = Callable[[int], Callable[[], object]]


def ours(encoder: Encoder, tokens: Tokens, labels: np.ndarray, hardware: Hardware) -> Train:
    recipe = Recipe(encoder.name, epochs=1, batch_size=BATCH, learning_rate=LEARNING_RATE)
    network = pretrained_network(recipe, Targets((Target("pcl", "binary", ("0", "1")),)), encoder)

    def train(rows: int) -> None:
        examples = Examples(tokens, labels[:, None].astype(np.float32), None, np.arange(rows))
        checkpoint = Checkpoint(encoder.folder.with_name("checkpoint"), "")
        # A fold has several epochs to spread a save over, and the peer saves nothing either.
        checkpoint.is_due = lambda size: False
        fit(
            network,
            recipe,
            examples,
            hardware,
            np.random.default_rng(0),
            lambda _: None,
            MicroBatcher(),
            checkpoint,
        )

    return lambda rows: partial(train, rows)


def stock(encoder: Encoder, tokens: Tokens, labels: np.ndarray, hardware: Hardware, sampling: str) -> Train:
    import transformers

    model = transformers.AutoModelForSequenceClassification.from_pretrained(encoder.folder)
    collate = transformers.DataCollatorWithPadding(transformers.AutoTokenizer.from_pretrained(encoder.folder))
    rows = [
        {"input_ids": ids.tolist(), "labels": int(label)}
        for ids, label in zip(np.split(tokens.ids, tokens.starts[1:]), labels, strict=True)
    ]
    if not importlib.util.find_spec("accelerate"):
        return lambda count: partial(plain_loop, model, rows[:count], collate, hardware, sampling)
    settings = transformers.TrainingArguments(
        encoder.folder.with_name("trainer"),
        num_train_epochs=1,
        per_device_train_batch_size=BATCH,
        train_sampling_strategy=sampling,
        use_cpu=hardware.device.type == "cpu",
        bf16=hardware.precision == torch.bfloat16,
        fp16=hardware.precision == torch.float16,
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )
    return lambda count: transformers.Trainer(model, settings, collate, rows[:count]).train


def plain_loop(model: Any, rows: list[Any], collate: Any, hardware: Hardware, sampling: str) -> None:
    from transformers.trainer_pt_utils import LengthGroupedSampler

    lengths = [len(row["input_ids"]) for row in rows]
    grouped = sampling == "group_by_length"
    order = LengthGroupedSampler(BATCH, lengths=lengths) if grouped else torch.utils.data.RandomSampler(rows)
    optimizer = torch.optim.AdamW(model.to(hardware.device).train().parameters(), LEARNING_RATE, fused=True)
    scaler = torch.amp.GradScaler(hardware.device.type, enabled=hardware.precision == torch.float16)
    for batch in torch.utils.data.DataLoader(rows, BATCH, sampler=order, collate_fn=collate):
        with hardware.autocast():
            loss = model(**batch.to(hardware.device)).loss
        scaler.scale(loss).backward()
        scaler.unscale_(optimizer)
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        scaler.step(optimizer)
        scaler.update()
        model.zero_grad()


CONTENDERS = {
    "ours": ours,
    "trainer": partial(stock, sampling="random"),
    "trainer_grouped": partial(stock, sampling="group_by_length"),
}


def seconds_of(work: Callable[[], object], device: torch.device) -> float:
    wait = torch.cuda.synchronize if device.type == "cuda" else lambda: None
    wait()
    started = time.perf_counter()
    work()
    wait()
    return time.perf_counter() - started


def compete(folder: Path, contender: str, precision: str, threads: int) -> None:
    torch.set_num_threads(threads)
    # As in a worker, so that the peer does not pay for a kernel for each shape either.
    torch.backends.cuda.enable_cudnn_sdp(False)
    if contender == "ours":
        dedicate_to_training(threads)
    hardware = Hardware(Hardware.detect().device, getattr(torch, precision))
    tokens, labels = Tokens.load(folder / "tokens.npz"), np.load(folder / "labels.npy")
    train = CONTENDERS[contender](Encoder.read(folder / "encoder"), tokens, labels, hardware)
    train(len(labels) if hardware.device.type == "cuda" else WARM_ROWS)()
    print(len(tokens.ids) / seconds_of(train(len(labels)), hardware.device))


def prepare(folder: Path, model: str, data: Path | None, rows: int) -> tuple[Encoder, Tokens]:
    rng = np.random.default_rng(0)
    if data:
        encoder, split = fetch_encoder(MODELS[model], folder / "encoder"), read_split(data, "train")
        chosen = rng.permutation(len(split.texts))[:rows]
        tokens = tokenize(encoder.load_tokenizer(), [split.texts[row] for row in chosen], Window(MAX_TOKENS))
        labels = np.array(split.labels)[chosen]
    else:
        encoder, (tokens, labels) = random_encoder(model, folder), random_rows(rows)
    tokens.save(folder / "tokens.npz")
    np.save(folder / "labels.npy", labels)
    return encoder, tokens


def useful_flops(encoder: Encoder, tokens: Tokens, whole_layers: int) -> float:
    """Of the matrix products, forward and backward, for real tokens alone."""
    width = encoder.width
    layer = encoder.layer_weights * len(tokens.ids) + 2 * width * float((tokens.lengths**2).sum())
    at_first_token = encoder.layer_weights * len(tokens.lengths)
    return 6 * (whole_layers * layer + (encoder.layers - whole_layers) * at_first_token)


@cache
def product_rate(hardware: Hardware) -> float:
    """The best of a few large square products, in FLOP/s."""
    side = 8192 if hardware.device.type == "cuda" else 2048
    matrix = torch.randn(side, side, device=hardware.device).to(hardware.precision)
    return 2 * side**3 / min(seconds_of(lambda: matrix @ matrix, hardware.device) for _ in range(8))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("model", choices=MODELS)
    parser.add_argument("--data", type=Path)
    for flag, default in {"--rows": None, "--repeats": 3, "--threads": 1}.items():
        parser.add_argument(flag, type=int, default=default)
    parser.add_argument("--compete", nargs=3, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.compete:
        folder, contender, precision = arguments.compete
        compete(Path(folder), contender, precision, arguments.threads)
        return

    # The Trainer would spread a larger batch over every card that it sees.
    os.environ["CUDA_VISIBLE_DEVICES"] = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
    torch.set_num_threads(arguments.threads)
    hardware = Hardware.detect()
    rows = arguments.rows or ROWS[hardware.device.type]
    native = str(hardware.precision).removeprefix("torch.")
    with tempfile.TemporaryDirectory() as folder:
        encoder, tokens = prepare(Path(folder), arguments.model, arguments.data, rows)

        def rate(contender: str, precision: str) -> float:
            line = [sys.executable, "-m", "benchmarks.training", *sys.argv[1:], "--compete", folder]
            measured = float(subprocess.check_output([*line, contender, precision]).split()[-1])
            print(f"{contender}, {precision}: {measured:,.0f} tokens a second", file=sys.stderr)
            return measured

        by_precision = {precision: rate("trainer", precision) for precision in sorted({native, "float32"})}
        best = max(by_precision, key=by_precision.__getitem__)
        runs = {"trainer": [by_precision[best]], "trainer_grouped": [], "ours": []}
        for repeat in range(arguments.repeats):
            for name, rates in runs.items():
                rates += [rate(name, native if name == "ours" else best)] if len(rates) == repeat else []
    rates, peak = {name: median(each) for name, each in runs.items()}, product_rate(hardware)
    per_flop = rates["ours"] / len(tokens.ids) / peak
    report = {
        "hardware": str(hardware),
        "peer": f"{'Trainer' if importlib.util.find_spec('accelerate') else 'plain loop'}, {best}",
        "tokens_per_second": {name: [round(rate) for rate in each] for name, each in runs.items()},
        "times_trainer": round(rates["ours"] / rates["trainer"], 2),
        "times_trainer_grouped": round(rates["ours"] / rates["trainer_grouped"], 2),
        "product_gflops": round(peak / 1e9),
        "share_of_product_rate": round(per_flop * useful_flops(encoder, tokens, encoder.layers - 1), 3),
        "counting_the_last_layer_whole": round(per_flop * useful_flops(encoder, tokens, encoder.layers), 3),
    }
    print(json.dumps(report, indent=2))


if __name__ == "__main__":
    main()
