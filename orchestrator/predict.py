"""Label each row of a table with a saved ensemble."""

import sys
from argparse import Namespace

from orchestrator.cli.command import Parser, path, run
from orchestrator.cli.flags import add_layout_flags, add_outside_flag, add_text_flags, layout_of


def parser() -> Parser:
    parser = Parser("predict", __doc__)
    parser.add_argument("ensemble", metavar="TASK|FOLDER", help="a task's ensemble, or a saved folder")
    parser.add_argument(
        "file", type=path, metavar="FILE", help="CSV, TSV, xlsx, JSON Lines, Parquet or lines of text"
    )
    parser.add_argument(
        "-o", "--output", type=path, required=True, metavar="OUT.csv", help="or .xlsx, .jsonl or .parquet"
    )
    parser.add_argument("--force", action="store_true", help="replace a file that is no earlier output")
    add_text_flags(parser)
    parser.add_argument(
        "--keep", action="append", default=[], metavar="COLUMN", help="copy this input column; repeats"
    )
    parser.add_argument("--keep-all", action="store_true", help="copy every input column")
    parser.add_argument("--ungated", action="store_true", help="answer a child whatever its parent's vote")
    parser.add_argument("--each-member", action="store_true", help="also write each member's own answer")
    parser.add_argument("--probabilities", action="store_true", help="also write calibrated probabilities")
    parser.add_argument("--explain", action="store_true", help="also write the words that support each label")
    add_outside_flag(parser)
    parser.add_sweep()
    parser.add_trust()
    parser.add_device()
    add_layout_flags(parser)
    return parser


def main(arguments: Namespace) -> None:
    # Imported here so that --help is quick. torch waits for `open_folder`, after the input is checked.
    from orchestrator.cli.lookup import ensemble_folder, input_files
    from orchestrator.cli.output import Output
    from orchestrator.cli.outside_files import outside_for
    from orchestrator.cli.predictions import (
        XLSX,
        LabelledRows,
        apostrophe_note,
        check_sheet,
        check_suffix,
        holds_predictions,
        write_predictions,
    )
    from orchestrator.corpus.io.texts import TextFile, Wanted
    from orchestrator.exporting.destination import check_file, staged_file
    from orchestrator.models.tokenization import cut_note
    from orchestrator.serving.columns import Columns
    from orchestrator.shipped import open_folder, read_manifest

    output = Output(sys.stderr)
    folder = ensemble_folder(arguments.ensemble, arguments.workspace, output.say, arguments.sweep)
    manifest = read_manifest(folder)
    points = [point.goal.name for point in manifest.operating_points]

    def check_output() -> None:
        files = [arguments.file, *(file for _, file in arguments.outside)]
        inputs = input_files(arguments.workspace, folder, arguments.ensemble, files)
        check_file(arguments.output, inputs, lambda path: holds_predictions(path, points), arguments.force)

    check_suffix(arguments.output)
    check_output()
    columns = Columns(arguments.ungated, arguments.each_member, arguments.probabilities, arguments.explain)
    columns.check(manifest)
    wanted = Wanted.of(
        manifest, arguments.text, arguments.id, keep=arguments.keep, keep_all=arguments.keep_all
    )
    file = TextFile(arguments.file, wanted, layout_of(arguments))
    output.say(*file.notes)
    outside = outside_for(file, manifest, arguments.outside, output)

    model = open_folder(folder, arguments.trust_code)
    rows = LabelledRows(file, model, columns, outside)
    if arguments.output.suffix.lower() == XLSX:
        copied = ([row.id, *row.kept] for batch in file.batches() for row in batch)
        check_sheet(arguments.output, rows.header, file.count, copied)
    output.say(*(f"The input's column {old!r} is written as {new!r}." for old, new in rows.renamed))
    with (
        staged_file(arguments.output, check_output) as temporary,
        output.bar("Labelling", file.count) as advance,
    ):
        # Cells that are copied from a file that others cannot read stay so.
        temporary.touch((0o600 | arguments.file.stat().st_mode & 0o066) if file.kept_names else 0o666)
        guarded = write_predictions(rows.frames(advance), temporary)
    output.say(*apostrophe_note(guarded))
    output.say(*(cut_note(count, window, "the model") for window, count in rows.cut.items()))
    output.say(f"Wrote {arguments.output}")
    unreachable = (point.warning for point in manifest.operating_points if not point.reachable)
    output.say(*(f"Warning: {warning.message}" for warning in (*rows.counter.warnings(), *unreachable)))


if __name__ == "__main__":
    run(parser(), main)
