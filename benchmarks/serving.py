"""Latency and throughput over HTTP, for MLflow models side by side, and for a `transformers` pipeline.

python -m benchmarks.serving TEXTS.csv NAME=MODEL … [--pipeline] [--clients 16] [--soak 10000]

MODEL is the folder of an MLflow model, which runs the code inside it: one that release 1 logged is release 1.
The folder of an ensemble, a student or an export is logged first, with this checkout's code.
Each server has one core, and this process another. Requests go to 127.0.0.1 alone.
"""

import argparse
import http.client
import json
import os
import socket
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from functools import partial
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import pandas as pd
import psutil

from orchestrator.exporting.description import is_export
from orchestrator.storage.workspace import Workspace

# The import puts the settings that keep MLflow offline in the environment, which the servers inherit.
from orchestrator.tracking.models import register_folder

WARM_UP, START_SECONDS = 5, 180


def ask(port: int, text: str) -> None:
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
        connection.request(
            "POST", "/invocations", json.dumps({"inputs": [text]}), {"Content-Type": "application/json"}
        )
        response = connection.getresponse()
        if (body := response.read()) and response.status != 200:
            raise RuntimeError(body)


def as_mlflow_model(folder: Path, scratch: Path) -> Path:
    if (folder / "MLmodel").exists():
        return folder
    register_folder(
        Workspace(scratch), folder.resolve(), "export" if is_export(folder) else "ensemble", "it", print
    )
    return next(scratch.rglob("MLmodel")).parent


@contextmanager
def served(model: Path, core: int) -> Iterator[tuple[int, psutil.Process]]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    line = [
        sys.executable,
        "-m",
        "mlflow",
        "models",
        "serve",
        "-m",
        str(model.resolve()),
        "--env-manager",
        "local",
    ]
    # MLflow starts the `uvicorn` that it finds on the path.
    variables = {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "OMP_NUM_THREADS": "1",
    }
    with tempfile.TemporaryDirectory() as elsewhere, Path(elsewhere, "log").open("w+") as log:
        server = psutil.Popen(
            [*line, "--port", str(port)], cwd=elsewhere, env=os.environ | variables, stdout=log, stderr=log
        )
        server.cpu_affinity([core])
        try:
            for _ in range(START_SECONDS):
                with suppress(ConnectionError):
                    ask(port, "ready?")
                    break
                if server.poll() is not None:
                    sys.exit(Path(log.name).read_text())
                time.sleep(1)
            yield port, server
        finally:
            own = [server, *server.children(recursive=True)]
            for process in own:
                process.terminate()
            psutil.wait_procs(own, 10)


def latencies(call: Callable[[str], object], texts: Sequence[str]) -> dict[str, float]:
    times = []
    for text in [*texts[:WARM_UP], *texts]:
        started = time.perf_counter()
        call(text)
        times.append(time.perf_counter() - started)
    p50, p95 = 1000 * np.percentile(times[WARM_UP:], [50, 95])
    return {"p50_ms": p50, "p95_ms": p95, "per_second": len(texts) / sum(times[WARM_UP:])}


def per_second(call: Callable[[str], object], texts: Sequence[str], clients: int) -> float:
    started = time.perf_counter()
    with ThreadPoolExecutor(clients) as threads:
        list(threads.map(call, texts))
    return len(texts) / (time.perf_counter() - started)


def resident_mib(server: psutil.Process) -> float:
    return sum(each.memory_info().rss for each in [server, *server.children(recursive=True)]) / 2**20


def pipeline_latencies(texts: Sequence[str]) -> dict[str, float]:
    import torch
    import transformers

    torch.set_num_threads(1)
    return latencies(
        transformers.pipeline("text-classification", "FacebookAI/roberta-base", truncation=True), texts
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("texts", type=Path)
    parser.add_argument("models", nargs="+", metavar="NAME=MODEL")
    parser.add_argument("--pipeline", action="store_true")
    for flag, default in {"--requests": 100, "--clients": 16, "--soak": 0}.items():
        parser.add_argument(flag, type=int, default=default)
    arguments, rows = parser.parse_args(), {}
    every = pd.read_csv(arguments.texts, dtype=str, keep_default_na=False)["text"].tolist()
    texts, (ours, theirs, *_) = every[: arguments.requests], sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, [ours])
    for name, _, model in (each.partition("=") for each in arguments.models):
        with (
            tempfile.TemporaryDirectory() as scratch,
            served(as_mlflow_model(Path(model), Path(scratch)), theirs) as (port, server),
        ):
            call = partial(ask, port)
            row = rows[name] = latencies(call, texts)
            row["with_clients"] = per_second(call, texts, arguments.clients)
            row["clients_gain"] = row["with_clients"] / row["per_second"]
            for part in (1, 2, 3, 4) if arguments.soak else ():
                per_second(call, list(islice(cycle(every), arguments.soak // 4)), arguments.clients)
                row[f"mib_at_{part * arguments.soak // 4}"] = resident_mib(server)
    if arguments.pipeline:
        rows["pipeline, in process"] = pipeline_latencies(texts)
    print(pd.DataFrame(rows).T.round(2).to_string())


if __name__ == "__main__":
    main()
