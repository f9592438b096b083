"""Write each trial's and the vote's out-of-fold predictions, with the rows' ids, folds and gold labels."""

import sys
from argparse import Namespace

from orchestrator.cli.command import Parser, path, run
from orchestrator.cli.flags import add_member_flags, listed


def parser() -> Parser:
    parser = Parser("oof", __doc__)
    parser.add_argument("task", nargs="?", metavar="TASK", help="default: that of the latest sweep")
    parser.add_argument(
        "-o", "--output", type=path, required=True, metavar="OUT.csv", help="or .xlsx, .jsonl or .parquet"
    )
    parser.add_argument("--force", action="store_true", help="replace a file that is no earlier output")
    parser.add_argument(
        "--trials", type=listed, metavar="3,8", help="those to write (default: all complete ones)"
    )
    add_member_flags(parser)
    parser.add_sweep()
    parser.add_json()
    return parser


def main(arguments: Namespace) -> None:
    # Imported here so that --help is quick.
    from orchestrator.cli.lookup import input_files, task_named
    from orchestrator.cli.output import Output, print_json
    from orchestrator.storage.workspace import Workspace

    output, workspace = Output(sys.stderr), Workspace(arguments.workspace, arguments.sweep)
    sweep, call = workspace.latest_sweep(task_named(arguments.task, workspace))

    from orchestrator.cli.member_flags import chosen, outside_answers
    from orchestrator.cli.out_of_fold import holds_out_of_fold, out_of_fold_frames
    from orchestrator.cli.predictions import (
        XLSX,
        apostrophe_note,
        check_sheet,
        check_suffix,
        write_predictions,
    )
    from orchestrator.ensembling.ablation import complete_trials
    from orchestrator.exporting.destination import check_file, staged_file

    def check_output() -> None:
        files = [file for _, file in arguments.outside]
        inputs = input_files(arguments.workspace, sweep.folder, arguments.task, files)
        check_file(arguments.output, inputs, holds_out_of_fold, arguments.force)

    check_suffix(arguments.output)
    check_output()
    trials = complete_trials(sweep, arguments.trials)
    with workspace.working(sweep.task):
        choice = chosen(arguments, sweep, outside_answers(arguments, sweep, call, {}, output)[0], output)
    rows, header = len(choice.truth), list(next(out_of_fold_frames(sweep, trials, choice)).columns)
    if arguments.output.suffix.lower() == XLSX:
        check_sheet(arguments.output, header, rows, ([each] for each in sweep.train.ids))
    with staged_file(arguments.output, check_output) as temporary:
        guarded = write_predictions(out_of_fold_frames(sweep, trials, choice), temporary)
    output.say(*apostrophe_note(guarded))
    if left := len(sweep.train) + len(sweep.spare or ()) - rows:
        output.say(
            f"The other {left:,} training rows were not validated, and have no out-of-fold prediction."
        )
    output.say(f"Wrote {rows:,} rows to {arguments.output}")
    if arguments.json:
        numbers = [trial.number for trial in trials]
        print_json(
            {"path": str(arguments.output.resolve()), "rows": rows, "trials": numbers, "columns": header}
        )


if __name__ == "__main__":
    run(parser(), main)
