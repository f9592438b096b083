"""A vote as the columns of `predict`."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, zip_longest
from typing import Protocol

import numpy as np
import pandas as pd

from orchestrator.errors import UserError
from orchestrator.rows import TrainingTable
from orchestrator.targets import Matrix, Targets, unused
from orchestrator.voting.calibration import DIGITS, by_label
from orchestrator.voting.hierarchy import excluded_rows
from orchestrator.voting.operating_points import OperatingPoint
from orchestrator.voting.votes import Vote, gate

SHARE_DIGITS = 4
BETWEEN_WORDS = "|"

# For each text, by the column of each label that it is given.
Words = Sequence[Mapping[int, list[str]]]


class Described(Protocol):
    """What a saved ensemble and an export both say of themselves."""

    @property
    def task(self) -> str: ...

    @property
    def targets(self) -> Targets: ...

    @property
    def cleaning(self) -> tuple[str, ...]: ...

    @property
    def text_columns(self) -> tuple[str, ...]: ...

    @property
    def table(self) -> TrainingTable: ...

    @property
    def outside(self) -> list[str]: ...

    @property
    def calibrated(self) -> bool: ...

    @property
    def operating_points(self) -> tuple[OperatingPoint, ...]: ...


@dataclass(frozen=True)
class Columns:
    """What is asked for, beside the labels and their shares."""

    ungated: bool = False
    each_member: bool = False
    probabilities: bool = False
    explain: bool = False

    def check(self, model: Described) -> None:
        if self.probabilities or self.explain:
            require_probabilities(model)
        if self.explain and model.outside:
            raise UserError(
                f"To explain a label, every member must read shorter texts too, and {model.outside[0]} is "
                "from outside. Run `ensemble` again without --outside."
            )


def require_probabilities(model: Described) -> None:
    if not model.calibrated:
        raise UserError(
            "This model was saved with no calibration, as those of release 1 were, and must be built again "
            f"to give probabilities. Run `orchestrator ensemble {model.task}`, and then any `export` or "
            "`distill` again."
        )


def as_frame(model: Described, vote: Vote, wanted: Columns, words: Words | None = None) -> pd.DataFrame:
    """A label or share that a parent's vote excludes is missing."""
    targets = model.targets

    def labels_of(decisions: Matrix) -> dict[str, pd.Series]:
        return label_columns(targets, decisions if wanted.ungated else gate(targets, decisions))

    shares = vote.shares.copy()
    for target in () if wanted.ungated else targets.scored:
        shares[excluded_rows(targets, target, vote.decisions), targets.columns(target)] = np.nan
    columns, own = labels_of(vote.decisions), dict[str, pd.Series]()
    further = list(share_columns(targets, shares, "share", SHARE_DIGITS))
    if vote.probabilities is not None:
        voted = by_label(targets, vote.decisions)
        for point in model.operating_points:
            flags = point.flags(targets, vote.probabilities, voted)
            further.append((point.goal.name, pd.Series(flags).astype("Int64")))
        if wanted.probabilities:
            rounded = map(pd.Series, vote.probabilities.round(DIGITS).T)
            further += zip(probability_names(targets), rounded, strict=True)
    for name, column in chain(further, () if words is None else _word_columns(targets, words)):
        columns[unused(name, columns)] = column
    for member, decisions in vote.members.items():
        for name, labels in labels_of(decisions).items():
            own[unused(f"{member}_{name}", own.keys() | columns.keys())] = labels
    return pd.DataFrame(own | columns)


def empty_frame(model: Described, wanted: Columns) -> pd.DataFrame:
    nothing = np.empty((0, model.targets.width), dtype=np.float32)
    probabilities = np.empty((0, model.targets.label_count)) if model.calibrated else None
    return as_frame(model, Vote(nothing, nothing, {}, probabilities), wanted, [] if wanted.explain else None)


def own_names(targets: Targets) -> list[str]:
    """All that a model of these targets may write, but for its operating points and members."""
    nothing = np.empty((0, targets.width), dtype=np.float32)
    further = chain(share_columns(targets, nothing, "share", 0), _word_columns(targets, []))
    return [*label_columns(targets, nothing), *(name for name, _ in further), *probability_names(targets)]


def probability_names(targets: Targets) -> list[str]:
    return [name for target in targets.scored for name in targets.share_columns(target, "probability")]


def label_columns(targets: Targets, decisions: Matrix) -> dict[str, pd.Series]:
    columns: dict[str, pd.Series] = {}
    for target in targets.scored:
        chosen = target.per_label(decisions[:, targets.columns(target)])
        if target.kind == "multilabel":
            for name, flags in zip(targets.label_columns(target), chosen.T, strict=True):
                columns[name] = pd.Series(flags).astype("Int64")
        else:
            named = pd.Series(np.array(target.labels)[chosen.argmax(axis=1)], dtype="str")
            columns[target.name] = named.mask(np.isnan(chosen[:, 0]))
    return columns


def share_columns(
    targets: Targets, shares: Matrix, word: str, digits: int
) -> Iterator[tuple[str, pd.Series]]:
    """One for each label, with `word` in its name."""
    for target in targets.scored:
        values = target.per_label(shares[:, targets.columns(target)]).astype(float).round(digits)
        yield from zip(targets.share_columns(target, word), map(pd.Series, values.T), strict=True)


def _word_columns(targets: Targets, words: Words) -> Iterator[tuple[str, pd.Series]]:
    def column(wanted: range) -> pd.Series:
        # Several labels take turns, so that each one's strongest word comes early.
        turns = (chain(*zip_longest(*(row[at] for at in row if at in wanted))) for row in words)
        return pd.Series([BETWEEN_WORDS.join(dict.fromkeys(filter(None, own))) for own in turns], dtype="str")

    for target in targets.scored:
        own = range(targets.label_count)[targets.label_span(target)]
        yield f"{target.name}_words", column(own)
        if target.kind == "multilabel":
            for name, at in zip(targets.label_columns(target), own, strict=True):
                yield f"{name}_words", column(range(at, at + 1))
