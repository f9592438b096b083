"""Teach one small encoder what an ensemble knows, and compare the two."""

import tempfile
import time
from argparse import Namespace
from dataclasses import asdict, replace
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

from orchestrator.cli.command import Parser, at_least, command_line, duration, path, run
from orchestrator.cli.flags import add_latency_flag, add_layout_flags, add_register_flag, layout_of
from orchestrator.errors import UserError

if TYPE_CHECKING:
    from orchestrator.cli.output import Output
    from orchestrator.distilling.comparison import StudentComparison
    from orchestrator.storage.workspace import Workspace


def parser() -> Parser:
    parser = Parser("distill", __doc__)
    parser.add_argument(
        "task", nargs="?", metavar="TASK|FOLDER", help="default: the task of the latest sweep"
    )
    parser.add_argument("-o", "--output", type=path, required=True, metavar="DIR", help="a new folder")
    parser.add_argument("--force", action="store_true", help="write into a folder of other files")
    parser.add_argument(
        "--unlabelled",
        type=path,
        action="append",
        default=[],
        metavar="FILE",
        help="more texts, for the ensemble to label; repeats",
    )
    parser.add_argument(
        "--text", action="append", default=[], metavar="COLUMN", help="their text column; repeats"
    )
    parser.add_argument("--model", metavar="ID", help="the student's encoder (default: MiniLM)")
    parser.add_argument("--prefix", metavar="TEXT", help="default: that of a member with the same encoder")
    parser.add_argument("--epochs", type=at_least(1), metavar="N", help="default: 2, or up to 10 in a budget")
    parser.add_argument("--time-budget", type=duration, metavar="TIME", help="until it is saved, such as 5m")
    add_latency_flag(parser)
    add_register_flag(parser)
    parser.add_sweep()
    parser.add_trust()
    parser.add_device()
    parser.add_json()
    add_layout_flags(parser)
    return parser


def main(arguments: Namespace) -> None:
    deadline = arguments.time_budget and time.monotonic() + arguments.time_budget
    # Imported in stages, so that --help and a mistake need not wait for torch.
    from orchestrator.cli.lookup import ensemble_folder
    from orchestrator.cli.output import Output, print_json
    from orchestrator.cli.registering import check_name, registered
    from orchestrator.exporting.description import is_export
    from orchestrator.serving.manifest import Manifest
    from orchestrator.storage.workspace import Workspace

    output, workspace = Output.beside_json(arguments.json), Workspace(arguments.workspace, arguments.sweep)
    if arguments.task:
        teacher = ensemble_folder(arguments.task, arguments.workspace, output.say, arguments.sweep)
    else:
        teacher = workspace.latest_ensemble(workspace.current_sweep(None).task, output.say)
    if is_export(teacher):
        raise UserError(f"{teacher} is an export. Give the task or the saved ensemble that it came from.")
    check_name(arguments.register)
    with workspace.working(Manifest.read(teacher).task):
        comparison, for_pipeline = _distill(arguments, workspace, teacher, deadline, output)
    took = comparison.one_core["student"].latency_ms
    if arguments.max_latency and took > 1000 * arguments.max_latency:
        output.say("Warning: the student is over --max-latency, though its layers were timed within it.")
    output.say("", f"Saved in {arguments.output}")
    places = {
        "path": str(arguments.output.resolve()),
        "mlflow_model": registered(arguments, "student", output),
    }
    following = command_line("predict", arguments.workspace, str(arguments.output), "FILE", "-o", "OUT.csv")
    output.say(f"Next: `{following}`{', or transformers.pipeline(...)' * for_pipeline}.")
    if arguments.json:
        kept = {split: comparison.score_kept(split) for split in comparison.heldout}
        measured = asdict(comparison)
        speeds = measured.pop("one_core")
        measured |= {key: {model: own[key] for model, own in speeds.items()} for key in speeds["student"]}
        print_json(
            {
                **places,
                "pipeline": for_pipeline,
                **measured,
                "score_kept": kept,
                "speedup": comparison.speedup,
            }
        )


def _distill(
    arguments: Namespace, workspace: "Workspace", teacher: Path, deadline: float | None, output: "Output"
) -> tuple["StudentComparison", bool]:
    from orchestrator.cli.lookup import input_files
    from orchestrator.corpus.io.texts import TextFile, Wanted
    from orchestrator.exporting.destination import Input, check_folder, staged
    from orchestrator.serving.manifest import Manifest

    def check_output() -> None:
        encoder = [Input(path(arguments.model), "the folder of --model")] if arguments.model else []
        inputs = input_files(arguments.workspace, teacher, arguments.task, arguments.unlabelled)
        check_folder(arguments.output, chain(encoder, inputs), "student", arguments.force)

    check_output()
    manifest = Manifest.read(teacher)
    manifest.refuse_outside("distilled")
    manifest.allow_code(teacher, arguments.trust_code)
    wanted = Wanted.of(manifest, arguments.text)
    files = [TextFile(file, wanted, layout_of(arguments)) for file in arguments.unlabelled]

    import numpy as np

    from orchestrator.cli.scoreboard import print_student
    from orchestrator.corpus.load import load_task
    from orchestrator.distilling.calibrating import Withheld
    from orchestrator.distilling.comparison import compare
    from orchestrator.distilling.sizing import Allowance, sized, teachers_encoders
    from orchestrator.distilling.student import (
        Budget,
        default_student,
        pipeline_notes,
        save_as_ensemble,
        save_for_transformers,
        suits_transformers,
        train_student,
    )
    from orchestrator.distilling.targets import (
        labelled_in_time,
        labelled_targets,
        teachers_sweep,
        unlabelled_texts,
    )
    from orchestrator.evaluating.evaluation import scored_targets
    from orchestrator.rows import Rows, joined
    from orchestrator.serving.ensemble import Ensemble, one_core_speed

    sweep, limits = teachers_sweep(workspace, teacher), Allowance(arguments.max_latency, deadline)
    withheld = None
    if sweep:
        specs = (load_task(str(each)).spec for each in workspace.task_files(sweep.task, sweep.folder)[:1])
        withheld = Withheld.of(sweep, manifest, grouped=any(each.group or each.fold_column for each in specs))
    scored = [text for rows in (sweep.heldout().values() if sweep else ()) for text in rows.texts]
    texts, left_out = unlabelled_texts(files, manifest, [*scored, *(withheld.texts if withheld else ())])
    if not (sweep or texts):
        raise UserError(
            f"{teacher} holds no rows, and its sweep is not in {workspace.root}. Give texts for it to label "
            "with --unlabelled FILE, or its own --workspace."
        )
    rows = (
        sweep.train
        if sweep
        else Rows(("",) * len(texts), tuple(texts), np.zeros((len(texts), 1), np.float32))
    )
    outline, about_language = default_student(workspace, rows, manifest, arguments.model, arguments.prefix)
    output.say(*(note for file in files for note in file.notes), *left_out, *about_language)
    if not manifest.readers:
        output.say("This ensemble is of TF-IDF alone, which is likely to be faster than any student.")

    metric_notes: list[str] = []
    # A metric is code, which only the user's own sweep may name unasked.
    targets = sweep.targets if sweep else scored_targets(manifest, None, arguments.trust_code, metric_notes)
    ensemble = Ensemble(teacher, arguments.trust_code)
    speeds = {"ensemble": one_core_speed(ensemble, rows.texts)}
    parts = [labelled_targets(sweep, manifest, withheld.untaught)] if sweep and withheld else []
    others, notes = labelled_in_time(ensemble, texts, limits.seconds_left, output.bar)
    del ensemble
    transfer_set = joined(*parts, *others)
    if limits.latency or limits.deadline:
        own = (
            teachers_encoders(workspace, sweep, manifest, outline.recipe)
            if sweep and not arguments.model
            else ()
        )
        theirs = speeds["ensemble"].latency_ms / 1000
        outline = sized(outline, list(own), rows.texts, manifest, limits, theirs, len(transfer_set))
    output.say(
        *metric_notes,
        *notes,
        f"{outline} learns from {sum(map(len, parts)):,} training rows and "
        f"{sum(map(len, others)):,} other texts."
        + (f" {len(withheld.texts):,} more rows are kept for its probabilities." if withheld else ""),
    )
    budget = Budget(arguments.time_budget or 0, deadline, arguments.epochs)
    recipe = replace(outline.recipe, epochs=arguments.epochs or outline.recipe.epochs)
    with tempfile.TemporaryDirectory() as scratch:
        encoder = outline.cut_in(Path(scratch, "encoder"))
        with output.meter("Training the student") as show:
            student = train_student(
                recipe, encoder, replace(manifest, targets=targets), transfer_set, withheld, budget, show
            )
        output.say(*student.notes)
        for_pipeline = suits_transformers(student, manifest)
        with staged(arguments.output, check_output) as temporary:
            save_as_ensemble(temporary, student, manifest)
            if for_pipeline:
                save_for_transformers(temporary, student, manifest.targets)
    output.say(*pipeline_notes(student, manifest) * for_pipeline)
    speeds = {"student": one_core_speed(Ensemble(arguments.output), rows.texts), **speeds}
    comparison = compare(sweep, teacher, arguments.output, speeds, output.bar)
    print_student(output, manifest.targets, comparison)
    return comparison, for_pipeline


if __name__ == "__main__":
    run(parser(), main)
