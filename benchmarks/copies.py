"""How the time to find copies and near-copies grows with the rows, and how many planted ones are found.

python -m benchmarks.copies [--rows 100000 400000]
"""

import argparse
import time

import numpy as np

from orchestrator.corpus.bundles import find_bundles
from orchestrator.rows import Corpus, Rows
from orchestrator.targets import Target, Targets

VOCABULARY, PLANTED_SHARE, DROPPED_SHARE = 50_000, 0.1, 0.15


def corpus_of(count: int) -> tuple[Corpus, int]:
    """Texts of 10 to 40 words by Zipf's law. The last tenth copies the first, with some words dropped."""
    rng, planted = np.random.default_rng(0), int(count * PLANTED_SHARE)
    weights = 1 / np.arange(1, VOCABULARY + 1)
    lengths = rng.integers(10, 41, count - planted)
    drawn = rng.choice(VOCABULARY, lengths.sum(), p=weights / weights.sum())
    words = np.split(drawn, lengths.cumsum()[:-1])
    for each in words[:planted]:
        words.append(np.delete(each, rng.choice(len(each), round(len(each) * DROPPED_SHARE), replace=False)))
    texts = tuple(" ".join(f"w{word}" for word in each.tolist()) for each in words)
    rows = Rows(tuple(map(str, range(count))), texts, rng.integers(2, size=(count, 1)).astype(np.float32))
    return Corpus("made", Targets((Target("label", "binary", ("0", "1")),)), rows), planted


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[100_000, 400_000])
    first = None
    for count in parser.parse_args().rows:
        corpus, planted = corpus_of(count)
        started = time.process_time()
        numbers = find_bundles(corpus).numbers
        seconds = time.process_time() - started
        first = first or seconds / count
        found = np.mean(numbers[:planted] == numbers[-planted:])
        others = count - len(set(numbers.tolist())) - round(found * planted)
        print(
            f"{count:,} rows: {seconds:.1f} s, or {seconds / count / first:.2f} times as long a row; "
            f"{found:.1%} of the planted copies found, and {others} other rows linked"
        )


if __name__ == "__main__":
    main()
