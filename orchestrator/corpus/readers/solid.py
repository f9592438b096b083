"""SOLID (Rosenthal et al., 2020): tweets with model confidences for OLID's levels, and choosing among them.

A row is labelled at the level that chose it and at the levels above that also list it, each time with
that level's most confident class. Nothing makes those labels agree with the hierarchy.

Level A has nine million rows, so a file is read twice: for its numbers, then for the chosen texts.
"""

from array import array
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from orchestrator.corpus.io.headers import column_key
from orchestrator.corpus.io.lines import split_tsv_line
from orchestrator.corpus.readers.splits import find_file, missing_files
from orchestrator.corpus.task import Task
from orchestrator.errors import UserError, counted, suggest
from orchestrator.rows import Rows
from orchestrator.targets import Indices, Mask, Matrix, Target, Targets

SELECTIONS = ("balanced", "paper", "std")
SOURCE = "Any one of them will do. Get SOLID at https://sites.google.com/site/offensevalsharedtask/solid."
STD_LIMIT = 0.05

# For each level, the rows that get its label.
Picks = dict[str, Mask]
_BINARY = ("id", "text", "average", "std")
_THREE_WAY = ("id", "text", "average_ind", "average_grp", "average_oth", "std_ind", "std_grp", "std_oth")


@dataclass(frozen=True)
class Confidences:
    """One level's rows."""

    # Unique within a level; the same text has the same key at every level.
    keys: Indices
    # A column for each of the target's labels.
    mean: NDArray[np.float64]
    # The standard deviation among the teachers.
    spread: NDArray[np.float64]

    @cached_property
    def classes(self) -> Indices:
        return self.mean.argmax(axis=1)


Levels = Mapping[str, Confidences]


@dataclass(frozen=True)
class LevelFiles:
    files: tuple[str, ...]
    header: tuple[str, ...]
    # In the order of the `average` columns. With one such column, the second label has the rest.
    labels: tuple[str, ...]
    # Chen, Huang and Chen (2020): a row of one of these classes is taken above this confidence.
    cutoffs: dict[str, float]


LAYOUTS = {
    "subtask_a": LevelFiles(("task_a_distant.tsv",), _BINARY, ("OFF", "NOT"), {"NOT": 1 - 0.121}),
    "subtask_b": LevelFiles(("task_b_distant.tsv",), _BINARY, ("UNT", "TIN"), {"UNT": 0.53}),
    "subtask_c": LevelFiles(
        ("task_c_distant.tsv", "task_c_distant_ann.tsv"),
        _THREE_WAY,
        ("IND", "GRP", "OTH"),
        {"IND": 0.79, "GRP": 0.52, "OTH": 0},
    ),
}


def read_solid(task: Task, targets: Targets, data: Path, selection: str) -> tuple[Rows, list[str]]:
    if selection not in SELECTIONS:
        raise UserError(
            f"There is no selection of weak rows called {selection!r}. {suggest(selection, SELECTIONS)}"
        )
    files = _find_levels(task, targets, data)
    if selection == "std":
        # The filter is defined on level A; without that file, the highest level present stands in.
        files = dict([next(iter(files.items()))])
    notes = [f"SOLID, selection {selection!r}."]
    levels, lines = {}, {}
    for name, (path, layout) in files.items():
        levels[name], lines[name] = _read_confidences(path, layout, targets[name], notes)
    picks: Picks
    if selection == "balanced":
        picks = select_balanced(targets, levels)
    elif selection == "paper":
        picks = _select_above(targets, levels, {name: layout.cutoffs for name, (_, layout) in files.items()})
    else:
        picks = _select_agreed(levels, STD_LIMIT)
    labels, firsts = _merge_levels(targets, levels, picks)
    wanted = {name: lines[name][first] for name, first in firsts.items()}
    # The texts need the room.
    del levels, lines
    ids, texts = [], []
    for name, numbers in wanted.items():
        for row_id, text in _read_texts(*files[name], numbers):
            ids.append(row_id)
            texts.append(text)
    return Rows(tuple(ids), tuple(texts), labels), notes


def select_balanced(targets: Targets, levels: Levels) -> Picks:
    """Fills each class with its most confident rows, up to the largest class that the levels below brought.

    A level that inherits no rows is filled to the size of its rarest class.
    """

    def top_up(target: Target, level: Confidences, inherited: Mask) -> Mask:
        held = np.bincount(level.classes[inherited], minlength=len(target.labels))
        sizes = np.bincount(level.classes)
        goal = held.max() or sizes[sizes > 0].min()
        picked = inherited.copy()
        for label, count in enumerate(held):
            candidates = np.flatnonzero((level.classes == label) & ~inherited)
            ranked = candidates[np.argsort(-level.mean[candidates, label], kind="stable")]
            picked[ranked[: goal - count]] = True
        return picked

    return _bottom_up(targets, levels, top_up)


def _find_levels(task: Task, targets: Targets, data: Path) -> dict[str, tuple[Path, LevelFiles]]:
    files = {}
    for name, spec in task.spec.targets.items():
        layout = LAYOUTS.get(column_key(spec.column or name))
        if layout and (path := find_file(data, *layout.files)):
            if spec.multilabel or set(targets[name].labels) != set(layout.labels):
                raise UserError(
                    f"To use {path}, {name} must have one of the labels {', '.join(layout.labels)}."
                )
            files[name] = path, layout
    if not files:
        raise UserError(
            missing_files(data, [layout.files[0] for layout in LAYOUTS.values()], "SOLID", SOURCE)
        )
    return files


def _read_confidences(
    path: Path, layout: LevelFiles, target: Target, notes: list[str]
) -> tuple[Confidences, Indices]:
    """The level's rows and their line numbers."""
    width = len(layout.header)
    keys, numbers, cells = array("q"), array("q"), array("d")
    for number, line in _lines(path, layout):
        fields = line.split("\t")
        if len(fields) != width:
            if line.isspace():
                continue
            fields = split_tsv_line(line)
            if len(fields) != width:
                raise _malformed(path, number, layout)
        try:
            cells.extend(map(float, fields[2:]))
        except ValueError:
            raise _malformed(path, number, layout) from None
        # Eight bytes a row, whatever the id. Only equality of keys matters, so the hash's seed does not.
        keys.append(hash(fields[0]))
        numbers.append(number)
    if not numbers:
        raise UserError(f"{path} has a header but no rows.")
    values = np.frombuffer(cells).reshape(-1, width - 2)
    if not (valid := ((values >= 0) & (values <= 1)).all(axis=1)).all():
        raise _malformed(path, numbers[valid.argmin()], layout)
    notes.append(f"{path.name}: read {counted(len(numbers), 'row')}.")
    rows = _first_of_each(np.frombuffer(keys, dtype=np.int64))
    if repeats := len(numbers) - len(values[rows]):
        notes.append(f"{path.name}: left out {counted(repeats, 'row')} with the id of an earlier row.")
    averages, deviations = np.hsplit(values[rows], 2)
    by_label = dict(zip(layout.labels, [*averages.T, 1 - averages[:, 0]], strict=False))
    mean = np.column_stack([by_label[label] for label in target.labels])
    level = Confidences(np.frombuffer(keys, dtype=np.int64)[rows], mean, deviations.max(axis=1))
    return level, np.frombuffer(numbers, dtype=np.int64)[rows]


def _lines(path: Path, layout: LevelFiles) -> Iterator[tuple[int, str]]:
    try:
        with path.open(encoding="utf-8-sig", newline="\n") as file:
            if tuple(map(column_key, file.readline().split("\t"))) != layout.header:
                raise UserError(
                    f"{path}, line 1: the header must be {', '.join(layout.header)}, with tabs between."
                )
            yield from enumerate(file, 2)
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text. Get a fresh copy of the file.") from None


def _malformed(path: Path, number: int, layout: LevelFiles) -> UserError:
    return UserError(
        f"{path}, line {number}: a row must be an id, a text and {len(layout.header) - 2} numbers "
        "from 0 to 1, with tabs between. Mend or remove the line."
    )


def _first_of_each(keys: Indices) -> Indices | slice:
    """A slice where no key repeats, which spares a copy of every array."""
    if np.diff(np.sort(keys)).all():
        return slice(None)
    return np.sort(np.unique(keys, return_index=True)[1])


def _select_above(targets: Targets, levels: Levels, cutoffs: Mapping[str, Mapping[str, float]]) -> Picks:
    """Adds the rows whose class has a cut-off, by target and label, and a confidence above it."""

    def add(target: Target, level: Confidences, inherited: Mask) -> Mask:
        limits = np.array([cutoffs.get(target.name, {}).get(label, np.inf) for label in target.labels])
        return np.asarray(inherited | (level.mean.max(axis=1) > limits[level.classes]))

    return _bottom_up(targets, levels, add)


def _bottom_up(
    targets: Targets, levels: Levels, choose: Callable[[Target, Confidences, Mask], Mask]
) -> Picks:
    picks = {}
    below = {target.name: np.empty(0, dtype=np.int64) for target in targets}
    for target in reversed(targets.members):
        keys = below[target.name]
        if level := levels.get(target.name):
            picks[target.name] = choose(target, level, _among(level.keys, keys))
            keys = np.concatenate([keys, level.keys[picks[target.name]]])
        if target.parent:
            below[target.parent] = np.concatenate([below[target.parent], keys])
    return picks


def _among(keys: Indices, others: Indices) -> Mask:
    """`np.isin`, without its several copies of `keys`, which may be millions long."""
    if not len(others):
        return np.zeros(len(keys), dtype=bool)
    ordered = np.sort(others)
    return np.asarray(ordered.take(np.searchsorted(ordered, keys), mode="clip") == keys)


def _select_agreed(levels: Levels, limit: float) -> Picks:
    """The rows on which the teachers' standard deviation is under `limit`."""
    return {name: level.spread < limit for name, level in levels.items()}


def _merge_levels(targets: Targets, levels: Levels, picks: Picks) -> tuple[Matrix, Picks]:
    """The labels of the picked rows, and for each level the picked rows that no earlier level has.

    The matrix has those rows in that order, so each text is fetched from one file only.
    """
    seen = np.empty(0, dtype=np.int64)
    firsts = {}
    for name, picked in picks.items():
        firsts[name] = picked & ~_among(levels[name].keys, seen)
        seen = np.concatenate([seen, levels[name].keys[firsts[name]]])
    order = np.argsort(seen)
    labels = np.full((len(seen), targets.width), np.nan, dtype=np.float32)
    for name, picked in picks.items():
        target, level = targets[name], levels[name]
        rows = order[np.searchsorted(seen, level.keys[picked], sorter=order)]
        one_hot = np.eye(len(target.labels), dtype=np.float32)[level.classes[picked]]
        labels[rows, targets.columns(target)] = one_hot[:, -target.width :]
    return labels, firsts


def _read_texts(path: Path, layout: LevelFiles, numbers: Indices) -> Iterator[tuple[str, str]]:
    """The id and text on each of the lines `numbers`, which ascend."""
    lines = _lines(path, layout)
    for wanted in map(int, numbers):
        for number, line in lines:
            if number == wanted:
                row_id, text, *_ = split_tsv_line(line, len(layout.header))
                yield row_id, text
                break
