"""What a score is a score of, in the words that the console and the report share."""

from collections.abc import Iterator

from orchestrator.corpus.wording import counted, first_few
from orchestrator.ensembling.heldout import Breakdown, ScoreOnRows
from orchestrator.targets import Target, Targets
from orchestrator.voting.end_to_end import is_gated

MOST_NAMED = 30


def metric_name(target: Target) -> str:
    return f"F1 of {target.labels[1]}" if target.metric == "f1" else "macro-F1"


def measure_names(target: Target) -> tuple[str, str, str]:
    """A mean over the labels must not pass for the rare label's own figure."""
    if target.metric == "f1":
        return "Precision", "Recall", "F1"
    return "Mean precision", "Mean recall", "Macro-F1"


def basis(targets: Targets, target: Target, own: Breakdown) -> str:
    """The rows that a target is scored on, and the part that its parent plays."""
    rows = counted(own.rows, "row")
    if not is_gated(targets, target):
        return rows
    if target.kind == "multilabel":
        return f"{rows}, after the vote for {target.parent}"
    if target.under:
        return f"{rows}, among the classes under the vote for {target.parent}"
    return f"{rows} that it applies to, as if {target.parent} were known"


def remarks(target: Target, own: Breakdown) -> Iterator[str]:
    """The sentences that go with a score."""
    if rest := own.without_copies:
        copies = counted(own.rows - rest.rows, "row")
        yield f"Without the {copies} with a copy or near-copy in training: {_worded(rest)}."
    if own.left_out:
        names = first_few(own.left_out, MOST_NAMED)
        count = f" ({len(own.left_out):,} labels)" if len(own.left_out) > MOST_NAMED else ""
        yield f"Neither given nor predicted, and so left out of the mean: {names}{count}."
    if own.end_to_end:
        yield f"End to end, after the vote for {target.parent}: {_worded(own.end_to_end)}."


def _worded(some: ScoreOnRows) -> str:
    if some.score is None:
        return "no row is left to score"
    return f"{some.score:.3f} on {counted(some.rows, 'row')} (95% interval {some.low:.3f} to {some.high:.3f})"
