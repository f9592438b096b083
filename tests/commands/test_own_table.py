"""A DataFrame through `train`, which runs the commands on a table with nothing but flags."""

import json
import random
from types import SimpleNamespace

import pandas as pd
import pytest

from orchestrator import UserError, load_ensemble, train
from orchestrator.storage.workspace import Workspace
from orchestrator.tracking.store import tracking_uri
from tests.corpus.layouts import PLACES

# The tiny encoder knows none of these words, so only TF-IDF can learn them.
CUES = {1: "fatura", 2: "kargo", 10: "şifre"}


def tickets(rows, seed):
    rng = random.Random(seed)
    queues = [rng.choice(list(CUES)) for _ in range(rows)]
    columns = {
        "subject": [f"{rng.choice(PLACES)} <b>{seed}-{row}" for row in range(rows)],
        "body": [f"{CUES[queue]} {rng.choice(PLACES)}" for queue in queues],
        "queue": queues,
        "tags": [["money"] * (queue == 1) + ["urgent"] * (queue != 10) for queue in queues],
    }
    return pd.DataFrame(columns, index=range(500, 500 + rows))


@pytest.fixture(scope="module")
def job(tmp_path_factory, tiny, with_database):
    workspace = with_database(tmp_path_factory.mktemp("own") / "runs")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LOKY_MAX_CPU_COUNT", "1")
        model = train(
            tickets(150, 0),
            text=["subject", "body"],
            label=["queue", "tags"],
            name="my tickets",
            workspace=workspace,
            model=tiny["bert"],
            trials=3,
            folds=3,
            register="triage",
        )
    return SimpleNamespace(model=model, workspace=workspace)


def test_the_result_compares_its_trials_and_gives_their_out_of_fold_predictions(job):
    rows, table = job.model.compare(trials=[1, 0], target="queue"), job.model.oof()
    assert rows["trials"].tolist() == [[1], [0]] and rows["mean"][0] == 1
    assert len(table) == 120 and table["vote_queue"].tolist() == table["queue"].tolist()


def test_the_result_has_a_leaderboard_probabilities_and_an_evaluation(job):
    board, new = job.model.leaderboard, tickets(20, 1)
    assert board.loc[board["member"], "trial"].tolist() == [
        each["trial"] for each in job.model.scores["members"]
    ]
    assert len(board) == 3 and board["score"].is_monotonic_decreasing and "tfidf" in set(board["encoder"])
    assert ((job.model.predict_proba(new)["queue_probability_1"] > 0.9) == (new["queue"] == 1)).all()
    assert [each["score"] for each in job.model.evaluate(new)["scores"].values()] == [1, 1]
    assert job.model.explain(new)["queue"].tolist() == new["queue"].tolist()


def test_a_part_is_held_out_and_tfidf_is_named_as_the_better(job, here):
    scores = job.model.scores
    assert scores["task"] == "my_tickets" and not scores["encoder_beats_tfidf"]
    assert [scores["heldout"]["test"][name]["score"] for name in ("queue", "tags")] == [1, 1]
    assert scores["members"][0]["recipe"]["encoder"] == "tfidf"
    trials = json.loads(here("status", "--json", "--workspace", job.workspace).stdout)["trials"]
    assert [each["recipe"].get("head") for each in trials] == ["linear", None, "mtl"]
    assert scores["members"][0]["trial"] == 1
    assert here("ensemble", "--workspace", job.workspace).stdout.startswith("No encoder beats TF-IDF")
    assert "No encoder beats TF-IDF" in job.model.report.read_text(encoding="utf-8")


def test_labels_come_back_as_the_frame_had_them(job):
    new = tickets(20, 1)
    labels = job.model.predict(new)
    assert (labels["queue"] == new["queue"]).all() and (labels["money"] == (new["queue"] == 1)).all()
    assert load_ensemble(job.model.path).predict(new)["queue"].tolist() == new["queue"].astype(str).tolist()


def test_predict_finds_both_text_columns_of_a_spreadsheet(job, here, tmp_path):
    new = tickets(20, 2).drop(columns="tags")
    new.to_excel(tmp_path / "new.xlsx", index=False)
    arguments = ("-o", tmp_path / "out.csv", "--keep", "subject", "--workspace", job.workspace)
    here("predict", "my_tickets", tmp_path / "new.xlsx", *arguments)
    written = pd.read_csv(tmp_path / "out.csv")
    assert written[["subject", "queue"]].to_numpy().tolist() == new[["subject", "queue"]].to_numpy().tolist()


def test_the_ensemble_is_registered(job):
    from mlflow import MlflowClient

    client = MlflowClient(tracking_uri(Workspace(job.workspace)))
    assert job.model.scores["mlflow_model"] == "models:/triage/1"
    assert client.get_model_version("triage", "1").status == "READY"


@pytest.mark.parametrize(
    ("options", "words"),
    [({"label": "queu"}, "Did you mean 'queue'"), ({"label": "queue", "time_budget": 30}, "such as 90s")],
)
def test_a_mistake_is_raised_with_its_cause(tmp_path, options, words):
    with pytest.raises(UserError, match=words):
        train(tickets(50, 0), text="body", workspace=tmp_path, **options)
