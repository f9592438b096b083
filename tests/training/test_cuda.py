"""What only a GPU can show."""

import numpy as np
import pytest
import torch

from orchestrator.models.dropout import Dropout
from orchestrator.models.fetching import fetch_encoder
from orchestrator.models.heads import MultiTaskHead
from orchestrator.models.network import pretrained_network
from orchestrator.models.tokens import Tokens
from orchestrator.recipe import Recipe
from orchestrator.targets import Target, Targets
from orchestrator.training import graphs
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
# The encoders of the built-in spaces, and others that the docs say are captured.
CAPTURED = {"bert", "roberta", "xlm_roberta", "deberta", "deberta_conv", "mpnet", "modernbert"}


@pytest.fixture
def replays(monkeypatch):
    dedicate_to_training(1)
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    replay, seen = torch.cuda.CUDAGraph.replay, []
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda graph: seen.append(replay(graph)))
    return seen


@pytest.fixture
def encoder_of(tmp_path):
    return lambda kind: fetch_encoder(write_encoder(tmp_path / kind, kind), tmp_path / "fetched")


def learn(encoder, hardware, dropout=False, rows=ROWS, **fields):
    """The loss curve, and the probabilities afterwards."""
    recipe = Recipe(
        "", **{"pooling": "mean", "batch_size": 8, "learning_rate": 1e-3, "loss": "focal"} | fields
    )
    torch.manual_seed(0)
    network = pretrained_network(recipe, TARGETS, encoder)
    if not dropout:
        network.eval().train = lambda mode=True: network
    examples = Examples(TOKENS, LABELS, None, rows)
    curve = fit(network, recipe, examples, hardware, np.random.default_rng(0), id, MicroBatcher(), None)
    return np.array(curve)[:, 1], predict(network, TOKENS, ROWS, hardware, id, MicroBatcher())


def assert_close(one, other, tolerance):
    for ours, theirs in zip(one, other, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance)


@pytest.mark.parametrize("kind", [*CONFIGS, *OTHER_CONFIGS])
def test_an_encoder_learns_on_a_gpu_what_it_learns_on_a_cpu(kind, encoder_of, replays, caplog):
    caplog.set_level("DEBUG", graphs.__name__)
    encoder = encoder_of(kind)
    assert_close(learn(encoder, CUDA), learn(encoder, CPU), 2e-3)
    assert len(replays) > 20 or kind not in CAPTURED


@pytest.mark.parametrize("precision", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("pooling", ["first", "mean"])
def test_half_precision_learns_nearly_the_same(encoder_of, replays, precision, pooling):
    encoder, half = encoder_of("bert"), Hardware(CUDA.device, precision)
    assert_close(learn(encoder, half, pooling=pooling), learn(encoder, CPU, pooling=pooling), 0.05)
    assert len(replays) > 20


def test_each_replay_draws_its_own_dropout(encoder_of, replays):
    one_batch = {"rows": ROWS[:1], "epochs": 12, "learning_rate": 0.0}
    losses, _ = learn(encoder_of("bert"), CUDA, dropout=True, **one_batch)
    assert len(replays) > 6 and np.abs(np.diff(losses)).min() > 1e-6


@pytest.mark.parametrize(
    "uncapturable",
    [
        lambda vector: vector.sum().item(),
        lambda vector: vector[vector > 0],
        lambda vector: torch.rand(()),
        lambda vector: torch.tensor([1.0, 2.0], device=vector.device),
    ],
    ids=["reading", "selecting", "drawing on the host", "sending"],
)
def test_a_model_that_cannot_be_captured_takes_plain_steps(encoder_of, replays, monkeypatch, uncapturable):
    encoder, forward = encoder_of("bert"), MultiTaskHead.forward
    wanted = learn(encoder, CPU)
    with monkeypatch.context() as patched:
        patched.setattr(
            MultiTaskHead, "forward", lambda *given: (uncapturable(given[1][0]), forward(*given))[1]
        )
        assert_close(learn(encoder, CUDA), wanted, 2e-3)
    assert not replays
    # The next fold in the same worker is none the worse.
    learn(encoder, CUDA, dropout=True)
    assert replays


def test_a_capture_that_runs_out_of_memory_costs_no_step(encoder_of, replays, monkeypatch):
    encoder, forward = encoder_of("bert"), MultiTaskHead.forward

    def greedy(head, pooled):
        if replays and pooled[0].is_cuda and torch.cuda.is_current_stream_capturing():
            torch.empty(2**42, device="cuda")
        return forward(head, pooled)

    monkeypatch.setattr(MultiTaskHead, "forward", greedy)
    assert_close(learn(encoder, CUDA), learn(encoder, CPU), 2e-3)
    assert 0 < len(replays) < 20


@pytest.mark.parametrize(
    "fields",
    [{"tuned_layers": 0}, {"tuned_layers": 1}, {"tuned_layers": 2, "pooling": "first", "head_start": 640}],
)
def test_a_fold_on_a_trunk_is_the_cpus(new_fold, replays, monkeypatch, fields):
    monkeypatch.setattr(Dropout, "forward", lambda self, inputs: inputs)
    monkeypatch.setattr(
        "orchestrator.models.bert.functional.scaled_dot_product_attention",
        lambda *given, attend=torch.nn.functional.scaled_dot_product_attention: attend(*given[:4]),
    )
    fields = fields | {"epochs": 6, "learning_rate": 1e-3}
    assert_alike(trained(new_fold(**fields), CUDA), trained(new_fold(**fields), CPU), 5e-3)
    assert replays
