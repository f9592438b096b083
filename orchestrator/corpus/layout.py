"""What a user says about a table file where its content cannot tell."""

from dataclasses import dataclass

# For characters that are hard to type in a shell or in YAML.
_SPELLED = {"tab": "\t", "\\t": "\t", "space": " ", "\\\\": "\\"}


@dataclass(frozen=True)
class Layout:
    # Line breaks in quotes are meant: in a tab-separated file, or where the lines look like rows.
    multiline: bool = False
    # Names for a file that has no header. A first row that repeats them is a header all the same.
    columns: tuple[str, ...] = ()
    # There is no header, and the columns are called 1, 2, 3 and so on.
    headerless: bool = False
    skip_bad_lines: bool = False
    sheet: str | None = None
    # None is UTF-8.
    encoding: str | None = None
    # None leaves it to the content.
    delimiter: str | None = None
    # None is the double quote. With the empty text, nothing quotes.
    quotechar: str | None = None
    escapechar: str | None = None

    @property
    def has_header(self) -> bool:
        return not (self.columns or self.headerless)


# A file with a header and nothing amiss.
PLAIN = Layout()


def parse_encoding(name: str) -> str:
    try:
        "".encode(name)
    except (LookupError, ValueError):
        raise ValueError(f"{name!r} is not an encoding, such as cp1252, latin-1 or utf-16.") from None
    return name


def parse_character(written: str) -> str:
    character = _SPELLED.get(written.lower(), written)
    if len(character) != 1 or character in "\r\n\0":
        raise ValueError(f"{written!r} must be one character within a line, or the word tab or space.")
    return character


def parse_quotechar(written: str) -> str:
    return "" if written.lower() in ("", "none") else parse_character(written)
