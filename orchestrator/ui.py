"""Serve MLflow's UI for this workspace on loopback."""

from argparse import Namespace

from orchestrator.console.command import Parser, at_least, run


def parser() -> Parser:
    parser = Parser("ui", __doc__)
    parser.add_argument("--port", type=at_least(1), default=5000, help="default: 5000")
    return parser


def main(arguments: Namespace) -> None:
    # Imported here so that --help is quick.
    from orchestrator.tracking.address import named_server
    from orchestrator.tracking.server import HOST, check_port, serve
    from orchestrator.workspace.layout import Workspace

    workspace, server = Workspace(arguments.workspace), named_server()
    if server and server.startswith(("http://", "https://")):
        print(f"MLFLOW_TRACKING_URI names a server, which has its own UI: open {server}")
        return
    if not server:
        workspace.latest_sweep(None)
    check_port(arguments.port)
    address = f"http://{HOST}:{arguments.port}/#/experiments?workflowType=machine_learning"
    print(f"In a few seconds MLflow's UI is at {address}\nCtrl-C stops it.", flush=True)
    serve(workspace, arguments.port)


if __name__ == "__main__":
    run(parser(), main)
