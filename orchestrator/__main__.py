"""`orchestrator COMMAND`, which runs the module of that name."""

import argparse
import sys
from importlib import import_module
from importlib.metadata import version
from typing import NoReturn

from orchestrator.cli.command import run
from orchestrator.errors import suggest

COMMANDS = {
    "describe": "show what is read from a table, without training",
    "sweep": "search encoders, losses and sampling over k folds",
    "status": "show a sweep's leaderboard",
    "ui": "compare trials in MLflow",
    "compare": "tabulate recipes for a paper, with paired tests",
    "oof": "write out-of-fold predictions",
    "ensemble": "build, score and save a vote of the best trials",
    "predict": "label a table",
    "evaluate": "score a saved model on a labelled table",
    "suggest": "pick the rows that are most worth labelling",
    "export": "write an ensemble as ONNX",
    "distill": "teach one small encoder what an ensemble knows",
    "submit": "write a shared task's official files",
    "disk": "show and free a workspace's disk",
}


def main() -> NoReturn:
    listed = "".join(f"  {name:<10}{summary}\n" for name, summary in COMMANDS.items())
    parser = argparse.ArgumentParser(
        "orchestrator",
        usage="orchestrator COMMAND [ARGUMENTS]",
        description=f"commands:\n{listed}\n`orchestrator COMMAND --help` describes one.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=version("orchestrator"))
    name, *arguments = sys.argv[1:] or ["--help"]
    if name not in COMMANDS:
        parser.parse_known_args([name])
        parser.exit(2, f"error: {name!r} is not a command. {suggest(name, COMMANDS)}\n")
    command = import_module(f"orchestrator.{name}")
    run(command.parser(), command.main, arguments)


if __name__ == "__main__":
    main()
