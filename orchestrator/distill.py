"""Teach one small encoder what a task's ensemble knows, and compare the two."""

from argparse import Namespace
from dataclasses import asdict, replace
from itertools import chain
from typing import TYPE_CHECKING

from orchestrator.cli.command import Parser, at_least, command_line, path, run
from orchestrator.cli.flags import add_layout_flags, layout_of

if TYPE_CHECKING:
    from orchestrator.cli.output import Output
    from orchestrator.distilling.comparison import StudentComparison
    from orchestrator.storage.workspace import Workspace


def parser() -> Parser:
    parser = Parser("distill", __doc__)
    parser.add_argument("task", nargs="?", metavar="TASK", help="default: that of the latest sweep")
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
    parser.add_argument("--epochs", type=at_least(1), metavar="N", help="default: 2")
    parser.add_sweep()
    parser.add_trust()
    parser.add_json()
    add_layout_flags(parser)
    return parser


def main(arguments: Namespace) -> None:
    # Imported in stages, so that --help and a mistake need not wait for torch.
    from orchestrator.cli.lookup import task_named
    from orchestrator.cli.output import Output, print_json
    from orchestrator.storage.workspace import Workspace

    output, workspace = Output.beside_json(arguments.json), Workspace(arguments.workspace, arguments.sweep)
    task = workspace.latest_sweep(task_named(arguments.task, workspace))[0].task
    with workspace.working(task):
        comparison, for_pipeline = _distill(arguments, workspace, task, output)
    following = command_line("predict", arguments.workspace, str(arguments.output), "FILE", "-o", "OUT.csv")
    also = ", or transformers.pipeline('text-classification', model=...)" * for_pipeline
    output.say("", f"Saved in {arguments.output}", f"Next: `{following}`{also}.")
    if arguments.json:
        kept = {split: comparison.score_kept(split) for split in comparison.heldout}
        folder = {"path": str(arguments.output.resolve()), "pipeline": for_pipeline}
        print_json({**folder, **asdict(comparison), "score_kept": kept, "speedup": comparison.speedup})


def _distill(
    arguments: Namespace, workspace: "Workspace", task: str, output: "Output"
) -> tuple["StudentComparison", bool]:
    from orchestrator.cli.lookup import input_files
    from orchestrator.corpus.io.texts import TextFile, Wanted
    from orchestrator.exporting.destination import Input, check_folder, staged
    from orchestrator.serving.manifest import Manifest

    teacher = workspace.latest_ensemble(task, output.say)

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

    from orchestrator.cli.scoreboard import print_student
    from orchestrator.distilling.comparison import compare
    from orchestrator.distilling.student import (
        choose_student,
        pipeline_notes,
        save_as_ensemble,
        save_for_transformers,
        suits_transformers,
        train_student,
    )
    from orchestrator.distilling.targets import (
        labelled_targets,
        teachers_sweep,
        unlabelled_targets,
        unlabelled_texts,
    )
    from orchestrator.rows import joined
    from orchestrator.serving.ensemble import Ensemble

    sweep = teachers_sweep(workspace, teacher)
    texts, left_out = unlabelled_texts(files, sweep)
    recipe, encoder, about_language = choose_student(
        workspace, sweep, manifest, arguments.model, arguments.prefix
    )
    output.say(*(note for file in files for note in file.notes), *left_out, *about_language)
    if not manifest.readers:
        output.say("This ensemble is of TF-IDF alone, which is likely to be faster than any student.")

    transfer_set = labelled_targets(sweep, manifest)
    output.say(
        f"{recipe.encoder} learns from {len(transfer_set):,} training rows and {len(texts):,} other texts."
    )
    if texts:
        with output.bar("Labelling the other texts", len(texts)) as advance:
            labelled = unlabelled_targets(Ensemble(teacher, arguments.trust_code), texts, advance)
            transfer_set = joined(transfer_set, labelled)
    with output.meter("Training the student") as show:
        recipe = replace(recipe, epochs=arguments.epochs or recipe.epochs)
        student = train_student(recipe, encoder, sweep, transfer_set, show)
    output.say(*student.notes)

    for_pipeline = suits_transformers(student, manifest)
    with staged(arguments.output, check_output) as temporary:
        save_as_ensemble(temporary, student, manifest)
        if for_pipeline:
            save_for_transformers(temporary, student, sweep.targets)
    output.say(*pipeline_notes(student, manifest) * for_pipeline)
    comparison = compare(sweep, teacher, arguments.output, output.bar)
    print_student(output, sweep.targets, comparison)
    return comparison, for_pipeline


if __name__ == "__main__":
    run(parser(), main)
