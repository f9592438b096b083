"""A corpus as the readers hand it over."""

from dataclasses import dataclass, field

from orchestrator.targets import Matrix, Targets


@dataclass(frozen=True)
class Rows:
    ids: tuple[str, ...]
    # As the file has them: cleaning is applied on the way into a tokenizer.
    texts: tuple[str, ...]
    labels: Matrix
    # `labels` with a graded target's column replaced by its value from 0 to 1; None if there is no grade.
    soft_labels: Matrix | None = None

    def __len__(self) -> int:
        return len(self.texts)


@dataclass(frozen=True)
class Corpus:
    name: str
    targets: Targets
    train: Rows
    # A split may label each row for some targets only.
    heldout: dict[str, Rows] = field(default_factory=dict)
    # Names of steps in `corpus.cleaning`, in order.
    cleaning: tuple[str, ...] = ()
    # Weakly labelled rows: trained on by every fold, never validated or scored.
    weak: Rows | None = None
    # What the user should know about what was read, a sentence each.
    notes: tuple[str, ...] = ()
