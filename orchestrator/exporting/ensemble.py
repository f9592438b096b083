"""An export, ready to label texts with onnxruntime and without torch."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from orchestrator.corpus.cleaning import clean
from orchestrator.errors import UserError
from orchestrator.exporting.description import GRAPH, Description
from orchestrator.exporting.inputs import FeatureReader, TokenReader
from orchestrator.exporting.libraries import require
from orchestrator.serving.columns import as_frame
from orchestrator.training.batching import inference_batches
from orchestrator.voting.votes import Vote

TEXTS_PER_PASS = 512
ERRORS_ONLY = 3


class ExportedEnsemble:
    """It stands in for `serving.ensemble.Ensemble`. `predict` is the public part."""

    def __init__(self, folder: Path) -> None:
        folder = folder.expanduser().resolve()
        self.manifest = Description.read(folder)
        self._session = open_session(folder / GRAPH)
        self._readers: list[TokenReader | FeatureReader] = [
            TokenReader(folder, each) for each in self.manifest.token_inputs
        ]
        if self.manifest.reads_features:
            self._readers.append(FeatureReader(folder))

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
        decisions, shares = np.empty((2, len(texts), self.manifest.targets.width), dtype=np.float32)
        # By length, so that batches need little padding; then by text, so that the rows' order has no effect.
        order = np.array(sorted(range(len(texts)), key=lambda row: (len(texts[row]), texts[row])))
        for start in range(0, len(order), TEXTS_PER_PASS):
            rows = order[start : start + TEXTS_PER_PASS]
            cleaned = clean([texts[row] for row in rows], self.manifest.cleaning)
            inputs = [reader.read(cleaned) for reader in self._readers]
            lengths = np.max([each.lengths for each in inputs], axis=0)
            for batch in inference_batches(np.arange(len(rows)), lengths):
                feed = {name: array for each in inputs for name, array in each.batch(batch).items()}
                answer = self._session.run(["ungated_decisions", "shares"], feed)
                decisions[rows[batch]], shares[rows[batch]] = answer
                advance(len(batch))
        return Vote(decisions, shares)


def open_session(path: Path) -> Any:
    require("onnxruntime")
    import onnxruntime

    # For Windows, and for a program that imported onnxruntime before this package set its variable.
    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.log_severity_level = ERRORS_ONLY
    try:
        return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    except Exception as error:  # onnxruntime's errors share no base class.
        raise UserError(
            f"onnxruntime cannot open {path}: {str(error).splitlines()[0]}\n"
            "Copy the whole folder, or export the ensemble again."
        ) from error
