"""A made-up table, and a tiny encoder with random weights that can learn it. Nothing is downloaded.

python -m benchmarks.synthetic NEW_DIR --rows 1000

It prints the arguments for `sweep`.
"""

import argparse
import csv
import shlex
from pathlib import Path
from typing import Any

import numpy as np
import yaml

TARGET = "label"
CLASSES = ("north", "south")
CUES = [[f"{name}{number}" for number in range(4)] for name in CLASSES]
FILLERS = [f"word{number}" for number in range(60)]
CUES_PER_TEXT, FILLERS_PER_TEXT = 3, 7
# The share of cues that point to the row's own class. Below 1, so that trials differ.
FAITHFUL = 0.85
# A head on a frozen trunk: the cheapest trial there is.
HEADS: dict[str, Any] = {
    "tuned_layers": 0,
    "pooling": "mean",
    "loss": ["plain", "focal", "weighted"],
    "dropout": {"low": 0.0, "high": 0.3},
    "epochs": 2,
    "batch_size": 64,
    "learning_rate": {"low": 0.003, "high": 0.1, "log": True},
}


def write_table(path: Path, rows: int, seed: int = 0, shuffled: bool = False) -> Path:
    """The classes are of one size. `shuffled` deals the labels out again, whatever the texts say."""
    generator = np.random.default_rng(seed)
    classes = generator.permutation(rows) % len(CLASSES)
    pointed = (classes[:, None] + (generator.random((rows, CUES_PER_TEXT)) > FAITHFUL)) % len(CLASSES)
    cues = np.array(CUES)[pointed, generator.integers(len(CUES[0]), size=pointed.shape)]
    words = generator.permuted(np.hstack([cues, generator.choice(FILLERS, (rows, FILLERS_PER_TEXT))]), axis=1)
    labels = np.array(CLASSES)[generator.permutation(classes) if shuffled else classes]
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["id", "text", TARGET])
        writer.writerows(zip(range(rows), map(" ".join, words.tolist()), labels.tolist(), strict=True))
    return path


def write_task(folder: Path, rows: int, seed: int = 0, shuffled: bool = False, test_rows: int = 200) -> Path:
    """The task `synthetic`, scored by macro-F1, with exactly `rows` training rows."""
    folder.mkdir(parents=True, exist_ok=True)
    train = write_table(folder / "train.csv", rows, 2 * seed, shuffled)
    test = write_table(folder / "test.csv", test_rows, 2 * seed + 1, shuffled)
    target = {"labels": list(CLASSES), "metric": "macro_f1"}
    task = {"train": train.name, "heldout": {"test": test.name}, "targets": {TARGET: target}}
    return _write_yaml(folder / "synthetic.yaml", task)


def write_space(path: Path, encoder: Path, **changes: Any) -> Path:
    """`changes` replace or add to the parameters of `HEADS`."""
    return _write_yaml(path, {"parameters": {"encoder": str(encoder.resolve()), **HEADS, **changes}})


def write_encoder(folder: Path, layers: int = 2, width: int = 32) -> Path:
    # Imported here because a table needs neither, and they are slow.
    import torch
    import transformers
    from tokenizers import Tokenizer, models, pre_tokenizers, processors

    tokens = ["[PAD]", "[UNK]", "[CLS]", *(cue for cues in CUES for cue in cues), *FILLERS]
    words = Tokenizer(models.WordLevel({token: index for index, token in enumerate(tokens)}, "[UNK]"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    words.post_processor = processors.TemplateProcessing(single="[CLS] $A", special_tokens=[("[CLS]", 2)])
    config = transformers.BertConfig(
        vocab_size=len(tokens),
        hidden_size=width,
        num_hidden_layers=layers,
        num_attention_heads=2,
        intermediate_size=2 * width,
        max_position_embeddings=32,
    )
    torch.manual_seed(0)
    transformers.logging.disable_progress_bar()
    transformers.AutoModel.from_config(config).save_pretrained(folder)
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=words, unk_token="[UNK]", pad_token="[PAD]"
    )
    tokenizer.save_pretrained(folder)
    return folder


def _write_yaml(path: Path, content: dict[str, Any]) -> Path:
    path.write_text(yaml.safe_dump({"version": 1, **content}, sort_keys=False), encoding="utf-8")
    return path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rows", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--shuffled", action="store_true")
    arguments = parser.parse_args()
    task = write_task(arguments.folder, arguments.rows, arguments.seed, arguments.shuffled)
    space = write_space(arguments.folder / "space.yaml", write_encoder(arguments.folder / "encoder"))
    print(shlex.join([str(task), "--space", str(space)]))


if __name__ == "__main__":
    main()
