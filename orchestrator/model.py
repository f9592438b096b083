"""A saved model in Python: what `load_ensemble` and `train` give."""

import os
import sys
import tempfile
from collections.abc import Iterable, Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from orchestrator.cli.from_python import as_flags, write_table
from orchestrator.corpus.io.texts import ROWS_PER_BATCH
from orchestrator.errors import UserError
from orchestrator.serving.columns import probability_names, require_probabilities
from orchestrator.serving.labeller import Labeller, Texts
from orchestrator.serving.outside import in_order
from orchestrator.shipped import open_folder

if TYPE_CHECKING:
    from argparse import Namespace

# By name: a label or probability for each text, or a DataFrame with a file's columns.
OutsideAnswers = Mapping[str, pd.DataFrame | Iterable[object]]


class Model:
    def __init__(self, path: Path, trust_code: bool = False, device: str | None = None) -> None:
        self.path, self._trust_code, self._device = path.expanduser().resolve(), trust_code, device

    def __repr__(self) -> str:
        return f"{type(self).__name__}({str(self.path)!r})"

    @cached_property
    def labeller(self) -> Labeller:
        return open_folder(self.path, self._trust_code, self._device)

    def predict(
        self,
        texts: Texts,
        ungated: bool = False,
        outside: OutsideAnswers | None = None,
        each_member: bool = False,
        probabilities: bool = False,
        explain: bool = False,
    ) -> pd.DataFrame:
        """A row for each text, in order, with the columns of `orchestrator predict`."""
        return self.labeller.predict(texts, ungated, outside, each_member, probabilities, explain)

    def predict_proba(self, texts: Texts, outside: OutsideAnswers | None = None) -> pd.DataFrame:
        """A column of calibrated probabilities for each label."""
        frame = self.predict(texts, outside=outside, probabilities=True)
        return frame.iloc[:, -len(probability_names(self.labeller.manifest.targets)) :]

    def explain(self, texts: Texts) -> pd.DataFrame:
        """As `predict`, with the words that most support each label."""
        return self.predict(texts, explain=True)

    def evaluate(
        self,
        table: pd.DataFrame | str | os.PathLike[str],
        against: "Model | str | os.PathLike[str] | None" = None,
        **options: Any,
    ) -> dict[str, Any]:
        """What `evaluate --json` prints. Each option is one of its flags."""
        # Imported here because they are slow to import, and predicting does without them.
        from orchestrator.cli.evaluation import evaluate
        from orchestrator.cli.output import Output

        options = {"trust_code": self._trust_code, "against": getattr(against, "path", against), **options}
        with tempfile.TemporaryDirectory() as scratch:
            is_path = isinstance(table, str | os.PathLike)
            file = table if is_path else write_table(table, Path(scratch, "table.jsonl"))
            arguments = _parsed([*as_flags(options), "--", str(self.path), str(file)])
            result = evaluate(arguments, Output(sys.stdout), self.labeller).to_json()
        return {**result, "report": arguments.output and str(arguments.output.resolve())}

    def suggest(self, texts: Texts, n: int = 100, outside: OutsideAnswers | None = None) -> Any:
        """The `n` rows most worth labelling, the best first: of a DataFrame, or else as a Series."""
        from orchestrator.evaluating.evaluation import sweep_behind
        from orchestrator.evaluating.pool import Pool

        require_probabilities(manifest := self.labeller.manifest)
        if not isinstance(texts, pd.DataFrame | pd.Series):
            texts = pd.Series([texts] if isinstance(texts, str) else list(texts), dtype=object)
        listed, _ = self.labeller.texts_of(texts)
        frame = texts if isinstance(texts, pd.DataFrame) else pd.DataFrame(index=texts.index)
        cells = frame.astype("str").fillna("").to_numpy().tolist()
        pool = Pool[int](manifest, n, sweep_behind(self.path), list(map(str, frame.columns)), cells)
        rows = pool.unlabelled(list(zip(range(len(listed)), listed, cells, strict=True)))
        given = {
            name: in_order(name, each, manifest.targets, len(listed))
            for name, each in (outside or {}).items()
        }
        for some in (rows[start : start + ROWS_PER_BATCH] for start in range(0, len(rows), ROWS_PER_BATCH)):
            own = {name: each[[place for place, _ in some]] for name, each in given.items()}
            pool.add(some, self.labeller.vote([text for _, text in some], outside=own))
        for note in pool.notes():
            print(note)
        return texts.iloc[pool.best()]


def _parsed(flags: list[str]) -> "Namespace":
    from orchestrator.evaluate import parser

    def refuse(message: str) -> Any:
        raise UserError(message)

    own = parser()
    own.error = refuse  # type: ignore[method-assign]
    return own.parse_args(flags)
