import http.client
import io
import json
import os
import re
import socket
import subprocess
import sys
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from importlib.metadata import packages_distributions

import grimp
import pandas as pd
import psutil
import pytest

from orchestrator import UserError
from orchestrator.serving.ensemble import Ensemble
from orchestrator.storage.workspace import Workspace
from orchestrator.tracking import model_loader, scoring_server
from orchestrator.tracking.experiment import Experiment
from orchestrator.tracking.models import (
    FOR_AN_ENSEMBLE,
    FOR_AN_EXPORT,
    REQUIREMENTS,
    check_model_name,
    log_model,
)
from orchestrator.tracking.store import tracking_uri
from tests.commands.conftest import here  # noqa: F401
from tests.commands.watching import Watched
from tests.serving.ensembles import TEXTS, swept


class Server(Watched):
    """One of MLflow's own commands on loopback. Importing `tracking` has put its settings in `os.environ`."""

    def __init__(self, *arguments, cwd, **variables):
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        self.url = f"http://127.0.0.1:{port}"
        # MLflow starts the `uvicorn` that it finds on the path.
        path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])  # noqa: PTH120
        self._start(
            [sys.executable, "-m", "mlflow", *arguments, "--host", "127.0.0.1", "--port", str(port)],
            cwd=cwd,
            env={**os.environ, "PATH": path, **variables},
        )

    def ask(self, route, body=None, kind="application/json"):
        request = urllib.request.Request(self.url + route, body and body.encode(), {"Content-Type": kind})
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
            self._look()
            return response.read()

    def is_up(self):
        try:
            return self.ask("/health") is not None
        except OSError:
            return False

    def labels(self, body, kind="application/json"):
        answer = self.ask("/invocations", body if isinstance(body, str) else json.dumps(body), kind)
        return json.loads(answer, parse_constant=lambda word: pytest.fail(f"{word} is not JSON"))[
            "predictions"
        ]


@contextmanager
def running(*arguments, **options):
    with Server(*arguments, **options) as server:
        server.until(server.is_up)
        yield server
        server.process.terminate()
        server.finish()
        server.until(lambda: not psutil.wait_procs(server.left_behind(), 10) or not server.left_behind())
        assert server.addresses and not server.beyond_loopback()


def logged(experiment, folder, name=None):
    return log_model(experiment, experiment.start("ensemble", "ensemble", {}), folder, name)


def records(frame):
    return json.loads(frame.to_json(orient="records"))


@pytest.fixture(scope="module")
def store(tmp_path_factory, mixed, tfidf_only, with_database):
    """A workspace that was moved after two models were registered in it."""
    folder = tmp_path_factory.mktemp("store")
    # As `ensemble` saves them. A file of another mode is copied, and not linked.
    for path in mixed.rglob("*.safetensors"):
        path.chmod((mixed / "ensemble.json").stat().st_mode)
    workspace, sweep = swept(with_database(folder / "before"))
    experiment = Experiment(workspace, sweep)
    uris = [logged(experiment, ensemble, "ticket queue") for ensemble in (tfidf_only, mixed, mixed)]
    assert uris == [f"models:/ticket queue/{number}" for number in (1, 2, 2)]
    moved = Workspace(workspace.root.rename(folder / "after 100%"))
    return moved, Experiment(moved, moved.latest_sweep("tickets")[0])


def place_of(store, number):
    [path] = store[0].mlflow_artifacts.rglob(
        store[1].client.get_model_version("ticket queue", number).source.split("/")[-2]
    )
    return path / "artifacts"


JSON = "application/json"
BAD_REQUESTS = [
    ('{"inputs": ["open', JSON, 400, "valid JSON"),
    ("[" * 100_000, JSON, 400, "cannot be read"),
    ('{"dataframe_split": 5}', JSON, 400, "dictionary"),
    ('{"dataframe_records": [{"text": ["a", "b"]}]}', JSON, 400, "string"),
    ('{"inputs": ["a"], "params": {"ungated": "yes"}}', JSON, 400, "ungated"),
    (json.dumps({"inputs": ["a"] * 100_001}), JSON, 400, "at most 100,000"),
    (json.dumps({"inputs": ["a" * 1_000_001]}), JSON, 400, "over 1,000,000 characters"),
    ("text\n" + "a\n" * 200_000, "text/csv", 400, "at most 100,000"),
    ('{"inputs": ["half \\ud83d"]}', JSON, 400, "surrogates"),
    ("text", "text/html", 415, "content types"),
]


def test_an_export_is_registered_and_answers_without_torch(mixed, here, tmp_path, with_database):  # noqa: F811
    pd.DataFrame({"text": TEXTS[8:20]}).to_csv(tmp_path / "rows.csv", index=False)
    (tmp_path / "out" / "code").mkdir(parents=True)
    (tmp_path / "out" / "code" / "notes.txt").write_text("private")
    line = "export", mixed, "--rows", tmp_path / "rows.csv", "-o", tmp_path / "out", "--force", "--json"
    done = here(*line, "--register", "small", "--workspace", with_database(tmp_path / "runs"))
    assert json.loads(done.stdout)["mlflow_model"] == "models:/small/1"
    [place] = (path.parent for path in (tmp_path / "runs").rglob("MLmodel"))
    assert not re.search("torch|transformers", (place / "requirements.txt").read_text())
    assert not list(place.rglob("notes.txt"))
    assert not (place / "ensemble" / "model.onnx").samefile(tmp_path / "out" / "model.onnx")
    script = (
        "import sys, mlflow.pyfunc, pandas as pd; sys.modules['transformers'] = None;"
        "model = mlflow.pyfunc.load_model(sys.argv[1]);"
        "print(model.predict(pd.read_csv(sys.argv[2]), {'probabilities': True}).to_json(orient='records'));"
        "assert 'torch' not in sys.modules"
    )
    printed = subprocess.check_output(
        [sys.executable, "-c", script, place, tmp_path / "rows.csv"], cwd=tmp_path
    )
    expected = records(Ensemble(mixed).predict(TEXTS[8:20], probabilities=True))
    pd.testing.assert_frame_equal(pd.DataFrame(json.loads(printed)), pd.DataFrame(expected), atol=1e-4)


def test_a_served_model_gives_the_labels_of_predict(store, mixed, tmp_path):
    ensemble, table = Ensemble(mixed), pd.DataFrame({"text": TEXTS})
    expected = records(ensemble.predict(TEXTS))
    assert {row["aim"] for row in expected} == {"007", "yes", "NULL", None}
    assert expected[TEXTS.index("NULL")] != expected[TEXTS.index("")]
    serve = ("models", "serve", "-m", "models:/ticket queue/2", "--env-manager", "local")
    with running(*serve, cwd=tmp_path, MLFLOW_TRACKING_URI=tracking_uri(store[0])) as server:
        calibrated = server.labels({"inputs": TEXTS, "params": {"probabilities": True}})
        pd.testing.assert_frame_equal(
            pd.DataFrame(calibrated),
            pd.DataFrame(records(ensemble.predict(TEXTS, probabilities=True))),
            atol=1e-4,
        )
        with_null = [text or None for text in TEXTS]
        assert server.labels({"dataframe_records": [{"text": text} for text in with_null]}) == expected
        assert server.labels({"dataframe_split": table.to_dict("split")}) == expected
        assert server.labels({"inputs": with_null}) == expected
        assert server.labels({"inputs": {"text": TEXTS}}) == expected
        assert server.labels(table.to_csv(index=False), "text/csv") == expected
        assert server.labels("text\n123\n007\n", "text/csv") == [expected[0], expected[3]]
        assert server.labels({"dataframe_records": [{"text": 123}]}) == [expected[0]]
        assert server.labels({"dataframe_records": [{"text": None}]}) == [expected[2]]
        ungated = server.labels({"inputs": TEXTS, "params": {"ungated": True}})
        assert ungated == records(ensemble.predict(TEXTS, ungated=True))
        with pytest.raises(urllib.error.HTTPError) as refused:
            server.labels({"dataframe_records": [{"txet": "a typo"}]})
        with refused.value as answer:
            assert answer.code == 400 and b"missing inputs" in answer.read()
        with pytest.raises(urllib.error.HTTPError) as refused:
            server.labels("text\nthanks, really\n", "text/csv")
        with refused.value as answer:
            assert answer.code == 400 and b"Put quotes around" in answer.read()
        for body, kind, code, cause in BAD_REQUESTS:
            with pytest.raises(urllib.error.HTTPError) as refused:
                server.labels(body, kind)
            with refused.value as answer:
                said = answer.read().decode()
                assert (answer.code, cause in said, len(said) < 2000) == (code, True, True), said[:500]
        for headers, code in (({"Content-Type": "text/csv", "Content-Length": 2**30}, 413), ({}, 415)):
            with closing(
                http.client.HTTPConnection(server.url.removeprefix("http://"), timeout=30)
            ) as connection:
                connection.request("POST", "/invocations", None, headers)
                assert connection.getresponse().status == code
        with ThreadPoolExecutor(8) as clients:
            alone = clients.map(lambda text: server.labels({"inputs": [text]})[0], TEXTS[:40])
            assert list(alone) == expected[:40]
        quoted = server.labels('text\n"thanks, really"\n', "text/csv")
        assert quoted == records(ensemble.predict(["thanks, really"]))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("body", ["", "id,text\n1,a,b\n2,c,d\n", "id,text\n1,a\n2\n", 'text\n"open\nb\n'])
def test_a_csv_body_whose_rows_do_not_fit_its_header_is_refused(body):
    with pytest.raises(Exception, match="of the CSV body") as refused:
        scoring_server.read_csv_body(io.StringIO(body))
    assert refused.value.get_http_status_code() == 400


def test_a_csv_body_keeps_every_cell_as_written():
    body = f'\ufefftext\r\nNULL\r\n\r\n""\r \n"a,\n""b"""\n5" nail\n{"x" * 200_000}'
    texts = scoring_server.read_csv_body(io.StringIO(body))["text"].tolist()
    assert texts == ["NULL", "", " ", 'a,\n"b"', '5" nail', "x" * 200_000]


def test_a_model_shares_the_ensembles_bytes_and_is_logged_once(store, mixed):
    workspace, experiment = store
    assert re.fullmatch("models:/m-[0-9a-f]+", logged(experiment, mixed))
    assert len(list(workspace.mlflow_artifacts.rglob("MLmodel"))) == 2
    for path in mixed.rglob("*.safetensors"):
        assert path.samefile(place_of(store, 2) / "ensemble" / path.relative_to(mixed))


def test_a_model_holds_its_code_and_neither_pickles_nor_texts(store):
    place = place_of(store, 2)
    assert (place / "code" / "orchestrator" / "tracking" / "model_loader.py").is_file()
    others = [
        path for path in place.rglob("*") if path.is_file() and "code" not in path.relative_to(place).parts
    ]
    assert {path.suffix for path in others} == {"", ".json", ".safetensors", ".txt", ".yaml"}
    assert not any(TEXTS[-1].encode() in path.read_bytes() for path in others)
    pinned = (place / "requirements.txt").read_text().split()
    assert sorted(line.partition("==")[0] for line in pinned) == sorted([*REQUIREMENTS, *FOR_AN_ENSEMBLE])
    assert not re.search(r"orchestrator|\+", "".join(pinned))


def test_the_requirements_cover_what_the_loader_imports():
    graph = grimp.build_graph("orchestrator", include_external_packages=True, cache_dir=None)
    reached = set().union(*map(graph.find_upstream_modules, (model_loader.__name__, "orchestrator.tracking")))
    outside = {name.partition(".")[0] for name in reached} - {"orchestrator", *sys.stdlib_module_names}
    distributions = packages_distributions()
    for name in outside:
        assert {each.replace("_", "-").lower() for each in distributions[name]} & {
            *REQUIREMENTS,
            *FOR_AN_ENSEMBLE,
            *FOR_AN_EXPORT,
        }, name


def test_a_users_server_gets_the_model_and_several_columns_are_joined(
    store, tfidf_only, tmp_path, monkeypatch
):
    import mlflow.pyfunc

    # A copy, since making a database takes seconds.
    (tmp_path / "mlflow.db").write_bytes(store[0].mlflow_database.read_bytes())
    options = ("--backend-store-uri", "sqlite:///mlflow.db", "--workers", "1")
    with running("server", *options, cwd=tmp_path, MLFLOW_SERVER_ENABLE_JOB_EXECUTION="false") as server:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", server.url)
        monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "/Shared/moderation")
        experiment = Experiment(*swept(tmp_path / "runs"))
        assert [logged(experiment, tfidf_only, "remote") for _ in range(2)] == ["models:/remote/1"] * 2
        assert mlflow.MlflowClient().get_experiment(experiment.id).name == "/Shared/moderation"
    [uploaded] = (tmp_path / "mlartifacts").rglob("MLmodel")
    monkeypatch.setattr(sys, "path", [*sys.path])
    model = mlflow.pyfunc.load_model(str(uploaded.parent), suppress_warnings=True)
    table = pd.DataFrame({"body": [TEXTS[20], TEXTS[21], None], "title": [TEXTS[22], None, None]})
    expected = Ensemble(tfidf_only).predict([f"{TEXTS[22]}\n{TEXTS[20]}", TEXTS[21], ""])
    assert model.predict(table).to_dict("records") == records(expected)
    assert model.metadata.get_output_schema().input_names() == list(
        model.predict(table, {"probabilities": True})
    )
    assert list(tfidf_only.parent.iterdir()) == [tfidf_only]


def test_the_newest_version_is_found_with_no_order_by(store, tfidf_only, monkeypatch):
    from mlflow.store.model_registry.sqlalchemy_store import SqlAlchemyStore

    search = SqlAlchemyStore.search_model_versions

    def as_unity_catalog(self, filter_string, max_results, order_by, page_token):
        assert not order_by
        return search(self, filter_string, 2, ["version_number ASC"], page_token)

    monkeypatch.setattr(SqlAlchemyStore, "search_model_versions", as_unity_catalog)
    experiment = store[1]
    experiment.client.create_registered_model("many")
    for _ in range(10):
        experiment.client.create_model_version("many", tfidf_only.as_uri())
    assert [logged(experiment, tfidf_only, "many") for _ in range(2)] == ["models:/many/11"] * 2


@pytest.mark.parametrize("name", ["", " a", "a/b", "a:b", "a@b", "it's", ".."])
def test_a_name_that_mlflow_cannot_address_is_refused(name):
    with pytest.raises(UserError, match="--register"):
        check_model_name(name)
