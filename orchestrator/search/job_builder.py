"""What all trials share: the fetched encoders and the tokenized rows. From them, a recipe's jobs."""

from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path

import numpy as np

from orchestrator.corpus.cleaning import clean, is_paired
from orchestrator.models.components import tower_count
from orchestrator.models.encoders import Encoder
from orchestrator.models.outputs import outputs_of, usable_rows
from orchestrator.models.tokenization import Window
from orchestrator.models.tokens import Tokens, tokenize
from orchestrator.recipe import Recipe
from orchestrator.search.jobs import ChunkJob, FoldJob, TrialJobs, chunk_work, fold_work
from orchestrator.search.trunk_cache import CachedTrunk, TrunkCache
from orchestrator.storage.files import digest, is_whole
from orchestrator.storage.sweeps import Sweep
from orchestrator.storage.workspace import Workspace
from orchestrator.training.trunk import chunk_folder, chunk_rows, chunks_of, drop_damaged_chunks, stored_type
from orchestrator.units import as_size

# Each of a trunk's arrays begins with one.
HEADER_BYTES = 128


def encoder_source(workspace: Workspace, name: str) -> Path:
    """A hub model is fetched once per workspace, and a folder again whenever a file in it changes."""
    files = sorted(Path(name).glob("*.*")) if Path(name).is_absolute() else []
    stamps = [(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in files]
    return workspace.encoder_folder(digest(name, stamps))


class JobBuilder:
    def __init__(
        self,
        workspace: Workspace,
        sweep: Sweep,
        encoders: dict[str, Encoder],
        tell: Callable[[str], None] = lambda note: None,
        workers: int = 1,
    ) -> None:
        self.workspace = workspace
        self.sweep = sweep
        self.encoders = encoders
        self.tell = tell
        self.limits = workspace.limits(sweep.task)
        self._workers = workers
        self._cache = TrunkCache(workspace, self.limits.trunks)
        # Every trunk that these texts' tokens could have.
        self._own_trunks: set[Path] = set()
        # Trunks that have been refused, and those of them whose pooled vectors the workers hold.
        self._refused: set[Path] = set()
        self._pooled: set[Path] = set()
        # Not the data hash: tasks with the same texts share tokens and trunks.
        self._texts = clean(sweep.learnable.texts, sweep.cleaning)
        self._texts_key = digest(self._texts)
        self._tokens: dict[Path, Tokens] = {}

    def tokens(self, recipe: Recipe) -> tuple[Path, Tokens]:
        encoder = self.encoders[recipe.encoder]
        window = encoder.window(recipe, is_paired(self.sweep.cleaning))
        # A plain window is known by its length alone, as in the caches that release 1 left.
        key = window.max_tokens if window == Window(window.max_tokens) else asdict(window)
        path = self.workspace.tokens_file(digest(encoder.revision, key, self._texts_key))
        if path not in self._tokens and not is_whole(path):
            tokenize(encoder.load_tokenizer(), self._texts, window).save(path)
        if path not in self._tokens:
            self._tokens[path] = Tokens.load(path)
            trunks = {self._trunk_folder(path, depth + 1) for depth in range(encoder.layers)}
            for folder in trunks:
                drop_damaged_chunks(folder, encoder)
            self._own_trunks |= trunks
        return path, self._tokens[path]

    def trim_cache(self) -> None:
        """Deletes trunks that nothing reads until the cache is under its limit."""
        self._cache.trim(self._own_trunks)

    def start(self, number: int, recipe: Recipe) -> TrialJobs:
        """The jobs of a trial that will run. Room is made for its trunk, and held."""
        trunk, encoder = self._trunk(recipe), self.encoders[recipe.encoder]
        refusal = self._cache.take(trunk, self._own_trunks) if trunk else None
        jobs, split = self.jobs(number, recipe), encoder.split(recipe)
        if trunk and refusal:
            if trunk.folder not in self._refused:
                self.tell(
                    f"The {split.frozen}-layer trunk of {recipe.encoder} is computed on the fly, which is "
                    f"slower: its cache would take {as_size(trunk.size)}, and {refusal}."
                )
            self._refused.add(trunk.folder)
            if encoder.reads_pooled(recipe):
                self._pooled.add(trunk.folder)
        return jobs

    def jobs(self, number: int, recipe: Recipe) -> TrialJobs:
        """What a trial would do if it started now. The trunk cache is left as it is."""
        sweep, encoder = self.sweep, self.encoders[recipe.encoder]
        split, pooled = encoder.split(recipe), encoder.reads_pooled(recipe)
        tokens_file, tokens = self.tokens(recipe)
        trunk = self._trunk(recipe)
        cached = trunk.folder if trunk and self._cache.would_hold(trunk, self._own_trunks) else None
        chunks = tuple(
            ChunkJob(
                output=chunk_folder(folder, chunk),
                kind="trunk",
                work=chunk_work(encoder, split.frozen, int(tokens.lengths[rows].sum())),
                encoder=encoder.folder,
                tokens=tokens_file,
                trunk=folder,
                depth=split.frozen,
                chunk=chunk,
            )
            for folder in filter(None, [cached])
            for chunk, rows in enumerate(chunks_of(tokens))
        )
        outputs = outputs_of(recipe, sweep.targets)
        work = fold_work(
            recipe,
            encoder=encoder,
            split=split,
            towers=tower_count(recipe, outputs),
            heads=len(outputs),
            training_rows=len(
                usable_rows(recipe, sweep.targets, sweep.learnable.labels, sweep.training_rows(0))
            ),
            validation_rows=len(sweep.validation_rows(0)),
            mean_tokens=float(tokens.lengths.mean()),
            live_layers=split.frozen if not (pooled or cached) else 0,
        )
        # With no cache, each worker pools all rows at its first fold of a head on this trunk.
        pooling: list[int] = []
        if trunk and not cached and pooled and trunk.folder not in self._pooled:
            left = (
                f for f in range(sweep.design.validated_folds) if not sweep.fold_folder(number, f).exists()
            )
            pooling = list(left)[: self._workers]
        whole_pass = chunk_work(encoder, split.frozen, len(tokens.ids))
        folds = tuple(
            FoldJob(
                output=sweep.fold_folder(number, fold),
                kind="head" if pooled and fold not in pooling else "layers",
                work=work + whole_pass * (fold in pooling),
                encoder=encoder.folder,
                tokens=tokens_file,
                sweep=sweep.folder,
                trial=number,
                recipe=recipe,
                fold=fold,
                trunk=cached,
            )
            for fold in range(sweep.design.validated_folds)
        )
        return TrialJobs(chunks, folds)

    def _trunk(self, recipe: Recipe) -> CachedTrunk | None:
        encoder = self.encoders[recipe.encoder]
        if not (depth := encoder.split(recipe).frozen):
            return None
        tokens_file, tokens = self.tokens(recipe)
        folder, rows = self._trunk_folder(tokens_file, depth), len(tokens.lengths)
        chunks = tuple(chunk_folder(folder, chunk) for chunk in range(-(-rows // chunk_rows(rows))))
        poolings = len(encoder.cached_poolings)
        values = (len(tokens.ids) + poolings * rows) * encoder.width * np.dtype(stored_type(encoder)).itemsize
        return CachedTrunk(folder, values + len(chunks) * (1 + poolings) * HEADER_BYTES, chunks)

    def _trunk_folder(self, tokens_file: Path, depth: int) -> Path:
        return self.workspace.trunk_folder(digest(tokens_file.stem, depth))
