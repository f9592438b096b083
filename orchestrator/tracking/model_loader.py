"""What MLflow calls to open a logged ensemble. It runs from the copy of this package inside the model."""

import csv
import io
import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import pandas as pd

from orchestrator.corpus.io.lines import LONGEST_FIELD

if TYPE_CHECKING:
    from orchestrator.serving.ensemble import Ensemble

ENSEMBLE = "ensemble"
SWITCHES = ("ungated", "probabilities")
SCORING_SERVER = "mlflow.pyfunc.scoring_server"


class Answerer:
    def __init__(self, ensemble: "Ensemble") -> None:
        self.ensemble = ensemble

    def predict(self, model_input: pd.DataFrame, params: Mapping[str, Any] | None = None) -> pd.DataFrame:
        columns = (model_input[name].tolist() for name in self.ensemble.manifest.text_columns)
        texts = [[_text(cell) for cell in row] for row in zip(*columns, strict=True)]
        switches: dict[str, Any] = {name: bool(params and params.get(name)) for name in SWITCHES}
        frame = self.ensemble.predict(texts, **switches)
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
        sys.modules[SCORING_SERVER].parse_csv_input = read_csv_body  # type: ignore[attr-defined]
    return Answerer(Ensemble(Path(path) / ENSEMBLE, os.environ.get("ORCHESTRATOR_TRUST_CODE") == "1"))


def read_csv_body(csv_input: IO[str], schema: Any = None) -> pd.DataFrame:
    """The server's own reader turns `NULL` into nothing, and takes a spare first field for an index."""
    from mlflow.exceptions import MlflowException

    csv.field_size_limit(LONGEST_FIELD)
    lines = csv.reader(io.StringIO(csv_input.read().removeprefix("\ufeff"), newline=""), strict=True)
    rows: list[list[str]] = []
    try:
        for row in filter(None, lines):
            if rows and len(row) != len(rows[0]):
                raise csv.Error(f"the header's fields number {len(rows[0])}, and this row's {len(row)}")
            rows.append(row)
        if not rows:
            raise csv.Error("there is no header")
    except csv.Error as error:
        raise MlflowException.invalid_parameter_value(
            f"Line {lines.line_num} of the CSV body: {error}. Put quotes around a text that has a comma, "
            "a quote or a line break, and double the quotes inside it."
        ) from None
    frame = pd.DataFrame(rows[1:], columns=rows[0], dtype="str")
    return frame.loc[:, ~frame.columns.duplicated()]
