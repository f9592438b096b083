"""A saved ensemble, ready to label texts."""

import threading
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np

from orchestrator.serving.labeller import Labeller
from orchestrator.serving.manifest import Manifest
from orchestrator.serving.models import Answers, Models
from orchestrator.voting.selection import Member
from orchestrator.voting.votes import Ballot, Vote, hard_vote


class Ensemble(Labeller):
    manifest: Manifest

    def __init__(self, folder: Path) -> None:
        folder = folder.expanduser().resolve()
        self.manifest = Manifest.read(folder)
        self._models = Models(folder, self.manifest)
        self._turn = threading.Lock()

    def vote(self, texts: Sequence[str], advance: Callable[[int], None] = lambda _: None) -> Vote:
        targets, members = self.manifest.targets, [saved.member for saved in self.manifest.voters]
        decisions, shares = np.empty((2, len(texts), targets.width), dtype=np.float32)
        for rows, answers in self.answers(texts):
            vote = hard_vote(targets, ballots(members, answers))
            decisions[rows], shares[rows] = vote.decisions, vote.shares
            advance(len(rows))
        return Vote(decisions, shares)

    def answers(self, texts: Sequence[str]) -> Iterator[tuple[list[int], Answers]]:
        """Every model's probabilities, for some of the rows at a time."""
        for rows, cleaned in self._passes(texts):
            with self._turn:
                answers = self._models.answer(cleaned)
            yield rows, answers


def ballots(members: Sequence[Member], answers: Answers) -> Iterator[Ballot]:
    """One for each model of these members."""
    by_trial = {member.trial: member for member in members}
    return (by_trial[trial].ballot(matrix) for (trial, _), matrix in answers.items() if trial in by_trial)
