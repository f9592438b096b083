"""Which trunks there is room to cache."""

import shutil
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from orchestrator.storage.files import remove
from orchestrator.storage.workspace import Workspace
from orchestrator.units import as_size

# Left free for folds and records, or a tenth of a smaller disk.
RESERVE = 2 * 10**9


@dataclass(frozen=True)
class CachedTrunk:
    folder: Path
    # Its bytes when whole.
    size: int
    chunks: tuple[Path, ...]


@dataclass(frozen=True)
class Room:
    # Why the trunk is not cached, if it is not.
    refusal: str | None = None
    # The trunks that must go first.
    evicted: tuple[Path, ...] = ()


class TrunkCache:
    def __init__(self, workspace: Workspace, limit: int) -> None:
        self._workspace, self._limit = workspace, limit
        self._taken: dict[str, int] = {}
        # The planner weighs hundreds of proposals for each trial that it starts.
        self._weighed: dict[Path, bool] = {}

    def would_hold(self, trunk: CachedTrunk, own: Collection[Path]) -> bool:
        """Changes nothing. `own` are the trunks of these texts, which never make way for each other."""
        if trunk.folder not in self._weighed:
            self._weighed[trunk.folder] = self._room(trunk, own).refusal is None
        return self._weighed[trunk.folder]

    def take(self, trunk: CachedTrunk, own: Collection[Path]) -> str | None:
        """Makes room and keeps it until the command ends, or else says why there is none."""
        with self._workspace.leases.frozen:
            room = self._room(trunk, own)
            if room.refusal is None and trunk.folder.name not in self._taken:
                for folder in room.evicted:
                    remove(folder)
                self._workspace.leases.add_trunk(trunk.folder.name, trunk.size)
                self._taken[trunk.folder.name] = trunk.size
                # Its time orders later evictions.
                with suppress(OSError):
                    if trunk.folder.exists():
                        trunk.folder.touch()
        self._weighed = {trunk.folder: room.refusal is None}
        return room.refusal

    def hold(self, folder: Path) -> None:
        """Keeps a trunk that is stored, or has been given room, until the command ends."""
        self.take(CachedTrunk(folder, _stored_bytes(folder), ()), ())

    def forget(self) -> None:
        """Other commands may have taken or freed room since."""
        self._weighed = {}

    def trim(self, own: Collection[Path]) -> None:
        """Brings the cache under a limit that has been lowered. `own` go last."""
        with self._workspace.leases.frozen:
            sizes, idle, _ = self._survey()
            for folder in sorted(idle, key=lambda folder: folder in own):
                if sum(sizes.values()) > self._limit:
                    remove(folder)
                    del sizes[folder]

    def _room(self, trunk: CachedTrunk, own: Collection[Path]) -> Room:
        if trunk.folder.name in self._taken or all(chunk.exists() for chunk in trunk.chunks):
            return Room()
        with self._workspace.leases.frozen:
            sizes, idle, promised = self._survey()
        disk = shutil.disk_usage(self._workspace.root)
        missing = trunk.size - sizes.get(trunk.folder, 0)
        over_limit = sum(sizes.values()) + missing - self._limit
        over_disk = promised + missing + min(RESERVE, disk.total // 10) - disk.free
        evicted, freed = [], 0
        for folder in idle:
            if freed < max(over_limit, over_disk) and folder not in own:
                evicted.append(folder)
                freed += sizes[folder]
        if freed < over_limit:
            return Room(f"--trunk-limit {as_size(self._limit).replace(' ', '')} leaves no room for it")
        if freed < over_disk:
            return Room("the disk has no room for it")
        return Room(evicted=tuple(evicted))

    def _survey(self) -> tuple[dict[Path, int], list[Path], int]:
        """Each trunk's bytes, stored or promised; those not in use, stalest first; the bytes yet to come."""
        workspace = self._workspace
        leases = (self._taken, *(lease.trunks for lease in workspace.leases.live()))
        # The largest counts: a command that only reads an unfinished trunk holds no more than is stored.
        sizes = sorted((size, key) for trunks in leases for key, size in trunks.items())
        leased = {workspace.trunk_folder(key): size for size, key in sizes}
        stored = {folder: _stored_bytes(folder) for folder in workspace.cached("trunks")}
        idle = sorted(stored.keys() - leased.keys(), key=lambda folder: folder.stat().st_mtime_ns)
        promised = sum(max(0, size - stored.get(folder, 0)) for folder, size in leased.items())
        return stored | leased, idle, promised


def _stored_bytes(folder: Path) -> int:
    # Temporary files are left out: they vanish while they are counted.
    return sum(path.stat().st_size for path in folder.glob("[!.]*/*"))
