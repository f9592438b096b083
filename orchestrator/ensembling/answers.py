"""A saved ensemble's answers for a held-out split. They are kept, so other cuts need no new pass."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from orchestrator.serving.ensemble import Answers, Ensemble
from orchestrator.serving.manifest import weights_file
from orchestrator.serving.outside import Outside
from orchestrator.storage.files import atomic, digest, is_whole
from orchestrator.storage.sweeps import Sweep

MOST_KEPT_BYTES = 50_000_000


def all_answers(
    ensemble: Ensemble,
    texts: Sequence[str],
    advance: Callable[[int], None] = lambda _: None,
    outside: Outside | None = None,
) -> Answers:
    answers: Answers = {}
    for rows, some in ensemble.answers(texts, outside):
        for model, matrix in some.items():
            if model not in answers:
                answers[model] = np.empty((len(texts), matrix.shape[1]), np.float32)
            answers[model][rows] = matrix
        advance(len(rows))
    return answers


def kept_answers(ensemble: Ensemble, sweep: Sweep, texts: Sequence[str]) -> Answers | None:
    path = _file(ensemble, sweep, texts)
    if ensemble.manifest.outside or not is_whole(path):
        return None
    return dict(zip(sorted(ensemble.manifest.models), np.load(path), strict=True))


def keep_answers(ensemble: Ensemble, sweep: Sweep, texts: Sequence[str], answers: Answers) -> None:
    if not ensemble.manifest.outside and sum(each.nbytes for each in answers.values()) <= MOST_KEPT_BYTES:
        with atomic(_file(ensemble, sweep, texts)) as temporary:
            np.save(temporary, np.stack([answers[model] for model in sorted(answers)]))


def _file(ensemble: Ensemble, sweep: Sweep, texts: Sequence[str]) -> Path:
    # A fold that was trained again may answer otherwise, and its file is newer.
    models = sorted(ensemble.manifest.models)
    written = [weights_file(ensemble.folder, *model).stat().st_mtime_ns for model in models]
    return sweep.answers_file(digest(models, written, list(texts)))
