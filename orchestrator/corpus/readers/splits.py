"""What a reader returns."""

from collections.abc import Sequence
from dataclasses import dataclass

from orchestrator.corpus.tables import Table


@dataclass(frozen=True)
class Splits:
    train: Table
    heldout: dict[str, Table]
    notes: Sequence[str] = ()
