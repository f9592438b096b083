"""Stored files: written whole or not at all, with the right permissions, and checked when read."""

import errno
import hashlib
import json
import os
import re
import shutil
import sqlite3
import sys
import uuid
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from orchestrator.errors import UserError

# A temporary file's name. It is release 1's, so that what that release left is found too.
TEMPORARY = re.compile(r"\.draft-\w{8}(\..*)?")
FULL = (errno.ENOSPC, errno.EDQUOT)
# How libraries that raise no errno say it: safetensors and tokenizers, SQLite, numpy, and torch.save.
FULL_WORDS = re.compile(
    "No space left on device|Disk quota exceeded|database or disk is full"
    r"|\d+ requested and \d+ written|inline_container.*unexpected pos"
)
# The mode of a file that holds texts, or what they could be read back from.
PRIVATE = 0o600
# What the libraries raise on a file that is cut short or garbled, and our own code on what they then return.
GARBLED = (ValueError, EOFError, KeyError, TypeError, zipfile.BadZipFile, SafetensorError)
REPLACE_MODEL = "Copy the whole folder again, or make it again with the command that saved it."


class DamagedError(UserError):
    def __init__(self, path: Path, remedy: str) -> None:
        super().__init__(path, remedy)
        self.path, self.remedy = path, remedy

    def __str__(self) -> str:
        return f"{damage_of([self.path])} {self.remedy}"


@contextmanager
def atomic(path: Path, private: bool = False, durable: bool = True) -> Iterator[Path]:
    """A temporary path, for a file or a folder, that becomes `path` when the block ends well.

    A `private` one is a file that only its owner can read. All else follows the umask.
    A `durable` one is whole after a power cut too.
    """
    made = [folder for folder in path.parents if not folder.exists()]
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = _temporary_for(path)
    try:
        if private:
            temporary.touch(PRIVATE)
        yield temporary
        # safetensors writes files that only their owner can read, whatever the umask.
        for part in temporary.rglob("*.safetensors"):
            _set_mode(part, _usual_mode(part))
        for part in (*temporary.rglob("*"), temporary):
            _check_whole(part)
            if durable:
                sync(part)
        try:
            temporary.replace(path)
        except OSError:
            # A folder is named after its content, so one that another process finished first is as good.
            if not (temporary.is_dir() and path.is_dir()):
                raise
        for named in (path, *made) if durable else ():
            sync(named.parent)
    finally:
        _delete(temporary)


def remove(path: Path) -> None:
    """A file or a folder, if it is there. A kill cannot leave half of a folder under its own name."""
    with suppress(FileNotFoundError):
        _delete(path.rename(_temporary_for(path)) if path.is_dir() else path)


def link_or_copy(source: Path, target: Path, private: bool = False) -> None:
    """For files that are never changed in place. Either way `target` outlives `source`."""
    target.parent.mkdir(parents=True, exist_ok=True)
    mode = PRIVATE if private else _usual_mode(target)
    # Links share their mode.
    if source.stat().st_mode & 0o777 == mode:
        with suppress(OSError):  # Another file system, or one without links.
            target.hardlink_to(source)
            return
    with source.open("rb") as old, open(target, "wb", opener=partial(os.open, mode=mode)) as new:
        shutil.copyfileobj(old, new)


def make_private(path: Path) -> None:
    with suppress(FileNotFoundError):
        _set_mode(path, path.stat().st_mode & PRIVATE)


def _usual_mode(file: Path) -> int:
    """From its new folder, since the umask cannot be read without setting it for every thread."""
    return file.parent.stat().st_mode & 0o666


def _set_mode(path: Path, mode: int) -> None:
    try:
        if path.stat().st_mode & 0o777 != mode:
            path.chmod(mode)
    except OSError as error:
        # Another user's file, or a file system that has no modes.
        if error.errno not in (errno.EPERM, errno.ENOTSUP):
            raise


def is_disk_full(error: BaseException) -> bool:
    """Whether a full disk or quota is behind `error`, whichever library raised or wrapped it."""
    seen: list[BaseException] = []
    cause: BaseException | None = error
    while cause is not None and cause not in seen:
        if (
            (isinstance(cause, OSError) and cause.errno in FULL)
            or FULL_WORDS.search(str(cause))
            # SQLite could not grow the index of its write-ahead log.
            or getattr(cause, "sqlite_errorname", None) == "SQLITE_IOERR_SHMSIZE"
        ):
            return True
        seen.append(cause)
        cause = cause.__cause__ or (None if cause.__suppress_context__ else cause.__context__)
    return False


def _temporary_for(path: Path) -> Path:
    return path.with_name(f".draft-{uuid.uuid4().hex[:8]}{path.suffix}")


def _delete(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)


def _check_whole(path: Path) -> None:
    """`numpy.save` raises nothing when only the last few kilobytes find no room."""
    if path.suffix == ".npy" and path.is_file() and not is_whole(path):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(path))


def sync(path: Path) -> None:
    try:
        # Windows flushes only what is open for writing.
        descriptor = os.open(path, os.O_RDWR if sys.platform == "win32" else os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:
        # Some file systems cannot do it, or not for a folder.
        if error.errno not in (errno.EINVAL, errno.ENOTSUP, errno.EACCES):
            raise


def write_json(path: Path, content: Any) -> None:
    with atomic(path) as temporary:
        temporary.write_text(json.dumps(content, indent=1, ensure_ascii=False), encoding="utf-8")


@contextmanager
def reading(path: Path, remedy: str) -> Iterator[None]:
    """Names a file that is missing or garbled. A lack of permission is no damage, and passes through."""
    try:
        yield
    except (FileNotFoundError, *GARBLED) as error:
        raise DamagedError(path, remedy) from error


def read_json(path: Path, remedy: str = "Delete it, and run the same command again.") -> Any:
    with reading(path, remedy):
        return json.loads(path.read_text(encoding="utf-8"))


def read_arrays(path: Path) -> dict[str, Any]:
    """A model's safetensors file, as numpy arrays."""
    # Imported here because numpy is slow to import, and --help does without it.
    from safetensors.numpy import load_file

    with reading(path, REPLACE_MODEL):
        return load_file(path)


def is_whole(path: Path) -> bool:
    """Whether a file is there and not cut short. Of arrays, only the header and the length are read."""
    import numpy as np

    try:
        with path.open("rb") as file:
            match path.suffix:
                case ".json":
                    json.load(file)
                case ".npy":
                    np.load(path, mmap_mode="r")
                case ".npz":
                    zipfile.ZipFile(file).close()
                case ".safetensors":
                    safe_open(path, "np")
                case _:
                    return bool(file.read(1))
    except (FileNotFoundError, *GARBLED):
        return False
    return True


def is_damaged_database(path: Path) -> bool:
    """Of an SQLite file that is there. One that is only locked or unreadable is not damaged."""
    try:
        with closing(sqlite3.connect(path)) as database:
            [verdict] = database.execute("PRAGMA quick_check(1)").fetchone()
            [page] = database.execute("PRAGMA page_size").fetchone()
    except sqlite3.DatabaseError as error:
        return error.sqlite_errorcode & 0xFF in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
    # SQLite takes an empty file for a new database, and fills a cut last page with zeros.
    size = path.stat().st_size
    return verdict != "ok" or not size or size % page != 0


def damage_of(paths: Sequence[Path]) -> str:
    """One sentence, however many they are."""
    if len(paths) == 1:
        return f"{paths[0]} is {'damaged' if paths[0].exists() else 'missing'}."
    return f"{paths[0]} and {len(paths) - 1:,} more are damaged or missing."


def check_format(path: Path, found: object, latest: int) -> None:
    if found not in range(1, latest + 1):
        raise UserError(
            f"{path} has format {found}, and this release reads up to format {latest}. "
            "Upgrade: in a checkout of a later release, run `pip install .`"
        )


def digest(*parts: Any) -> str:
    """A short stable name for bytes and JSON values."""
    state = hashlib.sha256()
    for part in parts:
        encoded = part if isinstance(part, bytes) else json.dumps(part, sort_keys=True).encode()
        state.update(hashlib.sha256(encoded).digest())
    return state.hexdigest()[:16]


def digest_files(paths: list[Path]) -> str:
    hashes = {}
    for path in paths:
        with path.open("rb") as file:
            hashes[path.name] = hashlib.file_digest(file, "sha256").hexdigest()
    return digest(hashes)
