"""Search, track and vote text classifiers for skewed, multi-label and hierarchical labels."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from orchestrator.errors import SweepError, UserError

if TYPE_CHECKING:
    from orchestrator.api import train
    from orchestrator.serving.labeller import Labeller

__all__ = ["SweepError", "UserError", "load_ensemble", "train"]


def load_ensemble(folder: str | os.PathLike[str], trust_code: bool = False) -> "Labeller":
    """Open a saved ensemble or its export. `predict(texts)` gives a DataFrame with a row for each text.

    `trust_code` lets an ensemble import the head or pooling that it was trained with as a plug-in.
    """
    from orchestrator.shipped import open_folder

    return open_folder(Path(folder).expanduser(), trust_code)


def __getattr__(name: str) -> Any:
    # Every command imports this module, and most do without pandas.
    if name == "train":
        from orchestrator.api import train

        return train
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
