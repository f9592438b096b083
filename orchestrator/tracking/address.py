"""Where the MLflow store is."""

import os

from orchestrator.workspace.layout import Workspace, sqlite_url


def named_server() -> str | None:
    return os.environ.get("MLFLOW_TRACKING_URI") or None


def tracking_uri(workspace: Workspace) -> str:
    return named_server() or sqlite_url(workspace.mlflow_database)
