"""Choosing a sweep's members, and estimating from the training rows what they are worth."""

from dataclasses import dataclass, replace

import numpy as np

from orchestrator.ensembling.candidates import Candidate, trial_candidates
from orchestrator.ensembling.tfidf import Tfidf
from orchestrator.errors import UserError
from orchestrator.targets import Indices, Mask, Matrix
from orchestrator.voting.metrics import Scores, mean_score, score_targets
from orchestrator.voting.selection import Member, Rule, choose_by_rules, cross_fitted_comparison
from orchestrator.workspace.sweeps import Sweep

# A single split has one fold to choose on, which is cut into this many parts for cross-fitting.
PARTS_OF_ONE_FOLD = 5


@dataclass(frozen=True)
class Choice:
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


def choose(sweep: Sweep, rule: Rule, with_tfidf: bool = True) -> Choice:
    """A listed system and the `top` trials are taken as they are, so TF-IDF never joins them."""
    design, targets, tfidf = sweep.design, sweep.targets, Tfidf(sweep)
    rule = replace(rule, threshold=design.threshold, everyone=design.system is not None and rule.top is None)
    single = replace(rule, top=1, everyone=False)
    trials, notes = trial_candidates(sweep)
    others = tfidf.candidates() if with_tfidf and design.system is None and rule.top is None else []
    candidates = {candidate.number: candidate for candidate in (*trials, *others)}
    if not candidates:
        raise UserError(
            f"Every complete trial of {sweep.task!r} has collapsed: it gives all rows one answer. "
            "Sweep more trials, or use a search space with more epochs or a higher learning rate."
        )
    probabilities = {number: candidate.probabilities for number, candidate in candidates.items()}
    validated = sweep.validated
    truth = sweep.train.labels[validated]
    chosen = choose_by_rules(targets, truth, probabilities, {rule, single})
    members = chosen[rule]

    parts = (
        sweep.folds[validated] if design.validated_folds > 1 else np.arange(len(truth)) % PARTS_OF_ONE_FOLD
    )
    systems = {"hard_vote": (rule, False), "soft_vote": (rule, True), "best_trial": (single, False)}
    decided = cross_fitted_comparison(targets, truth, probabilities, parts, list(systems.values()))
    decisions = {**dict(zip(systems, decided, strict=True)), "tfidf": tfidf.baseline_out_of_fold()}
    estimates = {name: score_targets(targets, truth, matrix) for name, matrix in decisions.items()}
    if rule.top is not None and rule.top > len(trials):
        notes.append(f"--top is {rule.top}, but only {len(trials)} trials can vote.")
    if sweep.spare:
        notes.append(
            f"The encoders learnt from a sample of {len(sweep.train):,} training rows, and TF-IDF from "
            f"{len(tfidf.texts):,} of the {len(sweep.train) + len(sweep.spare):,}."
        )
    return Choice(
        rule,
        members,
        best_single=chosen[single],
        candidates=candidates,
        validated=validated,
        truth=truth,
        parts=parts,
        decisions=decisions,
        estimates=estimates,
        verdict=_verdict(trials, others, estimates),
        notes=(*notes, *filter(None, (_collapse_note(candidates[member.trial]) for member in members))),
    )


def _verdict(
    trials: list[Candidate], tfidf: list[Candidate], estimates: dict[str, dict[str, Scores]]
) -> str | None:
    if not trials:
        return "No encoder beats TF-IDF out of fold: every complete trial gives all rows one answer."
    plain = mean_score(estimates["tfidf"])
    if tfidf:
        encoder, rival = max(each.score for each in trials), max(plain, *(each.score for each in tfidf))
    else:
        encoder, rival = mean_score(estimates["best_trial"]), plain
    if encoder > rival:
        return None
    return (
        f"No encoder beats TF-IDF out of fold: the best trial scores {encoder:.3f}, and TF-IDF {rival:.3f}. "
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
