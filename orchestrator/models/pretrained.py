"""Building and loading transformers' models, with no pickle and no code from outside the library."""

import threading
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from safetensors import safe_open
from torch import Tensor

from orchestrator.errors import UserError
from orchestrator.models.encoders import FETCH_AGAIN, WEIGHTS, quiet_transformers
from orchestrator.storage.files import reading

# transformers patches torch for the whole process while it builds a model.
_building = threading.Lock()
# These have a class for the encoder alone, which is all that some checkpoints hold.
T5_TYPES = ("t5", "mt5", "umt5")


def load_config(source: str | Path, revision: str | None = None) -> Any:
    config = quiet_transformers().AutoConfig.from_pretrained(
        source, revision=revision, trust_remote_code=False
    )
    # A configuration may name a kernel on the hub for either, which would be fetched and run.
    config._attn_implementation = config._experts_implementation = None
    # Or a file for the weights, which may be a pickle.
    vars(config).pop("transformers_weights", None)
    if getattr(config, "quantization_config", None):
        raise UserError(f"The model {str(source)!r} is quantized, and cannot be tuned. Give the original.")
    return config


def load_pretrained(source: str | Path, revision: str | None = None) -> tuple[Any, dict[str, Any]]:
    """With transformers' account of the keys that were missing or not expected."""
    config = load_config(source, revision)
    # Seeded, so that a weight missing from the checkpoint (an unused pooler) leaves the revision stable.
    with _building, torch.random.fork_rng(devices=[]), patch("torch.load", _refuse_pickle):
        torch.default_generator.manual_seed(0)
        model, keys = _auto_class(config).from_pretrained(
            source,
            config=config,
            revision=revision,
            # Whatever was stored: half-precision master weights give NaN under Adam.
            dtype=torch.float32,
            use_safetensors=True,
            trust_remote_code=False,
            # Left on, `train()` on CUDA fetches native code from the hub, and fails in an offline worker.
            use_kernels=False,
            output_loading_info=True,
        )
    return model, keys


def blank_model(config: Any) -> Any:
    """Its weights are allocated and never touched, so those that are then dropped cost nothing."""
    from transformers.initialization import no_init_weights

    with _building, no_init_weights():
        model = _auto_class(config).from_config(config, dtype=torch.float32, trust_remote_code=False)
    model.tie_weights()
    return model


def text_encoder(model: Any) -> Any:
    """The part of a model that gives each token's vector."""
    encoder = model.get_encoder() if model.config.is_encoder_decoder else model
    if getattr(encoder, "pooler", None) is not None:
        encoder.pooler = torch.nn.Identity()
    if hasattr(encoder.config, "use_cache"):
        encoder.config.use_cache = False
    return encoder


def fill(folder: Path, tensors: Iterable[tuple[Tensor, Sequence[str]]]) -> None:
    """Reads each tensor from the folder's weights, under any one of its names."""
    path = folder / WEIGHTS
    with reading(path, FETCH_AGAIN), safe_open(path, "pt") as file, torch.no_grad():
        keys = file.keys()
        stored = {_modern(name): name for name in keys}
        for tensor, names in tensors:
            tensor.copy_(file.get_tensor(stored[next((name for name in names if name in stored), names[0])]))


def _modern(name: str) -> str:
    """transformers saves an old checkpoint under the names that it came with."""
    return name.replace("LayerNorm.gamma", "LayerNorm.weight").replace("LayerNorm.beta", "LayerNorm.bias")


def _auto_class(config: Any) -> Any:
    transformers = quiet_transformers()
    return transformers.AutoModelForTextEncoding if config.model_type in T5_TYPES else transformers.AutoModel


def _refuse_pickle(file: object, *_: object, **__: object) -> None:
    """An index of safetensors shards may list one."""
    raise UserError(f"The model's weights include {file}, and a pickle is never loaded. Convert it.")
