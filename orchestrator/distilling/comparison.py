"""The student beside its teacher: the score that is kept, and the speed that is gained."""

from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from orchestrator.ensembling.heldout import Breakdown, break_down, measure, training_copies
from orchestrator.ensembling.previous import Bar
from orchestrator.exporting.comparison import sample_of_sweep, timed_vote
from orchestrator.serving.ensemble import Ensemble
from orchestrator.storage.sweeps import Sweep


@dataclass(frozen=True)
class StudentComparison:
    # By split, then by model, then by target.
    heldout: dict[str, dict[str, dict[str, Breakdown]]]
    # By model.
    rows_per_second: dict[str, float]

    @property
    def speedup(self) -> float:
        return self.rows_per_second["student"] / self.rows_per_second["ensemble"]

    def score_kept(self, split: str) -> float | None:
        """The student's share of the ensemble's mean score, if that is above zero."""
        means = {name: fmean(m.score for m in own.values()) for name, own in self.heldout[split].items()}
        return means["student"] / means["ensemble"] if means["ensemble"] > 0 else None


def compare(sweep: Sweep, teacher: Path, student: Path, bar: Bar) -> StudentComparison:
    """Both run as `predict` runs them. With no held-out split they are timed on training rows."""
    splits = sweep.heldout()
    texts = {split: list(rows.texts) for split, rows in splits.items()} or {"": sample_of_sweep(sweep).texts}
    count = sum(map(len, texts.values()))
    heldout: dict[str, dict[str, dict[str, Breakdown]]] = {split: {} for split in splits}
    copies = {split: training_copies(sweep, rows.texts) for split, rows in splits.items()}
    seed, speeds = sweep.design.seed, {}
    for name, folder in {"student": student, "ensemble": teacher}.items():
        # `distill` has refused a teacher whose code is not trusted.
        model, seconds = Ensemble(folder, trust_code=True), 0.0
        with bar(f"Labelling with the {name}", count) as advance:
            for split, some in texts.items():
                vote, speed = timed_vote(model, some, advance)
                seconds += len(some) / speed
                if split in splits:
                    scored = sweep.targets, splits[split].labels, vote.decisions
                    heldout[split][name] = break_down(*scored, measure(*scored, seed), seed, copies[split])
        speeds[name] = count / seconds
    return StudentComparison(heldout, speeds)
