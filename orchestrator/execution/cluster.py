"""A sweep's share of a running cluster: waiting for its first node, and sizing the workers."""

import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import replace

import ray

from orchestrator.errors import UserError, counted
from orchestrator.execution.nodes import NODE_LABEL, ClusterNodes, Nodes
from orchestrator.search.resources import (
    Card,
    Machine,
    ResourceRequest,
    WorkerResources,
    cluster_resources,
    sizes_of,
)
from orchestrator.system_memory import system_memory

POLL_SECONDS = 0.5
# Each worker's Train run has a controller on the driver's node.
DRIVER_BYTES_PER_WORKER = 2**29


class Cluster:
    def __init__(
        self, nodes: ClusterNodes, request: ResourceRequest, deadline: float, say: Callable[[str], None]
    ) -> None:
        """`deadline` is by `time.monotonic`."""
        self._nodes, self._request, self._deadline = nodes, request, deadline
        self._await_first_node(say)
        self._resources = self._sized(None)
        nodes.check(wanted=lambda machine: self._resources.room_on(machine) > 0)
        workers = request.workers or 1
        if self._resources.gpus_each:
            # Unless its share is given, how many cards the workers need is not yet known.
            nodes.ask_for(workers if request.gpus_each else 1, self._resources)
            self._resources = self._sized(self._measure_card(say))
        # Fetching the encoders may take longer than an autoscaler leaves an idle node up.
        nodes.ask_for(workers, self._resources, holding=True)
        if (room := self.resources().workers) < workers:
            say(f"The cluster has room for {room} of {workers} workers. It is asked for all.")

    def resources(self, jobs: int | None = None) -> WorkerResources:
        most = min(self._resources.most_workers, jobs or self._resources.most_workers)
        room = sum(map(self._resources.room_on, self._nodes.alive().values()))
        return replace(self._resources, workers=int(max(1, min(room, most))), most_workers=most)

    def running(self, resources: WorkerResources) -> AbstractContextManager[Nodes]:
        return nullcontext(self._nodes)

    def _await_first_node(self, say: Callable[[str], None]) -> None:
        request = self._request
        least = WorkerResources(1, request.cpus_each or 1, request.gpus_each or 0, 0)

        def is_there(machine: Machine) -> bool:
            # Without --workers the sweep takes what there is, and so refuses nodes that are too small.
            return least.room_on(machine) > 0 if request.workers else machine.cores > 0

        if any(map(is_there, (machines := list(self._nodes.alive().values())))):
            return
        workers = request.workers or 1
        say(
            f"No node has room for {least}: the cluster's have {sizes_of(machines)}. Waiting for one, and "
            f"asking the autoscaler, if there is one, for {counted(workers, 'such worker')}."
        )
        self._nodes.ask_for(workers, least)
        while not any(map(is_there, self._nodes.alive().values())):
            self._wait("a node with room for a worker joined. Check `ray status`")

    def _sized(self, card: Card | None) -> WorkerResources:
        machines = [replace(each, card=card) for each in self._nodes.alive().values()]
        most = max(1, system_memory().total // DRIVER_BYTES_PER_WORKER)
        return cluster_resources(machines, self._request, most)

    def _measure_card(self, say: Callable[[str], None]) -> Card | None:
        """One card stands for all, until jobs have been timed."""
        say("Timing a few steps on a GPU of the cluster.")
        while True:
            # A node may die under the trial, and another join.
            if fit := [node for node, each in self._nodes.usable().items() if self._resources.room_on(each)]:
                with suppress(ray.exceptions.RayError):
                    return self._card_on(fit)
            self._wait("a node was ready")

    def _card_on(self, nodes: list[str]) -> Card | None:
        options = {
            "num_gpus": self._resources.gpus_each,
            "label_selector": {NODE_LABEL: f"in({','.join(nodes)})"},
        }
        call = ray.remote(_measured).options(**options, max_retries=0).remote(self._request.text_tokens)
        while not ray.wait([call], timeout=0)[0]:
            if self._nodes.alive().keys().isdisjoint(nodes):
                raise ray.exceptions.NodeDiedError(nodes[0])
            self._wait("a GPU was free")
        try:
            card: Card | None = ray.get(call)
        except ray.exceptions.RayTaskError as error:
            raise error.cause from None
        return card

    def _wait(self, before: str) -> None:
        if time.monotonic() >= self._deadline:
            raise UserError(f"The time budget ended before {before}.")
        time.sleep(POLL_SECONDS)


def _measured(text_tokens: int) -> Card | None:
    import torch

    from orchestrator.execution.gpu_speed import measure_gpu

    # The worker will say that its torch has no use for the card.
    return measure_gpu(text_tokens) if torch.cuda.device_count() else None
