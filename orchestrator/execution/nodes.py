"""The nodes that are fit to train, and asking a cluster's autoscaler for more."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import ray

from orchestrator.errors import UserError
from orchestrator.search.resources import Machine, WorkerResources

NODE_LABEL = "ray.io/node-id"
# A node that is slower, as when it installs a job's packages, is treated as one that joins later.
SECONDS_FOR_FIRST_CHECK = 60


def on_this_node() -> dict[str, str]:
    return {NODE_LABEL: ray.get_runtime_context().get_node_id()}


class Nodes:
    """The one node of a sweep's own Ray."""

    is_cluster = False

    def __init__(self, scratch: Path) -> None:
        """`scratch` is a folder for Tune's and Train's files, on the driver's node."""
        self.scratch = scratch

    def alive(self) -> dict[str, Machine]:
        return {node["NodeID"]: _machine(node["Resources"]) for node in ray.nodes() if node["Alive"]}

    def usable(self) -> dict[str, Machine]:
        return self.alive()

    def ask_for(self, workers: int, each: WorkerResources, holding: bool = False) -> None:
        """Room for so many workers in all. `holding` keeps nodes that have none yet from looking idle."""


class ClusterNodes(Nodes):
    """A node gets work once it has shown that it has the same code."""

    is_cluster = True

    def __init__(self, scratch: Path, warn: Callable[[str], None]) -> None:
        super().__init__(scratch)
        self._warn = warn
        self._wanted: Callable[[Machine], bool] = lambda _: True
        self._asked: dict[Any, str] = {}
        self._seen: set[str] = set()
        self._fit: set[str] = set()
        self._examine = _examination()
        _, self._code = self._examine()
        self._request: object = None
        self._groups: list[Any] = []

    def check(self, wanted: Callable[[Machine], bool]) -> None:
        """Refuses a cluster in which one of the `wanted` nodes is unfit."""
        self._wanted = wanted
        give_up = time.monotonic() + SECONDS_FOR_FIRST_CHECK
        while True:
            if faults := self._collect_faults(self.alive(), seconds=0.5):
                raise UserError("\n".join(faults))
            if not self._asked or time.monotonic() > give_up:
                return

    def usable(self) -> dict[str, Machine]:
        alive = self.alive()
        for fault in self._collect_faults(alive, seconds=0):
            self._warn(f"A node that joined gets no work. {fault}")
        return {node: machine for node, machine in alive.items() if node in self._fit}

    def ask_for(self, workers: int, each: WorkerResources, holding: bool = False) -> None:
        """As placement groups, which end with the driver.

        `request_resources` would replace other jobs' requests, and keep nodes up after a killed sweep.
        """
        rooms = {node: each.room_on(machine) for node, machine in self.alive().items()}
        held = [node for node, room in rooms.items() if room and holding][:workers]
        places = held + [f"!in({','.join(rooms)})"] * (workers - sum(rooms.values()))
        bundle = {name: amount for name, amount in each.share.items() if amount}
        if self._request != (places, bundle):
            self._request = places, bundle
            for group in self._groups:
                ray.util.remove_placement_group(group)
            self._groups = [
                ray.util.placement_group([bundle], bundle_label_selector=[{NODE_LABEL: place}])
                for place in places
            ]

    def _collect_faults(self, alive: dict[str, Machine], seconds: float) -> list[str]:
        for node in alive.keys() - self._seen:
            self._seen.add(node)
            if self._wanted(alive[node]):
                task = ray.remote(self._examine).options(num_cpus=0, label_selector={NODE_LABEL: node})
                self._asked[task.remote()] = node
        self._asked = {answer: node for answer, node in self._asked.items() if node in alive}
        faults = []
        for answer in ray.wait(list(self._asked), timeout=seconds)[0] if self._asked else ():
            node = self._asked.pop(answer)
            try:
                host, code = ray.get(answer)
            except ray.exceptions.RuntimeEnvSetupError as error:
                faults.append(f"The node {node[:8]} cannot set up the job's environment: {error}")
            except ray.exceptions.RayError:
                # It is dying, and is asked again for as long as Ray counts it as alive.
                self._seen.remove(node)
            else:
                if code == self._code:
                    self._fit.add(node)
                else:
                    faults.append(
                        f"The node {host} has {'another version of' if code else 'no'} orchestrator "
                        "installed. Install the same one on every node."
                    )
        return faults


def _machine(resources: dict[str, float]) -> Machine:
    memory = resources.get("memory", 0) + resources.get("object_store_memory", 0)
    return Machine(int(resources.get("CPU", 0)), int(resources.get("GPU", 0)), memory)


def _examination() -> Callable[[], tuple[str, str]]:
    # Nested, so that Ray sends its code: the node may not have this package.
    def examine() -> tuple[str, str]:
        import hashlib
        import importlib.util
        import socket
        from pathlib import Path

        package = importlib.util.find_spec("orchestrator")
        if not (package and package.origin):
            return socket.gethostname(), ""
        sources = (path.read_bytes() for path in sorted(Path(package.origin).parent.rglob("*.py")))
        return socket.gethostname(), hashlib.sha256(b"".join(sources)).hexdigest()

    return examine
