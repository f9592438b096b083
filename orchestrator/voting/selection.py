"""Which trials vote, and how that choice scores on rows that had no part in it."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from itertools import repeat
from operator import add

import numpy as np

from orchestrator.errors import UserError
from orchestrator.metrics import metric_title
from orchestrator.targets import Indices, Mask, Matrix, Targets
from orchestrator.voting.costs import Cost, together
from orchestrator.voting.cross_fitting import Tuner, key_of
from orchestrator.voting.hierarchy import excluded_rows
from orchestrator.voting.metrics import BY_LABEL, mean_score, score_scale, score_targets
from orchestrator.voting.ranking import (
    Per,
    ScoringUnit,
    TrialScores,
    cover,
    rank,
    scores_of,
    selection_groups,
    shortlist,
)
from orchestrator.voting.thresholds import Vector, decide
from orchestrator.voting.votes import Ballot, Tally, Vote, hard_vote, soft_vote

# Given hundreds of trials to pick from, a greedy search fits the noise in the labels.
SHORTLIST = 12
# Over the root of the rows, it is half the standard error of the gap between votes that differ on one in 16.
CHANCE = 0.125
MOST_VOTES = 3


@dataclass(frozen=True)
class Member:
    trial: int
    thresholds: Vector
    # The columns on which it votes.
    columns: tuple[int, ...]
    # How many votes each of its models has on each of them. Empty for one on all.
    votes: tuple[int, ...] = ()

    def ballot(self, probabilities: Matrix) -> Ballot:
        """The ballot of one of this member's models: it abstains outside `columns`."""
        own, votes = np.full_like(probabilities, np.nan), np.ones(probabilities.shape[1], dtype=np.int32)
        own[:, list(self.columns)] = probabilities[:, list(self.columns)]
        votes[list(self.columns)] = self.votes or 1
        return Ballot(own, self.thresholds, votes)

    @property
    def most_votes(self) -> int:
        return max(self.votes, default=1)

    def single_votes(self) -> Iterator["Member"]:
        """Members of one vote each that amount to this one."""
        votes = list(zip(self.columns, self.votes or repeat(1), strict=False))
        for cast in range(self.most_votes):
            yield replace(self, columns=tuple(column for column, count in votes if count > cast), votes=())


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
    # With `everyone`: trials that have other votes than one on all that they predict, with those by column.
    votes: tuple[tuple[int, tuple[int, ...]], ...] = ()
    # For a typical text, by the selector's `costs`. A greedy choice keeps within it.
    most_seconds: float | None = None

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
    # By trial number. The best of each family is weighed, though others score more.
    families: Mapping[int, Hashable] = field(default_factory=dict)
    costs: Mapping[int, Cost] = field(default_factory=dict)
    _tuners: dict[tuple[int, float | None], Tuner] = field(default_factory=dict)
    _all_scores: dict[tuple[Tuner, bytes], TrialScores] = field(default_factory=dict)
    _chosen: dict[Hashable, tuple[Member, ...]] = field(default_factory=dict)

    def among(self, trials: Iterable[int]) -> "Selector":
        return replace(self, candidates={trial: self.candidates[trial] for trial in trials})

    def tuner(self, trial: int, threshold: float | None) -> Tuner:
        if (key := (trial, threshold)) not in self._tuners:
            self._tuners[key] = Tuner(self.targets, self.truth, self.candidates[trial], self.parts, threshold)
        return self._tuners[key]

    def fit_thresholds(self, threshold: float | None, on_progress: Callable[[float], None]) -> None:
        """Most of the work of choosing, done ahead so that its progress can be shown."""
        every = np.ones(len(self.truth), dtype=bool)
        others = [] if self.parts is None else [self.parts != part for part in np.unique(self.parts)]
        for done, trial in enumerate(self.candidates, 1):
            for rows in (every, *(each for each in others if each.any())):
                self._scores(trial, threshold, rows)
            on_progress(done / len(self.candidates))

    def members(self, rule: Rule, rows: Mask | None = None) -> tuple[Member, ...]:
        """The ensemble that `rule` makes, on `rows` alone if given."""
        rule.check(self.targets)
        if (key := (rule, *self.candidates, None if rows is None else key_of(rows))) not in self._chosen:
            self._chosen[key] = self.selection(rule.threshold, rows).members(rule)
        return self._chosen[key]

    def selection(self, threshold: float | None, rows: Mask | None) -> "_Selection":
        seen = np.ones(len(self.truth), dtype=bool) if rows is None else rows
        # By number, so that the earlier trial wins a tie.
        tuners = {trial: self.tuner(trial, threshold) for trial in sorted(self.candidates)}
        all_scores = [self._scores(trial, threshold, seen) for trial in tuners]
        return _Selection(self.targets, self.truth, tuners, seen, all_scores, self.costs)

    def _scores(self, trial: int, threshold: float | None, rows: Mask) -> TrialScores:
        if (key := (self.tuner(trial, threshold), key_of(rows))) not in self._all_scores:
            self._all_scores[key] = replace(scores_of(trial, key[0], rows), family=self.families.get(trial))
        return self._all_scores[key]

    def cross_fitted(self, systems: Sequence[tuple[Rule, bool]]) -> list[Matrix]:
        """For each (rule, soft), each part's decisions by an ensemble chosen and tuned on the other parts."""
        return [vote.decisions for vote in self.cross_fitted_votes(systems)]

    def cross_fitted_votes(self, systems: Sequence[tuple[Rule, bool]]) -> list[Vote]:
        rules = {rule for rule, _ in systems}
        parts = np.zeros(len(self.truth)) if self.parts is None else self.parts
        if len(np.unique(parts)) < 2 and any(rule.threshold is None or not rule.everyone for rule in rules):
            raise ValueError("Choosing members or thresholds without a part's rows needs at least two parts.")
        results = [Vote(*np.full((2, *self.truth.shape), np.nan, dtype=np.float32)) for _ in systems]
        for part in np.unique(parts):
            inside = parts == part
            # With one part nothing is learnt from the rows: they only show what each trial predicts.
            chosen = {rule: self.members(rule, None if inside.all() else ~inside) for rule in rules}
            for result, (rule, soft) in zip(results, systems, strict=True):
                held = {member.trial: self.candidates[member.trial][inside] for member in chosen[rule]}
                vote = vote_out_of_fold(self.targets, chosen[rule], held, soft)
                result.decisions[inside], result.shares[inside] = vote.decisions, vote.shares
        return results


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


def growth(selector: Selector, rule: Rule, most_rows: int) -> list[Step]:
    """A step for each cap up to that of `rule`, which chooses once for the task.

    Members are picked on at most `most_rows` rows; thresholds are fitted on all that may be seen.
    """
    truth, parts = selector.truth, np.zeros(len(selector.truth)) if selector.parts is None else selector.parts
    whole = _ensembles(selector, np.ones(len(truth), dtype=bool), rule, most_rows)
    steps = [Step(cap, members, np.empty_like(truth)) for cap, members in enumerate(whole, 1)]
    for part in np.unique(parts):
        inside = np.flatnonzero(parts == part)
        for step, members in zip(steps, _ensembles(selector, parts != part, rule, most_rows), strict=True):
            held = {member.trial: selector.candidates[member.trial][inside] for member in members}
            step.decisions[inside] = vote_out_of_fold(selector.targets, members, held).decisions
    return steps


class _Contest:
    """The score of any vote among some entrants."""

    def __init__(self, targets: Targets, truth: Matrix, ballots: Mapping[TrialScores, Ballot]) -> None:
        self._targets, self._truth = targets, truth
        own = (decide(targets, each.probabilities, each.thresholds) for each in ballots.values())
        self._agreed = np.asfortranarray(next(own))
        # Where all entrants agree, so does any vote of them, unless a tree overrules a class.
        self._disputed = np.full(len(truth), any(target.under for target in targets))
        self._disputed |= np.isnan(self._agreed).any(axis=1)
        for decisions in own:
            self._disputed |= (decisions != self._agreed).any(axis=1)
        self._tallies = {
            entrant: Tally.of(targets, each.take(self._disputed)) for entrant, each in ballots.items()
        }
        self._scores: dict[frozenset[tuple[TrialScores, int]], float] = {}
        # A rare class's rows, not all rows, are what a score rests on.
        telling = 2 * np.minimum((truth == 1).sum(axis=0), (truth == 0).sum(axis=0)).sum()
        self.chance = CHANCE * score_scale(targets, truth) / max(1, min(len(truth), telling)) ** 0.5

    def score(self, votes: Counter[TrialScores]) -> float:
        if (key := frozenset(votes.items())) not in self._scores:
            total = reduce(add, (self._tallies[entrant] * count for entrant, count in votes.items()))
            self._agreed[self._disputed] = total.decisions(self._targets)
            self._scores[key] = mean_score(score_targets(self._targets, self._truth, self._agreed, True))
        return self._scores[key]

    def winners(
        self,
        needed: list[TrialScores],
        rivals: list[TrialScores],
        room: int,
        fits: Callable[[Iterable[TrialScores]], bool],
    ) -> Counter[TrialScores]:
        """`rivals` are the best first. One goes before a better one only by a gain that is beyond chance."""
        votes = Counter(needed)
        options = [(self.score(votes), votes)]
        # A second voter often gains nothing where a third does, so a step down does not end the search.
        for _ in range(min(room, len(rivals))):
            larger = [
                votes + Counter([each]) for each in rivals if each not in votes and fits([*votes, each])
            ]
            if not larger:
                break
            bar = max(map(self.score, larger)) - self.chance
            votes = next(each for each in larger if self.score(each) >= bar)
            options.append(self._with_repeats(votes))
        return max(options, key=lambda option: option[0])[1]

    def _with_repeats(self, votes: Counter[TrialScores]) -> tuple[float, Counter[TrialScores]]:
        """Members are chosen again, as long as each further vote gains more than chance would give."""
        best = self.score(votes)
        while len(votes) > 2:
            larger = (votes + Counter([each]) for each, count in votes.items() if count < MOST_VOTES)
            if (again := max(larger, key=self.score, default=None)) is None:
                break
            if self.score(again) <= self.score(votes) + self.chance:
                break
            best, votes = best + self.score(again) - self.score(votes) - self.chance, again
        return best, votes


@dataclass(frozen=True)
class _Selection:
    """The choice of members on `rows` alone, by their cross-fitted ballots."""

    targets: Targets
    truth: Matrix
    tuners: Mapping[int, Tuner]
    rows: Mask
    all_scores: Sequence[TrialScores]
    costs: Mapping[int, Cost]
    # The latest, which the next cap is likely to ask for again.
    _contests: dict[Hashable, _Contest] = field(default_factory=dict)

    def members(self, rule: Rule) -> tuple[Member, ...]:
        members: dict[int, Member] = {}
        for units in selection_groups(self.targets, rule.per):
            for winner, votes in self._winners(units, rule, list(members.values())).items():
                won = [column for each in units if each in winner.scores for column in each.columns]
                own = members.get(winner.trial, Member(winner.trial, winner.thresholds, ()))
                members[winner.trial] = replace(
                    own, columns=(*own.columns, *won), votes=(*own.votes, *[votes] * len(won))
                )
        for trial, by_column in rule.votes if rule.everyone else ():
            if trial in members:
                columns = tuple(column for column in members[trial].columns if by_column[column])
                members[trial] = Member(
                    trial, members[trial].thresholds, columns, tuple(by_column[c] for c in columns)
                )
        return tuple(replace(each, votes=()) if each.most_votes == 1 else each for each in members.values())

    def _winners(self, units: list[ScoringUnit], rule: Rule, earlier: list[Member]) -> Counter[TrialScores]:
        def fits(entrants: Iterable[TrialScores]) -> bool:
            trials = {each.trial for each in entrants} | {each.trial for each in earlier}
            return (
                rule.most_seconds is None
                or together(map(self.costs.__getitem__, trials))[0] <= rule.most_seconds
            )

        quick = [each for each in self.all_scores if fits([each])]
        answered = all(any(unit in each.scores for each in quick) for unit in units)
        needed = cover(units, quick if answered else self.all_scores)
        others = [trial_scores for trial_scores in rank(units, self.all_scores) if trial_scores not in needed]
        if rule.everyone:
            return Counter(needed + others)
        room = max(0, (rule.top or rule.max_members) - len(needed))
        if rule.top is not None or not room or not others:
            return Counter(needed + others[:room])
        affordable = [each for each in self.all_scores if each in needed or fits([*needed, each])]
        rivals = shortlist(units, affordable, needed, max(SHORTLIST - 1, room))
        if (key := (*units, *needed, *rivals)) not in self._contests or earlier:
            self._contests.clear()
            self._contests[key] = _Contest(*self._narrow(units, needed + rivals, earlier))
        return self._contests[key].winners(needed, rivals, room, fits)

    def _narrow(
        self, units: list[ScoringUnit], entrants: list[TrialScores], earlier: list[Member]
    ) -> tuple[Targets, Matrix, dict[TrialScores, Ballot]]:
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
        targets, ballots = Targets(narrowed), {}
        for trial_scores in entrants:
            ballot = self.tuners[trial_scores.trial].ballot(self.rows, columns)
            ballot.probabilities[excluded] -= 2  # below any threshold, and an abstention stays one
            ballots[trial_scores] = ballot
        return targets, np.asfortranarray(self.truth[:, columns][self.rows]), ballots

    def _excluded(self, unit: ScoringUnit, earlier: list[Member]) -> Indices:
        """The rows that the members already chosen for its ancestors deny a multi-label child."""
        if unit.target.kind != "multilabel" or unit.target.parent is None or not earlier:
            return np.empty(0, dtype=np.int64)
        given = {member.trial: self.tuners[member.trial].probabilities[self.rows] for member in earlier}
        decisions = vote_out_of_fold(self.targets, earlier, given).decisions
        return np.flatnonzero(excluded_rows(self.targets, unit.target, decisions))


def _ensembles(selector: Selector, rows: Mask, rule: Rule, most_rows: int) -> list[tuple[Member, ...]]:
    """What each cap chooses on `rows`."""
    seen = np.zeros_like(rows)
    seen[np.random.default_rng(0).permutation(np.flatnonzero(rows))[:most_rows]] = True
    selection, caps = selector.selection(rule.threshold, seen), range(1, (rule.top or rule.max_members) + 1)
    chosen = (selection.members(replace(rule, max_members=cap, top=rule.top and cap)) for cap in caps)
    return [
        tuple(replace(each, thresholds=selection.tuners[each.trial].thresholds(rows)) for each in members)
        for members in chosen
    ]
