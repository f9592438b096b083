"""The flags that make a task of a table, or change the files and columns of a task file."""

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from dataclasses import fields
from typing import TYPE_CHECKING

from orchestrator.console.command import path
from orchestrator.console.layout_flags import add_layout_flags, layout_of

if TYPE_CHECKING:
    from orchestrator.corpus.task import Task


def add_table_flags(parser: ArgumentParser) -> None:
    """With the layout flags. The parser's own `task` argument names the table."""
    parser.add_argument("--name", help="the task's name in the workspace (default: the file's stem)")
    parser.add_argument(
        "--no-normalise",
        action="store_true",
        help="let models see white space, invisible characters and Unicode forms, as for code or logs",
    )
    columns = parser.add_argument_group("a table's columns")
    columns.add_argument("--text", action="append", metavar="COLUMN", help="repeats (default: a usual name)")
    columns.add_argument(
        "--label",
        action="append",
        metavar="[NAME=]COLUMN",
        help="a target; repeats. A,B,C are the 0/1 columns of one multi-label target",
    )
    columns.add_argument("--id", metavar="COLUMN", help="default: a usual name, or else row numbers")
    columns.add_argument("--group", metavar="COLUMN", help="rows with one value share a fold")

    targets = parser.add_argument_group(
        "a table's targets", "These repeat. TARGET=VALUE sets one target, and VALUE alone sets all."
    )
    for flag, metavar, text in (
        ("--kind", "KIND", "binary, multiclass or multilabel (default: from the rows)"),
        ("--metric", "METRIC", "macro_f1 (the default), or f1 of a binary target's positive class"),
        ("--positive", "LABEL", "the class that f1 is of; implies f1 (default: 1, yes, true, or the rarer)"),
        ("--separator", "TEXT", "what joins a cell's labels (default: what the rows show)"),
        ("--missing", "CELL", "a spelling of 'no label', such as NULL, or '' for an empty cell"),
        ("--blank", "LABEL", "the class of an empty cell; among joined labels, none"),
        ("--label-names", "FILE", "a name a line, for labels that are numbered from 0 or 1"),
        ("--parent", "CHILD=PARENT[:A,B]", "CHILD applies where PARENT is A or B (default: from the rows)"),
    ):
        targets.add_argument(flag, action="append", metavar=metavar, help=text)

    heldout = parser.add_argument_group("held-out rows")
    heldout.add_argument("--test", type=path, metavar="FILE", help="a table of test rows")
    heldout.add_argument("--test-labels", type=path, metavar="FILE", help="their labels, joined by id")
    heldout.add_argument("--split", metavar="COLUMN", help="holds train, test, dev or validation; or none")
    heldout.add_argument(
        "--holdout",
        type=_share,
        metavar="SHARE",
        help="the part to hold out where there are no test rows; 0 for none (default: 0.2, up to 5,000 rows)",
    )
    add_layout_flags(parser)


def task_of(arguments: Namespace) -> "Task":
    """`arguments.task` is a built-in name, a task file or a table."""
    # Imported here so that --help is quick.
    from orchestrator.corpus.options import Options, task_with

    given = {**vars(arguments), "layout": layout_of(arguments)}
    options = Options(
        **{each.name: given[each.name] for each in fields(Options) if given[each.name] is not None}
    )
    return task_with(arguments.task, options)


def _share(text: str) -> float:
    try:
        share = float(text[:-1]) / 100 if text.endswith("%") else float(text)
    except ValueError:
        share = -1
    if not 0 <= share < 1:
        raise ArgumentTypeError(f"{text!r} is not a share from 0 to under 1, such as 0.1 or 10%.")
    return share
