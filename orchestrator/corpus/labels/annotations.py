"""The labels in an annotation tool's lists and objects, and Prodigy's `answer` beside them."""

import json
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

from orchestrator.corpus.io.headers import column_key
from orchestrator.corpus.io.tables import Table
from orchestrator.corpus.io.values import cell_text
from orchestrator.corpus.labels.cells import BLANKS, NO_LABEL, FlagsCell, as_number, has_lists, is_missing
from orchestrator.corpus.task import Task
from orchestrator.errors import counted, first_few

# Where an object keeps its labels, the likeliest first.
LABEL_KEYS = ("result", "choices", "rating", "label", "labels", "cats", "accept", "value", "category", "name")
ANNOTATOR_KEYS = ("user", "user_id", "annotator", "annotator_id")
SPAN_KEYS = ("start", "start_offset")
SPANS = "marks parts of the text. A label must be that of a whole text: name a column of those."
SCORES = "holds scores or counts, where each label needs a 0 or a 1. Round them, or keep the highest's name."

ANSWERS = {"accept", "reject", "ignore", ""}


class UnreadableError(Exception):
    """The message says what a cell holds, and the remedy. COLUMN in it stands for the column's name."""


class Mark(NamedTuple):
    name: str
    # None for a name in a list, which says that the labels left out do not hold.
    holds: bool | None = None
    annotator: str = ""


def marks(value: Any, annotator: str = "") -> Iterator[Mark]:
    if isinstance(value, dict):
        yield from _in_object(value, annotator)
    elif isinstance(value, list):
        yield from _in_list(value, annotator)
    elif name := cell_text(value).strip():
        yield Mark(name, None, annotator)


def with_verdicts(cells: list[str], name: str, table: Table, task: Task, notes: list[str]) -> list[str]:
    """`cells` are the target's. They come back as they are from a table that has no such verdicts."""
    spec = task.spec.targets[name]
    own = column_key(spec.column or name)
    if not (table.find(["answer"]) and (own in ("label", "accept", "answer") or table.find(["_task_hash"]))):
        return cells
    answers = [cell.strip().casefold() for cell in table.column("answer")]
    counts = Counter(answers)
    if not set(counts) <= ANSWERS or not (counts["ignore"] or counts["reject"]):
        return cells
    used = set(map(column_key, (*task.spec.label_columns, *task.spec.text)))
    if own == "answer":
        return _answers_alone(cells, table, task, "label" in used, notes)
    if "answer" in used:
        return cells
    said = [f"{each} on {counted(counts[each], 'row')}" for each in ("reject", "ignore") if counts[each]]
    notes.append(
        f"{table.path.name}: `answer` is {' and '.join(said)}, whose {name} does not count as a true label."
    )

    def judged(cell: str, answer: str) -> str:
        # To reject one label says that it does not hold. To reject a choice among several says nothing.
        asked = own == "label" and cell.strip() and not (has_lists([cell]) or is_missing(cell, spec))
        if asked and answer in ("accept", "reject") and counts["reject"]:
            return FlagsCell(json.dumps({cell.strip(): answer == "accept"}, ensure_ascii=False))
        return cell if answer in ("accept", "") else NO_LABEL

    return list(map(judged, cells, answers))


def units(value: Any) -> Iterator[str]:
    """The names of the controls that Label Studio's results come from."""
    if isinstance(value, list):
        for item in value:
            yield from units(item)
    elif isinstance(value, dict):
        yield from [str(value["from_name"])] if "from_name" in value else units(value.get("result"))


def part(value: Any, key: str) -> Any:
    """One step of a dotted name: a field, that field of each item, or the results of one question."""
    if isinstance(value, list):
        if key.isdecimal():
            return value[int(key)] if int(key) < len(value) else None
        return [part(item, key) for item in value] or None
    if not isinstance(value, dict) or _cancelled(value):
        return None
    if key not in value and key in units(value.get("result")):
        return {"result": [each for each in value["result"] if key in units(each)]}
    return value.get(key)


def _cancelled(value: dict[str, Any]) -> bool:
    return "result" in value and bool(value.get("was_cancelled") or value.get("skipped"))


def _in_list(items: list[Any], annotator: str) -> Iterator[Mark]:
    for index, item in enumerate(items):
        if isinstance(item, list) and _is_number(item[:1]) != _is_number(item[-1:]):
            # [0, 5, "PER"] is a span, and ["billing", 1] a label with its flag.
            if len(item) == 3 and _is_number(item[:2]):
                raise UnreadableError(SPANS)
            if len(item) == 2 and _is_number(item[1:]):
                yield from _flags({str(item[0]): item[1]}, annotator)
                continue
        if isinstance(item, dict) and len(items) > 1 and "label" in item and "score" in item:
            yield from _flags({cell_text(item["label"]): item["score"]}, annotator)
            continue
        one_answer = isinstance(item, list) or (isinstance(item, dict) and "result" in item)
        yield from marks(item, f"{annotator}/{index}" if one_answer else annotator)


def _in_object(value: dict[str, Any], annotator: str) -> Iterator[Mark]:
    # Parquet gives every object the keys of all, with nulls.
    value = {key: item for key, item in value.items() if item is not None}
    key = next((key for key in LABEL_KEYS if key in value), None)
    if _cancelled(value):
        return
    given = {name: item for name, item in value.items() if str(item).strip().casefold() not in ("", *BLANKS)}
    if _is_number(list(given.values())) and "label" not in value and set(given) != {"rating"}:
        yield from _flags(given, annotator)
        return
    annotator = next((cell_text(value[key]) for key in ANNOTATOR_KEYS if key in value), annotator)
    if any(key in value for key in SPAN_KEYS):
        raise UnreadableError(SPANS)
    if "label" in value and _is_number([value.get("value")]):
        yield from _flags({cell_text(value["label"]): value["value"]}, annotator)
    elif isinstance(paths := value.get("taxonomy"), list):
        yield from (Mark(" > ".join(mark.name for mark in marks(path)), None, annotator) for path in paths)
    elif key:
        yield from marks(value[key], annotator)
    elif value:
        raise UnreadableError(
            f"is an object with the fields {first_few(value)}. "
            f"Name the one that holds the labels, as in COLUMN.{next(iter(value))}."
        )


def _flags(value: dict[str, Any], annotator: str) -> Iterator[Mark]:
    for name, flag in value.items():
        number = flag if isinstance(flag, bool) else as_number(str(flag))
        if number not in (0, 1):
            raise UnreadableError(SCORES)
        yield Mark(cell_text(name).strip(), bool(number), annotator)


def _is_number(items: list[Any]) -> bool:
    """Whether there are items, and all are numbers or booleans."""
    numbers = (isinstance(item, bool) or as_number(str(item)) == as_number(str(item)) for item in items)
    return bool(items) and all(numbers)


def _answers_alone(
    cells: list[str], table: Table, task: Task, reads_label: bool, notes: list[str]
) -> list[str]:
    if not table.find(["label", "_task_hash"]):
        return cells
    if table.find(["label"]) and not reads_label and len(asked := set(table.column("label"))) > 1:
        flag = task.setting("label" if task.from_flags else "column", "label")
        notes.append(
            f"{table.path.name}: `answer` is the verdict on {len(asked):,} different labels. To learn those, "
            f"set {flag}."
        )
    new = [NO_LABEL if cell.strip().casefold() == "ignore" else cell for cell in cells]
    if ignored := new.count(NO_LABEL):
        notes.append(f"{table.path.name}: `answer` is ignore on {counted(ignored, 'row')}, left unlabelled.")
    return new
