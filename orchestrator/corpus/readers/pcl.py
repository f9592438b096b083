"""Don't Patronize Me! (Pérez-Almendros et al., 2020), split as in SemEval-2022 Task 4."""

import re
from pathlib import Path

from orchestrator.corpus.io.lines import read_lines
from orchestrator.corpus.io.reading import fixed_table, read_table
from orchestrator.corpus.io.sniffing import PCL_COLUMNS, pcl_disclaimer_length
from orchestrator.corpus.io.tables import Place, Table
from orchestrator.corpus.readers.splits import Splits, require_files
from orchestrator.corpus.task import Task
from orchestrator.errors import UserError, counted, first_few, quoted

CORPUS = "the Don't Patronize Me! corpus"
SOURCE = (
    "It is for research only: request it through the form linked at "
    "https://github.com/Perez-AlmendrosC/dontpatronizeme, which also has the SemEval-2022 splits."
)
FILES = ("dontpatronizeme_pcl.tsv", "train_semeval_parids-labels.csv", "dev_semeval_parids-labels.csv")
CATEGORIES = (
    "Unbalanced_power_relations",
    "Shallow_solution",
    "Presupposition",
    "Authority_voice",
    "Metaphors",
    "Compassion",
    "The_poorer_the_merrier",
)
LABEL_OF_GRADE = {"0": "0", "1": "0", "2": "1", "3": "1", "4": "1"}


def read_pcl(task: Task, data: Path) -> Splits:
    corpus_file, train_file, dev_file = require_files(data, FILES, CORPUS, SOURCE)
    paragraphs = _paragraphs(corpus_file)
    placed: dict[str, Place] = {}
    train, dev = (_split(path, paragraphs, placed) for path in (train_file, dev_file))
    unused = [par_id for par_id in paragraphs if par_id not in placed]
    note = f"Left out {counted(len(unused), 'paragraph')} that neither split lists (id {first_few(unused)})."
    return Splits(train, {"dev": dev}, [note] if unused else [])


def _paragraphs(path: Path) -> dict[str, list[str]]:
    lines = read_lines(path)
    table = fixed_table(path, lines, PCL_COLUMNS, pcl_disclaimer_length(lines))
    paragraphs: dict[str, list[str]] = {}
    for row, place in zip(table.rows, table.places, strict=True):
        par_id, grade = row[0], row[-1].strip()
        if grade not in LABEL_OF_GRADE:
            raise UserError(f"{place}: the grade is {quoted(grade)}; it must be 0, 1, 2, 3 or 4.")
        if par_id in paragraphs:
            raise UserError(f"{place}: paragraph {par_id} appears twice. Remove one.")
        paragraphs[par_id] = [*row, LABEL_OF_GRADE[grade]]
    return paragraphs


def _split(path: Path, paragraphs: dict[str, list[str]], placed: dict[str, Place]) -> Table:
    """The paragraphs that the file lists, with its categories. Adds them to `placed`."""
    listing = read_table(path, ["par_id", "label"])
    flags = {}
    for par_id, label, place in zip(
        listing.column("par_id"), listing.column("label"), listing.places, strict=True
    ):
        if par_id not in paragraphs:
            raise UserError(
                f"{place}: paragraph {par_id} is not in {FILES[0]}. Use the whole of version 1.5."
            )
        if par_id in placed:
            raise UserError(f"{place}: paragraph {par_id} is also listed in {placed[par_id]}. Remove one.")
        if not re.fullmatch(r"\[[01](, ?[01]){6}\]", label.strip()):
            raise UserError(f"{place}: the label is {quoted(label)}; it must be a list of seven 0 or 1.")
        placed[par_id] = place
        flags[par_id] = re.findall("[01]", label)
    # In the corpus's order, because the split files list all positives first.
    ids = [par_id for par_id in paragraphs if par_id in flags]
    rows = [paragraphs[par_id] + flags[par_id] for par_id in ids]
    return Table(
        path, (*PCL_COLUMNS, "pcl", *CATEGORIES), rows, [placed[par_id] for par_id in ids], listing.notes
    )
