"""Search encoders, losses and sampling over k folds. Run again, it resumes."""

import math
import sys
import time
from argparse import Namespace

from orchestrator.cli.command import TASK_HELP, Parser, at_least, command_line, duration, run
from orchestrator.cli.flags import add_disk_flags, add_table_flags, add_worker_flags, address_of, resources_of
from orchestrator.cli.output import noise_in
from orchestrator.cli.progress import SweepProgress
from orchestrator.errors import UserError
from orchestrator.execution.backends import ray_backend
from orchestrator.execution.run import search
from orchestrator.storage.workspace import Workspace
from orchestrator.tracking.background import recording

IF_STOPPED = "Stopped. Finished folds are kept: run the same command to carry on."
DEFAULT_BUDGET = 30 * 60


def parser() -> Parser:
    parser = Parser("sweep", __doc__, IF_STOPPED)
    parser.add_argument("task", metavar="TASK", help=TASK_HELP)
    parser.add_argument(
        "--space",
        metavar="NAME|FILE",
        help="default: gpu where there is one, else cpu",
    )
    parser.add_argument(
        "--model",
        action="append",
        default=[],
        metavar="ID",
        help="a Hugging Face model (ID or ID@REVISION) or a folder; replaces the space's encoders; repeats",
    )
    parser.add_argument("--prefix", metavar="TEXT", help="put before each text, such as 'query: ' for e5")
    parser.add_argument(
        "--from",
        dest="members_of",
        metavar="MODEL",
        help="search nothing: train the members of this task's ensemble, or of a saved one, on these rows",
    )
    parser.add_argument(
        "--repeats", type=at_least(1), default=1, metavar="N", help="training seeds for each listed recipe"
    )
    parser.add_argument(
        "--trials", type=at_least(1), metavar="N", help="the total of complete and pruned trials to reach"
    )
    parser.add_argument(
        "--time-budget",
        type=duration,
        metavar="30m",
        help="for this call (default: 30m, unless --trials or --from is given)",
    )
    parser.add_argument("--folds", type=at_least(2), metavar="K", help="default: 5")
    parser.add_argument("--seed", type=at_least(0), metavar="N", help="default: 0")
    parser.add_argument(
        "--all-rows", action="store_true", help="take no sample of a table that is too large for the budget"
    )
    parser.add_data()
    parser.add_weak()
    parser.add_trust()
    add_worker_flags(parser)
    add_disk_flags(parser)
    add_table_flags(parser)
    return parser


def main(arguments: Namespace) -> None:
    started = time.monotonic()
    budget = arguments.time_budget or (
        math.inf if arguments.trials or arguments.members_of else DEFAULT_BUDGET
    )
    deadline = started + budget
    if sys.platform == "win32":
        raise UserError(
            "`sweep` needs Linux, macOS or WSL. A saved ensemble's `predict` works on Windows too."
        )
    # Imported here: it takes seconds, which count against the budget and which --help should not wait for.
    from orchestrator.cli.sweep_setup import plan_sweep, read_task

    workspace = Workspace(arguments.workspace)
    source = read_task(arguments, workspace)
    name = source.task.name
    log, scratch = workspace.log_file(name), workspace.ray_folder(name)
    request = resources_of(arguments, source.corpus.train.texts)
    address, joining = address_of(arguments), time.monotonic()

    with (
        workspace.sweeping(name),
        noise_in(log) as output,
        ray_backend(address, request, scratch, output.say, budget, deadline) as backend,
    ):
        if address:
            # Its first node may have taken minutes to start.
            budget = max(1, budget - (time.monotonic() - joining))
        # Chooses the space and the rows, cuts the folds, fetches the encoders, and opens or begins the sweep.
        planner = plan_sweep(arguments, workspace, source, backend, budget, output)
        rays = (
            "So short a budget starts no Ray"
            if planner.resources.in_process
            else f"Ray's own output goes to {log}"
        )
        output.say(f"{planner.resources}. {rays}")

        # The planner proposes trials, Ray's workers train their folds, and MLflow records them.
        progress = SweepProgress(output, planner, started, deadline)
        with progress.shown(), recording(workspace, planner.sweep, output.say) as record:
            listeners = [progress.on_trial, record]
            search(planner, backend, deadline, log, listeners, progress.on_activity, output.say)
        progress.conclude()

        rival = "compare" if planner.space.grid or planner.space.repeats > 1 else "ui"
        ensemble, other = (command_line(command, arguments.workspace) for command in ("ensemble", rival))
        output.say(f"Next: `{ensemble}`, or `{other}` to compare.")


if __name__ == "__main__":
    run(parser(), main)
