"""The student beside its teacher: the score that is kept, and the speed that is gained."""

from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from orchestrator.ensembling.answers import all_answers, keep_answers, kept_answers
from orchestrator.ensembling.heldout import Breakdown, break_down, measure, training_copies
from orchestrator.ensembling.previous import Bar
from orchestrator.serving.ensemble import Ensemble, vote_of
from orchestrator.serving.speed import Speed
from orchestrator.storage.sweeps import Sweep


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


def compare(
    sweep: Sweep | None, teacher: Path, student: Path, speeds: dict[str, Speed], bar: Bar
) -> StudentComparison:
    if sweep is None:
        return StudentComparison({}, speeds)
    splits, seed = sweep.heldout(), sweep.design.seed
    copies = {split: training_copies(sweep, rows.texts) for split, rows in splits.items()}
    heldout: dict[str, dict[str, dict[str, Breakdown]]] = {split: {} for split in splits}
    for name, folder in {"student": student, "ensemble": teacher}.items():
        # `distill` has refused a teacher whose code is not trusted.
        model = Ensemble(folder, trust_code=True)
        for split, rows in splits.items():
            if (answers := kept_answers(model, sweep, rows.texts)) is None:
                with bar(f"Labelling the split {split} with the {name}", len(rows)) as advance:
                    answers = all_answers(model, rows.texts, advance)
                if folder == teacher:
                    keep_answers(model, sweep, rows.texts, answers)
            scored = sweep.targets, rows.labels, vote_of(model.manifest, answers).decisions
            heldout[split][name] = break_down(*scored, measure(*scored, seed), seed, copies[split])
    return StudentComparison(heldout, speeds)
