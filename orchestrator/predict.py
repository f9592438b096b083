"""Label each row of a table with a saved ensemble."""

import sys
from argparse import Namespace

from orchestrator.console.command import Parser, path, run
from orchestrator.console.layout_flags import add_layout_flags, layout_of


def parser() -> Parser:
    parser = Parser("predict", __doc__)
    parser.add_argument("ensemble", metavar="TASK|FOLDER", help="a task's latest ensemble, or a saved folder")
    parser.add_argument(
        "file", type=path, metavar="FILE", help="CSV, TSV, xlsx, JSON Lines, Parquet or lines of text"
    )
    parser.add_argument(
        "-o", "--output", type=path, required=True, metavar="OUT.csv", help="the file to write"
    )
    parser.add_argument(
        "--text",
        action="append",
        default=[],
        metavar="COLUMN",
        help="repeats (default: the columns that the ensemble was trained on, or a usual name)",
    )
    parser.add_argument("--id", metavar="COLUMN", help="default: a usual name, or else row numbers")
    parser.add_argument(
        "--keep", action="append", default=[], metavar="COLUMN", help="copy this input column; repeats"
    )
    parser.add_argument("--keep-all", action="store_true", help="copy every input column")
    parser.add_argument("--ungated", action="store_true", help="answer a child whatever its parent's vote")
    add_layout_flags(parser)
    return parser


def main(arguments: Namespace) -> None:
    # Imported here so that --help is quick. torch waits for `open_folder`, after the input is checked.
    from orchestrator.console.labelled_rows import LabelledRows
    from orchestrator.console.lookup import ensemble_folder
    from orchestrator.console.output import Output
    from orchestrator.corpus.texts import TextFile, Wanted
    from orchestrator.serving.spreadsheet import check_output, write_csv
    from orchestrator.shipped import open_folder, read_manifest

    output = Output(sys.stderr)
    folder = ensemble_folder(arguments.ensemble, arguments.workspace)
    trained_on = read_manifest(folder).text_columns
    check_output(arguments.output, arguments.file)
    wanted = Wanted(arguments.text, arguments.id, arguments.keep, arguments.keep_all, trained_on)
    file = TextFile(arguments.file, wanted, layout_of(arguments))
    output.say(*file.notes)

    rows = LabelledRows(file, open_folder(folder), arguments.ungated)
    output.say(*(f"The input's column {old!r} is written as {new!r}." for old, new in rows.renamed))
    with output.bar("Labelling", file.count) as advance:
        guarded = write_csv(rows.frames(advance), arguments.output)
    if guarded:
        output.say(
            f"Cells that a spreadsheet would run as a formula got an apostrophe in front: {guarded:,}."
        )
    output.say(f"Wrote {arguments.output}")


if __name__ == "__main__":
    run(parser(), main)
