"""MLflow stores where artifacts are as absolute paths, which a moved workspace leaves behind."""

import sqlite3
from contextlib import closing

from orchestrator.tracking.address import artifact_location
from orchestrator.workspace.layout import Workspace

# Tables and columns whose paths lie under their experiment's.
PATHS = (
    ("runs", "artifact_uri"),
    ("logged_models", "artifact_location"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
)


def follow_move(workspace: Workspace) -> None:
    """MLflow's client cannot change these paths, so they are changed in its database."""
    with closing(sqlite3.connect(workspace.mlflow_database)) as database, database:
        tasks = workspace.swept_tasks()
        experiments = database.execute("SELECT experiment_id, name, artifact_location FROM experiments")
        for experiment, name, old in experiments.fetchall():
            if name in tasks and old != (new := artifact_location(workspace, name)):
                database.execute(
                    "UPDATE experiments SET artifact_location = ? WHERE experiment_id = ?", (new, experiment)
                )
                for table, column in PATHS:
                    database.execute(
                        f"UPDATE {table} SET {column} = :new || substr({column}, length(:old) + 1) "
                        f"WHERE instr({column}, :old || '/') = 1",
                        {"old": old, "new": new},
                    )
