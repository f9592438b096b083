import shutil
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
from orchestrator.search.promotion import is_promoted

from orchestrator.errors import UserError
from orchestrator.recipe import Recipe
from orchestrator.search import promotion
from orchestrator.search.scoring import Leaders
from orchestrator.search.space_files import load_space
from orchestrator.storage.records import Trial
from orchestrator.targets import Target, Targets
from tests.sweeping import plan, run_trials, write_space

STEPS = [{"tuned_layers": 1, "epochs": 40}, {"tuned_layers": 2, "epochs": 400}]


def heads_in(folder, encoder, data, trials=None, promote=STEPS, changed=None, **others):
    heads = {"encoder": encoder, "tuned_layers": 0, "trunk_share": 0.34, "pooling": "mean", "epochs": 4}
    heads["learning_rate"] = {"low": 0.01, "high": 0.03}
    return plan(folder, "pcl_sub1", data, heads | (changed or {}), trials, promote=promote, **others)


@pytest.fixture(scope="module")
def three_heads(tmp_path_factory, tiny, made_up_data):
    folder = tmp_path_factory.mktemp("settled")
    run_trials(heads_in(folder, tiny["bert"], made_up_data, 3))
    return folder


@pytest.fixture
def settled(three_heads, tmp_path, tiny, made_up_data, monkeypatch):
    """Plans a sweep of heads that has had its settling trials."""
    monkeypatch.setattr(promotion, "SETTLING_TRIALS", 3)
    monkeypatch.setattr(promotion, "SETTLING_SHARE", 0)
    shutil.copytree(three_heads, tmp_path, dirs_exist_ok=True)
    return partial(heads_in, tmp_path, tiny["bert"], made_up_data)


def seconds_of(planner, step):
    return planner.seconds_for([planner.job_builder.jobs(99, replace(planner.trials[0].recipe, **step))])


def test_the_best_recipes_take_turns_on_the_largest_step_that_leaves_room(settled):
    planner = settled()
    ample = 10 * seconds_of(planner, STEPS[1])
    first, second = planner.next(ample).trial, planner.next(ample).trial
    best = max(planner.trials[number].score for number in range(3))
    parents = [planner.trials[int(each.origin.removeprefix("promoted-"))] for each in (first, second)]
    assert parents[0].score == best and parents[0] != parents[1]
    assert [first.recipe, second.recipe] == [replace(parent.recipe, **STEPS[1]) for parent in parents]


@pytest.mark.parametrize(("step", "times", "layers"), [(1, 2.3, 2), (1, 2.1, 1), (0, 1.2, 1), (0, 1.05, 0)])
def test_a_shorter_budget_buys_a_smaller_step_or_none(settled, step, times, layers):
    planner = settled()
    assert planner.next(times * seconds_of(planner, STEPS[step])).trial.recipe.tuned_layers == layers


def test_drawn_recipes_first_get_their_trials_and_their_share_of_the_time(settled, monkeypatch):
    assert not is_promoted(settled().next().trial)
    planner = settled()
    spent = sum(planner.sweep.fold_report(n, f).seconds for n in range(3) for f in range(3))
    trials, promoter = planner.trials.values(), promotion.Promoter(planner.sweep, planner.space)
    monkeypatch.setattr(promotion, "SETTLING_SHARE", 0.2)
    assert promoter.is_due(trials, 3.9 * spent) and not promoter.is_due(trials, 4.1 * spent)
    monkeypatch.setattr(promotion, "SETTLING_TRIALS", 4)
    assert not promoter.is_due(trials, 0)


def test_an_interrupted_promotion_is_finished_first_and_never_repeated(settled):
    steps = [{"tuned_layers": "all", "epochs": 5}]
    begun = settled(promote=steps).next(1e6).trial
    finished = run_trials(settled(4, steps)).sweep.trials()[3]
    assert (finished.recipe, finished.state) == (begun.recipe, "complete")
    planner = settled(promote=steps)
    later = [planner.next(1e6).trial for _ in range(3)]
    assert [is_promoted(trial) for trial in later] == [True, True, False]
    assert len({trial.recipe for trial in planner.trials.values()}) == 7


def test_another_encoder_settles_anew(settled, tiny):
    changed = {"encoder": tiny["roberta"]}
    run_trials(settled(4, changed=changed))
    assert not is_promoted(settled(changed=changed).next(1e6).trial)


def test_an_encoder_that_a_longer_budget_brings_in_is_tried_before_any_promotion(settled, tiny):
    both = {"encoder": [tiny["bert"], tiny["roberta"]]}
    planner = settled(changed=both, start=[{"encoder": tiny["roberta"]}])
    first, second = planner.next(1e6).trial, planner.next(1e6).trial
    assert first.recipe.encoder == tiny["roberta"] and is_promoted(second)


def test_a_promotion_that_costs_no_more_is_not_taken(settled):
    assert not is_promoted(settled(promote=[{"epochs": 1}]).next(1e6).trial)


@pytest.mark.parametrize(
    ("others", "message"),
    [
        ({"promote": [{"encoder": "other"}]}, "promote.encoder: a promoted recipe keeps its own"),
        ({"promote": [{"tuned_layer": 2}]}, "Did you mean 'tuned_layers'"),
        ({"promote": [{"epochs": 2}], "recipes": [{"epochs": 1}]}, "promote: a space that lists `recipes`"),
    ],
)
def test_a_mistake_in_a_promotion_is_named(tmp_path, others, message):
    with pytest.raises(UserError, match=message):
        load_space(write_space(tmp_path, {"encoder": "any"}, **others), [])


def test_a_trial_that_mends_the_leaders_mistakes_gains_more_than_a_copy_of_it():
    truth = np.float32([[1], [1], [1], [0], [0], [0]])
    # Each ranks one positive below every negative.
    leader = np.float32([[0.9], [0.9], [0.1], [0.2], [0.2], [0.2]])
    answers = [leader, leader, leader[[2, 0, 1, 3, 4, 5]]]
    sweep = SimpleNamespace(
        targets=Targets((Target("a", "binary", ("n", "y"), "f1"),)),
        train=SimpleNamespace(labels=truth),
        folds=np.zeros(6, dtype=np.int64),
        design=SimpleNamespace(threshold=0.4),
        out_of_fold=lambda number, folds: answers[number],
    )
    trials = [Trial(number, Recipe(""), "", state="complete", history=(0.8,)) for number in range(3)]
    vote_gain = Leaders(sweep).vote_gain
    gains = [vote_gain(trial, trials[:1]) for trial in trials[1:]]
    assert gains == pytest.approx([0, 0.2]) and vote_gain(trials[0], []) == 0
    assert replace(trials[2], vote_gain=gains[1]).objective == pytest.approx(1)
