"""Show what a workspace's disk is spent on, and free what can be computed again."""

import shutil
from argparse import Namespace
from dataclasses import asdict

from orchestrator.cli.command import Parser, command_line, run
from orchestrator.errors import UserError, suggest
from orchestrator.units import as_size

# Weights go only when named: training them again is the most expensive.
CHEAP = ("leftovers", "trunks", "tokens", "encoders")
NAMES = {
    "ensembles": "ensembles and reports",
    "predictions": "predictions and rows",
    "tfidf": "TF-IDF models",
    "mlflow": "MLflow",
}


def parser() -> Parser:
    parser = Parser("disk", __doc__)
    parser.add_argument("task", nargs="?", metavar="TASK", help="leave out other tasks' own files")
    parser.add_argument(
        "--free",
        nargs="*",
        choices=(*CHEAP, "weights"),
        metavar="KIND",
        help=f"delete what can be freed of these kinds (default: {', '.join(CHEAP)}); with weights, "
        "`ensemble` has to train its members again",
    )
    parser.add_json()
    return parser


def main(arguments: Namespace) -> None:
    # Imported here so that --help is quick.
    from orchestrator.cli.lookup import task_named
    from orchestrator.cli.output import Output, print_json
    from orchestrator.storage.sweeps import damage_notes
    from orchestrator.storage.usage import Survey
    from orchestrator.storage.workspace import Workspace

    workspace = Workspace(arguments.workspace)
    task = task_named(arguments.task, workspace)
    if not workspace.tasks():
        raise UserError(f"Nothing has been swept yet in {workspace.root}. Give --workspace.")
    if task is not None and task not in workspace.tasks():
        raise UserError(f"{workspace.root} has no task {task!r}. {suggest(task, workspace.tasks())}")
    output, tasks = Output.beside_json(arguments.json), [task] if task else workspace.tasks()
    output.say(*workspace.damage_notes(tasks))
    output.say(*damage_notes([sweep for each in tasks for sweep in workspace.sweeps_of(each)]))
    survey, freed = Survey(workspace, task), 0
    usage = survey.usage()
    if arguments.free is not None:
        kinds = arguments.free or CHEAP
        freed = sum(each.freeable for each in usage if each.kind in kinds)
        survey.free(kinds)
        usage = survey.usage()
    total, freeable = sum(each.bytes for each in usage), sum(each.freeable for each in usage)
    available = shutil.disk_usage(workspace.root).free
    running = sorted({lease.task for lease in workspace.leases.live()})
    if arguments.json:
        sums = {"bytes": total, "freeable": freeable, "freed": freed, "available": available}
        print_json({**sums, "running": running, "usage": [asdict(each) for each in usage]})
        return

    rows = [(u.task or "(shared)", NAMES.get(u.kind, u.kind), u.bytes, u.freeable) for u in usage]
    output.table(
        f"{workspace.root}, on a disk with {as_size(available)} free",
        ("Task", "Kind", "Size", "Can be freed"),
        (
            (where, kind, as_size(size), as_size(spare) if spare else "")
            for where, kind, size, spare in (*rows, ("Total", "", total, freeable))
        ),
        left=(0, 1),
    )
    output.say("")
    if arguments.free is not None:
        output.say(f"Freed {as_size(freed)}.")
    if running:
        output.say(f"A command is at work on {', '.join(running)}: what it may read is kept until it ends.")
    for kinds, named, cost in (
        (CHEAP, [], "which is computed again when needed"),
        (["weights"], ["weights"], "and `ensemble` then trains its members again"),
    ):
        if size := sum(each.freeable for each in usage if each.kind in kinds):
            line = command_line("disk", arguments.workspace, *filter(None, [task]), "--free", *named)
            output.say(f"`{line}` frees {as_size(size)}, {cost}.")


if __name__ == "__main__":
    run(parser(), main)
