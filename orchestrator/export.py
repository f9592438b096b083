"""Export a saved ensemble to ONNX, and compare the export with it."""

from argparse import Namespace
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

from orchestrator.cli.command import Parser, command_line, path, run
from orchestrator.cli.flags import add_layout_flags, add_register_flag, layout_of
from orchestrator.errors import UserError

if TYPE_CHECKING:
    from orchestrator.cli.output import Output
    from orchestrator.exporting.comparison import ComparedTexts, ExportComparison

# Rounding alone changes a label only where a probability sits on its threshold.
LEAST_AGREEMENT = {"fp32": 0.99, "int8": 0.95}


def parser() -> Parser:
    parser = Parser("export", __doc__)
    parser.add_argument("ensemble", metavar="TASK|FOLDER", help="a task's ensemble, or a saved folder")
    parser.add_argument("-o", "--output", type=path, required=True, metavar="DIR", help="a new folder")
    parser.add_argument("--force", action="store_true", help="write into a folder of other files")
    parser.add_argument("--int8", action="store_true", help="quantize: smaller, but a few labels change")
    parser.add_argument(
        "--rows", type=path, metavar="FILE", help="texts to compare on (default: a sample of the task's)"
    )
    parser.add_argument(
        "--text", action="append", default=[], metavar="COLUMN", help="the text column of --rows; repeats"
    )
    add_register_flag(parser)
    parser.add_sweep()
    parser.add_trust()
    parser.add_device()
    parser.add_json()
    add_layout_flags(parser)
    return parser


def main(arguments: Namespace) -> None:
    # Imported in stages, so that --help and a mistake need not wait for torch.
    from orchestrator.cli.lookup import ensemble_folder, input_files
    from orchestrator.cli.output import Output, print_json
    from orchestrator.cli.registering import check_name, registered
    from orchestrator.exporting.destination import check_folder, staged
    from orchestrator.exporting.ensemble import require

    require("onnx", "onnxruntime", "onnxscript")
    output, precision = Output.beside_json(arguments.json), "int8" if arguments.int8 else "fp32"
    folder = ensemble_folder(arguments.ensemble, arguments.workspace, output.say, arguments.sweep)
    sample = _sample(arguments, folder, output)

    def check_output() -> None:
        files = [arguments.rows] if arguments.rows else []
        inputs = input_files(arguments.workspace, folder, arguments.ensemble, files)
        check_folder(arguments.output, inputs, "export", arguments.force)

    check_output()
    check_name(arguments.register)
    output.say(f"Exporting {folder} in {precision}.")

    from orchestrator.exporting.comparison import compare
    from orchestrator.exporting.writing import write_export

    with staged(arguments.output, check_output) as temporary:
        write_export(folder, temporary, precision, arguments.trust_code)
        with output.bar(
            "Labelling each text twice, with the export and the original", 2 * len(sample.texts)
        ) as advance:
            comparison = compare(folder, temporary, sample.texts, advance, arguments.trust_code)
    _print_comparison(output, comparison, sample, precision)
    following = command_line("predict", arguments.workspace, str(arguments.output), "FILE", "-o", "OUT.csv")
    output.say("", f"Saved in {arguments.output}")
    places = {
        "path": str(arguments.output.resolve()),
        "mlflow_model": registered(arguments, "export", output),
    }
    output.say(f"Next: `{following}`.")
    if arguments.json:
        print_json({**places, "precision": precision, **asdict(comparison)})


def _sample(arguments: Namespace, folder: Path, output: "Output") -> "ComparedTexts":
    from orchestrator.corpus.io.texts import TextFile, Wanted
    from orchestrator.exporting.comparison import sample_of_file, sample_of_sweep
    from orchestrator.exporting.description import is_export
    from orchestrator.serving.manifest import Manifest
    from orchestrator.storage.workspace import Workspace

    if is_export(folder):
        raise UserError(f"{folder} is an export already. Give the task or the saved ensemble it came from.")
    manifest = Manifest.read(folder)
    manifest.refuse_outside("exported")
    manifest.allow_code(folder, arguments.trust_code)
    if arguments.rows:
        wanted = Wanted.of(manifest, arguments.text)
        file = TextFile(arguments.rows, wanted, layout_of(arguments))
        output.say(*file.notes)
        return sample_of_file(file)
    if folder == path(arguments.ensemble):
        raise UserError(
            "A saved ensemble holds no texts to compare the export on. Give some with --rows FILE, "
            "or give the task's name in place of the folder."
        )
    return sample_of_sweep(Workspace(arguments.workspace, arguments.sweep).latest_sweep(manifest.task)[0])


def _print_comparison(
    output: "Output", comparison: "ExportComparison", sample: "ComparedTexts", precision: str
) -> None:
    output.table(
        f"Agreement with the original on {comparison.rows:,} texts from {sample.source}",
        ["target", "rows with the same labels"],
        [[target, f"{share:.2%}"] for target, share in comparison.agreement.items()],
    )
    speeds = comparison.rows_per_second, comparison.latency_ms, comparison.latency_p95_ms
    output.table(
        "Cost on this machine",
        ["", "rows a second", "ms a text on one core, p50", "p95", "MB on disk"],
        (
            [
                title,
                *(f"{getattr(each, side):,.1f}" for each in speeds),
                f"{getattr(comparison.bytes, side) / 1e6:,.1f}",
            ]
            for side, title in (("original", "original"), ("export", f"ONNX {precision}"))
        ),
    )
    if min(comparison.agreement.values()) < LEAST_AGREEMENT[precision]:
        remedy = "export without --int8" if precision == "int8" else "use the saved ensemble"
        output.say("", f"Many labels differ. Score the export on labelled rows before using it, or {remedy}.")


if __name__ == "__main__":
    run(parser(), main)
