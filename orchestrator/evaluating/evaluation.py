"""What `evaluate` reports of a model on a labelled file."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from orchestrator import plugins
from orchestrator.ensembling.heldout import (
    Breakdown,
    ScoreOnRows,
    break_down,
    measure,
    on_rows,
    training_copies,
)
from orchestrator.ensembling.previous import Rivalry
from orchestrator.ensembling.result import overlap_warnings
from orchestrator.errors import DataWarning, UserError, counted, first_few, quoted
from orchestrator.evaluating.labelled_file import LabelledFile
from orchestrator.metrics import METRICS, MetricError, metric_setting
from orchestrator.serving.columns import Described
from orchestrator.serving.manifest import SCORES
from orchestrator.storage.files import read_json
from orchestrator.storage.sweeps import Sweep
from orchestrator.storage.workspace import Workspace
from orchestrator.targets import Mask, Matrix, Targets
from orchestrator.voting.calibration import by_label, given_by_label
from orchestrator.voting.operating_points import Judged, OperatingPoint, Rates, missed_warnings
from orchestrator.voting.relabelling import plainly_scored, relabelled
from orchestrator.voting.votes import Vote

# How far the top of a score's interval must be below the model's estimate.
FAR_BELOW = 0.05


@dataclass(frozen=True)
class Slice:
    rows: int
    scores: dict[str, ScoreOnRows]


@dataclass(frozen=True)
class Evaluation:
    path: Path
    file: LabelledFile
    # In the layout of the file's targets.
    decisions: Matrix
    scores: dict[str, Breakdown]
    # None for a model with no probabilities.
    judged: Judged | None
    points: list[tuple[OperatingPoint, Rates]]
    # By column, then by value.
    slices: dict[str, dict[str, Slice]]
    warnings: list[DataWarning]
    against: Rivalry | None = None

    def to_json(self) -> dict[str, Any]:
        errors = {name: each.error for name, each in self.judged.reliabilities.items()} if self.judged else {}
        return {
            "path": str(self.path),
            "rows": len(self.file.rows),
            "warnings": list(map(asdict, self.warnings)),
            "metrics": {target.name: metric_setting(target) for target in self.file.targets},
            "scores": {name: own.to_json() for name, own in self.scores.items()},
            "end_to_end": {
                name: asdict(own.end_to_end) for name, own in self.scores.items() if own.end_to_end
            },
            "unseen_labels": self.file.unseen,
            "calibration_error": errors,
            "operating_points": {point.goal.name: point.report(rates) for point, rates in self.points},
            "slices": {
                column: {value: asdict(each) for value, each in own.items()}
                for column, own in self.slices.items()
            },
            "difference": self.against.to_json() if self.against else {},
        }


def scored_targets(model: Described, sweep: Sweep | None, trust_code: bool, notes: list[str]) -> Targets:
    """A saved model holds no metric's code. Its sweep does, and otherwise the working directory may."""
    found = []
    for target in model.targets:
        if plugins.is_plugin(target.metric) and not trust_code:
            notes.append(
                f"{target.name} is scored by macro-F1, since its metric, {plugins.unpinned(target.metric)}, "
                "is code of its own. To run that, give --trust-code."
            )
            target = plainly_scored(target)
        elif plugins.is_plugin(target.metric) and sweep is None:
            target = replace(target, metric=plugins.pin(target.metric, METRICS, Path.cwd()))
        found.append(target)
    return Targets(tuple(found))


def sweep_behind(folder: Path) -> Sweep | None:
    """Where the model lies in a workspace, whose texts this user may read."""
    real = folder.resolve()
    for root in real.parents[3:4]:
        with suppress(UserError, PermissionError):
            if (root / "workspace.json").is_file() and (behind := Workspace(root).sweep_behind(real)):
                sweep = Sweep(behind)
                return sweep if sweep.learnable else None
    return None


def seen_by(sweep: Sweep | None, texts: tuple[str, ...]) -> Mask:
    return np.zeros(len(texts), dtype=bool) if sweep is None else training_copies(sweep, texts)


def evaluation_of(
    folder: Path,
    model: Described,
    file: LabelledFile,
    vote: Vote,
    copies: Mask,
    slices: Mapping[str, Mapping[str, Mask]],
    on_progress: Callable[[float], None],
) -> Evaluation:
    targets, truth = file.targets, file.rows.labels
    decisions = relabelled(vote.decisions, model.targets, targets)
    scores = break_down(targets, truth, decisions, measure(targets, truth, decisions, 0), 0, copies)
    judged, points = None, []
    if vote.probabilities is not None:
        starts = ((targets.label_span(targets[t.name]).start, len(t.labels)) for t in model.targets.scored)
        known = [start + at for start, count in starts for at in range(count)]
        voted = by_label(model.targets, vote.decisions)
        judged = Judged(model.targets, given_by_label(targets, truth)[:, known], voted, vote.probabilities)
        points = [(each, judged.rates(each)) for each in model.operating_points if each.goal.target in scores]
    sliced: dict[str, dict[str, Slice]] = {column: {} for column in slices}
    parts = [(column, value, rows) for column, own in slices.items() for value, rows in own.items()]
    for done, (column, value, rows) in enumerate(parts, 1):
        sliced[column][value] = Slice(int(rows.sum()), _scores_if_any(targets, truth[rows], decisions[rows]))
        on_progress(done / len(parts))
    name = file.table.path.name
    warnings = [
        *_far_below(folder, targets, scores, name),
        *_unseen(file, decisions),
        *overlap_warnings(name, scores),
        *missed_warnings(name, points),
        *_own_predictions(model.targets, file),
    ]
    return Evaluation(folder.resolve(), file, decisions, scores, judged, points, sliced, warnings)


def _scores_if_any(targets: Targets, truth: Matrix, decisions: Matrix) -> dict[str, ScoreOnRows]:
    # A user's metric may have no value on a few rows.
    with suppress(MetricError):
        return on_rows(targets, truth, decisions, seed=0)
    return {}


def _far_below(
    folder: Path, targets: Targets, scores: dict[str, Breakdown], name: str
) -> Iterator[DataWarning]:
    try:
        stored = read_json(folder / SCORES)
    except UserError:
        return
    for target, own in scores.items():
        estimate, metric = stored["estimate"].get(target), stored.get("metrics", {}).get(target)
        comparable = estimate is not None and metric == targets[target].metric
        if comparable and own.high is not None and own.high < estimate - FAR_BELOW:
            yield DataWarning(
                "shift",
                f"On {name}, {target} scores {own.score:.3f}, far below the model's estimate of "
                f"{estimate:.3f}. These rows are unlike its training rows, were labelled by other rules, or "
                "were picked as hard.",
            )


def _unseen(file: LabelledFile, decisions: Matrix) -> Iterator[DataWarning]:
    targets, truth = file.targets, file.rows.labels
    for name, counts in file.unseen.items():
        familiar = ~(truth[:, targets.columns(targets[name])][:, -len(counts) :] == 1).any(axis=1)
        rest = _scores_if_any(targets, truth[familiar], decisions[familiar]).get(name)
        listed = first_few((f"{quoted(label, 40)} ({counted(n, 'row')})" for label, n in counts.items()), 20)
        counts_as = "negatives" if targets[name].metric == "f1" else "mistakes"
        yield DataWarning(
            "unseen_labels",
            f"{name} has {counted(len(counts), 'label')} that the model never saw: {listed}. Those rows "
            f"count as {counts_as}."
            + (f" On the other {rest.rows:,} it scores {rest.score:.3f}." if rest else "")
            + " If one means that there is no label, give it to --missing.",
        )


def _own_predictions(targets: Targets, file: LabelledFile) -> Iterator[DataWarning]:
    if file.table.find(targets.share_columns(targets.scored[0], "share")):
        yield DataWarning(
            "predicted_labels",
            f"{file.table.path.name} looks like an output of `predict`. Labels that nobody checked there "
            "are a model's own, and flatter it.",
        )
