"""Search encoders, losses and sampling over k folds. Run again, it resumes."""

import math
import time
from argparse import Namespace
from functools import partial
from typing import TYPE_CHECKING

from orchestrator.cli.command import TASK_HELP, Parser, at_least, command_line, duration, run
from orchestrator.cli.flags import add_disk_flags, add_table_flags, add_worker_flags, address_of, task_of

if TYPE_CHECKING:
    from orchestrator.cli.output import Output
    from orchestrator.execution.backends import RayBackend
    from orchestrator.rows import Corpus
    from orchestrator.search.planner import Planner
    from orchestrator.storage.sweeps import Sweep
    from orchestrator.storage.workspace import Workspace
    from orchestrator.targets import Indices

DEFAULT_BUDGET = 30 * 60


def parser() -> Parser:
    parser = Parser("sweep", __doc__)
    parser.add_argument("task", metavar="TASK", help=TASK_HELP)
    parser.add_argument(
        "--space",
        metavar="NAME|FILE",
        help="default: gpu where there is one, else table, or cpu for a built-in corpus",
    )
    parser.add_argument(
        "--model", action="append", default=[], metavar="ID", help="replaces the space's encoders; repeats"
    )
    parser.add_argument(
        "--trials", type=at_least(1), metavar="N", help="the total of complete and pruned trials to reach"
    )
    parser.add_argument(
        "--time-budget",
        type=duration,
        metavar="30m",
        help="for this call (default: 30m, unless --trials is given)",
    )
    parser.add_argument("--folds", type=at_least(2), default=5, metavar="K", help="default: 5")
    parser.add_argument("--seed", type=at_least(0), default=0, metavar="N", help="default: 0")
    parser.add_argument(
        "--all-rows", action="store_true", help="take no sample of a table that is too large for the budget"
    )
    parser.add_data()
    parser.add_weak()
    add_worker_flags(parser)
    add_disk_flags(parser)
    add_table_flags(parser)
    return parser


def main(arguments: Namespace) -> None:
    # Before the slow imports, which count against the budget.
    started = time.monotonic()
    budget = arguments.time_budget or (math.inf if arguments.trials else DEFAULT_BUDGET)
    deadline = started + budget

    # Imported in stages, so that --help and a mistake in the task need not wait for torch.
    from orchestrator.cli.lookup import data_folder
    from orchestrator.cli.output import Output, noise_in
    from orchestrator.cli.task_names import check_name
    from orchestrator.corpus.load import load_corpus
    from orchestrator.corpus.task import task_file_text
    from orchestrator.search import format_1
    from orchestrator.storage.files import remove
    from orchestrator.storage.workspace import LastCall, Workspace

    output, workspace = Output(), Workspace(arguments.workspace)
    task = task_of(arguments)
    data = data_folder(arguments.data, workspace, task.name)
    begun = format_1.begun_corpus(workspace, task, data, arguments.weak, arguments.folds, arguments.seed)
    corpus = begun or load_corpus(task, data, arguments.weak)
    output.say(*check_name(workspace, task, corpus, named=bool(arguments.name)))
    folds = _introduce(arguments, corpus, output)

    from orchestrator.execution.backends import ray_backend
    from orchestrator.search.preparation import encoder_notes, resume_notes
    from orchestrator.search.resources import ResourceRequest

    log, scratch = workspace.log_file(task.name), workspace.ray_folder(task.name)
    request = ResourceRequest(
        arguments.workers, arguments.cpus_per_worker, arguments.gpus_per_worker, arguments.concurrent_trials
    )
    with (
        workspace.sweeping(task.name),
        noise_in(log) as output,
        ray_backend(address_of(arguments), request, scratch, output.say) as backend,
    ):
        workspace.set_limits(task.name, arguments.disk_limit, arguments.trunk_limit)
        previous = workspace.latest_sweep(task.name)[0] if workspace.last_call(task.name) else None
        plan = partial(
            _plan, arguments, workspace, backend, budget, previous, task.spec.reader == "table", output
        )
        stored = workspace.sweep_folders(task.name)
        planner = plan(corpus, folds)
        if begun and planner.sweep.folder in stored:
            output.say(format_1.NOTE)
        elif begun:
            # Another sample or listed system is a new sweep after all, and must not take over the old folds.
            remove(planner.sweep.folder)
            output.say("This call does not carry on the earlier sweep, so the rows are read afresh.")
            corpus = load_corpus(task, data, arguments.weak)
            planner = plan(corpus, _introduce(arguments, corpus, output))
        output.say(*resume_notes(planner, previous))
        source = workspace.keep_task(task.name, partial(task_file_text, task))
        first_text, *more_texts = corpus.text_columns
        call = LastCall(
            planner.sweep.folder.name,
            str(source),
            str(data),
            arguments.weak,
            first_text,
            time.time(),
            more_texts,
            corpus.table.id_column,
            corpus.table.given_columns,
        )
        workspace.remember(task.name, call)
        output.say(*encoder_notes(planner), f"{planner.resources}. Ray's own output goes to {log}")
        planner.job_builder.trim_cache()

        from orchestrator.cli.progress import SweepProgress
        from orchestrator.execution.run import search
        from orchestrator.tracking.background import recording

        progress = SweepProgress(output, planner, started, deadline)
        with progress.shown(), recording(workspace, planner.sweep, output.say) as record:
            search(
                planner, backend, deadline, log, [progress.on_trial, record], progress.on_activity, output.say
            )
        progress.conclude()
        ensemble, ui = (command_line(name, arguments.workspace) for name in ("ensemble", "ui"))
        output.say(f"Next: `{ensemble}`, or `{ui}` to compare.")


def _introduce(arguments: Namespace, corpus: "Corpus", output: "Output") -> "Indices":
    """Cuts the folds, and says what was read and what may mislead."""
    from orchestrator.corpus.checks.shortcuts import shortcut_warnings
    from orchestrator.corpus.folds import assign_folds, fold_warnings
    from orchestrator.corpus.profile import target_lines

    folds = assign_folds(corpus, arguments.folds, arguments.seed)
    output.say(f"{corpus.name}: {len(corpus.train):,} training rows in {arguments.folds} folds.")
    output.say(*target_lines(corpus.targets), *corpus.notes, *fold_warnings(corpus, folds))
    output.say(*(f"Warning: {warning.message}" for warning in shortcut_warnings(corpus)))
    return folds


def _plan(
    arguments: Namespace,
    workspace: "Workspace",
    backend: "RayBackend",
    budget: float,
    previous: "Sweep | None",
    own_table: bool,
    output: "Output",
    corpus: "Corpus",
    folds: "Indices",
) -> "Planner":
    """Fits the space to the rows and the budget, and begins the sweep or opens it again."""
    from orchestrator.corpus.folds import assign_folds
    from orchestrator.search.adapting import SweepRequest, adapt
    from orchestrator.search.preparation import choose_space, prepare
    from orchestrator.search.sizing import sampled

    resources = backend.resources()
    space, about_space = choose_space(arguments.space, arguments.model, resources.gpus_each > 0, own_table)
    output.say(about_space, *["Only the first fold is validated on."] * space.single_split)
    request = SweepRequest(
        arguments.folds, arguments.seed, resources, budget, arguments.all_rows, arguments.trials
    )
    space, sample, notes = adapt(workspace, corpus, space, request, previous)
    if sample:
        folds = assign_folds(sampled(corpus, sample), arguments.folds, arguments.seed)
    output.say(*notes, f"Loading {', '.join(space.values('encoder'))}.")
    return prepare(
        workspace,
        corpus,
        folds,
        arguments.seed,
        space,
        arguments.trials,
        sample,
        resources_for=backend.resources,
        tell=output.say,
    )


if __name__ == "__main__":
    run(parser(), main, if_stopped="Stopped. Finished folds are kept: run the same command to carry on.")
