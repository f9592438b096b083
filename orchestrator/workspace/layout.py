"""The workspace's folders, and which sweep and ensemble of a task are the current ones."""

import os
import socket
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from urllib.parse import quote

from filelock import FileLock, Timeout

from orchestrator.errors import UserError
from orchestrator.files import atomic, check_format, digest, read_json, remove, write_json
from orchestrator.rows import Corpus, TrainingTable
from orchestrator.targets import Indices
from orchestrator.workspace.claims import Claims, is_held
from orchestrator.workspace.drafts import find_drafts, is_abandoned
from orchestrator.workspace.limits import Limits
from orchestrator.workspace.records import Design, Sample
from orchestrator.workspace.sweeps import Sweep

FORMAT = 1
LAST_ENSEMBLE = "last-ensemble.json"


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
    given_columns: Sequence[str] = ()

    @property
    def table(self) -> TrainingTable:
        return TrainingTable(self.id_column, tuple(self.given_columns))


class Workspace:
    def __init__(self, root: Path) -> None:
        self.root = root.expanduser().resolve()
        if self.root.is_file():
            raise UserError(f"The workspace {self.root} is a file. Give --workspace a folder.")
        marker = self.root / "workspace.json"
        if marker.exists():
            check_format(marker, read_json(marker).get("format"), FORMAT)
        self.claims = Claims(self.root)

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

    def report_file(self, task: str, ensemble: Path) -> Path:
        """Outside the ensemble's folder, since it quotes training texts."""
        return self._task_folder(task) / "reports" / f"{ensemble.name}.html"

    def keep_task(self, task: str, text_for: Callable[[Path], str]) -> Path:
        """Stores the task file that a sweep's arguments amount to. `text_for` is given its folder."""
        path = self._task_folder(task) / "task.yaml"
        with atomic(path) as draft:
            draft.write_text(text_for(path.parent), encoding="utf-8")
        return path

    def begin_sweep(self, corpus: Corpus, design: Design, folds: Indices, sample: Sample | None) -> Sweep:
        """Other data, folds or a listed system get a folder of their own, and leave this one as it is."""
        key = digest(asdict(design), folds.tobytes())
        return Sweep.create(self._task_folder(corpus.name) / "sweeps" / key, corpus, design, folds, sample)

    def sweeps_of(self, task: str) -> list[Sweep]:
        return [
            Sweep(path.parent) for path in sorted(self._task_folder(task).glob("sweeps/[!.]*/sweep.json"))
        ]

    def remember(self, task: str, call: LastCall) -> None:
        write_json(self._task_folder(task) / "last-sweep.json", asdict(call))

    def last_call(self, task: str) -> LastCall | None:
        path = self._task_folder(task) / "last-sweep.json"
        return LastCall(**read_json(path)) if path.exists() else None

    def limits(self, task: str) -> Limits:
        path = self._task_folder(task) / "limits.json"
        return Limits(**read_json(path)) if path.exists() else Limits()

    def set_limits(self, task: str, weights: int | None = None, trunks: int | None = None) -> None:
        """One that is not given stays as it was."""
        given = {name: size for name, size in (("weights", weights), ("trunks", trunks)) if size is not None}
        if given:
            write_json(self._task_folder(task) / "limits.json", asdict(replace(self.limits(task), **given)))

    def tasks(self) -> list[str]:
        """Also those whose first sweep ended before it was remembered."""
        return sorted(path.name for path in self.root.glob("tasks/*/"))

    def swept_tasks(self) -> list[str]:
        return sorted(path.parent.name for path in self.root.glob("tasks/*/last-sweep.json"))

    def latest_sweep(self, task: str | None) -> tuple[Sweep, LastCall]:
        """The task's latest sweep or, with no task, the workspace's."""
        calls = {name: call for name in self.swept_tasks() if (call := self.last_call(name))}
        if task is None and calls:
            task = max(calls, key=lambda name: calls[name].started)
        if task not in calls:
            swept = f" It has sweeps of: {', '.join(calls)}." if calls else ""
            raise UserError(
                f"Nothing has been swept{f' for {task!r}' if task else ''} yet in {self.root}.{swept} "
                f"Run `python -m orchestrator.sweep {task or 'TASK'}` first, or give --workspace."
            )
        return Sweep(self._task_folder(task) / "sweeps" / calls[task].sweep), calls[task]

    def remember_ensemble(self, task: str, folder: Path) -> None:
        earlier = [each.name for each in self.ensembles_of(task) if each != folder]
        write_json(self._task_folder(task) / LAST_ENSEMBLE, {"ensemble": folder.name, "earlier": earlier})

    def ensembles_of(self, task: str) -> list[Path]:
        """The latest first. Those that no record names are ordered by when they were scored."""
        home, named = self._task_folder(task), []
        with suppress(UserError, FileNotFoundError):
            stored = read_json(home / LAST_ENSEMBLE)
            named = [stored["ensemble"], *stored.get("earlier", ())]
        scored = sorted(home.glob("ensembles/[!.]*/scores.json"), key=lambda path: -path.stat().st_mtime_ns)
        names = dict.fromkeys([*named, *(path.parent.name for path in scored)])
        return [self.ensemble_folder(task, name) for name in names]

    def sweep_behind(self, ensemble: Path) -> Path | None:
        """The folder of the sweep that one of this workspace's ensembles was chosen from."""
        sweeps = list(ensemble.parent.parent.glob("sweeps/[!.]*"))
        if "-" in ensemble.name:
            return next((each for each in sweeps if ensemble.name.startswith(f"{each.name}-")), None)
        # In a workspace of format 1 the name is a hash of the two.
        with suppress(UserError, FileNotFoundError):
            manifest = read_json(ensemble / "ensemble.json")
            return next((each for each in sweeps if digest(each.name, manifest) == ensemble.name), None)
        return None

    def latest_ensemble(self, task: str, tell: Callable[[str], None] = lambda note: None) -> Path:
        """The current sweep's if it has one, or else the task's latest. `tell` hears which it is."""
        if not (ensembles := self.ensembles_of(task)):
            self.latest_sweep(task)
            raise UserError(f"{task!r} has no ensemble yet. Run `python -m orchestrator.ensemble {task}`.")
        call = self.last_call(task)
        sweeps = ((each, self.sweep_behind(each)) for each in ensembles)
        for folder, sweep in sweeps:
            if call and sweep and sweep.name == call.sweep:
                tell(f"Using the ensemble of the current sweep of {task!r}: {folder}")
                return folder
            # Its damage hides its sweep, and is reported when it is opened.
            if folder == ensembles[0] and not (call and sweep):
                tell(f"Using the latest ensemble of {task!r}: {folder}")
                return folder
        tell(f"Using the ensemble of an earlier sweep of {task!r}: {ensembles[0]}")
        tell(f"The newer sweep has no ensemble yet: `python -m orchestrator.ensemble {task}` builds one.")
        return ensembles[0]

    @contextmanager
    def sweeping(self, task: str) -> Iterator[None]:
        """Creates the workspace, and keeps a second sweep of the task out."""
        holder = self._task_folder(task) / "sweep.holder"
        with ExitStack() as held:
            # So a second sweep cannot look between the first one's taking the lock and signing it.
            with self.claims.frozen:
                try:
                    # Long enough for `status` to have its look.
                    held.enter_context(FileLock(self._sweep_lock(task)).acquire(timeout=1))
                except Timeout:
                    first = read_json(holder) if holder.exists() else "in another process"
                    raise UserError(
                        f"A sweep of {task!r} is already running in {self.root} ({first}). "
                        "Wait for it, stop it, or give another --workspace."
                    ) from None
                held.enter_context(self.working(task))
                write_json(self.root / "workspace.json", {"format": FORMAT})
                write_json(holder, f"process {os.getpid()} on {socket.gethostname()}, since {time.ctime()}")
            yield

    @contextmanager
    def working(self, task: str) -> Iterator[None]:
        """Keeps what this command reads and writes from being freed, once killed ones' drafts are gone."""
        # Before anything is written, since they may be what fills the disk.
        with self.claims.frozen:
            for draft in self.abandoned_drafts():
                remove(draft)
        with self.claims.held(task):
            yield

    def abandoned_drafts(self) -> list[Path]:
        with self.claims.frozen:
            claims = self.claims.live()
            return [draft for draft in find_drafts(self.root) if is_abandoned(self.root, draft, claims)]

    def publishing(self, task: str) -> FileLock:
        """Held while an ensemble's scores, report and record are written, which two must do in turn."""
        return FileLock(self._task_folder(task) / "ensemble.lock")

    def is_sweeping(self, task: str) -> bool:
        return is_held(self._sweep_lock(task))

    def _sweep_lock(self, task: str) -> Path:
        return self._task_folder(task) / "sweep.lock"

    def _task_folder(self, task: str) -> Path:
        return self.root / "tasks" / task


def sqlite_url(path: Path) -> str:
    """SQLAlchemy reads `?` and `%` in a URL's path as syntax."""
    return "sqlite:///" + "".join(quote(each) if each in "?%#" else each for each in path.as_posix())
