"""OLID (Zampieri et al., 2019) with the test sets of OffensEval 2019 and 2020."""

from collections.abc import Sequence
from pathlib import Path

from orchestrator.corpus.io.headers import column_key
from orchestrator.corpus.io.lines import read_lines
from orchestrator.corpus.io.reading import fixed_table
from orchestrator.corpus.io.tables import Place, Table
from orchestrator.corpus.readers.splits import Splits, find_file, require_files
from orchestrator.corpus.task import Task
from orchestrator.errors import UserError

CORPUS = "OLID"
SOURCE = "Get OLID v1.0 at https://sites.google.com/site/offensevalsharedtask/olid."
TRAINING_FILE = "olid-training-v1.0.tsv"
LEVELS = {"a": "subtask_a", "b": "subtask_b", "c": "subtask_c"}
COLUMNS = ("id", "tweet", *LEVELS.values())
TEST_FILES = {"2019": "testset-level{level}.tsv", "2020": "test_{level}_tweets.tsv"}
GOLD_FILES = {
    "2019": ("labels-level{level}.csv",),
    "2020": ("english{capital}-goldlabels.csv", "test_{level}_labels.csv"),
}


def read_olid(task: Task, data: Path) -> Splits:
    names = [
        name.format(level=level) for name in (TEST_FILES["2019"], *GOLD_FILES["2019"]) for level in LEVELS
    ]
    training_file, *_ = require_files(data, [TRAINING_FILE, *names], CORPUS, SOURCE)
    notes: list[str] = []
    heldout = {year: table for year in TEST_FILES if (table := _year(data, year, notes))}
    return Splits(_headed_table(training_file, COLUMNS), heldout, notes)


def read_test_file(data: Path, year: str, level: str) -> Table | None:
    path = find_file(data, TEST_FILES[year].format(level=level))
    return _headed_table(path, COLUMNS[:2], raw=year == "2020") if path else None


def _headed_table(path: Path, header: Sequence[str], raw: bool = False) -> Table:
    lines = read_lines(path)
    if [column_key(name) for name in lines[0].split("\t")] != list(header):
        raise UserError(f"{path}, line 1: the header must be {', '.join(header)}, with tabs between.")
    return fixed_table(path, lines, header, skip=1, raw=raw)


def _year(data: Path, year: str, notes: list[str]) -> Table | None:
    """The levels' files one after another. They are never joined: in 2020 one id names different tweets."""
    rows: list[list[str]] = []
    places: list[Place] = []
    for level in LEVELS:
        gold_names = [name.format(level=level, capital=level.upper()) for name in GOLD_FILES[year]]
        tweets, gold_file = read_test_file(data, year, level), find_file(data, *gold_names)
        if tweets is None or gold_file is None:
            if tweets or gold_file:
                absent = gold_names[0] if tweets else TEST_FILES[year].format(level=level)
                notes.append(f"Level {level.upper()} of {year} is not scored: {absent} is missing.")
            continue
        gold = _gold_labels(gold_file)
        for (tweet_id, text), place in zip(tweets.rows, tweets.places, strict=True):
            if tweet_id not in gold:
                raise UserError(f"{place}: tweet {tweet_id} has no label of its own in {gold_file}.")
            label, gold_place = gold.pop(tweet_id)
            rows.append([tweet_id, text, *(label if other == level else "" for other in LEVELS)])
            places.append(gold_place)
        for tweet_id, (_, place) in gold.items():
            raise UserError(f"{place}: tweet {tweet_id} is not in {tweets.path}.")
    return Table(places[0].path, COLUMNS, rows, places) if rows else None


def _gold_labels(path: Path) -> dict[str, tuple[str, Place]]:
    labels: dict[str, tuple[str, Place]] = {}
    for number, line in enumerate(read_lines(path), 1):
        if not line.strip():
            continue
        place, cells = Place(path, number), [cell.strip() for cell in line.split(",")]
        if len(cells) != 2 or not all(cells):
            raise UserError(f"{place}: the line must be an id, a comma and a label.")
        if cells[0] in labels:
            raise UserError(f"{place}: tweet {cells[0]} is labelled twice. Remove one.")
        labels[cells[0]] = cells[1], place
    return labels
