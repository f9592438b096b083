"""No part of a password or token in MLFLOW_TRACKING_URI is shown."""

import io
import logging
import os
import socket
from argparse import Namespace
from pathlib import Path

import pytest

from orchestrator import UserError, ui
from orchestrator.tracking.background import recording
from orchestrator.tracking.store import LONGEST_CAUSE, cause_of, hide_credentials, short_waits
from tests.serving.ensembles import swept

# Every secret is made of "zebra" and "quokka". HOST refuses connections.
LINKS = [
    "http://ann:zebraquokka@HOST/mlflow",
    "https://zebraquokka@HOST/mlflow",
    "http://zebraquokka:x-oauth-basic@HOST/mlflow",
    "http://ann:Zebra%40%2Fquokka@HOST/mlflow",
    "http://ann:Zebra@quokka@HOST/mlflow",
    "http://ann:zebra quokka'é@HOST/mlflow",
    "http://HOST/mlflow?token=zebraquokka",
]
# As typed, unescaped, so that no parser finds the host.
BROKEN = ["http://ann:Zebra/quokka@HOST/mlflow", "http://ann:zebra#quokka@HOST/mlflow"]
OTHERS = ["postgres://ann:zebra/quokka@HOST/db", "postgres://HOST/db?password=zebra@quokka", "ann:zebra@HOST"]


@pytest.fixture
def name_server(monkeypatch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        host = f"127.0.0.1:{closed.getsockname()[1]}"

        def name(uri):
            monkeypatch.setenv("MLFLOW_TRACKING_URI", uri.replace("HOST", host))
            return host

        yield name


def is_clean(text):
    return "zebra" not in text.lower() and "quokka" not in text.lower()


@pytest.mark.parametrize("uri", LINKS + BROKEN + OTHERS)
def test_a_failing_store_is_reported_without_them(name_server, uri, tmp_path, caplog, capfd):
    name_server(uri)
    said = []
    with caplog.at_level(logging.DEBUG, "orchestrator"), recording(*swept(tmp_path), said.append):
        pass
    assert "MLflow's record is behind" in said[-1] and "Traceback" in caplog.text
    assert is_clean(" ".join([*said, caplog.text, *capfd.readouterr()]))
    assert not any(b"zebra" in path.read_bytes().lower() for path in tmp_path.rglob("*") if path.is_file())


@pytest.mark.parametrize("uri", LINKS + BROKEN)
def test_ui_gives_a_servers_link_without_them(name_server, uri, capsys):
    host = name_server(uri)
    ui.main(ui.parser().parse_args([]))
    assert capsys.readouterr().out.endswith(f"open {uri.partition(':')[0]}://{host}/mlflow\n")


@pytest.mark.parametrize("uri", OTHERS)
def test_ui_refuses_a_store_that_it_cannot_open_without_them(name_server, uri, monkeypatch):
    name_server(uri)
    # It leaves the server's settings there.
    monkeypatch.setattr("os.environ", dict(os.environ))
    with pytest.raises(UserError, match="the store in MLFLOW_TRACKING_URI") as refused:
        ui.main(Namespace(workspace=Path("runs"), port=0, task=None, sweep=None))
    assert is_clean(str(refused.value))


def test_mlflows_own_log_and_a_cut_message_hide_them_too(name_server, monkeypatch):
    host = name_server(LINKS[0])
    uri = LINKS[0].replace("HOST", host)
    assert is_clean(cause_of(OSError(" " + "." * (LONGEST_CAUSE - 17) + uri)))
    monkeypatch.setattr(
        logging.getLogger("mlflow"), "handlers", [logging.StreamHandler(log := io.StringIO())]
    )
    with short_waits():
        logging.getLogger("mlflow.store").error("Cannot reach %s", uri, exc_info=OSError(uri))
    assert log.getvalue() == f"Cannot reach http://***@{host}/mlflow\nOSError: http://***@{host}/mlflow\n"


@pytest.mark.parametrize("uri", ["http://a:e@HOST", "sqlite:////home/ann@lab/mlflow.db", "/home/ann@lab", ""])
def test_the_rest_of_a_message_is_kept(name_server, uri):
    name_server(uri)
    message = "unable to open database file /home/ann@lab/mlflow.db"
    assert hide_credentials(message) == message
