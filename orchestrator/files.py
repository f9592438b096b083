"""Writing files so that a kill or a loss of power leaves either the old content or the new."""

import errno
import hashlib
import json
import os
import re
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from orchestrator.errors import UserError

DRAFT = re.compile(r"\.draft-\w{8}(\..*)?")
FULL = (errno.ENOSPC, errno.EDQUOT)
# How libraries that raise no errno say it: safetensors and tokenizers, SQLite, numpy, and torch.save.
FULL_WORDS = re.compile(
    "No space left on device|Disk quota exceeded|database or disk is full"
    r"|\d+ requested and \d+ written|inline_container.*unexpected pos"
)


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """A draft path, for a file or a folder, that becomes `path` when the block ends well."""
    made = [folder for folder in path.parents if not folder.exists()]
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = _draft_of(path)
    try:
        yield draft
        for part in (*draft.rglob("*"), draft):
            _check_whole(part)
            sync(part)
        try:
            draft.replace(path)
        except OSError:
            # A folder is named after its content, so one that another process finished first is as good.
            if not (draft.is_dir() and path.is_dir()):
                raise
        for named in (path, *made):
            sync(named.parent)
    finally:
        _delete(draft)


def remove(path: Path) -> None:
    """A file or a folder, if it is there. A kill cannot leave half of a folder under its own name."""
    with suppress(FileNotFoundError):
        _delete(path.rename(_draft_of(path)) if path.is_dir() else path)


def link_or_copy(source: Path, target: Path) -> None:
    """For files that are never changed in place. Either way `target` outlives `source`."""
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        target.hardlink_to(source)
    except OSError:  # Another file system, or one without links.
        shutil.copyfile(source, target)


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


def _draft_of(path: Path) -> Path:
    return path.with_name(f".draft-{uuid.uuid4().hex[:8]}{path.suffix}")


def _delete(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)


def _check_whole(path: Path) -> None:
    """`numpy.save` raises nothing when only the last few kilobytes find no room."""
    if path.suffix != ".npy" or not path.is_file():
        return
    # Imported here because numpy is slow to import, and --help does without it.
    import numpy as np

    try:
        np.load(path, mmap_mode="r")
    except ValueError as error:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(path)) from error


def sync(path: Path) -> None:
    try:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:
        # Some file systems cannot do it, or not for a folder.
        if error.errno not in (errno.EINVAL, errno.ENOTSUP, errno.EACCES):
            raise


def write_json(path: Path, content: Any) -> None:
    with atomic(path) as draft:
        draft.write_text(json.dumps(content, indent=1, ensure_ascii=False), encoding="utf-8")


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_text(encoding="utf-8"))
    except ValueError as error:
        raise UserError(f"{path} is damaged ({error}). Restore it from a copy.") from error


def read_arrays(path: Path) -> dict[str, Any]:
    """A safetensors file, as numpy arrays."""
    # Imported here because numpy is slow to import, and --help does without it.
    from safetensors import SafetensorError
    from safetensors.numpy import load_file

    try:
        return load_file(path)
    except (OSError, SafetensorError) as error:
        raise UserError(f"Cannot read {path}: {error}. Restore it from a copy.") from error


def check_format(path: Path, found: object, latest: int) -> None:
    if found not in range(1, latest + 1):
        raise UserError(
            f"{path} has format {found}, and this release reads up to format {latest}. Upgrade orchestrator."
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
