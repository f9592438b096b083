"""An encoder in a plain folder: loading it whole, or some of its layers."""

import shutil
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from torch import nn

from orchestrator.models.bert import Bert, BertConfig, Layer, Layers
from orchestrator.models.encoder_files import DESCRIPTION, WEIGHTS
from orchestrator.recipe import Recipe, Split
from orchestrator.storage.files import read_json, reading, write_json
from orchestrator.storage.tensor_files import as_arrays, write_arrays

# For the workspace's copy. A saved model's is checked when its manifest is read.
FETCH_AGAIN = "Run the task's `sweep` command again, which fetches it."


@cache
def quiet_transformers() -> Any:
    """Imported on first use: it takes seconds, and a head on a cached trunk does without it."""
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return transformers


@dataclass(frozen=True)
class Encoder:
    """What is known about a fetched encoder without loading its weights."""

    folder: Path
    name: str
    # A digest of its weights, configuration and tokenizer.
    revision: str
    layers: int
    width: int
    splittable: bool
    token_limit: int | None

    @classmethod
    def read(cls, folder: Path) -> "Encoder":
        return cls(folder, **read_json(folder / DESCRIPTION, FETCH_AGAIN))

    def split(self, recipe: Recipe) -> Split:
        return Split.of(recipe, self.layers, self.splittable)

    def max_tokens(self, recipe: Recipe) -> int:
        return min(recipe.max_tokens, self.token_limit or recipe.max_tokens)

    def load_tokenizer(self) -> Any:
        return quiet_transformers().AutoTokenizer.from_pretrained(self.folder, trust_remote_code=False)

    def load_config(self) -> Any:
        return quiet_transformers().AutoConfig.from_pretrained(self.folder, trust_remote_code=False)

    def load_model(self) -> Any:
        return load_pretrained(str(self.folder))

    def blank_model(self) -> Any:
        return quiet_transformers().AutoModel.from_config(
            self.load_config(), dtype=torch.float32, trust_remote_code=False
        )

    def copy(self, folder: Path, layers: int) -> None:
        """A copy that holds the weights of the lowest `layers` only, or no weights for 0."""
        folder.mkdir(parents=True)
        for path in self.folder.iterdir():
            if path.is_file() and not path.match("model*.safetensors*"):
                shutil.copyfile(path, folder / path.name)
        if layers:
            config = folder / "config.json"
            write_json(config, read_json(config) | {"num_hidden_layers": layers})
            write_arrays(folder / WEIGHTS, as_arrays(self.trunk(layers).model.state_dict()), {"format": "pt"})

    def trunk(self, layers: int, first_token_only: bool = False, blank: bool = False) -> Bert:
        """A splittable encoder's lowest `layers`. A `blank` one has no weights until some are loaded."""
        trunk = Bert(BertConfig.read(self.folder), layers, first_token_only)
        if not blank:
            self._fill(trunk.model, "")
        return trunk

    def above(self, frozen: int, count: int, first_token_only: bool = False, blank: bool = False) -> Layers:
        """The `count` layers that come after the lowest `frozen`."""
        layers = [Layer(BertConfig.read(self.folder)) for _ in range(count)]
        for number, layer in enumerate([] if blank else layers, frozen):
            self._fill(layer, f"encoder.layer.{number}.")
        return Layers(layers, first_token_only)

    def _fill(self, module: nn.Module, prefix: str) -> None:
        path = self.folder / WEIGHTS
        with reading(path, FETCH_AGAIN), safe_open(path, "pt") as file:
            stored = file.keys()
            names = {_modern(name): name for name in stored}
            for name, tensor in module.state_dict().items():
                tensor.copy_(file.get_tensor(names[prefix + name]))

    def describe_in(self, folder: Path) -> None:
        write_json(folder / DESCRIPTION, {k: v for k, v in asdict(self).items() if k != "folder"})


def _modern(name: str) -> str:
    """transformers saves an old checkpoint under the names that it came with."""
    return name.replace("LayerNorm.gamma", "LayerNorm.weight").replace("LayerNorm.beta", "LayerNorm.bias")


def load_pretrained(source: str, **options: Any) -> Any:
    # Seeded, so that a weight missing from the checkpoint (an unused pooler) leaves the revision stable.
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        # fp32 whatever was stored: half-precision master weights give NaN under Adam.
        return quiet_transformers().AutoModel.from_pretrained(
            source, dtype=torch.float32, use_safetensors=True, trust_remote_code=False, **options
        )
