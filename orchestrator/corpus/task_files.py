"""Writing a task as a task file."""

from pathlib import Path
from typing import Any

import yaml

from orchestrator.corpus.task import Task
from orchestrator.corpus.task_names import named_like_a_task_file
from orchestrator.errors import UserError
from orchestrator.files import atomic
from orchestrator.yaml_files import VERSION


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


_Dumper.add_representer(
    tuple, lambda dumper, items: dumper.represent_sequence("tag:yaml.org,2002:seq", items, flow_style=True)
)


def task_file_text(task: Task, folder: Path) -> str:
    """YAML that, stored in `folder` under any name, loads to the same corpus."""

    def moved(name: str) -> str:
        path = task.path.parent / Path(name).expanduser()
        # Any other file is found through --data, wherever the task file is.
        if not path.is_file():
            return name
        inside = path.is_relative_to(folder.absolute()) and ".." not in path.parts
        return str(path.relative_to(folder.absolute()) if inside else path)

    keys: dict[str, Any] = task.spec.model_dump(exclude_defaults=True, exclude={"name"})
    if "train" in keys:
        keys["train"] = moved(keys["train"])
    for key in {"heldout", "heldout_labels"} & set(keys):
        keys[key] = {split: moved(name) for split, name in keys[key].items()}
    for target in keys["targets"].values():
        if "label_names" in target:
            target["label_names"] = moved(target["label_names"])
    if len(task.spec.text) == 1:
        keys["text"] = task.spec.text[0]
    content = {"version": VERSION, "name": task.name, **keys}
    return yaml.dump(content, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=110)


def write_task_file(task: Task, path: Path) -> None:
    if not named_like_a_task_file(path):
        raise UserError(f"A task file's name ends in .yaml, and {path} does not. Give another name.")
    text = task_file_text(task, path.parent)
    if path.exists() and not (path.is_file() and path.read_bytes() == text.encode()):
        raise UserError(f"{path} exists, and holds something else. Remove it, or give another name.")
    with atomic(path) as draft:
        draft.write_bytes(text.encode())
