"""The workspace's files for the workers on other nodes, through Ray's object store."""

import errno
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import Any

import ray

from orchestrator.execution.nodes import on_this_node
from orchestrator.search.jobs import FoldJob
from orchestrator.storage.files import PRIVATE, TEMPORARY, atomic
from orchestrator.storage.sweeps import Sweep, replace_checkpoint

PIECE_BYTES, PIECES_AHEAD = 16 * 2**20, 4
# A call from a node that has been cut off holds its thread until Ray gives that node up.
THREADS = 64

# By path from the folder, or "." for a lone file: whether only its owner may read it, and its pieces.
Files = Mapping[str, tuple[bool, Sequence[Any]]]


class FileStore:
    """A Ray actor beside the driver. It keeps no state, so a call may be repeated."""

    def sizes(self, paths: Sequence[Path]) -> dict[Path, dict[str, int]]:
        """Of the files at or under each path that exists."""
        names = {path: _files_of(path) for path in paths if path.exists()}
        return {
            path: {name: (path / name).stat().st_size for name in own} for path, own in names.items() if own
        }

    def read(self, file: Path, start: int) -> bytes:
        with file.open("rb") as opened:
            opened.seek(start)
            return opened.read(PIECE_BYTES)

    def keep(self, path: Path, files: Files) -> None:
        if not path.exists():
            _write(atomic(path), files)

    def keep_checkpoint(self, job: FoldJob, files: Files) -> None:
        if not job.output.exists():
            _write(atomic(job.checkpoint), files)

    def keep_fold(self, job: FoldJob, files: Files) -> None:
        storing = partial(Sweep(job.sweep).storing_fold, job.trial, job.fold)
        replace_checkpoint(job.checkpoint, lambda: _write(storing(), files))


class RemoteFiles:
    """A `FileStore`, as any node calls it."""

    def __init__(self) -> None:
        options = {"max_concurrency": THREADS, "max_restarts": -1, "max_task_retries": -1}
        self._store = (
            ray.remote(FileStore).options(num_cpus=0, label_selector=on_this_node(), **options).remote()
        )

    def exists(self, path: Path) -> bool:
        return bool(self.sizes([path]))

    def sizes(self, paths: Sequence[Path]) -> dict[Path, dict[str, int]]:
        found: dict[Path, dict[str, int]] = _result(self._store.sizes.remote(paths))
        return found

    def download(self, path: Path, sizes: Mapping[str, int], copy: Path) -> None:
        with atomic(copy, durable=False) as temporary:
            for name, size in sizes.items():
                (temporary / name).parent.mkdir(parents=True, exist_ok=True)
                with (temporary / name).open("wb") as file:
                    file.writelines(self._pieces(path / name, size))

    def keep(self, path: Path, copy: Path) -> None:
        _send(partial(self._store.keep.remote, path), copy)

    def keep_checkpoint(self, job: FoldJob, copy: Path) -> None:
        _send(partial(self._store.keep_checkpoint.remote, job), copy)

    def keep_fold(self, job: FoldJob, copy: Path) -> None:
        _send(partial(self._store.keep_fold.remote, job), copy)

    def _pieces(self, file: Path, size: int) -> Iterator[bytes]:
        asked: list[Any] = []
        for start in range(0, size, PIECE_BYTES):
            asked.append(self._store.read.remote(file, start))
            if len(asked) > PIECES_AHEAD:
                yield _result(asked.pop(0))
        yield from map(_result, asked)


class StoreError(OSError):
    """Of the workspace's disk, and not of the worker's own."""


def _result(call: Any) -> Any:
    try:
        return ray.get(call)
    except ray.exceptions.RayTaskError as error:
        if isinstance(error.cause, OSError):
            raise StoreError(error.cause.errno, error.cause.strerror, error.cause.filename) from None
        raise


def _send(call: Callable[[Files], Any], copy: Path) -> None:
    """In one call, so that a node's death leaves nothing half done."""
    files = {}
    for name in _files_of(copy):
        with (copy / name).open("rb") as file:
            try:
                pieces = [ray.put(piece) for piece in iter(partial(file.read, PIECE_BYTES), b"")]
            except (ray.exceptions.OutOfDiskError, ray.exceptions.ObjectStoreFullError) as error:
                raise OSError(
                    errno.ENOSPC, "Ray's object store has no room, nor the disk that it spills to"
                ) from error
        files[name] = (copy / name).stat().st_mode & 0o777 == PRIVATE, pieces
    _result(call(files))


def _write(destination: AbstractContextManager[Path], files: Files) -> None:
    with destination as temporary:
        for name, (private, pieces) in files.items():
            (temporary / name).parent.mkdir(parents=True, exist_ok=True)
            (temporary / name).touch(PRIVATE if private else 0o666)
            with (temporary / name).open("wb") as file:
                file.writelines(map(ray.get, pieces))


def _files_of(path: Path) -> list[str]:
    if not path.is_dir():
        return ["."]
    inside = (file.relative_to(path) for file in path.rglob("*") if file.is_file())
    return [file.as_posix() for file in inside if not any(map(TEMPORARY.fullmatch, file.parts))]
