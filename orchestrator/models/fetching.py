"""Fetching an encoder, from the hub or a user's folder, into a plain folder."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from orchestrator.errors import UserError
from orchestrator.models.encoder_files import damaged_encoder_files
from orchestrator.models.encoders import Encoder, load_pretrained, quiet_transformers
from orchestrator.storage.files import atomic, digest_files, remove

# Those that `bert.py` implements, whose layers can run apart from each other.
SPLITTABLE_TYPES = frozenset({"bert", "roberta", "xlm-roberta"})


def fetch_encoder(name: str, folder: Path) -> Encoder:
    """Copy a hub model or a local one into `folder`, unless it is there and whole.

    Every trial then starts from the same weights even if the source changes, and workers need no hub.
    """
    if damaged_encoder_files(folder):
        model, tokenizer = _download(name)
        config = model.config
        with atomic(folder) as temporary:
            model.save_pretrained(temporary)
            tokenizer.save_pretrained(temporary)
            Encoder(
                folder,
                name,
                revision=digest_files(sorted(temporary.iterdir())),
                layers=config.num_hidden_layers,
                width=config.hidden_size,
                splittable=_is_splittable(config),
                token_limit=_token_limit(model),
            ).describe_in(temporary)
            if damaged_encoder_files(folder):
                remove(folder)
    return Encoder.read(folder)


def preview_encoder(name: str, folder: Path) -> Encoder:
    """The shape of what `fetch_encoder` would put in `folder`, with no weights fetched."""
    if not damaged_encoder_files(folder):
        return Encoder.read(folder)
    with _explained(name):
        config = quiet_transformers().AutoConfig.from_pretrained(name, trust_remote_code=False)
        return Encoder(
            folder, name, "", config.num_hidden_layers, config.hidden_size, _is_splittable(config), None
        )


def preview_tokenizer(name: str, folder: Path) -> Any:
    with _explained(name):
        source = name if damaged_encoder_files(folder) else folder
        return quiet_transformers().AutoTokenizer.from_pretrained(source, trust_remote_code=False)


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
        config = quiet_transformers().AutoConfig.from_pretrained(name, trust_remote_code=False)
        tokenizer = quiet_transformers().AutoTokenizer.from_pretrained(name, trust_remote_code=False)
        try:
            model = load_pretrained(name)
        except OSError:
            if (revision := _converted_revision(name)) is None:
                raise
            model = load_pretrained(name, revision=revision)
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


def _token_limit(model: Any) -> int | None:
    positions = getattr(model.config, "max_position_embeddings", None)
    if not positions or positions < 0:
        return None
    # RoBERTa's family counts positions from just past its padding index.
    padding = getattr(getattr(model, "embeddings", None), "padding_idx", None)
    return int(positions - (0 if padding is None else padding + 1))
