"""Where the built-in tasks and search spaces are."""

from pathlib import Path
from typing import Literal


def bundled_folder(name: Literal["tasks", "search_spaces"]) -> Path:
    """A wheel holds them inside the package; a checkout holds them beside it."""
    package = Path(__file__).resolve().parent
    in_checkout = (package.parent / "pyproject.toml").is_file() and (package.parent / name).is_dir()
    return package.parent / name if in_checkout else package / "bundled" / name
