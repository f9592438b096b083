"""Rewriting a table's structured label cells as lists of names, or refusing them.

Training and held-out tables pass through here alike, before anything is decided from their labels.
"""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from orchestrator.corpus.io.fasttext import PREFIX
from orchestrator.corpus.io.tables import Columns, Table
from orchestrator.corpus.io.values import ClassName, ListCell, cell_text
from orchestrator.corpus.labels.annotations import (
    SCORES,
    Mark,
    UnreadableError,
    marks,
    part,
    units,
    with_verdicts,
)
from orchestrator.corpus.labels.cells import (
    BRACKETS,
    FLAGS,
    NO_LABEL,
    FlagsCell,
    SpelledList,
    is_missing,
    literal,
    opens,
    quoted_names,
    split_cell,
)
from orchestrator.corpus.labels.separators import LEAST_REPEATS, joined_votes, likely_separator
from orchestrator.corpus.task import TargetSpec, Task
from orchestrator.errors import UserError, counted, first_few, quoted
from orchestrator.targets import label_key

# Brackets alone prove nothing: "[urgent]" and "(none)" may be names of classes.
_QUOTES_OR_CALL = re.compile(r"""[\[({\s]+[ub]?["']|[\[(]?[A-Za-z][\w.]*\(|["'][\[{]""")
_LISTS = re.compile(r"[\[{].*[,:]|[\[({]\s*[])}]$|\[[-\d\s.]+]$|\[\s*(True|False)\b|\([-\d.]+,", re.DOTALL)
_INTERVAL = re.compile(r"\([^,'\"]+,[^,'\"]+]|\[[^,'\"]+,[^,'\"]+\)")
_NAMED_NUMBER = re.compile(r"\s*([^\W\d][^,;|:=]{0,80})[:=] ?(\d[\d.]*)[,;|\s]*")
_NUMBERS = re.compile(r"[01](\.\d+)?([,;|\s]+[01](\.\d+)?)+")
_FRACTION = re.compile(r"-?(0\.\d*[1-9]\d*|\d+\.\d{3,}|\d\.?\d*e-\d+)")


def with_label_lists(table: Table, task: Task) -> Table:
    """The table with each target's column rewritten, or added if a dotted name picks it from another."""
    for name, spec in task.spec.targets.items():
        if spec.columns:
            continue
        table = _with_part(table, spec.column or name)
        if found := table.find([spec.column or name]):
            column = _Column(task, name, spec, table, table.column(found), [])
            cells = with_verdicts(column.rewritten(), name, table, task, column.notes)
            if cells is not column.cells:
                table = _with_column(table, found, cells)
            table = replace(table, notes=[*table.notes, *column.notes])
    return table


def _with_part(table: Table, name: str) -> Table:
    steps = name.split(".")
    for length in range(len(steps), 0, -1):
        if not (whole := table.find([".".join(steps[:length])])):
            continue
        if length == len(steps):
            break
        cells = []
        for cell in table.column(whole):
            value = literal(cell.strip())
            for step in steps[length:]:
                value = part(value, step)
            cells.append("" if value == [None] else cell_text(value))
        return _with_column(table, name, cells) if any(cells) else table
    return table


def _with_column(table: Table, name: str, cells: Sequence[str]) -> Table:
    header = [*table.header] if name in table.header else [*table.header, name]
    place = header.index(name)
    rows = ([*row[:place], cell, *row[place + 1 :]] for row, cell in zip(table.rows, cells, strict=True))
    return replace(table, header=header, rows=Columns(rows, len(header)))


@dataclass(frozen=True)
class _Column:
    task: Task
    name: str
    spec: TargetSpec
    table: Table
    cells: list[str]
    notes: list[str]

    @property
    def one_class(self) -> bool:
        return self.spec.kind in ("binary", "multiclass")

    def rewritten(self) -> list[str]:
        """`cells` itself, if none has structure."""
        if any(isinstance(cell, ClassName) for cell in self.cells):
            return self.cells
        listed = set(map(label_key, self.spec.labels))
        rows = Counter(self.cells)
        for cell in list(rows):
            if not cell.strip() or is_missing(cell, self.spec) or (listed and label_key(cell) in listed):
                del rows[cell]
        values = self._values(rows)
        if not values:
            return self.cells
        found = self._marks(values)
        self._refuse_vectors(found)
        ballots = self._ballots(found, rows)
        # A task of Label Studio with no result was skipped, or never opened.
        skipped = any(any(units(value)) or '"result"' in cell for cell, value in values.items())
        # An object that lists its true labels alone is a list.
        flagged = any(mark.holds is False for each in found.values() for mark in each)
        new = {}
        for cell, value in values.items():
            if value is None or (not found[cell] and (skipped or (value and "{" in cell) or flagged)):
                new[cell] = NO_LABEL
            elif flagged and len(ballots[cell]) == 1 and found[cell][0].holds is not None:
                new[cell] = FlagsCell(json.dumps({mark.name: mark.holds for mark in found[cell]}))
            else:
                new[cell] = self._as_list(cell, value, ballots[cell])
        self._note_votes(ballots, new, rows)
        return [new.get(cell, cell) for cell in self.cells]

    def _values(self, rows: Counter[str]) -> dict[str, Any]:
        """What the cells with structure hold. None is a missing value, as pandas and R print it."""
        texts = {cell: cell.strip() for cell in rows}
        if texts and all(text.startswith(PREFIX) for text in texts.values()):
            return {cell: [each.strip(" \t,;|") for each in cell.split(PREFIX)] for cell in rows}
        opening = {cell: text for cell, text in texts.items() if opens(text)}
        if any(map(_INTERVAL.fullmatch, opening.values())):
            return {}
        values = {cell: value for cell, text in opening.items() if (value := literal(text)) is not None}
        for cell, text in opening.items():
            # "(a) Billing" and "[Bug] crash" are names.
            if cell not in values and (_QUOTES_OR_CALL.match(text) or re.match(r"[\[{][^]}]*,[^]}]*$", text)):
                raise self._refusal(
                    cell, "starts as a list or an object, but cannot be read as one. Mend it."
                )
        plain = [text for cell, text in texts.items() if cell not in values]
        if not (
            self.spec.separator == BRACKETS
            or any(_QUOTES_OR_CALL.match(texts[cell]) or _LISTS.match(texts[cell]) for cell in values)
            or (not plain and any("," in cell for cell in values))
        ):
            if self.spec.separator and self.one_class:
                return {cell: cell.split(self.spec.separator) for cell in rows}
            return {} if self.spec.labels else self._joined(rows)
        from_r = any(texts[cell].startswith(("c(", "character(", "integer(")) for cell in values)
        nulls = {"NA", "NULL"} if from_r else {"NA", "NULL", "null", "nan", "NaN", "None", "<NA>"}
        for cell, text in texts.items():
            if text in nulls and (from_r or nulls.issuperset(plain)):
                values[cell] = None  # type: ignore[assignment]
            elif from_r and (run := re.fullmatch(r"(\d{1,3}):(\d{1,3})", text)):
                values[cell] = list(map(str, range(int(run[1]), int(run[2]) + 1)))
        return values

    def _joined(self, rows: Counter[str]) -> dict[str, Any]:
        """Lists that lack brackets, or commas between their items."""
        if all(map(quoted_names, rows)) and any(len(quoted_names(cell)) > 1 for cell in rows):
            return {cell: quoted_names(cell) for cell in rows}
        if all(cell.strip()[0] + cell.strip()[-1] in ("[]", "()", "{}", "<>") for cell in rows):
            inner = Counter({cell.strip()[1:-1]: count for cell, count in rows.items()})
            if between := likely_separator(inner):
                return {cell: cell.strip()[1:-1].split(between) for cell in rows}
        if all(len(_NAMED_NUMBER.findall(cell)) > 1 and not _NAMED_NUMBER.sub("", cell) for cell in rows):
            return {cell: dict(_NAMED_NUMBER.findall(cell)) for cell in rows}
        if all(_NUMBERS.fullmatch(cell.strip()) for cell in rows) and any("." in cell for cell in rows):
            return {cell: re.split(r"[,;|\s]+", cell.strip()) for cell in rows}
        # Two flags and a decimal comma look alike.
        if not all(re.fullmatch(r"\d,0", cell.strip()) for cell in rows) and _are_flags(map(_words, rows)):
            return {cell: _words(cell) for cell in rows}
        padded = any(cell.startswith("0") for cell in rows)
        if padded and not self.spec.kind and len(rows) > 3 and _are_flags(map(str.strip, rows), 3):
            return {cell: list(cell.strip()) for cell in rows}
        return {} if self.spec.separator else self._votes(rows)

    def _votes(self, rows: Counter[str]) -> dict[str, Any]:
        if not (cut := joined_votes(rows)):
            return {}
        if self.spec.multilabel or not cut.may_be_codes:
            return {cell: cell.split(cut.separator) for cell in rows}
        # Annotators agree now and then, and on more than one class.
        agreed = sum(len(set(split_cell(cell, cut.separator))) == 1 for cell in cut.joined)
        if self.one_class or (agreed < 2 and not cut.likely):
            return {}
        kind = self._setting("kind", "multiclass")
        raise self._refusal(
            next(cell for cell in rows if cell.strip() in cut.joined),
            f"may be a class's name or the votes of annotators. If it is a name, set {kind}. For the class "
            f"with most votes, set {self._setting('separator', cut.separator)} as well.",
        )

    def _marks(self, values: dict[str, Any]) -> dict[str, list[Mark]]:
        column = self.spec.column or self.name
        asked = list(dict.fromkeys(each for value in values.values() for each in units(value)))
        if len(asked) > 1:
            raise UserError(
                f"{column} in {self.table.path} holds answers to {len(asked)} questions: {first_few(asked)}. "
                f"Name each one to learn, as in {self._column(f'{column}.{asked[0]}')}."
            )
        found = {}
        for cell, value in values.items():
            try:
                found[cell] = [mark._replace(name=mark.name.removeprefix(PREFIX)) for mark in marks(value)]
            except UnreadableError as error:
                cause = re.sub(
                    r"COLUMN(\..*)\.$", lambda end: f"{self._column(column + end[1])}.", str(error)
                )
                raise self._refusal(cell, cause) from None
            except RecursionError:
                raise self._refusal(cell, "is nested too deeply. Mend it.") from None
        return found

    def _refuse_vectors(self, found: dict[str, list[Mark]]) -> None:
        """Read as names, [0, 1, 0] would be the two labels 0 and 1."""
        lists = {cell: [mark.name for mark in each] for cell, each in found.items() if each}
        for cell, names in lists.items():
            if len(names) > 1 and any(map(_FRACTION.fullmatch, names)):
                raise self._refusal(cell, SCORES)
        anonymous = not any(mark.annotator for each in found.values() for mark in each)
        if anonymous and self.spec.kind != "binary" and _are_flags(lists.values()):
            codes = f" If each is a class's code, set {self._setting('kind', 'multiclass')}."
            raise UserError(
                f"{self.name} in {self.table.path} holds lists of flags, such as "
                f"{quoted(next(iter(lists)))}, which name no label. Give each flag a column of its own, or "
                "list the names of a row's labels. If they are votes on one question, "
                f"{self._setting('kind', 'binary')} takes the majority."
                + codes
                * all(cell.strip().isdecimal() for cell in lists)
            )

    def _ballots(self, found: dict[str, list[Mark]], rows: Counter[str]) -> dict[str, list[list[str]]]:
        """For each cell, the labels that each annotator gave."""
        several = [cell for cell, each in found.items() if len(each) > 1]
        repeating = [cell for cell in several if len(set(found[cell])) < len(found[cell])]
        votes = repeating and sum(map(rows.__getitem__, repeating)) >= LEAST_REPEATS * sum(
            map(rows.__getitem__, several)
        )
        ballots = {}
        for cell, each in found.items():
            given: dict[object, list[str]] = defaultdict(list)
            for place, mark in enumerate(each):
                given[mark.annotator or (place if votes else "")] += [mark.name] * (mark.holds is not False)
            ballots[cell] = list(given.values())
        return ballots

    def _as_list(self, cell: str, value: Any, ballots: list[list[str]]) -> str:
        votes = Counter(name for ballot in ballots for name in dict.fromkeys(ballot))
        names = list(votes)
        if _differ(ballots) and not self.spec.multilabel:
            if not self.one_class:
                raise self._refusal(
                    cell,
                    "looks like the votes of annotators who disagree. For the class with most votes, set "
                    f"{self._setting('kind', 'multiclass')}; a tie is then unlabelled. For every label that "
                    f"anyone gave, set {self._setting('kind', 'multilabel')}.",
                )
            names = [name for name in names if votes[name] == max(votes.values())]
            if len(names) > 1 and max(map(len, ballots)) == 1:
                return NO_LABEL
        if len(names) > 1 and self.one_class:
            raise self._refusal(
                cell,
                f"lists {len(names)} labels, where a {self.spec.kind} target has one. Set "
                f"{self._setting('kind', 'multilabel')}, or keep one label a row.",
            )
        spelled = cell.lstrip().startswith("[") and not isinstance(cell, ListCell) and value == names
        return (SpelledList if spelled else ListCell)(cell_text(names))

    def _note_votes(
        self, ballots: dict[str, list[list[str]]], new: dict[str, str], rows: Counter[str]
    ) -> None:
        if not (split := [cell for cell, each in ballots.items() if _differ(each)]):
            return
        ties = sum(rows[cell] for cell in split if new[cell] == NO_LABEL)
        tied = f", and left {counted(ties, 'tie')} unlabelled" if ties else ""
        taken = "every label that was given" if self.spec.multilabel else "the class with most votes"
        self._note(
            f"the votes of {self.name} differ on {counted(sum(rows[cell] for cell in split), 'row')}; took "
            f"{taken}{tied}."
        )

    def _refusal(self, cell: str, cause: str) -> UserError:
        place = self.table.places[self.cells.index(cell)]
        return UserError(f"{place}: {self.name} is {quoted(cell, 100)}, which {cause}")

    def _note(self, note: str) -> None:
        self.notes.append(f"{self.table.path.name}: {note}")

    def _setting(self, key: str, value: str) -> str:
        return self.task.setting(key, value, self.name)

    def _column(self, name: str) -> str:
        return self.task.setting("label" if self.task.from_flags else "column", name)


def _differ(ballots: list[list[str]]) -> bool:
    return len({frozenset(map(label_key, ballot)) for ballot in ballots}) > 1


def _words(cell: str) -> list[str]:
    return re.split(r"[^\w.-]+", cell.strip())


def _are_flags(lists: Iterable[Sequence[str]], least: int = 2) -> bool:
    lengths = []
    for items in lists:
        if len(items) < least or not all(label_key(item) in FLAGS for item in items):
            return False
        lengths.append(len(items))
    return len(lengths) > 1 and len(set(lengths)) == 1
