"""Telling the user whether a call carries on a sweep or begins another."""

from orchestrator.search.planner import Planner
from orchestrator.workspace.sweeps import Sweep

DESIGN_WORDS = {
    "data_hash": "training rows, targets or --weak",
    "seed": "--seed",
    "folds": "--folds",
    "validated_folds": "split",
    "threshold": "threshold",
    "system": "listed recipes",
}


def resume_notes(planner: Planner, previous: Sweep | None) -> list[str]:
    """`previous` is the task's latest sweep before this call."""
    sweep = planner.sweep
    if planner.trials:
        notes = [f"Carrying on a sweep with {planner.finished} of its trials finished."]
        if planner.wanted and planner.finished >= planner.wanted and not planner.space.recipes:
            notes.append("--trials counts those too, so nothing is trained. Give a higher number for more.")
        return notes
    if previous is None or previous.folder == sweep.folder:
        return []
    changed = [
        words
        for field, words in DESIGN_WORDS.items()
        if getattr(previous.design, field) != getattr(sweep.design, field)
    ]
    if previous.share != sweep.share:
        changed.append("sampled rows")
    if previous.design.folds != sweep.design.folds and "split" in changed:
        changed.remove("split")
    return [
        f"This is a new sweep, with other {'; '.join(changed) or 'folds'}. "
        "The last one is kept: its own command, with --trials 1, makes it the latest again."
    ]
