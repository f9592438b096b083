import math
from dataclasses import replace
from types import SimpleNamespace

import pytest

from orchestrator.recipe import LinearRecipe, NgramRecipe, Recipe
from orchestrator.search import drawing, linear_stage, moves, pruning
from orchestrator.search.linear_stage import LinearStage
from orchestrator.search.moves import move_of
from orchestrator.search.outlook import Cost, Outlook
from orchestrator.search.space_files import load_space
from orchestrator.storage.records import Trial
from tests.sweeping import LEARNS, plan, plan_space, run_trial, run_trials, write_space

# Each encoder's pass over the whole table, in seconds.
PASSES = {"small": 20, "masked": 300, "sentence": 350, "middling": 120}


def opening(folder, budget, scores, rows=10_000, wanted=None, tfidf_seconds=5):
    """What the stage runs, as it shows in the progress lines, given each encoder's score."""
    linear = [{"encoder": name, "least_rows": 500 * (name == "masked")} for name in PASSES]
    space = load_space(write_space(folder, {"encoder": list(PASSES)}, linear=linear), [])
    stage = LinearStage(space, dict.fromkeys(PASSES, SimpleNamespace(layers=12)), rows, wanted)
    trials, left, cached = [], budget, dict.fromkeys(PASSES, 0)

    def cost(recipe):
        if isinstance(recipe, NgramRecipe):
            return Cost(tfidf_seconds * (recipe.most_entries or 2.5e8) / 2.5e8, 0)
        new = (max(0, (recipe.audition or rows) - cached[name]) * PASSES[name] for name in recipe.encoders)
        return Cost((trunk := sum(new) / rows) + 1, trunk)

    def outlook():
        return Outlook(trials, SimpleNamespace(error=0.005), budget, left, cost)

    while proposal := stage.next(outlook()):
        recipe, origin = proposal
        left -= cost(recipe).whole
        audition = getattr(recipe, "audition", None)
        cached |= {name: max(cached[name], audition or rows) for name in recipe.encoders}
        score = max((scores[name] for name in recipe.encoders), default=0.5)
        trials.append(Trial(len(trials), recipe, "", origin, "pruned" if audition else "complete", (score,)))
    further = stage.further_encoder(outlook())
    return [trial.recipe for trial in trials], further and further.recipe.encoders[0]


def whole_passes(recipes):
    alone = (each for each in recipes if isinstance(each, LinearRecipe) and not each.audition)
    return list(dict.fromkeys(name for each in alone for name in each.encoders))


EVEN = dict.fromkeys(PASSES, 0.7)


def test_with_time_for_all_the_cheapest_go_first_and_then_all_together(tmp_path):
    recipes, further = opening(tmp_path, 10_000, EVEN | {"middling": 0.6})
    assert whole_passes(recipes) == ["small", "middling", "masked", "sentence"] and further is None
    assert isinstance(recipes[1], NgramRecipe) and not any(getattr(r, "audition", None) for r in recipes)
    assert (recipes[5].encoders, recipes[5].tfidf) == (("small", "masked", "sentence"), True)


@pytest.mark.parametrize(
    ("scores", "passes", "further"),
    [
        ({"sentence": 0.8}, ["small", "sentence"], None),
        # A lead within the audition's own error leaves the space's order standing.
        ({"sentence": 0.71}, ["small", "masked", "middling"], "sentence"),
        ({"small": 0.9}, ["small"], None),
    ],
)
def test_an_audition_decides_which_costly_encoder_reads_the_whole_table(tmp_path, scores, passes, further):
    recipes, next_one = opening(tmp_path, 1100, EVEN | scores)
    auditions = [each for each in recipes if getattr(each, "audition", None)]
    assert {each.encoders[0] for each in auditions} == set(PASSES)
    assert len({each.audition for each in auditions}) == 1
    assert (whole_passes(recipes), next_one) == (passes, further)


def test_a_small_table_has_no_auditions_and_takes_the_safest_encoder(tmp_path):
    recipes, _ = opening(tmp_path, 1100, EVEN, rows=700)
    assert whole_passes(recipes)[:2] == ["small", "sentence"]
    assert not any(getattr(each, "audition", None) for each in recipes)


def test_tfidf_is_cut_down_to_the_budget_and_a_number_of_trials_is_shared(tmp_path):
    recipes, _ = opening(tmp_path, 100, EVEN, tfidf_seconds=90)
    assert recipes[1].most_entries == 250_000_000 // 9
    assert len(opening(tmp_path, math.inf, EVEN, wanted=6)[0]) == 3


@pytest.fixture
def planned(tmp_path, tiny, made_up_data):
    names = [tiny["bert"], tiny["roberta"]]
    parameters = LEARNS | {"encoder": names, "epochs": 1, "learning_rate": {"low": 0.005, "high": 0.02}}
    others = {"linear": [{"encoder": name} for name in names], "start": [{"epochs": 1}], "fit_budget": True}
    return lambda: plan(tmp_path, "pcl_sub1", made_up_data, parameters, folds=2, **others)


def test_a_sweep_tunes_after_its_linear_heads_tries_every_move_and_ends_when_none_pays(planned, monkeypatch):
    monkeypatch.setattr(moves, "PATIENCE", 4)
    planner = run_trials(planned(), seconds_left=1e5)
    trials = planner.sweep.trials()
    kinds = [type(trial.recipe) for trial in trials]
    assert kinds[:3] == [LinearRecipe, NgramRecipe, LinearRecipe] and Recipe not in kinds[:7]
    assert {trial.recipe.encoder for trial in trials[7:9]} == set(planner.job_builder.encoders)
    assert set(map(move_of, trials)) == {None, "draw", "longer", "reseeded"} and planner.ending == "stalled"
    assert len({trial.recipe for trial in trials}) == len(trials) == len(planner.study.stored.trials)
    # The user who asks again gets more search.
    assert isinstance(planned().next(1e5).trial.recipe, Recipe)


def test_an_encoder_that_the_starts_pass_over_is_tuned_later(planned, monkeypatch):
    monkeypatch.setattr(drawing, "_worth_tuning", lambda outlook, frozen: list(frozen)[:1])
    monkeypatch.setattr(linear_stage, "TOO_WEAK", math.inf)
    monkeypatch.setattr(pruning, "FAR_BEHIND", math.inf)
    monkeypatch.setitem(moves.HOPE, "transferred", 1e9)
    planner = planned()
    first, second = [run_trial(planner, planner.next(1e5)) for _ in range(9)][-2:]
    assert (move_of(first), move_of(second)) == ("draw", "transferred") and second.finished
    assert second.recipe == replace(first.recipe, encoder=second.recipe.encoder) != first.recipe


def test_an_audition_computes_its_rows_alone_and_never_votes(planned, monkeypatch):
    monkeypatch.setattr(linear_stage, "AUDITION_ROWS", (40,))
    monkeypatch.setattr(linear_stage, "ENCODING_SHARE", 0)
    monkeypatch.setattr(linear_stage, "OUTCLASSED", math.inf)
    planner = planned()
    runs = [(started := planner.next(1e5), run_trial(planner, started)) for _ in range(6)]
    second = [run for run in runs if run[1].recipe.encoders == tuple(planner.job_builder.encoders)[1:]]
    (sampled, audition), (whole, trial) = second
    assert audition.is_audition and audition.state == "pruned" and audition.score > 0.5 and trial.usable
    rows = [sum(len(job.rows) for job in each.jobs.chunks) for each in (runs[0][0], sampled, whole)]
    assert rows[1] <= 42 and rows[2] == rows[0]


def test_every_model_that_the_user_names_is_tried_even_in_few_trials(tmp_path, tiny, made_up_data):
    names = [tiny["bert"], tiny["roberta"]]
    planner = plan_space(tmp_path, "pcl_sub1", made_up_data, load_space("gpu", names), 4, folds=2)
    for _ in range(2):
        run_trial(planner, planner.next())
    assert {planner.next().trial.recipe.encoders[0] for _ in range(2)} == set(names)
