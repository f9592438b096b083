"""Run the default sweep on ten tables, beside TF-IDF and frozen sentence vectors on the same rows.

python -m benchmarks.suite --data DIR --runs DIR [TABLE ...]

DIR/suite/TABLE has train.csv and test.csv. What has been measured is kept in --runs, and not run again.
"""

import argparse
import json
import shutil
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_union
from sklearn.preprocessing import MultiLabelBinarizer, StandardScaler
from transformers import AutoModel, AutoTokenizer

ENGLISH = "sentence-transformers/all-mpnet-base-v2"
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"


@dataclass(frozen=True)
class Table:
    texts: tuple[str, ...] = ("text",)
    budget: str = "10m"
    encoder: str = ENGLISH
    multilabel: bool = False


TABLES = {
    "ag_news_16_shot": Table(("title", "text"), "3m"),
    "banking_10_shot": Table(budget="3m"),
    "banking": Table(),
    "nlupp": Table(multilabel=True),
    "phrasebank": Table(),
    "stance": Table(("topic", "text")),
    "mrpc": Table(("text", "other")),
    "germeval": Table(encoder=MULTILINGUAL),
    "gnad": Table(encoder=MULTILINGUAL),
    "davidson": Table(),
}


def sentence_vectors(encoder: str, texts: list[str]) -> np.ndarray:
    tokenizer, model = AutoTokenizer.from_pretrained(encoder), AutoModel.from_pretrained(encoder).eval()
    vectors = np.empty((len(texts), model.config.hidden_size), dtype=np.float32)
    order = np.argsort([len(row) for row in tokenizer(texts, truncation=True, max_length=256)["input_ids"]])
    for rows in np.array_split(order, -(-len(order) // 32)):
        batch = tokenizer(
            [texts[row] for row in rows], padding=True, truncation=True, max_length=256, return_tensors="pt"
        )
        with torch.no_grad():
            mask = batch["attention_mask"].unsqueeze(-1)
            vectors[rows] = ((model(**batch).last_hidden_state * mask).sum(dim=1) / mask.sum(dim=1)).numpy()
    return vectors


def baselines(folder: Path, table: Table) -> dict[str, float]:
    """Logistic regression with balanced classes. Its C is chosen in three folds of the training rows."""
    frames = [
        pd.read_csv(folder / f"{name}.csv", dtype=str, keep_default_na=False) for name in ("train", "test")
    ]
    texts = [frame[list(table.texts)].agg(" ".join, axis=1).tolist() for frame in frames]
    labels = [frame["label"].to_numpy(dtype=str) for frame in frames]
    if table.multilabel:
        sets = [[set(cell.split(";")) - {""} for cell in cells] for cells in labels]
        labels = list(map(MultiLabelBinarizer().fit(sets[0]).transform, sets))

    def macro_f1(model: Any, features: Any, truth: np.ndarray) -> float:
        # A label that is neither given nor predicted is left out, as in the product's own score.
        return float(f1_score(truth, model.predict(features), average="macro", zero_division=np.nan))

    def score(transformer: Any, inputs: list[Any], strengths: list[float]) -> float:
        model, name = LogisticRegression(class_weight="balanced", max_iter=300), "C"
        if table.multilabel:
            model, name = OneVsRestClassifier(model), "estimator__C"
        search = GridSearchCV(model, {name: strengths}, scoring=macro_f1, cv=KFold(3))
        search.fit(transformer.fit_transform(inputs[0]), labels[0])
        return macro_f1(search, transformer.transform(inputs[1]), labels[1])

    ngrams = make_union(
        TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True, min_df=2),
        TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True, min_df=2),
    )
    vectors = [sentence_vectors(table.encoder, each) for each in texts]
    return {
        "tfidf": score(ngrams, texts, [1, 10]),
        "frozen": score(StandardScaler(), vectors, [0.001, 0.01, 0.1, 1]),
    }


def product(folder: Path, table: Table, workspace: Path) -> Any:
    # What an interrupted run left would be a head start.
    shutil.rmtree(workspace, ignore_errors=True)
    flags = [
        *(f"--text={column}" for column in table.texts),
        "--label=label",
        f"--test={folder / 'test.csv'}",
    ]
    flags += [f"--time-budget={table.budget}", f"--workspace={workspace}"]
    line = [sys.executable, "-m", "benchmarks.default_run", str(folder / "train.csv"), *flags]
    return json.loads(subprocess.check_output(line))


def kept(path: Path, measure: Callable[..., Any], *arguments: object) -> Any:
    if not path.exists():
        path.write_text(json.dumps(measure(*arguments), indent=2), encoding="utf-8")
    return json.loads(path.read_text(encoding="utf-8"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", metavar="TABLE", help=f"default: {', '.join(TABLES)}")
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--runs", type=Path, required=True)
    parser.add_argument("--baselines-only", action="store_true")
    arguments = parser.parse_args()
    if unknown := set(arguments.tables) - TABLES.keys():
        parser.error(f"there is no table {min(unknown)}")
    arguments.runs.mkdir(parents=True, exist_ok=True)
    rows = {}
    for name in arguments.tables or TABLES:
        folder, table, runs = arguments.data / "suite" / name, TABLES[name], arguments.runs
        row = rows[name] = kept(runs / f"{name}-baselines.json", baselines, folder, table)
        if not arguments.baselines_only:
            run = kept(runs / f"{name}.json", product, folder, table, runs / name)
            result, better = run["result"], max(row.values())
            [estimate], [test] = result["estimate"].values(), result["heldout"]["test"].values()
            row |= {"estimate": estimate, "test": test["score"], "lead": test["score"] - better}
            row["vote_gain"] = estimate - fmean(result["comparisons"]["best_trial"]["estimate"].values())
            row |= {f"{command}_seconds": run[command]["seconds"] for command in ("sweep", "ensemble")}
    frame = pd.DataFrame(rows).T
    frame.loc["mean"] = frame.mean()
    print(frame.round(3).to_string())


if __name__ == "__main__":
    main()
