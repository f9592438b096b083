"""The rows that a report quotes, with the words that support the model's answer."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from orchestrator.ensembling.answers import all_answers
from orchestrator.metrics import Floats
from orchestrator.rows import COLUMN_BREAK, Rows
from orchestrator.serving.ensemble import Ensemble
from orchestrator.serving.explaining import Claim, Scorer, cost_in_texts, marked, supporting_words
from orchestrator.storage.sweeps import Sweep
from orchestrator.targets import Targets
from orchestrator.voting.calibration import where_they_apply
from orchestrator.voting.label_errors import LabelError

MOST_EXAMPLES, MOST_EXPLAINED = 100, 10
MOST_CHARACTERS = 400
# Explaining may take this share of the work of labelling the scored rows, or that of so many characters.
EXPLAINING_SHARE, LEAST_WORK = 0.15, 30_000
# About as much of a text as an encoder reads.
READ_CHARACTERS = 1200


@dataclass(frozen=True)
class Example:
    id: str
    # The start of its text, each piece with whether it is marked.
    pieces: list[tuple[str, bool]]
    # Those of its words that come later.
    later: list[str]
    error: LabelError


@dataclass(frozen=True)
class Examples:
    shown: list[Example]
    explained: int
    # In all, shown or not.
    labels: int
    rows: int


def examples_of(
    targets: Targets, errors: Sequence[LabelError], rows: Rows, scorer: Scorer | None, labelled: Iterable[str]
) -> Examples:
    """`scorer` is told each text's number among `rows`. `labelled` are those that the command labelled."""
    budget = max(LEAST_WORK, EXPLAINING_SHARE * sum(min(len(text), READ_CHARACTERS) for text in labelled))
    texts = [rows.texts[each.row] for each in errors[:MOST_EXAMPLES]]
    costs = (cost_in_texts(text) * min(len(text), READ_CHARACTERS) for text in texts[:MOST_EXPLAINED])
    count = max(1, sum(spent <= budget for spent in accumulate(costs)))
    words: list[list[str]] = []
    if scorer and errors:
        numbers, claims = (
            [each.row for each in errors[:count]],
            [[_claim(targets, e)] for e in errors[:count]],
        )

        def score(some: list[str], owners: list[int]) -> Floats:
            return where_they_apply(targets, scorer(some, [numbers[owner] for owner in owners]))

        words = [
            own
            for [own] in supporting_words(
                texts[:count], score(texts[:count], list(range(count))), claims, score
            )
        ]
    shown = [
        _example(rows.ids[error.row], text, words[at] if at < len(words) else [], error)
        for at, (error, text) in enumerate(zip(errors, texts, strict=False))
    ]
    return Examples(shown, len(words), len(errors), len({each.row for each in errors}))


def out_of_fold_scorer(ensemble: Ensemble, sweep: Sweep) -> Scorer:
    """For the validated rows, by the models that never saw each. The others would repeat its label."""
    manifest, folds = ensemble.manifest, sweep.folds[sweep.validated]

    def score(texts: list[str], rows: list[int]) -> Floats:
        assert manifest.calibration
        answers, found = all_answers(ensemble, texts), np.empty((len(texts), manifest.targets.label_count))
        for fold in np.unique(folds[rows]):
            inside, models = folds[rows] == fold, [model for model in answers if model[1] == fold] or answers
            own = ((model[0], answers[model][inside]) for model in models)
            found[inside] = manifest.calibration.probabilities(manifest.targets, own)
        return found

    return score


def _claim(targets: Targets, error: LabelError) -> Claim:
    start = targets.label_span(error.target).start
    if error.label is None:
        return start + error.suggested, True
    return start + error.target.labels.index(error.label), bool(error.suggested)


def _example(row_id: str, text: str, words: list[str], error: LabelError) -> Example:
    text = text.replace(COLUMN_BREAK, "\n")
    pieces = list(marked(text if len(text) <= MOST_CHARACTERS else text[:MOST_CHARACTERS] + "…", words))
    seen = {piece.casefold() for piece, is_word in pieces if is_word}
    return Example(row_id, pieces, [word for word in words if word.casefold() not in seen], error)
