"""The task file."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Self

from pydantic import BeforeValidator, ConfigDict, Field, field_validator, model_validator

from orchestrator.corpus.cleaning import STEPS
from orchestrator.corpus.tables import LIST_SEPARATOR
from orchestrator.errors import suggest
from orchestrator.targets import Kind, Metric
from orchestrator.yaml_files import AsWritten

Name = Annotated[str, Field(min_length=1)]
# `when: OFF` means `when: [OFF]`.
Names = Annotated[
    tuple[Name, ...], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)
]


def label_key(label: str) -> str:
    """Spellings with one key are one class: `spam`, `Spam` and `spam `, or `1` and `1.0`."""
    return re.sub(r"^(-?\d+)\.0+$", r"\1", " ".join(label.split()).casefold())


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
    metric: Metric = "macro_f1"
    column: Name | None = None
    columns: Names = ()
    separator: Name = LIST_SEPARATOR
    missing: Names = ()
    parent: Name | None = None
    when: Names = ()
    auxiliary: bool = False
    soft: Grade | None = None

    @property
    def multilabel(self) -> bool:
        return self.kind == "multilabel" or bool(self.columns)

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
        if len({label_key(label) for label in listed}) < len(listed):
            raise ValueError("a label is listed twice (case and padding are ignored).")
        if self.kind == "binary" and len(self.labels) not in (0, 2):
            raise ValueError(f"a binary target has two labels, not {len(self.labels)}.")
        if len(self.labels) == 1 and not self.multilabel:
            raise ValueError("list at least two labels.")
        if (self.metric == "f1" or self.soft) and not binary:
            raise ValueError(
                "`metric: f1` and `soft` need a binary target with `labels: [negative, positive]`."
            )
        if "separator" in self.model_fields_set and not self.multilabel:
            raise ValueError("`separator` needs `kind: multilabel`.")
        if bool(self.parent) != bool(self.when):
            raise ValueError(
                "`parent` and `when` go together: `when` lists the parent's labels that allow it."
            )
        return self

    def label_columns(self, name: str) -> tuple[str, ...]:
        return self.columns or (self.column or name,)


class TaskSpec(_Section):
    name: Name | None = None
    reader: str = "table"
    train: Name | None = None
    heldout: dict[Name, Name] = Field(default_factory=dict)
    text: Name = "text"
    id: Name | None = None
    multiline: bool = False
    cleaning: Names = ()
    targets: dict[Name, TargetSpec] = Field(min_length=1)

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
        unused = sorted(self.model_fields_set & {"train", "heldout", "multiline"})
        if self.reader != "table" and unused:
            raise ValueError(f"{unused[0]}: only `reader: table` takes this key.")
        return self


@dataclass(frozen=True)
class Task:
    # Safe as the name of a folder.
    name: str
    path: Path
    spec: TaskSpec
