"""Where a sweep runs: on a Ray of its own, or on a cluster that is already there."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from orchestrator.search.crew import Crew, Wishes

if TYPE_CHECKING:
    from orchestrator.search.nodes import Nodes


class Site(Protocol):
    def crew(self, jobs: int | None = None) -> Crew:
        """`jobs` is the most that could ever run side by side, if that is known."""

    def running(self, crew: Crew) -> AbstractContextManager["Nodes"]:
        """Ray is ready for work in this block."""


@contextmanager
def site_at(
    address: str | None, wishes: Wishes, scratch: Path, warn: Callable[[str], None]
) -> Iterator[Site]:
    """Refuses wishes that cannot be met. `scratch` is for Ray's files, in the workspace."""
    if address is None:
        from orchestrator.search.local_ray import LocalRay

        yield LocalRay(wishes)
    else:
        from orchestrator.search.cluster import joined

        with joined(address, wishes, scratch, warn) as cluster:
            yield cluster
