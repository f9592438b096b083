"""A user's own tables, named in the task file."""

from pathlib import Path

from orchestrator.corpus.readers.splits import Splits
from orchestrator.corpus.tables import ID_NAMES, Layout, Table, read_table
from orchestrator.corpus.task import Task
from orchestrator.errors import UserError


def read_tables(task: Task, data: Path) -> Splits:
    spec = task.spec
    expected = [spec.text, *([spec.id] if spec.id else ID_NAMES)]
    expected += [column for name, target in spec.targets.items() for column in target.label_columns(name)]

    def read(name: str) -> Table:
        return read_table(_locate(name, task, data), expected, Layout(multiline=spec.multiline))

    return Splits(read(spec.train or ""), {split: read(name) for split, name in spec.heldout.items()})


def _locate(name: str, task: Task, data: Path) -> Path:
    written = Path(name).expanduser()
    candidates = dict.fromkeys(folder / written for folder in (task.path.parent, data, data / task.name))
    for path in candidates:
        if path.is_file():
            return path
    raise UserError(
        f"{task.path} names the file {name}, which is not at {' or '.join(map(str, candidates))}. "
        "Put it beside the task file, or give its folder with --data."
    )
