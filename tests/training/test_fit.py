from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from orchestrator.corpus.load import load_corpus
from orchestrator.errors import UserError
from orchestrator.execution.runner import run_job
from orchestrator.models.backbones import backbone_of
from orchestrator.models.fetching import fetch_encoder
from orchestrator.models.network import pretrained_network
from orchestrator.models.tokenization import Window
from orchestrator.models.tokens import tokenize
from orchestrator.recipe import Recipe
from orchestrator.training.checkpoints import Checkpoint, DivergedError
from orchestrator.training.devices import Hardware
from orchestrator.training.fit import fit, predict
from orchestrator.training.memory import MicroBatcher
from orchestrator.training.steps import Examples
from tests.sweeping import FP32, LEARNS, plan
from tests.tiny_encoders import write_encoder

TRAINING, HELD = np.arange(120), np.arange(120, 160)


@pytest.fixture(scope="module")
def train(tmp_path_factory, tiny, made_up_data):
    corpus = load_corpus("pcl_sub1", made_up_data)
    encoder = fetch_encoder(tiny["bert"], tmp_path_factory.mktemp("fetched") / "bert")
    tokens = tokenize(encoder.load_tokenizer(), corpus.train.texts, Window(32))

    def run(hardware=FP32, change=lambda examples: examples, **fields):
        recipe = Recipe.of("", **{"pooling": "mean", "learning_rate": 0.003, "epochs": 3, **fields})
        examples = change(Examples(tokens, corpus.train.labels, corpus.train.soft_labels, TRAINING))
        torch.manual_seed(0)
        network = pretrained_network(recipe, corpus.targets, encoder)
        rng, checkpoint = (
            np.random.default_rng(0),
            Checkpoint(tmp_path_factory.mktemp("fit") / "checkpoint", ""),
        )
        curve = fit(network, recipe, examples, hardware, rng, lambda share: None, MicroBatcher(), checkpoint)
        probabilities = predict(network, tokens, HELD, hardware, lambda share: None, MicroBatcher())
        return curve, probabilities, corpus.train.labels[HELD]

    return run


@pytest.mark.parametrize("precision", [torch.float32, torch.bfloat16])
def test_it_learns(train, precision):
    curve, probabilities, truth = train(Hardware(torch.device("cpu"), precision))
    assert curve[-1][0] == 3 * 8 and curve[-1][1] < curve[0][1] / 2
    assert ((probabilities[:, 0] > 0.5) == truth[:, 0]).mean() > 0.95


def test_no_label_of_a_validation_row_is_read(train):
    def flip(examples):
        labels, soft = examples.labels.copy(), examples.soft_labels.copy()
        labels[HELD] = soft[HELD] = 1
        return replace(examples, labels=labels, soft_labels=soft)

    recipe = {"loss": "weighted", "sampler": "weighted", "soft_labels": True, "auxiliary": True, "epochs": 1}
    np.testing.assert_array_equal(train(**recipe)[1], train(change=flip, **recipe)[1])


def test_the_grade_and_the_auxiliary_target_are_used_only_when_asked(train):
    plain, soft, auxiliary = (
        train(epochs=1, **f)[1] for f in ({}, {"soft_labels": True}, {"auxiliary": True})
    )
    assert np.isnan(plain[:, 1:]).all() and not np.isnan(auxiliary).any()
    assert np.abs(plain[:, 0] - soft[:, 0]).max() > 0.01


def test_a_loss_that_is_no_number_ends_the_fold(train):
    with pytest.raises(DivergedError, match=r"at step \d+; lower the learning rate"):
        train(learning_rate=1e30)


@pytest.mark.parametrize(
    ("capabilities", "precision"),
    [
        ({"avx2": True}, torch.float32),
        ({"avx512_f": True}, torch.float32),
        ({"avx512_bf16": True}, torch.bfloat16),
    ],
)
def test_precision_follows_the_processor(monkeypatch, capabilities, precision):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: capabilities)
    assert Hardware.detect().precision == precision


def test_a_tokenizer_with_no_pad_token_or_limit_and_a_huge_text(tmp_path):
    encoder = fetch_encoder(
        write_encoder(tmp_path / "source", "roberta", pad_token=None), tmp_path / "fetched"
    )
    window = encoder.window(Recipe(""), paired=False)
    tokens = tokenize(
        encoder.load_tokenizer(), ["pity " * 100_000, "", "pity " * (window.max_tokens - 2)], window
    )
    assert (tokens.lengths.tolist(), tokens.truncated) == ([38, 2, 38], 1)
    assert backbone_of(encoder).whole()(tokens.batch(np.arange(3))).isfinite().all()


def test_an_old_classification_head_is_left_behind(tmp_path):
    encoder = fetch_encoder(
        write_encoder(tmp_path / "source", "bert", with_classifier=True), tmp_path / "fetched"
    )
    assert not any("classifier" in name for name in load_file(encoder.folder / "model.safetensors"))


def test_pickled_weights_are_refused(tmp_path):
    source = tmp_path / "source"
    write_encoder(source, "bert")
    (source / "model.safetensors").unlink()
    torch.save({}, source / "pytorch_model.bin")
    with pytest.raises(UserError, match="safetensors"):
        fetch_encoder(str(source), tmp_path / "fetched")


@pytest.mark.parametrize(("kind", "used"), [("deberta_v1", "cpu float32"), ("deberta", "cpu bfloat16")])
def test_an_encoder_that_overflows_in_half_precision_runs_in_full(tmp_path, tiny, made_up_data, kind, used):
    planner = plan(
        tmp_path,
        "pcl_sub1",
        made_up_data,
        LEARNS | {"encoder": tiny[kind], "epochs": 1, "tuned_layers": "all"},
    )
    run_job(planner.next().jobs.folds[0], Hardware(torch.device("cpu"), torch.bfloat16), lambda share: None)
    assert planner.sweep.fold_report(0, 0).hardware == used
