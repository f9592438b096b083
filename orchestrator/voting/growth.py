"""What each further member is worth, on rows that had no part in choosing it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import accumulate

import numpy as np

from orchestrator.targets import Indices, Mask, Matrix, Targets
from orchestrator.voting.metrics import mean_score, score_targets
from orchestrator.voting.selection import Member, Rule, Selector
from orchestrator.voting.votes import Ballot, Tally


@dataclass(frozen=True)
class Step:
    # The value of `Rule.top` where the rule has one, else of `Rule.max_members`.
    cap: int
    # Chosen on all rows, as a saved ensemble is.
    members: tuple[Member, ...]
    # Cross-fitted.
    decisions: Matrix


def growth(
    targets: Targets,
    truth: Matrix,
    candidates: Mapping[int, Matrix],
    parts: Indices,
    rule: Rule,
    most_rows: int,
) -> list[Step]:
    """A step for each cap up to that of `rule`, which chooses once for the task.

    Members are picked on at most `most_rows` rows; thresholds are fitted on all that may be seen.
    """
    selector = Selector(targets, truth, candidates, parts)
    whole = _ensembles(selector, np.ones(len(truth), dtype=bool), rule, most_rows)
    steps = [Step(cap, members, np.empty_like(truth)) for cap, members in enumerate(whole, 1)]
    for part in np.unique(parts):
        inside = np.flatnonzero(parts == part)
        ensembles = _ensembles(selector, parts != part, rule, most_rows)
        ballots = (member.ballot(candidates[member.trial][inside]) for member in ensembles[-1])
        votes = _prefix_votes(targets, ballots)
        for step, members in zip(steps, ensembles, strict=True):
            step.decisions[inside] = votes[len(members) - 1]
    return steps


def _ensembles(selector: Selector, rows: Mask, rule: Rule, most_rows: int) -> list[tuple[Member, ...]]:
    """What each cap chooses on `rows`. It is a prefix of the largest cap's choice, so one search does."""
    targets, seen = selector.targets, np.zeros_like(rows)
    seen[np.random.default_rng(0).permutation(np.flatnonzero(rows))[:most_rows]] = True
    members = selector.members(rule, seen)
    tuners = [selector.tuner(member.trial, rule.threshold) for member in members]
    covered = [len(set(columns)) for columns in accumulate(member.columns for member in members)]
    fewest = covered.index(covered[-1]) + 1
    sizes = [min(max(cap, fewest), len(members)) for cap in range(1, (rule.top or rule.max_members) + 1)]
    if rule.top is None:
        truth, votes = selector.truth[seen], _prefix_votes(targets, (each.ballot(seen) for each in tuners))
        scores = [mean_score(score_targets(targets, truth, vote, given_only=True)) for vote in votes]
        sizes = [fewest + int(np.argmax(scores[fewest - 1 : size])) for size in sizes]
    members = tuple(
        replace(member, thresholds=tuner.thresholds(rows))
        for member, tuner in zip(members, tuners, strict=True)
    )
    return [members[:size] for size in sizes]


def _prefix_votes(targets: Targets, ballots: Iterable[Ballot]) -> list[Matrix]:
    """The decisions of the first ballot, the first two, and so on."""
    return [total.decisions(targets) for total in accumulate(Tally.of(targets, each) for each in ballots)]
