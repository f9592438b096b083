"""The files of --outside, and their join by id."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from orchestrator.cli.output import Output
from orchestrator.corpus.io.headers import TEXT_NAMES
from orchestrator.corpus.io.reading import read_table
from orchestrator.corpus.io.tables import Table, columns_of
from orchestrator.corpus.io.texts import TextFile
from orchestrator.errors import UserError, counted, first_few, quoted
from orchestrator.serving.columns import Described
from orchestrator.serving.outside import USUAL_NAMES, answers_in, check_names
from orchestrator.targets import Matrix, Target, Targets

SPLIT = "split"
APART = f"add a column `text`, or a column `{SPLIT}` that holds train or a held-out split's name"


class OutsideFile:
    """One model's predictions, from one file or several."""

    def __init__(self, name: str, paths: Sequence[Path], targets: Targets, id_names: Sequence[str]) -> None:
        self.name, self._files, self.notes = name, " or ".join(map(str, paths)), list[str]()
        names = [*id_names, *USUAL_NAMES, *(column for t in targets.scored for column in _names(targets, t))]
        tables = [read_table(_existing(path), names) for path in paths]
        id_columns = [_id_column(table, id_names) for table in tables]
        self._answers = np.concatenate(
            [
                answers_in(table, targets, {own, SPLIT, *TEXT_NAMES}, self.notes)
                for table, own in zip(tables, id_columns, strict=True)
            ]
        )
        self._answered = ~np.isnan(self._answers).all(axis=0)
        # By split and id, and then by text. A split or a text is "" where the file does not say.
        self._rows: dict[tuple[str, str], dict[str, int]] = {}
        places = (
            (split.strip().casefold(), row_id.strip(), " ".join(text.split()), place)
            for table, own in zip(tables, id_columns, strict=True)
            for split, row_id, text, place in zip(
                _cells(table, [SPLIT]),
                table.column(own),
                _cells(table, TEXT_NAMES),
                table.places,
                strict=True,
            )
        )
        for row, (split, row_id, text, place) in enumerate(places):
            first = self._rows.setdefault((split, row_id), {}).setdefault(text, row)
            if first != row and not np.array_equal(self._answers[first], self._answers[row], equal_nan=True):
                raise UserError(
                    f"{place}: the id {quoted(row_id)} has had another prediction. Keep one, or {APART}."
                )
        self.notes += (note for table in tables for note in table.notes)
        self._splits = {split for split, _ in self._rows}
        self._texts: dict[int, int] = {}

    def check(self, rows: Iterable[tuple[str, str]], what: str, split: str = "") -> None:
        """That each id and text has a prediction, and shares it with no other text that was checked."""
        missing = []
        for row_id, text in rows:
            row = self._row(row_id, text, split)
            if row is None or np.isnan(self._answers[row, self._answered]).any():
                missing.append(quoted(row_id))
            elif self._texts.setdefault(row, hash(text)) != hash(text):
                raise UserError(
                    f"The id {quoted(row_id)} of {what} is another text's too, so {self._files} cannot be "
                    f"joined by it. Give each row its own id, or {APART}."
                )
        if missing:
            raise UserError(
                f"{self._files} has no prediction of {self.name} for {counted(len(missing), 'row')} of "
                f"{what}: id {first_few(missing, 10)}. Add them there, or with a second "
                f"--outside {self.name}=FILE."
            )

    def answers(self, rows: Iterable[tuple[str, str]], split: str = "") -> Matrix:
        """For ids and texts that were checked."""
        return self._answers[np.array([self._row(*each, split) for each in rows], dtype=np.int64)]

    def _row(self, row_id: str, text: str, split: str) -> int | None:
        """The text counts only where the file has several under the id, as for OLID's test files of 2020."""
        by_text = self._under(row_id, split)
        return next(iter(by_text.values())) if len(by_text) == 1 else by_text.get(" ".join(text.split()))

    def _under(self, row_id: str, split: str) -> dict[str, int]:
        """A row that --train-on has moved may have its split before its id. New rows are in no split."""
        before, _, after = (row_id := row_id.strip()).partition(":")
        for key in ((split.casefold(), row_id), ("", row_id), (before.casefold(), after)):
            if key in self._rows:
                return self._rows[key]
        others = (each for each in self._splits if each != "train" or not split)
        found = {each: self._rows[each, row_id] for each in others if (each, row_id) in self._rows}
        found = {each: rows for each, rows in found.items() if each != "train"} or found
        return next(iter(found.values())) if len(found) == 1 and split in ("", "train") else {}


def outside_files(
    given: Sequence[tuple[str, Path]], targets: Targets, id_names: Sequence[str]
) -> list[OutsideFile]:
    return [
        OutsideFile(name, [path for own, path in given if own == name], targets, id_names)
        for name in dict(given)
    ]


def _existing(path: Path) -> Path:
    if not path.is_file():
        raise UserError(f"There is no file {path}.")
    return path


def _id_column(table: Table, names: Sequence[str]) -> str:
    if (found := table.find(names)) is None:
        raise UserError(f"{table.path} is joined by id, and has no column {names[0]!r}. {columns_of(table)}")
    return found


def _cells(table: Table, names: Iterable[str]) -> list[str]:
    return table.column(found) if (found := table.find(names)) else [""] * len(table.rows)


def _names(targets: Targets, target: Target) -> list[str]:
    return [target.name, *targets.share_columns(target, "probability"), *target.labels]


def outside_for(
    file: TextFile, model: Described, named: Sequence[tuple[str, Path]], output: Output
) -> list[OutsideFile]:
    """Checked to have a prediction for each row of `file`."""
    check_names(model.outside, dict(named))
    found = outside_files(named, model.targets, file.id_names)
    for each in found:
        output.say(*each.notes)
        rows = (row for batch in file.batches() for row in batch if row.text is not None)
        each.check(((row.id, row.text or "") for row in rows), file.path.name)
    return found
