"""What all trials share: the fetched encoders and the tokenized rows. From them, a recipe's jobs."""

from collections.abc import Callable, Mapping
from dataclasses import asdict
from functools import cached_property
from pathlib import Path

import numpy as np

from orchestrator.corpus.cleaning import clean, is_paired
from orchestrator.models.components import tower_count
from orchestrator.models.encoders import Encoder
from orchestrator.models.outputs import outputs_of, usable_rows
from orchestrator.models.tfidf import ENTRIES_PER_FOLD
from orchestrator.models.tokenization import Window
from orchestrator.models.tokens import Tokens, tokenize
from orchestrator.recipe import AnyRecipe, Features, LinearRecipe, NgramRecipe, Recipe
from orchestrator.search.jobs import (
    FeatureSource,
    JobKind,
    LinearJob,
    TrialJobs,
    TuningJob,
    chunk_work,
    fold_work,
    linear_work,
    ngram_work,
)
from orchestrator.search.trunk_passes import Need, TrunkPasses
from orchestrator.storage.files import digest, is_whole
from orchestrator.storage.sweeps import Sweep
from orchestrator.storage.workspace import Workspace
from orchestrator.targets import Indices
from orchestrator.training.linear_heads import rows_read
from orchestrator.training.ngrams import Ngrams
from orchestrator.training.trunk_outputs import TrunkOutput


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
        foreseen: Mapping[str, frozenset[TrunkOutput]] | None = None,
    ) -> None:
        """`foreseen` is what the search may want of each encoder's trunk."""
        self.workspace = workspace
        self.sweep = sweep
        self.encoders = encoders
        self.tell = tell
        self.limits = workspace.limits(sweep.task)
        self._workers, self._foreseen = workers, foreseen or {}
        self._passes = TrunkPasses(workspace, self.limits.trunks, lambda note: self.tell(note))
        self._cleaned: dict[int | None, tuple[list[str], str]] = {}
        self._names = [text for target in sweep.targets.scored for text in target.label_texts]
        self._tokens: dict[Path, Tokens] = {}
        self._training_rows: dict[object, int] = {}

    def tokens(self, recipe: Recipe | Features, more_rows: int | None = None) -> tuple[Path, Tokens]:
        """For a linear head, the labels' names follow the rows."""
        encoder = self.encoders[recipe.encoder]
        window = encoder.window(recipe, is_paired(self.sweep.cleaning))
        # A plain window is known by its length alone, as in the caches that release 1 left.
        key = window.max_tokens if window == Window(window.max_tokens) else asdict(window)
        names = self._names if isinstance(recipe, Features) else []
        texts, texts_key = self._texts(more_rows)
        path = self.workspace.tokens_file(digest(encoder.revision, key, texts_key, *names))
        if path not in self._tokens and not is_whole(path):
            tokenize(encoder.load_tokenizer(), [*texts, *names], window).save(path)
        if path not in self._tokens:
            self._tokens[path] = Tokens.load(path)
            self._passes.notice(encoder, self._tokens[path])
        return path, self._tokens[path]

    def encoder_keys(self, recipe: AnyRecipe) -> str:
        """As a trial records them."""
        return " ".join(self.encoders[name].folder.name for name in recipe.encoders)

    def trim_cache(self) -> None:
        """Deletes trunks that nothing reads until the cache is under its limit."""
        self._passes.trim()

    def start(self, number: int, recipe: AnyRecipe) -> TrialJobs:
        """The jobs of a trial that will run. Room is made for its trunks, and held."""
        needs = self._needs(recipe)
        known = {need.key for need in needs if self._passes.was_refused(need)}
        for need in needs:
            self._passes.start(need)
        return self._jobs(number, recipe, lambda need: need.key in known)

    def jobs(self, number: int, recipe: AnyRecipe) -> TrialJobs:
        """What a trial would do if it started now. The trunk cache is left as it is."""
        return self._jobs(number, recipe, self._passes.was_refused)

    def _jobs(self, number: int, recipe: AnyRecipe, is_held: Callable[[Need], bool]) -> TrialJobs:
        """`is_held` says whether the workers have pooled vectors that the cache has no room for."""
        sweep, needs = self.sweep, self._needs(recipe)
        passes = [self._passes.weigh(need) for need in needs]
        # With no cache, each worker pools all rows at its first fold of a head on this trunk.
        pooling = sum(
            chunk_work(need.encoder, need.depth, int(need.tokens.lengths[need.rows].sum()))
            for need, each in zip(needs, passes, strict=True)
            if each.chunks is None and max(need.outputs).pooled and not is_held(need)
        )
        outputs = [sweep.fold_folder(number, fold) for fold in range(sweep.design.validated_folds)]
        first = [output for output in outputs if not output.exists()][: self._workers] if pooling else []
        chunks = tuple(job for each in passes for job in each.jobs)
        if not isinstance(recipe, Recipe):
            sources = tuple(
                FeatureSource(need.encoder.folder, need.tokens_file, each.chunks)
                for need, each in zip(needs, passes, strict=True)
            )
            kind: JobKind = "tfidf" if isinstance(recipe, NgramRecipe) else "linear"
            work = self._linear_work(recipe)
            fits = (
                LinearJob(
                    output,
                    "layers" if output in first else kind,
                    work + pooling * (output in first),
                    *(sweep.folder, number, fold),
                    recipe,
                    sources,
                )
                for fold, output in enumerate(outputs)
            )
            return TrialJobs(chunks, tuple(fits))
        encoder, (tokens_file, _) = self.encoders[recipe.encoder], self.tokens(recipe, recipe.more_rows)
        trunk, pooled = passes[0].chunks if passes else None, encoder.reads_pooled(recipe)
        work = self._tuning_work(recipe, live=not (pooled or trunk))
        folds = (
            TuningJob(
                output,
                "head" if pooled and output not in first else "layers",
                work + pooling * (output in first),
                *(sweep.folder, number, fold),
                recipe,
                encoder.folder,
                tokens_file,
                trunk,
            )
            for fold, output in enumerate(outputs)
        )
        return TrialJobs(chunks, tuple(folds))

    def _needs(self, recipe: AnyRecipe) -> list[Need]:
        if isinstance(recipe, NgramRecipe):
            return []
        if isinstance(recipe, LinearRecipe):
            rows = rows_read(self.sweep, recipe)
            wanted = {each: {TrunkOutput(depth, True) for depth in each.depths} for each in recipe.features}
            return [self._need(each, recipe.more_rows, rows, outputs) for each, outputs in wanted.items()]
        output = trunk_output(recipe, self.encoders[recipe.encoder])
        rows = np.arange(self.sweep.count_with(recipe.more_rows))
        return [self._need(recipe, recipe.more_rows, rows, {output})] if output else []

    def _need(
        self, reader: Recipe | Features, more_rows: int | None, rows: Indices, outputs: set[TrunkOutput]
    ) -> Need:
        tokens, foreseen = self.tokens(reader, more_rows), self._foreseen.get(reader.encoder, frozenset())
        return Need(self.encoders[reader.encoder], *tokens, rows, frozenset(outputs), foreseen)

    def _texts(self, more_rows: int | None) -> tuple[list[str], str]:
        """Cleaned, with their digest. Not the data hash: tasks with the same texts share tokens."""
        if more_rows not in self._cleaned:
            texts = clean(self.sweep.learnable_with(more_rows).texts, self.sweep.cleaning)
            self._cleaned[more_rows] = texts, digest(texts)
        return self._cleaned[more_rows]

    def _tuning_work(self, recipe: Recipe, live: bool) -> float:
        sweep, encoder = self.sweep, self.encoders[recipe.encoder]
        outputs, split = outputs_of(recipe, sweep.targets), encoder.split(recipe)
        # The planner weighs hundreds of proposals for each trial that it starts.
        if (key := (recipe.only, recipe.auxiliary, recipe.rows, recipe.more_rows)) not in self._training_rows:
            labels = sweep.learnable_with(recipe.more_rows).labels
            rows = usable_rows(recipe, sweep.targets, labels, sweep.training_rows(0, recipe.more_rows))
            self._training_rows[key] = len(rows)
        return fold_work(
            recipe,
            encoder=encoder,
            split=split,
            towers=tower_count(recipe, outputs),
            heads=len(outputs),
            training_rows=self._training_rows[key],
            validation_rows=len(sweep.validation_rows(0)),
            mean_tokens=float(self.tokens(recipe, recipe.more_rows)[1].lengths.mean()),
            live_layers=split.frozen * live,
        )

    def _linear_work(self, recipe: LinearRecipe | NgramRecipe) -> float:
        columns = sum(target.width for target in self.sweep.targets.scored)
        if isinstance(recipe, NgramRecipe):
            return ngram_work(self._ngram_characters, columns, recipe.most_entries or ENTRIES_PER_FOLD)
        texts, _ = self._texts(recipe.more_rows)
        rows = round((recipe.audition or len(texts)) * (1 - 1 / self.sweep.design.folds))
        width = sum(self.encoders[each.encoder].width * len(each.depths) for each in recipe.features)
        return linear_work(rows, width, columns, sum(map(len, texts)) * recipe.tfidf)

    @cached_property
    def _ngram_characters(self) -> int:
        return sum(map(len, Ngrams(self.sweep).texts))


def trunk_output(recipe: Recipe, encoder: Encoder) -> TrunkOutput | None:
    depth = encoder.split(recipe).frozen
    return TrunkOutput(depth, encoder.reads_pooled(recipe)) if depth else None
