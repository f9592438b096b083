"""What each further member is worth, on rows that had no part in choosing it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import accumulate

import numpy as np

from orchestrator.targets import Indices, Matrix, Targets
from orchestrator.voting.metrics import mean_score, score_targets
from orchestrator.voting.selection import Member, Rule, choose_by_rules
from orchestrator.voting.thresholds import trial_thresholds
from orchestrator.voting.votes import Tally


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
    whole = _ensembles(targets, truth, candidates, np.arange(len(truth)), rule, most_rows)
    steps = [Step(cap, members, np.empty_like(truth)) for cap, members in enumerate(whole, 1)]
    for part in np.unique(parts):
        inside = np.flatnonzero(parts == part)
        ensembles = _ensembles(targets, truth, candidates, np.flatnonzero(parts != part), rule, most_rows)
        votes = _prefix_votes(targets, ensembles[-1], candidates, inside)
        for step, members in zip(steps, ensembles, strict=True):
            step.decisions[inside] = votes[len(members) - 1]
    return steps


def _ensembles(
    targets: Targets,
    truth: Matrix,
    candidates: Mapping[int, Matrix],
    rows: Indices,
    rule: Rule,
    most_rows: int,
) -> list[tuple[Member, ...]]:
    """What each cap chooses on `rows`. It is a prefix of the largest cap's choice, so one search does."""
    seen = np.sort(np.random.default_rng(0).permutation(rows)[:most_rows])
    members = choose_by_rules(targets, truth, candidates, [rule], seen)[rule]
    covered = [len(set(columns)) for columns in accumulate(member.columns for member in members)]
    fewest = covered.index(covered[-1]) + 1
    sizes = [min(max(cap, fewest), len(members)) for cap in range(1, (rule.top or rule.max_members) + 1)]
    if rule.top is None:
        votes = _prefix_votes(targets, members, candidates, seen)
        scores = [mean_score(score_targets(targets, truth[seen], vote)) for vote in votes]
        sizes = [fewest + int(np.argmax(scores[fewest - 1 : size])) for size in sizes]
    if len(seen) < len(rows):
        gold = np.asfortranarray(truth[rows])
        members = tuple(
            replace(m, thresholds=trial_thresholds(targets, gold, candidates[m.trial][rows], rule.threshold))
            for m in members
        )
    return [members[:size] for size in sizes]


def _prefix_votes(
    targets: Targets, members: tuple[Member, ...], candidates: Mapping[int, Matrix], rows: Indices
) -> list[Matrix]:
    """The decisions on `rows` of the first member, the first two, and so on."""
    tallies = (Tally.of(targets, member.ballot(candidates[member.trial][rows])) for member in members)
    return [total.decisions(targets) for total in accumulate(tallies)]
