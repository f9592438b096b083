"""Run `sweep TASK` with its defaults and then `ensemble` in an empty workspace, and measure both.

python -m benchmarks.default_run pcl_sub1 --data DIR --workspace NEW_DIR

All other arguments go to `sweep`.
"""

import argparse
import contextlib
import json
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path
from typing import IO, Any

import psutil

SECONDS_PER_SAMPLE = 3


def command(name: str, *arguments: object) -> list[str]:
    return [sys.executable, "-m", f"orchestrator.{name}", *map(str, arguments)]


def run(name: str, *arguments: object) -> None:
    subprocess.run(command(name, *arguments), check=True)


def measure(line: list[str], stdout: IO[str]) -> dict[str, float]:
    """RSS counts a page once for each process that maps it, such as the trunk's; PSS counts it once."""
    started, process = time.monotonic(), psutil.Popen(line, stdout=stdout)
    peak = Counter[str]()
    while process.poll() is None:
        now = Counter[str]()
        with contextlib.suppress(psutil.Error):
            for each in [process, *process.children(recursive=True)]:
                with contextlib.suppress(psutil.Error):
                    memory = each.memory_full_info()
                    now.update(rss=memory.rss, pss=memory.pss)
        peak |= now
        with contextlib.suppress(psutil.TimeoutExpired):
            process.wait(SECONDS_PER_SAMPLE)
    if process.returncode:
        sys.exit(process.returncode)
    sizes = {f"peak_{kind}_gib": round(size / 2**30, 2) for kind, size in peak.items()}
    return {"seconds": round(time.monotonic() - started), **sizes}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--workspace", type=Path, required=True)
    arguments, for_sweep = parser.parse_known_args()
    if arguments.workspace.exists():
        parser.error(f"{arguments.workspace} exists, and a measured run starts empty. Move it, or delete it.")
    arguments.workspace.mkdir(parents=True)
    where = ("--workspace", arguments.workspace)

    report: dict[str, Any] = {"sweep": measure(command("sweep", *for_sweep, *where), sys.stderr)}
    with (arguments.workspace / "result.json").open("w+", encoding="utf-8") as result:
        report["ensemble"] = measure(command("ensemble", "--json", *where), result)
        result.seek(0)
        report["result"] = json.load(result)
    trials = json.loads(subprocess.check_output(command("status", "--json", *where)))["trials"]
    print(json.dumps({"trials": Counter(trial["state"] for trial in trials), **report}, indent=2))


if __name__ == "__main__":
    main()
