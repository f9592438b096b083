"""A saved ensemble in MLflow's model format: its files, this package's code, a signature and requirements."""

import shutil
from importlib.metadata import version
from pathlib import Path

import mlflow.pyfunc
import numpy as np
import pandas as pd
from mlflow.entities import LoggedModel
from mlflow.models import Model, ModelSignature
from mlflow.types import ColSpec, ParamSchema, ParamSpec, Schema

from orchestrator.files import link_or_copy
from orchestrator.serving.columns import as_frame
from orchestrator.serving.manifest import SCORES, Manifest
from orchestrator.tracking import model_loader
from orchestrator.voting.votes import Vote

# Never this package: on a package index its name is someone else's. Its code goes with the model.
REQUIREMENTS = (
    "emoji",
    "huggingface-hub",
    "joblib",
    "mlflow",
    "numpy",
    "pandas",
    "safetensors",
    "scikit-learn",
    "scipy",
    "sentencepiece",
    "tokenizers",
    "torch",
    "transformers",
)
PACKAGE = Path(__file__).resolve().parents[1]


def write_model(ensemble: Path, place: Path, logged: LoggedModel) -> None:
    manifest = Manifest.read(ensemble)
    files = [path for path in ensemble.rglob("*") if path.is_file() and path != ensemble / SCORES]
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
        str(place),
        loader_module=model_loader.__name__,
        code_paths=[str(PACKAGE)],
        mlflow_model=described,
        # Without a local part such as `+cpu`, which a package index does not know.
        pip_requirements=[f"{name}=={version(name).partition('+')[0]}" for name in REQUIREMENTS],
    )
    # MLflow copies the code with the modes that it was installed with. What it writes follows the umask.
    code = place / "code"
    for path in code.rglob("*"):
        shutil.copymode(code if path.is_dir() else place / "MLmodel", path)
    for path in files:
        link_or_copy(path, place / model_loader.ENSEMBLE / path.relative_to(ensemble))


def signature(manifest: Manifest) -> ModelSignature:
    nothing = np.empty((0, manifest.targets.width), dtype=np.float32)
    answer = as_frame(manifest.targets, Vote(nothing, nothing), ungated=False)
    return ModelSignature(
        Schema([ColSpec("string", name) for name in manifest.text_columns]),
        # Any of them can be null: a parent may exclude a child.
        Schema([ColSpec(_type_of(column), name, required=False) for name, column in answer.items()]),
        ParamSchema([ParamSpec("ungated", "boolean", False)]),
    )


def _type_of(column: pd.Series) -> str:
    return {"i": "long", "f": "double"}.get(column.dtype.kind, "string")
