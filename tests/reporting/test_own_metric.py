"""A sweep that is scored by a user's cost: what is shown, and who may run the code."""

import io
from dataclasses import replace

import numpy as np
import pytest

from orchestrator import load_ensemble, plugins
from orchestrator.cli.leaderboard import ranked
from orchestrator.cli.output import Output
from orchestrator.cli.scoreboard import print_result
from orchestrator.ensembling.choice import choose
from orchestrator.ensembling.saving import save
from orchestrator.ensembling.shift import shift_warnings
from orchestrator.metrics import METRICS, _bound
from orchestrator.reporting.plots import plots
from orchestrator.rows import Rows
from orchestrator.storage.records import Trial
from orchestrator.storage.sweeps import Sweep
from orchestrator.storage.workspace import Workspace
from orchestrator.targets import Target, Targets
from orchestrator.voting.selection import Rule
from tests.reporting.made_up import RECIPE, report, result_of, rows_of, split_of, swept

CODE = """
from pathlib import Path
Path({mark!r}).touch()

def cost(p, *, miss: float = 1):
    return -100 * (miss * p.confusion[1, 0] + p.confusion[0, 1]) / p.confusion.sum()
"""


@pytest.fixture
def target(tmp_path):
    (tmp_path / "mine.py").write_text(CODE.format(mark=str(tmp_path / "imported")))
    metric = plugins.pin("mine:cost", METRICS, tmp_path)
    return Target("spam", "binary", ("no", "yes"), metric, metric_parameters='{"miss": 3}')


def test_captions_and_records_name_the_metric(tmp_path, target):
    targets = Targets((target, replace(target, name="child", parent="spam", when=("yes",))))
    rows = rows_of(targets, 90)
    sweep = swept(tmp_path / "workspace", targets, rows)
    heldout = {"test": split_of(targets, rows.labels, np.nan_to_num(rows.labels[::-1]))}
    result = replace(result_of(sweep), heldout=heldout)
    assert result.to_json()["metrics"]["spam"] == "mine:cost(miss=3)"
    assert result.estimate["spam"].score < -1 and result.estimate["child"].end_to_end is None
    print_result(Output(console := io.StringIO()), result)
    page = report(tmp_path, sweep, result)
    for words in (console.getvalue(), page.words("top"), page.words("scores")):
        assert "mine:cost" in words and "acro-F1" not in words and "@" not in words
    assert dict(plots(result))["heldout-test"].axes[0].get_xlabel() == "mine:cost"


def test_the_stored_copy_scores_and_a_saved_ensemble_runs_none_of_it(tmp_path, target, monkeypatch):
    labels = np.float32(np.arange(60) % 2)[:, None]
    texts = tuple(f"{'buy now' if row % 2 else 'dear friend'} {row}" for row in range(60))
    sweep = swept(tmp_path / "workspace", Targets((target,)), Rows(texts, texts, labels), signals=(0.1,))
    (tmp_path / "mine.py").unlink()

    def as_in_a_new_process():
        (tmp_path / "imported").unlink()
        _bound.cache_clear()
        for name in ("_modules", "_sources", "_allowed"):
            monkeypatch.setattr(plugins, name, {})

    as_in_a_new_process()
    sweep = Sweep(sweep.folder)
    assert sweep.trials() and not (tmp_path / "imported").exists()
    folder = save(Workspace(tmp_path / "workspace"), sweep, choose(sweep, Rule()), "text")
    as_in_a_new_process()
    assert list(load_ensemble(folder).predict(["buy now", "dear friend"])["spam"]) == ["yes", "no"]
    assert not (tmp_path / "imported").exists()


@pytest.mark.parametrize(("wrong", "expected"), [(11, []), (300, ["shift"])])
def test_the_shift_check_goes_by_the_scale_of_a_cost(target, wrong, expected):
    targets = Targets((target,))
    rows = rows_of(targets, 1000)

    def with_mistakes(count):
        return np.where(np.arange(1000)[:, None] < count, 1 - rows.labels, rows.labels)

    held = with_mistakes(wrong)
    found = shift_warnings(targets, "test", rows, rows, (), (rows.labels, rows.labels), held, held, seed=0)
    assert [each.kind for each in found] == expected
    assert all("expected: -" in each.message for each in found)


def test_a_trial_with_no_score_ranks_below_a_negative_one():
    trials = [Trial(0, RECIPE, "small"), Trial(1, RECIPE, "small", history=(-3.0,))]
    assert [trial.number for trial in ranked(trials)] == [1, 0]
