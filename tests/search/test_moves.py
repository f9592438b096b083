import shutil
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

from orchestrator.errors import UserError
from orchestrator.recipe import Recipe
from orchestrator.search import drawing, moves
from orchestrator.search.drawing import Drawing
from orchestrator.search.moves import Allocator, move_of
from orchestrator.search.outlook import Cost, Outlook, Proposal
from orchestrator.search.scoring import StandingVote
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
    """Plans a sweep of heads that has had its settling trials, and that promotes whenever it can."""
    monkeypatch.setitem(moves.HOPE, "promoted", 1e9)
    shutil.copytree(three_heads, tmp_path, dirs_exist_ok=True)
    return partial(heads_in, tmp_path, tiny["bert"], made_up_data)


def is_promoted(trial):
    return move_of(trial) == "promoted"


def seconds_of(planner, step):
    return planner.seconds_for([planner.job_builder.jobs(99, replace(planner.trials[0].recipe, **step))])


def test_the_best_recipe_climbs_one_step_at_a_time_and_only_while_that_pays(settled):
    def after(score):
        planner = settled()
        best = max(planner.trials.values(), key=lambda trial: trial.score)
        first = planner.next(1e6).trial
        assert (first.recipe, first.origin) == (replace(best.recipe, **STEPS[0]), f"promoted-{best.number}")
        planner.active.clear()
        planner.trials[first.number] = replace(first, state="complete", history=(score,) * 3)
        planner.sweep.fold_report = lambda *_: SimpleNamespace(seconds=1)
        later = [planner.next(1e6).trial for _ in range(3)]
        for trial in (first, *later):
            shutil.rmtree(planner.sweep.fold_folder(trial.number, 0).parent)
        return [trial.recipe.tuned_layers for trial in later]

    assert 2 in after(2.0) and 2 not in after(0.0)


@pytest.mark.parametrize(("times", "layers"), [(1.2, 1), (1.05, 0)])
def test_a_promotion_must_fit_the_time_left(settled, times, layers):
    planner = settled()
    assert planner.next(times * seconds_of(planner, STEPS[0])).trial.recipe.tuned_layers == layers


def test_nothing_is_promoted_with_no_budget_or_before_drawn_recipes_have_settled(settled, monkeypatch):
    assert not is_promoted(settled().next().trial)
    monkeypatch.setattr(moves, "SETTLING_TRIALS", 4)
    planner = settled()
    assert not any(is_promoted(planner.next(1e6).trial) for _ in range(2))


def test_an_interrupted_promotion_is_finished_first_and_never_repeated(settled):
    steps = [{"tuned_layers": "all", "epochs": 5}]
    begun = settled(promote=steps).next(1e6).trial
    finished = run_trials(settled(4, steps)).sweep.trials()[3]
    assert is_promoted(finished) and (finished.recipe, finished.state) == (begun.recipe, "complete")
    planner = settled(promote=steps)
    later = [planner.next(1e6).trial for _ in range(3)]
    assert not is_promoted(later[-1]) and len({trial.recipe for trial in planner.trials.values()}) == 7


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


def made(number, origin, gain=0.0):
    return Trial(number, Recipe("", epochs=number), "", origin, "complete", (0.5,), vote_gain=gain)


@pytest.mark.parametrize(
    ("trials", "chosen"),
    [
        ([made(1, None)], "draw"),
        ([made(n, None) for n in range(1, 6)], "promoted"),
        ([made(n, None, gain=0.01) for n in range(1, 6)], "draw"),
        ([*(made(n, None) for n in range(1, 6)), made(6, "promoted-1")], "draw"),
        ([*(made(n, None) for n in range(1, 6)), made(6, "promoted-1", gain=0.01)], "promoted"),
    ],
)
def test_time_goes_to_the_move_that_has_gained_most_for_it(trials, chosen):
    options = {move: Proposal(Recipe(move), move) for move in ("draw", "promoted")}
    costs = {"draw": Cost(10, 0), "promoted": Cost(40, 0)}
    outlook = Outlook(trials, SimpleNamespace(error=0.01), 1e3, 1e3, lambda recipe: costs[recipe.encoder])
    seconds = {trial.number: costs[move_of(trial)].whole for trial in trials}
    assert Allocator(None, None).choose(outlook, options, seconds).origin == chosen


def test_moves_are_given_up_only_after_a_long_run_of_trials_that_gained_nothing():
    def spent(gains, first_seconds=1):
        allocator = Allocator(None, None)
        for number, gain in enumerate(gains):
            allocator.on_end(made(number, "reseeded-0" if number == 5 else None, gain))
        return allocator.spent_moves(0.01, dict.fromkeys(range(len(gains)), 1) | {0: first_seconds})

    assert spent([0.1] + [0] * 10) == {"draw", "reseeded"}
    assert spent([0.1] + [0] * 9) == spent([0.1] + [0.001] * 10) == spent([0.1] + [0] * 10, 11) == set()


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
        validated=np.ones(6, dtype=bool),
        design=SimpleNamespace(threshold=0.4),
        out_of_fold=lambda number, folds: answers[number],
    )
    trials = [Trial(number, Recipe(""), "", state="complete", history=(0.8,)) for number in range(3)]
    vote = StandingVote(sweep, [])
    trials = [replace(trial, vote_gain=vote.offer(trial)) for trial in trials]
    assert [trial.vote_gain for trial in trials] == pytest.approx([0, 0, 0.2])
    assert trials[2].objective == pytest.approx(1)
    assert set(vote.members) == set(StandingVote(sweep, trials).members) == {0, 2}


def tuned(number, encoder, score, state="complete"):
    return Trial(number, Recipe(encoder, epochs=number + 1), "", None, state, (score,))


def outlook_of(trials):
    vote = SimpleNamespace(error=0.01, members={trial.number for trial in trials})
    return Outlook(trials, vote, 1e3, 1e3, lambda recipe: Cost(1, 0))


@pytest.mark.parametrize(("score", "encoders"), [(0.535, {"strong", "cheap"}), (0.525, {"strong"})])
def test_an_encoder_that_is_behind_is_neither_drawn_nor_reseeded_though_it_votes(score, encoders):
    outlook = outlook_of([tuned(0, "strong", 0.54), tuned(1, "cheap", score), tuned(2, "cheap", 0.5)])
    assert set(Drawing(None, None, [])._contending(outlook, {"cheap": 0.5, "strong": 0.4})) == encoders
    assert {parent.recipe.encoder for parent in moves._parents(outlook)} == encoders


@pytest.mark.parametrize(("third", "count"), [(0.485, 3), (0.475, 2)])
def test_a_third_encoder_is_tuned_only_if_its_linear_head_is_near_the_best(third, count):
    frozen = {"a": 0.5, "b": 0.49, "c": third, "d": third}
    assert drawing._worth_tuning(outlook_of([]), frozen) == list("abc")[:count]


@pytest.mark.parametrize(("tried", "offered"), [([], ["b", "c"]), ([tuned(0, "a", 0.5)], ["a", "b"])])
def test_an_encoder_that_is_too_costly_to_tune_leaves_its_place_to_the_next(tmp_path, tried, offered):
    frozen = {"a": 0.7, "b": 0.6, "c": 0.5, "d": 0.4}
    linear = [{"encoder": name} for name in frozen]
    space = load_space(write_space(tmp_path, {"encoder": list(frozen)}, linear=linear, start=[{}]), [])
    study = SimpleNamespace(propose=lambda number, preferred, _: space.first_recipe(preferred))
    found = Drawing(space, study, []).first(outlook_of(tried), 9, frozen, lambda each: each.encoder != "a")
    assert [each.recipe.encoder for each in found] == offered


def test_the_best_recipe_goes_to_untuned_encoders_at_a_rate_that_suits_their_width(tmp_path):
    widths = {"own": 512, "tried": 512, "wide": 1024, "narrow": 128, "weak": 512}
    parameters = {
        "encoder": list(widths),
        "prefix": [{"when": {"encoder": "own"}, "values": "query: "}],
        "loss": ["plain", "weighted"],
        "learning_rate": {"low": 1e-4, "high": 1e-3},
    }
    space = load_space(write_space(tmp_path, parameters), [])
    best = space.first_recipe({"encoder": "own", "loss": "weighted", "learning_rate": 8e-4})

    def transfers(state):
        scores = {replace(best, epochs=6): 0.9, replace(best, training_seed=1): 0.8, Recipe("tried"): 0.5}
        trials = [Trial(n, recipe, "", None, state, (scores[recipe],)) for n, recipe in enumerate(scores)]
        encoders = {name: SimpleNamespace(width=width) for name, width in widths.items()}
        found = Drawing(space, None, []).transfers(outlook_of(trials), list(widths)[:-1], encoders)
        return [each.recipe for each in found]

    assert transfers("complete") == [
        replace(best, encoder="wide", prefix=None, learning_rate=4e-4),
        # The space has no rate as high as 3.2e-3.
        replace(best, encoder="narrow", prefix=None),
    ]
    assert transfers("pruned") == []


@pytest.mark.parametrize(("seeds", "following"), [([None], 1), ([None, 1], 2), ([None, 1, 2], None)])
def test_a_recipe_gets_two_further_seeds_at_most(seeds, following):
    trials = [tuned(number, "behind", 0.1) for number in range(2)]
    trials += [
        Trial(2 + (s or 0), Recipe("any", training_seed=s), "", None, "complete", (0.5,)) for s in seeds
    ]
    found = Allocator(SimpleNamespace(linear=True, promote=()), None).derived(outlook_of(trials))["reseeded"]
    assert (found and found.recipe.training_seed) == following


def test_a_pruned_recipe_is_trained_for_longer_but_not_reseeded():
    outlook = outlook_of([tuned(number, "any", number / 10, "pruned") for number in range(3)])
    found = Allocator(SimpleNamespace(linear=True, promote=()), None).derived(outlook)
    assert found["reseeded"] is None and found["longer"].origin == "longer-2"


def test_the_gain_of_an_encoders_first_tuned_trial_earns_no_further_draws():
    trials = [made(1, None, gain=0.5), *(made(n, None) for n in range(2, 6))]
    options = {move: Proposal(Recipe(move), move) for move in ("draw", "promoted")}
    assert Allocator(None, None).choose(outlook_of(trials), options, {2: 1}).origin == "promoted"
