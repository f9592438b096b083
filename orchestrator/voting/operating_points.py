"""Cuts on the probabilities that reach a precision or a recall, with a stated confidence."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
from scipy.special import betaincinv

from orchestrator.errors import DataWarning, UserError, counted, first_few, quoted, suggest
from orchestrator.metrics import Floats, ratio
from orchestrator.targets import Mask, Matrix, Target, Targets, label_key
from orchestrator.voting.calibration import DIGITS, Reliability, by_label, given_by_label, reliability

Measure = Literal["precision", "recall"]
# In place of a label: whichever the vote gives.
ANY = "*"
# Above every probability.
NEVER = 2.0


@dataclass(frozen=True)
class Goal:
    name: str
    target: str
    # None for the vote's own answer, whichever that is.
    label: str | None
    measure: Measure
    wanted: float
    confidence: float

    @property
    def subject(self) -> str:
        if self.label is None:
            return f"the answers for {self.target}"
        return f"{quoted(self.label, 40)} in {self.target}"


@dataclass(frozen=True)
class Rates:
    precision: float
    recall: float
    # Of the rows. For the vote's own answers, those that are answered.
    share: float
    flagged: int
    # The rows that recall counts.
    positives: int

    def of(self, measure: Measure) -> tuple[float, int]:
        """With the rows that it rests on."""
        return (self.precision, self.flagged) if measure == "precision" else (self.recall, self.positives)


@dataclass(frozen=True)
class Ranking:
    """The labelled rows, for one label or for the vote's answers."""

    scores: Floats
    right: Mask
    positives: int

    def at(self, threshold: float) -> Rates:
        flagged = self.scores >= threshold
        hits, count = int(np.count_nonzero(flagged & self.right)), int(np.count_nonzero(flagged))
        shares = ratio([hits, hits, count], [count, self.positives, len(flagged)]).tolist()
        return Rates(shares[0], shares[1], shares[2], count, self.positives)

    def cuts(self) -> tuple[Floats, Floats, Floats]:
        """Each different score from the highest down, with the rows and the right ones at or above it."""
        order = np.argsort(-self.scores, kind="stable")
        ranked = self.scores[order]
        last = np.flatnonzero(np.diff(ranked, append=-np.inf) * (ranked >= 0))
        return (
            ranked[last],
            np.asarray(last + 1, np.float64),
            np.cumsum(self.right[order], dtype=np.float64)[last],
        )


@dataclass(frozen=True)
class OperatingPoint:
    goal: Goal
    threshold: float
    # The lower confidence bound of the goal's measure at the threshold.
    assured: float

    @property
    def reachable(self) -> bool:
        return self.assured >= self.goal.wanted

    @property
    def summary(self) -> str:
        goal = self.goal
        held = f"{goal.measure} of {goal.wanted * 100:g}% or more, with {goal.confidence * 100:g}% confidence"
        outcome = held if self.reachable else f"a {goal.measure} of {goal.wanted * 100:g}% cannot be assured"
        cut = f"from a probability of {self.threshold:g}" if self.threshold < NEVER else "on no row"
        return f"{goal.subject}, {cut}; {outcome}"

    @property
    def warning(self) -> DataWarning:
        """For one that is not reachable."""
        goal = self.goal
        nearest = (
            f"The nearest that can is {np.floor(self.assured * 1000) / 10:.1f}%, and the column has that cut."
            if self.threshold < NEVER
            else "No cut finds a right row, so the column is always 0."
        )
        return DataWarning(
            "unreachable",
            f"{goal.name}: a {goal.measure} of {goal.wanted * 100:g}% for {goal.subject} cannot be "
            f"reached with {goal.confidence * 100:g}% confidence. {nearest}",
        )

    def flags(self, targets: Targets, probabilities: Floats, voted: Matrix) -> Mask:
        return _scores(targets, self.goal.target, self.goal.label, probabilities, voted) >= self.threshold

    def report(self, rates: Rates) -> dict[str, Any]:
        """For the commands' JSON."""
        stored = {key: each for key, each in self.to_json().items() if key != "name"}
        return {**stored, "reachable": self.reachable, **asdict(rates)}

    def to_json(self) -> dict[str, Any]:
        return {**asdict(self.goal), "threshold": self.threshold, "assured": self.assured}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "OperatingPoint":
        goal = Goal(**{key: stored[key] for key in Goal.__dataclass_fields__})
        return cls(goal, float(stored["threshold"]), float(stored["assured"]))


@dataclass(frozen=True)
class Judged:
    """Labelled rows with a model's answers. The matrices are all by label, as the probabilities are."""

    targets: Targets
    truth: Matrix
    voted: Matrix
    probabilities: Floats

    @classmethod
    def of(cls, targets: Targets, labels: Matrix, decisions: Matrix, probabilities: Floats) -> "Judged":
        return cls(targets, given_by_label(targets, labels), by_label(targets, decisions), probabilities)

    @cached_property
    def reliabilities(self) -> dict[str, Reliability]:
        """For the targets that have labelled rows."""
        spans = ((target, self.targets.label_span(target)) for target in self.targets.scored)
        found = {
            t.name: reliability(t, self.truth[:, span], self.probabilities[:, span]) for t, span in spans
        }
        return {name: each for name, each in found.items() if len(each.rows)}

    def ranking(self, name: str, label: str | None) -> Ranking:
        target, span = self.targets[name], self.targets.label_span(self.targets[name])
        scores, gold = _scores(self.targets, name, label, self.probabilities, self.voted), self.truth[:, span]
        if label is not None:
            actual = gold[:, target.labels.index(label)]
            known = ~np.isnan(actual)
            return Ranking(scores[known], actual[known] == 1, int(np.count_nonzero(actual == 1)))
        # A row that neither its labels nor the vote bring to a child asks for no answer.
        known = ~np.isnan(gold).all(axis=1) & ((gold == 1).any(axis=1) | (scores >= 0))
        right = ((gold == self.voted[:, span]) | np.isnan(gold)).all(axis=1) & (scores >= 0)
        return Ranking(scores[known], right[known], int(np.count_nonzero(known)))

    def rates(self, point: OperatingPoint) -> Rates:
        return self.ranking(point.goal.target, point.goal.label).at(point.threshold)


def missed_warnings(where: str, points: Iterable[tuple[OperatingPoint, Rates]]) -> Iterator[DataWarning]:
    """For those that fall short of what was assured, by more than the rows' sampling explains."""
    for point, rates in points:
        (reached, rows), promised = rates.of(point.goal.measure), min(point.goal.wanted, point.assured)
        if 1 - lower_bound(np.array(round((1 - reached) * rows)), rows, 0.95) < promised:
            yield DataWarning(
                "missed_goal",
                f"On {where}, {point.goal.name} has a {point.goal.measure} of {reached:.1%} on "
                f"{counted(rows, 'row')}, short of {promised:.1%} by more than chance explains. Its cut "
                "holds only for rows like the training rows, with the labels in the same shares.",
            )


def lower_bound(hits: Floats, rows: Floats | int, confidence: float) -> Floats:
    """Clopper and Pearson's, one-sided."""
    return np.where(hits > 0, betaincinv(np.maximum(hits, 1), rows - hits + 1, 1 - confidence), 0)


def choose_cut(goal: Goal, rows: Ranking, excess: float = 1) -> OperatingPoint:
    """Of the cuts that assure the goal, the one that costs least in the other measure.

    The label's odds are `excess` times higher among these rows than in use.
    """
    scores, flagged, hits = rows.cuts()
    # A cut that lets in only wrong rows is never the better one.
    useful = np.flatnonzero(np.diff(hits, prepend=0))
    if not len(useful):
        return OperatingPoint(goal, NEVER, 0.0)
    among = flagged[useful] if goal.measure == "precision" else rows.positives
    bounds = lower_bound(hits[useful], among, goal.confidence)
    if goal.measure == "precision":
        bounds = bounds / (bounds + excess * (1 - bounds))
    enough = np.flatnonzero(bounds >= goal.wanted)
    best = enough[-1 if goal.measure == "precision" else 0] if len(enough) else bounds.argmax()
    return OperatingPoint(goal, float(scores[useful[best]]), float(bounds[best]))


def parse_goals(
    targets: Targets, written: Iterable[tuple[Measure, str]], confidence: float, taken: Sequence[str]
) -> tuple[Goal, ...]:
    """From NAME=[TARGET:]LABEL:0.9. No name may be that of a column in `taken`."""
    goals: dict[str, Goal] = {}
    for measure, text in written:
        name, _, rest = (part.strip() for part in text.partition("="))
        subject, _, share = rest.rpartition(":")
        where, wanted = f"--{measure} {text}", as_share(share)
        if not name or wanted is None:
            example = f"--{measure} flag={targets.scored[0].labels[-1]}:0.9"
            raise UserError(
                f"{where}: write NAME=LABEL:SHARE, with a share between 0 and 1, as in {example}."
            )
        if name.casefold() in (*goals, *(each.casefold() for each in taken)):
            raise UserError(f"{where}: `predict` has a column {name!r} already. Give another name.")
        target, label = _subject(targets, subject.strip(), where)
        if label is None and measure == "recall":
            raise UserError(f"{where}: recall is of one label. {suggest('', target.labels[:40])}")
        goals[name.casefold()] = Goal(name, target.name, label, measure, wanted, confidence)
    return tuple(goals.values())


def as_share(text: str) -> float | None:
    """0.9 or 90%. None unless it lies between 0 and 1."""
    try:
        share = float(text.replace(",", ".").removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        return None
    return share if 0 < share < 1 else None


def _subject(targets: Targets, written: str, where: str) -> tuple[Target, str | None]:
    """By trying every reading, since a label may hold a colon."""
    key = label_key(written)
    found: list[tuple[Target, str | None]] = [
        (target, label)
        for target in targets.scored
        for label in target.labels
        if key in (label_key(label), label_key(f"{target.name}:{label}"))
    ]
    found = found or [
        (target, None)
        for target in targets.scored
        if key in ("", ANY, label_key(target.name), label_key(f"{target.name}:{ANY}"))
    ]
    if len(found) > 1:
        options = first_few(f"{target.name}:{label or ANY}" for target, label in found)
        raise UserError(f"{where}: several targets fit. Write one of: {options}.")
    if not found:
        prefixed = len(targets.scored) > 1 and ":" in written
        known = [f"{each.name}:" * prefixed + label for each in targets.scored for label in each.labels]
        raise UserError(f"{where}: there is no label {written!r}. {suggest(written, known)}")
    return found[0]


def _scores(targets: Targets, name: str, label: str | None, probabilities: Floats, voted: Matrix) -> Floats:
    """Below zero where the vote gives no answer."""
    target = targets[name]
    own, chosen = probabilities[:, targets.label_span(target)], voted[:, targets.label_span(target)] == 1
    if label is not None:
        return own[:, target.labels.index(label)].round(DIGITS)
    if target.kind == "multilabel":
        return np.asarray(np.where(chosen, own, 1 - own).prod(axis=1).round(DIGITS))
    return np.asarray(np.where(chosen, own, -1).max(axis=1).round(DIGITS))
