"""Fetching an encoder into a plain folder, and loading it from there."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from torch import nn

from orchestrator.errors import UserError
from orchestrator.files import atomic, digest_files, read_json, write_json
from orchestrator.recipe import Recipe, Split
from orchestrator.training.bert import Bert, Layer, Layers, Shape
from orchestrator.training.tensor_files import as_arrays, write_arrays

WEIGHTS = "model.safetensors"
# Those that `bert.py` implements, whose layers can run apart from each other.
SPLITTABLE_TYPES = frozenset({"bert", "roberta", "xlm-roberta"})


@cache
def _transformers() -> Any:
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
        return cls(folder, **read_json(folder / "encoder.json"))

    def split(self, recipe: Recipe) -> Split:
        return Split.of(recipe, self.layers, self.splittable)

    def max_tokens(self, recipe: Recipe) -> int:
        return min(recipe.max_tokens, self.token_limit or recipe.max_tokens)

    def load_tokenizer(self) -> Any:
        return _transformers().AutoTokenizer.from_pretrained(self.folder, trust_remote_code=False)

    def load_config(self) -> Any:
        return _transformers().AutoConfig.from_pretrained(self.folder, trust_remote_code=False)

    def load_model(self) -> Any:
        return _from_pretrained(str(self.folder))

    def blank_model(self) -> Any:
        return _transformers().AutoModel.from_config(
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
        trunk = Bert(Shape.read(self.folder), layers, first_token_only)
        if not blank:
            self._fill(trunk.model, "")
        return trunk

    def above(self, frozen: int, count: int, first_token_only: bool = False, blank: bool = False) -> Layers:
        """The `count` layers that come after the lowest `frozen`."""
        layers = [Layer(Shape.read(self.folder)) for _ in range(count)]
        for number, layer in enumerate([] if blank else layers, frozen):
            self._fill(layer, f"encoder.layer.{number}.")
        return Layers(layers, first_token_only)

    def _fill(self, module: nn.Module, prefix: str) -> None:
        path = self.folder / WEIGHTS
        try:
            with safe_open(path, "pt") as file:
                stored = file.keys()
                names = {_modern(name): name for name in stored}
                for name, tensor in module.state_dict().items():
                    tensor.copy_(file.get_tensor(names[prefix + name]))
        except (OSError, KeyError, SafetensorError) as error:
            raise UserError(f"Cannot read {path}: {error}. Restore it from a copy.") from error

    def describe_in(self, folder: Path) -> None:
        write_json(folder / "encoder.json", {k: v for k, v in asdict(self).items() if k != "folder"})


def fetch_encoder(name: str, folder: Path) -> Encoder:
    """Copy a hub model or a local one into `folder`, once.

    Every trial then starts from the same weights even if the source changes, and workers need no hub.
    """
    if not folder.exists():
        model, tokenizer = _download(name)
        config = model.config
        with atomic(folder) as draft:
            model.save_pretrained(draft)
            tokenizer.save_pretrained(draft)
            Encoder(
                folder,
                name,
                revision=digest_files(sorted(draft.iterdir())),
                layers=config.num_hidden_layers,
                width=config.hidden_size,
                splittable=_is_splittable(config),
                token_limit=_token_limit(model),
            ).describe_in(draft)
    return Encoder.read(folder)


def preview_encoder(name: str, folder: Path) -> Encoder:
    """The shape of what `fetch_encoder` would put in `folder`, with no weights fetched."""
    if folder.exists():
        return Encoder.read(folder)
    with _explained(name):
        config = _transformers().AutoConfig.from_pretrained(name, trust_remote_code=False)
        return Encoder(
            folder, name, "", config.num_hidden_layers, config.hidden_size, _is_splittable(config), None
        )


def preview_tokenizer(name: str, folder: Path) -> Any:
    with _explained(name):
        source = folder if folder.exists() else name
        return _transformers().AutoTokenizer.from_pretrained(source, trust_remote_code=False)


def _modern(name: str) -> str:
    """transformers saves an old checkpoint under the names that it came with."""
    return name.replace("LayerNorm.gamma", "LayerNorm.weight").replace("LayerNorm.beta", "LayerNorm.bias")


def _is_splittable(config: Any) -> bool:
    return config.model_type in SPLITTABLE_TYPES and not config.is_decoder


@contextmanager
def _explained(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # The hub client and transformers raise many unrelated types.
        raise UserError(
            f"The model {name!r} cannot be loaded: {str(error).splitlines()[0]}\n"
            "Give a model on huggingface.co or a folder, with a tokenizer and safetensors weights, that "
            "needs no code of its own. Offline, it must be in the Hugging Face cache already."
        ) from error


def _download(name: str) -> tuple[Any, Any]:
    # Left on, transformers asks a service outside the hub to convert a model that has no safetensors.
    os.environ["DISABLE_SAFETENSORS_CONVERSION"] = "1"
    with _explained(name):
        config = _transformers().AutoConfig.from_pretrained(name, trust_remote_code=False)
        tokenizer = _transformers().AutoTokenizer.from_pretrained(name, trust_remote_code=False)
        try:
            model = _from_pretrained(name)
        except OSError:
            if (revision := _converted_revision(name)) is None:
                raise
            model = _from_pretrained(name, revision=revision)
    if config.is_encoder_decoder or model.main_input_name != "input_ids":
        raise UserError(
            f"The model {name!r} is not a text encoder. Give one such as FacebookAI/roberta-base."
        )
    if len(tokenizer) <= len(tokenizer.all_special_tokens):
        raise UserError(f"The model {name!r} has no tokenizer files. Save its tokenizer in the same folder.")
    return model, tokenizer


def _converted_revision(name: str) -> str | None:
    """For a model published as a pickle, the hub's own bot keeps a safetensors copy in a pull request."""
    from huggingface_hub import HfApi, constants

    if Path(name).is_dir():
        return None
    if constants.is_offline_mode():
        return _cached_pull_request(name)
    requests = HfApi().get_repo_discussions(name, author="SFconvertbot", discussion_type="pull_request")
    return next((request.git_reference for request in requests), None)


def _cached_pull_request(name: str) -> str | None:
    from huggingface_hub import constants, scan_cache_dir

    repositories = scan_cache_dir().repos if Path(constants.HF_HUB_CACHE).is_dir() else []
    references = (reference for each in repositories if each.repo_id == name for reference in each.refs)
    return min((reference for reference in references if reference.startswith("refs/pr/")), default=None)


def _from_pretrained(source: str, **options: Any) -> Any:
    # Seeded, so that a weight missing from the checkpoint (an unused pooler) leaves the revision stable.
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        # fp32 whatever was stored: half-precision master weights give NaN under Adam.
        return _transformers().AutoModel.from_pretrained(
            source, dtype=torch.float32, use_safetensors=True, trust_remote_code=False, **options
        )


def _token_limit(model: Any) -> int | None:
    positions = getattr(model.config, "max_position_embeddings", None)
    if not positions or positions < 0:
        return None
    # RoBERTa's family counts positions from just past its padding index.
    padding = getattr(getattr(model, "embeddings", None), "padding_idx", None)
    return int(positions - (0 if padding is None else padding + 1))
