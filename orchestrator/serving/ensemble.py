"""A saved ensemble, ready to label texts."""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from orchestrator.corpus.cleaning import clean
from orchestrator.errors import UserError
from orchestrator.serving.columns import as_frame
from orchestrator.serving.manifest import Manifest
from orchestrator.serving.models import Answers, Models
from orchestrator.voting.selection import Member
from orchestrator.voting.votes import Ballot, Vote, hard_vote

# The trunk's output for this many texts is held at once.
TEXTS_PER_PASS = 512


class Ensemble:
    """`predict` is the public part."""

    def __init__(self, folder: Path) -> None:
        folder = folder.expanduser().resolve()
        self.manifest = Manifest.read(folder)
        self._models = Models(folder, self.manifest)
        self._turn = threading.Lock()

    def predict(self, texts: Iterable[str], ungated: bool = False) -> pd.DataFrame:
        """A row for each text, in order, with the columns of `python -m orchestrator.predict`."""
        listed = [texts] if isinstance(texts, str) else list(texts)
        for place, text in enumerate(listed):
            if not isinstance(text, str):
                raise UserError(
                    f"Item {place} is {text!r}, not a text. Give an empty string for a missing one."
                )
        frame = as_frame(self.manifest.targets, self.vote(listed), ungated)
        return frame.set_axis(texts.index) if isinstance(texts, pd.Series) else frame

    def vote(self, texts: Sequence[str], advance: Callable[[int], None] = lambda _: None) -> Vote:
        """`advance` hears how many more texts are done."""
        targets, members = self.manifest.targets, [saved.member for saved in self.manifest.voters]
        decisions, shares = np.empty((2, len(texts), targets.width), dtype=np.float32)
        for rows, answers in self.answers(texts):
            vote = hard_vote(targets, ballots(members, answers))
            decisions[rows], shares[rows] = vote.decisions, vote.shares
            advance(len(rows))
        return Vote(decisions, shares)

    def answers(self, texts: Sequence[str]) -> Iterator[tuple[list[int], Answers]]:
        """Every model's probabilities, for some of the rows at a time."""
        # By length, so that batches need little padding; then by text, so that the rows' order has no effect.
        order = sorted(range(len(texts)), key=lambda row: (len(texts[row]), texts[row]))
        for start in range(0, len(order), TEXTS_PER_PASS):
            rows = order[start : start + TEXTS_PER_PASS]
            with self._turn:
                answers = self._models.answer(clean([texts[row] for row in rows], self.manifest.cleaning))
            yield rows, answers


def ballots(members: Sequence[Member], answers: Answers) -> Iterator[Ballot]:
    """One for each model of these members."""
    by_trial = {member.trial: member for member in members}
    return (by_trial[trial].ballot(matrix) for (trial, _), matrix in answers.items() if trial in by_trial)
