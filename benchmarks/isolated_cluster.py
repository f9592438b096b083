"""Real Ray nodes on this machine, each started by `ray start` with a network and a disk of its own.

They meet on a bridge in a further network namespace, which has no way out.
"""

import contextlib
import json
import os
import secrets
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Self

import psutil

from orchestrator.execution.backends import private_home

RAY = str(Path(sys.executable).with_name("ray"))
NETWORK = "10.77.0"
ADDRESS = f"{NETWORK}.1:6379"
OBJECT_STORE_BYTES = 100 * 2**20
# A dead node is noticed in seconds, not in half a minute.
QUICK_HEALTH_CHECKS = {
    "health_check_initial_delay_ms": 1000,
    "health_check_period_ms": 1000,
    "health_check_timeout_ms": 3000,
    "health_check_failure_threshold": 3,
}
BRIDGE = "ip link add bridge0 type bridge && ip link set bridge0 up"
# Until whoever started it is gone. Then it ends its own process group.
STAY = "echo ready && cat; kill -9 0"


def is_possible() -> bool:
    tools = all(map(shutil.which, ("unshare", "nsenter", "ip")))
    line = ["unshare", "--map-root-user", "--net", "--mount", "sh", "-c", BRIDGE]
    return tools and not subprocess.run(line, capture_output=True).returncode


class Namespace:
    def __init__(self, launcher: Sequence[str], steps: Sequence[str], environment: dict[str, str]) -> None:
        self.holder = psutil.Popen(
            [*launcher, "sh", "-c", " && ".join([*steps, STAY])],
            env=environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,
        )
        if self.holder.stdout.readline() != b"ready\n":
            raise RuntimeError(f"One of these failed: {steps}")
        self._network = _network_of(self.holder)
        # What runs a command in it.
        self.enter = ["nsenter", f"--target={self.holder.pid}", "--preserve-credentials", "--user", "--net"]

    def processes(self, title: str = "") -> list[psutil.Process]:
        """Those in it whose command line holds `title`."""
        found = []
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error, OSError):
                if _network_of(process) == self._network and title in " ".join(process.cmdline()):
                    found.append(process)
        return found

    def kill(self) -> None:
        """As a power cut would."""
        # While it is open, no later namespace can get this one's number.
        with Path(f"/proc/{self.holder.pid}/ns/net").open():
            while processes := self.processes():
                for process in processes:
                    with contextlib.suppress(psutil.Error):
                        process.kill()
        self.holder.communicate()


class Node(Namespace):
    def __init__(
        self, outer: Namespace, number: int, steps: Sequence[str], environment: dict[str, str]
    ) -> None:
        self.id, self.link = environment["RAY_OVERRIDE_NODE_ID_FOR_TESTING"], f"node{number}"
        network = [
            "ip link set lo up",
            f"ip link add eth0 type veth peer name {self.link} netns {outer.holder.pid}",
            f"nsenter --target={outer.holder.pid} --net ip link set {self.link} master bridge0 up",
            f"ip address add {NETWORK}.{number}/24 dev eth0",
            "ip link set eth0 up",
        ]
        super().__init__([*outer.enter, "unshare", "--net", "--mount"], [*network, *steps], environment)
        self.enter += ["--mount", f"--wd={Path.cwd()}"]

    def seen_as(self, path: Path) -> Path:
        """Where this process finds what the node has at `path`."""
        return Path(f"/proc/{self.holder.pid}/root", *path.parts[1:])


class IsolatedCluster:
    def __init__(self, heads_own: Path) -> None:
        """No node but the head sees what is in the folder `heads_own`."""
        self._heads_own, self._count = heads_own, 0
        self.nodes: list[Node] = []
        self._cut: set[Node] = set()
        # Each node has its own, under this one name.
        self.disk = Path(tempfile.mkdtemp(prefix="ray-", dir="/tmp"))
        self._home = Path(tempfile.mkdtemp(prefix="home-"))
        # What a driver needs, on the head.
        self.environment = os.environ | {
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
            "RAY_TMPDIR": str(self.disk),
            "TMPDIR": str(self.disk),
        }
        self.environment.pop("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", None)
        self._for_nodes = self.environment | private_home(self._home)
        self._outer = Namespace(["unshare", "--map-root-user", "--net"], [BRIDGE], self.environment)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for each in (*self.nodes[::-1], self._outer):
            each.kill()
        self.disk.rmdir()
        shutil.rmtree(self._home)

    def add(self, cpus: int, gpus: int = 0, flags: Sequence[str] = (), **variables: str) -> Node:
        """The first is the head."""
        self._count += 1
        head = ["--head", "--include-dashboard=false", f"--system-config={json.dumps(QUICK_HEALTH_CHECKS)}"]
        start = [
            *(RAY, "start", *([f"--address={ADDRESS}"] if self.nodes else head)),
            *(f"--node-ip-address={NETWORK}.{self._count}", f"--num-cpus={cpus}", f"--num-gpus={gpus}"),
            # Looking for a TPU can query a cloud's metadata host.
            *('--resources={"TPU": 0}', f"--object-store-memory={OBJECT_STORE_BYTES}", *flags),
        ]
        private = [self.disk, *[self._heads_own] * bool(self.nodes)]
        steps = [f"mount -t tmpfs none {shlex.quote(str(folder))}" for folder in private]
        variables = {"RAY_OVERRIDE_NODE_ID_FOR_TESTING": secrets.token_hex(28), **variables}
        node = Node(
            self._outer, self._count, [*steps, f"{shlex.join(start)} >&2"], self._for_nodes | variables
        )
        self.nodes.append(node)
        return node

    def cut(self, node: Node) -> None:
        """Its processes live on, and nothing reaches them."""
        subprocess.run([*self._outer.enter, "ip", "link", "set", node.link, "down"], check=True)
        self._cut.add(node)

    @property
    def connected(self) -> list[Node]:
        return [node for node in self.nodes if node not in self._cut]

    def kill(self, node: Node) -> None:
        node.kill()
        self.nodes.remove(node)


def _network_of(process: psutil.Process) -> Path:
    return Path(f"/proc/{process.pid}/ns/net").readlink()
