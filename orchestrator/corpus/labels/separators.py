"""Telling from a column's cells whether they list several labels, and what joins them."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from orchestrator.corpus.io.tables import Table
from orchestrator.corpus.labels.cells import (
    BRACKETS,
    DEFAULT_SEPARATOR,
    EMPTY_LIST,
    FlagsCell,
    SpelledList,
    as_number,
    filled_cells,
    has_lists,
    split_cell,
)
from orchestrator.corpus.task import TargetSpec, Task
from orchestrator.errors import UserError, counted, first_few, quoted

SEPARATORS = (DEFAULT_SEPARATOR, ";", ",")
# These join the words of one name far more often than they join labels.
WITHIN_NAMES = " _-.:'>"
# These are seldom inside a name, and join no path.
BETWEEN_NAMES = ("#", "+", "\n", "\t")
# Fewer cells than this that join labels are more likely slips.
LEAST_JOINED = 3
# Where a smaller share of the filled cells join labels, they may be slips in a column of single labels.
LEAST_JOINED_SHARE = 0.01
# Lists are votes where this share of them repeat a name.
LEAST_REPEATS = 0.25
MOST = 0.75
# The commonest cells and characters are evidence enough, and a column of ids or texts is refused the sooner.
CELLS_TO_JUDGE = 5_000
CHARACTERS_TO_JUDGE = 12
MOST_OPTIONAL = 10
_HALVES = re.compile(r"-?\d+,(0|5|25|75)")
_BETWEEN_WORDS = re.compile(r" and |[\W_]+")


@dataclass(frozen=True)
class Cut:
    """What cutting cells at a separator gives. The shares are of the parts of the cells that it cuts."""

    separator: str
    # The rows of each cell that it cuts.
    joined: Counter[str]
    # Is also a whole cell.
    alone: float
    # Is also in other company.
    recurring: float
    # Is also at another position, or in a cell with another number of parts.
    moving: float
    # Is also at another position.
    reordered: float
    # Combinations for each part. A scale such as A1/A2, A2/B1 has under one, and so has a tree of paths.
    variety: float
    lengths: frozenset[int]
    # The share of the cut rows that have a part twice.
    repeats: float
    # Most longer cells hold two labels that are each optional: a#b#c beside a#b and a#c. No path does.
    optional: bool

    @property
    def likely(self) -> bool:
        """Labels recur in other company and in other positions; the parts of "Billing, refunds" do not."""
        if self.separator in SEPARATORS:
            halves = all(map(_HALVES.fullmatch, self.joined))
            return self.recurring >= MOST and self.moving >= 0.5 and not halves
        if self.optional or (self.separator.strip(" ") in BETWEEN_NAMES and self.alone >= 0.25):
            return True
        # Scales and pairs: "far" of far-left never stands alone, and human-human repeats a part.
        paired = self._within_names and self.lengths == {2} and self.variety < 1.5
        if self.alone >= (0.9 if paired else MOST) and not (paired and self.repeats):
            return self.variety >= 1 or not all(re.fullmatch(r"\d+ ?[-–] ?\d+", cell) for cell in self.joined)
        mixed = self.recurring >= MOST and self.reordered >= 0.3
        varied = self.variety >= 2 if len(self.lengths) > 1 else self.variety >= 1.5 and not self.repeats
        return mixed and (varied or not self._within_names)

    @property
    def certain(self) -> bool:
        if self.separator in SEPARATORS:
            # The second parts of "Yes, definitely" and "No, probably" never come first, or alone.
            qualified = self.lengths == {2} and not self.reordered and self.alone < MOST
            return not (qualified and all(", " in cell for cell in self.joined))
        # As in "C#", the character may be part of a name too.
        if any(cell.endswith(self.separator) for cell in self.joined):
            return False
        if self._within_names:
            return self.alone >= 0.9 and self.variety >= 2 and len(self.lengths) > 1
        return self.variety >= (1 if self.alone >= MOST else 2)

    @property
    def may_be_codes(self) -> bool:
        """Not votes, that is: 1-1-2, or "high, low"."""
        within = self._within_names and self.separator != " "
        return within or (self.separator == "," and self.lengths == {2})

    @property
    def _within_names(self) -> bool:
        return not self.separator.removeprefix(" and").strip(WITHIN_NAMES)


def with_separator(task: Task, name: str, spec: TargetSpec, train: Table, notes: list[str]) -> TargetSpec:
    column = train.column(spec.column or name)
    cells = filled_cells(column, spec)
    listed = bool(task.spec.targets[name].labels)
    if spec.separator and not (listed or has_lists(cells)):
        notes += [
            f"{name}: read {quoted(next(iter(other.joined)))} as one label. If it is several, join them "
            f"with {spec.separator!r} too."
            for other in _further_cuts(cells, spec.separator)[:1]
        ]
    if spec.separator or (listed and not spec.multilabel):
        return spec
    if spec.kind and not spec.multilabel:
        cuts = [] if has_lists(cells) else [cut for cut in _cuts(cells) if cut.likely and cut.certain]
        notes += [
            f"{name}: read {quoted(next(iter(cut.joined)))} as one class, as its kind says."
            for cut in cuts[:1]
        ]
        return _with_denial(spec, cells)
    if has_lists(cells):
        return _of_lists(task, name, spec, cells, notes)
    cuts = list(_cuts(cells))
    cut = _best(cuts, spec)
    if cut is None:
        notes += [] if listed else _joined_hint(task, name, spec, cuts)
        return spec
    if not listed:
        _refuse_mixed(task, name, cells, cut, train)
    if spec.multilabel and cut.separator == DEFAULT_SEPARATOR:
        return spec
    empty = sum(not cell.strip() for cell in column) * ("" not in spec.missing)
    if not (spec.multilabel or spec.label_names):
        _refuse_doubts(task, name, cells, cut, empty, train)
    note = _reading(name, cut.joined, cut.separator)
    if empty and not spec.blank:
        note += f", and an empty cell ({counted(empty, 'row')}) as none of the labels"
        note += f". If those rows are unlabelled, set {task.setting('missing', '', name)}"
    notes.append(f"{note}.")
    return spec.model_copy(update={"separator": cut.separator})


def joined_votes(cells: Counter[str]) -> Cut | None:
    """The cut, if the cells are like `billing|billing|login`."""
    cuts = list(_cuts(cells))
    for cut in cuts:
        # The spaces of `a / b / c` seem to part votes for a slash.
        rival = any(other.alone > cut.alone or _pads(other, cut) for other in cuts if other.likely)
        mostly = cut.joined.total() >= cells.total() / 2 and cut.repeats >= LEAST_REPEATS
        # Two parts may be a pair, as in `en-en`, or a decimal comma, and 1.1.2 is a section's number.
        pairs = max(cut.lengths) == 2 and (cut.separator not in SEPARATORS or _decimal_commas(cut))
        if mostly and cut.reordered >= MOST and not (pairs or rival) and cut.separator != ".":
            return cut
    return None


def likely_separator(cells: Counter[str]) -> str | None:
    cut = _best(list(_cuts(cells)), TargetSpec())
    return cut.separator if cut else None


def _pads(other: Cut, cut: Cut) -> bool:
    return (
        cut.separator == " " and other.separator != " " and other.separator[0] == other.separator[-1] == " "
    )


def _decimal_commas(cut: Cut) -> bool:
    return all(re.fullmatch(r"-?\d+,\d+", cell) for cell in cut.joined)


def _with_denial(spec: TargetSpec, cells: Counter[str]) -> TargetSpec:
    """Where every row says of one and the same label whether it holds, there are two classes."""
    asked = {label for cell in cells if isinstance(cell, FlagsCell) for label in cell.flags}
    if len(asked) != 1 or spec.multilabel or spec.labels:
        return spec
    return spec.model_copy(update={"labels": (f"not {min(asked)}", min(asked))})


def _of_lists(task: Task, name: str, spec: TargetSpec, cells: Counter[str], notes: list[str]) -> TargetSpec:
    flags = [cell.flags for cell in cells if isinstance(cell, FlagsCell)]
    if (binary := _with_denial(spec, cells)) is not spec:
        return binary
    most = max(len(split_cell(cell, BRACKETS)) for cell in cells)
    none = cells[EMPTY_LIST] or any(len(each) > 1 and not any(each.values()) for each in flags)
    if most < 2 and not spec.multilabel:
        items = Counter({item: rows for cell, rows in cells.items() for item in split_cell(cell, BRACKETS)})
        if (cut := _best(list(_cuts(items)), spec)) and cut.certain and cut.alone >= MOST:
            raise UserError(
                f"{name} has lists of one item, such as {quoted(next(iter(cut.joined)))}, that seems to join "
                f"labels with {cut.separator!r}. Make each label an item of its own. Only if that is part "
                f"of a class's name, set {task.setting('kind', 'multiclass', name)}."
            )
    spelled = EMPTY_LIST not in spec.missing and all(isinstance(cell, SpelledList) for cell in cells)
    if most < 2 and not (none or spelled or spec.multilabel):
        if any(len(each) == 1 and not any(each.values()) for each in flags):
            notes.append(
                f"{name}: a row that only rules a class out is unlabelled. To learn from it, and let a text "
                f"have several labels, set {task.setting('kind', 'multilabel', name)}."
            )
        return spec
    if most > 1:
        notes.append(f"{_reading(name, cells, BRACKETS)}.")
    if cells[EMPTY_LIST] and not spec.blank:
        notes.append(
            f"{name}: {'no row has two labels; ' * (most < 2)}read an empty list "
            f"({counted(cells[EMPTY_LIST], 'row')}) as none of the labels. If those rows are unlabelled, set "
            f"{task.setting('missing', EMPTY_LIST, name)}."
        )
    return spec.model_copy(update={"separator": BRACKETS})


def _reading(name: str, cells: Counter[str], separator: str) -> str:
    example = max(cells, key=lambda cell: (min(len(split_cell(cell, separator)), 2), cells[cell]))
    return f"{name}: read {quoted(example)} as {counted(len(split_cell(example, separator)), 'label')}"


def _cuts(every: Counter[str]) -> Iterator[Cut]:
    """At the usual separators, and then at whatever else stands between the words of the cells."""
    cells = Counter({cell.strip(): 0 for cell, _ in every.most_common(CELLS_TO_JUDGE)})
    for cell, rows in every.most_common(CELLS_TO_JUDGE):
        cells[cell.strip()] += rows
    between: Counter[str] = Counter()
    for cell, rows in cells.items():
        # Python also takes 7_12 for a number.
        runs = _BETWEEN_WORDS.findall(cell) if "_" in cell or math.isnan(as_number(cell)) else []
        characters = [each for run in runs if run != " and " for each in run]
        between.update(dict.fromkeys((*characters, *runs), rows))
    others = [
        each
        for each, _ in between.most_common(CHARACTERS_TO_JUDGE)
        if (each in ("][", ")(", "}{") or not set(each) & set("()[]{}")) and each.strip() not in SEPARATORS
    ]
    for separator in (*SEPARATORS, *sorted(others, key=len)):
        if joined := Counter(
            {cell: rows for cell, rows in cells.items() if len(split_cell(cell, separator)) > 1}
        ):
            yield _cut(cells, separator, joined)


def _cut(cells: Counter[str], separator: str, joined: Counter[str]) -> Cut:
    combinations: Counter[tuple[str, ...]] = Counter()
    for cell, rows in cells.items():
        combinations[tuple(part.casefold() for part in split_cell(cell, separator))] += rows
    company: Counter[str] = Counter()
    positions: dict[str, set[tuple[int, int]]] = defaultdict(set)
    uses: Counter[str] = Counter()
    for parts, rows in combinations.items():
        company.update(set(parts))
        for place, part in enumerate(parts):
            positions[part].add((place, len(parts)))
            uses[part] += rows * (len(parts) > 1)
    uses = +uses
    several = [parts for parts in combinations if len(parts) > 1]
    # A hashtag stands alone with its separator before it.
    whole = {cell.removeprefix(separator).strip().casefold() for cell in cells}
    # "not very good" also stands beside "not good" and "very good", so a name's first word is not dropped.
    first = int(not separator.strip(WITHIN_NAMES))
    longer = [
        sum(parts[:at] + parts[at + 1 :] in combinations for at in range(first, len(parts))) > 1
        for parts in several
        if 2 < len(parts) == len(set(parts)) <= MOST_OPTIONAL
    ]

    def share(parts: Iterator[str]) -> float:
        return sum(uses[part] for part in parts) / uses.total()

    return Cut(
        separator,
        joined,
        alone=share(part for part in uses if part in whole),
        recurring=share(part for part in uses if company[part] > 1),
        moving=share(part for part in uses if len(positions[part]) > 1),
        reordered=share(part for part in uses if len({place for place, _ in positions[part]}) > 1),
        variety=len(set(map(frozenset, several))) / len(uses),
        lengths=frozenset(map(len, several)),
        repeats=sum(combinations[parts] for parts in several if len(set(parts)) < len(parts))
        / joined.total(),
        optional=sum(longer) > len(longer) / 2,
    )


def _best(cuts: list[Cut], spec: TargetSpec) -> Cut | None:
    for cut in cuts:
        numbers = rf"\d+(\s*{re.escape(cut.separator)}\s*\d+)+"
        if spec.multilabel and cut.separator == DEFAULT_SEPARATOR:
            return cut
        if spec.label_names and any(re.fullmatch(numbers, cell) for cell in cut.joined):
            return cut
    least = 1 if spec.multilabel else LEAST_JOINED
    likely = [cut for cut in cuts if cut.likely and cut.joined.total() >= least]
    # In "Billing, refunds#Login" both characters seem to join labels, and only one leaves whole cells.
    return max(likely, key=lambda cut: (cut.alone, cut.joined.total()), default=None)


def _joined_hint(task: Task, name: str, spec: TargetSpec, cuts: list[Cut]) -> list[str]:
    for cut in cuts:
        cell = next(iter(cut.joined))
        usual = cut.separator in SEPARATORS and cell[0] not in "([" and not _decimal_commas(cut)
        if usual or cut.likely or (cut.alone >= MOST and cut.variety >= 1):
            return [
                f"{name}: read {quoted(cell)} as one {'label' if spec.multilabel else 'class'}. "
                f"If it lists several labels, set {task.setting('separator', cut.separator, name)}."
            ]
    return []


def _further_cuts(cells: Counter[str], separator: str) -> list[Cut]:
    """Of the labels that `separator` leaves, where those join others in turn."""
    labels: Counter[str] = Counter()
    for cell, rows in cells.items():
        labels.update(dict.fromkeys(split_cell(cell, separator), rows))
    cuts = (cut for cut in _cuts(labels) if cut.likely and cut.alone >= MOST)
    return [cut for cut in cuts if cut.certain or (cut.separator == " and " and cut.variety >= 1)]


def _refuse_mixed(task: Task, name: str, cells: Counter[str], cut: Cut, train: Table) -> None:
    if further := _further_cuts(cells, cut.separator):
        example = next(iter(further[0].joined))
        column = train.column(task.spec.targets[name].column or name)
        first = next(place for place, cell in zip(train.places, column, strict=True) if example in cell)
        others = " and ".join(repr(other.separator) for other in further)
        raise UserError(
            f"{first}: {name} joins labels with {cut.separator!r}, and also with {others}, as in "
            f"{quoted(example)}. Use one of these in every cell. Or set "
            f"{task.setting('separator', cut.separator, name)} if {quoted(example)} is one label's name, "
            f"or {task.setting('kind', 'multiclass', name)} if every cell is one class."
        )


def _refuse_doubts(task: Task, name: str, cells: Counter[str], cut: Cut, empty: int, train: Table) -> None:
    """A few cells must not decide the target's kind, and with it what every empty cell means."""
    joined = cut.joined
    few = joined.total() < LEAST_JOINED_SHARE * cells.total()
    if cut.certain and not few:
        return
    column = train.column(task.spec.targets[name].column or name)
    first = next(place for place, cell in zip(train.places, column, strict=True) if cell.strip() in joined)
    listed = first_few(f"{quoted(cell)} ({counted(rows, 'row')})" for cell, rows in joined.most_common())
    several = task.setting("separator", cut.separator, name)
    if empty:
        several += (
            f"; an empty cell ({counted(empty, 'row')}) then means none of the labels, unless you add "
            + task.setting("missing", "", name)
        )
    if not cut.certain:
        raise UserError(
            f"{first}: {name} seems to join labels with {cut.separator!r}: {listed}. If it does, set "
            f"{several}. Only if {cut.separator!r} is part of a class's name, set "
            f"{task.setting('kind', 'multiclass', name)}."
        )
    one = task.setting("missing", joined.most_common(1)[0][0], name)
    raise UserError(
        f"{first}: {name} joins labels in only {joined.total():,} of {cells.total():,} filled cells: "
        f"{listed}. If a row has one class, mend those cells, or leave them unlabelled, as with "
        f"{one}. If it may have several, set {several}."
    )
