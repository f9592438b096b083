"""Tabulate recipes for a paper: mean and spread over seeds, and a paired test against the first."""

import sys
from argparse import ArgumentTypeError, Namespace

from orchestrator.cli.command import Parser, run
from orchestrator.cli.flags import listed


def parser() -> Parser:
    parser = Parser("compare", __doc__)
    parser.add_argument("task", nargs="?", metavar="TASK", help="default: that of the latest sweep")
    parser.add_argument(
        "--trials",
        type=listed,
        metavar="3,8",
        help="a trial of each recipe, in order (default: all complete ones)",
    )
    parser.add_argument("--format", choices=("markdown", "csv", "latex"), default="markdown")
    parser.add_argument("--target", metavar="NAME", help="default: the mean over the targets")
    parser.add_argument(
        "--threshold", type=_threshold, metavar="0.5|tuned", help="default: as the space says"
    )
    parser.add_argument(
        "--sweep",
        action="append",
        metavar="NAME",
        help="a sweep that `status` lists, or its space; repeats, for sweeps on the same folds",
    )
    parser.add_json()
    return parser


def main(arguments: Namespace) -> None:
    # Imported here so that --help is quick.
    from orchestrator.cli.lookup import task_named
    from orchestrator.cli.output import Output, print_json
    from orchestrator.storage.sweeps import damage_notes
    from orchestrator.storage.workspace import Workspace

    workspace = Workspace(arguments.workspace)
    current = workspace.current_sweep(task_named(arguments.task, workspace))
    sweeps = [workspace.named_sweep(current.task, name) for name in dict.fromkeys(arguments.sweep or ())]

    from orchestrator.cli.paper_tables import FORMATS
    from orchestrator.ensembling.ablation import ablation

    table = ablation(sweeps or [current], arguments.trials, arguments.target, arguments.threshold)
    notes = [*damage_notes(sweeps or [current]), *table.notes]
    if arguments.json:
        rows, targets = [row.to_json() for row in table.rows], [target.name for target in table.targets]
        print_json({"task": current.task, "targets": targets, "rows": rows, "notes": notes})
    else:
        Output().say(*FORMATS[arguments.format](table).splitlines())
        Output(sys.stderr).say(*notes)


def _threshold(text: str) -> float | str:
    if text == "tuned":
        return text
    if not text.replace(".", "", 1).isdecimal() or not 0 < float(text) < 1:
        raise ArgumentTypeError(f"{text!r} is neither a number between 0 and 1, nor tuned.")
    return float(text)


if __name__ == "__main__":
    run(parser(), main)
