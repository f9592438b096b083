"""Choosing a sweep's members, and estimating from the training rows what they are worth."""

from dataclasses import dataclass, replace

import numpy as np

from orchestrator.errors import UserError
from orchestrator.targets import Matrix
from orchestrator.voting.baseline import tfidf_decisions
from orchestrator.voting.metrics import Scores, score_targets
from orchestrator.voting.selection import Member, Rule, choose_members, cross_fitted_comparison
from orchestrator.workspace.records import Trial
from orchestrator.workspace.sweeps import Sweep

# A single split has one fold to choose on, which is cut into this many parts for cross-fitting.
PARTS_OF_ONE_FOLD = 5


@dataclass(frozen=True)
class Choice:
    rule: Rule
    members: tuple[Member, ...]
    # Always among `members`. Several where no one trial predicts everything.
    best_single: tuple[Member, ...]
    # The trials that could be chosen.
    candidates: dict[int, Trial]
    # By system, then by target.
    estimates: dict[str, dict[str, Scores]]
    notes: tuple[str, ...]
    # A listed system is scored as it was published, even where one of its models learnt nothing.
    listed: bool

    def voting_folds(self, member: Member) -> tuple[int, ...]:
        trial = self.candidates[member.trial]
        return tuple(f for f in range(trial.folds_done) if self.listed or f not in trial.collapsed_folds)


def choose(sweep: Sweep, rule: Rule) -> Choice:
    design, targets = sweep.design, sweep.targets
    rule = replace(rule, threshold=design.threshold, everyone=design.system is not None and rule.top is None)
    single = replace(rule, top=1, everyone=False)
    trials, notes = _candidates(sweep)
    candidates = {number: sweep.out_of_fold(number, design.validated_folds) for number in trials}
    validated = sweep.folds < design.validated_folds
    truth = sweep.train.labels[validated]
    members = choose_members(targets, truth, candidates, rule)

    parts = (
        sweep.folds[validated] if design.validated_folds > 1 else np.arange(len(truth)) % PARTS_OF_ONE_FOLD
    )
    systems = {"hard_vote": (rule, False), "soft_vote": (rule, True), "best_trial": (single, False)}
    decided = cross_fitted_comparison(targets, truth, candidates, parts, list(systems.values()))
    decisions = {**dict(zip(systems, decided, strict=True)), "tfidf": _tfidf_out_of_fold(sweep)[validated]}
    if rule.top is not None and rule.top > len(trials):
        notes.append(f"--top is {rule.top}, but only {len(trials)} trials can vote.")
    listed = design.system is not None
    return Choice(
        rule,
        members,
        best_single=choose_members(targets, truth, candidates, single),
        candidates=trials,
        estimates={name: score_targets(targets, truth, matrix) for name, matrix in decisions.items()},
        notes=(*notes, *filter(None, (_collapse_note(trials[member.trial], listed) for member in members))),
        listed=listed,
    )


def _candidates(sweep: Sweep) -> tuple[dict[int, Trial], list[str]]:
    complete = [trial for trial in sweep.trials() if trial.state == "complete"]
    if not complete:
        raise UserError(
            f"The latest sweep of {sweep.task!r} has no complete trial yet. Run it again to carry it on. "
            "To go back to an earlier sweep, run that one's command with --trials 1."
        )
    usable = {trial.number: trial for trial in complete if sweep.design.system or not trial.collapsed}
    if not usable:
        raise UserError(
            f"Every complete trial of {sweep.task!r} has collapsed: it gives all rows one answer. "
            "Sweep more trials, or use a search space with more epochs or a higher learning rate."
        )
    left_out = [str(trial.number) for trial in complete if trial.number not in usable]
    notes = [f"Collapsed, and so left out: trial {', '.join(left_out)}."] if left_out else []
    if len(complete) < sweep.design.listed:
        notes.append(
            f"This is not the whole system: {len(complete)} of its {sweep.design.listed} recipes have been "
            f"trained. Run the sweep again with --trials {sweep.design.listed}."
        )
    return usable, notes


def _collapse_note(trial: Trial, listed: bool) -> str | None:
    if not trial.collapsed_folds:
        return None
    folds = ", ".join(map(str, trial.collapsed_folds))
    outcome = "votes all the same, as it is listed" if listed else "does not vote"
    return f"Trial {trial.number} has collapsed to one answer on fold {folds}, whose model {outcome}."


def _tfidf_out_of_fold(sweep: Sweep) -> Matrix:
    texts, labels = np.array(sweep.train.texts, dtype=object), sweep.train.labels
    decisions = np.full_like(labels, np.nan)
    for fold in range(sweep.design.validated_folds):
        held = sweep.folds == fold
        decisions[held] = tfidf_decisions(sweep.targets, list(texts[~held]), labels[~held], list(texts[held]))
    return decisions
