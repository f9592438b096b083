"""Ray's nodes, and which of them are fit to train."""

import time
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from orchestrator.errors import UserError
from orchestrator.search.crew import Machine

# A node that is slower, as when it installs a job's packages, is treated as one that joins later.
SECONDS_FOR_FIRST_CHECK = 60


class Nodes:
    def __init__(self, scratch: Path) -> None:
        """`scratch` is a folder for Ray's files that every node can write to."""
        self.scratch = scratch

    def alive(self) -> dict[str, Machine]:
        return {node["NodeID"]: _machine(node["Resources"]) for node in ray.nodes() if node["Alive"]}

    def usable(self) -> dict[str, Machine]:
        return self.alive()


class CheckedNodes(Nodes):
    """A node gets work once it has shown that it shares the workspace and has the same code."""

    def __init__(self, scratch: Path, warn: Callable[[str], None]) -> None:
        super().__init__(scratch)
        self._warn = warn
        self._wanted: Callable[[Machine], bool] = lambda _: True
        self._asked: dict[Any, str] = {}
        self._seen: set[str] = set()
        self._fit: set[str] = set()
        # A new name each time, so that a copy of the workspace does not pass for the workspace.
        self._mark = scratch / f"mark-{uuid.uuid4().hex}"
        self._mark.mkdir(parents=True)
        self._examine = _examination()
        self._own = self._examine(str(self._mark))

    def check(self, wanted: Callable[[Machine], bool]) -> None:
        """Refuses a cluster in which one of the `wanted` nodes is unfit."""
        self._wanted = wanted
        give_up = time.monotonic() + SECONDS_FOR_FIRST_CHECK
        while True:
            if faults := self._hear(self.alive(), seconds=0.5):
                raise UserError("\n".join(faults))
            if not self._asked or time.monotonic() > give_up:
                return

    def usable(self) -> dict[str, Machine]:
        alive = self.alive()
        for fault in self._hear(alive, seconds=0):
            self._warn(f"A node that joined gets no work. {fault}")
        return {node: machine for node, machine in alive.items() if node in self._fit}

    def _hear(self, alive: dict[str, Machine], seconds: float) -> list[str]:
        for node in alive.keys() - self._seen:
            self._seen.add(node)
            if self._wanted(alive[node]):
                there = NodeAffinitySchedulingStrategy(node, soft=False)
                task = ray.remote(self._examine).options(num_cpus=0, scheduling_strategy=there)
                self._asked[task.remote(str(self._mark))] = node
        faults = []
        for answer in ray.wait(list(self._asked), timeout=seconds)[0] if self._asked else ():
            node = self._asked.pop(answer)
            try:
                fault = self._fault(ray.get(answer))
            except ray.exceptions.RuntimeEnvSetupError as error:
                fault = f"The node {node[:8]} cannot set up the job's environment: {error}"
            except ray.exceptions.RayError:
                # It is dying, and is asked again for as long as Ray counts it as alive.
                self._seen.remove(node)
                continue
            if fault:
                faults.append(fault)
            else:
                self._fit.add(node)
        return faults

    def _fault(self, found: dict[str, str]) -> str | None:
        if found["trouble"]:
            return (
                f"The node {found['host']} does not share the workspace ({found['trouble']}). Give "
                "--workspace a folder that every node mounts at the same path, and can write to."
            )
        if found["code"] != self._own["code"]:
            return (
                f"The node {found['host']} has {'another version of' if found['code'] else 'no'} "
                "orchestrator installed. Install the same one on every node."
            )
        return None


def _machine(resources: dict[str, float]) -> Machine:
    memory = resources.get("memory", 0) + resources.get("object_store_memory", 0)
    return Machine(int(resources.get("CPU", 0)), int(resources.get("GPU", 0)), memory)


def _examination() -> Callable[[str], dict[str, str]]:
    # Nested, so that Ray sends its code: the node may not have this package.
    def examine(mark: str) -> dict[str, str]:
        import hashlib
        import importlib.util
        import socket
        import tempfile
        from pathlib import Path

        found = {"host": socket.gethostname(), "trouble": "", "code": ""}
        try:
            tempfile.NamedTemporaryFile(dir=mark).close()
        except OSError as error:
            found["trouble"] = f"{error.strerror}: {Path(mark).parent}"
        package = importlib.util.find_spec("orchestrator")
        if package and package.origin:
            sources = (path.read_bytes() for path in sorted(Path(package.origin).parent.rglob("*.py")))
            found["code"] = hashlib.sha256(b"".join(sources)).hexdigest()
        return found

    return examine
