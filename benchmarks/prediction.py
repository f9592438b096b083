"""Rows a second of 15 heads on RoBERTa's 8-layer trunk, beside one roberta-base `transformers` pipeline.

python -m benchmarks.prediction --data DIR --folder NEW_DIR [--rows 256] [--repeats 3]

The ensemble is swept on a few of PCL's rows, since only its shape matters. The pipeline's batch size and
precision are the best on a part of the rows.
"""

import argparse
import csv
import json
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
import torch
import transformers

from benchmarks.default_run import command
from benchmarks.pcl_rows import read_split
from benchmarks.training import MAX_TOKENS, MODELS
from orchestrator import load_ensemble
from orchestrator.training.devices import Hardware

SWEPT_ROWS, TRIED_ROWS, BATCH_SIZES = 150, 64, (1, 2, 4, 8, 16, 32)
SPACE = {
    "version": 1,
    "parameters": {"encoder": MODELS["roberta"], "tuned_layers": 0, "trunk_share": 0.67, "pooling": "mean"},
    "recipes": [{"learning_rate": rate} for rate in (0.001, 0.002, 0.003)],
}


def fifteen_heads(folder: Path, data: Path) -> str:
    folder.mkdir(parents=True)
    train, table, space = read_split(data, "train"), folder / "rows.csv", folder / "space.yaml"
    with table.open("w", encoding="utf-8", newline="") as file:
        rows = [(text, place % 2) for place, text in enumerate(train.texts[:SWEPT_ROWS])]
        csv.writer(file).writerows([("text", "label"), *rows])
    space.write_text(json.dumps(SPACE))
    where = ("--workspace", folder / "runs")
    flags = ("--text", "text", "--label", "label", "--space", space)
    subprocess.run(command("sweep", table, *flags, *where), stdout=sys.stderr, check=True)
    return json.loads(subprocess.check_output(command("ensemble", "--json", *where)))["path"]


def rate(label: Callable[[list[str]], object], texts: list[str]) -> float:
    started = time.perf_counter()
    label(texts)
    return len(texts) / (time.perf_counter() - started)


def best_pipeline(precision: torch.dtype, texts: list[str]) -> tuple[int, Callable[[list[str]], object]]:
    pipeline = transformers.pipeline("text-classification", MODELS["roberta"], dtype=precision)
    label = partial(pipeline, truncation=True, max_length=MAX_TOKENS)
    label(texts[:4])
    size = max(BATCH_SIZES, key=lambda size: rate(partial(label, batch_size=size), texts))
    return size, partial(label, batch_size=size)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    for flag in ("--data", "--folder"):
        parser.add_argument(flag, type=Path, required=True)
    for flag, default in {"--rows": 256, "--repeats": 3}.items():
        parser.add_argument(flag, type=int, default=default)
    arguments = parser.parse_args()
    ensemble = load_ensemble(fifteen_heads(arguments.folder, arguments.data))
    texts = np.random.default_rng(0).permutation(read_split(arguments.data, "dev").texts).tolist()
    contenders = {"ours": ensemble.predict}
    ensemble.predict(texts[:4])
    for precision in {torch.float32, Hardware.detect().precision}:
        size, label = best_pipeline(precision, texts[:TRIED_ROWS])
        contenders[f"pipeline, {precision}, batches of {size}"] = label
    runs = [
        {name: rate(label, texts[: arguments.rows]) for name, label in contenders.items()}
        for _ in range(arguments.repeats)
    ]
    rates = {name: round(median(run[name] for run in runs), 1) for name in contenders}
    ratios = {name: round(rates["ours"] / each, 2) for name, each in rates.items() if name != "ours"}
    print(
        json.dumps(
            {"heads": len(ensemble.manifest.models), "rows_per_second": rates, "times": ratios}, indent=2
        )
    )


if __name__ == "__main__":
    main()
