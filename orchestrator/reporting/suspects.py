"""The training rows whose labels deserve a second look."""

from dataclasses import dataclass

import numpy as np

from orchestrator.ensembling.choice import Choice
from orchestrator.voting.disputes import Dispute, disputes
from orchestrator.workspace.sweeps import Sweep

MOST_SUSPECTS = 100
MOST_CHARACTERS = 400


@dataclass(frozen=True)
class Suspect:
    id: str
    text: str
    dispute: Dispute


@dataclass(frozen=True)
class Suspects:
    shown: list[Suspect]
    labels: int
    rows: int


def likely_label_errors(sweep: Sweep, choice: Choice) -> Suspects:
    ballots = [member.ballot(choice.candidates[member.trial].probabilities) for member in choice.members]
    found = disputes(sweep.targets, choice.truth, ballots)
    train, places = sweep.train, np.flatnonzero(choice.validated)
    shown = [
        Suspect(train.ids[places[each.row]], _clipped(train.texts[places[each.row]]), each)
        for each in found[:MOST_SUSPECTS]
    ]
    return Suspects(shown, len(found), len({each.row for each in found}))


def _clipped(text: str) -> str:
    return text if len(text) <= MOST_CHARACTERS else text[:MOST_CHARACTERS] + "…"
