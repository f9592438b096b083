"""How far a label's probability falls without the top three words of `--explain`, and without any three.

python -m benchmarks.faithfulness --workspace DIR [--rows 40]

The texts are random held-out ones of six different words or more, and the label is the first target's.
"""

import argparse
import json
import random
from pathlib import Path

import numpy as np

from orchestrator.serving.columns import BETWEEN_WORDS, Columns
from orchestrator.serving.explaining import without, words_in
from orchestrator.shipped import open_folder
from orchestrator.storage.workspace import Workspace
from orchestrator.voting.calibration import by_label

DELETED, DRAWS = 3, 3


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workspace", type=Path, required=True)
    parser.add_argument("--rows", type=int, default=40)
    arguments, rng = parser.parse_args(), random.Random(0)
    workspace = Workspace(arguments.workspace)
    sweep = workspace.current_sweep(None)
    model, target = open_folder(workspace.latest_ensemble(sweep.task)), sweep.targets.scored[0]
    texts = [text for rows in sweep.heldout().values() for text in rows.texts]
    texts = rng.sample([text for text in texts if len(words_in(text)) >= 2 * DELETED], arguments.rows)
    frame, vote = model.frame(texts, Columns(explain=True))
    labels = (
        np.arange(len(texts)),
        by_label(sweep.targets, vote.decisions)[:, : len(target.labels)].argmax(axis=1),
    )

    def drop(deleted: list[list[str]]) -> np.ndarray:
        return vote.probabilities[labels] - model.probabilities(list(map(without, texts, deleted)))[labels]

    top = drop([cell.split(BETWEEN_WORDS)[:DELETED] for cell in frame[f"{target.name}_words"]])
    drawn = [drop([rng.sample(list(words_in(text)), DELETED) for text in texts]) for _ in range(DRAWS)]
    report = {"rows": len(texts), "top": top.mean(), "random": np.mean(drawn)}
    print(
        json.dumps(
            {**report, "ratio": report["top"] / report["random"] if report["random"] > 0 else None}, indent=2
        )
    )


if __name__ == "__main__":
    main()
