"""On tensors that only claim to be on a GPU, torch refuses a mix of devices as it would on a real one."""

import ctypes
import socket
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode

from orchestrator.models.backbones import Stages
from orchestrator.models.fetching import fetch_encoder
from orchestrator.models.network import pretrained_network
from orchestrator.recipe import Recipe
from orchestrator.training.devices import Hardware
from orchestrator.training.memory import MicroBatcher
from orchestrator.training.optimizer import AdamW
from orchestrator.training.steps import Examples, Steps
from tests.tiny_encoders import CONFIGS, OTHER_CONFIGS, write_encoder
from tests.training.test_cuda import LABELS, ROWS, TARGETS, TOKENS

CUDA = Hardware(torch.device("cuda:0"), torch.float32)
BATCH = TOKENS.batch(ROWS[:8])
C10 = Path(torch.__file__).parent / "lib" / "libc10.so"
# Places in c10's table of device guards.
CUDA_GUARD, META_GUARD = 1, 14

pytestmark = pytest.mark.skipif(
    torch.backends.cuda.is_built() or not C10.exists(), reason="is for the CPU build of torch on Linux"
)


@pytest.fixture
def faking(monkeypatch):
    """This build has no guard for CUDA, and so refuses even fake tensors. Meta's does nothing."""
    table = "_ZN3c104impl26device_guard_impl_registryE"
    guards = (ctypes.c_void_p * (META_GUARD + 1)).in_dll(ctypes.CDLL(C10), table)
    guards[CUDA_GUARD] = guards[META_GUARD]
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda self: self)
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("the network was called"))
    # The library would otherwise answer for the hub, and hide the call.
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_, **__: pytest.fail("a host was looked up"))
    yield FakeTensorMode(allow_non_fake_inputs=True)
    guards[CUDA_GUARD] = None


def on_cuda(module):
    """As `module.to`, which cannot swap a real tensor's data for a fake one's."""
    for each in module.modules():
        for name, weight in each.named_parameters(recurse=False):
            setattr(each, name, torch.nn.Parameter(weight.to(CUDA.device), weight.requires_grad))
        for name, buffer in each.named_buffers(recurse=False):
            setattr(each, name, buffer.to(CUDA.device))
    return module


def step_and_predict(network, recipe, batch):
    inputs = SimpleNamespace(lengths=TOKENS.lengths, batch=lambda _: batch)
    scaler = torch.amp.GradScaler(enabled=False)

    def backward():
        """Autograd's engine asks for a real stream. Its gradients lie where the forward pass ran."""
        for weight in network.parameters():
            weight.grad = torch.zeros_like(weight)

    scaler.scale = lambda _: SimpleNamespace(backward=backward)
    state = SimpleNamespace(network=network.train(), optimizer=AdamW(network, recipe, 1), scaler=scaler)
    loss = Steps(state, recipe, Examples(inputs, LABELS, None, ROWS), CUDA, MicroBatcher()).take(0, ROWS[:8])
    with torch.no_grad():
        found = network.eval().probabilities(batch.to(CUDA.device))
    assert (loss.device, found.device, found.shape) == (CUDA.device, CUDA.device, (8, TARGETS.width))


@pytest.mark.parametrize("kind", [*CONFIGS, *OTHER_CONFIGS])
def test_every_backbone_trains_and_predicts_whole_and_on_a_trunk(kind, tmp_path, faking):
    encoder = fetch_encoder(write_encoder(tmp_path / kind, kind), tmp_path / "fetched")
    whole = Recipe("", pooling="mean", loss="focal")
    top = Recipe("", pooling=encoder.cached_poolings[0], loss="weighted", head="hmtl", tuned_layers=1)
    networks = [pretrained_network(each, TARGETS, encoder) for each in [whole, *[top] * encoder.splittable]]
    trunk = encoder.splittable and Stages(encoder, [depth := encoder.split(top).frozen], normed=False).eval()
    with faking:
        step_and_predict(on_cuda(networks[0]), whole, BATCH)
        if trunk:
            with torch.no_grad():
                states = dict(on_cuda(trunk)(BATCH.to(CUDA.device)))[depth]
            step_and_predict(on_cuda(networks[1]), top, states)


def test_a_tensor_that_is_left_on_the_cpu_is_caught(tiny, tmp_path, faking):
    recipe = Recipe("", pooling="mean")
    network = pretrained_network(recipe, TARGETS, fetch_encoder(tiny["bert"], tmp_path))
    network.pool = lambda states, mask: states[:, 0] * torch.ones(states.shape[-1])
    with faking, pytest.raises(RuntimeError, match="same device"):
        step_and_predict(on_cuda(network), recipe, BATCH)
