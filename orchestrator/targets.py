"""What is predicted, and the matrix layout that labels, probabilities and votes share.

A matrix has a row per text and the targets' columns side by side: one column for a binary target
(its second label), one per class for a multi-class target, one per label for a multi-label target.
NaN marks a label that is missing or does not apply, and a column that a model does not predict.
"""

import json
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import asdict, dataclass
from itertools import zip_longest
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

Matrix = NDArray[np.float32]
Indices = NDArray[np.int64]
Mask = NDArray[np.bool_]

Kind = Literal["binary", "multiclass", "multilabel"]


def unused(name: str, taken: Collection[str]) -> str:
    while name in taken:
        name += "_"
    return name


def label_key(label: str) -> str:
    """Spellings with one key are one class: `spam`, `Spam` and `spam `, or `1` and `1.0`."""
    folded = unicodedata.normalize("NFKC", " ".join(label.split())).casefold()
    # As NumPy's `savetxt` writes every number, and R a round one.
    if re.fullmatch(r"-?\d(\.\d+)?e[-+]\d\d", folded):
        folded = str(float(folded))
    return re.sub(r"^(-?\d+)\.0+$", r"\1", folded)


@dataclass(frozen=True)
class Target:
    name: str
    kind: Kind
    labels: tuple[str, ...]
    # A name in `metrics.METRICS`, or a pinned `module:object`.
    metric: str = "macro_f1"
    # A child applies only to rows whose (single-label) parent has one of the labels in `when`.
    parent: str | None = None
    when: tuple[str, ...] = ()
    # Trained on, but never voted, scored or written out, so it gates no child's prediction.
    auxiliary: bool = False
    # In a category tree: for each of a multi-class child's labels, the parent's labels that it is under.
    under: tuple[tuple[str, ...], ...] = ()
    # The metric's keyword arguments as JSON text, which keeps a target hashable.
    metric_parameters: str = "{}"
    # What the task says each label means, or "" where it does not. Empty if it describes none.
    descriptions: tuple[str, ...] = ()

    @property
    def width(self) -> int:
        return 1 if self.kind == "binary" else len(self.labels)

    @property
    def label_texts(self) -> list[str]:
        """For an encoder to read: each label's description, or else its name as words."""
        names = (re.sub(r"[\W_]+|(?<=[a-z])(?=[A-Z])", " ", label).strip() for label in self.labels)
        return [described or name for name, described in zip_longest(names, self.descriptions)]

    def per_label(self, block: Matrix) -> Matrix:
        """This target's columns, with a binary target's first label written out as well."""
        return np.concatenate([1 - block, block], axis=1) if self.kind == "binary" else block


@dataclass(frozen=True)
class Targets:
    """A task's targets, each parent before its children."""

    members: tuple[Target, ...]

    def __iter__(self) -> Iterator[Target]:
        return iter(self.members)

    def __getitem__(self, name: str) -> Target:
        return {target.name: target for target in self}[name]

    @property
    def scored(self) -> tuple[Target, ...]:
        return tuple(target for target in self if not target.auxiliary)

    @property
    def width(self) -> int:
        return sum(target.width for target in self)

    def columns(self, target: Target) -> slice:
        start = sum(earlier.width for earlier in self.members[: self.members.index(target)])
        return slice(start, start + target.width)

    def label_span(self, target: Target) -> slice:
        """In a matrix of probabilities, which has a column for each label of each scored target."""
        start = sum(len(earlier.labels) for earlier in self.scored[: self.scored.index(target)])
        return slice(start, start + len(target.labels))

    @property
    def label_count(self) -> int:
        return sum(len(target.labels) for target in self.scored)

    def label_columns(self, target: Target) -> list[str]:
        """In a table of predictions, the names of a multi-label target's 0/1 columns."""
        bare = Counter(
            name for t in self.scored for name in (t.labels if t.kind == "multilabel" else [t.name])
        )
        return [
            label if bare[label] == 1 else unused(f"{target.name}.{label}", bare) for label in target.labels
        ]

    def share_columns(self, target: Target, word: str) -> list[str]:
        """And of each label's vote share or probability."""
        if target.kind == "multilabel":
            return [f"{name}_{word}" for name in self.label_columns(target)]
        return [f"{target.name}_{word}_{label}" for label in target.labels]

    def allowed(self, target: Target, labels: Matrix) -> Mask:
        """The rows on which the parent's label in `labels` lets `target` apply."""
        if target.parent is None:
            return np.ones(len(labels), dtype=bool)
        parent = self[target.parent]
        wanted = [parent.labels.index(label) for label in target.when]
        return np.asarray((parent.per_label(labels[:, self.columns(parent)])[:, wanted] == 1).any(axis=1))

    def to_json(self) -> list[dict[str, Any]]:
        # A sweep is named after a hash of this, so a task with no tree and no parameters keeps its name.
        stored = (asdict(each) | {"metric_parameters": json.loads(each.metric_parameters)} for each in self)
        optional = "under", "metric_parameters", "descriptions"
        return [
            {key: value for key, value in each.items() if key not in optional or value} for each in stored
        ]

    @classmethod
    def from_json(cls, stored: list[dict[str, Any]]) -> "Targets":
        def target(fields: dict[str, Any]) -> Target:
            tuples = {key: tuple(fields.get(key, ())) for key in ("labels", "when", "descriptions")}
            under = tuple(map(tuple, fields.get("under", ())))
            parameters = json.dumps(fields.get("metric_parameters", {}), sort_keys=True)
            return Target(**{**fields, **tuples, "under": under, "metric_parameters": parameters})

        return cls(tuple(map(target, stored)))
