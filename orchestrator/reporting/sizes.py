"""What more members buy, and what they cost at prediction."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from orchestrator.ensembling.candidates import Candidate
from orchestrator.ensembling.choice import MemberChoice
from orchestrator.serving.speed import Speed, as_ms
from orchestrator.targets import Targets
from orchestrator.voting.costs import Cost, together
from orchestrator.voting.metrics import mean_score, score_scale, score_targets
from orchestrator.voting.selection import SHORTLIST, Member, growth

# How far past the user's own cap the curve looks.
FURTHER = 2
# Members are picked on a sample of a table with more labels than this in all, to keep it under a minute.
MOST_CELLS = 2_000_000
LEAST_ROWS_PER_COLUMN = 20
# A gain below this is not worth a member.
NEGLIGIBLE = 0.002


@dataclass(frozen=True)
class Size:
    # None for the saved ensemble.
    cap: int | None
    members: tuple[str, ...]
    score: float
    speed: Speed | None


@dataclass(frozen=True)
class Sizes:
    flag: str
    saved: Size
    # Empty where there is nothing to choose from, or too many labels to choose again.
    steps: list[Size]
    # How many rows the members were picked on, if not on all.
    sample: int | None
    negligible: float = NEGLIGIBLE

    @property
    def hint(self) -> str:
        first, best = self.steps[0], max(self.steps, key=lambda step: step.score)
        enough = next(step for step in self.steps if step.score >= best.score - self.negligible)
        if enough is first:
            return f"Out of fold, more members add next to nothing: {self.flag} 1 scores {first.score:.3f}."
        price = f", at {as_ms(enough.speed.latency_ms)} a text" if enough.speed else ""
        rest = "" if enough is self.steps[-1] else " More members add next to nothing."
        gain = enough.score - first.score
        return f"{self.flag} {enough.cap} gains {gain:.3f} on {self.flag} 1{price}.{rest}"


def ensemble_sizes(
    targets: Targets,
    choice: MemberChoice,
    speed: Speed | None,
    time: Callable[[Iterable[Candidate]], Mapping[int, Cost] | None],
) -> Sizes:
    """`speed` is the saved ensemble's. Other members add or take away what `time` measures of their parts."""
    rule = choice.rule
    # --max-members has no say in these.
    ranked = rule.everyone or rule.top is not None
    asked = len(choice.members) if ranked else rule.max_members
    cap = min(asked + FURTHER, len(choice.candidates), SHORTLIST)
    rule = replace(
        rule, per="task", everyone=False, most_seconds=None, max_members=cap, top=cap if ranked else None
    )
    most_rows = MOST_CELLS // targets.width
    sampled = most_rows < len(choice.truth)
    grown = []
    if cap > 1 and not (sampled and most_rows < LEAST_ROWS_PER_COLUMN * targets.width):
        grown = growth(choice.selector, rule, most_rows)
    saved_trials = {member.trial for member in choice.members}
    trials = saved_trials | {member.trial for step in grown for member in step.members}
    differ = any({member.trial for member in step.members} != saved_trials for step in grown)
    costs = choice.selector.costs or (
        time(map(choice.candidates.__getitem__, trials)) if speed and differ else None
    )

    def size(cap: int | None, members: Sequence[Member], score: float) -> Size:
        names, own = tuple(choice.candidates[member.trial].name for member in members), speed
        if speed and {member.trial for member in members} != saved_trials:
            own = _speed_of(costs, members, choice.members, speed) if costs else None
        return Size(cap, names, score, own)

    steps = [
        size(s.cap, s.members, mean_score(score_targets(targets, choice.truth, s.decisions))) for s in grown
    ]
    saved = size(None, choice.members, mean_score(choice.estimates[choice.system]))
    flag, negligible = "--top" if ranked else "--max-members", NEGLIGIBLE * score_scale(targets, choice.truth)
    return Sizes(flag, saved, steps, most_rows if sampled else None, negligible)


def _speed_of(
    costs: Mapping[int, Cost], members: Sequence[Member], saved: Sequence[Member], speed: Speed
) -> Speed:
    ours, theirs = (together(costs[member.trial] for member in each) for each in (members, saved))
    whole = np.array([speed.latency_ms / 1000, speed.latency_p95_ms / 1000, 1 / speed.rows_per_second])
    # What the parts leave out, the vote and the table, is the same for all.
    typical, long, row = ours * np.minimum(1, whole / theirs) + np.maximum(0, whole - theirs)
    return Speed(1000 * typical, 1000 * max(typical, long), 1 / row)
