from dataclasses import replace
from pathlib import Path

import numpy as np
import optuna
import pytest

from orchestrator.corpus.load import load_corpus
from orchestrator.errors import UserError
from orchestrator.recipe import NgramRecipe, Recipe
from orchestrator.search.jobs import ChunkJob, Throughput
from orchestrator.search.planner import MOST_LOSSES
from orchestrator.search.preparation import resume_notes
from orchestrator.search.pruning import should_prune
from orchestrator.search.scoring import with_next_fold
from orchestrator.search.study import Study
from orchestrator.storage.records import Trial
from orchestrator.storage.workspace import Workspace, sqlite_url
from tests.corpus.layouts import edit_line, write_pcl
from tests.sweeping import do, plan, run_trial, run_trials


@pytest.fixture
def heads(tiny):
    rates = {"low": 1e-5, "high": 0.03, "log": True}
    return {
        "encoder": tiny["bert"],
        "tuned_layers": 0,
        "pooling": "mean",
        "epochs": 2,
        "learning_rate": rates,
    }


def test_poor_trials_are_pruned_and_optuna_records_all(tmp_path, made_up_data, heads):
    sweep = run_trials(plan(tmp_path, "pcl_sub1", made_up_data, heads, trials=12)).sweep
    trials = sweep.trials()
    pruned = [trial for trial in trials if trial.state == "pruned"]
    assert len({trial.recipe for trial in trials}) == 12
    assert pruned and all(t.folds_done < 3 and not sweep.weights_file(t.number, 0).exists() for t in pruned)
    stored = optuna.load_study(study_name=None, storage=sqlite_url(sweep.study_file)).trials
    assert [(each.state.name.lower(), each.value) for each in stored] == [(t.state, t.score) for t in trials]
    assert any(trial.vote_gain for trial in trials)


def test_a_trial_is_compared_with_others_on_the_same_folds():
    peers = [Trial(n, Recipe(""), "", state="complete", history=(0.9, 0.5, 0.9, 0.9, 0.9)) for n in range(4)]

    def pruned(*history, others=peers, error=None):
        return should_prune(Trial(9, Recipe(""), "", history=history), others, 5, error)

    assert pruned(0.9, 0.4) and not pruned(0.1, 0.6)
    assert not pruned(0.1) and not pruned(0.1, 0.1, 0.1, 0.1, 0.1) and not pruned(0.1, 0.1, others=peers[:3])
    assert [pruned(0.9, score, others=peers[:1], error=0.015) for score in (0.4, 0.45)] == [True, False]


def test_a_sweep_in_two_calls_equals_one_and_keeps_its_folds(tmp_path, made_up_data, heads):
    whole = run_trials(plan(tmp_path / "whole", "pcl_sub1", made_up_data, heads, trials=3)).sweep.trials()
    first = run_trials(plan(tmp_path, "pcl_sub1", made_up_data, heads, trials=1))
    first.wanted = 3
    cut_short = first.next()
    do(cut_short.jobs.folds[:1])
    first.record(with_next_fold(first.sweep, cut_short.trial))
    kept = first.sweep.fold_report(1, 0)

    sweep = run_trials(plan(tmp_path, "pcl_sub1", made_up_data, heads, trials=3)).sweep
    assert sweep.trials() == whole and sweep.fold_report(1, 0) == kept


def test_scores_that_were_not_cross_fitted_are_put_right_before_they_rank_new_trials(
    tmp_path, made_up_data, heads
):
    def planned():
        return plan(tmp_path, "pcl_sub2", made_up_data, heads, trials=2)

    first = run_trials(planned())
    sweep = first.sweep
    right, columns = sweep.trials(), sweep.column_scores(0)
    sweep.save_column_scores(0, [1.0] * len(columns))
    sweep.study_file.unlink()
    study = Study(sweep.study_file, first.space, 0)
    for trial in right:
        inflated = replace(trial, history=(1.0,) * 3, vote_gain=0.1 * trial.number, cross_fitted=False)
        sweep.save_trial(inflated)
        study.tell(inflated)

    planner = planned()
    assert list(planner.trials.values()) == sweep.trials() == right
    assert [each.value for each in planner.study.stored.trials] == [trial.score for trial in right]
    assert sweep.column_scores(0) == columns


def test_changed_data_never_mixes_with_old_trials(tmp_path, heads):
    data = write_pcl(tmp_path / "data")
    old = run_trials(plan(tmp_path, "pcl_sub1", data, heads, trials=1)).sweep
    line = int(old.train.ids[0]) + 4
    edit_line(data / "dontpatronizeme_pcl.tsv", line, lambda text: text.replace(" at the ", " on the "))
    new = run_trials(plan(tmp_path, "pcl_sub1", data, heads, trials=1)).sweep
    assert new.folder != old.folder and len(old.trials()) == len(new.trials()) == 1
    assert sorted(len(np.load(each)) for each in tmp_path.glob("runs/cache/trunks/*/*/keys.npy"))[0] == 1
    assert [(trial.recipe, trial.origin) for trial in new.trials()] == [(old.trials()[0].recipe, "earlier")]


def test_a_recipe_that_would_outlast_the_budget_gives_way(tmp_path, made_up_data, heads):
    parameters = heads | {"epochs": [1, 10_000]}
    planner = plan(tmp_path, "pcl_sub1", made_up_data, parameters, start=[{"epochs": 10_000}])
    assert planner.next(seconds_left=30).trial.recipe.epochs == 1
    assert planner.next().trial.recipe.epochs == 10_000


def test_a_trunk_that_would_leave_no_time_for_trials_gives_way(tmp_path, made_up_data, heads, monkeypatch):
    monkeypatch.setattr(
        "orchestrator.search.trunk_passes.chunk_work", lambda encoder, layers, tokens: 100 * layers
    )
    parameters = heads | {"trunk_share": [0.34, 1]}
    planner = plan(tmp_path, "pcl_sub1", made_up_data, parameters, start=[{"trunk_share": 1}])
    deep = planner.seconds_for([planner.job_builder.jobs(0, Recipe(heads["encoder"], tuned_layers=0))])
    assert planner.next(seconds_left=1.5 * deep).trial.recipe.trunk_share == 0.34
    assert planner.next(seconds_left=3 * deep).trial.recipe.trunk_share == 1


def test_failures_in_a_row_end_the_search(tmp_path, made_up_data, heads):
    planner = plan(tmp_path, "pcl_sub1", made_up_data, heads, trials=100)
    while assignment := planner.next():
        planner.record(replace(assignment.trial, state="fail", error="no"))
    assert planner.hopeless and len(planner.failures) == 4


def test_a_later_call_takes_a_failed_trial_up_again_and_repeats_no_recipe(tmp_path, made_up_data, heads):
    def planned():
        return plan(tmp_path, "pcl_sub1", made_up_data, heads, trials=2, start=[{"learning_rate": 0.01}])

    first = planned()
    named = first.next()
    do([*named.jobs.chunks, named.jobs.folds[0]])
    kept = first.sweep.fold_report(0, 0)
    first.record(replace(with_next_fold(first.sweep, named.trial), state="fail", error="no memory"))
    first.record(replace(first.next().trial, state="fail", error="no memory"))

    trials = run_trials(planned()).sweep.trials()
    assert [(t.state, t.error) for t in trials] == [
        ("complete", None),
        ("fail", "no memory"),
        ("complete", None),
    ]
    assert len({trial.recipe for trial in trials}) == 3 and first.sweep.fold_report(0, 0) == kept


def test_no_recipe_is_proposed_twice_however_often_the_sweep_starts(tmp_path, made_up_data, heads):
    for _ in range(4):
        planner = plan(tmp_path, "pcl_sub1", made_up_data, heads | {"learning_rate": [0.01, 0.02]})
        if assignment := planner.next():
            do([*assignment.jobs.chunks, assignment.jobs.folds[0]])
            planner.record(replace(assignment.trial, state="pruned", history=(0.1,)))
    assert sorted(trial.recipe.learning_rate for trial in planner.sweep.trials()) == [0.01, 0.02]


def test_a_trial_whose_tune_process_ends_goes_first_again(tmp_path, made_up_data, heads):
    planner = plan(tmp_path, "pcl_sub1", made_up_data, heads)
    states = [planner.record(planner.lost(planner.next().trial.number)).state for _ in range(MOST_LOSSES)]
    assert states == ["waiting"] * (MOST_LOSSES - 1) + ["fail"] and list(planner.trials) == [0]


def test_a_changed_space_adds_trials_to_the_same_sweep(tmp_path, made_up_data, heads):
    old = run_trials(plan(tmp_path, "pcl_sub1", made_up_data, heads, trials=1)).sweep.trials()
    new = run_trials(plan(tmp_path, "pcl_sub1", made_up_data, heads | {"epochs": 1}, trials=2)).sweep.trials()
    assert new[:1] == old and [trial.recipe.epochs for trial in new] == [2, 1]


def test_weak_rows_are_trained_on_and_never_validated(tmp_path, made_up_data, heads):
    sweep = run_trials(plan(tmp_path, "olid", made_up_data, heads, trials=1, weak="balanced")).sweep
    gold = len(load_corpus("olid", made_up_data).train)
    weak = set(range(gold, len(sweep.learnable)))
    assert weak and all(weak <= set(sweep.training_rows(fold)) for fold in range(3))
    assert sorted(np.concatenate([sweep.validation_rows(fold) for fold in range(3)])) == list(range(gold))
    assert len(sweep.out_of_fold(0, 3)) == gold


def test_a_second_sweep_of_a_task_is_refused_and_names_the_first(tmp_path):
    with Workspace(tmp_path).sweeping("demo"):
        with (
            pytest.raises(UserError, match=r"already running.*process \d+"),
            Workspace(tmp_path).sweeping("demo"),
        ):
            pass
        assert Workspace(tmp_path).is_sweeping("demo")
    assert not Workspace(tmp_path).is_sweeping("demo")


def test_a_call_says_whether_it_carries_on_or_begins_anew(tmp_path, made_up_data, heads):
    first = plan(tmp_path, "pcl_sub1", made_up_data, heads, trials=1)
    assert resume_notes(first, None) == []
    run_trials(first)
    again = resume_notes(plan(tmp_path, "pcl_sub1", made_up_data, heads, trials=1), first.sweep)
    assert "1 of its trials finished" in again[0] and "nothing is trained" in again[1]
    [other] = resume_notes(plan(tmp_path, "pcl_sub1", made_up_data, heads, folds=4, seed=1), first.sweep)
    assert "a new sweep, with other --seed; --folds." in other


@pytest.mark.parametrize(
    ("task", "only", "missing"),
    [("olid", "subtask_a", "subtask_b"), ("pcl_sub2", "Unbalanced_power_relations", "Shallow_solution")],
)
def test_a_listed_system_that_leaves_something_out_is_refused_at_once(
    tmp_path, task, made_up_data, only, missing
):
    with pytest.raises(UserError, match=f"only: {missing}"):
        plan(tmp_path, task, made_up_data, {"encoder": "never/fetched"}, recipes=[{"only": only}])


def test_a_hurried_search_prunes_by_the_standard_error_and_never_without_a_peer():
    trial = Trial(1, Recipe(""), "", history=(-2.0, -2.0))
    best = Trial(0, Recipe(""), "", state="complete", history=(-1.5,) * 5)
    assert not should_prune(trial, [], 5, error=0.01)
    assert [should_prune(trial, [best], 5, error) for error in (0.1, 0.11)] == [True, False]


def test_a_trial_is_not_pruned_for_being_unlike_the_leaders_nor_is_a_linear_head():
    leaders = [Trial(n, Recipe("large"), "", state="complete", history=(0.6,) * 5) for n in range(4)]

    def pruned(recipe):
        return should_prune(Trial(9, recipe, "", history=(0.59, 0.59)), leaders, 5, 0.01, by_family=True)

    assert pruned(Recipe("large")) and not pruned(Recipe("small")) and not pruned(NgramRecipe(1, False))


def test_what_would_not_end_in_time_is_not_started_once_a_trial_is_whole(tmp_path, made_up_data, heads):
    def planned():
        return plan(tmp_path, "pcl_sub1", made_up_data, heads)

    planner = planned()
    run_trial(planner, planner.next(seconds_left=0.01))
    assert planner.next(seconds_left=0.01) is None and planner.ending == "too_slow"
    waiting = planner.next().trial
    assert planned().next(seconds_left=100).trial.number == waiting.number
    # It is taken further only by a call that has done nothing else.
    assert planned().next(seconds_left=0.01).trial.number == waiting.number
    busy = plan(tmp_path, "pcl_sub1", made_up_data, heads)
    busy.active[9] = busy.job_builder.jobs(9, replace(waiting.recipe, epochs=1))
    busy._has_started = True
    assert busy.next(seconds_left=0.01) is None


def test_a_trial_in_the_shadow_of_a_long_one_still_has_a_cost(tmp_path, made_up_data, heads):
    planner = plan(
        tmp_path, "pcl_sub1", made_up_data, heads | {"epochs": [1, 10_000]}, start=[{"epochs": 10_000}]
    )
    planner.resources = replace(planner.resources, workers=64)
    quick = replace(planner.next().trial.recipe, epochs=1)
    assert planner._cost(1, planner.seconds_for(planner.active.values()), quick).whole > 0


def test_each_encoder_has_a_throughput_of_its_own():
    def job(encoder):
        return ChunkJob(Path(), "trunk", 10.0, Path(encoder), Path(), np.arange(1), frozenset())

    throughput = Throughput(assumed=1)
    throughput.observe(job("narrow"), 40)
    throughput.observe(job("wide"), 10)
    assert [throughput.worker_seconds([job(each)]) for each in ("narrow", "wide", "new")] == [40, 10, 25]
