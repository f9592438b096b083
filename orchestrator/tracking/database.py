"""The workspace's own MLflow database: either whole or absent, whenever its maker is killed."""

import shutil
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

from orchestrator.tracking.address import named_server
from orchestrator.tracking.relocation import follow_move
from orchestrator.workspace.layout import Workspace, sqlite_url


def prepare_database(workspace: Workspace) -> None:
    """The caller holds the workspace's MLflow lock."""
    if named_server():
        return
    if not _is_whole(workspace.mlflow_database):
        _create(workspace.mlflow_database, workspace.mlflow_artifacts)
    follow_move(workspace)


def _is_whole(path: Path) -> bool:
    """MLflow adds its default experiment after the last migration, so one without it holds nothing."""
    if not path.exists():
        return False
    with closing(sqlite3.connect(path)) as database:
        tables = {name for (name,) in database.execute("SELECT name FROM sqlite_master")}
        # A migration copies a table under a new name, and one that upgrades a used database may be cut short.
        filled = (name for name in tables if name.endswith(("experiments", "runs")))
        return any(database.execute(f'SELECT 1 FROM "{name}" LIMIT 1').fetchone() for name in filled)


def _create(path: Path, artifacts: Path) -> None:
    """Beside its place, since MLflow cannot carry on from a migration that was cut short."""
    # Imported here because `ui` seldom needs it.
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    prefix = ".draft-mlflow-"
    for left in path.parent.glob(f"{prefix}*"):
        shutil.rmtree(left)
    # A new name for each attempt, since MLflow keeps its connections to an address open.
    folder = Path(tempfile.mkdtemp(prefix=prefix, dir=path.parent))
    draft = folder / path.name
    SqlAlchemyStore(sqlite_url(draft), artifacts.as_uri()).engine.dispose()
    draft.replace(path)
    shutil.rmtree(folder)
