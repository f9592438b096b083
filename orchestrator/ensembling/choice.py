"""Choosing a sweep's members, and estimating from the training rows how well they score."""

from dataclasses import dataclass, replace

import numpy as np

from orchestrator.ensembling.candidates import Candidate, Tfidf, trial_candidates
from orchestrator.errors import UserError
from orchestrator.storage.sweeps import Sweep
from orchestrator.targets import Indices, Mask, Matrix
from orchestrator.voting.cross_fitting import parts_of
from orchestrator.voting.intervals import paired_draws
from orchestrator.voting.metrics import MEAN_F1, Scores, mean_score, score_scale, score_targets
from orchestrator.voting.selection import Member, Rule, Selector

# The plain TF-IDF model's number among the encoders' rivals.
BASELINE = -1000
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
    # The training rows that have out-of-fold predictions, their labels, and their parts in cross-fitting.
    validated: Mask
    truth: Matrix
    parts: Indices
    # Cross-fitted, by system.
    decisions: dict[str, Matrix]
    # By system, then by target.
    estimates: dict[str, dict[str, Scores]]
    # Says so where no encoder beats TF-IDF.
    verdict: str | None
    notes: tuple[str, ...]

    def voting_folds(self, member: Member) -> tuple[int, ...]:
        return self.candidates[member.trial].folds


def choose(sweep: Sweep, rule: Rule, with_tfidf: bool = True) -> MemberChoice:
    """A listed system and the `top` trials are taken as they are, so TF-IDF never joins them."""
    design, targets, tfidf = sweep.design, sweep.targets, Tfidf(sweep)
    rule = replace(rule, threshold=design.threshold, everyone=design.system is not None and rule.top is None)
    rule.check(targets)
    single = replace(rule, top=1, everyone=False)
    trials, notes = trial_candidates(sweep)
    others = tfidf.candidates() if with_tfidf and design.system is None and rule.top is None else []
    candidates = {candidate.number: candidate for candidate in (*trials, *others)}
    if not candidates:
        raise UserError(
            f"Every complete trial of {sweep.task!r} has collapsed: it gives all rows one answer. "
            "Sweep more trials, or use a search space with more epochs or a higher learning rate."
            + " The metric may also favour one answer, as accuracy does where a class is rare."
            * any(target.metric not in MEAN_F1 for target in targets.scored)
        )
    validated, baseline = sweep.validated, tfidf.baseline_out_of_fold()
    truth, parts = sweep.train.labels[validated], parts_of(sweep.folds[validated])
    probabilities = {number: candidate.probabilities for number, candidate in candidates.items()}
    with_baseline = Selector(targets, truth, probabilities | {BASELINE: np.nan_to_num(baseline)}, parts)
    selector = with_baseline.among(candidates)
    members, best_single = selector.members(rule), selector.members(single)
    for each in trials:
        if each.trial and not each.trial.cross_fitted:
            score = mean_score(selector.tuner(each.number, rule.threshold).scores())
            candidates[each.number] = replace(each, score=score)
    if any(round(each.score, 3) != round(candidates[each.number].score, 3) for each in trials):
        notes.append(
            "These scores are cross-fitted. Those that `status` shows for this sweep are not, until the "
            "sweep's command is run again."
        )

    systems = {"hard_vote": (rule, False), "soft_vote": (rule, True), "best_trial": (single, False)}
    decided = selector.cross_fitted(list(systems.values()))
    decisions = {**dict(zip(systems, decided, strict=True)), "tfidf": baseline}
    estimates = {name: score_targets(targets, truth, matrix) for name, matrix in decisions.items()}
    best, estimate = candidates[best_single[0].trial], mean_score(estimates["best_trial"])
    if len(best_single) == 1 and best.score - estimate >= LEAST_NOTED_GAP * score_scale(targets, truth):
        notes.append(
            f"The score of {best.name}, {best.score:.3f}, is the best of {len(candidates)}, partly by luck. "
            f"The best single trial's estimate, {estimate:.3f}, picks it without the rows that score it."
        )
    if rule.top is not None and rule.top > len(trials):
        notes.append(f"--top is {rule.top}, but only {len(trials)} trials can vote.")
    if sweep.spare:
        notes.append(
            f"The encoders learnt from a sample of {len(sweep.train):,} training rows, and TF-IDF from "
            f"{len(tfidf.texts):,} of the {len(sweep.train) + len(sweep.spare):,}."
        )
    return MemberChoice(
        rule,
        members,
        best_single=best_single,
        candidates=candidates,
        validated=validated,
        truth=truth,
        parts=parts,
        decisions=decisions,
        estimates=estimates,
        verdict=tfidf_verdict(with_baseline, single),
        notes=(*notes, *filter(None, (_collapse_note(candidates[member.trial]) for member in members))),
    )


def tfidf_verdict(with_baseline: Selector, single: Rule) -> str | None:
    """None where the best trial leads the best TF-IDF model by more than the lead's standard error.

    Each side's best is picked without the rows that score it, or the side with more models would win.
    """
    targets, truth = with_baseline.targets, with_baseline.truth

    def best_of(numbers: list[int]) -> Matrix:
        return with_baseline.among(numbers).cross_fitted([(single, False)])[0]

    def score(decisions: Matrix) -> float:
        return mean_score(score_targets(targets, truth, decisions))

    if not (trials := [number for number in with_baseline.candidates if number >= 0]):
        return "No encoder beats TF-IDF out of fold: every complete trial gives all rows one answer."
    rivals = (
        with_baseline.candidates[BASELINE],
        best_of([number for number in with_baseline.candidates if number < 0]),
    )
    sides = {"encoder": best_of(trials), "rival": max(rivals, key=score)}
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
