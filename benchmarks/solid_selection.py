"""Time and peak memory of SOLID selection on generated files, beside a plain pandas read of them.

    python -m benchmarks.solid_selection [--rows 9000000] [--levels abc]

The files have SOLID's layout and proportions. At full size they take about 1.2 GB of temporary disk.
"""

import argparse
import multiprocessing
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

from orchestrator.corpus.load import load_corpus
from orchestrator.corpus.readers.solid import LAYOUTS, SELECTIONS

WORDS = "@USER the a match referee again tonight never believe what just happened honestly worst best crowd"
ENDINGS = ("", "", "", "", " 😂", " 🔥🔥", " it’s over", ' ""really""')
# SOLID's levels B and C hold about one in 48 of level A's tweets.
LOWER_SHARE = 1 / 48
CHUNK = 100_000
OLID_LABELS = {"a": "OFF", "b": "TIN", "c": "IND"}


def write_olid(folder: Path) -> None:
    (folder / "olid-training-v1.0.tsv").write_text(
        "id\ttweet\tsubtask_a\tsubtask_b\tsubtask_c\n1\ta training tweet\tOFF\tTIN\tIND\n"
    )
    for level, label in OLID_LABELS.items():
        (folder / f"testset-level{level}.tsv").write_text("id\ttweet\n2\ta test tweet\n")
        (folder / f"labels-level{level}.csv").write_text(f"2,{label}\n")


def write_solid(folder: Path, rows: int, levels: str) -> None:
    generator = np.random.default_rng(0)
    phrases = [" ".join(generator.choice(WORDS.split(), generator.integers(5, 22))) for _ in range(5000)]
    paths = {level: folder / LAYOUTS[f"subtask_{level}"].files[0] for level in levels}
    for level, path in paths.items():
        path.write_text("\t".join(LAYOUTS[f"subtask_{level}"].header) + "\n")
    for start in range(0, rows, CHUNK):
        size = min(CHUNK, rows - start)
        starts = [
            f'{10**18 + row}\t"{phrases[row % len(phrases)]} {row}{ENDINGS[row % len(ENDINGS)]}"'
            for row in range(start, start + size)
        ]
        # About 16% of level A is offensive, a fifth of B untargeted and 6% of C is OTH.
        offensive = generator.beta(1.6, 3.9, (size, 1))
        lower = np.flatnonzero(offensive > np.quantile(offensive, 1 - LOWER_SHARE))
        averages = {
            "a": (np.arange(size), offensive),
            "b": (lower, generator.beta(4, 6.5, (len(lower), 1))),
            "c": (lower, generator.dirichlet([4, 1.8, 1.2], len(lower))),
        }
        for level, path in paths.items():
            listed, means = averages[level]
            values = np.hstack([means, generator.beta(3, 16, means.shape)]).tolist()
            numbers = "\t{:.6f}" * (2 * means.shape[1]) + "\n"
            with path.open("a", encoding="utf-8") as file:
                file.writelines(
                    starts[row] + numbers.format(*cells) for row, cells in zip(listed, values, strict=True)
                )


def measure(folder: Path, selection: str | None) -> tuple[int, float, float]:
    """Rows, seconds and this process's peak MiB. With no selection, pandas reads the files whole."""
    if selection is None:
        import pandas as pd

        start = time.perf_counter()
        rows = sum(map(len, [pd.read_csv(path, sep="\t") for path in folder.glob("task_*.tsv")]))
    else:
        start = time.perf_counter()
        rows = len(load_corpus("olid", folder, selection).extra or ())
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return rows, time.perf_counter() - start, peak / (2**20 if sys.platform == "darwin" else 2**10)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rows", type=int, default=9_000_000, help="rows of level A")
    parser.add_argument("--levels", default="abc", choices=["abc", "ab", "ac", "bc", "a", "b", "c"])
    arguments = parser.parse_args()
    # A fresh process for each step, so that no peak is inherited.
    pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1)
    with tempfile.TemporaryDirectory() as name, pool:
        folder = Path(name)
        write_olid(folder)
        pool.submit(write_solid, folder, arguments.rows, arguments.levels).result()
        print("| Step | Rows | Seconds | Peak MiB | Time / pandas | Memory / pandas |")
        print("|---|---|---|---|---|---|")
        plain = pool.submit(measure, folder, None).result()
        for selection in (None, *SELECTIONS):
            rows, seconds, peak = pool.submit(measure, folder, selection).result() if selection else plain
            print(
                f"| {selection or 'pandas.read_csv'} | {rows:,} | {seconds:.1f} | {peak:,.0f} "
                f"| {seconds / plain[1]:.2f} | {peak / plain[2]:.2f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
