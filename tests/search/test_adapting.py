"""Fitting a space to a table: its language, and its size against the budget."""

import math
import shutil
import string
from dataclasses import replace

import numpy as np
import pytest
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers

from orchestrator.corpus.folds import assign_folds
from orchestrator.ensembling.choice import choose
from orchestrator.errors import UserError
from orchestrator.models.fetching import preview_encoder
from orchestrator.rows import Corpus, Rows
from orchestrator.search.adapting import SweepRequest, adapt, for_language
from orchestrator.search.job_builder import encoder_source
from orchestrator.search.jobs import chunk_work
from orchestrator.search.resources import WorkerResources
from orchestrator.search.sizing import LEAST_ROWS_PER_LABEL, Sizing, sampled
from orchestrator.search.space_files import load_space
from orchestrator.storage.workspace import Workspace
from orchestrator.voting.selection import Rule
from tests.sweeping import prepare, run_trials, write_space
from tests.voting.examples import CLASSES

ENGLISH, TURKISH, GREEK = "my parcel is late", "kargom hala gelmedi", "το δέμα μου αργεί"
ROWS = 4000


def tokenizer_knowing(words):
    pieces = ["[UNK]", *words.split(), *string.ascii_lowercase, *(f"##{c}" for c in string.ascii_lowercase)]
    inner = Tokenizer(models.WordPiece({piece: n for n, piece in enumerate(pieces)}, unk_token="[UNK]"))
    inner.pre_tokenizer = pre_tokenizers.Whitespace()
    return transformers.PreTrainedTokenizerFast(tokenizer_object=inner, unk_token="[UNK]")


def tokenizer_of(name):
    return tokenizer_knowing(f"{ENGLISH} {TURKISH} {GREEK}" if "multi" in name or "xlm" in name else ENGLISH)


@pytest.mark.parametrize("name", ["table", "cpu", "gpu", "quick"])
@pytest.mark.parametrize("texts", [[TURKISH], [GREEK], [ENGLISH] * 4 + [TURKISH]])
def test_no_searched_space_gives_another_language_to_an_english_encoder(name, texts):
    original = load_space(name, [])
    space, [note] = for_language(original, texts, tokenizer_of)
    named = {start["encoder"] for start in space.start if "encoder" in start}
    assert named <= set(space.values("encoder")) == set(original.multilingual.values()) - {None}
    conditions = [case.when.get("encoder", ()) for cases in space.parameters.values() for case in cases]
    left_out = {own for own, other in original.multilingual.items() if other is None}
    assert {encoder for each in conditions for encoder in each} <= {*space.values("encoder"), *left_out}
    assert space.linear and {each.encoder for each in space.linear} <= set(space.values("encoder"))
    assert "multilingual" in note


def test_english_keeps_its_encoders_and_fetches_no_other_tokenizer():
    space, asked = load_space("table", []), []
    texts = [f"@USER {ENGLISH.upper()}!!! 🔥🔥 https://example.org/a #4711", "", "42"]
    assert for_language(space, texts, lambda name: asked.append(name) or tokenizer_of(name)) == (space, [])
    assert asked == space.values("encoder")[:1]


def test_a_model_that_the_user_names_is_never_replaced():
    assert for_language(load_space("table", ["mine"]), [TURKISH], tokenizer_of)[0].values("encoder") == [
        "mine"
    ]


def test_an_encoder_without_a_stand_in_is_refused(tmp_path):
    with pytest.raises(UserError, match="a stand-in for each"):
        load_space(write_space(tmp_path, {"encoder": ["a", "b"]}, multilingual={"a": "c"}), [])


@pytest.fixture
def table(tmp_path, tiny):
    """A slow machine, a table with one rare class, and a space whose second encoder is huge."""
    slow = WorkerResources(1, 1, 0, assumed_throughput=0.01)
    classes = np.array([2] * 30 + [0, 1] * ((ROWS - 30) // 2))
    texts = tuple(f"{('pity', 'plain', 'storm')[each]} {row}" for row, each in enumerate(classes))
    corpus = Corpus("big", CLASSES, Rows(texts, texts, np.eye(3, dtype=np.float32)[classes]))
    huge = shutil.copytree(tiny["bert"], tmp_path / "huge")
    transformers.BertConfig(hidden_size=4096, num_attention_heads=16).save_pretrained(huge)
    parameters = {"encoder": [tiny["bert"], str(huge)], "tuned_layers": 0, "pooling": "mean"}
    parameters |= {"rows_per_epoch": "all", "epochs": 2, "batch_size": 4, "learning_rate": 0.01}
    space = load_space(write_space(tmp_path, parameters, fit_budget=True), [])
    workspace = Workspace(tmp_path / "runs")

    def adapted(seconds, previous=None, seed=0, rows=corpus.train, **options):
        return adapt(
            workspace,
            replace(corpus, train=rows),
            space,
            SweepRequest(3, seed, slow, seconds, **options),
            previous,
        )

    return workspace, corpus, adapted


def test_a_longer_budget_takes_more_rows_and_encoders(table):
    _, corpus, adapted = table
    space, small, notes = adapted(100)
    assert 1000 <= small.rows.sum() < adapted(2600)[1].rows.sum() < ROWS
    assert corpus.train.labels[small.rows, 2].sum() == LEAST_ROWS_PER_LABEL
    assert f"{small.rows.sum():,} of the 4,000 labelled" in notes[1] and "huge" in notes[0]
    assert len(space.values("encoder")) == 1 and space.values("rows_per_epoch") == [2000]
    assert adapted(100, all_rows=True)[1] is None
    space, sample, notes = adapted(math.inf)
    assert (len(space.values("encoder")), space.values("rows_per_epoch"), sample, notes) == (
        2,
        ["all"],
        None,
        [],
    )


def test_an_encoder_whose_trunk_would_not_fit_is_not_fetched(table, tiny, tmp_path):
    workspace, corpus, _ = table
    huge, slow = str(tmp_path / "huge"), WorkerResources(1, 1, 0, assumed_throughput=0.01)
    space = load_space(write_space(tmp_path, {"encoder": [huge, tiny["bert"]], "tuned_layers": 0}), [])

    def encoders(seconds, space=space):
        adapted, sample, _ = adapt(workspace, corpus, space, SweepRequest(3, 0, slow, seconds), None)
        assert sample is None
        return adapted.values("encoder")

    assert encoders(1) == encoders(1000) == [tiny["bert"]]
    assert encoders(1e6) == encoders(math.inf) == [huge, tiny["bert"]]
    assert encoders(1, space.with_encoders([huge, tiny["bert"]])) == [huge, tiny["bert"]]


@pytest.mark.parametrize(("share", "kept"), [(0.55, True), (0.65, False)])
def test_an_encoder_is_kept_if_its_pass_would_end_within_the_opening(table, tiny, tmp_path, share, kept):
    workspace, corpus, _ = table
    names, slow = [tiny["bert"], str(tmp_path / "huge")], WorkerResources(1, 1, 0, assumed_throughput=0.01)
    space = load_space(write_space(tmp_path, {"encoder": names}, linear=[{"encoder": n} for n in names]), [])
    encoders = {name: preview_encoder(name, encoder_source(workspace, name)) for name in names}
    seconds = chunk_work(encoders[names[1]], layers=12, tokens=10 * ROWS) / slow.assumed_throughput
    assert Sizing(corpus, space, encoders, 10, 3, slow, seconds / share).too_slow(1) == names[1:] * (not kept)


def test_a_call_that_asks_for_no_new_trial_fetches_no_new_encoder(table):
    workspace, corpus, adapted = table
    space, sample, _ = adapted(100)
    folds = assign_folds(sampled(corpus, sample), 3, 0)
    planner = prepare(workspace, corpus, folds, 0, space, 1, sample)
    planner.next()
    sweep = planner.sweep
    assert adapted(math.inf, sweep, trials=1)[0].values("encoder") == space.values("encoder")
    assert len(adapted(math.inf, sweep, trials=2)[0].values("encoder")) == 2
    assert len(adapted(math.inf, sweep, seed=1, trials=1)[0].values("encoder")) == 2


def test_a_sampled_sweep_is_carried_on_and_tfidf_learns_from_every_row(table):
    workspace, corpus, adapted = table
    space, sample, _ = adapted(100)
    folds = assign_folds(sampled(corpus, sample), 3, 0)
    quick = space.replacing("batch_size", {4: 128})
    sweep = run_trials(prepare(workspace, corpus, folds, 0, quick, 1, sample)).sweep
    assert sorted(sweep.train.ids + sweep.spare.ids) == sorted(corpus.train.ids)

    assert sample.share < adapted(1900)[1].share < 1.9 * sample.share
    assert (adapted(1900, sweep)[1].rows == sample.rows).all()
    assert adapted(math.inf, sweep)[1].share == sample.share
    assert adapted(100_000, sweep)[1] is None and adapted(100, sweep, all_rows=True)[1] is None
    assert adapted(1900, sweep, seed=1)[1].share > sample.share
    whole = run_trials(prepare(workspace, corpus, assign_folds(corpus, 3, 0), 0, quick, 1)).sweep
    assert adapted(1900, whole)[1] is None and adapted(100, whole)[1].share == sample.share

    choice = choose(sweep, Rule())
    assert len(choice.truth) == sample.rows.sum() and "TF-IDF from 4,000 of the 4,000" in choice.notes[-1]


def test_more_time_finishes_a_sampled_sweep_that_ran_out(table):
    workspace, corpus, adapted = table
    space, sample, _ = adapted(1900)
    sweep = prepare(workspace, corpus, assign_folds(sampled(corpus, sample), 3, 0), 0, space, 1, sample).sweep
    assert adapted(100_000, sweep)[1].share == sample.share > adapted(100, sweep)[1].share


def test_rows_with_no_label_cost_no_labelled_row_its_place(table):
    _, corpus, adapted = table
    labels = corpus.train.labels.copy()
    labels[1000:] = np.nan
    _, sample, notes = adapted(100, rows=replace(corpus.train, labels=labels))
    assert np.flatnonzero(sample.rows).tolist() == list(range(1000)) and "3,000 training rows" in notes[-1]


def test_large_groups_do_not_swell_the_sample(table):
    _, corpus, adapted = table
    grouped = replace(
        corpus.train.take(range(30, ROWS)), groups=tuple(str(row // 100) for row in range(30, ROWS))
    )
    sample = adapted(100, rows=grouped)[1]
    assert sample.rows.mean() == pytest.approx(sample.share, abs=0.05)


def test_no_trial_may_take_most_of_the_time_left(table, tiny, tmp_path):
    workspace, corpus, _ = table
    parameters = {"encoder": tiny["bert"], "tuned_layers": 1, "epochs": [1, 1000]}
    space = load_space(write_space(tmp_path, parameters, start=[{"epochs": 1000}], fit_budget=True), [])
    planner = prepare(workspace, corpus, assign_folds(corpus, 3, 0), 0, space, None)
    slow = planner.seconds_for([planner.job_builder.jobs(0, planner.study.propose(0, {"epochs": 1000}))])
    assert planner.next(1.3 * slow).trial.recipe.epochs == 1
    assert planner.next(2.5 * slow).trial.recipe.epochs == 1000


def test_a_recipe_that_does_not_fit_gives_way_to_one_like_the_best(table, tiny, tmp_path, monkeypatch):
    workspace, corpus, _ = table
    parameters = {"encoder": tiny["bert"], "tuned_layers": [0, 1, 2], "pooling": ["first", "mean"]}
    parameters |= {"epochs": [1, 10_000], "dropout": {"low": 0, "high": 0.5}}
    space = load_space(write_space(tmp_path, parameters, fit_budget=True), [])
    planner = prepare(workspace, corpus, assign_folds(corpus, 3, 0), 0, space, None)
    best = (first := planner.next().trial).recipe
    planner.active.clear()
    planner.trials[0] = replace(first, state="complete", history=(0.9,) * 3)
    propose = planner.study.propose
    monkeypatch.setattr(
        planner.study, "propose", lambda n, shape, _: propose(n, shape | {"epochs": 1 if shape else 10_000})
    )
    following = [planner.next(seconds_left=1000).trial.recipe for _ in range(4)]
    assert {(each.tuned_layers, each.pooling) for each in following} == {(best.tuned_layers, best.pooling)}


def test_few_rows_or_few_trials_fetch_fewer_encoders_and_draw_short_epochs(table, tiny, tmp_path):
    workspace, corpus, _ = table
    names = [tiny[kind] for kind in ("bert", "roberta", "deberta")]
    linear = [{"encoder": name, "least_rows": least} for name, least in zip(names, (0, 100, 0), strict=True)]
    parameters = {"encoder": names, "tuned_layers": 1, "rows_per_epoch": ["all", 4000]}
    space = load_space(write_space(tmp_path, parameters, linear=linear, fit_budget=True), [])

    def adapted(rows, trials=None):
        request = SweepRequest(3, 0, WorkerResources(1, 1, 0, 1), trials=trials)
        return adapt(workspace, replace(corpus, train=corpus.train.take(range(rows))), space, request, None)[
            0
        ]

    few = adapted(33)
    assert few.values("encoder") == names[::2] and few.values("rows_per_epoch") == [6 * 22]
    assert [adapted(200, trials).values("encoder") for trials in (2, 8, None)] == [
        names[:1],
        names[:2],
        names,
    ]
