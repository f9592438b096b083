"""Fetching an encoder, from the hub or a user's folder, into a plain folder."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import HfApi, constants, errors, scan_cache_dir, try_to_load_from_cache
from huggingface_hub.utils import httpx

from orchestrator.errors import UserError, first_few
from orchestrator.models import bert
from orchestrator.models.encoders import WEIGHTS, Encoder, damaged_encoder_files, quiet_transformers
from orchestrator.models.pretrained import blank_model, load_config, load_pretrained
from orchestrator.models.probing import layer_list, outline, probe
from orchestrator.storage.files import atomic, digest_files, is_disk_full, remove

CONVERSION_BOT = "SFconvertbot"
SAFETENSORS = (WEIGHTS, f"{WEIGHTS}.index.json")


class UnavailableError(UserError):
    """The model cannot be had from here, which says nothing against another."""


def fetch_encoder(name: str, folder: Path) -> Encoder:
    """Copy a hub model or a local one into `folder`, unless it is there and whole.

    Every trial then starts from the same weights even if the source changes, and workers need no hub.
    """
    if damaged_encoder_files(folder):
        model, tokenizer = _download(name)
        with atomic(folder) as temporary:
            # A generic backbone reads single weights by the names that the model's modules have.
            model.save_pretrained(temporary, save_original_format=model.config.model_type in bert.MODEL_TYPES)
            tokenizer.save_pretrained(temporary)
            revision = digest_files(sorted(temporary.iterdir()))
            with _explained(name):
                replace(probe(name, temporary, model, tokenizer), revision=revision).describe_in(temporary)
            if damaged_encoder_files(folder):
                remove(folder)
    encoder = Encoder.read(folder)
    if encoder.causal is None and not encoder.splittable:
        # Release 1 fetched it, and could split BERT's family alone.
        with _explained(name):
            found = probe(name, folder, load_pretrained(folder)[0], encoder.load_tokenizer())
        replace(found, revision=encoder.revision).describe_in(folder)
    return Encoder.read(folder)


def preview_encoder(name: str, folder: Path) -> Encoder:
    """The shape of what `fetch_encoder` would put in `folder`, with no weights fetched."""
    if not damaged_encoder_files(folder):
        return fetch_encoder(name, folder)
    with _explained(name):
        config = load_config(*source_of(name))
        with torch.device("meta"):
            model = blank_model(config)
        _check_reads_text(name, model)
        return outline(name, folder, model)


def preview_tokenizer(name: str, folder: Path) -> Any:
    if not damaged_encoder_files(folder):
        return Encoder.read(folder).load_tokenizer()
    with _explained(name):
        return _source_tokenizer(*source_of(name))


def source_of(name: str) -> tuple[str, str | None]:
    """A folder, or a repository with the revision that `owner/model@revision` pins."""
    source, _, revision = (name, "", "") if Path(name).is_dir() else name.partition("@")
    return source, revision or None


def _download(name: str) -> tuple[Any, Any]:
    # Left on, transformers asks a service outside the hub to convert a model that has no safetensors.
    os.environ["DISABLE_SAFETENSORS_CONVERSION"] = "1"
    source, revision = source_of(name)
    with _explained(name):
        tokenizer = _source_tokenizer(source, revision)
        try:
            model, keys = load_pretrained(source, revision)
        except OSError:
            if _has_safetensors(source, revision):
                raise
            model, keys = load_pretrained(source, _converted_revision(name))
    _check_reads_text(name, model)
    _check_loaded(name, model, keys)
    if len(tokenizer) <= len(tokenizer.all_special_tokens):
        raise UserError(f"The model {name!r} has no tokenizer files. Save its tokenizer in the same folder.")
    return model, tokenizer


def _source_tokenizer(source: str, revision: str | None) -> Any:
    # Its errors are clearer than the tokenizer's.
    load_config(source, revision)
    return quiet_transformers().AutoTokenizer.from_pretrained(
        source, revision=revision, trust_remote_code=False
    )


def _check_reads_text(name: str, model: Any) -> None:
    if model.main_input_name != "input_ids":
        raise UserError(f"The model {name!r} is not a text model. Give one such as FacebookAI/roberta-base.")


def _check_loaded(name: str, model: Any, keys: dict[str, Any]) -> None:
    """transformers would go on with random weights in place of those that it did not find."""
    missing = sorted(key for key in keys["missing_keys"] if "pooler" not in key.split("."))
    if missing:
        raise UserError(
            f"The model {name!r} lacks {len(missing):,} of the weights that a {model.config.model_type} "
            f"model needs: {first_few(missing, 3)}. "
            + (
                f"It has {first_few(sorted(keys['unexpected_keys']), 2)} instead. "
                * bool(keys["unexpected_keys"])
            )
            + "Save it with `save_pretrained` from the model itself, not from a compiled or wrapped one. "
            "A model that needs code of its own cannot be used."
        )
    path = getattr(model.config, "auto_map", None) and layer_list(model)
    if unused := sorted(key for key in keys["unexpected_keys"] if path and f"{path}." in key):
        raise UserError(
            f"The model {name!r} needs code of its own, which is never run: a {model.config.model_type} "
            f"model has no place for its weights {first_few(unused, 3)}."
        )


def _has_safetensors(source: str, revision: str | None) -> bool:
    """Only a plain "not found" counts as no: a refusal or an outage is raised as it is."""
    if Path(source).is_dir():
        return any((Path(source) / file).exists() for file in SAFETENSORS)
    if constants.is_offline_mode():
        return any(
            isinstance(try_to_load_from_cache(source, file, revision=revision), str) for file in SAFETENSORS
        )
    return any(HfApi().file_exists(source, file, revision=revision) for file in SAFETENSORS)


def _converted_revision(name: str) -> str:
    """For a model published as a pickle, the hub's own bot keeps a safetensors copy in a pull request."""
    source, revision = source_of(name)
    offline = constants.is_offline_mode()
    if not (revision or Path(source).is_dir()):
        found = _cached_pull_requests(source) if offline else _current_conversions(source)
        if reference := next(found, None):
            return reference
    raise UnavailableError(
        f"The model {name!r} has no safetensors weights{' in the Hugging Face cache' * offline}, and a "
        "pickle is never loaded. If you trust it, load it and its tokenizer with transformers, write both to "
        "one folder with `save_pretrained`, and give that folder."
        + " Or pin the pull request that converts it, as @refs/pr/N."
        * bool(revision)
    )


def _current_conversions(repository: str) -> Iterator[str]:
    """As in transformers: open, and made from the present head of the main branch."""
    api = HfApi()
    head = api.list_repo_commits(repository)[0].commit_id
    for request in api.get_repo_discussions(repository, author=CONVERSION_BOT, discussion_status="open"):
        if request.git_reference and (request.author, request.status) == (CONVERSION_BOT, "open"):
            commits = api.list_repo_commits(repository, revision=request.git_reference)
            if [commit.commit_id for commit in commits[1:2]] == [head]:
                yield request.git_reference


def _cached_pull_requests(repository: str) -> Iterator[str]:
    repositories = scan_cache_dir().repos if Path(constants.HF_HUB_CACHE).is_dir() else []
    references = (reference for each in repositories if each.repo_id == repository for reference in each.refs)
    yield from sorted(reference for reference in references if reference.startswith("refs/pr/"))


@contextmanager
def _explained(name: str) -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except Exception as error:  # The hub client and transformers raise many unrelated types.
        if is_disk_full(error):
            raise
        causes = list(_causes(error))
        unreachable = not Path(name).is_dir() and any(
            isinstance(each, OSError | httpx.HTTPError) for each in causes
        )
        mistyped = any(
            type(each) in (errors.RepositoryNotFoundError, errors.RevisionNotFoundError) for each in causes
        )
        kind = UnavailableError if unreachable and not mistyped else UserError
        raise kind(f"The model {name!r} cannot be loaded: {_reason(causes)}") from error


def _reason(causes: list[BaseException]) -> str:
    refusal = next((each for each in causes if isinstance(each, errors.HfHubHTTPError)), None)
    if isinstance(refusal, errors.GatedRepoError):
        return "it is gated. Accept its terms on huggingface.co, and set HF_TOKEN to a token of that account."
    if isinstance(refusal, errors.RevisionNotFoundError):
        return "it has no such revision. After the @, give a commit, a tag or a branch."
    if isinstance(refusal, errors.RepositoryNotFoundError):
        return "there is no such folder, or public model on huggingface.co. For a private one, set HF_TOKEN."
    if refusal is not None and (status := refusal.response.status_code) != 404:
        return f"the hub answered {status}. " + (
            "Check HF_TOKEN." if status in (401, 403) else "Try again later."
        )
    return (
        f"{(str(causes[0]).strip() or repr(causes[0])).splitlines()[0]}\n"
        "Give a model on huggingface.co or a folder, with a tokenizer and safetensors weights, that "
        "needs no code of its own. Offline, it must be in the Hugging Face cache already."
    )


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__
