"""What all trials share: the fetched encoders and the tokenized rows. From them, a recipe's jobs."""

from collections.abc import Iterable
from pathlib import Path

from orchestrator.corpus.cleaning import clean
from orchestrator.files import digest
from orchestrator.recipe import Recipe
from orchestrator.search.costs import chunk_work, fold_work
from orchestrator.search.jobs import ChunkJob, FoldJob, TrialJobs
from orchestrator.training.encoders import Encoder, fetch_encoder
from orchestrator.training.heads import HEADS
from orchestrator.training.outputs import outputs_of, usable_rows
from orchestrator.training.tokens import Tokens, tokenize
from orchestrator.training.trunk import chunk_folder, chunks_of
from orchestrator.workspace.layout import Workspace
from orchestrator.workspace.sweeps import Sweep


def fetch_encoders(workspace: Workspace, names: Iterable[str]) -> dict[str, Encoder]:
    return {name: fetch_encoder(name, encoder_source(workspace, name)) for name in names}


def encoder_source(workspace: Workspace, name: str) -> Path:
    """A hub model is fetched once per workspace, and a folder again whenever a file in it changes."""
    files = sorted(Path(name).glob("*.*")) if Path(name).is_absolute() else []
    stamps = [(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in files]
    return workspace.encoder_folder(digest(name, stamps))


class Materials:
    def __init__(self, workspace: Workspace, sweep: Sweep, encoders: dict[str, Encoder]) -> None:
        self.workspace = workspace
        self.sweep = sweep
        self.encoders = encoders
        # Not the data hash: tasks with the same texts share tokens and trunks.
        self._texts = clean(sweep.learnable.texts, sweep.cleaning)
        self._texts_key = digest(self._texts)
        self._tokens: dict[Path, Tokens] = {}

    def tokens(self, recipe: Recipe) -> tuple[Path, Tokens]:
        encoder = self.encoders[recipe.encoder]
        limit = encoder.max_tokens(recipe)
        path = self.workspace.tokens_file(digest(encoder.revision, limit, self._texts_key))
        if not path.exists():
            tokenize(encoder.load_tokenizer(), self._texts, limit).save(path)
        if path not in self._tokens:
            self._tokens[path] = Tokens.load(path)
        return path, self._tokens[path]

    def jobs(self, number: int, recipe: Recipe) -> TrialJobs:
        sweep, encoder = self.sweep, self.encoders[recipe.encoder]
        split = encoder.split(recipe)
        tokens_file, tokens = self.tokens(recipe)
        trunk = self.workspace.trunk_folder(digest(tokens_file.stem, split.frozen))
        chunks = tuple(
            ChunkJob(
                output=chunk_folder(trunk, chunk),
                kind="trunk",
                work=chunk_work(encoder.width, split.frozen, int(tokens.lengths[rows].sum())),
                encoder=encoder.folder,
                tokens=tokens_file,
                trunk=trunk,
                depth=split.frozen,
                chunk=chunk,
            )
            for chunk, rows in enumerate(chunks_of(tokens) if split.frozen else [])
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
        )
        folds = tuple(
            FoldJob(
                output=sweep.fold_folder(number, fold),
                kind="layers" if split.tuned else "head",
                work=work,
                encoder=encoder.folder,
                tokens=tokens_file,
                sweep=sweep.folder,
                trial=number,
                recipe=recipe,
                fold=fold,
                trunk=trunk if split.frozen else None,
            )
            for fold in range(sweep.design.validated_folds)
        )
        return TrialJobs(chunks, folds)
