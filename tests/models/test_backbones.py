"""The contract of a backbone, on a tiny random model of each architecture."""

import numpy as np
import onnxruntime
import pytest
import torch
import transformers
from torch.utils.flop_counter import FlopCounterMode

from orchestrator.exporting.graph import Fp32, Graph
from orchestrator.exporting.tracing import place, trace
from orchestrator.models.backbones import Stages, backbone_of, copy_encoder
from orchestrator.models.batch import Batch
from orchestrator.models.encoders import Encoder
from orchestrator.models.fetching import fetch_encoder, preview_encoder
from orchestrator.models.tokenization import Window
from orchestrator.models.tokens import tokenize
from orchestrator.recipe import Recipe
from orchestrator.rows import pair_texts
from orchestrator.storage.tensor_files import as_arrays
from orchestrator.training.devices import Hardware
from orchestrator.training.memory import MicroBatcher
from orchestrator.training.trunk import LiveStates, Trunk
from orchestrator.training.trunk_files import TrunkStates, read_pooled, write_chunk
from orchestrator.training.trunk_outputs import TrunkOutput
from tests.sweeping import FP32
from tests.tiny_encoders import CONFIGS, LAYERS, OTHER_CONFIGS, WORDS, write_encoder

KINDS = [kind for kind in CONFIGS | OTHER_CONFIGS if kind != "albert"]
DECODERS = ("qwen3", "gpt2")
TEXTS = [pair_texts([" ".join(WORDS[:n]), " ".join(WORDS[n : 2 * n + 1])]) for n in (9, 1, 4)]
STATES = TrunkOutput(2, pooled=False)
CLOSE = {"atol": 2e-5, "rtol": 1e-4}


@pytest.fixture(scope="module", params=KINDS)
def encoder(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    return fetch_encoder(write_encoder(folder / request.param, request.param), folder / "fetched")


@pytest.fixture(scope="module")
def tokens(encoder):
    return tokenize(encoder.load_tokenizer(), TEXTS, Window(32, paired=True))


@pytest.fixture
def batch(tokens):
    return tokens.batch(np.arange(len(TEXTS)))


def by_transformers(encoder, batch):
    """The user's own folder, with nothing of this package's between."""
    model = transformers.AutoModel.from_pretrained(encoder.name).eval()
    model = model.get_encoder() if model.config.is_encoder_decoder else model
    return model, model(**model_inputs(model, batch)).last_hidden_state


def model_inputs(model, batch):
    segments = {"token_type_ids": batch.segments} if getattr(model.config, "type_vocab_size", 0) > 1 else {}
    return {"input_ids": batch.inputs, "attention_mask": batch.mask.long(), **segments}


def cache(chunk, encoder, tokens, *outputs):
    rows = np.arange(len(TEXTS))
    arrays = Trunk(encoder, outputs, tokens, FP32).run(rows, lambda _: None, MicroBatcher())
    write_chunk(chunk, tokens, rows, arrays)
    return [chunk]


def backward(states, mask):
    """A loss that a final norm does not flatten."""
    (states[mask] * torch.linspace(-1, 2, states.shape[-1])).sin().sum().backward()


def test_what_is_found_out(encoder, tmp_path):
    assert encoder.splittable and encoder.layers == LAYERS
    assert encoder.causal == encoder.name.endswith(DECODERS)
    preview = preview_encoder(encoder.name, tmp_path / "absent")
    assert preview.splittable and (preview.width, preview.layer_weights) == (
        encoder.width,
        encoder.layer_weights,
    )


@pytest.mark.parametrize("depth", [0, 1, 2])
def test_the_split_model_has_the_whole_models_outputs_and_gradients(encoder, batch, depth):
    model, wanted = by_transformers(encoder, batch)
    backbone = backbone_of(encoder)
    if depth:
        with torch.no_grad():
            states = Batch(backbone.lower(depth).eval()(batch), batch.mask)
    upper = (backbone.upper(depth, LAYERS - depth) if depth else backbone.whole()).eval()
    found = upper(states if depth else batch)
    torch.testing.assert_close(found[batch.mask], wanted[batch.mask], **CLOSE)

    for each in (found, wanted):
        backward(each, batch.mask)
    # Matched by value, since the weights are random and the names differ.
    theirs = {p.detach().numpy().tobytes(): [] for p in model.parameters()}
    for p in model.parameters():
        theirs[p.detach().numpy().tobytes()].append(p.grad)
    tuned = [p for p in upper.parameters() if p.requires_grad and p.grad is not None]
    for p in tuned:
        # transformers never trains an embedding's row for the padding id.
        rows = slice(2, None) if not depth and p.ndim == 2 and len(p) > 2 else slice(None)
        gradients = [each for each in theirs[p.detach().numpy().tobytes()] if each is not None]
        assert any(torch.allclose(p.grad[rows], each[rows], atol=1e-3, rtol=1e-3) for each in gradients)
    # Nothing of the layers above the cut is left frozen.
    layers = next(m for m in model.modules() if isinstance(m, torch.nn.ModuleList) and len(m) == LAYERS)
    reached = {p.detach().numpy().tobytes() for p in layers[depth:].parameters() if p.grad is not None}
    assert reached <= {p.detach().numpy().tobytes() for p in tuned}


def test_the_last_layer_may_skip_all_tokens_but_the_first(encoder, batch):
    backbone, found = backbone_of(encoder), []
    with torch.no_grad():
        states = Batch(backbone.lower(1).eval()(batch), batch.mask)
    for first_token_only in (False, True):
        upper = backbone.upper(1, 2, first_token_only).eval()
        with FlopCounterMode(display=False) as counter:
            first = upper(states)[:, :1]
        backward(first, batch.mask[:, :1])
        gradients = [torch.zeros_like(p) if p.grad is None else p.grad for p in upper.parameters()]
        found.append((first, gradients, counter.get_total_flops()))
    (*whole, dear), (*short, cheap) = found
    torch.testing.assert_close(short, whole, atol=1e-4, rtol=1e-3)
    # The planner's price.
    split = encoder.split(Recipe("", tuned_layers=2))
    length = batch.mask.shape[1]
    assert cheap / dear == pytest.approx(split.tuned_passes(length) / (2 * length), abs=0.12)
    assert (cheap < dear) != encoder.causal


def test_a_deeper_trunk_goes_on_from_a_lower_one(encoder, batch):
    backbone = backbone_of(encoder)
    states = backbone.lower(1).eval()(batch)
    onward = backbone.upper(1, 1, top=False).eval()(Batch(states, batch.mask))
    torch.testing.assert_close(onward[batch.mask], backbone.lower(2).eval()(batch)[batch.mask], **CLOSE)


@torch.no_grad()
def test_one_pass_gives_the_whole_models_states_at_every_depth(encoder, batch):
    model, last = by_transformers(encoder, batch)
    layers = next(m for m in model.modules() if isinstance(m, torch.nn.ModuleList) and len(m) == LAYERS)
    wanted = []
    # What the next layer is given, since a convolution may lie between the two.
    for layer in layers[1:]:
        layer.register_forward_pre_hook(
            lambda _, given, named: wanted.append(given[0] if given else named["hidden_states"]),
            with_kwargs=True,
        )
    model(**model_inputs(model, batch))
    stages = Stages(encoder, [3, 1, 2], normed=True).eval()
    found = dict(stages(batch))
    for depth, states in zip((1, 2), wanted, strict=True):
        torch.testing.assert_close(found[depth].inputs[batch.mask], states[batch.mask], **CLOSE)
    torch.testing.assert_close(stages.normed(found[LAYERS])[batch.mask], last[batch.mask], **CLOSE)


def test_a_saved_copy_holds_the_trunk_and_stored_weights_the_rest(encoder, batch, tmp_path):
    copy_encoder(encoder, tmp_path / "copy", depth=2)
    weights = backbone_of(encoder).upper(2, 1).state_dict()
    copied = backbone_of(Encoder.read(tmp_path / "copy"))
    upper = copied.upper(2, 1, blank=True).eval()
    upper.load_state_dict(weights)
    found = upper(Batch(copied.lower(2).eval()(batch), batch.mask))
    torch.testing.assert_close(found[batch.mask], by_transformers(encoder, batch)[1][batch.mask], **CLOSE)
    whole = (encoder.folder / "model.safetensors").stat().st_size
    assert (tmp_path / "copy" / "model.safetensors").stat().st_size < whole
    assert sum(each.nbytes for each in weights.values()) < whole / 2


def test_the_cache_holds_what_the_whole_model_gives(encoder, tokens, batch, tmp_path):
    wanted, rows = by_transformers(encoder, batch)[1].detach(), np.arange(len(TEXTS))
    half = {"atol": 2e-2, "rtol": 0}
    trunk = Trunk(encoder, [STATES], tokens, FP32)
    chunks = cache(tmp_path / "chunk", encoder, tokens, STATES, TrunkOutput(LAYERS, pooled=True))
    cached = TrunkStates(chunks, tokens, 2).batch(rows)
    found = backbone_of(encoder).upper(2, 1).eval()(cached)
    torch.testing.assert_close(found[batch.mask], wanted[batch.mask], **half)
    torch.testing.assert_close(LiveStates(trunk).batch(rows).inputs, cached.inputs, atol=1e-2, rtol=0)

    by_hand = {"first": lambda row: row[0], "last": lambda row: row[-1], "mean": lambda row: row.mean(0)}
    for name in encoder.cached_poolings:
        vectors = torch.stack(
            [by_hand[name](row[real]) for row, real in zip(wanted, batch.mask, strict=True)]
        )
        np.testing.assert_allclose(read_pooled(chunks, tokens.keys, LAYERS, name), vectors, **half)


def test_a_trunk_runs_under_autocast(encoder, tokens):
    outputs, rows = [TrunkOutput(2, pooled=True)], np.arange(len(TEXTS))
    reduced = Trunk(encoder, outputs, tokens, Hardware(torch.device("cpu"), torch.bfloat16))
    found, wanted = (
        trunk.pool_all(rows, lambda _: None, MicroBatcher())["mean-2"]
        for trunk in (reduced, Trunk(encoder, outputs, tokens, FP32))
    )
    np.testing.assert_allclose(found, wanted, atol=0.15)


def test_its_graph_gives_the_same_at_lengths_that_it_was_not_traced_at(encoder, batch, tmp_path):
    backbone, given = (
        backbone_of(encoder),
        {"ids": batch.inputs, "mask": batch.mask, "segments": batch.segments},
    )
    with (tmp_path / "model.onnx.data").open("wb") as file:
        graph = Graph(file)
        ids, mask, segments = (
            graph.input(name, 9 if name == "mask" else 7, ["rows", "tokens"]) for name in given
        )
        first_only = not encoder.causal
        lower, upper = backbone.lower(1), backbone.upper(1, 2, first_only)
        states = place(
            trace(lower, None, True), as_arrays(lower.state_dict()), Fp32(graph), ids, mask, segments
        )
        output = place(trace(upper, encoder.width), as_arrays(upper.state_dict()), Fp32(graph), states, mask)
        graph.output("states", output, ["rows", "tokens", encoder.width])
    graph.save(tmp_path / "model.onnx")
    session, wanted = (
        onnxruntime.InferenceSession(tmp_path / "model.onnx"),
        by_transformers(encoder, batch)[1],
    )
    # A whole batch, and one row that has no padding.
    for rows in (slice(None), slice(1)):
        [found] = session.run(None, {name: each[rows].numpy() for name, each in given.items()})
        read = (slice(None), 0) if first_only else batch.mask[rows]
        torch.testing.assert_close(torch.from_numpy(found)[read], wanted[rows][read], atol=1e-4, rtol=1e-4)


def test_a_model_that_cannot_be_split_is_tuned_whole(tmp_path):
    albert = fetch_encoder(write_encoder(tmp_path / "albert", "albert"), tmp_path / "fetched")
    split = albert.split(Recipe("", tuned_layers=1))
    assert not albert.splittable and (split.frozen, split.tuned) == (0, LAYERS)
    batch = tokenize(albert.load_tokenizer(), TEXTS, Window(32, paired=True)).batch(np.arange(3))
    torch.testing.assert_close(backbone_of(albert).whole().eval()(batch), by_transformers(albert, batch)[1])


def test_states_too_large_for_half_precision_are_cached_in_full(tmp_path):
    source = write_encoder(tmp_path / "t5", "t5")
    model = transformers.AutoModel.from_pretrained(source)
    model.encoder.block[0].layer[1].DenseReluDense.wo.weight.data *= 1e6
    model.save_pretrained(source)
    encoder = fetch_encoder(source, tmp_path / "fetched")
    tokens = tokenize(encoder.load_tokenizer(), TEXTS, Window(32, paired=True))
    chunks = cache(tmp_path / "chunk", encoder, tokens, STATES)
    cached, batch = TrunkStates(chunks, tokens, 2).batch(np.arange(3)), tokens.batch(np.arange(3))
    assert cached.inputs.abs().max() > 65_504
    found = backbone_of(encoder).upper(2, 1).eval()(cached)
    torch.testing.assert_close(found[batch.mask], by_transformers(encoder, batch)[1][batch.mask], **CLOSE)
