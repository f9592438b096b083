"""Which trials vote, and how that choice scores on rows that had no part in it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from itertools import accumulate
from operator import add

import numpy as np

from orchestrator.errors import UserError
from orchestrator.metrics import metric_title
from orchestrator.targets import Indices, Mask, Matrix, Targets
from orchestrator.voting.cross_fitting import Tuner, key_of
from orchestrator.voting.hierarchy import excluded_rows
from orchestrator.voting.metrics import BY_LABEL, mean_score, score_targets
from orchestrator.voting.ranking import (
    Per,
    ScoringUnit,
    TrialScores,
    cover,
    rank,
    scores_of,
    selection_groups,
)
from orchestrator.voting.thresholds import Vector
from orchestrator.voting.votes import Ballot, Tally, Vote, hard_vote, soft_vote

# Given hundreds of trials to pick from, a greedy search fits the noise in the labels.
SHORTLIST = 12


@dataclass(frozen=True)
class Member:
    trial: int
    thresholds: Vector
    # The columns on which it votes.
    columns: tuple[int, ...]

    def ballot(self, probabilities: Matrix) -> Ballot:
        """The ballot of one of this member's models: it abstains outside `columns`."""
        own = np.full_like(probabilities, np.nan)
        own[:, list(self.columns)] = probabilities[:, list(self.columns)]
        return Ballot(own, self.thresholds)


@dataclass(frozen=True)
class Rule:
    max_members: int = 5
    # Take this many of the best as they are, whatever `max_members` is.
    top: int | None = None
    per: Per = "task"
    # None tunes them.
    threshold: float | None = None
    # Take all candidates, whatever `top` and `max_members` are.
    everyone: bool = False

    def __post_init__(self) -> None:
        for flag, count in (("--max-members", self.max_members), ("--top", self.top)):
            if count is not None and count < 1:
                raise UserError(f"{flag} is {count}, but a vote needs a member. Give 1 or more.")

    def check(self, targets: Targets) -> None:
        for target in targets.scored:
            if self.per == "label" and target.kind == "multilabel" and target.metric not in BY_LABEL:
                raise UserError(
                    f"--per label needs a metric that splits by label ({' or '.join(BY_LABEL)}), but "
                    f"{target.name} is scored by {metric_title(target)}. Use --per target."
                )


@dataclass(frozen=True, eq=False)
class Selector:
    """Chooses among candidates. Its choices share their thresholds and scores, which are fitted once."""

    targets: Targets
    truth: Matrix
    # Out-of-fold probabilities by trial number.
    candidates: Mapping[int, Matrix]
    # Each row's part in cross-fitting, if the rows have folds.
    parts: Indices | None = None
    _tuners: dict[tuple[int, float | None], Tuner] = field(default_factory=dict)
    _all_scores: dict[tuple[Tuner, bytes], TrialScores] = field(default_factory=dict)

    def among(self, trials: Iterable[int]) -> "Selector":
        return replace(self, candidates={trial: self.candidates[trial] for trial in trials})

    def tuner(self, trial: int, threshold: float | None) -> Tuner:
        if (key := (trial, threshold)) not in self._tuners:
            self._tuners[key] = Tuner(self.targets, self.truth, self.candidates[trial], self.parts, threshold)
        return self._tuners[key]

    def members(self, rule: Rule, rows: Mask | None = None) -> tuple[Member, ...]:
        """The ensemble that `rule` makes, on `rows` alone if given."""
        rule.check(self.targets)
        seen = np.ones(len(self.truth), dtype=bool) if rows is None else rows
        # By number, so that the earlier trial wins a tie.
        tuners = {trial: self.tuner(trial, rule.threshold) for trial in sorted(self.candidates)}
        key = key_of(seen)
        for trial, tuner in tuners.items():
            if (tuner, key) not in self._all_scores:
                self._all_scores[tuner, key] = scores_of(trial, tuner, seen)
        all_scores = [self._all_scores[tuner, key] for tuner in tuners.values()]
        return _Selection(self.targets, self.truth, tuners, seen, all_scores).members(rule)

    def cross_fitted(self, systems: Sequence[tuple[Rule, bool]]) -> list[Matrix]:
        """For each (rule, soft), each part's decisions by an ensemble chosen and tuned on the other parts."""
        rules = {rule for rule, _ in systems}
        parts = np.zeros(len(self.truth)) if self.parts is None else self.parts
        if len(np.unique(parts)) < 2 and any(rule.threshold is None or not rule.everyone for rule in rules):
            raise ValueError("Choosing members or thresholds without a part's rows needs at least two parts.")
        results = [np.full(self.truth.shape, np.nan, dtype=np.float32) for _ in systems]
        for part in np.unique(parts):
            inside = parts == part
            # With one part nothing is learnt from the rows: they only show what each trial predicts.
            chosen = {rule: self.members(rule, None if inside.all() else ~inside) for rule in rules}
            for result, (rule, soft) in zip(results, systems, strict=True):
                held = {member.trial: self.candidates[member.trial][inside] for member in chosen[rule]}
                result[inside] = vote_out_of_fold(self.targets, chosen[rule], held, soft).decisions
        return results


def choose_members(
    targets: Targets,
    truth: Matrix,
    candidates: Mapping[int, Matrix],
    rule: Rule,
    parts: Indices | None = None,
) -> tuple[Member, ...]:
    """The ensemble that `rule` makes of `candidates`: out-of-fold probabilities by trial number."""
    return Selector(targets, truth, candidates, parts).members(rule)


def vote_out_of_fold(
    targets: Targets, members: Sequence[Member], candidates: Mapping[int, Matrix], soft: bool = False
) -> Vote:
    """One ballot per member. On the rows that chose the members, its score is too high."""
    ballots = (member.ballot(candidates[member.trial]) for member in members)
    return (soft_vote if soft else hard_vote)(targets, ballots)


def cross_fitted_decisions(
    targets: Targets,
    truth: Matrix,
    candidates: Mapping[int, Matrix],
    parts: Indices,
    rule: Rule,
    soft: bool = False,
) -> Matrix:
    """Each part's decisions, by an ensemble chosen and tuned on the other parts.

    `parts` gives each row's part. `soft` changes how the members vote, not how they are chosen.
    """
    return cross_fitted_comparison(targets, truth, candidates, parts, [(rule, soft)])[0]


def cross_fitted_comparison(
    targets: Targets,
    truth: Matrix,
    candidates: Mapping[int, Matrix],
    parts: Indices,
    systems: Sequence[tuple[Rule, bool]],
) -> list[Matrix]:
    """`cross_fitted_decisions` for each (rule, soft), fitting thresholds and members once for all."""
    return Selector(targets, truth, candidates, parts).cross_fitted(systems)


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


@dataclass(frozen=True)
class _Selection:
    """The choice of members on `rows` alone, by their cross-fitted ballots."""

    targets: Targets
    truth: Matrix
    tuners: Mapping[int, Tuner]
    rows: Mask
    all_scores: Sequence[TrialScores]

    def members(self, rule: Rule) -> tuple[Member, ...]:
        members: dict[int, Member] = {}
        for units in selection_groups(self.targets, rule.per):
            for trial_scores in self._winners(units, rule, list(members.values())):
                won = [column for each in units if each in trial_scores.scores for column in each.columns]
                earlier = members[trial_scores.trial].columns if trial_scores.trial in members else ()
                members[trial_scores.trial] = Member(
                    trial_scores.trial, trial_scores.thresholds, (*earlier, *won)
                )
        return tuple(members.values())

    def _winners(self, units: list[ScoringUnit], rule: Rule, earlier: list[Member]) -> list[TrialScores]:
        needed = cover(units, self.all_scores)
        others = [trial_scores for trial_scores in rank(units, self.all_scores) if trial_scores not in needed]
        if rule.everyone:
            return needed + others
        room = max(0, (rule.top or rule.max_members) - len(needed))
        if rule.top is not None or not room or not others:
            return needed + others[:room]

        shortlist = others[: max(SHORTLIST - 1, room)]
        targets, truth, tallies = self._narrow(units, needed + shortlist, earlier)

        def score(tally: Tally) -> float:
            return mean_score(score_targets(targets, truth, tally.decisions(targets), given_only=True))

        total = reduce(add, (tallies[trial_scores] for trial_scores in needed))
        added: list[TrialScores] = []
        history = [score(total)]
        # A second voter often gains nothing where a third does, so a step down does not end the search.
        for _ in range(min(room, len(shortlist))):
            scores = {each: score(total + tallies[each]) for each in shortlist if each not in added}
            added.append(max(scores, key=scores.__getitem__))
            history.append(scores[added[-1]])
            total += tallies[added[-1]]
        return needed + added[: int(np.argmax(history))]

    def _narrow(
        self, units: list[ScoringUnit], entrants: list[TrialScores], earlier: list[Member]
    ) -> tuple[Targets, Matrix, dict[TrialScores, Tally]]:
        """The targets, truth and ballots of a task that has only `units`."""
        asked = list(dict.fromkeys(unit.target for unit in units))
        names = {target.name for target in asked}
        narrowed = tuple(
            replace(
                target,
                parent=target.parent if target.parent in names else None,
                labels=tuple(u.label for u in units if u.target == target and u.label is not None)
                or target.labels,
            )
            for target in asked
        )
        columns = [column for unit in units for column in unit.columns]
        excluded = self._excluded(units[0], earlier)
        targets, tallies = Targets(narrowed), {}
        for trial_scores in entrants:
            ballot = self.tuners[trial_scores.trial].ballot(self.rows, columns)
            ballot.probabilities[excluded] -= 2  # below any threshold, and an abstention stays one
            tallies[trial_scores] = Tally.of(targets, ballot)
        return targets, np.asfortranarray(self.truth[:, columns][self.rows]), tallies

    def _excluded(self, unit: ScoringUnit, earlier: list[Member]) -> Indices:
        """The rows that the members already chosen for its ancestors deny a multi-label child."""
        if unit.target.kind != "multilabel" or unit.target.parent is None or not earlier:
            return np.empty(0, dtype=np.int64)
        given = {member.trial: self.tuners[member.trial].probabilities[self.rows] for member in earlier}
        decisions = vote_out_of_fold(self.targets, earlier, given).decisions
        return np.flatnonzero(excluded_rows(self.targets, unit.target, decisions))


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
