"""The task file: its schema, and writing one."""

import os
import re
import shlex
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Self

import yaml
from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, field_validator, model_validator

from orchestrator import plugins
from orchestrator.corpus.cleaning import STEPS
from orchestrator.corpus.io.grid import Layout, parse_character, parse_encoding, parse_quotechar
from orchestrator.corpus.task_names import named_like_a_task_file
from orchestrator.errors import UserError, suggest
from orchestrator.metrics import METRICS
from orchestrator.storage.files import atomic
from orchestrator.targets import Kind, label_key
from orchestrator.yaml_files import VERSION, AsWritten

Name = Annotated[str, Field(min_length=1)]
# `when: OFF` means `when: [OFF]`.
_ONE_OR_MORE = BeforeValidator(lambda value: [value] if isinstance(value, str) else value)
Names = Annotated[tuple[Name, ...], _ONE_OR_MORE]
Cells = Annotated[tuple[str, ...], _ONE_OR_MORE]
OWN_METRIC = "Or name yours as module:object, such as mine:cost for `cost` in mine.py."


class _Section(AsWritten):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Grade(_Section):
    """A column of numbers that say how strongly a binary target's second label holds."""

    column: Name
    low: float = 0
    high: float = 1

    @model_validator(mode="after")
    def _is_a_range(self) -> Self:
        if self.low >= self.high:
            raise ValueError(f"low ({self.low:g}) must be less than high ({self.high:g}).")
        return self


class TargetSpec(_Section):
    kind: Kind | None = None
    labels: Names = ()
    # A file with a name a line, for cells that hold the names' numbers.
    label_names: Name | None = None
    # What labels mean, in words, for the linear heads to start from.
    descriptions: dict[Name, Name] = Field(default_factory=dict)
    metric: Name | None = None
    metric_parameters: dict[Name, Any] = Field(default_factory=dict)
    positive: Name | None = None
    column: Name | None = None
    columns: Names = ()
    separator: Name | None = None
    missing: Cells = ()
    # The label that an empty cell stands for, as in a column of check marks. Among joined labels, `none`.
    blank: Name | None = None
    parent: Name | None = None
    when: Names = ()
    auxiliary: bool = False
    soft: Grade | None = None

    @property
    def multilabel(self) -> bool:
        return self.kind == "multilabel" or bool(self.columns or (self.separator and not self.kind))

    @property
    def scored_by(self) -> str:
        return self.metric or ("f1" if self.positive else "macro_f1")

    @field_validator("metric")
    @classmethod
    def _may_be_a_metric(cls, name: str | None) -> str | None:
        """By its spelling alone: loading a task file imports nothing."""
        if name is None or name in METRICS or plugins.NAME.fullmatch(name):
            return name
        raise ValueError(f"there is no metric {name!r}. {suggest(name, METRICS)} {OWN_METRIC}")

    @model_validator(mode="before")
    @classmethod
    def _may_be_bare(cls, written: object) -> object:
        """`label:` with nothing after it is a target with every default."""
        return {} if written == "" else written

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        listed = self.columns or self.labels
        binary = self.kind in (None, "binary") and len(self.labels) == 2
        if self.columns and (self.column or self.labels or self.kind not in (None, "multilabel")):
            raise ValueError(
                "`columns` are a multilabel target's labels. Remove `column`, `labels` and `kind`."
            )
        if self.label_names and listed:
            raise ValueError("`label_names` is for one column of numbers, with no `labels` or `columns`.")
        if len({label_key(label) for label in listed}) < len(listed):
            raise ValueError("a label is listed twice (case and padding are ignored).")
        if self.kind == "binary" and len(self.labels) not in (0, 2):
            raise ValueError(f"a binary target has two labels, not {len(self.labels)}.")
        if len(self.labels) == 1 and not self.multilabel:
            raise ValueError("list at least two labels.")
        if self.soft and not binary:
            raise ValueError("`soft` needs a binary target with `labels: [negative, positive]`.")
        if self.separator and self.columns:
            raise ValueError("a separator is for a target in one column.")
        if self.blank and "" in self.missing:
            raise ValueError("an empty cell is either `missing` or the label in `blank`. Remove one.")
        if self.blank and self.multilabel and self.blank != ("0" if self.columns else "none"):
            raise ValueError("a multilabel target takes only `blank: none`, or `blank: 0` with `columns`.")
        if self.when and not self.parent:
            raise ValueError("`when` needs `parent`: it lists the parent's labels that allow this target.")
        return self

    def label_columns(self, name: str) -> tuple[str, ...]:
        return self.columns or (self.column or name,)


# Other readers find, lay out and split their own files.
TABLE_KEYS = {"train", "split", "holdout", "multiline", "columns", "header", "skip_bad_lines", "sheet"}
# These are also for the held-out tables that such a task is given.
TEXT_FILE_KEYS = {"encoding", "delimiter", "quotechar", "escapechar"}


class TaskSpec(_Section):
    name: Name | None = None
    reader: str = "table"
    train: Name | None = None
    heldout: dict[Name, Name] = Field(default_factory=dict)
    # For a held-out table without labels, the file that has them by id.
    heldout_labels: dict[Name, Name] = Field(default_factory=dict)
    # Held-out splits that join the training rows.
    train_on: Names = ()
    # Tables of rows that are trained on and never validated, and their column of the originals' ids.
    extra: Names = ()
    source: Name | None = None
    split: Name | None = None
    holdout: Annotated[float, Field(ge=0, lt=1)] | None = None
    text: Names = ()
    id: Name | None = None
    group: Name | None = None
    fold_column: Name | None = None
    # The defaults of the flags of these names.
    folds: Annotated[int, Field(ge=2)] | None = None
    seed: Annotated[int, Field(ge=0)] | None = None
    weak: Name | None = None
    header: bool = True
    columns: Names = ()
    multiline: bool = False
    skip_bad_lines: bool = False
    sheet: Name | None = None
    encoding: Annotated[str, AfterValidator(parse_encoding)] | None = None
    delimiter: Annotated[str, AfterValidator(parse_character)] | None = None
    quotechar: Annotated[str, AfterValidator(parse_quotechar)] | None = None
    escapechar: Annotated[str, AfterValidator(parse_character)] | None = None
    cleaning: Names = ()
    normalise: bool = True
    # Where a metric's module is looked for first, if not beside this file.
    metric_folder: Name | None = None
    targets: dict[Name, TargetSpec] = Field(min_length=1)

    @property
    def layout(self) -> Layout:
        text_file = {key: getattr(self, key) for key in TEXT_FILE_KEYS}
        return Layout(
            self.multiline, self.columns, not self.header, self.skip_bad_lines, self.sheet, **text_file
        )

    @property
    def label_columns(self) -> list[str]:
        return [column for name, target in self.targets.items() for column in target.label_columns(name)]

    @property
    def files(self) -> list[str]:
        """All that it names."""
        label_names = (target.label_names for target in self.targets.values())
        names = (self.train, *self.heldout.values(), *self.heldout_labels.values(), *self.extra, *label_names)
        return list(dict.fromkeys(filter(None, names)))

    @field_validator("cleaning")
    @classmethod
    def _steps_exist(cls, steps: tuple[str, ...]) -> tuple[str, ...]:
        for step in steps:
            if step not in STEPS:
                raise ValueError(f"there is no step {step!r}. {suggest(step, STEPS)}")
        return steps

    @field_validator("targets")
    @classmethod
    def _form_a_hierarchy(cls, targets: dict[str, TargetSpec]) -> dict[str, TargetSpec]:
        if all(target.auxiliary for target in targets.values()):
            raise ValueError("every target is auxiliary, so nothing would be scored.")
        names = list(targets)
        for name, target in targets.items():
            if target.parent is None:
                continue
            if target.parent not in targets:
                raise ValueError(
                    f"{name}'s parent {target.parent!r} is unknown. {suggest(target.parent, names)}"
                )
            if names.index(target.parent) >= names.index(name):
                raise ValueError(f"list the parent {target.parent!r} before its child {name!r}.")
            if targets[target.parent].multilabel:
                raise ValueError(f"{name}'s parent {target.parent!r} must be binary or multiclass.")
        return targets

    @model_validator(mode="after")
    def _names_its_files(self) -> Self:
        if self.reader == "table" and self.train is None:
            raise ValueError("train: this key is required. It names the file of training rows.")
        has_tables = self.heldout or self.extra
        unused = sorted(self.model_fields_set & (TABLE_KEYS if has_tables else TABLE_KEYS | TEXT_FILE_KEYS))
        if self.reader != "table" and unused:
            raise ValueError(f"{unused[0]}: only `reader: table` takes this key.")
        if stray := [split for split in self.heldout_labels if split not in self.heldout]:
            raise ValueError(f"heldout_labels: `heldout` names no table of texts for {stray[0]!r}.")
        if self.source and not self.extra:
            raise ValueError("source: it names a column of the extra rows. Give those with --extra FILE.")
        return self


@dataclass(frozen=True)
class Task:
    # Safe as the name of a folder.
    name: str
    # The task file, or the table that flags describe.
    path: Path
    spec: TaskSpec
    from_flags: bool = False
    # What was decided where the user said nothing, a sentence each.
    notes: tuple[str, ...] = ()

    @property
    def metric_folder(self) -> Path:
        return self.path.parent / Path(self.spec.metric_folder or "").expanduser()

    def setting(self, key: str, value: str, target: str | None = None) -> str:
        """How this task's user would write a setting, for messages."""
        if not self.from_flags:
            return f"`{key}: {value if value.isalnum() else repr(value)}`"
        which = f"{target}=" if target and len(self.spec.targets) > 1 else ""
        return f"--{key.replace('_', '-')} {shlex.quote(which + value)}"


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


_Dumper.add_representer(
    tuple, lambda dumper, items: dumper.represent_sequence("tag:yaml.org,2002:seq", items, flow_style=True)
)


def task_file_text(task: Task, folder: Path) -> str:
    """YAML that, stored in `folder` under any name, loads to the same corpus."""

    def moved(name: str) -> str:
        path = task.path.parent / Path(name).expanduser()
        # Any other file is found through --data, wherever the task file is.
        if not path.is_file():
            return name
        inside = path.is_relative_to(folder.absolute()) and ".." not in path.parts
        return str(path.relative_to(folder.absolute()) if inside else path)

    home = _metric_home(task)
    return _text(task, moved, None if home == folder.resolve() else home)


def portable_text(task: Task) -> str:
    """For another machine: the files are named from the folder that holds them all."""
    paths = {name: task.path.parent / Path(name).expanduser() for name in task.spec.files}
    located = {name: path for name, path in paths.items() if path.is_file() or Path(name).is_absolute()}
    home = Path(os.path.commonpath([os.path.normpath(path.parent) for path in located.values()] or ["."]))
    relative = {name: Path(os.path.relpath(path, home)).as_posix() for name, path in located.items()}
    return _text(task, lambda name: relative.get(name, name), None)


def _text(task: Task, moved: Callable[[str], str], metric_folder: Path | None) -> str:
    keys: dict[str, Any] = task.spec.model_dump(exclude_defaults=True, exclude={"name"})
    if "extra" in keys:
        keys["extra"] = tuple(map(moved, keys["extra"]))
    if "train" in keys:
        keys["train"] = moved(keys["train"])
    for key in {"heldout", "heldout_labels"} & set(keys):
        keys[key] = {split: moved(name) for split, name in keys[key].items()}
    for target in keys["targets"].values():
        if "label_names" in target:
            target["label_names"] = moved(target["label_names"])
    keys.pop("metric_folder", None)
    if metric_folder:
        keys["metric_folder"] = str(metric_folder)
    if len(task.spec.text) == 1:
        keys["text"] = task.spec.text[0]
    content = {"version": VERSION, "name": task.name, **keys}
    return yaml.dump(content, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=110)


def _metric_home(task: Task) -> Path | None:
    """The folder that has the module of a metric of the user's own, unless it is installed."""
    names = filter(plugins.is_plugin, (target.scored_by for target in task.spec.targets.values()))
    tops = [re.split("[.:]", name)[0] for name in names]
    for place in (task.metric_folder, Path.cwd()):
        if any((place / f"{top}.py").is_file() or any((place / top).glob("*.py")) for top in tops):
            return place.resolve()
    return None


def write_task_file(task: Task, path: Path) -> None:
    if not named_like_a_task_file(path):
        raise UserError(f"A task file's name ends in .yaml, and {path} does not. Give another name.")
    text = task_file_text(task, path.parent)
    if path.exists() and not (path.is_file() and path.read_bytes() == text.encode()):
        raise UserError(f"{path} exists, and holds something else. Remove it, or give another name.")
    with atomic(path) as temporary:
        temporary.write_bytes(text.encode())
