"""PCL's paragraphs for the peers, read with nothing but the standard library."""

import csv
from dataclasses import dataclass
from pathlib import Path

# Of the grades 0 to 4, the task counts these and higher as patronizing.
LEAST_POSITIVE_GRADE = 2


@dataclass(frozen=True)
class Split:
    texts: list[str]
    labels: list[int]


def read_split(data: Path, name: str) -> Split:
    """`name` is train or dev. `data` is the folder of the files, or a parent of it."""
    [paragraphs] = data.rglob("dontpatronizeme_pcl.tsv")
    lines = (line.split("\t") for line in paragraphs.read_text(encoding="utf-8").split("\n"))
    by_id = {cells[0]: cells for cells in lines if cells[0].isdigit()}
    with paragraphs.with_name(f"{name}_semeval_parids-labels.csv").open(encoding="utf-8") as file:
        rows = [by_id[row["par_id"]] for row in csv.DictReader(file)]
    return Split([row[4] for row in rows], [int(int(row[5]) >= LEAST_POSITIVE_GRADE) for row in rows])
