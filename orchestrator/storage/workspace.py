"""The workspace's folders and limits, and which sweep and ensemble of a task are the current ones."""

import os
import socket
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any
from urllib.parse import quote

import yaml
from filelock import FileLock, Timeout

from orchestrator.errors import UserError
from orchestrator.rows import Corpus, LabelCells, TrainingTable
from orchestrator.storage.files import (
    DamagedError,
    atomic,
    check_format,
    damage_of,
    digest,
    is_whole,
    make_private,
    read_json,
    reading,
    remove,
    write_json,
)
from orchestrator.storage.leases import Leases, find_temporaries, is_abandoned, is_held
from orchestrator.storage.provenance import space_name
from orchestrator.storage.records import Design, Sample
from orchestrator.storage.sweeps import SAME_SWEEP_AGAIN, SWEEP_AGAIN, Sweep
from orchestrator.targets import Indices

FORMAT = 4
LAST_SWEEP, LAST_ENSEMBLE = "last-sweep.json", "last-ensemble.json"
# These hold texts, or what they could be read back from. Format 1 let every user read them.
TEXT_FILES = (
    "tasks/*/sweeps/*/*.npz",
    "tasks/*/sweeps/*/retraining/*.npz",
    "tasks/*/reports/*",
    "tasks/*/sweep.log",
    "cache/tokens/*.npz",
    "cache/trunks/*/*/*.npy",
    "mlflow-artifacts/*/*/artifacts/report.html",
)


@dataclass(frozen=True)
class Limits:
    """In bytes."""

    # The trained weights of one sweep.
    weights: int = 20 * 10**9
    # The workspace's whole trunk cache.
    trunks: int = 20 * 10**9


@dataclass(frozen=True)
class LastCall:
    """What the latest `sweep` of a task was given."""

    sweep: str
    # The task file's path.
    source: str
    data: str
    weak: str | None
    text_column: str
    started: float
    more_text_columns: Sequence[str] = ()
    id_column: str | None = None
    # Each is a `LabelCells`, as JSON.
    label_cells: Sequence[dict[str, Any]] = ()

    @property
    def table(self) -> TrainingTable:
        return TrainingTable(self.id_column, label_cells=tuple(map(LabelCells.from_json, self.label_cells)))


class Workspace:
    def __init__(self, root: Path, sweep: str | None = None) -> None:
        """The `sweep` that is named stands in for its task's current one."""
        self.root, self._named = root.expanduser().resolve(), sweep
        if self.root.is_file():
            raise UserError(f"The workspace {self.root} is a file. Give --workspace a folder.")
        self._marker = self.root / "workspace.json"
        # One that is damaged is written again by the next command that writes.
        self._format = read_json(self._marker).get("format") if is_whole(self._marker) else 1
        check_format(self._marker, self._format, FORMAT)
        self.leases = Leases(self.root)

    @classmethod
    def holding(cls, sweep: Sweep) -> "Workspace":
        return cls(sweep.folder.parents[3])

    @property
    def mlflow_database(self) -> Path:
        return self.root / "mlflow.db"

    @property
    def mlflow_lock(self) -> Path:
        return self.root / "mlflow.lock"

    @property
    def mlflow_artifacts(self) -> Path:
        return self.root / "mlflow-artifacts"

    def log_file(self, task: str) -> Path:
        return self._task_folder(task) / "sweep.log"

    def ray_folder(self, task: str) -> Path:
        """Scratch of a running sweep. What a killed one leaves there may be deleted."""
        return self._task_folder(task) / "ray"

    def encoder_folder(self, key: str) -> Path:
        return self.root / "cache" / "encoders" / key

    def tokens_file(self, key: str) -> Path:
        return self.root / "cache" / "tokens" / f"{key}.npz"

    def trunk_folder(self, key: str) -> Path:
        return self.root / "cache" / "trunks" / key

    def cached(self, kind: str) -> list[Path]:
        """All the encoders, tokens or trunks."""
        return list(self.root.glob(f"cache/{kind}/[!.]*"))

    def ensemble_folder(self, task: str, key: str) -> Path:
        return self._task_folder(task) / "ensembles" / key

    def ensemble_folder_of(self, sweep: Sweep, content: str) -> Path:
        """Its name says which sweep it is of, whatever becomes of its files."""
        return self.ensemble_folder(sweep.task, f"{content}-{sweep.folder.name}")

    def report_file(self, task: str, ensemble: Path) -> Path:
        """Outside the ensemble's folder, since it quotes training texts."""
        return self._task_folder(task) / "reports" / f"{ensemble.name}.html"

    def label_errors_file(self, task: str, ensemble: Path) -> Path:
        return self.report_file(task, ensemble).with_name(f"{ensemble.name}-label-errors.csv")

    def keep_task(self, task: str, text_for: Callable[[Path], str]) -> Path:
        """Stores the task file that a sweep's arguments amount to. `text_for` is given its folder."""
        path = self._task_folder(task) / "task.yaml"
        with atomic(path) as temporary:
            temporary.write_text(text_for(path.parent), encoding="utf-8")
        return path

    def begin_sweep(self, corpus: Corpus, design: Design, folds: Indices, sample: Sample | None) -> Sweep:
        """Other data, folds or a listed system get a folder of their own, and leave this one as it is."""
        key = sweep_key(design, folds)
        return Sweep.create(self._task_folder(corpus.name) / "sweeps" / key, corpus, design, folds, sample)

    def sweep_folders(self, task: str) -> list[Path]:
        return sorted(self._task_folder(task).glob("sweeps/[!.]*/"))

    def sweeps_of(self, task: str) -> list[Sweep]:
        """Those that can be opened."""
        sweeps = []
        for folder in self.sweep_folders(task):
            with suppress(DamagedError):
                sweeps.append(Sweep(folder))
        return sweeps

    def remember(self, task: str, call: LastCall) -> None:
        """The sweep keeps its own copy of the call and the task file, which outlast the next sweep's."""
        home = self._task_folder(task)
        folder = home / "sweeps" / call.sweep
        if (home / "task.yaml").exists():
            with atomic(folder / "task.yaml") as temporary:
                temporary.write_bytes((home / "task.yaml").read_bytes())
        write_json(folder / "call.json", asdict(call))
        write_json(home / LAST_SWEEP, asdict(call))

    def last_call(self, task: str) -> LastCall | None:
        """None also where damage hides it or its sweep, so that a new call can mend them."""
        call = self._stored_call(task)
        whole = call and is_whole(self._task_folder(task) / "sweeps" / call.sweep / "sweep.json")
        return call if whole else None

    def task_files(self, task: str, sweep: Path | None = None) -> list[Path]:
        """The copies of the task file that a sweep was last run with. The default is the current sweep."""
        current = self._current_folder(task)
        homes = [sweep or current, self._task_folder(task) if sweep in (None, current) else None]
        return [home / "task.yaml" for home in homes if home and (home / "task.yaml").exists()]

    def limits(self, task: str) -> Limits:
        path = self._task_folder(task) / "limits.json"
        return Limits(**read_json(path)) if is_whole(path) else Limits()

    def set_limits(self, task: str, weights: int | None = None, trunks: int | None = None) -> None:
        """One that is not given stays as it was."""
        path = self._task_folder(task) / "limits.json"
        given = {name: size for name, size in (("weights", weights), ("trunks", trunks)) if size is not None}
        if not given and path.exists() and not is_whole(path):
            # A default in its place could drop weights that the user meant to keep, or fill their disk.
            raise DamagedError(path, "Delete it, and give --disk-limit or --trunk-limit again.")
        if given:
            write_json(path, asdict(replace(self.limits(task), **given)))

    def tasks(self) -> list[str]:
        """Also those whose first sweep ended before it was remembered."""
        return sorted(path.name for path in self.root.glob("tasks/*/"))

    def swept_tasks(self) -> list[str]:
        return [task for task in self.tasks() if self._current_folder(task)]

    def current_sweep(self, task: str | None) -> Sweep:
        """The task's latest sweep or, with no task, the workspace's."""
        swept = self.swept_tasks()
        if task is None and swept:
            task = max(swept, key=self._last_swept)
        if task not in swept or not (folder := self._current_folder(task)):
            others = f" It has sweeps of: {', '.join(swept)}." if swept else ""
            raise UserError(
                f"Nothing has been swept{f' for {task!r}' if task else ''} yet in {self.root}.{others} "
                f"Run `orchestrator sweep {task or 'TASK'}` first, or give --workspace."
            )
        return self.named_sweep(task, self._named) if self._named else Sweep(folder)

    def named_sweep(self, task: str, name: str) -> Sweep:
        """By the start of its key, or by its space."""
        sweeps = self.sweeps_of(task)
        found = [each for each in sweeps if name and name == space_name(each.folder)]
        found = found or [each for each in sweeps if name and each.folder.name.startswith(name.lower())]
        if len(found) == 1:
            return found[0]
        listed = ", ".join(
            f"{each.name} ({space_name(each.folder) or 'space unknown'})" for each in found or sweeps
        )
        problem = "several sweeps" if found else "no sweep"
        raise UserError(f"{task!r} has {problem} called {name!r}. Give --sweep one of: {listed}.")

    def latest_sweep(self, task: str | None) -> tuple[Sweep, LastCall]:
        """`current_sweep`, with what it was given."""
        sweep = self.current_sweep(task)
        if (call := self._stored_call(sweep.task)) is None:
            raise DamagedError(self._task_folder(sweep.task) / LAST_SWEEP, SWEEP_AGAIN)
        if call.sweep == sweep.folder.name:
            return sweep, call
        # Format 1 kept the task's last call alone.
        own = _read_call(sweep.folder / "call.json") or replace(call, sweep=sweep.folder.name)
        return sweep, replace(
            own, source=str(next(iter(self.task_files(sweep.task, sweep.folder)), own.source))
        )

    def damage_notes(self, tasks: Iterable[str]) -> list[str]:
        """On the records that say which sweeps these tasks have."""
        files = []
        for task in tasks:
            files += [self._task_folder(task) / LAST_SWEEP] * bool(self._current_folder(task))
            files += [folder / "sweep.json" for folder in self.sweep_folders(task)]
        damaged = [file for file in files if not is_whole(file)]
        remedy = SWEEP_AGAIN if all(file.name == LAST_SWEEP for file in damaged) else SAME_SWEEP_AGAIN
        return [f"{damage_of(damaged)} {remedy}"] if damaged else []

    def remember_ensemble(self, task: str, folder: Path) -> None:
        earlier = [each.name for each in self.ensembles_of(task) if each != folder]
        write_json(self._task_folder(task) / LAST_ENSEMBLE, {"ensemble": folder.name, "earlier": earlier})

    def ensembles_of(self, task: str) -> list[Path]:
        """The latest first. Those that no record names are ordered by when they were scored."""
        home, named = self._task_folder(task), []
        with suppress(DamagedError):
            stored = read_json(home / LAST_ENSEMBLE)
            earlier = (
                name for name in stored.get("earlier", ()) if self.ensemble_folder(task, name).exists()
            )
            named = [stored["ensemble"], *earlier]
        scored = sorted(home.glob("ensembles/[!.]*/scores.json"), key=lambda path: -path.stat().st_mtime_ns)
        names = dict.fromkeys([*named, *(path.parent.name for path in scored)])
        return [self.ensemble_folder(task, name) for name in names]

    def sweep_behind(self, ensemble: Path) -> Path | None:
        """The folder of the sweep that one of this workspace's ensembles was chosen from."""
        sweeps = self.sweep_folders(ensemble.parent.parent.name)
        if "-" in ensemble.name:
            return next((each for each in sweeps if ensemble.name.endswith(f"-{each.name}")), None)
        # In a workspace of format 1 the name is a hash of the two.
        with suppress(DamagedError):
            manifest = read_json(ensemble / "ensemble.json")
            return next((each for each in sweeps if digest(each.name, manifest) == ensemble.name), None)
        return None

    def latest_ensemble(self, task: str, tell: Callable[[str], None] = lambda note: None) -> Path:
        """The current sweep's if it has one, or else the task's latest. `tell` is given a note on which."""
        if self._named:
            return self._ensemble_of(self.current_sweep(task), tell)
        if not (ensembles := self.ensembles_of(task)):
            self.current_sweep(task)
            raise UserError(f"{task!r} has no ensemble yet. Run `orchestrator ensemble {task}`.")
        current = self._current_folder(task)
        for folder in ensembles:
            if (sweep := self.sweep_behind(folder)) and sweep == current:
                tell(f"Using the ensemble of the current sweep of {task!r}: {folder}")
                return folder
            # Its damage hides its sweep, and is reported when it is opened.
            if folder == ensembles[0] and not (current and sweep):
                tell(f"Using the latest ensemble of {task!r}: {folder}")
                return folder
        tell(f"Using the ensemble of an earlier sweep of {task!r}: {ensembles[0]}")
        tell(f"The newer sweep has no ensemble yet: `orchestrator ensemble {task}` builds one.")
        return ensembles[0]

    @contextmanager
    def sweeping(self, task: str) -> Iterator[None]:
        """Creates the workspace, and keeps a second sweep of the task out."""
        holder = self._task_folder(task) / "sweep.holder"
        with ExitStack() as held:
            # So a second sweep cannot look between the first one's taking the lock and signing it.
            with self.leases.frozen:
                try:
                    # Long enough for `status` to have its look.
                    held.enter_context(FileLock(self._sweep_lock(task)).acquire(timeout=1))
                except Timeout:
                    first = read_json(holder) if is_whole(holder) else "in another process"
                    raise UserError(
                        f"A sweep of {task!r} is already running in {self.root} ({first}). "
                        "Wait for it, stop it, or give another --workspace."
                    ) from None
                held.enter_context(self.working(task))
                write_json(holder, f"process {os.getpid()} on {socket.gethostname()}, since {time.ctime()}")
            yield

    @contextmanager
    def working(self, task: str) -> Iterator[None]:
        """Deletes killed commands' temporary files, then holds a lease on what this one reads and writes."""
        # Before anything is written, since they may be what fills the disk.
        with self.leases.frozen:
            for temporary in self.abandoned_temporaries():
                remove(temporary)
            if self._format != FORMAT:
                self._migrate()
        with self.leases.held(task):
            yield

    def abandoned_temporaries(self) -> list[Path]:
        with self.leases.looking():
            leases = self.leases.live()
            return [
                temporary
                for temporary in find_temporaries(self.root)
                if is_abandoned(self.root, temporary, leases)
            ]

    def publishing(self, task: str) -> FileLock:
        """Held while an ensemble's scores, report and record are written, which two must do in turn."""
        return FileLock(self._task_folder(task) / "ensemble.lock")

    def is_sweeping(self, task: str) -> bool:
        return is_held(self._sweep_lock(task))

    def _ensemble_of(self, sweep: Sweep, tell: Callable[[str], None]) -> Path:
        for folder in self.ensembles_of(sweep.task):
            if self.sweep_behind(folder) == sweep.folder:
                tell(f"Using the ensemble of the sweep {sweep.name} of {sweep.task!r}: {folder}")
                return folder
        raise UserError(
            f"That sweep has no ensemble yet. Run `orchestrator ensemble {sweep.task} --sweep {sweep.name}`."
        )

    def _migrate(self) -> None:
        """From format 1: its texts become private, and each current sweep gets its call and task file."""
        for path in (path for pattern in TEXT_FILES for path in self.root.glob(pattern)):
            make_private(path)
        for task in self.tasks():
            if call := self.last_call(task):
                with suppress(OSError, ValueError, yaml.YAMLError, AttributeError):
                    keys = yaml.load((self._task_folder(task) / "task.yaml").read_bytes(), yaml.BaseLoader)
                    call = replace(call, id_column=call.id_column or keys.get("id"))
                self.remember(task, call)
        write_json(self._marker, {"format": FORMAT})
        self._format = FORMAT

    def _stored_call(self, task: str) -> LastCall | None:
        home = self._task_folder(task)
        if call := _read_call(home / LAST_SWEEP):
            return call
        calls = filter(None, map(_read_call, home.glob("sweeps/[!.]*/call.json")))
        return max(calls, key=lambda call: call.started, default=None)

    def _current_folder(self, task: str) -> Path | None:
        home = self._task_folder(task)
        if call := self._stored_call(task):
            return home / "sweeps" / call.sweep
        # Format 1 has no copies of the calls, but each call wrote its held-out splits.
        begun = [path for path in home.glob("sweeps/[!.]*/heldout.json") if (path.parent / "trials").exists()]
        return max(begun, key=lambda path: path.stat().st_mtime_ns).parent if begun else None

    def _last_swept(self, task: str) -> float:
        if call := self._stored_call(task):
            return call.started
        return max(path.stat().st_mtime for path in self._task_folder(task).glob("sweeps/*/heldout.json"))

    def _sweep_lock(self, task: str) -> Path:
        return self._task_folder(task) / "sweep.lock"

    def _task_folder(self, task: str) -> Path:
        return self.root / "tasks" / task


def _read_call(path: Path) -> LastCall | None:
    with suppress(DamagedError), reading(path, SWEEP_AGAIN):
        stored = read_json(path)
        return LastCall(**{key: stored[key] for key in LastCall.__dataclass_fields__ if key in stored})
    return None


def sweep_key(design: Design, folds: Indices) -> str:
    # Without an empty `grid`, so that a sweep of release 1 keeps its name.
    return digest(
        {key: each for key, each in asdict(design).items() if key != "grid" or each}, folds.tobytes()
    )


def sqlite_url(path: Path) -> str:
    """SQLAlchemy reads `?` and `%` in a URL's path as syntax."""
    return "sqlite:///" + "".join(quote(each) if each in "?%#" else each for each in path.as_posix())
