"""What a workspace's disk is spent on, and freeing what can be computed again."""

import os
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from orchestrator.storage.files import TEMPORARY, remove
from orchestrator.storage.leases import OWN_FOLDERS, Lease
from orchestrator.storage.sweeps import WEIGHTS, Sweep
from orchestrator.storage.workspace import Workspace

# A file with several names is counted under the first of its kinds.
KINDS = (
    "ensembles",
    "weights",
    "predictions",
    "tfidf",
    "trunks",
    "tokens",
    "encoders",
    "mlflow",
    "leftovers",
    "other",
)


@dataclass(frozen=True)
class Usage:
    kind: str
    # None for what all tasks share.
    task: str | None
    bytes: int
    freeable: int


class Survey:
    """With a `task`, other tasks' own files are left out."""

    def __init__(self, workspace: Workspace, task: str | None = None) -> None:
        self._workspace, self._task = workspace, task

    def usage(self) -> list[Usage]:
        with self._workspace.leases.looking():
            spare = self._spare()
        names = defaultdict(list)
        for path, status in self._files():
            marked = next((spare[each] for each in (path, *path.parents) if each in spare), None)
            kind, task = self._kind_and_task(path)
            names[status.st_dev, status.st_ino].append((marked or kind, task, marked is not None, status))
        sizes, freeable = Counter[tuple[str, str | None]](), Counter[tuple[str, str | None]]()
        for same in names.values():
            kind, task, _, status = min(same, key=lambda name: KINDS.index(name[0]))
            sizes[kind, task] += status.st_size
            if sum(can_go for _, _, can_go, _ in same) >= status.st_nlink:
                freeable[kind, task] += status.st_size
        found = (Usage(*key, size, freeable[key]) for key, size in sizes.items() if size)
        return sorted(found, key=lambda each: (each.task is None, each.task or "", KINDS.index(each.kind)))

    def free(self, kinds: Collection[str]) -> None:
        with self._workspace.leases.frozen:
            for path, kind in self._spare().items():
                if kind in kinds:
                    remove(path)

    def _spare(self) -> dict[Path, str]:
        """The files and folders that can go, with their kinds."""
        workspace, leases = self._workspace, self._workspace.leases.live()
        sweeps = [sweep for task in workspace.tasks() for sweep in workspace.sweeps_of(task)]
        spare = dict.fromkeys(workspace.abandoned_temporaries(), "leftovers")
        for task in workspace.tasks():
            if not workspace.is_sweeping(task):
                spare[workspace.ray_folder(task)] = "leftovers"
        used = set[str]()
        for sweep in sweeps:
            spare |= dict.fromkeys(self._leftovers(sweep), "leftovers")
            for trial in sweep.trials():
                used.update(keys := trial.encoder_keys.values())
                # Without its encoder a trial cannot be trained again.
                if all(workspace.encoder_folder(key).exists() for key in keys):
                    spare |= dict.fromkeys(sweep.kept_weights(trial.number), "weights")
        # The trials of a sweep that cannot be opened may have used any encoder.
        if len(sweeps) < sum(len(workspace.sweep_folders(task)) for task in workspace.tasks()):
            used |= {path.name for path in workspace.cached("encoders")}
        spare |= self._spare_caches(leases, used)
        return {path: kind for path, kind in spare.items() if self._is_wanted(path)}

    def _leftovers(self, sweep: Sweep) -> list[Path]:
        stale = [] if self._workspace.is_sweeping(sweep.task) else sweep.stale_checkpoints()
        busy = any(lease.task == sweep.task for lease in self._workspace.leases.live())
        return stale + [sweep.retraining_folder] * (not busy)

    def _spare_caches(self, leases: Sequence[Lease], used: Collection[str]) -> dict[Path, str]:
        cached = self._workspace.cached
        read = {key for lease in leases for key in lease.trunks}
        spare = {path: "trunks" for path in cached("trunks") if path.name not in read}
        if not leases:
            spare |= dict.fromkeys(cached("tokens"), "tokens")
            spare |= {path: "encoders" for path in cached("encoders") if path.name not in used}
        return spare

    def _files(self) -> Iterator[tuple[Path, os.stat_result]]:
        root = self._workspace.root
        below = (
            Path(parent, file)
            for folder in OWN_FOLDERS
            for parent, _, files in os.walk(root / folder)
            for file in files
        )
        for path in filter(self._is_wanted, (*root.glob("mlflow.db*"), *root.glob(".draft-*.json"), *below)):
            with suppress(FileNotFoundError):
                yield path, path.lstat()

    def _is_wanted(self, path: Path) -> bool:
        return self._task is None or self._kind_and_task(path)[1] in (None, self._task)

    def _kind_and_task(self, path: Path) -> tuple[str, str | None]:
        """A file's kind and task."""
        parts = path.relative_to(self._workspace.root).parts
        task = parts[1] if parts[0] == "tasks" and len(parts) > 2 else None
        if any(map(TEMPORARY.fullmatch, parts)):
            return "other", task
        match parts:
            case ("cache", "trunks" | "tokens" | "encoders" as kind, *_):
                return kind, None
            case ("tasks", _, "ensembles" | "reports", *_):
                return "ensembles", task
            case ("tasks", _, "sweeps", _, "tfidf", *_):
                return "tfidf", task
            case ("tasks", _, "sweeps", *_):
                return "weights" if path.suffix == Path(WEIGHTS).suffix else "predictions", task
        return "mlflow" if parts[0].startswith("mlflow") else "other", task
