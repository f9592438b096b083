"""Building and loading transformers' models, with no pickle and no code from outside the library."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from torch import Tensor

from orchestrator.models.encoders import FETCH_AGAIN, WEIGHTS, quiet_transformers
from orchestrator.storage.files import reading


def load_config(source: str | Path, revision: str | None = None) -> Any:
    config = quiet_transformers().AutoConfig.from_pretrained(
        source, revision=revision, trust_remote_code=False
    )
    # A configuration may name a kernel on the hub for either, which would be fetched and run.
    config._attn_implementation = config._experts_implementation = None
    return config


def load_pretrained(source: str | Path, revision: str | None = None) -> tuple[Any, dict[str, Any]]:
    """With transformers' account of the keys that were missing or not expected."""
    config = load_config(source, revision)
    # Seeded, so that a weight missing from the checkpoint (an unused pooler) leaves the revision stable.
    with torch.random.fork_rng(devices=[]):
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

    with no_init_weights():
        model = _auto_class(config).from_config(config, dtype=torch.float32, trust_remote_code=False)
    model.tie_weights()
    return model


def text_encoder(model: Any) -> Any:
    """The part of a model that gives each token's vector."""
    encoder = model.get_encoder() if model.config.is_encoder_decoder else model
    if getattr(encoder, "pooler", None) is not None:
        encoder.pooler = None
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
    """T5's family has a class for the encoder alone, which is all that some checkpoints hold."""
    transformers = quiet_transformers()
    alone = type(config) in transformers.MODEL_FOR_TEXT_ENCODING_MAPPING
    return transformers.AutoModelForTextEncoding if alone else transformers.AutoModel
