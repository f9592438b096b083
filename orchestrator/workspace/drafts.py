"""Telling the drafts that killed commands left from those still being written."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from orchestrator.files import DRAFT
from orchestrator.workspace.claims import Claim

OWN_FOLDERS = ("cache", "tasks", "mlflow-artifacts")


def find_drafts(root: Path) -> Iterator[Path]:
    """Only among the workspace's own files: the user may be writing predictions beside them."""
    yield from root.glob(".draft-*.json")
    for name in OWN_FOLDERS:
        for parent, folders, files in os.walk(root / name):
            yield from (Path(parent, each) for each in (*folders, *files) if DRAFT.fullmatch(each))
            folders[:] = [each for each in folders if not DRAFT.fullmatch(each)]


def is_abandoned(root: Path, draft: Path, claims: Sequence[Claim]) -> bool:
    """Whether it is older than every running command that writes where it lies."""
    match draft.relative_to(root).parts:
        case ("tasks", task, _, *_):
            claims = [claim for claim in claims if claim.task == task]
        case ("cache", "trunks", key, _, *_):
            claims = [claim for claim in claims if key in claim.trunks]
    try:
        changed = draft.lstat().st_ctime_ns
    except FileNotFoundError:
        return False
    return all(changed < claim.since for claim in claims)
