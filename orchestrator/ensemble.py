"""Build a hard-voting ensemble from a sweep's best trials, score it and save it."""

import sys
from argparse import Namespace
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from orchestrator.cli.command import Parser, command_line, path, run
from orchestrator.cli.flags import add_latency_flag, add_member_flags, add_point_flags, add_register_flag
from orchestrator.errors import SweepError, UserError

if TYPE_CHECKING:
    from orchestrator.ensembling.choice import MemberChoice
    from orchestrator.storage.sweeps import Sweep
    from orchestrator.storage.workspace import LastCall, Workspace


def parser() -> Parser:
    parser = Parser("ensemble", __doc__)
    parser.add_argument("task", nargs="?", metavar="TASK", help="default: that of the latest sweep")
    add_member_flags(parser)
    add_point_flags(parser)
    add_latency_flag(parser)
    add_register_flag(parser)
    parser.add_argument(
        "--upload-report",
        action="store_true",
        help="send the report, which quotes texts, to the store that MLFLOW_TRACKING_URI names",
    )
    parser.add_argument(
        "--data", type=path, metavar="DIR", help="read the held-out splits again (default: the sweep's copy)"
    )
    parser.add_sweep()
    parser.add_device()
    parser.add_json()
    return parser


def main(arguments: Namespace) -> None:
    # Imported in stages, so that --help and a mistake need not wait for torch.
    from orchestrator.cli.lookup import task_named
    from orchestrator.storage.workspace import Workspace

    workspace = Workspace(arguments.workspace, arguments.sweep)
    sweep, _ = workspace.latest_sweep(task_named(arguments.task, workspace))
    with workspace.working(sweep.task):
        # Read again, since a workspace of format 1 has just been migrated.
        _build(arguments, workspace, *workspace.latest_sweep(sweep.task))


def _build(arguments: Namespace, workspace: "Workspace", sweep: "Sweep", call: "LastCall") -> None:
    from orchestrator.cli.output import Output, print_json

    # Progress is kept apart, so that the output begins with the warnings.
    output, progress = Output.beside_json(arguments.json), Output(sys.stderr)
    if arguments.data:
        _read_heldout_again(sweep, call, arguments.data)
    # Before the long work, so that damage is found at once.
    splits = sweep.heldout()

    from orchestrator.cli.member_flags import chosen, goals_of, outside_answers
    from orchestrator.tracking.models import check_model_name, registered_ensemble

    if arguments.register is not None:
        check_model_name(arguments.register)
    if arguments.register and arguments.outside:
        raise UserError("MLflow cannot serve an ensemble that needs outside predictions. Leave out one flag.")
    if arguments.max_latency and arguments.outside:
        raise UserError("An outside member's latency is not known. Leave out --outside or --max-latency.")
    goals = goals_of(arguments, sweep, call)
    validated, outside = outside_answers(arguments, sweep, call, splits, progress)
    choice = replace(chosen(arguments, sweep, validated, progress), goals=goals)

    from orchestrator.cli.label_errors import write_label_errors
    from orchestrator.cli.scoreboard import print_next_step, print_result
    from orchestrator.ensembling.heldout import score_split
    from orchestrator.ensembling.latency import saved_and_timed, saved_within
    from orchestrator.ensembling.previous import against_previous, dropped_points
    from orchestrator.ensembling.result import Result
    from orchestrator.ensembling.saving import save
    from orchestrator.execution.retraining import Retrainer
    from orchestrator.reporting.page import write_report
    from orchestrator.search.members import write_reproduction
    from orchestrator.serving.manifest import SCORES, SPACE, TASK
    from orchestrator.storage.files import write_json
    from orchestrator.tracking.ensembles import record_result

    retrain = Retrainer(workspace, sweep, progress.say, progress.meter)
    columns = call.text_column, *call.more_text_columns
    every = [matrix for answers in (validated, *outside.values()) for matrix in answers.values()]

    def keep(members: "MemberChoice") -> Path:
        return save(
            workspace,
            sweep,
            members,
            *columns,
            table=call.table,
            retrain=retrain,
            tell=progress.say,
            outside=every,
        )

    if arguments.max_latency:
        progress.say("Timing the candidates on one core.")
        saved = saved_within(sweep, choice, arguments.max_latency, keep)
    else:
        saved = saved_and_timed(sweep, choice, keep)
    # The folder itself is scored, so the figures are those of what is shipped.
    choice, ensemble, folder, heldout = saved.choice, saved.ensemble, saved.ensemble.folder, {}
    for split, rows in splits.items():
        with progress.bar(f"Labelling the split {split}", len(rows)) as advance:
            given = {name: outside[split][name] for name in ensemble.manifest.outside}
            heldout[split] = score_split(ensemble, sweep, choice, split, rows, advance, given)
    replaced = registered_ensemble(workspace, sweep.task, arguments.register) if arguments.register else None
    previous = against_previous(workspace, sweep, ensemble, splits, heldout, progress.bar, replaced)
    result = Result(sweep.task, folder, sweep.targets, choice, heldout, previous, saved.speed, saved.limited)
    print_result(output, result)
    output.say(*dropped_points(workspace, ensemble.manifest, replaced))
    scores = {key: value for key, value in result.stored_json().items() if key != "path"}
    with workspace.publishing(sweep.task):
        write_json(folder / SCORES, scores)
        write_reproduction(folder, workspace, sweep, call, ensemble.manifest)
        workspace.remember_ensemble(sweep.task, folder)
        report = workspace.report_file(sweep.task, folder)
        write_report(report, sweep, result, ensemble)
        errors = workspace.label_errors_file(sweep.task, folder)
        output.say(
            "", f"Saved in {folder}", f"Report: {report}", *write_label_errors(errors, sweep, call, result)
        )
        output.say(f"With the data, that folder's {TASK} and {SPACE} train these members again.")
        name, upload = arguments.register, arguments.upload_report
        if model := record_result(workspace, sweep, result, report, name, output.say, upload_report=upload):
            output.say(f"MLflow model: {model}")
    if arguments.register and model is None:
        raise SweepError(
            f"The ensemble is saved, but not registered as {arguments.register!r}: MLflow failed."
        )
    trust = ["--trust-code"] * bool(ensemble.manifest.code)
    flags = [*trust, *(f"--outside={name}=ITS_FILE" for name in ensemble.manifest.outside)]
    flags += ["--sweep", sweep.name] * bool(arguments.sweep)
    following = command_line("predict", arguments.workspace, sweep.task, "FILE", "-o", "OUT.csv", *flags)
    print_next_step(output, result, following)
    if arguments.json:
        places = {"report": str(report), "label_errors": str(errors), "mlflow_model": model}
        print_json(
            {**result.to_json(), "previous": previous and previous.to_json(), **result.speed_json(), **places}
        )


def _read_heldout_again(sweep: "Sweep", call: "LastCall", data: Path) -> None:
    from orchestrator.corpus.load import load_task, parted, read_corpus
    from orchestrator.plugins import is_plugin
    from orchestrator.storage.files import DamagedError
    from orchestrator.storage.sweeps import SWEEP_AGAIN, data_hash

    try:
        task = load_task(call.source)
    except UserError as error:
        raise DamagedError(Path(call.source), SWEEP_AGAIN) from error
    # The metrics are the sweep's own copies, whatever has become of the user's files.
    pinned = {target.name: {"metric": target.metric} for target in sweep.targets if is_plugin(target.metric)}
    targets = {name: spec.model_copy(update=pinned.get(name)) for name, spec in task.spec.targets.items()}
    task = replace(task, spec=task.spec.model_copy(update={"targets": targets}))
    corpus = parted(read_corpus(task, data, call.weak, as_format_1=sweep.format == 1), task)
    if data_hash(corpus) != sweep.design.data_hash:
        raise UserError(
            f"The training rows in {data} are not those that {sweep.task!r} was swept on. "
            "Leave out --data, or sweep them first."
        )
    sweep.store_heldout(corpus.heldout)


if __name__ == "__main__":
    run(parser(), main)
