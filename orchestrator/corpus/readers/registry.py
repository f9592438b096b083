"""What each value of a task's `reader` stands for: how it is read, and its submission files."""

from collections.abc import Callable, Sequence
from pathlib import Path

from orchestrator.corpus.io.lines import read_lines
from orchestrator.corpus.io.sniffing import PCL_COLUMNS, pcl_disclaimer_length
from orchestrator.corpus.io.tables import fixed_table
from orchestrator.corpus.readers import olid, pcl
from orchestrator.corpus.readers.olid import read_olid
from orchestrator.corpus.readers.pcl import read_pcl
from orchestrator.corpus.readers.solid import read_solid
from orchestrator.corpus.readers.splits import Splits, missing_files, require_files
from orchestrator.corpus.readers.table import read_tables
from orchestrator.corpus.task import Task
from orchestrator.errors import UserError
from orchestrator.rows import Rows
from orchestrator.targets import Targets

# (task, target, texts) to a row of cells for each text: its label, or a 0 or 1 for each label.
Labeller = Callable[[str, str, Sequence[str]], list[list[str]]]
# The name of a zip, to the names of its files, to their lines.
Archives = dict[str, dict[str, list[str]]]

READERS: dict[str, Callable[[Task, Path], Splits]] = {
    "table": read_tables,
    "pcl": read_pcl,
    "olid": read_olid,
}
# Given the name of a selection, these return the selected rows and notes on them.
WEAK_READERS: dict[str, Callable[[Task, Targets, Path, str], tuple[Rows, list[str]]]] = {
    "olid": read_solid,
}


def pcl_archives(task: Task, data: Path, label: Labeller) -> Archives:
    """A sub-task that `task` does not score is answered by the built-in task that does."""
    (path,) = require_files(data, ["task4_test.tsv"], pcl.CORPUS, pcl.SOURCE)
    lines = read_lines(path)
    texts = fixed_table(path, lines, PCL_COLUMNS[:-1], pcl_disclaimer_length(lines)).column("text")
    files = {}
    for name, target, built_in in (("task1.txt", "pcl", "pcl_sub1"), ("task2.txt", "categories", "pcl_sub2")):
        rows = label(str(task.path) if _scores(task, target) else built_in, target, texts)
        files[name] = [",".join(cells) for cells in rows]
    return {"pcl_submission.zip": files}


def offenseval_archives(task: Task, data: Path, label: Labeller) -> Archives:
    archives = {}
    for year in olid.TEST_FILES:
        for level, target in olid.LEVELS.items():
            if _scores(task, target) and (table := olid.read_test_file(data, year, level)):
                rows = label(str(task.path), target, table.column("tweet"))
                lines = [f"{row_id},{cell}" for row_id, (cell,) in zip(table.column("id"), rows, strict=True)]
                stem = f"offenseval{year}_{level}"
                archives[f"{stem}.zip"] = {f"{stem}.csv": lines}
    if not archives:
        names = [olid.TEST_FILES["2019"].format(level=level) for level in olid.LEVELS]
        raise UserError(missing_files(data, names, olid.CORPUS, olid.SOURCE))
    return archives


def _scores(task: Task, target: str) -> bool:
    return target in task.spec.targets and not task.spec.targets[target].auxiliary


SUBMISSIONS: dict[str, Callable[[Task, Path, Labeller], Archives]] = {
    "pcl": pcl_archives,
    "olid": offenseval_archives,
}
