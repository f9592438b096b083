"""The table of likely label errors that `ensemble` writes."""

from pathlib import Path

import numpy as np
import pandas as pd

from orchestrator.cli.predictions import write_csv
from orchestrator.corpus.cleaning import is_paired
from orchestrator.ensembling.result import Result
from orchestrator.rows import COLUMN_BREAK
from orchestrator.storage.files import atomic
from orchestrator.storage.sweeps import Sweep
from orchestrator.storage.workspace import LastCall
from orchestrator.targets import unused

GUARDED = "There, a cell that a spreadsheet would run as a formula has an apostrophe in front."
OWN = ("target", "label", "given", "suggested", "given_probability", "suggested_probability")


def write_label_errors(path: Path, sweep: Sweep, call: LastCall, result: Result) -> list[str]:
    """Returns what to tell the user."""
    train, places, paired = sweep.train, np.flatnonzero(result.choice.validated), is_paired(sweep.cleaning)
    header = [unused(call.id_column or "id", OWN), *OWN]
    for name in (call.text_column, *call.more_text_columns) if paired else (call.text_column,):
        header.append(unused(name, header))
    rows = []
    for each in result.label_errors:
        text = train.texts[places[each.row]]
        answers = each.answer(each.given), each.answer(each.suggested)
        probabilities = round(each.given_probability, 4), round(each.suggested_probability, 4)
        cells = text.split(COLUMN_BREAK) if paired else [text]
        rows.append(
            [
                train.ids[places[each.row]],
                each.target.name,
                each.label or "",
                *answers,
                *probabilities,
                *cells,
            ]
        )
    frame = pd.DataFrame(rows, columns=header)
    if all(target.kind != "multilabel" for target in sweep.targets.scored):
        frame = frame.drop(columns="label")
    with atomic(path, private=True) as temporary:
        guarded = write_csv([frame], temporary)
    return [f"Likely label errors ({len(rows):,}): {path}", *[GUARDED] * bool(guarded)]
