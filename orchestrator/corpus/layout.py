"""What a user says about a table file where its content cannot tell."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Layout:
    # A quoted field of a tab-separated file may hold line breaks.
    multiline: bool = False
    # Names for a file that has no header. A first row that repeats them is a header all the same.
    columns: tuple[str, ...] = ()
    # There is no header, and the columns are called 1, 2, 3 and so on.
    headerless: bool = False
    skip_bad_lines: bool = False
    sheet: str | None = None

    @property
    def has_header(self) -> bool:
        return not (self.columns or self.headerless)


# A file with a header and nothing amiss.
PLAIN = Layout()
