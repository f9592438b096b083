"""Checking an encoder's folder, without torch."""

from collections.abc import Sequence
from pathlib import Path

from orchestrator.recipe import Recipe, Split
from orchestrator.storage.files import is_whole, read_json

WEIGHTS = "model.safetensors"
DESCRIPTION = "encoder.json"


def damaged_encoder_files(folder: Path, recipes: Sequence[Recipe] | None = None) -> list[Path]:
    """Those missing or cut short. A saved copy for `recipes` has weights only if one runs on a trunk."""
    needed = [folder / name for name in (DESCRIPTION, "config.json", "tokenizer_config.json")]
    if damaged := [path for path in needed if not is_whole(path)]:
        return damaged
    files = {path for path in folder.iterdir() if path.suffix in (".json", ".safetensors")} - set(needed)
    # Without this file transformers may make up a tokenizer that knows no word.
    if read_json(folder / "tokenizer_config.json").get("backend") == "tokenizers":
        files.add(folder / "tokenizer.json")
    encoder = read_json(folder / DESCRIPTION)
    splits = (Split.of(recipe, encoder["layers"], encoder["splittable"]) for recipe in recipes or ())
    sharded = (folder / f"{WEIGHTS}.index.json").exists()
    if (recipes is None or any(split.frozen for split in splits)) and not sharded:
        files.add(folder / WEIGHTS)
    return [path for path in sorted(files) if not is_whole(path)]
