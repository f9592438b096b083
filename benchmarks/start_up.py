"""How long `--help` and `describe` take, as a multiple of importing pandas.

python -m benchmarks.start_up --data DIR
"""

import argparse
import json
import subprocess
import sys
import time
from pathlib import Path
from statistics import median

from benchmarks.default_run import command

COMMANDS = ("describe", "sweep", "status", "disk", "ui", "ensemble", "predict", "export", "distill", "submit")
REPEATS = 3


def seconds(line: list[str]) -> float:
    started = time.perf_counter()
    subprocess.run(line, stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--data", type=Path, required=True)
    lines = {
        "pandas": [sys.executable, "-c", "import pandas"],
        "describe": command("describe", "pcl_sub1", "--data", parser.parse_args().data),
        **{f"{name} --help": command(name, "--help") for name in COMMANDS},
    }
    runs = [{name: seconds(line) for name, line in lines.items()} for _ in range(REPEATS)]
    medians = {name: median(run[name] for run in runs) for name in lines}
    print(json.dumps({name: round(each / medians["pandas"], 2) for name, each in medians.items()}, indent=2))


if __name__ == "__main__":
    main()
