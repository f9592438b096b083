import csv

import numpy as np
import pandas as pd

from orchestrator.cli.predictions import write_csv
from orchestrator.serving.columns import Columns, as_frame
from orchestrator.serving.manifest import Manifest
from orchestrator.targets import Target, Targets
from orchestrator.voting.votes import Vote

TARGETS = Targets(
    (
        Target("rude", "binary", ("-1", "1")),
        Target("whom", "multiclass", ("007", "NA", "=x"), parent="rude", when=("1",)),
        Target("how", "multilabel", ("a/b (c)%", "rude"), parent="rude", when=("1",)),
    )
)
MODEL = Manifest("task", TARGETS, (), ("text",), ())
DECISIONS = np.array([[1, 0, 1, 0, 1, 0], [0, 1, 0, 0, 1, 1], [1, 0, 0, 1, 0, 1]], dtype=np.float32)
VOTE = Vote(DECISIONS, DECISIONS * 0.6 + 0.2)


def written(frame, folder):
    changed = write_csv([frame], folder / "out.csv")
    with (folder / "out.csv").open(newline="", encoding="utf-8") as file:
        return list(csv.reader(file)), changed


def test_labels_come_back_as_written_and_children_follow_their_parent(tmp_path):
    rows, changed = written(as_frame(MODEL, VOTE, Columns()), tmp_path)
    assert rows[0][:6] == ["rude", "whom", "a/b (c)%", "how.rude", "rude_share_-1", "rude_share_1"]
    assert rows[1] == ["1", "NA", "1", "0", "0.2", "0.8", "0.2", "0.8", "0.2", "0.8", "0.2"]
    assert rows[2] == ["-1", "", "0", "0", "0.8", "0.2", "", "", "", "", ""]
    assert (rows[3][1], changed) == ("'=x", 1)


def test_ungated_answers_every_child():
    assert as_frame(MODEL, VOTE, Columns(ungated=True)).iloc[1, :4].tolist() == ["-1", "007", 1, 1]


def test_only_formulas_get_an_apostrophe(tmp_path):
    cells = ["=1+1", "@SUM(A1)", "-2+3", "+x", "\t=1", "-1", "+1.5", "007", "a=b", "x\r=1"]
    rows, changed = written(pd.DataFrame({"id": 1, "=text": cells}), tmp_path)
    assert [cell for _, cell in rows] == ["'=text", *(f"'{cell}" for cell in cells[:5]), *cells[5:]]
    assert changed == 6
