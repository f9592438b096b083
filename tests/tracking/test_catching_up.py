"""What the next call makes of a record that a kill left."""

import shutil
from dataclasses import replace
from itertools import count

import numpy as np

from orchestrator.recipe import Features, LinearRecipe
from orchestrator.rows import Corpus
from orchestrator.tracking.background import recording
from orchestrator.tracking.experiment import Experiment
from orchestrator.tracking.ownership import writing
from orchestrator.tracking.trials import NEW, TrialRuns, fill_in
from tests.serving.ensembles import swept
from tests.tracking.made_up import killed_after, store_trial
from tests.tracking.servers import assert_complete_record, runs_of

WRITES = {"create_run", "log_batch", "update_run_info", "set_tag", "delete_tag", "delete_run"}


def test_an_auditions_score_is_kept_apart_from_those_of_trials(local):
    workspace, sweep = local
    trial = store_trial(sweep, 0, "pruned")
    sweep.save_trial(replace(trial, recipe=LinearRecipe((Features("tiny", (1,)),), audition=300)))
    for _ in range(2):
        fill_in(workspace, sweep)
    [run] = Experiment(workspace, sweep).runs("tags.kind = 'trial'")
    assert run.data.metrics == {"audition_score": 0.6}


def test_a_kill_after_any_write_is_made_good(local):
    workspace, sweep = local
    for calls in count(1):
        store_trial(sweep, calls, "complete")
        with killed_after(calls, WRITES) as died:
            fill_in(workspace, sweep)
        fill_in(workspace, sweep)
        if not died:
            break
    # Three for the trial and for each fold.
    assert calls - 1 == 9
    assert_complete_record(Experiment(*local).client, sweep)
    with killed_after(1, WRITES) as died:
        fill_in(workspace, sweep)
    assert not died


def test_runs_that_a_killed_process_left_running_are_closed(local):
    workspace, sweep = local
    corpus = Corpus(sweep.task, sweep.targets, sweep.train, {})
    other = workspace.begin_sweep(corpus, replace(sweep.design, seed=1), np.asarray(sweep.folds), None)
    for each in (sweep, other):
        experiment = Experiment(workspace, each)
        TrialRuns(experiment, each).record(store_trial(each, 0, "running", [0.5]))
        ensemble = experiment.start("ensemble", "ensemble", {})
    model = experiment.client.create_logged_model(experiment.id, "half-sent", ensemble)
    said = []
    with recording(workspace, sweep, said.append):
        pass
    assert not said and experiment.client.get_logged_model(model.model_id).status == "FAILED"
    for each in (sweep, other):
        assert_complete_record(experiment.client, each)


def test_the_runs_of_live_processes_are_left_alone(local):
    workspace, sweep = local
    experiment = Experiment(*local)
    with workspace.sweeping(sweep.task), writing(workspace, sweep.task, "ensemble"):
        TrialRuns(experiment, sweep).record(store_trial(sweep, 0, "running", [0.5]))
        experiment.start("ensemble", "ensemble", {})
        fill_in(workspace, sweep)
    runs = runs_of(experiment.client, sweep, "trial") + runs_of(experiment.client, sweep, "ensemble")
    assert [run.info.status for run in runs] == ["RUNNING", "RUNNING"]


def test_a_failed_trial_that_is_reopened_ends_without_its_error(local):
    workspace, sweep = local
    for number in (0, 1):
        store_trial(sweep, number, "fail", [0.5], error="out of memory")
    fill_in(workspace, sweep)
    # One carries on, and the other begins again.
    shutil.rmtree(sweep.fold_folder(1, 0))
    with recording(workspace, sweep, print) as on_trial:
        for number, history in enumerate([(0.5, 0.6), (0.3, 0.4)]):
            on_trial(store_trial(sweep, number, "running", history[:1]))
            on_trial(store_trial(sweep, number, "complete", history))
    assert_complete_record(Experiment(*local).client, sweep)


def test_points_that_were_sent_under_another_time_are_not_sent_again(local):
    """As releases did that stamped a point with the time of sending."""
    workspace, sweep = local
    experiment, _ = Experiment(*local), store_trial(sweep, 0, "complete", [0.5])
    trial = experiment.start("trial 0", "trial", {"trial": "0", **NEW})
    fold = experiment.start("fold", "fold", {"mlflow.parentRunId": trial, "fold": "0", "worker": "node-a"})
    experiment.log(fold, metrics=[("loss", 0.5, 1)])
    experiment.log(trial, metrics=[("score", 0.5, 1), ("training_seconds", 1, 1)])
    fill_in(workspace, sweep)
    assert_complete_record(experiment.client, sweep)


def test_runs_made_by_late_requests_are_removed_and_a_deleted_run_stays_deleted(local):
    workspace, sweep = local
    experiment, _ = Experiment(*local), store_trial(sweep, 0, "complete")
    fill_in(workspace, sweep)
    [run] = runs_of(experiment.client, sweep, "trial")
    experiment.start("trial 0", "trial", {"trial": "0", **NEW})
    experiment.start("fold", "fold", {"mlflow.parentRunId": run.info.run_id, "fold": "0"})
    fill_in(workspace, sweep)
    assert_complete_record(experiment.client, sweep)
    experiment.client.delete_run(run.info.run_id)
    fill_in(workspace, sweep)
    assert not runs_of(experiment.client, sweep, "trial")


def test_a_database_whose_making_was_cut_short_is_made_again(tmp_path):
    workspace, sweep = swept(tmp_path)
    with killed_after(5, {"upgrade"}) as died:
        fill_in(workspace, sweep)
    assert died and not workspace.mlflow_database.exists()
    [temporary] = tmp_path.glob(".draft-*/mlflow.db")
    store_trial(sweep, 0, "complete")
    fill_in(workspace, sweep)
    assert_complete_record(Experiment(workspace, sweep).client, sweep)
    assert not temporary.parent.exists()
