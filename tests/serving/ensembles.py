"""Saved ensembles with random weights, whose thresholds make every label occur."""

from dataclasses import replace

import numpy as np
import torch
from safetensors.torch import save_file

from orchestrator.models.fetching import fetch_encoder
from orchestrator.models.linear import Linear
from orchestrator.models.network import pretrained_network
from orchestrator.models.tfidf import Vocabulary
from orchestrator.recipe import LinearRecipe, NgramRecipe
from orchestrator.rows import Corpus, Rows, pair_texts
from orchestrator.serving.ensemble import Ensemble
from orchestrator.serving.manifest import (
    LinearMember,
    Manifest,
    NgramMember,
    SavedMember,
    encoder_folder,
    vocabulary_file,
    weights_file,
)
from orchestrator.storage.records import Design
from orchestrator.storage.sweeps import data_hash
from orchestrator.storage.workspace import LastCall, Workspace
from orchestrator.targets import Target, Targets
from orchestrator.voting.calibration import Calibration, log_odds
from orchestrator.voting.selection import Member
from tests.tiny_encoders import WORDS

TARGETS = Targets(
    (
        Target("grade", "binary", ("low", "high"), auxiliary=True),
        Target("rude", "binary", ("0", "1")),
        Target("aim", "multiclass", ("007", "yes", "NULL"), parent="rude", when=("1",)),
        Target("ways", "multilabel", ("pity", "1.0"), parent="rude", when=("1",)),
    )
)
_rng = np.random.default_rng(0)
TEXTS = [
    *("123", "NULL", "", "007", "None", "1.50", 'a "quoted", two-line\ntext', "@USER @USER ğüş 🔥"),
    *(" ".join(_rng.choice(WORDS, _rng.integers(1, 50))) for _ in range(120)),
]
PAIRS = list(zip(TEXTS, reversed(TEXTS), strict=True))
FOLDS = (0, 1)


def write_ensemble(folder, recipes, text_columns=("text",), paired=False, votes=None, calibrated=True):
    """`votes` are by a member's number, which counts from 1."""
    torch.manual_seed(0)
    members, ngram_members, linear_members = [], [], []
    encoders = list(dict.fromkeys(name for recipe in recipes for name in recipe.encoders))
    (folder / "members").mkdir(parents=True)
    for number, recipe in enumerate(recipes, 1):
        member = Member(number, np.full(TARGETS.width, 0.5, np.float32), tuple(range(TARGETS.width)))
        member = replace(member, votes=(votes or {}).get(number, ()))
        if isinstance(recipe, NgramRecipe):
            ngram_members.append(NgramMember(replace(member, trial=-number), recipe, FOLDS))
            _write_linear(folder, -number)
        elif isinstance(recipe, LinearRecipe):
            numbers = tuple(map(encoders.index, recipe.encoders))
            linear_members.append(LinearMember(member, recipe, numbers, FOLDS))
            width = sum(
                fetch_encoder(each.encoder, encoder_folder(folder, encoder)).width * len(each.depths)
                for encoder, each in linear_members[-1].features
            )
            _write_linear(folder, number, width, recipe.tfidf)
        else:
            members.append(SavedMember(member, recipe, encoders.index(recipe.encoder), FOLDS))
            _write_networks(folder, members[-1])
    cleaning = (*["by_column"] * paired, "emoji_to_words", "collapse_mentions")
    manifest = Manifest("tickets", TARGETS, cleaning, text_columns, tuple(members), tuple(ngram_members))
    manifest = replace(manifest, linear_members=tuple(linear_members))
    manifest.write(folder)
    [(_, answers)] = Ensemble(folder).answers(list(map(pair_texts, PAIRS)) if paired else TEXTS)
    for saved in manifest.voters:
        # The mean, which unlike the median is no text's own probability.
        middle = np.mean([answers[saved.member.trial, fold] for fold in FOLDS], axis=(0, 1))
        saved.member.thresholds[:] = np.nan_to_num(middle, nan=0.5)
    if calibrated:
        manifest = replace(manifest, **_calibration(manifest, answers))
    manifest.write(folder)
    return folder


def _calibration(manifest, answers):
    """Weights that spread the probabilities around one half, whatever the members' scales."""
    weights, bias = {}, np.zeros(TARGETS.width)
    for saved in manifest.voters:
        logits = log_odds(TARGETS, answers[saved.member.trial, 0])
        spread = max(0.05, logits[:, 1:].std(axis=0).mean())
        weights[saved.member.trial] = np.r_[0, np.full(TARGETS.width - 1, 1 / spread)]
        bias -= weights[saved.member.trial] * logits.mean(axis=0)
    return {"calibration": Calibration(weights, bias)}


def _write_networks(folder, saved):
    encoder = fetch_encoder(saved.recipe.encoder, encoder_folder(folder, saved.encoder))
    weights = pretrained_network(saved.recipe, TARGETS, encoder).state_dict()
    for fold in FOLDS:
        # The folds differ in every weight, but only a little, so that each one's labels vary with the text.
        own = {name: weight + 0.002 * torch.randn_like(weight) for name, weight in weights.items()}
        save_file(own, weights_file(folder, saved.member.trial, fold))


def _write_linear(folder, number, width=0, tfidf=True):
    # Twice, so that n-grams of the odd texts are kept too.
    vocabulary, features = Vocabulary.fit(TEXTS * 2, most=5000)
    if tfidf:
        vocabulary.save(vocabulary_file(folder))
    rng = np.random.default_rng(abs(number))
    for fold in FOLDS:
        bias = np.array([np.nan, *rng.normal(0, 0.1, TARGETS.width - 1)], dtype=np.float32)
        weights = rng.normal(0, 2, (width + features.shape[1] * tfidf, TARGETS.width)).astype(np.float32)
        Linear(weights, bias).save(weights_file(folder, number, fold))


def swept(root, heldout=True):
    """A workspace, and a sweep of these texts that has no trials."""
    workspace, labels = Workspace(root), np.zeros((len(TEXTS), TARGETS.width), dtype=np.float32)
    rows = Rows(tuple(map(str, range(len(TEXTS)))), tuple(TEXTS), labels)
    splits = {"test": Rows(rows.ids[:20], rows.texts[:20], labels[:20])} if heldout else {}
    corpus = Corpus("tickets", TARGETS, rows, splits)
    design = Design(data_hash(corpus), seed=0, folds=2, validated_folds=2, threshold=None, system=None)
    sweep = workspace.begin_sweep(corpus, design, np.arange(len(rows)) % 2, None)
    workspace.remember("tickets", LastCall(sweep.folder.name, "tickets", "", None, "text", 0))
    return workspace, sweep
