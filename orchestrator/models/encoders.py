"""An encoder in a plain folder: what is known of it without loading its weights, and with no torch."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path
from typing import Any

from orchestrator.models.tokenization import Window
from orchestrator.recipe import Features, Recipe
from orchestrator.storage.files import is_whole, read_json, reading, write_json

WEIGHTS = "model.safetensors"
DESCRIPTION = "encoder.json"
# For the workspace's copy. A saved model's is checked when its manifest is read.
FETCH_AGAIN = "Run the task's `sweep` command again, which fetches it."
# A layer of BERT's shape has this many times width² weights.
BERT_LAYER_WEIGHTS = 12


@cache
def quiet_transformers() -> Any:
    """Imported on first use: it takes seconds, and BERT's family does without it."""
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return transformers


@dataclass(frozen=True)
class Split:
    """How an encoder's layers are used: `frozen` in the trunk, `tuned` above it, the rest dropped."""

    frozen: int
    tuned: int
    # Whether the last layer's output is needed at the first token alone.
    first_token_only: bool = False
    # The share of that layer's weights that must then still be applied to every token.
    dense_share: float = 0.0

    def tuned_passes(self, tokens: float) -> float:
        """Tuned layers times tokens, for a text of this length."""
        saves = self.first_token_only and self.frozen > 0 and self.tuned > 0
        return self.tuned * tokens - saves * (1 - self.dense_share) * (tokens - 1)


@dataclass(frozen=True)
class LayerLayout:
    """Where a transformers model keeps its layers."""

    # The name of their list among its modules.
    path: str
    # The modules that come after the last one, such as a final norm.
    top: tuple[str, ...] = ()
    # The length of the tuple that a layer returns, or 0 for a tensor.
    outputs: int = 0
    # A layer's projections that come after its tokens have been mixed, and so act on each one alone.
    tokenwise: tuple[str, ...] = ()
    # The share of a layer's weights that lies outside them.
    dense_share: float = 1.0


@dataclass(frozen=True)
class Encoder:
    folder: Path
    name: str
    # A digest of its weights, configuration and tokenizer.
    revision: str
    layers: int
    width: int
    splittable: bool
    token_limit: int | None
    # None for an encoder that is not splittable, or that `bert.py` implements.
    layout: LayerLayout | None = None
    # Whether a token sees only those before it. None where release 1 fetched it, and did not look.
    causal: bool | None = None
    # The weights of one layer, if they were counted.
    counted_weights: int | None = None
    # False where the states between layers grow too large for half precision, as T5's do.
    fits_half_precision: bool = True

    @classmethod
    def read(cls, folder: Path) -> "Encoder":
        stored = read_json(folder / DESCRIPTION, FETCH_AGAIN)
        with reading(folder / DESCRIPTION, FETCH_AGAIN):
            if layout := stored.get("layout"):
                stored["layout"] = LayerLayout(
                    **layout | {key: tuple(layout[key]) for key in ("top", "tokenwise")}
                )
            return cls(folder, **stored)

    def describe_in(self, folder: Path) -> None:
        write_json(folder / DESCRIPTION, {k: v for k, v in asdict(self).items() if k != "folder"})

    @property
    def is_bert(self) -> bool:
        return self.splittable and self.layout is None

    @property
    def layer_weights(self) -> int:
        return self.counted_weights or BERT_LAYER_WEIGHTS * self.width**2

    @property
    def cached_poolings(self) -> tuple[str, ...]:
        """Those that a trunk's cache holds ready. Any other reads every token's states."""
        return ("last" if self.causal else "first", "mean")

    def split(self, recipe: Recipe) -> Split:
        first, dense = recipe.pooling == "first", self.layout.dense_share if self.layout else 0.0
        if recipe.tuned_layers == "all" or recipe.tuned_layers >= self.layers or not self.splittable:
            return Split(0, self.layers, first)
        share = recipe.trunk_share
        wanted = self.layers if share is None else max(1, round(share * self.layers))
        return Split(min(wanted, self.layers - recipe.tuned_layers), recipe.tuned_layers, first, dense)

    def depth_of(self, recipe: Recipe | Features) -> int:
        """How many frozen layers it runs."""
        return self.split(recipe).frozen if isinstance(recipe, Recipe) else max(recipe.depths)

    def reads_pooled(self, recipe: Recipe) -> bool:
        return not self.split(recipe).tuned and recipe.pooling in self.cached_poolings

    def window(self, recipe: Recipe | Features, paired: bool) -> Window:
        most = min(recipe.max_tokens, self.token_limit or recipe.max_tokens)
        return Window(most, recipe.truncation, recipe.prefix or "", paired)

    def load_tokenizer(self) -> Any:
        return quiet_transformers().AutoTokenizer.from_pretrained(self.folder, trust_remote_code=False)


def damaged_encoder_files(folder: Path, recipes: Sequence[Recipe | Features] | None = None) -> list[Path]:
    """Those missing or cut short. A saved copy for `recipes` has weights only if one runs on a trunk."""
    needed = [folder / name for name in (DESCRIPTION, "config.json", "tokenizer_config.json")]
    if damaged := [path for path in needed if not is_whole(path)]:
        return damaged
    files = {path for path in folder.iterdir() if path.suffix in (".json", ".safetensors")} - set(needed)
    # Without this file transformers may make up a tokenizer that knows no word.
    if read_json(folder / "tokenizer_config.json").get("backend") == "tokenizers":
        files.add(folder / "tokenizer.json")
    depths = map(Encoder.read(folder).depth_of, recipes or ())
    sharded = (folder / f"{WEIGHTS}.index.json").exists()
    if (recipes is None or any(depths)) and not sharded:
        files.add(folder / WEIGHTS)
    return [path for path in sorted(files) if not is_whole(path)]
