"""MLflow's UI for a workspace, on loopback."""

import os
import socket
import sys
from typing import NoReturn

from filelock import FileLock

from orchestrator.errors import UserError
from orchestrator.tracking.address import named_server, tracking_uri
from orchestrator.tracking.database import prepare_database
from orchestrator.workspace.layout import Workspace

HOST = "127.0.0.1"


def check_port(port: int) -> None:
    try:
        socket.create_server((HOST, port)).close()
    except (OSError, OverflowError) as error:
        raise UserError(f"Port {port} cannot be used ({error}). Give another with --port.") from None


def serve(workspace: Workspace, port: int) -> NoReturn:
    """This process becomes MLflow's, which stops its worker on Ctrl-C and on SIGTERM."""
    if not named_server():
        with FileLock(workspace.mlflow_lock):
            prepare_database(workspace)
    options = {
        "--backend-store-uri": tracking_uri(workspace),
        "--artifacts-destination": str(workspace.mlflow_artifacts),
        "--host": HOST,
        "--port": str(port),
        "--workers": "1",
        "--uvicorn-opts": "--log-level warning",
    }
    command = [
        sys.executable,
        "-m",
        "mlflow",
        "server",
        *(f"{flag}={value}" for flag, value in options.items()),
    ]
    # Its job runner is several more processes, for features that this UI has no use for.
    os.execve(sys.executable, command, {**os.environ, "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"})
