"""Real Ray nodes on this machine, which listen on loopback alone and can be killed one by one."""

import contextlib
import json
import os
import secrets
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import psutil

OBJECT_STORE_BYTES = 80 * 2**20
# A dead node is noticed in seconds, not in half a minute.
QUICK_HEALTH_CHECKS = {
    "health_check_initial_delay_ms": 1000,
    "health_check_period_ms": 1000,
    "health_check_failure_threshold": 3,
}


class Node:
    def __init__(self, command: Sequence[str], environment: dict[str, str]) -> None:
        self.process = psutil.Popen(
            command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True
        )
        started = json.loads(self.process.stdout.readline())
        self.id, self.address, self.dashboard = started["id"], started["address"], started["dashboard"]

    def processes(self, title: str = "") -> list[psutil.Process]:
        """Those whose command line holds `title`."""
        found = []
        with contextlib.suppress(psutil.Error):
            for process in [self.process, *self.process.children(recursive=True)]:
                with contextlib.suppress(psutil.Error):
                    if process.status() != psutil.STATUS_ZOMBIE and title in " ".join(process.cmdline()):
                        found.append(process)
        return found

    def kill(self) -> None:
        """As a power cut would."""
        for process in self.processes():
            with contextlib.suppress(psutil.Error):
                process.kill()
        self.process.communicate()


class LoopbackCluster:
    def __init__(self) -> None:
        from orchestrator.execution.backends import LOOPBACK_SWITCH, private_home

        self.folder = Path(tempfile.mkdtemp(prefix="ray-", dir="/tmp"))
        self.nodes: list[Node] = []
        # What a driver needs to join.
        self.environment = os.environ | {
            LOOPBACK_SWITCH: "0",
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
        }
        self._for_nodes = self.environment | private_home(self.folder)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for node in self.nodes[::-1]:
            self.kill(node)
        shutil.rmtree(self.folder, ignore_errors=True)

    def add(self, cpus: int, gpus: int = 0, dashboard: bool = False, wrapper: Sequence[str] = ()) -> Node:
        """The first is the head. `wrapper` is a command that the node is started under."""
        options: dict[str, Any] = {"num_cpus": cpus, "num_gpus": gpus, "temp_dir": str(self.folder)}
        if self.nodes:
            options |= {"gcs_address": self.nodes[0].address, "include_log_monitor": False}
        else:
            options |= {"include_dashboard": dashboard, "_system_config": QUICK_HEALTH_CHECKS}
        self.nodes.append(Node([*wrapper, sys.executable, __file__, json.dumps(options)], self._for_nodes))
        return self.nodes[-1]

    def kill(self, node: Node) -> None:
        node.kill()
        self.nodes.remove(node)


def _be_a_node(options: dict[str, Any]) -> None:
    """`ray start --address` refuses loopback, so this does what `ray.cluster_utils` does."""
    from ray._private.node import Node as RayNode
    from ray._private.parameter import RayParams

    ports = dict.fromkeys(
        ["min_worker_port", "max_worker_port", "dashboard_agent_listen_port", "dashboard_port"], 0
    )
    # Looking for a TPU can query a cloud's metadata host.
    fixed = {"resources": {"TPU": 0}, "object_store_memory": OBJECT_STORE_BYTES, "no_monitor": True}
    node = RayNode(RayParams(**options, **ports, **fixed), head="gcs_address" not in options)
    print(
        json.dumps({"id": node.node_id, "address": node.gcs_address, "dashboard": node.webui_url}), flush=True
    )
    # Until whoever started it is gone.
    sys.stdin.read()


if __name__ == "__main__":
    _be_a_node(json.loads(sys.argv[1]))
