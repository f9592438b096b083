"""The encoder that is written out here, against transformers' own."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from orchestrator.models import bert, dropout
from orchestrator.models.backbones import backbone_of, copy_encoder
from orchestrator.models.fetching import fetch_encoder
from orchestrator.models.network import pretrained_network
from orchestrator.models.pretrained import load_pretrained
from orchestrator.models.tokens import Tokens
from orchestrator.recipe import Recipe
from orchestrator.storage.files import read_json, write_json
from orchestrator.targets import Target, Targets
from orchestrator.training.devices import Hardware
from orchestrator.training.memory import MicroBatcher
from orchestrator.training.steps import Examples, Steps

# Id 1 is padding, which a text may also hold.
TOKENS = Tokens(np.array([0, 5, 9, 1, 7, 2, 0, 2, 0, 8, 8, 2], np.int32), np.array([6, 2, 4]), 1, 0)


@pytest.fixture(params=["bert", "roberta"])
def encoder(request, tiny, tmp_path):
    return fetch_encoder(tiny[request.param], tmp_path / "fetched")


@pytest.mark.parametrize("activation", ["gelu", "relu"])
@pytest.mark.parametrize(("fused", "first_token_only"), [(False, False), (True, False), (False, True)])
def test_outputs_and_gradients_are_those_of_transformers(
    encoder, monkeypatch, activation, fused, first_token_only
):
    config = encoder.folder / "config.json"
    write_json(config, read_json(config) | {"hidden_act": activation})
    monkeypatch.setattr(bert, "UNFUSED_ATTENTION", () if fused else ("cpu",))
    ours, theirs = (
        backbone_of(encoder).whole(first_token_only).eval(),
        load_pretrained(encoder.folder)[0].eval(),
    )
    batch = TOKENS.batch(np.arange(3))
    mask = batch.mask
    found, wanted = ours(batch), theirs(batch.inputs, mask.long()).last_hidden_state
    found, wanted = (each[:, 0] if first_token_only else each[mask] for each in (found, wanted))
    torch.testing.assert_close(found, wanted, atol=1e-5, rtol=0)
    for states in (found, wanted):
        states.sin().sum().backward()
    for name, parameter in ours.model.named_parameters():
        gradient = torch.zeros_like(parameter) if parameter.grad is None else parameter.grad
        # transformers never trains the rows of the padding id.
        rows = slice(2, None) if name.endswith("embeddings.weight") else slice(None)
        torch.testing.assert_close(gradient[rows], theirs.get_parameter(name).grad[rows], atol=1e-3, rtol=0)


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this torch has no oneDNN")
@pytest.mark.parametrize("first_token_only", [False, True])
def test_predictions_are_the_same_by_either_library(encoder, monkeypatch, first_token_only):
    monkeypatch.setattr(bert, "ONEDNN_IS_FASTER", True)
    trunk, batch = backbone_of(encoder).whole(first_token_only).eval(), TOKENS.batch(np.arange(3))
    wanted = trunk(batch)
    with torch.no_grad():
        torch.testing.assert_close(trunk(batch), wanted, atol=1e-5, rtol=0)


def test_a_copy_has_todays_names_and_transformers_loads_it(encoder, tmp_path):
    weights = load_file(path := encoder.folder / "model.safetensors")
    old = {
        name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): tensor.clone()
        for name, tensor in weights.items()
    }
    save_file(old, path)
    copy_encoder(encoder, tmp_path / "copy", depth=2)
    loaded = transformers.AutoModel.from_pretrained(tmp_path / "copy")
    assert len(loaded.encoder.layer) == 2
    for name, tensor in loaded.state_dict().items():
        assert name.startswith("pooler") or torch.equal(tensor, weights[name]), name


@pytest.mark.parametrize("pooling", ["first", "mean"])
def test_a_batch_reads_nothing_back_from_its_device(encoder, pooling):
    """The meta device holds no values, so it refuses whatever would make the host wait for a GPU."""
    hardware, recipe = (
        Hardware(torch.device("meta"), torch.float32),
        Recipe("", pooling=pooling, loss="focal"),
    )
    network = pretrained_network(recipe, Targets((Target("a", "binary", ("no", "yes")),)), encoder)
    examples = Examples(TOKENS, np.array([[0], [1], [np.nan]], np.float32), None, np.arange(3))
    state = SimpleNamespace(
        network=network.to("meta").train(), scaler=torch.amp.GradScaler("cpu", enabled=False)
    )
    loss = Steps(state, recipe, examples, hardware, MicroBatcher())._add_up(np.arange(3), [slice(None)])
    assert loss.is_meta and network.head.last[0].weight.grad.is_meta


@pytest.mark.parametrize("count", [100_000, dropout.DRAWS + 1])
def test_dropout_drops_its_share_afresh_each_time_and_follows_the_seed(count):
    layer, ones = dropout.Dropout(0.2), torch.ones(count)
    torch.manual_seed(0)
    first, second = layer(ones), layer(ones)
    assert first.unique().tolist() == [0, 1.25] and float(first.mean()) == pytest.approx(1, abs=0.01)
    assert float(((first == 0) & (second == 0)).float().mean()) == pytest.approx(0.2**2, abs=0.005)
    torch.manual_seed(0)
    assert torch.equal(layer(ones), first) and layer.eval()(ones) is ones
