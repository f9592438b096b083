"""The student beside its teacher: the score that is kept, and the speed that is gained."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from orchestrator.ensembling.answers import all_answers, kept_answers
from orchestrator.ensembling.heldout import Breakdown, break_down, measure, training_copies
from orchestrator.ensembling.previous import Bar
from orchestrator.serving.ensemble import Ensemble, one_core_speed, vote_of
from orchestrator.serving.speed import Speed
from orchestrator.storage.sweeps import Sweep
from orchestrator.targets import Matrix


@dataclass(frozen=True)
class Run:
    """One model."""

    # By split.
    decisions: dict[str, Matrix]
    speed: Speed


@dataclass(frozen=True)
class StudentComparison:
    # By split, then by model, then by target.
    heldout: dict[str, dict[str, dict[str, Breakdown]]]
    # By model.
    one_core: dict[str, Speed]

    @property
    def speedup(self) -> float:
        return self.one_core["student"].rows_per_second / self.one_core["ensemble"].rows_per_second

    def score_kept(self, split: str) -> float | None:
        """The student's share of the ensemble's mean score, if that is above zero."""
        means = {name: fmean(m.score for m in own.values()) for name, own in self.heldout[split].items()}
        return means["student"] / means["ensemble"] if means["ensemble"] > 0 else None


def run_of(name: str, model: Ensemble, sweep: Sweep | None, texts: Sequence[str], bar: Bar) -> Run:
    """It is timed on `texts`."""
    decisions = {}
    for split, rows in sweep.heldout().items() if sweep else ():
        assert sweep
        if name == "student" or (answers := kept_answers(model, sweep, rows.texts)) is None:
            with bar(f"Labelling the split {split} with the {name}", len(rows)) as advance:
                answers = all_answers(model, rows.texts, advance)
        decisions[split] = vote_of(model.manifest, answers).decisions
    return Run(decisions, one_core_speed(model, texts))


def compare(sweep: Sweep | None, student: Run, ensemble: Run) -> StudentComparison:
    models, heldout = {"student": student, "ensemble": ensemble}, {}
    for split, rows in sweep.heldout().items() if sweep else ():
        assert sweep
        seed, copies = sweep.design.seed, training_copies(sweep, rows.texts)
        scored = {name: (sweep.targets, rows.labels, each.decisions[split]) for name, each in models.items()}
        heldout[split] = {
            name: break_down(*own, measure(*own, seed), seed, copies) for name, own in scored.items()
        }
    return StudentComparison(heldout, {name: each.speed for name, each in models.items()})
