"""Opening what is shipped: a saved ensemble, or its ONNX export."""

from pathlib import Path
from typing import TYPE_CHECKING

from orchestrator.exporting.description import Description, is_export
from orchestrator.serving.manifest import Manifest

if TYPE_CHECKING:
    from orchestrator.serving.labeller import Labeller


def read_manifest(folder: Path) -> Manifest | Description:
    return Description.read(folder) if is_export(folder) else Manifest.read(folder)


def open_folder(folder: Path, trust_code: bool = False, device: str | None = None) -> "Labeller":
    # Imported here because each needs a slow library that the other does without.
    if is_export(folder):
        from orchestrator.exporting.ensemble import ExportedEnsemble

        return ExportedEnsemble(folder)
    from orchestrator.serving.ensemble import Ensemble
    from orchestrator.training.devices import named_device

    return Ensemble(folder, trust_code, named_device(device) if device else None)
