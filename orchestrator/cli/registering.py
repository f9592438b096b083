"""`--register` for a student or an export. MLflow is slow to import, so only that flag does it."""

from argparse import Namespace

from orchestrator.cli.output import Output
from orchestrator.storage.workspace import Workspace


def check_name(name: str | None) -> None:
    """Before the long work."""
    if name is not None:
        from orchestrator.tracking.models import check_model_name

        check_model_name(name)


def registered(arguments: Namespace, kind: str, output: Output) -> str | None:
    """The URI of the model in the command's `output` folder."""
    if arguments.register is None:
        return None
    from orchestrator.tracking.models import register_folder

    workspace, folder = Workspace(arguments.workspace), arguments.output.resolve()
    uri = register_folder(workspace, folder, kind, arguments.register, output.say)
    output.say(f"MLflow model: {uri}")
    return uri
