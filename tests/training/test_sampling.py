import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from orchestrator.corpus.load import load_corpus
from orchestrator.models.outputs import outputs_of, usable_rows
from orchestrator.recipe import Recipe
from orchestrator.targets import Target, Targets
from orchestrator.training.batches import SAMPLERS, inference_batches, training_batches

BINARY = Targets((Target("spam", "binary", ("no", "yes")),))
DRAWS = 60_000


def draw(targets, labels, count=DRAWS, **fields):
    recipe = Recipe.of("", **fields)
    labels = np.asarray(labels, dtype=np.float32)
    return SAMPLERS[recipe.sampler](
        labels, outputs_of(recipe, targets), recipe, count, np.random.default_rng(0)
    )


@pytest.mark.parametrize("sampler", SAMPLERS)
@pytest.mark.parametrize("count", [1, 7, 500])
def test_every_sampler_draws_so_many_of_its_rows_and_the_same_for_a_seed(sampler, count):
    labels = [[1], [0], [0], [np.nan], [0]]
    drawn = draw(BINARY, labels, count, sampler=sampler)
    assert len(drawn) == count and set(drawn) <= set(range(len(labels)))
    assert drawn.tolist() == draw(BINARY, labels, count, sampler=sampler).tolist()


@pytest.mark.parametrize(("balance", "share"), [(1, 0.5), (0.5, 0.25), (0, 0.1)])
def test_weighted_sampling_draws_the_rare_class_as_often_as_asked(balance, share):
    drawn = draw(BINARY, [[1]] * 10 + [[0]] * 90, sampler="weighted", balance=balance)
    assert (drawn < 10).mean() == pytest.approx(share, abs=0.01)


def test_weighted_sampling_evens_out_three_classes():
    classes = np.repeat([0, 1, 2], [80, 15, 5])
    targets = Targets((Target("queue", "multiclass", ("a", "b", "c")),))
    drawn = draw(targets, np.eye(3)[classes], sampler="weighted")
    assert np.bincount(classes[drawn]) / DRAWS == pytest.approx([1 / 3] * 3, abs=0.01)


def test_weighted_sampling_evens_out_the_leaves_of_a_hierarchy(made_up_data):
    corpus = load_corpus("olid", made_up_data)
    _, leaves = np.unique(np.nan_to_num(corpus.train.labels, nan=-1), axis=0, return_inverse=True)
    drawn = draw(corpus.targets, corpus.train.labels, sampler="weighted")
    assert np.bincount(leaves[drawn]) / DRAWS == pytest.approx([0.2] * 5, abs=0.01)


def test_shuffle_repeats_no_row_before_all_are_drawn():
    drawn = draw(BINARY, [[0]] * 10, count=25)
    assert sorted(drawn[:10]) == sorted(drawn[10:20]) == list(range(10)) and len(set(drawn[20:])) == 5


def test_training_on_positives_only_is_an_option(made_up_data):
    corpus = load_corpus("pcl_sub2", made_up_data)
    labels, rows = corpus.train.labels, np.arange(len(corpus.train))
    positives = usable_rows(Recipe("", only="Metaphors", rows="positive"), corpus.targets, labels, rows)
    assert positives.tolist() == np.flatnonzero(labels[:, 0] == 1).tolist()
    assert len(usable_rows(Recipe("", only="Metaphors"), corpus.targets, labels, rows)) == len(rows)


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.lists(st.integers(0, 49), min_size=1, max_size=300), st.integers(1, 20))
def test_batches_hold_exactly_what_was_drawn(drawn, size):
    rng = np.random.default_rng(0)
    lengths = rng.integers(1, 3000, 50)
    batches = training_batches(np.array(drawn), lengths, size, rng)
    assert sorted(np.concatenate(batches)) == sorted(drawn)
    assert len(batches) == -(-len(drawn) // size) and max(map(len, batches)) <= size
    assert sorted(np.concatenate(inference_batches(np.array(drawn), lengths))) == sorted(drawn)


def test_batches_need_little_padding():
    rng = np.random.default_rng(0)
    lengths = rng.lognormal(4, 0.5, 4000).astype(np.int64)
    batches = training_batches(rng.permutation(4000), lengths, 16, rng)
    assert sum(lengths[batch].max() * len(batch) for batch in batches) < 1.1 * lengths.sum()
