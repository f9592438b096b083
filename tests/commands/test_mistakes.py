"""A mistake gets one message and exit 2, before Ray starts."""

import json
import math
import socket
from dataclasses import replace

import pytest

from orchestrator.errors import SweepError
from orchestrator.execution.backends import LocalRay
from orchestrator.execution.run import search
from orchestrator.search.resources import ResourceRequest
from orchestrator.units import as_flag, parse_duration
from tests.sweeping import LEARNS, plan, run_trials, write_space


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(LocalRay, "running", lambda *_: pytest.fail("Ray was started"))


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("sweep pcl_sub3", ["'pcl_sub3'", "Did you mean"]),
        ("sweep pcl_sub1", ["dontpatronizeme_pcl.tsv", "github.com/Perez-AlmendrosC", "--data"]),
        ("sweep demo --space cpuu", ["Did you mean 'cpu'"]),
        ("sweep demo --model nobody/nothing", ["'nobody/nothing' cannot be loaded"]),
        ("sweep demo --space ntu_single", ["only: subtask_a", "another task"]),
        ("sweep demo --time-budget 30", ["such as 90s, 30m or 2h"]),
        ("sweep demo --trials 0", ["1 or more"]),
        ("sweep demo --folds 500", ["500 folds"]),
        ("sweep demo --weak std", ["no weakly labelled rows"]),
        ("sweep demo --workers 5000", ["no room for 5000 workers", "This machine has"]),
        ("sweep demo --cpus-per-worker 5000", ["no room for 1 worker with", "5,000 CPU cores"]),
        ("sweep demo --gpus-per-worker 5000", ["--gpus-per-worker is 5000"]),
        ("sweep demo --gpus-per-worker half", ["not a share of a GPU"]),
        ("sweep demo --address http://127.0.0.1:8265", ["not the HOST:PORT", "ray job submit"]),
        ("sweep demo --address auto --workspace runtime_resources/runs", ["deletes when the job ends"]),
        ("sweep missing.csv --text body --label queue", ["missing.csv"]),
        ("ensemble", ["Nothing has been swept", "orchestrator sweep"]),
        ("status demo", ["Nothing has been swept for 'demo'"]),
        ("ui", ["Nothing has been swept"]),
        ("predict demo in.csv -o out.csv", ["Nothing has been swept for 'demo'"]),
        ("predict some/folder in.csv -o out.csv", ["is not a saved ensemble"]),
        ("submit demo", ["no official submission format"]),
    ],
)
def test_the_message_gives_the_cause(here, line, words):
    message = here(*line.split(), expect=2).stderr
    assert message.startswith("error: ") and message.count("error: ") == 1
    assert all(each in message for each in words), message


def test_an_address_that_does_not_answer(here, monkeypatch):
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        monkeypatch.setenv("RAY_ADDRESS", f"127.0.0.1:{silent.getsockname()[1]}")
        assert "No Ray cluster answers" in here("sweep", "demo", expect=2).stderr
        assert (
            "Did you mean" in here("sweep", "demo", "--address", "local", "--space", "cpuu", expect=2).stderr
        )


def test_an_empty_range(here, tmp_path):
    space = write_space(tmp_path, {"encoder": "any", "epochs": {"low": 5, "high": 2}})
    assert "the range is empty" in here("sweep", "demo", "--space", space, expect=2).stderr


def test_a_sweep_with_no_whole_trial(here, tmp_path, tiny, made_up_data):
    plan(tmp_path, "pcl_sub1", made_up_data, LEARNS | {"encoder": tiny["bert"]})
    assert "no complete trial yet" in here("ensemble", expect=2).stderr
    assert "has no ensemble yet" in here("predict", "pcl_sub1", "in.csv", "-o", "out.csv", expect=2).stderr


def test_a_workspace_of_a_later_release(here, tmp_path):
    (tmp_path / "workspace.json").write_text('{"format": 99}')
    assert "Upgrade" in here("status", "--workspace", tmp_path, expect=2).stderr


def test_describe_counts_the_training_rows(here, made_up_data):
    described = json.loads(here("describe", "pcl_sub1", "--data", made_up_data, "--json").stdout)
    assert (described["rows"], described["targets"]["pcl"]) == (160, {"0": 94, "1": 66})
    assert "Metaphors" in here("describe", "pcl_sub2", "--data", made_up_data).stdout


@pytest.mark.parametrize(
    ("text", "seconds"), [("90s", 90), ("30M", 1800), ("1.5h", 5400), ("1h 30min", 5400)]
)
def test_durations(text, seconds):
    assert parse_duration(text) == parse_duration(as_flag(seconds)) == seconds


def test_a_listed_recipe_that_failed_is_an_error(tmp_path, tiny, made_up_data):
    recipes = [{"epochs": 1}, {"epochs": 2}]
    planner = plan(tmp_path, "pcl_sub1", made_up_data, LEARNS | {"encoder": tiny["bert"]}, recipes=recipes)
    planner.record(replace(planner.next().trial, state="fail", error="no memory"))
    run_trials(planner)
    with pytest.raises(SweepError, match=r"lists has failed.*no memory"):
        search(planner, LocalRay(ResourceRequest()), math.inf, tmp_path / "log", [], print, print)
