from dataclasses import replace

import optuna
import pytest
from optuna.storages._rdb.storage import _VersionManager
from optuna.trial import TrialState

from orchestrator.recipe import Recipe
from orchestrator.search.space_files import load_space
from orchestrator.search.study import Study, correct_scores
from orchestrator.storage.records import Trial
from orchestrator.storage.workspace import sqlite_url
from tests.sweeping import write_space


@pytest.fixture
def opened(tmp_path):
    space = load_space(write_space(tmp_path, {"encoder": "a/b", "dropout": {"low": 0.0, "high": 0.5}}), [])
    return lambda: Study(tmp_path / "optuna.db", space, 0)


def ended(number, score=0.5, state="complete"):
    return Trial(
        number,
        Recipe("a/b", truncation="head_and_tail", dropout=number / 100),
        "",
        state=state,
        history=(score,),
    )


def test_the_sampler_reads_the_best_and_the_latest_trials_also_after_a_restart(opened, monkeypatch):
    monkeypatch.setattr("orchestrator.search.study.MOST_READ", 10)
    monkeypatch.setattr("orchestrator.search.study.BEST_READ", 3)
    read, add_trials = [], optuna.Study.add_trials

    def noted(self, trials):
        read.append([trial.user_attrs["number"] for trial in trials])
        add_trials(self, trials)

    monkeypatch.setattr(optuna.Study, "add_trials", noted)
    study = opened()
    trials = [ended(number, 0.9 if number in (1, 4, 14) else 0.5) for number in range(16)]
    # On fewer folds, so its score does not rank it.
    trials.append(ended(16, 1.0, "pruned"))
    for trial in trials:
        study.tell(trial)
        if trial.number == 9:
            study.propose(10, {})
    restarted = opened()
    for trial in trials:
        restarted.tell(trial)
    assert study.propose(17, {}) == restarted.propose(17, {})
    assert read == [list(range(10)), *[[1, 4, *range(9, 17)]] * 2]


def test_optunas_best_trial_is_the_leader_and_the_bonus_steers_only_the_sampler(opened):
    study = opened()
    promoted = replace(ended(3, 0.7), recipe=Recipe("a/b", epochs=9))
    for trial in (
        ended(0, 0.6),
        replace(ended(1), vote_gain=0.2),
        replace(ended(2, 0.9), collapsed_folds=(0,)),
    ):
        study.tell(trial)
    assert (study.stored.best_trial.user_attrs["number"], study.stored.best_value) == (0, 0.6)
    study.tell(promoted)
    assert opened().stored.best_trial.user_attrs["number"] == 3
    assert [each.value for each in study.stored.trials] == [0.6, 0.5, 0.9, 0.7]
    assert [each.value for each in study._sampler_history()] == pytest.approx([0.6, 0.7, 0.9])


def test_values_that_are_not_the_scores_are_corrected_in_every_study_and_all_else_is_kept(opened, tmp_path):
    file, study = tmp_path / "optuna.db", opened()
    url = sqlite_url(file)
    for trial in (replace(ended(0, state="fail"), history=()), ended(0, 0.9), ended(1, 0.8, "pruned")):
        study.tell(trial)
    study.stored.set_user_attr("mine", 1)
    optuna.copy_study(
        from_study_name=study.stored.study_name, from_storage=url, to_storage=url, to_study_name="other"
    )
    before, trials = study.stored.trials, {0: ended(0, 0.4), 1: ended(1, 0.3, "pruned")}

    correct_scores(file, trials)
    for name in (study.stored.study_name, "other"):
        after = optuna.load_study(study_name=name, storage=url)
        scores = [(each.value, each.intermediate_values) for each in after.trials]
        assert scores == [(None, {}), (0.4, {1: 0.4}), (0.3, {1: 0.3})] and after.user_attrs == {"mine": 1}
        for old, new in zip(before, after.trials, strict=True):
            assert (new.state, new.params, new.datetime_start) == (old.state, old.params, old.datetime_start)
    inode = file.stat().st_ino
    correct_scores(file, trials)
    assert file.stat().st_ino == inode


def test_a_failed_trial_that_later_completes_is_recorded_once(opened):
    failed = replace(ended(0, state="fail"), history=())
    for trial in (failed, failed, ended(0), ended(0)):
        study = opened()
        study.tell(trial)
        study.tell(trial)
    heard = [(trial.state, trial.value) for trial in study.stored.trials]
    assert heard == [(TrialState.FAIL, None), (TrialState.COMPLETE, 0.5)]


def test_a_stop_while_the_database_is_made_leaves_none(opened, tmp_path, monkeypatch):
    def stop(self):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        # The tables are there by now, but not their version.
        patch.setattr(_VersionManager, "_init_alembic", stop)
        opened()
    assert not (tmp_path / "optuna.db").exists()
    opened().tell(ended(0))
    assert len(opened().stored.trials) == 1
