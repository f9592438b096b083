"""The reader for each value of a task's `reader`."""

from collections.abc import Callable
from pathlib import Path

from orchestrator.corpus.readers.olid import read_olid
from orchestrator.corpus.readers.pcl import read_pcl
from orchestrator.corpus.readers.solid import read_solid
from orchestrator.corpus.readers.splits import Splits
from orchestrator.corpus.readers.table import read_tables
from orchestrator.corpus.task import Task
from orchestrator.rows import Rows
from orchestrator.targets import Targets

READERS: dict[str, Callable[[Task, Path], Splits]] = {
    "table": read_tables,
    "pcl": read_pcl,
    "olid": read_olid,
}
# Given the name of a selection, these return the selected rows and notes on them.
WEAK_READERS: dict[str, Callable[[Task, Targets, Path, str], tuple[Rows, list[str]]]] = {
    "olid": read_solid,
}
