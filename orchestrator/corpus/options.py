"""The task that a table, a task file or a built-in name amounts to with a command's flags."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

from orchestrator.corpus.formats import refuse_folder
from orchestrator.corpus.headers import ID_NAMES, TEXT_NAMES
from orchestrator.corpus.layout import PLAIN, Layout
from orchestrator.corpus.load import load_task
from orchestrator.corpus.tables import Table, columns_of, read_table
from orchestrator.corpus.target_options import TargetOptions, existing_file, targets_of
from orchestrator.corpus.task import TABLE_KEYS, TEXT_FILE_KEYS, Task, TaskSpec
from orchestrator.corpus.task_names import (
    named_like_a_table,
    named_like_a_task_file,
    safe_name,
    table_task_name,
)
from orchestrator.errors import UserError
from orchestrator.yaml_files import built_in_files, validated


@dataclass(frozen=True)
class Options(TargetOptions):
    """Each field is the flag of its name."""

    name: str | None = None
    text: Sequence[str] = ()
    id: str | None = None
    group: str | None = None
    test: Path | None = None
    test_labels: Path | None = None
    split: str | None = None
    holdout: float | None = None
    no_normalise: bool = False
    layout: Layout = PLAIN


def task_with(source: str, options: Options) -> Task:
    task = _task(source, options)
    return replace(task, name=safe_name(options.name)) if options.name else task


def _task(source: str, options: Options) -> Task:
    path = Path(source).expanduser()
    if source in built_in_files("tasks") or named_like_a_task_file(path):
        return _changed(load_task(source), options)
    # A name that cannot be looked up gets its message below.
    with suppress(OSError):
        refuse_folder(path)
    if named_like_a_table(path) or options.label:
        return _of_table(_table_file(path), options)
    return _changed(load_task(source), options)


def _of_table(path: Path, options: Options) -> Task:
    # Read only where the flags leave a doubt that the rows settle.
    @cache
    def table() -> Table:
        labels = [column for label in options.label for column in (label, *label.split("=")[-1].split(","))]
        return read_table(path, [*(options.text or TEXT_NAMES), *ID_NAMES, *labels], options.layout)

    if not options.label:
        flags = "--label COLUMN" if options.text else "--text COLUMN --label COLUMN"
        raise UserError(f"Say what to learn from {path}, with {flags}. {columns_of(table())}")
    targets, notes = targets_of(options, table)
    keys = _with_flags({"train": str(path), "targets": targets}, options)
    return Task(table_task_name(path), path, validated(keys, TaskSpec, path), True, tuple(notes))


def _changed(task: Task, options: Options) -> Task:
    if flags := options.given_for_targets():
        raise UserError(
            f"{flags[0]} describes a table, but {task.name} has its targets in {task.path}. "
            "Leave the flag out, or change them in a task file."
        )
    keys = _with_flags(task.spec.model_dump(exclude_defaults=True), options)
    if task.spec.reader != "table" and TABLE_KEYS & set(keys):
        raise UserError(f"{task.name} lays out and splits its own files. Leave out the flags for that.")
    return replace(task, spec=validated(keys, TaskSpec, task.path))


def _with_flags(keys: dict[str, Any], options: Options) -> dict[str, Any]:
    layout = options.layout
    flags = {
        "text": tuple(options.text),
        "id": options.id,
        "group": options.group,
        "split": options.split,
        "columns": layout.columns,
        "multiline": layout.multiline,
        "skip_bad_lines": layout.skip_bad_lines,
        "sheet": layout.sheet,
    }
    keys |= {key: value for key, value in flags.items() if value}
    keys |= {key: value for key in TEXT_FILE_KEYS if (value := getattr(layout, key)) is not None}
    if layout.headerless:
        keys["header"] = False
    if options.no_normalise:
        keys["normalise"] = False
    if options.holdout is not None:
        keys["holdout"] = options.holdout
    if options.test:
        keys.setdefault("heldout", {})["test"] = str(_table_file(options.test))
        # They were another table's labels.
        keys.get("heldout_labels", {}).pop("test", None)
    if options.test_labels:
        if "test" not in keys.get("heldout", {}):
            raise UserError("--test-labels labels the rows of a test file. Give that with --test FILE.")
        keys.setdefault("heldout_labels", {})["test"] = str(_table_file(options.test_labels))
    return keys


def _table_file(path: Path) -> Path:
    refuse_folder(path)
    return existing_file(path)
