"""Prodigy's `answer`: whether the annotator accepted, rejected or ignored the label beside it."""

import json
from collections import Counter

from orchestrator.corpus.headers import column_key
from orchestrator.corpus.label_cells import NO_LABEL, FlagsCell, has_lists, is_missing
from orchestrator.corpus.tables import Table
from orchestrator.corpus.task import Task
from orchestrator.corpus.wording import counted

ANSWERS = {"accept", "reject", "ignore", ""}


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
