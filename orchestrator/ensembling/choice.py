"""Choosing a sweep's members, and estimating from the training rows how well they score."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from orchestrator.ensembling.candidates import (
    NUMBERED,
    Candidate,
    Meter,
    no_meter,
    outside_candidates,
    tfidf_candidates,
    trial_candidates,
)
from orchestrator.ensembling.probabilities import Calibrated, calibrated, labels_of_table
from orchestrator.errors import UserError, first_few
from orchestrator.recipe import OutsideRecipe, reads_ngrams
from orchestrator.storage.sweeps import Sweep
from orchestrator.targets import Indices, Mask, Matrix
from orchestrator.training.ngrams import Ngrams
from orchestrator.voting.cross_fitting import parts_of
from orchestrator.voting.intervals import paired_draws
from orchestrator.voting.metrics import MEAN_F1, Scores, mean_score, score_scale, score_targets
from orchestrator.voting.operating_points import Goal
from orchestrator.voting.selection import Member, Rule, Selector
from orchestrator.voting.thresholds import Vector
from orchestrator.voting.votes import Vote

# A smaller gap between the best score and its estimate needs no note.
LEAST_NOTED_GAP = 0.005
# Enough for a standard error.
RESAMPLES = 200


@dataclass(frozen=True)
class MemberChoice:
    rule: Rule
    members: tuple[Member, ...]
    # Always among `members`. Several where no one trial predicts everything.
    best_single: tuple[Member, ...]
    candidates: dict[int, Candidate]
    # Among the candidates, with their fitted thresholds.
    selector: Selector
    # The best TF-IDF model, which the ensemble is compared with whether or not it may vote.
    baseline: Candidate
    baseline_thresholds: Vector
    # The training rows that have out-of-fold predictions, their labels, and their parts in cross-fitting.
    validated: Mask
    truth: Matrix
    parts: Indices
    # Cross-fitted, by system.
    decisions: dict[str, Matrix]
    # The members' mean, cross-fitted too.
    probabilities: Matrix
    # By system, then by target.
    estimates: dict[str, dict[str, Scores]]
    # Says so where no encoder beats TF-IDF.
    verdict: str | None
    notes: tuple[str, ...]
    # The labels of all training rows, where these are a sample.
    table: Matrix | None
    # Whether the soft vote is the one to save.
    soft: bool = False
    goals: tuple[Goal, ...] = ()

    @property
    def system(self) -> str:
        return "soft_vote" if self.soft else "hard_vote"

    @cached_property
    def calibrated(self) -> Calibrated:
        voted = self.decisions[self.system]
        return calibrated(self.selector, self.rule, voted, self.goals, self.table)

    def voting_folds(self, member: Member) -> tuple[int, ...]:
        return self.candidates[member.trial].folds


def choose(
    sweep: Sweep,
    rule: Rule,
    with_tfidf: bool = True,
    meter: Meter = no_meter,
    named: Sequence[str] = (),
    outside: Mapping[str, Matrix] | None = None,
) -> MemberChoice:
    """A listed system and the `top` trials are taken as they are, so no TF-IDF model is added to them.

    So are the members that are `named`. `outside` are predictions for the validated rows, by name.
    """
    design, targets = sweep.design, sweep.targets
    trials, notes = trial_candidates(sweep)
    _check_named(sweep, named, trials, outside or {})
    listed = design.system is not None and rule.top is None and not (named or outside)
    votes = tuple(
        (each.number, each.trial.votes) for each in trials if listed and each.trial and each.trial.votes
    )
    rule = replace(rule, threshold=design.threshold, everyone=listed or bool(named), votes=votes)
    rule.check(targets)
    single = replace(rule, top=1, everyone=False)
    tfidf = {each.number: each for each in tfidf_candidates(sweep, meter)}
    # An ensemble has one vocabulary.
    may_add = (
        design.system is None and rule.top is None and not any(reads_ngrams(each.recipe) for each in trials)
    )
    others = [each for each in tfidf.values() if each.folds and may_add]
    candidates = {
        each.number: each for each in (*trials, *others) if with_tfidf or not reads_ngrams(each.recipe)
    }
    candidates |= {each.number: each for each in outside_candidates(sweep, outside or {})}
    encoders = {number: each for number, each in candidates.items() if each.recipe.encoders}
    if named:
        candidates = _named(named, candidates, tfidf)
    if design.system and outside and not (named or rule.top):
        notes.append(
            "With --outside, members are chosen, though the space lists them. --members keeps them all."
        )
    if votes or named:
        notes.append(
            "The members were given, not chosen here. Where that choice was made on these rows, the estimate "
            "does not allow for it, and runs high."
        )
    notes += filter(None, (_outside_note(sweep, each) for each in candidates.values()))
    if trials and not candidates:
        raise UserError(
            f"Every complete trial of {sweep.task!r} reads TF-IDF. Sweep more, or leave out --no-tfidf."
        )
    if not candidates:
        raise UserError(
            f"Every complete trial of {sweep.task!r} has collapsed: it gives all rows one answer. "
            "Sweep more trials, or use a search space with more epochs or a higher learning rate."
            + " The metric may also favour one answer, as accuracy does where a class is rare."
            * any(target.metric not in MEAN_F1 for target in targets.scored)
        )
    validated, every = sweep.validated, tfidf | encoders | candidates
    truth, parts = sweep.train.labels[validated], parts_of(sweep.folds[validated])
    probabilities = {number: candidate.probabilities for number, candidate in every.items()}
    families = {number: candidate.recipe.family for number, candidate in every.items()}
    with_tfidf_models = Selector(targets, truth, probabilities, parts, families)
    selector, rivals = with_tfidf_models.among(candidates), with_tfidf_models.among(tfidf)
    with meter("Choosing members") as show:
        selector.fit_thresholds(rule.threshold, show)
        members, best_single = selector.members(rule), selector.members(single)
    # With its own thresholds: a listed system's fixed one would be a handicap to it.
    [baseline], [by_tfidf] = rivals.members(Rule(top=1)), rivals.cross_fitted([(Rule(top=1), False)])
    trials = [each for each in trials if each.number in candidates]
    for each in trials:
        if each.trial and not each.trial.cross_fitted:
            score = mean_score(selector.tuner(each.number, rule.threshold).scores())
            candidates[each.number] = replace(each, score=score)
    if any(round(each.score, 3) != round(candidates[each.number].score, 3) for each in trials):
        notes.append(
            "These scores are cross-fitted. Those that `status` shows for this sweep are not, until the "
            "sweep's command is run again."
        )

    voted = _cross_fitted(selector, rule)
    decisions = {**{system: vote.decisions for system, vote in voted.items()}, "tfidf": by_tfidf}
    estimates = {name: score_targets(targets, truth, matrix) for name, matrix in decisions.items()}
    best, estimate = candidates[best_single[0].trial], mean_score(estimates["best_trial"])
    if len(best_single) == 1 and best.score - estimate >= LEAST_NOTED_GAP * score_scale(targets, truth):
        notes.append(
            f"The score of {best.name}, {best.score:.3f}, is the best of {len(candidates)}, partly by luck. "
            f"The best single trial's estimate, {estimate:.3f}, picks it without the rows that score it."
        )
    if rule.top is not None and rule.top > len(candidates):
        notes.append(f"--top is {rule.top}, but only {len(candidates)} trials can vote.")
    if sweep.spare:
        more = max(getattr(candidates[each.trial].recipe, "more_rows", None) or 0 for each in members)
        enlarged = f" (a member also from {len(sweep.spare_order[:more]):,} others)" * bool(more)
        notes.append(
            f"The encoders learnt from a sample of {len(sweep.train):,} training rows{enlarged}, and "
            f"TF-IDF from {len(sweep.train) + Ngrams(sweep).spare_rows:,} of the "
            f"{len(sweep.train) + len(sweep.spare):,}. Out-of-fold figures and label errors are of the "
            "sample, which may have more than its share of a rare label."
        )
    return MemberChoice(
        rule,
        members,
        best_single=best_single,
        candidates=candidates,
        selector=selector,
        baseline=tfidf[baseline.trial],
        baseline_thresholds=baseline.thresholds,
        validated=validated,
        truth=truth,
        parts=parts,
        decisions=decisions,
        probabilities=voted["soft_vote"].shares,
        estimates=estimates,
        verdict=tfidf_verdict(with_tfidf_models.among(encoders), by_tfidf, single),
        notes=(*notes, *filter(None, (_collapse_note(candidates[member.trial]) for member in members))),
        table=labels_of_table(sweep),
    )


def chosen_again(choice: MemberChoice, most_seconds: float) -> MemberChoice:
    """Under a limit on the cost that its selector knows. The best single trial is then the best within it."""
    rule, selector = replace(choice.rule, most_seconds=most_seconds), choice.selector
    voted, members = _cross_fitted(selector, rule), selector.members(rule)
    decisions = choice.decisions | {system: vote.decisions for system, vote in voted.items()}
    return replace(
        choice,
        rule=rule,
        members=members,
        best_single=selector.among(each.trial for each in members).members(replace(choice.rule, top=1)),
        decisions=decisions,
        probabilities=voted["soft_vote"].shares,
        estimates={
            name: score_targets(selector.targets, choice.truth, each) for name, each in decisions.items()
        },
        # These were about the members of the free choice.
        notes=tuple(note for note in choice.notes if not note.startswith(("The score of", "Trial "))),
    )


def _cross_fitted(selector: Selector, rule: Rule) -> dict[str, Vote]:
    single = replace(rule, top=1, everyone=False)
    systems = {"hard_vote": (rule, False), "soft_vote": (rule, True), "best_trial": (single, False)}
    return dict(zip(systems, selector.cross_fitted_votes(list(systems.values())), strict=True))


def _check_named(
    sweep: Sweep, named: Sequence[str], usable: list[Candidate], outside: Collection[str]
) -> None:
    """Before any TF-IDF model is fitted."""
    known = [*(str(each.number) for each in usable), "tfidf", *outside]
    for name in (each for each in named if each not in known):
        trial = next((each for each in sweep.trials_at_rest() if str(each.number) == name), None)
        state = trial and ("collapsed" if trial.state == "complete" else trial.outcome)
        why = f"Trial {name} cannot vote: its state is {state}" if trial else f"There is no trial {name!r}"
        raise UserError(f"{why}. Give --members some of: {first_few(known, 40)}.")


def _named(
    named: Sequence[str], candidates: dict[int, Candidate], tfidf: dict[int, Candidate]
) -> dict[int, Candidate]:
    by_name = {str(number) if number >= 0 else each.name: each for number, each in candidates.items()}
    by_name["tfidf"] = max(tfidf.values(), key=lambda each: (bool(each.folds), each.score))
    for name in (each for each in named if each not in by_name):
        raise UserError(f"Trial {name} reads TF-IDF. Leave it out of --members, or leave out --no-tfidf.")
    chosen = {by_name[name].number: by_name[name] for name in named}
    if not all(each.folds for each in chosen.values()):
        raise UserError("TF-IDF gives all rows one answer, and cannot vote. Leave it out of --members.")
    if NUMBERED.keys() & chosen.keys() and any(
        reads_ngrams(each.recipe) for each in chosen.values() if each.trial
    ):
        raise UserError("The sweep has no TF-IDF trial to go with those heads. Leave tfidf out of --members.")
    return chosen


def _outside_note(sweep: Sweep, candidate: Candidate) -> str | None:
    if not isinstance(candidate.recipe, OutsideRecipe):
        return None
    truth = sweep.train.labels[sweep.validated]
    gaps = np.abs(candidate.probabilities - truth)
    doubt = " It is right on every row: check that its file does not hold the gold labels." * (
        not (gaps >= 0.5).any()
    )
    return (
        f"{candidate.name} scores {candidate.score:.3f}. That, and the estimate, hold only if it never "
        f"learnt from the rows that it labels.{doubt}"
    )


def tfidf_verdict(encoders: Selector, tfidf: Matrix, single: Rule) -> str | None:
    """None where the best trial with an encoder leads `tfidf` by more than the lead's standard error.

    Each side's best is picked without the rows that score it, or the side with more models would win.
    """
    targets, truth = encoders.targets, encoders.truth

    def score(decisions: Matrix) -> float:
        return mean_score(score_targets(targets, truth, decisions))

    if not encoders.candidates:
        return "No encoder beats TF-IDF out of fold: none has a complete trial that tells the rows apart."
    sides = {"encoder": encoders.cross_fitted([(single, False)])[0], "rival": tfidf}
    encoder, rival = map(score, sides.values())
    how, doubt = "", ""
    if encoder > rival:
        draws = paired_draws(targets, truth, sides, seed=0, resamples=RESAMPLES)
        ours, theirs = (np.mean(list(each.values()), axis=0) for each in draws.values())
        if encoder - rival > (error := np.std(ours - theirs)):
            return None
        how, doubt = " by more than chance", f" That lead is within its standard error, {error:.3f}."
    return (
        f"No encoder beats TF-IDF out of fold{how}: on rows that had no part in picking them, the best "
        f"trial scores {encoder:.3f}, and the best TF-IDF model {rival:.3f}.{doubt} "
        "A longer --time-budget or another --model may change that."
    )


def _collapse_note(candidate: Candidate) -> str | None:
    trial = candidate.trial
    if trial is None or not trial.collapsed_folds:
        return None
    folds = ", ".join(map(str, trial.collapsed_folds))
    votes = trial.collapsed_folds[0] in candidate.folds
    outcome = "votes all the same, as it is listed" if votes else "does not vote"
    return f"Trial {trial.number} has collapsed to one answer on fold {folds}, whose model {outcome}."
