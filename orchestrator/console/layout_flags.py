"""The flags that say how a table file is laid out."""

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable

from orchestrator.corpus.layout import Layout, parse_character, parse_encoding, parse_quotechar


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


def _checked_by(parse: Callable[[str], str]) -> Callable[[str], str]:
    def checked(text: str) -> str:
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
