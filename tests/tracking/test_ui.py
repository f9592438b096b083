"""`ui` as a user starts it, on a workspace whose database was cut."""

import json
import re
import socket
from contextlib import closing
from http.client import HTTPConnection
from types import SimpleNamespace

import psutil
import pytest

from orchestrator import UserError
from orchestrator import ui as command
from tests.commands.watching import Watched
from tests.serving.ensembles import swept
from tests.tracking.made_up import store_trial
from tests.tracking.servers import assert_complete_record

EXPERIMENT = "/ajax-api/2.0/mlflow/experiments/get-by-name?experiment_name=tickets"
REGISTER = "/api/2.0/mlflow/registered-models/create"
JSON = {"Content-Type": "application/json"}


@pytest.fixture(scope="module")
def ui(tmp_path_factory, empty_database):
    workspace, sweep = swept(tmp_path_factory.mktemp("ui") / "mes données 100%20 #?")
    store_trial(sweep, 0, "complete")
    workspace.mlflow_database.write_bytes(empty_database.read_bytes()[:10_000])
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with Watched("ui", "--port", port, "--workspace", workspace.root) as watched:
        watched.until(lambda: "Ctrl-C" in watched.output)
        view = re.escape("#/experiments/1/runs?workflowType=machine_learning")
        link = rf"http://127.0.0.1:{port}/\?token=(\w{{48}}){view}&viewStateShareKey={sweep.name}\n"
        token = re.search(link, watched.output)[1]
        yield SimpleNamespace(watched=watched, port=port, token=token, sweep=sweep)
        watched.process.terminate()
        assert watched.finish() == 130 and watched.output.count(token) == 1, watched.output
        assert watched.addresses and not watched.beyond_loopback() and not watched.left_behind()


def ask(ui, path, headers=None, method="GET", body=None):
    with closing(HTTPConnection("127.0.0.1", ui.port)) as connection:
        connection.request(method, path, body and json.dumps(body), headers or {})
        answer = connection.getresponse()
        return SimpleNamespace(status=answer.status, headers=answer.headers, text=answer.read().decode())


def test_nothing_is_served_without_the_token(ui):
    script = re.search(r"static-files/[^\"]+\.js\b", ask(ui, f"/?token={ui.token}").text)[0]
    wrong = [{}, {"Authorization": "Bearer é"}, {"Cookie": f"orchestrator-ui-{ui.port}={ui.token[:-1]}"}]
    for path in ("/", f"/{script}", "/health", "/version", EXPERIMENT, "/api/2.0/mlflow-artifacts/artifacts"):
        assert [ask(ui, path, headers).status for headers in wrong] == [403] * 3
        assert ask(ui, path, {"Authorization": f"Bearer {ui.token}"}).status == 200
    assert [ask(ui, f"/?token={token}").status for token in ("", "%C3%A9", "0" * 48)] == [403] * 3
    assert ask(ui, REGISTER, JSON, "POST", {"name": "theirs"}).status == 403


def test_the_workspaces_experiment_opens_in_the_view_of_runs(ui):
    answer = ask(ui, EXPERIMENT.replace("ajax-api", "api"), {"Authorization": f"Bearer {ui.token}"})
    tags = json.loads(answer.text)["experiment"]["tags"]
    assert {"key": "mlflow.experimentKind", "value": "custom_model_development"} in tags


def test_the_link_leaves_a_cookie_that_serves_its_own_pages_alone(ui):
    answer = ask(ui, f"/?token={ui.token}", {"Accept": "text/html"})
    assert (answer.status, answer.headers["Location"]) == (303, "/")
    cookie, *attributes = answer.headers["Set-Cookie"].split("; ")
    assert {"HttpOnly", "SameSite=Lax"} <= set(attributes)
    assert "custom_model_development" in ask(ui, EXPERIMENT, {"Cookie": cookie}).text
    for port, status in ((ui.port + 1, 403), (ui.port, 200)):
        headers = JSON | {"Cookie": cookie, "Origin": f"http://127.0.0.1:{port}"}
        assert ask(ui, REGISTER, headers, "POST", {"name": "mine"}).status == status


def test_there_is_one_process_and_one_port_and_the_token_is_in_neither(ui):
    process = ui.watched.process
    listening = [each.laddr for each in process.net_connections("all") if each.status == psutil.CONN_LISTEN]
    assert listening == [("127.0.0.1", ui.port)] and not process.children()
    assert ui.token not in str([process.cmdline(), process.environ()])


def test_a_script_reads_the_rebuilt_record_with_mlflows_own_variable(ui, monkeypatch):
    from mlflow import MlflowClient

    monkeypatch.setenv("MLFLOW_TRACKING_TOKEN", ui.token)
    assert_complete_record(MlflowClient(f"http://127.0.0.1:{ui.port}"), ui.sweep)
    assert ui.watched.output.count("mlflow.db is damaged") == 1


def test_a_port_in_use_is_refused(local):
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(UserError, match="--port"):
        flags = ["--port", str(taken.getsockname()[1]), "--workspace", str(local[0].root)]
        command.main(command.parser().parse_args(flags))


def test_the_view_that_the_link_names_is_stored_and_is_of_the_sweeps_runs(ui):
    tags = json.loads(ask(ui, EXPERIMENT, {"Authorization": f"Bearer {ui.token}"}).text)["experiment"]["tags"]
    [view] = [tag["value"] for tag in tags if tag["key"] == f"mlflow.sharedViewState.{ui.sweep.name}"]
    assert f"tags.sweep = '{ui.sweep.folder.name}'" in json.loads(view)["searchFilter"]
