"""What MLflow calls to open a logged model. It runs from the copy of this package inside the model."""

import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd
from mlflow.exceptions import MlflowException

from orchestrator.corpus.io.values import cell_text
from orchestrator.errors import UserError
from orchestrator.serving.labeller import Labeller
from orchestrator.shipped import open_folder

ENSEMBLE = "ensemble"
SWITCHES = ("ungated", "probabilities")
SCORING_SERVER = "mlflow.pyfunc.scoring_server"
# In one request to a server.
MOST_ROWS, MOST_CHARACTERS = 100_000, 1_000_000


class Answerer:
    def __init__(self, model: Labeller, is_served: bool = False) -> None:
        self.model, self._is_served = model, is_served
        if is_served:
            model.batched.keep_to_one_thread()

    def predict(self, model_input: pd.DataFrame, params: Mapping[str, Any] | None = None) -> pd.DataFrame:
        if self._is_served and len(model_input) > MOST_ROWS:
            raise _refusal(f"The request has too many rows. Send at most {MOST_ROWS:,} at a time.")
        columns = (model_input[name].tolist() for name in self.model.manifest.text_columns)
        texts = [[_text(cell) for cell in row] for row in zip(*columns, strict=True)]
        if self._is_served and any(len(cell) > MOST_CHARACTERS for row in texts for cell in row):
            raise _refusal(f"A text has over {MOST_CHARACTERS:,} characters. Send its start and its end.")
        switches: dict[str, Any] = {name: bool(params and params.get(name)) for name in SWITCHES}
        try:
            frame = self.model.predict(texts, **switches)
        except UserError as error:
            raise _refusal(str(error)) from error
        # The server would write a NaN as it is, which is not JSON.
        cells = frame.to_numpy(dtype=object, copy=True)
        cells[pd.isna(cells)] = None
        return pd.DataFrame(cells, model_input.index, frame.columns, dtype=object)


def _text(cell: Any) -> str:
    if isinstance(cell, (list, dict)):
        raise _refusal(
            f"A text must be a string or null, not a {type(cell).__name__}. Send a row for each text."
        )
    return "" if pd.isna(cell) else cell_text(str(cell))


def _refusal(message: str) -> Exception:
    refusal: Exception = MlflowException.invalid_parameter_value(message)
    return refusal


def _load_pyfunc(path: str) -> Answerer:
    if is_served := f"{SCORING_SERVER}.app" in sys.modules:
        # Imported here because only a server needs its web framework.
        from orchestrator.tracking.scoring_server import adapt

        adapt(sys.modules[SCORING_SERVER])
    model = open_folder(Path(path) / ENSEMBLE, os.environ.get("ORCHESTRATOR_TRUST_CODE") == "1")
    return Answerer(model, is_served)
