"""Which passes of a trunk a trial needs: none for rows that are cached, or on their way."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

import numpy as np

from orchestrator.models.encoders import Encoder
from orchestrator.models.tokens import Keys, Tokens
from orchestrator.search.jobs import ChunkJob, chunk_work
from orchestrator.search.trunk_cache import CachedTrunk, TrunkCache
from orchestrator.storage.files import remove
from orchestrator.storage.workspace import Workspace
from orchestrator.targets import Indices
from orchestrator.training.trunk import chunks_of
from orchestrator.training.trunk_files import (
    INDEX,
    chunk_folder,
    is_whole_chunk,
    outputs_in,
    pass_name,
    stored_keys,
    stored_type,
)
from orchestrator.training.trunk_outputs import TrunkOutput
from orchestrator.units import as_size

# Each of a chunk's arrays begins with one.
HEADER_BYTES = 128
# A pass goes on to other depths that the space may ask for, if it then takes at most this much longer.
MOST_DEEPENING = 1.5
# Of a pass's texts or the table's, whichever are fewer. Unrelated tables share a few, such as labels' names,
# and those must not keep a large pass from making way.
LEAST_SHARED = 0.1


@dataclass(frozen=True, eq=False)
class Need:
    encoder: Encoder
    tokens_file: Path
    tokens: Tokens
    rows: Indices
    outputs: frozenset[TrunkOutput]
    # What later trials may want of the same pass.
    foreseen: frozenset[TrunkOutput]

    @property
    def depth(self) -> int:
        return max(self.outputs).depth

    @property
    def key(self) -> tuple[Path, int, frozenset[TrunkOutput]]:
        return self.tokens_file, len(self.rows), self.outputs


@dataclass(frozen=True)
class Passes:
    # Every chunk that is read. None where the cache has no room.
    chunks: tuple[Path, ...] | None
    # Those of them that this call computes.
    jobs: tuple[ChunkJob, ...] = ()
    # The pass that has yet to be given room, or that was refused it.
    new: CachedTrunk | None = None


class TrunkPasses:
    def __init__(self, workspace: Workspace, limit: int, tell: Callable[[str], None]) -> None:
        self._workspace, self._tell = workspace, tell
        self._cache = TrunkCache(workspace, limit)
        # The passes that hold these texts.
        self._own: set[Path] = set()
        self._keys: dict[Path, Keys] = {}
        self._started: dict[Path, ChunkJob] = {}
        self._refused: set[object] = set()
        # The planner weighs hundreds of proposals for each trial that it starts.
        self._weighed: dict[object, Passes] = {}

    def notice(self, encoder: Encoder, tokens: Tokens) -> None:
        """So that the passes over these texts never make way for each other."""
        for folder, chunks in groupby(self._chunks(encoder), lambda chunk: chunk.parent):
            keys = np.concatenate([self._keys[chunk] for chunk in chunks])
            if np.isin(keys, tokens.keys).sum() >= LEAST_SHARED * min(len(keys), len(tokens.keys)):
                self._own.add(folder)

    def trim(self) -> None:
        self._cache.trim(self._own)
        self._weighed.clear()

    def weigh(self, need: Need) -> Passes:
        """What it would take now. The cache is left as it is."""
        if need.key not in self._weighed:
            self._weighed[need.key] = self._passes(need)
        return self._weighed[need.key]

    def start(self, need: Need) -> None:
        """Makes room, and holds what will be read until the command ends."""
        with self._workspace.leases.frozen:
            self._cache.forget()
            passes = self._passes(need)
            read = {chunk.parent for chunk in passes.chunks or ()}
            for folder in read - {passes.new and passes.new.folder}:
                self._cache.hold(folder)
            refusal = self._cache.take(passes.new, self._own) if passes.new else None
        self._weighed.clear()
        if passes.new and refusal:
            if need.key not in self._refused:
                self._tell(
                    f"The {need.depth}-layer trunk of {need.encoder.name} is computed on the fly, which is "
                    f"slower: its cache would take {as_size(passes.new.size)}, and {refusal}."
                )
            self._refused.add(need.key)
            return
        for job in (each for each in passes.jobs if each.output not in self._started):
            self._started[job.output], self._keys[job.output] = job, need.tokens.keys[job.rows]
            self._own.add(job.output.parent)

    def was_refused(self, need: Need) -> bool:
        return need.key in self._refused

    def _passes(self, need: Need) -> Passes:
        # Another command may have stored a pass since.
        self.notice(need.encoder, need.tokens)
        keys = need.tokens.keys[need.rows]
        missing, read = np.ones(len(keys), dtype=bool), []
        for chunk in self._chunks(need.encoder):
            serves = chunk.parent in self._own and need.outputs <= outputs_in(chunk.parent, need.encoder)
            if serves and (found := missing & np.isin(keys, self._keys[chunk])).any():
                missing &= ~found
                read.append(chunk)
        jobs = tuple(self._started[chunk] for chunk in read if chunk in self._started)
        if not missing.any():
            return Passes(tuple(read), jobs)
        extra = {each for each in need.foreseen if each.depth <= MOST_DEEPENING * need.depth}
        # Where room is short, the tokens' states go first: they take nearly all of it.
        for outputs in dict.fromkeys(
            need.outputs | more for more in (extra, {e for e in extra if e.pooled}, set())
        ):
            trunk, new = _new_pass(self._workspace, need, need.rows[missing], outputs)
            if self._cache.would_hold(trunk, self._own):
                return Passes((*read, *trunk.chunks), (*jobs, *new), trunk)
        return Passes(None, new=trunk)

    def _chunks(self, encoder: Encoder) -> Iterator[Path]:
        """Stored or on their way. A damaged one is deleted, so that its rows are computed again."""
        folders = (each for each in self._workspace.cached("trunks") if outputs_in(each, encoder))
        stored = {chunk for folder in folders for chunk in folder.glob("chunk-*")}
        for chunk in sorted(stored | {each for each in self._started if outputs_in(each.parent, encoder)}):
            if chunk not in self._keys and not is_whole_chunk(chunk, encoder):
                remove(chunk)
                continue
            if chunk not in self._keys:
                try:
                    self._keys[chunk] = stored_keys(chunk)
                except FileNotFoundError:
                    # Another command has just evicted it.
                    continue
            yield chunk


def _new_pass(
    workspace: Workspace, need: Need, rows: Indices, outputs: frozenset[TrunkOutput]
) -> tuple[CachedTrunk, list[ChunkJob]]:
    encoder, tokens, chunks = need.encoder, need.tokens, chunks_of(need.tokens, rows)
    different = np.concatenate(chunks)
    folder = workspace.trunk_folder(pass_name(encoder, outputs, tokens.keys[different]))
    jobs = [
        ChunkJob(
            chunk_folder(folder, number),
            "trunk",
            chunk_work(encoder, max(outputs).depth, int(tokens.lengths[some].sum())),
            encoder.folder,
            need.tokens_file,
            some,
            outputs,
        )
        for number, some in enumerate(chunks)
    ]
    counts = {True: len(different), False: int(tokens.lengths[different].sum())}
    vectors = [counts[output.pooled] for output in outputs for _ in output.arrays(encoder)]
    size = sum(vectors) * encoder.width * np.dtype(stored_type(encoder)).itemsize
    size += len(INDEX) * 8 * len(different) + len(chunks) * (len(INDEX) + len(vectors)) * HEADER_BYTES
    return CachedTrunk(folder, size, tuple(job.output for job in jobs)), jobs
