"""Search, track and vote text classifiers for skewed, multi-label and hierarchical labels."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from orchestrator.errors import SweepError, UserError

if TYPE_CHECKING:
    from orchestrator.api import train
    from orchestrator.model import Model

__all__ = ["SweepError", "UserError", "load_ensemble", "train"]


def load_ensemble(
    folder: str | os.PathLike[str], trust_code: bool = False, device: str | None = None
) -> "Model":
    """Open a saved ensemble, a student or an export. `predict(texts)` gives a row for each text.

    `trust_code` lets an ensemble import the head or pooling that it was trained with as a plug-in.
    `device` is "cpu" or "cuda:N", and by default the first GPU. An export runs on the CPU.
    """
    from orchestrator.model import Model

    model = Model(Path(folder), trust_code, device)
    # A fault of the folder shows now, and not at the first text.
    _ = model.labeller
    return model


def __getattr__(name: str) -> Any:
    # Every command imports this module, and most do without pandas.
    if name == "train":
        from orchestrator.api import train

        return train
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
