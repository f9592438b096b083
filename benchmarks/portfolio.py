"""Learn the default space's `start` from out-of-fold predictions, and check it with each table left out.

python -m benchmarks.portfolio --data DIR --workspace DIR
"""

import argparse
import multiprocessing
from collections.abc import Callable, Collection, Iterable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import cache, partial
from itertools import combinations
from pathlib import Path
from statistics import fmean

import numpy as np
import pandas as pd

from benchmarks.sampled_sweeps import TRUNK_SHARE, SampledSweep
from benchmarks.suite import MULTILINGUAL
from orchestrator.recipe import LinearRecipe
from orchestrator.search.sizing import LEAST_ROWS_PER_EPOCH, MOST_DRAWS_PER_ROW
from orchestrator.search.space import LinearEntry, Space
from orchestrator.search.space_files import load_space
from orchestrator.targets import Matrix
from orchestrator.training.devices import dedicate_to_training

ROBERTA, MINILM = "FacebookAI/roberta-base", "sentence-transformers/all-MiniLM-L6-v2"
# A masked language model for judgements, and a sentence encoder for topics and intents.
ENCODERS = {
    **dict.fromkeys(["pcl_sub1", "olid", "mrpc", "davidson", "stance", "phrasebank"], ROBERTA),
    "germeval": "FacebookAI/xlm-roberta-base",
    "gnad": MULTILINGUAL,
    **dict.fromkeys(["banking", "nlupp", "banking_10_shot", "ag_news_16_shot"], MINILM),
}
SIZE = 3

# Of a table, with the candidates that have these indices.
Score = Callable[[str, frozenset[int]], float]


def candidates(encoder: str) -> Space:
    return load_space(str(Path(__file__).parent / "claims" / "portfolio.yaml"), [encoder])


def predictions(name: str, data: Path, workspace: Path) -> list[Matrix]:
    """The linear head's, and then each candidate's."""
    dedicate_to_training(1)
    table = SampledSweep(name, ENCODERS[name], data, workspace)
    # As a sweep does for a small table.
    drawn = min(LEAST_ROWS_PER_EPOCH, MOST_DRAWS_PER_ROW * len(table.sweep.training_rows(0)))
    space = candidates(ENCODERS[name]).for_corpus(table.corpus)
    recipes = [space.changed(recipe, {"rows_per_epoch": drawn}) for recipe in space.listed()]
    depths = (0.5, TRUNK_SHARE) if "roberta" in ENCODERS[name] else LinearEntry.depths
    features = replace(space, linear=(LinearEntry(ENCODERS[name], depths),)).features(
        table.job_builder.encoders
    )
    return [table.out_of_fold(recipe) for recipe in (LinearRecipe(tuple(features)), *recipes)]


def learnt(score: Score, tables: Collection[str], count: int) -> list[int]:
    """Each next candidate is the one that most raises the tables' mean score."""
    chosen: list[int] = []
    for _ in range(SIZE):
        left = (each for each in range(count) if each not in chosen)
        chosen.append(max(left, key=lambda each: fmean(score(t, frozenset([*chosen, each])) for t in tables)))
    return chosen


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--workspace", type=Path, required=True)
    arguments = parser.parse_args()
    where = {"data": arguments.data, "workspace": arguments.workspace}
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        answers = dict(zip(ENCODERS, pool.map(partial(predictions, **where), ENCODERS), strict=True))
    tables = {name: SampledSweep(name, ENCODERS[name], *where.values()) for name in ENCODERS}

    @cache
    def of_mean(name: str, members: tuple[int, ...]) -> float:
        return tables[name].average_precision(np.mean([answers[name][1 + each] for each in members], axis=0))

    def score(name: str, chosen: Iterable[int]) -> float:
        """The best mean of some of them and the linear head, since a vote leaves out what does not help."""
        entrants = [-1, *sorted(chosen)]
        return max(
            of_mean(name, some) for size in range(len(entrants)) for some in combinations(entrants, size + 1)
        )

    recipes = list(candidates(ROBERTA).listed())
    indices, rows = range(len(recipes)), {}
    alone = pd.DataFrame({name: {each: of_mean(name, (each,)) for each in (-1, *indices)} for name in tables})
    print(alone.T.rename(columns={-1: "head"}).round(3).to_string())
    for name in tables:
        chosen = learnt(score, tables.keys() - {name}, len(recipes))
        rows[name] = {
            "head": score(name, []),
            "first": score(name, chosen[:1]),
            "any one": fmean(score(name, [each]) for each in indices),
            "portfolio": score(name, chosen),
            "any three": fmean(score(name, some) for some in combinations(indices, SIZE)),
            "its own best": score(name, learnt(score, [name], len(recipes))),
        }
    frame = pd.DataFrame(rows).T
    frame.loc["mean"] = frame.mean()
    print(f"\nLearnt without the table:\n{frame.round(4).to_string()}\n\nLearnt from all:")
    for index in learnt(score, tables, len(recipes)):
        print(index, recipes[index].brief())


if __name__ == "__main__":
    main()
