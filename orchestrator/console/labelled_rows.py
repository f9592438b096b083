"""The table that `predict` writes: the id, the kept columns and the vote, a batch at a time."""

from collections.abc import Callable, Collection, Iterator

import pandas as pd

from orchestrator.corpus.texts import TextFile
from orchestrator.rows import TrainingTable
from orchestrator.serving.columns import as_frame, unused
from orchestrator.serving.label_shift import LabelCounter
from orchestrator.serving.labeller import Labeller


class LabelledRows:
    def __init__(self, file: TextFile, ensemble: Labeller, ungated: bool, table: TrainingTable) -> None:
        self._file, self._ensemble, self._ungated = file, ensemble, ungated
        self.counter = LabelCounter(ensemble.manifest.targets, table)
        voted = self._vote([], lambda _: None).columns
        self._names = _input_names(file, voted)
        self.header = [*self._names, *voted]
        # The input columns that go by another name in the output.
        self.renamed = [
            (old, new)
            for old, new in zip([file.id_name, *file.kept_names], self._names, strict=True)
            if old != new
        ]

    def frames(self, advance: Callable[[int], None]) -> Iterator[pd.DataFrame]:
        for batch in self._file.batches():
            given = pd.DataFrame([[row.id, *row.kept] for row in batch], columns=self._names, dtype="str")
            texts = {place: row.text for place, row in enumerate(batch) if row.text is not None}
            voted = self._vote(list(texts.values()), advance).set_axis(list(texts))
            advance(len(batch) - len(texts))
            yield given.join(voted)

    def _vote(self, texts: list[str], advance: Callable[[int], None]) -> pd.DataFrame:
        vote = self._ensemble.vote(texts, advance)
        self.counter.add(vote.decisions)
        return as_frame(self._ensemble.manifest.targets, vote, self._ungated)


def _input_names(file: TextFile, voted: Collection[str]) -> list[str]:
    """The vote's columns keep their names, since scripts rely on them."""
    names = [unused(file.id_name, voted)]
    taken = {*voted, *names}
    for name in file.kept_names:
        names.append(unused(f"input_{name}", {*taken, *file.kept_names}) if name in taken else name)
        taken.add(names[-1])
    return names
