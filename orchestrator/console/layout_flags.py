"""The flags that say how a table file is laid out."""

from argparse import ArgumentParser, ArgumentTypeError, Namespace

from orchestrator.corpus.layout import Layout


def add_layout_flags(parser: ArgumentParser) -> None:
    flags = parser.add_argument_group("the table's layout")
    flags.add_argument(
        "--columns", type=_names, default=(), metavar="A,B,C", help="names for a file that has no header"
    )
    flags.add_argument(
        "--no-header", action="store_true", help="the file has no header: call its columns 1, 2, 3"
    )
    flags.add_argument(
        "--multiline", action="store_true", help="quoted fields of a tab-separated file may hold line breaks"
    )
    flags.add_argument(
        "--skip-bad-lines", action="store_true", help="go on past malformed lines, and name them"
    )
    flags.add_argument("--sheet", metavar="NAME", help="the sheet of an xlsx workbook to read")


def layout_of(arguments: Namespace) -> Layout:
    return Layout(
        multiline=arguments.multiline,
        columns=arguments.columns,
        headerless=arguments.no_header,
        skip_bad_lines=arguments.skip_bad_lines,
        sheet=arguments.sheet,
    )


def _names(text: str) -> tuple[str, ...]:
    names = tuple(name.strip() for name in text.split(","))
    if not all(names) or len(set(names)) < len(names):
        raise ArgumentTypeError(f"{text!r} must give each column a name of its own, as in id,text,label.")
    return names
