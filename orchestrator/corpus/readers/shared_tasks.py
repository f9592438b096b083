"""The submission files of the shared tasks, as text."""

from collections.abc import Callable, Sequence
from pathlib import Path

from orchestrator.corpus.files import missing_files, require_files
from orchestrator.corpus.readers import olid, pcl
from orchestrator.corpus.readers.headerless import PCL_COLUMNS, pcl_disclaimer_length
from orchestrator.corpus.tables import fixed_table
from orchestrator.corpus.task import Task
from orchestrator.corpus.text_lines import read_lines
from orchestrator.errors import UserError

# (task, target, texts) to a row of cells for each text: its label, or a 0 or 1 for each label.
Labeller = Callable[[str, str, Sequence[str]], list[list[str]]]
# The name of a zip, to the names of its files, to their lines.
Archives = dict[str, dict[str, list[str]]]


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
