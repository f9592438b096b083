"""A suite table's frozen vectors, computed once, and heads on them for simulations."""

import argparse
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression

from benchmarks.suite import sentence_vectors
from orchestrator.models.linear import unit_vectors
from orchestrator.targets import Indices, Matrix, Target, Targets

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
TABLES = ("banking", "davidson", "phrasebank")
MOST_ROWS = 10_000


@dataclass(frozen=True)
class Encoded:
    texts: list[str]
    vectors: Matrix
    classes: Indices

    def take(self, rows: Indices) -> "Encoded":
        return Encoded([self.texts[row] for row in rows], self.vectors[rows], self.classes[rows])


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("tables", nargs="*", metavar="TABLE", default=TABLES)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--cache", type=Path, required=True, help="a folder for the vectors")
    parser.add_argument("--seeds", type=int, default=5)


def encoded(arguments: argparse.Namespace, table: str, split: str) -> tuple[Targets, Encoded]:
    folder, path = arguments.data / "suite" / table, arguments.cache / f"{table}-{split}.npy"
    labels = sorted(set(pd.read_csv(folder / "train.csv", dtype=str)["label"]))
    frame = pd.read_csv(folder / f"{split}.csv", dtype=str, keep_default_na=False)[:MOST_ROWS]
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        np.save(path, unit_vectors(sentence_vectors(ENCODER, frame["text"].tolist())))
    classes = np.array([labels.index(label) for label in frame["label"]])
    targets = Targets((Target("label", "multiclass", tuple(labels)),))
    return targets, Encoded(frame["text"].tolist(), np.load(path), classes)


def head(rows: Encoded) -> Any:
    return LogisticRegression(C=20, class_weight="balanced", tol=1e-3).fit(rows.vectors, rows.classes)


def probabilities_of(model: Any, vectors: Matrix, targets: Targets) -> Matrix:
    """With zeros for the classes that it never saw."""
    matrix = np.zeros((len(vectors), targets.width), dtype=np.float32)
    matrix[:, model.classes_] = model.predict_proba(vectors)
    return matrix
