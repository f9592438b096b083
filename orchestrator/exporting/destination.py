"""The folder that an export is written to."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from orchestrator.errors import UserError
from orchestrator.files import atomic


def check_destination(folder: Path) -> None:
    """Before the long work."""
    try:
        real = folder.resolve()
        if real.exists() and (not real.is_dir() or any(real.iterdir())):
            raise UserError(f"{folder} exists, and is not an empty folder. Give -o a new folder.")
        # The export is renamed into place, which these cannot undergo.
        if real.is_mount() or real == Path.cwd():
            raise UserError(f"{folder} is the current folder or a mount point. Give -o a new folder in it.")
        real.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=real.parent).close()
    except OSError as error:
        raise UserError(f"Cannot write {folder}: {error.strerror}. Choose another place.") from None


@contextmanager
def drafted(folder: Path) -> Iterator[Path]:
    """An empty folder that becomes `folder` when the block ends well."""
    with atomic(folder.resolve()) as draft:
        draft.mkdir()
        yield draft
        # `atomic` would quietly give way to files that were put there meanwhile.
        check_destination(folder)
