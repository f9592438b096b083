"""Whose a run is: which workspace made it, and whether its process still lives."""

import uuid
from pathlib import Path
from typing import Literal

from filelock import BaseFileLock, FileLock

from orchestrator.storage.files import DamagedError, digest, read_json, write_json
from orchestrator.storage.workspace import Workspace


def workspace_key(workspace: Workspace) -> str:
    """Tells apart workspaces that have one path on two machines, and a workspace from its copy."""
    path = _folder(workspace) / "identity.json"
    try:
        identity = read_json(path)
    except DamagedError:
        # A workspace that has lost it records its trials afresh.
        write_json(path, identity := uuid.uuid4().hex)
    return digest(identity, str(workspace.root))


def writing(workspace: Workspace, task: str, kind: Literal["trial", "ensemble"]) -> BaseFileLock:
    """Held while such runs of the task are written. To its holder, a RUNNING one is a dead process's."""
    return FileLock(_folder(workspace) / f"{kind}-{digest(task)}.lock")


def _folder(workspace: Workspace) -> Path:
    return workspace.mlflow_lock.with_name("mlflow-writers")
