"""An ensemble, a student or an export in MLflow's model format: writing, logging and registering it."""

import hashlib
import json
import re
import shutil
import tempfile
from collections.abc import Callable
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

import mlflow.pyfunc
import pandas as pd
from mlflow import MlflowClient
from mlflow.entities import LoggedModel, LoggedModelOutput
from mlflow.entities.model_registry import ModelVersion
from mlflow.exceptions import MlflowException
from mlflow.models import Model, ModelSignature
from mlflow.types import ColSpec, ParamSchema, ParamSpec, Schema
from mlflow.utils.file_utils import local_file_uri_to_path
from mlflow.utils.mlflow_tags import MLFLOW_MODEL_VERSIONS
from mlflow.utils.uri import is_local_uri

from orchestrator.errors import SweepError, UserError
from orchestrator.exporting.description import is_export
from orchestrator.exporting.destination import PARTS
from orchestrator.serving.columns import Columns, Described, empty_frame
from orchestrator.serving.manifest import MANIFEST, SCORES
from orchestrator.shipped import read_manifest
from orchestrator.storage.files import digest, link_or_copy
from orchestrator.storage.workspace import Workspace
from orchestrator.tracking import model_loader
from orchestrator.tracking.database import repair_database
from orchestrator.tracking.experiment import Experiment
from orchestrator.tracking.store import cause_of, long_waits, named_server, short_waits, tracking_uri

# Never this package: on a package index its name is someone else's. Its code goes with the model.
REQUIREMENTS = (
    "annotated-types",
    "emoji",
    "joblib",
    "mlflow",
    "numpy",
    "pandas",
    "safetensors",
    "scikit-learn",
    "scipy",
    "starlette",
    "tokenizers",
)
FOR_AN_ENSEMBLE = ("huggingface-hub", "psutil", "sentencepiece", "threadpoolctl", "torch", "transformers")
FOR_AN_EXPORT = ("onnxruntime",)
PACKAGE = Path(__file__).resolve().parents[1]

# Anything else is refused by MLflow, or is syntax in a `models:/` address.
MODEL_NAME = r"\w([\w .-]{0,200}\w)?"


def register_folder(
    workspace: Workspace, folder: Path, kind: str, name: str, warn: Callable[[str], None]
) -> str:
    """A student or an export, in a run of its own. Returns the model's URI."""
    task = read_manifest(folder).task
    try:
        with workspace.working(task), short_waits():
            repair_database(workspace, warn)
            experiment = Experiment(workspace, task)
            run, status = experiment.start(f"{kind} {folder.name}", kind, {"path": str(folder)}), "FAILED"
            try:
                uri, status = log_model(experiment, run, folder, name, kind), "FINISHED"
            finally:
                experiment.client.set_terminated(run, status)
    except Exception as error:  # MLflow, its database and its HTTP client share no base class.
        raise SweepError(f"The {kind} is saved, but not registered as {name!r}: {cause_of(error)}") from None
    return uri


def log_model(
    experiment: Experiment, run_id: str, folder: Path, register_as: str | None, kind: str = "ensemble"
) -> str:
    """The model's URI. A folder that is whole in the store already is not sent again."""
    if register_as is not None:
        check_model_name(register_as)
    # An ensemble's folder is named after its content. The model also holds this release's code.
    content = folder.name if kind == "ensemble" else digest(*map(_file_digest, _files(folder, kind)))
    key = digest(content, version("orchestrator"))
    model = _logged(experiment, key) or _log(experiment, run_id, folder, key, f"{kind}-{content[:6]}", kind)
    experiment.client.log_outputs(run_id, [LoggedModelOutput(model.model_id, step=0)])
    if register_as is None:
        return f"models:/{model.model_id}"
    return f"models:/{register_as}/{_register(experiment.client, model, run_id, register_as)}"


def registered_ensemble(workspace: Workspace, task: str, name: str) -> Path | None:
    """The task's folder that is the name's newest version, if the store can say."""
    if not (named_server() or workspace.mlflow_database.exists()):
        return None
    # MLflow, its database and its HTTP client share no base class. Registering will report the fault.
    with suppress(Exception), short_waits():
        client = MlflowClient(tracking_uri(workspace))
        if newest := _newest_version(client, name):
            folder = workspace.ensemble_folder(
                task, Path(client.get_run(newest.run_id).data.tags["path"]).name
            )
            return folder if folder.is_dir() else None
    return None


def check_model_name(name: str) -> None:
    """Before the long work."""
    if not re.fullmatch(MODEL_NAME, name):
        raise UserError(
            f"{name!r} cannot name a model in MLflow. Give --register a name of letters and digits, "
            "with spaces, dots, hyphens or underscores between them."
        )


def signature(manifest: Described) -> ModelSignature:
    answer = empty_frame(manifest, Columns(probabilities=manifest.calibrated))
    return ModelSignature(
        Schema([ColSpec("string", name) for name in manifest.text_columns]),
        # Any of them can be null: a parent may exclude a child.
        Schema([ColSpec(_type_of(column), name, required=False) for name, column in answer.items()]),
        ParamSchema([ParamSpec(name, "boolean", False) for name in model_loader.SWITCHES]),
    )


def local_folder(location: str) -> Path | None:
    return Path(local_file_uri_to_path(location)) if is_local_uri(location, False) else None


def _logged(experiment: Experiment, key: str) -> LoggedModel | None:
    for model in experiment.client.search_logged_models([experiment.id], f"tags.content = '{key}'"):
        destination = local_folder(model.artifact_location)
        if model.status == "READY" and (
            destination is None or model.tags.get("files") == _fingerprint(destination)
        ):
            return model
    return None


def _fingerprint(destination: Path) -> str:
    """It changes when a file is cut or deleted, and not with the bytecode that loading leaves."""
    files = (path for path in destination.rglob("*") if path.is_file() and path.suffix != ".pyc")
    return digest({path.relative_to(destination).as_posix(): path.stat().st_size for path in files})


def _log(experiment: Experiment, run_id: str, folder: Path, key: str, name: str, kind: str) -> LoggedModel:
    """MLflow's own `log_model` would copy the weights twice, and works only on the global tracking URI."""
    client = experiment.client
    model = client.create_logged_model(experiment.id, name, run_id, {"content": key}, model_type="classifier")
    status = "FAILED"
    try:
        if destination := local_folder(model.artifact_location):
            _write_model(folder, destination, model, kind)
            client.set_logged_model_tags(model.model_id, {"files": _fingerprint(destination)})
        else:
            # Beside the folder, where hard links to it can be made.
            with tempfile.TemporaryDirectory(prefix=".draft-", dir=folder.parent) as temporary:
                _write_model(folder, Path(temporary), model, kind)
                with long_waits():
                    client.log_model_artifacts(model.model_id, temporary)
        status = "READY"
    finally:
        client.finalize_logged_model(model.model_id, status)
    return model


def _write_model(ensemble: Path, destination: Path, logged: LoggedModel, kind: str) -> None:
    manifest, files = read_manifest(ensemble), _files(ensemble, kind)
    needs = sorted([*REQUIREMENTS, *(FOR_AN_EXPORT if is_export(ensemble) else FOR_AN_ENSEMBLE)])
    described = Model(
        artifact_path=logged.artifact_location,
        run_id=logged.source_run_id,
        model_uuid=logged.model_id,
        model_id=logged.model_id,
        # Given to `save_model`, it would bring a warning that there is no example text.
        signature=signature(manifest),
        model_size_bytes=sum(path.stat().st_size for path in files),
    )
    mlflow.pyfunc.save_model(
        str(destination),
        loader_module=model_loader.__name__,
        code_paths=[str(PACKAGE)],
        mlflow_model=described,
        # Without a local part such as `+cpu`, which a package index does not know.
        pip_requirements=[f"{name}=={version(name).partition('+')[0]}" for name in needs],
    )
    # MLflow copies the code with the modes that it was installed with. What it writes follows the umask.
    code = destination / "code"
    for path in code.rglob("*"):
        shutil.copymode(code if path.is_dir() else destination / "MLmodel", path)
    for path in files:
        copy = destination / model_loader.ENSEMBLE / path.relative_to(ensemble)
        copy.parent.mkdir(parents=True, exist_ok=True)
        # A folder that the user named may be changed in place, and a link would change with it.
        (link_or_copy if kind == "ensemble" else shutil.copyfile)(path, copy)


def _files(folder: Path, kind: str) -> list[Path]:
    """The model's own. A user's other files may lie beside a student or an export."""
    own = PARTS["export"] if kind == "export" else (MANIFEST, "encoders", "members")
    files = (path for path in folder.rglob("*") if path.is_file() and path != folder / SCORES)
    return sorted(path for path in files if kind == "ensemble" or path.relative_to(folder).parts[0] in own)


def _file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _register(client: MlflowClient, model: LoggedModel, run_id: str, name: str) -> str:
    """The number of the name's newest version, which is made unless it is this model already."""
    try:
        client.create_registered_model(name)
    except MlflowException as error:
        if error.error_code not in ("RESOURCE_ALREADY_EXISTS", "ALREADY_EXISTS"):
            raise
    if (newest := _newest_version(client, name)) and newest.source == model.artifact_location:
        return str(newest.version)
    # Given `models:/ID` as the source, a database store would look it up under the global tracking URI.
    made = client.create_model_version(name, model.artifact_location, run_id, model_id=model.model_id)
    # The UI links a model to its versions by this tag.
    links = [
        *json.loads(model.tags.get(MLFLOW_MODEL_VERSIONS, "[]")),
        {"name": name, "version": made.version},
    ]
    client.set_logged_model_tags(model.model_id, {MLFLOW_MODEL_VERSIONS: json.dumps(links)})
    return str(made.version)


def _newest_version(client: MlflowClient, name: str) -> ModelVersion | None:
    """Unity Catalog refuses `order_by`."""
    versions, page = list[ModelVersion](), None
    while True:
        versions += (found := client.search_model_versions(f"name = '{name}'", page_token=page))
        if not (page := found.token):
            return max(versions, key=lambda each: int(each.version), default=None)


def _type_of(column: pd.Series) -> str:
    return {"i": "long", "f": "double"}.get(column.dtype.kind, "string")
