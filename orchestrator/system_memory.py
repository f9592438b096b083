"""How much memory this process and its children may use: the machine's, or less in a container."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import psutil

MOUNT, MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
# For cgroups v1 and v2: the controller, the limit's file, the usage's, and what starts a key of memory.stat.
VERSIONS = (
    ("memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
    ("", "memory.max", "memory.current", ""),
)


class Memory(NamedTuple):
    total: int
    available: int


def system_memory(mount: Path = MOUNT, membership: Path = MEMBERSHIP) -> Memory:
    """In bytes. psutil alone would give the host's, whatever the limit."""
    host = psutil.virtual_memory()
    limits = [Memory(host.total, host.available), *_cgroup_limits(mount, membership)]
    return Memory(min(each.total for each in limits), min(each.available for each in limits))


def _cgroup_limits(mount: Path, membership: Path) -> Iterator[Memory]:
    """A container's limit is at the root, where Ray reads it. Slurm's and systemd's lie further down."""
    lines = membership.read_text().splitlines() if membership.exists() else []
    groups = dict(line.split(":", 2)[1:] for line in lines)
    for controller, limit_file, usage_file, prefix in VERSIONS:
        own = PurePosixPath(groups.get(controller, "").lstrip("/"))
        for folder in (mount / controller / group for group in (own, *own.parents)):
            # The other version has no such files, and v2 writes "max" for no limit.
            with suppress(OSError, ValueError):
                limit, usage = (int((folder / name).read_text()) for name in (limit_file, usage_file))
                yield Memory(limit, max(0, limit - usage + _page_cache(folder, prefix)))


def _page_cache(folder: Path, prefix: str) -> int:
    """It counts as usage, but the kernel gives it up."""
    lines = (folder / "memory.stat").read_text().splitlines() if (folder / "memory.stat").exists() else []
    counts = dict(map(str.split, lines))
    return sum(int(counts.get(f"{prefix}{kind}_file", 0)) for kind in ("active", "inactive"))
