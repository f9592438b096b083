"""Rows a second and macro-F1 of `predict` on a labelled table, for saved models side by side.

python -m benchmarks.bulk_prediction TABLE.csv NAME=FOLDER[@CODE] …

CODE is a checkout whose package runs that model, such as one of release 1. Loading is not timed.
"""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path

import pandas as pd

# It uses only what every release has.
SCRIPT = """
import json, sys, time
import pandas as pd
from sklearn.metrics import f1_score
from orchestrator import load_ensemble

table, model = pd.read_csv(sys.argv[1], dtype=str, keep_default_na=False), load_ensemble(sys.argv[2])
model.predict(table[:8])
started = time.perf_counter()
labels = model.predict(table)["label"]
rate = len(table) / (time.perf_counter() - started)
print(json.dumps({"rows_per_second": rate, "macro_f1": f1_score(table["label"], labels, average="macro")}))
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path)
    parser.add_argument("models", nargs="+", metavar="NAME=FOLDER[@CODE]")
    arguments, rows = parser.parse_args(), {}
    for name, _, model in (each.partition("=") for each in arguments.models):
        folder, _, code = model.partition("@")
        line = [sys.executable, "-c", SCRIPT, arguments.table.resolve(), Path(folder).resolve()]
        home = Path(code or ".").resolve()
        rows[name] = json.loads(
            subprocess.check_output(line, cwd=home, env=os.environ | {"PYTHONPATH": str(home)})
        )
    frame = pd.DataFrame(rows).T
    print(frame.join((frame / frame.iloc[0]).add_suffix("_over_first")).round(3).to_string())


if __name__ == "__main__":
    main()
