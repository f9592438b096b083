"""Sweeps that are interrupted, run out of time or fail."""

import os
import signal

from orchestrator.workspace.layout import Workspace
from tests.commands.watching import Watched
from tests.sweeping import LEARNS, ONE_CORE, command, json_of, write_space


def as_in_a_terminal():
    """Tests run as a background job inherit an ignored SIGINT."""
    os.setsid()
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def arguments_for(folder, data, parameters, **others):
    return (
        "pcl_sub1",
        "--space",
        write_space(folder, parameters, **others),
        "--data",
        data,
        "--workspace",
        folder,
    )


def test_ctrl_c_keeps_finished_folds_and_the_same_command_carries_on(tmp_path, tiny, made_up_data):
    parameters = LEARNS | {"encoder": tiny["bert"], "tuned_layers": 0, "rows_per_epoch": 3000}
    arguments = arguments_for(tmp_path, made_up_data, parameters)
    with Watched("sweep", *arguments, env=ONE_CORE, preexec_fn=as_in_a_terminal) as sweep:
        sweep.until(lambda: any(tmp_path.glob("tasks/*/sweeps/*/trials/0000/fold-0")))
        # A terminal signals the whole group.
        os.killpg(sweep.process.pid, signal.SIGINT)
        assert sweep.finish() == 130, sweep.output
        assert "run the same command" in sweep.output and "Traceback" not in sweep.output
        assert not sweep.left_behind()
    stored, _ = Workspace(tmp_path).latest_sweep(None)
    kept = stored.fold_report(0, 0)
    assert [trial["state"] for trial in json_of("status", "--workspace", tmp_path)["trials"]] == ["waiting"]

    assert "no recipe left" in command("sweep", *arguments, env=ONE_CORE).stdout
    assert [trial.state for trial in stored.trials()] == ["complete"] and stored.fold_report(0, 0) == kept


def test_a_budget_too_short_for_a_trial_says_what_would_do(tmp_path, tiny, made_up_data):
    parameters = LEARNS | {"encoder": tiny["bert"], "epochs": 10_000, "rows_per_epoch": 10_000}
    arguments = arguments_for(tmp_path, made_up_data, parameters)
    with Watched("sweep", *arguments, "--time-budget", "35s", env=ONE_CORE) as sweep:
        assert sweep.finish() == 2, sweep.output
        assert "ended before one whole trial" in sweep.output and "--time-budget " in sweep.output
        assert not sweep.left_behind()


def test_when_every_trial_fails_the_sweep_stops_with_the_cause(tmp_path, tiny, made_up_data):
    parameters = LEARNS | {"encoder": tiny["bert"], "learning_rate": {"low": 1e30, "high": 1e32}}
    stopped = command("sweep", *arguments_for(tmp_path, made_up_data, parameters), env=ONE_CORE, expect=1)
    assert "lower the learning rate" in stopped.stderr
    assert [trial.state for trial in Workspace(tmp_path).latest_sweep(None)[0].trials()] == ["fail"] * 4
