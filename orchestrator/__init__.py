"""Search, track and vote text classifiers for skewed, multi-label and hierarchical labels."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from orchestrator.errors import UserError

if TYPE_CHECKING:
    from orchestrator.serving.ensemble import Ensemble

__all__ = ["UserError", "load_ensemble"]


def load_ensemble(folder: str | os.PathLike[str]) -> "Ensemble":
    """Open a saved ensemble. Its `predict(texts)` gives a DataFrame with a row for each text."""
    # Imported here because torch is slow to import, and most commands do without it.
    from orchestrator.serving.ensemble import Ensemble

    return Ensemble(Path(folder))
