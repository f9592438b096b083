"""The groups of flags that commands share: a file's layout, a table's task, workers and disk."""

import math
import os
import re
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable, Sequence
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING

from orchestrator.cli.command import Parser, at_least, path
from orchestrator.corpus.io.grid import Layout, parse_character, parse_encoding, parse_quotechar
from orchestrator.search.resources import ResourceRequest
from orchestrator.storage.workspace import Limits
from orchestrator.units import as_size, parse_latency, parse_size

if TYPE_CHECKING:
    from argparse import _ArgumentGroup

    from orchestrator.corpus.task import Task

# Ray counts resources in ten-thousandths, and no card holds a hundred folds.
LEAST_GPU_SHARE = 0.01
CHARACTERS_PER_TOKEN = 4


def add_layout_flags(parser: ArgumentParser) -> None:
    flags = parser.add_argument_group("the table's layout")
    flags.add_argument(
        "--columns", type=_names, default=(), metavar="A,B,C", help="names for a file that has no header"
    )
    flags.add_argument(
        "--no-header", action="store_true", help="the file has no header: call its columns 1, 2, 3"
    )
    flags.add_argument(
        "--multiline",
        action="store_true",
        help="quoted line breaks are meant, even with tabs or where the lines look like rows",
    )
    flags.add_argument(
        "--skip-bad-lines", action="store_true", help="go on past malformed lines, and name them"
    )
    flags.add_argument("--sheet", metavar="NAME", help="the sheet of an xlsx workbook to read")
    for flag, parse, metavar, text in (
        ("--encoding", parse_encoding, "NAME", "of text files, such as cp1252 or utf-16 (default: UTF-8)"),
        (
            "--delimiter",
            parse_character,
            "CHAR",
            "between fields; also tab or space (default: from the rows)",
        ),
        ("--quotechar", parse_quotechar, "CHAR", 'around a field, or none (default: ")'),
        ("--escapechar", parse_character, "CHAR", 'makes the next character text, as the backslash in \\"'),
    ):
        flags.add_argument(flag, type=_checked_by(parse), metavar=metavar, help=text)


def layout_of(arguments: Namespace) -> Layout:
    return Layout(
        multiline=arguments.multiline,
        columns=arguments.columns,
        headerless=arguments.no_header,
        skip_bad_lines=arguments.skip_bad_lines,
        sheet=arguments.sheet,
        encoding=arguments.encoding,
        delimiter=arguments.delimiter,
        quotechar=arguments.quotechar,
        escapechar=arguments.escapechar,
    )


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
    columns.add_argument("--fold-column", metavar="COLUMN", help="holds each row's fold (default: cut here)")

    targets = parser.add_argument_group(
        "a table's targets", "These repeat. TARGET=VALUE sets one target, and VALUE alone sets all."
    )
    for flag, metavar, text in (
        ("--kind", "KIND", "binary, multiclass or multilabel (default: from the rows)"),
        (
            "--metric",
            "METRIC",
            "macro_f1 (default), f1, micro_f1, weighted_f1, accuracy, mcc, or module:object",
        ),
        (
            "--positive",
            "LABEL",
            "a binary target's positive class; alone, implies f1 (default: 1, yes, true, or the rarer)",
        ),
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
    heldout.add_argument(
        "--train-on", action="append", metavar="SPLIT", help="a held-out split to train on too; repeats"
    )

    extra = parser.add_argument_group("extra rows")
    extra.add_argument(
        "--extra", type=path, action="append", metavar="FILE", help="rows to train on, never scored; repeats"
    )
    extra.add_argument("--source", metavar="COLUMN", help="holds the id of the row that each one stems from")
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


def add_member_flags(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("members")
    group.add_argument(
        "--max-members",
        type=at_least(1),
        default=5,
        metavar="N",
        help="the cap on the greedy choice (default: 5)",
    )
    given = group.add_mutually_exclusive_group()
    given.add_argument("--top", type=at_least(1), metavar="N", help="take the N best trials as they are")
    given.add_argument(
        "--members", type=listed, default=[], metavar="8,12", help="take these trials, tfidf or outside names"
    )
    group.add_argument(
        "--per",
        choices=("task", "target", "label"),
        default="task",
        help="choose members once (default), for each target, or for each label",
    )
    group.add_argument("--no-tfidf", action="store_true", help="let no model that reads TF-IDF be a member")
    group.add_argument(
        "--vote",
        choices=("hard", "soft"),
        default="hard",
        help="by majority (default), or by mean probability",
    )
    add_outside_flag(group)


def add_point_flags(parser: ArgumentParser) -> None:
    group = parser.add_argument_group(
        "operating points",
        "Each is a cut on the probabilities, and a 0/1 column NAME of `predict`. They repeat.",
    )
    for measure, text in (
        (
            "precision",
            "flag as many rows as this precision allows. With no label: answer only where so often right",
        ),
        ("recall", "flag as few rows as this recall allows"),
    ):
        group.add_argument(
            f"--{measure}",
            dest="goals",
            type=lambda written, measure=measure: (measure, written),  # type: ignore[misc]
            action="append",
            default=[],
            metavar="NAME=[TARGET:]LABEL:0.9",
            help=text,
        )
    group.add_argument(
        "--confidence", type=_share, default=0.99, metavar="SHARE", help="that each holds (default: 0.99)"
    )


def add_latency_flag(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--max-latency",
        type=_checked_by(parse_latency),
        metavar="TIME",
        help="for a typical text on one core of this machine, such as 50ms",
    )


def add_register_flag(parser: ArgumentParser) -> None:
    parser.add_argument("--register", metavar="NAME", help="add the model to MLflow's registry under NAME")


def add_text_flags(parser: ArgumentParser) -> None:
    """For a file that a saved model reads."""
    parser.add_argument(
        "--text",
        action="append",
        default=[],
        metavar="COLUMN",
        help="repeats (default: the columns that the model was trained on, or a usual name)",
    )
    parser.add_argument(
        "--id", metavar="COLUMN", help="default: the one in training, a usual name, or else row numbers"
    )


def add_outside_flag(parser: "ArgumentParser | _ArgumentGroup") -> None:
    parser.add_argument(
        "--outside",
        type=_named_file,
        action="append",
        default=[],
        metavar="NAME=FILE",
        help="predictions made elsewhere, joined by id; repeats",
    )


def listed(text: str) -> list[str]:
    if not (names := list(dict.fromkeys(text.replace(",", " ").split()))):
        raise ArgumentTypeError("list one or more, as in 3,8.")
    return names


def _named_file(text: str) -> tuple[str, Path]:
    name, _, file = text.partition("=")
    if not file or not re.fullmatch(r"(?!tfidf(_\d+)?$|trial_\d+$|vote$)[^\W\d_][\w.-]*", name):
        raise ArgumentTypeError(
            f"{text!r} is not NAME=FILE, as in llm=answers.csv. A name is one word that begins with a "
            "letter, and is not that of another voter."
        )
    return name, path(file)


def add_worker_flags(parser: Parser) -> None:
    group = parser.add_argument_group("workers")
    group.add_argument(
        "--address",
        metavar="HOST:PORT",
        help="a running Ray cluster, or auto (default: $RAY_ADDRESS, or local: a Ray of the sweep's own)",
    )
    group.add_argument(
        "--workers", type=at_least(1), metavar="N", help="default: all that fit; a cluster is asked for N"
    )
    group.add_argument("--cpus-per-worker", type=at_least(1), metavar="N", help="default: an equal share")
    group.add_argument(
        "--gpus-per-worker",
        type=gpu_share,
        metavar="SHARE",
        help="1, a fraction such as 0.25, or 0 for CPUs alone (default: what a fold fills of a GPU)",
    )
    group.add_argument(
        "--concurrent-trials", type=at_least(1), metavar="N", help="default: enough to keep the workers busy"
    )


def address_of(arguments: Namespace) -> str | None:
    """None stands for this machine."""
    address = (arguments.address or os.environ.get("RAY_ADDRESS") or "").strip()
    return None if address.lower() in ("", "local") else address


def resources_of(arguments: Namespace, texts: Sequence[str]) -> ResourceRequest:
    tokens = 2 + sum(map(len, texts)) // (CHARACTERS_PER_TOKEN * len(texts))
    return ResourceRequest(
        arguments.workers,
        arguments.cpus_per_worker,
        arguments.gpus_per_worker,
        arguments.concurrent_trials,
        tokens,
    )


def add_disk_flags(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("disk", "Sizes such as 500MB or 20GB. A task remembers them.")
    group.add_argument(
        "--disk-limit",
        type=_checked_by(parse_size),
        metavar="SIZE",
        help="for this sweep's trained weights; `ensemble` trains a member again if its weights were "
        f"dropped (default: {as_size(Limits.weights)})",
    )
    group.add_argument(
        "--trunk-limit",
        type=_checked_by(parse_size),
        metavar="SIZE",
        help="for the workspace's cache of the frozen layers' output; past it they are run on the fly "
        f"(default: {as_size(Limits.trunks)})",
    )


def gpu_share(text: str) -> float:
    above, slash, below = text.replace(",", ".").partition("/")
    try:
        share = float(above) / (float(below) if slash else 1)
    except (ValueError, ZeroDivisionError):
        share = math.nan
    if share != 0 and not LEAST_GPU_SHARE <= share < math.inf:
        raise ArgumentTypeError(f"{text!r} is not a share of a GPU. Give 1, 0.5, 1/3 or the like, or 0.")
    # Rounded down, so that three thirds fit.
    return math.floor(round(share * 10_000, 6)) / 10_000


def _checked_by(parse: Callable[[str], object]) -> Callable[[str], object]:
    def checked(text: str) -> object:
        try:
            return parse(text)
        except ValueError as error:
            raise ArgumentTypeError(str(error)) from None

    return checked


def _names(text: str) -> tuple[str, ...]:
    names = tuple(name.strip() for name in text.split(","))
    if not all(names) or len(set(names)) < len(names):
        raise ArgumentTypeError(f"{text!r} must give each column a name of its own, as in id,text,label.")
    return names


def _share(text: str) -> float:
    try:
        share = float(text[:-1]) / 100 if text.endswith("%") else float(text)
    except ValueError:
        share = -1
    if not 0 <= share < 1:
        raise ArgumentTypeError(f"{text!r} is not a share from 0 to under 1, such as 0.1 or 10%.")
    return share
