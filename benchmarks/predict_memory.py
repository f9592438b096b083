"""Compare the peak memory of `predict` on a short file and a long one.

python -m benchmarks.predict_memory ENSEMBLE_FOLDER
"""

import argparse
import json
import os
import random
import sys
import tempfile
import time
from pathlib import Path

WORDS = "the parcel came late again and nobody at the desk would say why thanks for a quick kind answer"
# `ru_maxrss` counts bytes on macOS and KiB elsewhere.
UNITS_PER_MIB = 2**20 if sys.platform == "darwin" else 2**10


def write_texts(path: Path, rows: int) -> None:
    """A line at a time, since a child process inherits its parent's peak."""
    chance, words = random.Random(0), WORDS.split()
    with path.open("w", encoding="utf-8") as file:
        file.write("id,text\n")
        for row in range(rows):
            file.write(f"{row},{' '.join(chance.choices(words, k=chance.randint(3, 8)))}\n")


def measure(ensemble: str, rows: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        source, output = Path(folder, "in.csv"), Path(folder, "out.csv")
        write_texts(source, rows)
        line = ["-m", "orchestrator.predict", ensemble, str(source), "-o", str(output), "--text", "text"]
        started = time.monotonic()
        child = os.posix_spawn(sys.executable, [sys.executable, *line, "--keep-all"], os.environ)
        _, status, usage = os.wait4(child, 0)
        seconds = time.monotonic() - started
        if status:
            sys.exit(f"predict failed on {rows:,} rows.")
        with output.open(encoding="utf-8") as file:
            if (written := sum(1 for _ in file) - 1) != rows:
                sys.exit(f"predict wrote {written:,} rows for {rows:,}.")
    return {"rows": rows, "peak_mib": round(usage.ru_maxrss / UNITS_PER_MIB, 1), "seconds": round(seconds)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ensemble", help="a saved ensemble's folder")
    parser.add_argument("--rows", type=int, nargs=2, default=[10_000, 1_000_000], metavar=("FEW", "MANY"))
    arguments = parser.parse_args()
    few, many = (measure(arguments.ensemble, rows) for rows in arguments.rows)
    print(json.dumps({"runs": [few, many], "ratio": round(many["peak_mib"] / few["peak_mib"], 3)}, indent=2))


if __name__ == "__main__":
    main()
