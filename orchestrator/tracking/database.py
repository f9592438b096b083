"""The workspace's own MLflow database: made whole or not at all, made again if lost, and mended if moved."""

import shutil
import sqlite3
import tempfile
from collections.abc import Callable
from contextlib import closing
from itertools import count
from pathlib import Path

from filelock import FileLock

from orchestrator.storage.files import is_damaged_database
from orchestrator.storage.workspace import Workspace, sqlite_url
from orchestrator.tracking.store import artifact_location, named_server

# Tables and columns whose paths lie under their experiment's.
PATHS = (
    ("runs", "artifact_uri"),
    ("logged_models", "artifact_location"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
)

# SQLite would play a lost database's journal into the new one.
COMPANIONS = ("-journal", "-wal", "-shm")
REBUILDING = (
    "The record is rebuilt from the workspace: a task's trials by `sweep`, its ensembles too by `ensemble`, "
    "and every task by `ui`. Models get new ids. Earlier plots, registered names and changes made in MLflow "
    "cannot be rebuilt: `ensemble --register NAME` registers a name again."
)


def prepare_database(workspace: Workspace) -> None:
    """The caller holds the workspace's MLflow lock."""
    if named_server():
        return
    if not workspace.mlflow_database.exists():
        _create(workspace.mlflow_database, workspace.mlflow_artifacts)
    _follow_move(workspace)


def repair_database(workspace: Workspace, warn: Callable[[str], None]) -> None:
    """Puts an empty database in the place of a damaged or deleted one, for the caller to fill in."""
    if named_server():
        return
    path = workspace.mlflow_database
    with FileLock(workspace.mlflow_lock):
        if path.exists() and is_damaged_database(path):
            warn(f"{path} is damaged, and is kept as {_set_aside(path).name}. {REBUILDING}")
        elif not path.exists() and workspace.mlflow_artifacts.exists():
            _set_aside(path)
            warn(f"{path} is missing. {REBUILDING}")
        prepare_database(workspace)


def _follow_move(workspace: Workspace) -> None:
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


def _set_aside(path: Path) -> Path:
    names = (path.with_name(f"{path.name}.damaged-{number}") for number in count(1))
    aside = next(name for name in names if not any(path.parent.glob(f"{name.name}*")))
    for ending in (*COMPANIONS, ""):
        if (part := Path(f"{path}{ending}")).exists():
            part.rename(f"{aside}{ending}")
    return aside


def _create(path: Path, artifacts: Path) -> None:
    """Beside its place, since MLflow cannot carry on from a migration that was cut short."""
    # Imported here because a tracking server's client does without them.
    from mlflow.store.model_registry.sqlalchemy_store import SqlAlchemyStore as Registry
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    prefix = ".draft-mlflow-"
    for left in path.parent.glob(f"{prefix}*"):
        shutil.rmtree(left)
    # A new name for each attempt, since MLflow keeps its connections to an address open.
    folder = Path(tempfile.mkdtemp(prefix=prefix, dir=path.parent))
    temporary = folder / path.name
    SqlAlchemyStore(sqlite_url(temporary), artifacts.as_uri()).engine.dispose()
    temporary.replace(path)
    shutil.rmtree(folder)
    # It tells a deleted database from one that was never made.
    artifacts.mkdir(exist_ok=True)
    # This process may still have connections to the file that was here.
    for store in (SqlAlchemyStore, Registry):
        if engine := store._engine_map.get(sqlite_url(path)):
            engine.dispose()
