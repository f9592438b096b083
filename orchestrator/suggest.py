"""Pick the unlabelled rows that are most worth labelling: uncertain ones that are unlike each other."""

import sys
from argparse import Namespace

from orchestrator.cli.command import Parser, at_least, path, run
from orchestrator.cli.flags import add_layout_flags, add_outside_flag, add_text_flags, layout_of
from orchestrator.errors import UserError, counted


def parser() -> Parser:
    parser = Parser("suggest", __doc__)
    parser.add_argument(
        "model", metavar="MODEL", help="a task, or the folder of an ensemble, student or export"
    )
    parser.add_argument("file", type=path, metavar="FILE", help="a table of texts")
    parser.add_argument("-n", "--count", type=at_least(1), default=100, metavar="N", help="default: 100")
    parser.add_argument(
        "-o", "--output", type=path, required=True, metavar="OUT.csv", help="or .xlsx, .jsonl or .parquet"
    )
    parser.add_argument("--force", action="store_true", help="replace that file, and any labels in it")
    add_text_flags(parser)
    add_outside_flag(parser)
    parser.add_sweep()
    parser.add_trust()
    parser.add_device()
    parser.add_json()
    add_layout_flags(parser)
    return parser


def main(arguments: Namespace) -> None:
    # Imported here so that --help is quick. torch waits for `open_folder`, after the input is checked.
    import pandas as pd

    from orchestrator.cli.lookup import ensemble_folder, input_files
    from orchestrator.cli.output import Output, print_json
    from orchestrator.cli.outside_files import outside_for
    from orchestrator.cli.predictions import (
        XLSX,
        apostrophe_note,
        check_sheet,
        check_suffix,
        write_predictions,
    )
    from orchestrator.corpus.io.texts import TextFile, TextRow, Wanted
    from orchestrator.evaluating.evaluation import sweep_behind
    from orchestrator.evaluating.pool import Pool
    from orchestrator.exporting.destination import check_file, staged_file
    from orchestrator.serving.columns import require_probabilities
    from orchestrator.shipped import open_folder, read_manifest

    output = Output(sys.stderr)
    folder = ensemble_folder(arguments.model, arguments.workspace, output.say, arguments.sweep)
    require_probabilities(manifest := read_manifest(folder))

    def check_output() -> None:
        files = [arguments.file, *(file for _, file in arguments.outside)]
        inputs = input_files(arguments.workspace, folder, arguments.model, files)
        # An earlier list cannot be told from one that somebody has labelled since.
        check_file(arguments.output, inputs, lambda _: False, arguments.force)

    check_suffix(arguments.output)
    check_output()
    wanted = Wanted.of(manifest, arguments.text, arguments.id, keep_all=True)
    file = TextFile(arguments.file, wanted, layout_of(arguments))
    output.say(*file.notes)
    outside = outside_for(file, manifest, arguments.outside, output)
    header = file.in_place(file.id_name, file.kept_names)
    if len(set(header)) < len(header):
        raise UserError(f"{file.path} has two columns of one name. Rename one.")
    cells = (file.in_place(row.id, row.kept) for batch in file.batches() for row in batch)
    pool = Pool[TextRow](manifest, arguments.count, sweep_behind(folder), header, cells)

    model = open_folder(folder, arguments.trust_code)
    with output.bar("Labelling", file.count) as advance:
        for batch in file.batches():
            whole = [
                (row, row.text, file.in_place(row.id, row.kept)) for row in batch if row.text is not None
            ]
            rows = pool.unlabelled(whole)
            keys = [(row.id, text) for row, text in rows]
            given = {each.name: each.answers(keys) for each in outside}
            pool.add(rows, model.vote([text for _, text in rows], advance, given))
            advance(len(batch) - len(rows))
    output.say(*pool.notes())
    if not (picked := [file.in_place(row.id, row.kept) for row in pool.best()]):
        raise UserError(f"No row of {file.path} is left to suggest.")
    if arguments.output.suffix.lower() == XLSX:
        check_sheet(arguments.output, header, len(picked), picked)
    with staged_file(arguments.output, check_output) as temporary:
        # Cells that are copied from a file that others cannot read stay so.
        temporary.touch(0o600 | arguments.file.stat().st_mode & 0o066)
        frame = pd.DataFrame(picked, columns=header, dtype="str")
        output.say(*apostrophe_note(write_predictions([frame], temporary, file.id_name)))
    output.say(f"Wrote {counted(len(picked), 'row')} to {arguments.output}, the most useful first.")
    if arguments.json:
        print_json(
            {"path": str(arguments.output.resolve()), "rows": len(picked), "left_out": dict(+pool.left_out)}
        )


if __name__ == "__main__":
    run(parser(), main)
