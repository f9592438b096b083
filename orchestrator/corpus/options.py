"""The task that a table, a task file or a built-in name amounts to with a command's flags."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from functools import cache
from pathlib import Path
from typing import Any, get_args

from orchestrator.corpus.io.formats import refuse_folder
from orchestrator.corpus.io.grid import PLAIN, Layout
from orchestrator.corpus.io.headers import ID_NAMES, TEXT_NAMES, column_key
from orchestrator.corpus.io.reading import read_table
from orchestrator.corpus.io.tables import Table, columns_of
from orchestrator.corpus.labels.cells import FLAGS, check_marks_in
from orchestrator.corpus.load import load_task
from orchestrator.corpus.task import OWN_METRIC, TABLE_KEYS, TEXT_FILE_KEYS, Task, TaskSpec
from orchestrator.corpus.task_names import (
    named_like_a_table,
    named_like_a_task_file,
    safe_name,
    table_task_name,
)
from orchestrator.errors import UserError, first_few, suggest
from orchestrator.metrics import METRICS
from orchestrator.plugins import NAME
from orchestrator.targets import Kind, label_key
from orchestrator.yaml_files import built_in_files, validated

Keys = dict[str, Any]
# Of a target that is made of 0/1 columns and given no name.
JOINT_NAME = "labels"
# Two 0/1 columns are as likely two binary targets; more are nearly always one set of tags.
LEAST_JOINT = 3
CHOICES = {"kind": get_args(Kind), "metric": tuple(METRICS)}


@dataclass(frozen=True)
class TargetOptions:
    """Each field is the flag of its name. A value is for all targets, unless it starts with `TARGET=`."""

    label: Sequence[str] = ()
    kind: Sequence[str] = ()
    metric: Sequence[str] = ()
    positive: Sequence[str] = ()
    separator: Sequence[str] = ()
    missing: Sequence[str] = ()
    blank: Sequence[str] = ()
    label_names: Sequence[str] = ()
    parent: Sequence[str] = ()

    def given_for_targets(self) -> list[str]:
        return [_flag(each.name) for each in fields(TargetOptions) if getattr(self, each.name)]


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
    train_on: Sequence[str] = ()
    extra: Sequence[Path] = ()
    source: str | None = None
    fold_column: str | None = None
    no_normalise: bool = False
    layout: Layout = PLAIN


def task_with(source: str, options: Options) -> Task:
    task = _task(source, options)
    return replace(task, name=safe_name(options.name)) if options.name else task


def _flag(key: str) -> str:
    return f"--{key.replace('_', '-')}"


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
        "train_on": tuple(options.train_on),
        "extra": tuple(str(_table_file(path)) for path in options.extra),
        "source": options.source,
        "fold_column": options.fold_column,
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
    return _existing_file(path)


def _existing_file(path: Path) -> Path:
    """Links are not followed: the name that the user gave tells the format."""
    if not path.is_file():
        raise UserError(f"{path} is a folder. Give a file." if path.is_dir() else f"There is no file {path}.")
    return path.absolute()


def _of_table(path: Path, options: Options) -> Task:
    # Read only where the flags leave a doubt that the rows settle.
    @cache
    def table() -> Table:
        labels = [column for label in options.label for column in (label, *label.split("=")[-1].split(","))]
        return read_table(path, [*(options.text or TEXT_NAMES), *ID_NAMES, *labels], options.layout)

    if not options.label:
        flags = "--label COLUMN" if options.text else "--text COLUMN --label COLUMN"
        raise UserError(f"Say what to learn from {path}, with {flags}. {columns_of(table())}")
    targets, notes = _targets_of(options, table)
    keys = _with_flags({"train": str(path), "targets": targets}, options)
    return Task(table_task_name(path), path, validated(keys, TaskSpec, path), True, tuple(notes))


def _targets_of(options: TargetOptions, table: Callable[[], Table]) -> tuple[dict[str, Keys], list[str]]:
    """The targets' keys, parents first, and notes on what was decided."""
    targets: dict[str, Keys] = {}
    for label in options.label:
        name, keys = _target(label, table)
        if column_key(name) in map(column_key, targets):
            raise UserError(f"Two targets are called {name!r}. Give each once, or as --label NAME=COLUMN.")
        targets[name] = keys
    targets, notes = _joined(targets, options, table)
    for key in ("kind", "metric", "positive", "separator", "blank", "label_names"):
        for name, value in settings_by_target(key, getattr(options, key), targets):
            targets[name][key] = _checked(key, value)
    for name, value in settings_by_target("missing", options.missing, targets):
        targets[name].setdefault("missing", []).append(value.strip())
    for text in options.parent:
        _add_parent(text, targets)
    return _parents_first(targets), notes


def _target(label: str, table: Callable[[], Table]) -> tuple[str, Keys]:
    name, _, source = (part.strip() for part in label.rpartition("="))
    if not source and not name:
        raise UserError("--label needs the name of a column.")
    if not {"=", ","} & set(label) or table().find([label]):
        return label.strip(), {}
    if "," not in source or table().find([source]):
        return name or source, {"column": source}
    return name or JOINT_NAME, {"columns": [column.strip() for column in source.split(",") if column.strip()]}


def _joined(
    targets: dict[str, Keys], options: TargetOptions, table: Callable[[], Table]
) -> tuple[dict[str, Keys], list[str]]:
    """Makes one multi-label target of 0/1 columns that were given one by one, with no other settings."""
    kinds = {_checked("kind", kind) for kind in options.kind if "=" not in kind}
    asked = kinds == {"multilabel"} and len(options.kind) == 1
    settings = set(options.given_for_targets()) - {"--label", "--missing", "--blank", *["--kind"] * asked}
    if len(targets) < 2 or settings or any(targets.values()) or any("=" in cell for cell in options.missing):
        return targets, []
    # A dotted name may pick labels from a column of lists, and be no column itself.
    if not all(table().find([name]) for name in targets):
        return targets, []
    allowed = {"0", "1", "", *options.missing}
    if asked:
        cells = {label_key(cell) for name in targets for cell in set(table().column(name))}
        flags = cells <= {*FLAGS, *map(label_key, allowed)}
    else:
        flags = all(set(map(str.strip, set(table().column(name)))) <= allowed for name in targets)
    names = first_few(targets, 8)
    if not (
        flags or check_marks_in((cell for name in targets for cell in table().column(name)), options.missing)
    ):
        return targets, []
    if len(targets) < LEAST_JOINT and not asked:
        return targets, [
            f"Read {names} as two binary targets. For one multi-label target: --kind multilabel."
        ]
    note = (
        f"Read the 0/1 columns {names} as one multi-label target, `{JOINT_NAME}`. "
        "For a binary target each: --kind binary."
    )
    return {JOINT_NAME: {"columns": list(targets)}}, [note]


def _checked(key: str, value: str) -> str:
    if key == "label_names":
        return str(_existing_file(Path(value).expanduser()))
    if key not in CHOICES or (key == "metric" and NAME.fullmatch(value)):
        return value
    for choice in CHOICES[key]:
        if value.casefold().replace("-", "").replace("_", "") == choice.replace("_", ""):
            return str(choice)
    own = f" {OWN_METRIC}" * (key == "metric")
    raise UserError(f"{_flag(key)} cannot be {value!r}. Choose from: {', '.join(CHOICES[key])}.{own}")


def settings_by_target(
    key: str, values: Sequence[str], targets: Collection[str]
) -> Iterator[tuple[str, str]]:
    """(target, value), with the values for all targets first, so that one target's own replace them."""
    own = []
    for text in values:
        name, equals, value = text.partition("=")
        if equals and (found := _find(name, targets)):
            own.append((found, value))
        elif equals and name and (key in CHOICES or (len(targets) > 1 and key != "label_names")):
            raise UserError(f"{_flag(key)} {text}: there is no target {name!r}. {suggest(name, targets)}")
        else:
            yield from ((target, text) for target in targets)
    yield from own


def _find(name: str, targets: Collection[str]) -> str:
    return next((target for target in targets if column_key(target) == column_key(name)), "")


def _add_parent(text: str, targets: dict[str, Keys]) -> None:
    child, equals, rest = text.partition("=")
    if not equals:
        raise UserError(f"--parent {text}: write it as CHILD=PARENT, with a --label for each of the two.")
    parent, _, when = (rest, "", "") if _find(rest, targets) else rest.partition(":")
    for name in (child, parent):
        if not _find(name, targets):
            raise UserError(f"--parent {text}: {name!r} is given by no --label. {suggest(name, targets)}")
    keys = targets[_find(child, targets)]
    if keys.setdefault("parent", _find(parent, targets)) != _find(parent, targets):
        raise UserError(
            f"--parent {text}: {child} has the parent {keys['parent']} already, and may have one."
        )
    keys.setdefault("when", []).extend(label.strip() for label in when.split(",") if label.strip())


def _parents_first(targets: dict[str, Keys]) -> dict[str, Keys]:
    ordered: dict[str, Keys] = {}
    for name in targets:
        chain = [name]
        while parent := targets[chain[-1]].get("parent"):
            if parent in chain:
                raise UserError(f"--parent makes {parent} its own ancestor. Write each as CHILD=PARENT.")
            chain.append(parent)
        ordered |= {link: targets[link] for link in reversed(chain)}
    return ordered
