"""Serve MLflow's UI for this workspace on loopback, at a link that carries a token."""

from argparse import Namespace
from functools import partial

from orchestrator.cli.command import Parser, at_least, run


def parser() -> Parser:
    parser = Parser("ui", __doc__)
    parser.add_argument("task", nargs="?", metavar="TASK", help="default: that of the latest sweep")
    parser.add_sweep()
    parser.add_argument("--port", type=at_least(1), default=5000, help="default: 5000")
    return parser


def main(arguments: Namespace) -> None:
    # Imported here so that --help is quick.
    from orchestrator.cli.lookup import task_named
    from orchestrator.storage.workspace import Workspace
    from orchestrator.tracking.server import serve
    from orchestrator.tracking.store import named_server, without_credentials

    workspace, server = Workspace(arguments.workspace, arguments.sweep), named_server()
    if server and server.startswith(("http://", "https://")):
        print(f"MLFLOW_TRACKING_URI names a server, which has its own UI: open {without_credentials(server)}")
        return
    may_be_empty = server and not (arguments.task or arguments.sweep)
    sweep = None if may_be_empty else workspace.current_sweep(task_named(arguments.task, workspace))
    serve(workspace, sweep, arguments.port, partial(print, flush=True))


if __name__ == "__main__":
    run(parser(), main)
