"""What only a GPU can show."""

import numpy as np
import pytest
import torch

from orchestrator.models.dropout import Dropout
from orchestrator.models.fetching import fetch_encoder
from orchestrator.models.network import pretrained_network
from orchestrator.models.tokens import Tokens
from orchestrator.recipe import Recipe
from orchestrator.targets import Target, Targets
from orchestrator.training.devices import Hardware, dedicate_to_training
from orchestrator.training.fit import fit, predict
from orchestrator.training.memory import MicroBatcher
from orchestrator.training.steps import Examples
from tests.tiny_encoders import CONFIGS, OTHER_CONFIGS, write_encoder
from tests.training.folds import assert_alike, trained

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")

CUDA, CPU = (Hardware(torch.device(name), torch.float32) for name in ("cuda", "cpu"))
TARGETS = Targets((Target("a", "binary", ("no", "yes")), Target("b", "multiclass", ("x", "y", "z"))))
rng = np.random.default_rng(0)
ROWS, LENGTHS = np.arange(100), rng.integers(4, 38, 100)
TOKENS = Tokens(rng.integers(4, 20, LENGTHS.sum(), dtype=np.int32), LENGTHS, 1, 0, LENGTHS // 2)
LABELS = np.column_stack([rng.integers(2, size=100), np.eye(3)[rng.integers(3, size=100)]]).astype(np.float32)


@pytest.fixture(autouse=True)
def exact_arithmetic(monkeypatch):
    dedicate_to_training(1)
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)


@pytest.fixture
def encoder_of(tmp_path):
    return lambda kind: fetch_encoder(write_encoder(tmp_path / kind, kind), tmp_path / "fetched")


def learn(encoder, hardware, **fields):
    """The loss curve, and the probabilities afterwards."""
    recipe = Recipe(
        "", **{"pooling": "mean", "batch_size": 8, "learning_rate": 1e-3, "loss": "focal"} | fields
    )
    torch.manual_seed(0)
    network = pretrained_network(recipe, TARGETS, encoder)
    # Each device draws other dropout masks.
    network.eval().train = lambda mode=True: network
    examples = Examples(TOKENS, LABELS, None, ROWS)
    curve = fit(network, recipe, examples, hardware, np.random.default_rng(0), id, MicroBatcher(), None)
    return np.array(curve)[:, 1], predict(network, TOKENS, ROWS, hardware, id, MicroBatcher())


def assert_close(one, other, tolerance):
    for ours, theirs in zip(one, other, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance)


@pytest.mark.parametrize("kind", [*CONFIGS, *OTHER_CONFIGS])
def test_an_encoder_learns_on_a_gpu_what_it_learns_on_a_cpu(kind, encoder_of):
    encoder = encoder_of(kind)
    assert_close(learn(encoder, CUDA), learn(encoder, CPU), 2e-3)


@pytest.mark.parametrize("precision", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("pooling", ["first", "mean"])
def test_half_precision_learns_nearly_the_same(encoder_of, precision, pooling):
    encoder, half = encoder_of("bert"), Hardware(CUDA.device, precision)
    assert_close(learn(encoder, half, pooling=pooling), learn(encoder, CPU, pooling=pooling), 0.05)


@pytest.mark.parametrize(
    "fields",
    [{"tuned_layers": 0}, {"tuned_layers": 1}, {"tuned_layers": 2, "pooling": "first", "head_start": 640}],
)
def test_a_fold_on_a_trunk_is_the_cpus(new_fold, monkeypatch, fields):
    monkeypatch.setattr(Dropout, "forward", lambda self, inputs: inputs)
    monkeypatch.setattr(
        "orchestrator.models.bert.functional.scaled_dot_product_attention",
        lambda *given, attend=torch.nn.functional.scaled_dot_product_attention: attend(*given[:4]),
    )
    fields = fields | {"epochs": 6, "learning_rate": 1e-3}
    assert_alike(trained(new_fold(**fields), CUDA), trained(new_fold(**fields), CPU), 5e-3)
