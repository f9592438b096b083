"""What all trials share: the fetched encoders and the tokenized rows. From them, a recipe's jobs."""

from collections.abc import Callable, Iterable
from pathlib import Path

from orchestrator.corpus.cleaning import clean
from orchestrator.models.encoders import Encoder
from orchestrator.models.fetching import fetch_encoder
from orchestrator.models.heads import HEADS
from orchestrator.models.outputs import outputs_of, usable_rows
from orchestrator.models.pooling import POOLINGS
from orchestrator.models.tokens import Tokens, tokenize
from orchestrator.recipe import Recipe
from orchestrator.search.jobs import ChunkJob, FoldJob, TrialJobs, chunk_work, fold_work
from orchestrator.search.trunk_cache import Trunk, TrunkCache
from orchestrator.storage.files import digest, is_whole
from orchestrator.storage.sweeps import Sweep
from orchestrator.storage.workspace import Workspace
from orchestrator.training.trunk import chunk_folder, chunk_rows, chunks_of, drop_damaged_chunks
from orchestrator.units import as_size

# A trunk is stored in half precision, as arrays that each begin with a header.
BYTES_PER_NUMBER, HEADER_BYTES = 2, 128


def fetch_encoders(workspace: Workspace, names: Iterable[str]) -> dict[str, Encoder]:
    return {name: fetch_encoder(name, encoder_source(workspace, name)) for name in names}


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
        limit = encoder.max_tokens(recipe)
        path = self.workspace.tokens_file(digest(encoder.revision, limit, self._texts_key))
        if path not in self._tokens and not is_whole(path):
            tokenize(encoder.load_tokenizer(), self._texts, limit).save(path)
        if path not in self._tokens:
            self._tokens[path] = Tokens.load(path)
            trunks = {self._trunk_folder(path, depth + 1) for depth in range(encoder.layers)}
            for folder in trunks:
                drop_damaged_chunks(folder)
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
            if not split.tuned:
                self._pooled.add(trunk.folder)
        return jobs

    def jobs(self, number: int, recipe: Recipe) -> TrialJobs:
        """What a trial would do if it started now. The trunk cache is left as it is."""
        sweep, encoder = self.sweep, self.encoders[recipe.encoder]
        split = encoder.split(recipe)
        tokens_file, tokens = self.tokens(recipe)
        trunk = self._trunk(recipe)
        cached = trunk.folder if trunk and self._cache.would_hold(trunk, self._own_trunks) else None
        chunks = tuple(
            ChunkJob(
                output=chunk_folder(folder, chunk),
                kind="trunk",
                work=chunk_work(encoder.width, split.frozen, int(tokens.lengths[rows].sum())),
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
            width=encoder.width,
            split=split,
            towers=HEADS[recipe.head].towers(outputs),
            heads=len(outputs),
            training_rows=len(
                usable_rows(recipe, sweep.targets, sweep.learnable.labels, sweep.training_rows(0))
            ),
            validation_rows=len(sweep.validation_rows(0)),
            mean_tokens=float(tokens.lengths.mean()),
            live_layers=split.frozen if split.tuned and not cached else 0,
        )
        # With no cache, each worker pools all rows at its first fold of a head on this trunk.
        pooling: list[int] = []
        if trunk and not cached and not split.tuned and trunk.folder not in self._pooled:
            left = (
                f for f in range(sweep.design.validated_folds) if not sweep.fold_folder(number, f).exists()
            )
            pooling = list(left)[: self._workers]
        whole_pass = chunk_work(encoder.width, split.frozen, len(tokens.ids))
        folds = tuple(
            FoldJob(
                output=sweep.fold_folder(number, fold),
                kind="layers" if split.tuned or fold in pooling else "head",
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

    def _trunk(self, recipe: Recipe) -> Trunk | None:
        encoder = self.encoders[recipe.encoder]
        if not (depth := encoder.split(recipe).frozen):
            return None
        tokens_file, tokens = self.tokens(recipe)
        folder, rows = self._trunk_folder(tokens_file, depth), len(tokens.lengths)
        chunks = tuple(chunk_folder(folder, chunk) for chunk in range(-(-rows // chunk_rows(rows))))
        numbers = (len(tokens.ids) + len(POOLINGS) * rows) * encoder.width
        headers = len(chunks) * (1 + len(POOLINGS))
        return Trunk(folder, numbers * BYTES_PER_NUMBER + headers * HEADER_BYTES, chunks)

    def _trunk_folder(self, tokens_file: Path, depth: int) -> Path:
        return self.workspace.trunk_folder(digest(tokens_file.stem, depth))
