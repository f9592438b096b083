"""Where the MLflow store is."""

import os

from orchestrator.workspace.layout import Workspace, sqlite_url


def named_server() -> str | None:
    return os.environ.get("MLFLOW_TRACKING_URI") or None


def tracking_uri(workspace: Workspace) -> str:
    return named_server() or sqlite_url(workspace.mlflow_database)


def artifact_location(workspace: Workspace, task: str) -> str | None:
    """None leaves it to the user's own store."""
    return None if named_server() else (workspace.mlflow_artifacts / task).as_uri()
