from dataclasses import replace

import optuna
import pytest
from optuna.storages._rdb.storage import _VersionManager
from optuna.trial import TrialState

from orchestrator.recipe import Recipe
from orchestrator.search import study as studies
from orchestrator.search.space_files import load_space
from orchestrator.search.study import Study
from orchestrator.workspace.records import Trial
from tests.sweeping import write_space


@pytest.fixture
def opened(tmp_path):
    space = load_space(write_space(tmp_path, {"encoder": "a/b", "dropout": {"low": 0.0, "high": 0.5}}), [])
    return lambda: Study(tmp_path / "optuna.db", space, 0)


def ended(number, score=0.5, state="complete"):
    return Trial(number, Recipe("a/b", dropout=number / 100), "", state=state, history=(score,))


def test_the_sampler_reads_the_best_and_the_latest_trials_also_after_a_restart(opened, monkeypatch):
    monkeypatch.setattr(studies, "MOST_READ", 10)
    monkeypatch.setattr(studies, "BEST_READ", 3)
    read, add_trials = [], optuna.Study.add_trials

    def noted(self, trials):
        read.append([trial.user_attrs["number"] for trial in trials])
        add_trials(self, trials)

    monkeypatch.setattr(optuna.Study, "add_trials", noted)
    study = opened()
    for number in range(16):
        study.tell(ended(number, 0.9 if number in (1, 4, 14) else 0.5))
        if number == 9:
            study.propose(10, {})
    # On fewer folds, so its score does not rank it.
    study.tell(ended(16, 1.0, "pruned"))
    assert study.propose(17, {}) == opened().propose(17, {})
    assert read == [list(range(10)), *[[1, 4, *range(9, 17)]] * 2]


def test_a_failed_trial_that_later_completes_is_heard_once(opened):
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
