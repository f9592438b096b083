"""What the trunk computes, and what it finds in the cache."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest

from orchestrator.execution import warm
from orchestrator.recipe import Features, LinearRecipe, Recipe
from orchestrator.storage.workspace import Workspace
from orchestrator.training.trunk_files import read_pooled
from tests.sweeping import do, plan, run_trials
from tests.tiny_encoders import WORDS

TEXTS = [" ".join(words) for words in product(WORDS[:20], repeat=2)]
# Of two lengths, so that batches are padded.
TEXTS = [f"{text} {WORDS[0]}" if number % 3 else text for number, text in enumerate(TEXTS)]
# The tiny tokenizers know these words, so each name has tokens of its own.
NAMES = ("fire", "plain")


@pytest.fixture
def swept(tmp_path, tiny):
    """Plans a sweep of a table of these texts, always in one workspace."""

    def call(texts, name="table", trials=None, **parameters):
        lines = (f"{text},{NAMES[row % 2]}\n" for row, text in enumerate(texts))
        (tmp_path / "rows.csv").write_text("text,label\n" + "".join(lines))
        task = tmp_path / f"{name}.yaml"
        task.write_text(f"version: 1\nname: {name}\ntrain: rows.csv\ntext: text\ntargets:\n  label: {{}}\n")
        parameters = {"encoder": tiny["bert"], "tuned_layers": 0, "pooling": "mean", "epochs": 1} | parameters
        linear = [{"encoder": tiny["bert"]}]
        return plan(tmp_path, str(task), tmp_path, parameters, trials, folds=2, linear=linear)

    return call


@pytest.fixture
def linear(tiny):
    return LinearRecipe((Features(tiny["bert"], (2, 3)),))


def computed(jobs):
    """Does the chunks that are missing, and counts their rows."""
    missing = [job for job in jobs.chunks if not job.output.exists()]
    do(missing)
    return sum(len(job.rows) for job in missing)


def vectors(planner, jobs):
    [features], [source] = jobs.folds[0].recipe.features, jobs.folds[0].sources
    return read_pooled(source.trunk, planner.job_builder.tokens(features)[1].keys, 3, "mean")


def answers(job):
    do([job])
    return np.load(job.output / "probabilities.npy")


def test_added_rows_alone_are_computed_and_copies_once(swept, linear, tmp_path):
    first = swept(TEXTS[:40])
    assert computed(first.job_builder.start(0, linear)) == len(first.sweep.train) + len(NAMES)
    texts = [*TEXTS[40:50], *TEXTS[:50]]
    grown = swept(texts)
    jobs = grown.job_builder.start(0, linear)
    # Some rows are held out.
    read = grown.sweep.train.texts
    assert computed(jobs) == len(set(read) - set(first.sweep.train.texts)) < 20
    found, originals = vectors(grown, jobs), list(map(read.index, read))
    assert len(set(read)) < len(read)
    np.testing.assert_array_equal(found[: len(read)], found[originals])

    for folder in grown.job_builder.workspace.cached("trunks"):
        folder.rename(tmp_path / folder.name)
    fresh = swept(texts)
    jobs = fresh.job_builder.start(0, linear)
    assert computed(jobs) == len(set(read)) + len(NAMES)
    np.testing.assert_allclose(found, vectors(fresh, jobs), atol=5e-3)


def test_a_tuned_trial_shares_a_linear_ones_pass_before_and_after_it_ends(swept, linear, tiny):
    builder, tuned = swept(TEXTS[:40], tuned_layers=[0, 1]).job_builder, Recipe(tiny["bert"], 1, epochs=1)
    first, second = builder.start(0, linear), builder.start(1, tuned)
    assert second.chunks == first.chunks and {job.output for job in first.chunks} <= {*second.folds[0].inputs}
    assert computed(second) and len(builder.workspace.cached("trunks")) == 1
    later = swept(TEXTS[:40], tuned_layers=[0, 1]).job_builder.start(2, tuned)
    assert not later.chunks
    live = replace(second.folds[0], trunk=None)
    np.testing.assert_allclose(answers(later.folds[0]), answers(live), atol=1e-3)


def test_heads_alone_store_no_tokens_states(swept):
    planner = run_trials(swept(TEXTS[:40], trials=2))
    assert [type(trial.recipe) for trial in planner.sweep.trials()] == [LinearRecipe, Recipe]
    [folder] = planner.job_builder.workspace.cached("trunks")
    names = {path.stem for path in folder.glob("*/*")}
    assert {"mean-2", "mean-3"} <= names and not any(name.startswith("states") for name in names)


def test_a_damaged_chunk_alone_is_computed_again(swept, linear, monkeypatch):
    monkeypatch.setattr("orchestrator.training.trunk.LEAST_CHUNK_TOKENS", 50)
    planner = swept(TEXTS[:40])
    jobs = planner.job_builder.start(0, linear)
    do(jobs.chunks)
    before, (_, damaged, *_) = vectors(planner, jobs), jobs.chunks
    path = damaged.output / "mean-3.npy"
    path.write_bytes(path.read_bytes()[:-4])
    again = swept(TEXTS[:40]).job_builder.start(0, linear)
    assert computed(again) == len(damaged.rows)
    np.testing.assert_allclose(vectors(planner, again), before, atol=5e-3)


@pytest.mark.parametrize("audition", [None, 20])
def test_a_linear_head_is_the_same_with_no_room_in_the_cache(swept, linear, tmp_path, audition):
    recipe, workspace = replace(linear, tfidf=True, audition=audition), Workspace(tmp_path / "runs")
    texts = TEXTS[:40] + TEXTS[:4]
    workspace.set_limits("table", None, 0)
    live = swept(texts).job_builder.start(0, recipe)
    [source] = live.folds[0].sources
    assert not live.chunks and source.trunk is None
    found = answers(live.folds[0])
    assert np.isfinite(found).any() and not workspace.cached("trunks")
    workspace.set_limits("table", None, 10**7)
    cached = swept(texts).job_builder.start(1, recipe)
    assert computed(cached)
    np.testing.assert_array_equal(answers(cached.folds[0]), found)


def test_a_pass_that_shares_only_the_labels_names_makes_way(swept, linear, tmp_path):
    workspace = Workspace(tmp_path / "runs")
    do(swept(TEXTS[:60]).job_builder.jobs(0, linear).chunks)
    [other] = workspace.cached("trunks")
    workspace.set_limits("second", None, sum(path.stat().st_size for path in other.glob("*/*")))
    second = swept(TEXTS[60:110], name="second")
    assert computed(second.job_builder.start(0, linear)) == len(second.sweep.train) + len(NAMES)
    assert not other.exists()


def test_a_validation_rows_label_has_no_effect_on_its_folds_head(swept, linear):
    planner = swept(TEXTS[:40])
    sweep, jobs = planner.sweep, planner.job_builder.start(0, replace(linear, tfidf=True))
    do([*jobs.chunks, *jobs.folds])
    rows = warm.sweep(sweep.folder).learnable
    rows.labels[sweep.folds == 0] = 1 - rows.labels[sweep.folds == 0]
    own, other = map(answers, planner.job_builder.start(1, replace(linear, tfidf=True)).folds)
    np.testing.assert_array_equal(own, answers(jobs.folds[0]))
    assert not np.allclose(other, answers(jobs.folds[1]))
