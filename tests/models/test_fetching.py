"""Getting an encoder from a folder, or from a stand-in for the hub on loopback."""

import hashlib
import json
import re
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit

import huggingface_hub
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from orchestrator.errors import UserError
from orchestrator.models.backbones import backbone_of
from orchestrator.models.fetching import UnavailableError, fetch_encoder
from orchestrator.search.space_files import load_space
from orchestrator.storage.files import read_json, write_json
from tests.sweeping import plan
from tests.tiny_encoders import write_encoder

WEIGHTS, NAME = "model.safetensors", "owner/model"


def commit_of(revision):
    return hashlib.sha1(revision.encode()).hexdigest()


class Hub(BaseHTTPRequestHandler):
    """One repository. Each pull request is (author, status, the revision that it was made from)."""

    def do_GET(self):
        hub, path = self.server, unquote(urlsplit(self.path).path)
        if found := re.fullmatch(rf"/{NAME}/resolve/(.+)/([^/]+)", path):
            revision = next((each for each in hub.files if found[1] in (each, commit_of(each))), None)
            if revision is None:
                return self.answer(404, code="RevisionNotFound")
            if refusal := hub.refused.get((revision, found[2])):
                return self.answer(refusal[0], code=refusal[1])
            content = hub.files[revision].get(found[2])
            return (
                self.answer(200, content, revision)
                if content
                else self.answer(404, b"", revision, "EntryNotFound")
            )
        if found := re.search("/commits/(.+)", path):
            history = [
                found[1],
                *(made for n, (*_, made) in hub.requests.items() if found[1].endswith(f"/{n}")),
            ]
            rest = {"authors": [], "date": "2025-01-01T00:00:00.000Z", "title": "", "message": ""}
            return self.answer(
                200, json.dumps([{"id": commit_of(each), **rest} for each in history]).encode()
            )
        if path.endswith("/discussions"):
            rest = {"title": "", "isPullRequest": True, "createdAt": "2025-01-01T00:00:00.000Z"}
            rest["repo"] = {"name": NAME, "type": "model"}
            listed = [
                {"num": number, "author": {"name": author}, "status": status, **rest}
                for number, (author, status, _) in hub.requests.items()
            ]
            return self.answer(
                200, json.dumps({"discussions": listed, "count": len(listed), "start": 0}).encode()
            )
        return self.answer(404, code="EntryNotFound" if NAME in path else "RepoNotFound")

    do_HEAD = do_GET

    def answer(self, status, content=b"", revision="main", code=""):
        self.send_response(status)
        self.send_header("Content-Length", str(len(content)))
        self.send_header("X-Repo-Commit", commit_of(revision))
        self.send_header("ETag", hashlib.sha1(content).hexdigest())
        self.send_header("X-Error-Code", code)
        self.end_headers()
        self.wfile.write(content * (self.command == "GET"))

    def log_message(self, *_):
        pass


def files_of(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


@pytest.fixture
def hub(tiny, tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.files, server.requests, server.refused = {"main": files_of(tiny["bert"])}, {}, {}
        address = f"http://127.0.0.1:{server.server_port}"
        constants = {
            "ENDPOINT": address,
            "HUGGINGFACE_CO_URL_TEMPLATE": address + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(tmp_path / "hub"),
            "HF_HUB_OFFLINE": False,
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
            "HF_HUB_DISABLE_TELEMETRY": True,
        }
        for name, value in constants.items():
            monkeypatch.setattr(huggingface_hub.constants, name, value)
        monkeypatch.setattr(huggingface_hub.hf_api.api, "endpoint", address)
        monkeypatch.setattr(transformers.utils.hub.hf_api(), "endpoint", address)
        monkeypatch.setattr("huggingface_hub.utils._http.time.sleep", lambda seconds: None)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def convert(hub, author="SFconvertbot", status="open", made_from="main"):
    hub.files["refs/pr/1"], hub.requests[1] = dict(hub.files["main"]), (author, status, made_from)


def test_a_pinned_revision_is_the_one_fetched(hub, tiny, tmp_path):
    hub.files["v1"] = files_of(tiny["roberta"])
    types = [
        read_json(fetch_encoder(name, tmp_path / name[-2:]).folder / "config.json")["model_type"]
        for name in (NAME, f"{NAME}@v1")
    ]
    assert types == ["bert", "roberta"]
    with pytest.raises(UserError, match="no such revision"):
        fetch_encoder(f"{NAME}@v2", tmp_path / "v2")


def test_a_current_conversion_stands_in_for_a_pickle(hub, tmp_path):
    convert(hub)
    del hub.files["main"][WEIGHTS]
    assert fetch_encoder(NAME, tmp_path / "fetched").layers == 3
    with pytest.raises(UserError, match="no safetensors weights"):
        fetch_encoder(f"{NAME}@main", tmp_path / "pinned")


@pytest.mark.parametrize("flaw", [{"status": "closed"}, {"made_from": "older"}, {"author": "someone"}])
def test_no_other_pull_request_does(hub, tmp_path, flaw):
    convert(hub, **flaw)
    del hub.files["main"][WEIGHTS]
    with pytest.raises(UnavailableError, match=r"no safetensors weights.*`save_pretrained`"):
        fetch_encoder(NAME, tmp_path / "fetched")


@pytest.mark.parametrize(
    ("refusal", "words"),
    [
        ((403, ""), "403. Check HF_TOKEN"),
        ((429, ""), "429. Try again"),
        ((403, "GatedRepo"), "gated.*HF_TOKEN"),
    ],
)
def test_a_refusal_is_named_and_leads_to_no_pull_request(hub, tmp_path, refusal, words):
    convert(hub)
    hub.refused["main", WEIGHTS] = refusal
    with pytest.raises(UnavailableError, match=words):
        fetch_encoder(NAME, tmp_path / "fetched")


def test_an_encoder_that_cannot_be_had_is_left_out_while_another_remains(
    hub, tiny, made_up_data, tmp_path, capsys
):
    hub.refused["main", WEIGHTS] = (429, "")
    planner = plan(tmp_path, "pcl_sub1", made_up_data, {"encoder": [NAME, tiny["bert"]]})
    assert planner.space.values("encoder") == [tiny["bert"]] == [planner.next().trial.recipe.encoder]
    assert re.search(f"'{NAME}' cannot be loaded.*429.*left out", capsys.readouterr().out)
    listed = [{"encoder": NAME}, {"encoder": tiny["bert"]}]
    for parameters, others in (({"encoder": NAME}, {}), ({}, {"recipes": listed})):
        with pytest.raises(UserError, match="429"):
            plan(tmp_path, "pcl_sub1", made_up_data, parameters, **others)


def rewritten(folder, change, **config):
    source = Path(write_encoder(folder, "bert"))
    save_file(
        change({name: each.clone() for name, each in load_file(source / WEIGHTS).items()}), source / WEIGHTS
    )
    write_json(source / "config.json", read_json(source / "config.json") | config)
    return str(source)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (
            lambda all: {f"_orig_mod.{k}": v for k, v in all.items()},
            r"lacks 53 .*embeddings\.LayerNorm.*_orig_mod",
        ),
        (
            lambda all: {k.replace("intermediate", "mlp"): v for k, v in all.items()},
            r"lacks 6 .*0\.intermediate",
        ),
        (
            lambda all: {**all, "encoder.layer.0.gate": torch.ones(2)},
            r"code of its own.*encoder\.layer\.0\.gate",
        ),
    ],
)
def test_a_checkpoint_that_would_load_in_part_is_refused(tmp_path, change, words):
    source = rewritten(tmp_path / "source", change, auto_map={"AutoModel": "own.Model"})
    with pytest.raises(UserError, match=words):
        fetch_encoder(source, tmp_path / "fetched")
    assert not (tmp_path / "fetched").exists()


def test_a_pickle_is_not_loaded_whatever_names_it(tmp_path):
    source = Path(rewritten(tmp_path / "source", dict, transformers_weights="adapter_model.bin"))
    weights = load_file(source / WEIGHTS)
    torch.save(weights, source / "adapter_model.bin")
    (source / WEIGHTS).unlink()
    with pytest.raises(UserError, match="pickle"):
        fetch_encoder(str(source), tmp_path / "fetched")
    index = {"metadata": {}, "weight_map": dict.fromkeys(weights, "adapter_model.bin")}
    write_json(source / f"{WEIGHTS}.index.json", index)
    with pytest.raises(UserError, match="pickle"):
        fetch_encoder(str(source), tmp_path / "fetched")


def test_a_quantized_model_is_refused(tmp_path):
    source = rewritten(tmp_path / "source", dict, quantization_config={"quant_method": "fp8"})
    with pytest.raises(UserError, match="quantized"):
        fetch_encoder(source, tmp_path / "fetched")


def test_a_mistyped_name_is_an_error_even_beside_another_encoder(hub, tiny, made_up_data, tmp_path):
    with pytest.raises(UserError, match="no such folder, or public model"):
        plan(tmp_path, "pcl_sub1", made_up_data, {"encoder": [tiny["bert"], "owner/modle"]})


def test_a_missing_pooler_is_no_fault(tmp_path):
    source = rewritten(tmp_path / "source", lambda all: {k: v for k, v in all.items() if "pooler" not in k})
    assert fetch_encoder(source, tmp_path / "fetched").splittable


@pytest.mark.parametrize("kind", ["deberta", "distilbert", "modernbert"])
def test_training_on_cuda_asks_the_hub_for_no_kernel(tmp_path, monkeypatch, kind):
    source = Path(write_encoder(tmp_path / "source", kind))
    config = read_json(source / "config.json")
    write_json(source / "config.json", config | {"attn_implementation": "owner/attention-kernel"})
    backbone = backbone_of(fetch_encoder(str(source), tmp_path / "fetched"))
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda *_: (9, 0))
    for part in (backbone.whole(), backbone.whole(blank=True), backbone.upper(1, 1)):
        part.model._kernels_device = torch.device("cuda")
        assert part.train().model.training and not part.model.use_kernels


def test_an_encoder_that_release_1_could_not_split_is_looked_at_again(tiny, tmp_path):
    first = fetch_encoder(tiny["deberta"], tmp_path / "fetched")
    kept = {key: getattr(first, key) for key in ("name", "revision", "layers", "width", "token_limit")}
    write_json(first.folder / "encoder.json", kept | {"splittable": False})
    assert fetch_encoder(tiny["deberta"], first.folder) == first and first.splittable
    # A sweep that release 1 began goes on with recipes like those that it has.
    space = load_space("table", [first.name])
    layers = [space.knowing({first.name: first}, old).first_recipe({}).tuned_layers for old in (False, True)]
    assert layers == [1, "all"]


def test_offline_a_model_published_as_a_pickle_loads_from_its_cached_conversion(tmp_path, tiny, monkeypatch):
    for module in ("huggingface_hub.constants", "huggingface_hub.utils._cache_manager"):
        monkeypatch.setattr(f"{module}.HF_HUB_CACHE", str(tmp_path / "hub"), raising=False)
    cached = tmp_path / "hub" / "models--owner--model"

    def store(reference, commit, ignore=None):
        shutil.copytree(tiny["bert"], cached / "snapshots" / commit, ignore=ignore)
        (cached / "refs" / reference).parent.mkdir(parents=True, exist_ok=True)
        (cached / "refs" / reference).write_text(commit)

    store("main", "a" * 40, shutil.ignore_patterns("*.safetensors"))
    with pytest.raises(UserError, match="safetensors"):
        fetch_encoder("owner/model", tmp_path / "fetched")
    store("refs/pr/7", "b" * 40)
    assert fetch_encoder("owner/model", tmp_path / "fetched").layers == 3
