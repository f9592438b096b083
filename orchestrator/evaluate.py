"""Score a saved model on a labelled table, alone or against another model."""

import sys
from argparse import Namespace

from orchestrator.cli.command import Parser, path, run
from orchestrator.cli.flags import add_layout_flags, add_outside_flag, add_text_flags


def parser() -> Parser:
    parser = Parser("evaluate", __doc__)
    parser.add_argument(
        "model", metavar="MODEL", help="a task, or the folder of an ensemble, student or export"
    )
    parser.add_argument("file", type=path, metavar="FILE", help="a table with texts and their labels")
    parser.add_argument("--against", metavar="MODEL", help="another model, for a paired comparison")
    parser.add_argument(
        "--by", action="append", metavar="COLUMN", help="score each of its values; repeats (default: length)"
    )
    parser.add_argument("-o", "--output", type=path, metavar="REPORT.html", help="also write a report")
    parser.add_argument("--force", action="store_true", help="replace a file that is no earlier report")
    add_text_flags(parser)
    labels = parser.add_argument_group(
        "the labels", "They are read as in training. These repeat, and TARGET=VALUE sets one target."
    )
    for flag, metavar, text in (
        ("--label", "COLUMN", "holds the labels. A,B,C are the 0/1 columns of a multi-label target"),
        ("--separator", "TEXT", "what joins a cell's labels"),
        ("--missing", "CELL", "a spelling of 'no label'"),
        ("--blank", "LABEL", "the class of an empty cell; among joined labels, none"),
    ):
        labels.add_argument(flag, action="append", default=[], metavar=metavar, help=text)
    labels.add_argument("--test-labels", type=path, metavar="FILE", help="has the labels, joined by id")
    add_outside_flag(parser)
    parser.add_sweep()
    parser.add_trust()
    parser.add_device()
    parser.add_json()
    add_layout_flags(parser)
    return parser


def main(arguments: Namespace) -> None:
    # Imported here so that --help is quick.
    from orchestrator.cli.evaluation import evaluate, print_evaluation
    from orchestrator.cli.output import Output, print_json

    result, output = evaluate(arguments, Output(sys.stderr)), Output.beside_json(arguments.json)
    print_evaluation(output, result)
    output.say("", f"Report: {arguments.output}" if arguments.output else "For a report, add -o report.html.")
    if arguments.json:
        print_json({**result.to_json(), "report": arguments.output and str(arguments.output.resolve())})


if __name__ == "__main__":
    run(parser(), main)
