"""Leases: which commands are at work in a workspace, so that nothing is deleted from under them."""

import os
import uuid
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from orchestrator.storage.files import TEMPORARY, read_json, remove, write_json

OWN_FOLDERS = ("cache", "tasks", "mlflow-artifacts")


@dataclass(frozen=True)
class Lease:
    task: str
    # In nanoseconds by the file system's clock, which every node's temporary files share.
    since: int
    # The trunks that it reads, by key, with their bytes when whole.
    trunks: dict[str, int] = field(default_factory=dict)


class Leases:
    """A lease counts while its lock is held, so it ends with its process, however that ends."""

    def __init__(self, root: Path) -> None:
        # Release 1's names, so that the two releases see each other's leases.
        self._folder = root / "claims"
        self._own: Path | None = None
        # While it is held no command begins, and none leases a trunk.
        self.frozen = FileLock(root / "claims.lock")

    def looking(self) -> AbstractContextManager[Any]:
        """`frozen`, for a command that changes nothing and so works where it may not write."""
        return self.frozen if _can_lock(Path(self.frozen.lock_file)) else nullcontext()

    @contextmanager
    def held(self, task: str) -> Iterator[None]:
        path = self._folder / f"{uuid.uuid4().hex}.json"
        lock, outer = FileLock(path.with_suffix(".lock")), self._own
        try:
            with self.frozen:
                lock.acquire()
                write_json(path, asdict(Lease(task, path.with_suffix(".lock").stat().st_ctime_ns)))
            self._own = path
            yield
        finally:
            self._own = outer
            lock.release()

    def add_trunk(self, key: str, size: int) -> None:
        if self._own:
            with self.frozen:
                lease = Lease(**read_json(self._own))
                lease.trunks[key] = size
                write_json(self._own, asdict(lease))

    def live(self) -> list[Lease]:
        """Also deletes those that have ended, if it may. It writes nothing, so it works on a full disk."""
        with self.looking():
            held = {path.stem for path in self._folder.glob("*.lock") if is_held(path)}
            if self.frozen.is_locked and os.access(self._folder, os.W_OK):
                for path in list(self._folder.glob("*")):
                    if path.stem not in held:
                        remove(path)
            return [Lease(**read_json(path)) for path in self._folder.glob("*.json") if path.stem in held]


def is_held(lock: Path) -> bool:
    try:
        if _can_lock(lock):
            with FileLock(lock).acquire(blocking=False):
                return False
        # Imported here because Windows lacks it. `FileLock` would open the file for writing.
        import fcntl

        with lock.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except (Timeout, BlockingIOError):
        return True
    except FileNotFoundError:
        pass
    return False


def _can_lock(lock: Path) -> bool:
    return os.access(lock if lock.exists() else lock.parent, os.W_OK)


def find_temporaries(root: Path) -> Iterator[Path]:
    """Only among the workspace's own files: the user may be writing predictions beside them."""
    yield from root.glob(".draft-*.json")
    for name in OWN_FOLDERS:
        for parent, folders, files in os.walk(root / name):
            yield from (Path(parent, each) for each in (*folders, *files) if TEMPORARY.fullmatch(each))
            folders[:] = [each for each in folders if not TEMPORARY.fullmatch(each)]


def is_abandoned(root: Path, temporary: Path, leases: Sequence[Lease]) -> bool:
    """Whether it is older than every running command that writes where it lies."""
    match temporary.relative_to(root).parts:
        case ("tasks", task, _, *_):
            leases = [lease for lease in leases if lease.task == task]
        case ("cache", "trunks", key, _, *_):
            leases = [lease for lease in leases if key in lease.trunks]
    try:
        changed = temporary.lstat().st_ctime_ns
    except FileNotFoundError:
        return False
    return all(changed < lease.since for lease in leases)
