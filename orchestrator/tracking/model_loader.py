"""What MLflow calls to open a logged ensemble. It runs from the copy of this package inside the model."""

import sys
from collections.abc import Mapping
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import pandas as pd

from orchestrator.rows import join_texts

if TYPE_CHECKING:
    from orchestrator.serving.ensemble import Ensemble

ENSEMBLE = "ensemble"
SCORING_SERVER = "mlflow.pyfunc.scoring_server"


class Answerer:
    def __init__(self, ensemble: "Ensemble") -> None:
        self.ensemble = ensemble

    def predict(self, model_input: pd.DataFrame, params: Mapping[str, Any] | None = None) -> pd.DataFrame:
        columns = (model_input[name].tolist() for name in self.ensemble.manifest.text_columns)
        texts = [join_texts([_text(cell) for cell in row]) for row in zip(*columns, strict=True)]
        frame = self.ensemble.predict(texts, ungated=bool(params and params.get("ungated")))
        # The server would write a NaN as it is, which is not JSON.
        return frame.astype(object).where(frame.notna(), None).set_axis(model_input.index)


def _text(cell: Any) -> str:
    if isinstance(cell, (list, dict)):
        raise ValueError(f"A text must be a string or null, not {cell!r}. Send one row for each text.")
    return "" if pd.isna(cell) else str(cell)


def _load_pyfunc(path: str) -> Answerer:
    # Imported here so that logging a model need not wait for torch.
    from orchestrator.serving.ensemble import Ensemble

    # Only in the process of `mlflow models serve`, which serves this model and no other.
    if f"{SCORING_SERVER}.app" in sys.modules:
        _keep_csv_texts(sys.modules[SCORING_SERVER])
    return Answerer(Ensemble(Path(path) / ENSEMBLE))


def _keep_csv_texts(server: Any) -> None:
    """The server's own reader turns the texts `NULL`, `None` and `NA` into nothing, and has no option."""
    own_reader = server.parse_csv_input

    def read(csv_input: IO[str], schema: Any = None) -> pd.DataFrame:
        # For its answer to a body that is not CSV.
        own_reader(csv_input, schema)
        csv_input.seek(0)
        return pd.read_csv(csv_input, dtype=str, keep_default_na=False)

    server.parse_csv_input = read
