"""Serve MLflow's UI for this workspace on loopback, at a link that carries a token."""

from argparse import Namespace
from functools import partial

from orchestrator.cli.command import Parser, at_least, run


def parser() -> Parser:
    parser = Parser("ui", __doc__)
    parser.add_argument("--port", type=at_least(1), default=5000, help="default: 5000")
    return parser


def main(arguments: Namespace) -> None:
    # Imported here so that --help is quick.
    from orchestrator.storage.workspace import Workspace
    from orchestrator.tracking.server import serve
    from orchestrator.tracking.store import named_server, without_credentials

    workspace, server = Workspace(arguments.workspace), named_server()
    if server and server.startswith(("http://", "https://")):
        print(f"MLFLOW_TRACKING_URI names a server, which has its own UI: open {without_credentials(server)}")
        return
    task = None if server else workspace.current_sweep(None).task
    serve(workspace, task, arguments.port, partial(print, flush=True))


if __name__ == "__main__":
    run(parser(), main)
