"""Writing files so that a kill at any moment leaves either the old content or the new."""

import hashlib
import json
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from orchestrator.errors import UserError


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """A draft path, for a file or a folder, that becomes `path` when the block ends well."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".draft-{uuid.uuid4().hex[:8]}{path.suffix}")
    try:
        yield draft
        try:
            draft.replace(path)
        except OSError:
            # A folder is named after its content, so one that another process finished first is as good.
            if not (draft.is_dir() and path.is_dir()):
                raise
    finally:
        if draft.is_dir():
            shutil.rmtree(draft)
        draft.unlink(missing_ok=True)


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
