"""Joining a Ray cluster that the user runs."""

import shutil
import signal
import socket
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from orchestrator.errors import UserError
from orchestrator.search.crew import Crew, Wishes, cluster_crew
from orchestrator.search.ray_settings import configure_ray
from orchestrator.training.system_memory import system_memory

if TYPE_CHECKING:
    from orchestrator.search.nodes import CheckedNodes, Nodes

SECONDS_TO_ANSWER = 5
# Each worker's Train run has a controller on the driver's node.
DRIVER_BYTES_PER_WORKER = 2**29
SUBMIT = "Run the command on one of the cluster's nodes, or send it there with `ray job submit`."


class Cluster:
    def __init__(self, nodes: "CheckedNodes", wishes: Wishes) -> None:
        self._nodes = nodes
        most = max(1, system_memory().total // DRIVER_BYTES_PER_WORKER)
        self._crew = cluster_crew(list(nodes.alive().values()), wishes, most)
        nodes.check(wanted=lambda machine: self._crew.room_on(machine) > 0)

    def crew(self, jobs: int | None = None) -> Crew:
        most = min(self._crew.most_workers, jobs or self._crew.most_workers)
        return replace(self._crew, workers=int(min(self._crew.workers, most)), most_workers=most)

    def running(self, crew: Crew) -> AbstractContextManager["Nodes"]:
        return nullcontext(self._nodes)


@contextmanager
def joined(address: str, wishes: Wishes, scratch: Path, warn: Callable[[str], None]) -> Iterator[Cluster]:
    """Ray ends all that a driver started once it leaves or dies."""
    _check_address(address)
    # Where Ray unpacks a job's --working-dir.
    if "runtime_resources" in scratch.parts:
        raise UserError(
            "The workspace lies in the job's working directory, which Ray deletes when the job ends. "
            "Give --workspace the full path of a folder that all nodes share."
        )
    configure_ray()
    import ray

    from orchestrator.search.nodes import CheckedNodes

    terminate = signal.getsignal(signal.SIGTERM)
    try:
        ray.init(address=address)
    except Exception as error:  # Tokens, versions and connections each have a type of their own.
        cause = " ".join(str(error).split())
        raise UserError(f"Cannot join the Ray cluster at {address}: {cause}\n{SUBMIT}") from error
    finally:
        # Ray has put its own handler in the place of the command's.
        signal.signal(signal.SIGTERM, terminate)
    try:
        shutil.rmtree(scratch, ignore_errors=True)
        yield Cluster(CheckedNodes(scratch, warn), wishes)
    finally:
        ray.shutdown()
        shutil.rmtree(scratch, ignore_errors=True)


def _check_address(address: str) -> None:
    """Ray itself would keep trying a wrong one for minutes."""
    if address == "auto":
        return
    host, _, port = address.rpartition(":")
    if "://" in address or not host or not port.isdecimal():
        raise UserError(
            f"{address!r}, from --address or RAY_ADDRESS, is not the HOST:PORT of a Ray head (usually port "
            f"6379), `auto` or `local`. {SUBMIT}"
        )
    try:
        socket.create_connection((host.strip("[]"), int(port)), SECONDS_TO_ANSWER).close()
    except (OSError, OverflowError, UnicodeError) as error:
        raise UserError(
            f"No Ray cluster answers at {address}, from --address or RAY_ADDRESS ({error}). "
            "Start it, or give --address local to sweep on this machine."
        ) from None
