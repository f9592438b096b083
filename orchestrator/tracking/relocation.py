"""MLflow stores where artifacts are as absolute paths, which a moved workspace leaves behind."""

import sqlite3
from contextlib import closing

from orchestrator.tracking.address import artifact_location, named_server
from orchestrator.workspace.layout import Workspace

TABLES = "SELECT name FROM sqlite_master WHERE name IN ('experiments', 'runs')"


def follow_move(workspace: Workspace) -> None:
    """MLflow's client cannot change these paths, so they are changed in its database."""
    if named_server() or not workspace.mlflow_database.exists():
        return
    with closing(sqlite3.connect(workspace.mlflow_database)) as database, database:
        # The first sweep may still be creating them.
        if len(database.execute(TABLES).fetchall()) < 2:
            return
        tasks = workspace.swept_tasks()
        experiments = database.execute("SELECT experiment_id, name, artifact_location FROM experiments")
        for experiment, name, old in experiments.fetchall():
            if name in tasks and old != (new := artifact_location(workspace, name)):
                database.execute(
                    "UPDATE experiments SET artifact_location = ? WHERE experiment_id = ?", (new, experiment)
                )
                database.execute(
                    "UPDATE runs SET artifact_uri = replace(artifact_uri, ?, ?) WHERE experiment_id = ?",
                    (old, new, experiment),
                )
