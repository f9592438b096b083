"""Finding a corpus's files in the data folder."""

import filecmp
from collections.abc import Sequence
from pathlib import Path

from orchestrator.errors import UserError

DEPTH = 3


def find_file(data: Path, *names: str) -> Path | None:
    """The shallowest file with one of `names`, in `data` or a few folders below it."""
    for depth in range(DEPTH + 1):
        for name in names:
            found = sorted(path for path in data.glob("*/" * depth + name) if path.is_file())
            for other in found[1:]:
                if not filecmp.cmp(found[0], other, shallow=False):
                    raise UserError(f"{found[0]} and {other} differ. Point --data at the folder to use.")
            if found:
                return found[0]
    return None


def require_files(data: Path, names: Sequence[str], corpus: str, source: str) -> list[Path]:
    found = {name: find_file(data, name) for name in names}
    if missing := [name for name, path in found.items() if path is None]:
        raise UserError(missing_files(data, missing, corpus, source))
    return [path for path in found.values() if path]


def missing_files(data: Path, names: Sequence[str], corpus: str, source: str) -> str:
    return (
        f"Cannot find these files of {corpus}: {', '.join(names)}. {source} "
        f"Put them in {data.absolute()} or a folder inside it, or give their folder with --data."
    )
