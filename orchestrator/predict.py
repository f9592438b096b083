"""Label each row of a table with a saved ensemble."""

import sys
from argparse import Namespace

from orchestrator.console.command import Parser, path, run


def parser() -> Parser:
    parser = Parser("predict", __doc__)
    parser.add_argument("ensemble", metavar="TASK|FOLDER", help="a task's latest ensemble, or a saved folder")
    parser.add_argument(
        "file", type=path, metavar="FILE", help="CSV, TSV, JSON Lines, Parquet or lines of text"
    )
    parser.add_argument(
        "-o", "--output", type=path, required=True, metavar="OUT.csv", help="the file to write"
    )
    parser.add_argument("--text", metavar="COLUMN", help="default: the task's text column, or a usual name")
    parser.add_argument("--id", metavar="COLUMN", help="default: a usual name, or else row numbers")
    parser.add_argument("--ungated", action="store_true", help="answer a child whatever its parent's vote")
    return parser


def main(arguments: Namespace) -> None:
    # Imported in stages, so that --help and a mistake need not wait for torch.
    from orchestrator.console.lookup import ensemble_folder
    from orchestrator.console.output import Output
    from orchestrator.corpus.tables import read_texts
    from orchestrator.serving.columns import as_frame, unused
    from orchestrator.serving.manifest import Manifest
    from orchestrator.serving.spreadsheet import check_output, write_csv

    output = Output(sys.stderr)
    folder = ensemble_folder(arguments.ensemble, arguments.workspace)
    manifest = Manifest.read(folder)
    rows = read_texts(arguments.file, arguments.text, arguments.id, hints=[manifest.text_column])
    check_output(arguments.output, arguments.file)
    output.say(*rows.notes)

    from orchestrator.serving.ensemble import Ensemble

    with output.bar("Labelling", len(rows.texts)) as advance:
        vote = Ensemble(folder).vote(rows.texts, advance)
    frame = as_frame(manifest.targets, vote, arguments.ungated)
    frame.insert(0, unused(rows.id_name, frame.columns), list(rows.ids))
    if guarded := write_csv(frame, arguments.output):
        output.say(
            f"Cells that a spreadsheet would run as a formula got an apostrophe in front: {guarded:,}."
        )
    output.say(f"Wrote {arguments.output}")


if __name__ == "__main__":
    run(parser(), main)
