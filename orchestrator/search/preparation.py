"""Everything that a sweep checks, stores and says before its first trial."""

from collections.abc import Callable
from dataclasses import replace

from orchestrator import plugins
from orchestrator.errors import UserError
from orchestrator.models.components import COMPONENTS
from orchestrator.models.encoders import Encoder
from orchestrator.models.fetching import fetch_encoder
from orchestrator.models.outputs import outputs_of
from orchestrator.models.plugin_checks import try_out
from orchestrator.models.tokenization import cut_note
from orchestrator.recipe import Features, LinearRecipe, Recipe
from orchestrator.rows import Corpus
from orchestrator.search.adapting import available
from orchestrator.search.job_builder import JobBuilder, encoder_source, trunk_output
from orchestrator.search.members import votes_by_column
from orchestrator.search.moves import move_of, moves_of
from orchestrator.search.planner import Planner
from orchestrator.search.resources import WorkerResources
from orchestrator.search.space import Space
from orchestrator.search.space_files import load_space
from orchestrator.storage.files import digest
from orchestrator.storage.records import Design, Sample
from orchestrator.storage.sweeps import Sweep, data_hash
from orchestrator.storage.workspace import Workspace
from orchestrator.targets import Indices, Targets
from orchestrator.training.trunk_outputs import TrunkOutput

MOST_INHERITED = 3
DESIGN_WORDS = {
    "data_hash": "training rows, targets, metric or extra rows",
    "seed": "--seed",
    "folds": "--folds",
    "validated_folds": "split",
    "threshold": "threshold",
    "system": "listed recipes",
    "grid": "listed recipes",
}


def choose_space(
    name: str | None, encoders: list[str], gpu: bool, prefix: str | None = None
) -> tuple[Space, str]:
    """The named space or this hardware's default, and a sentence that says which it is."""
    default, reason = ("gpu", "the default with a GPU") if gpu else ("cpu", "the default with no GPU")
    space = load_space(name or default, encoders)
    space = space.with_prefix(prefix) if prefix else space
    chosen = space.name if name else f"{space.name}, {reason}"
    return space, f"Search space: {chosen}. {space.description}".strip()


def prepare(
    workspace: Workspace,
    corpus: Corpus,
    folds: Indices,
    seed: int,
    space: Space,
    wanted: int | None,
    sample: Sample | None = None,
    *,
    resources_for: Callable[[int | None], WorkerResources],
    tell: Callable[[str], None] = print,
    previous: Sweep | None = None,
) -> Planner:
    """Fetches the encoders, and begins the sweep or opens it again.

    `folds` are of the `sample`, if any. `resources_for` is given the most jobs that could run side by side.
    `previous` is the task's latest sweep.
    """
    space = space.for_corpus(corpus)
    if space.recipes:
        _check_coverage(space, corpus.targets)
    code = _tried_plugins(space, corpus.targets)
    space, encoders = available(
        space, lambda name: fetch_encoder(name, encoder_source(workspace, name)), tell
    )
    space = space.knowing(encoders, corpus.as_format_1)
    _check_depths(space, encoders)
    listed = _identity(space, encoders)
    count = int(folds.max()) + 1
    design = Design(
        data_hash=data_hash(corpus),
        seed=seed,
        folds=count,
        validated_folds=1 if space.single_split else count,
        threshold=space.threshold,
        system=None if space.grid else listed,
        listed=0 if space.grid else len(space.entries()),
        grid=listed if space.grid else None,
    )
    sweep = workspace.begin_sweep(corpus, design, folds, sample)
    plugins.store(code, sweep.code_folder)
    for note in sweep.repair():
        tell(note)
    trials = min(filter(None, [wanted, len(space.listed())]), default=None)
    resources = resources_for(trials and trials * design.validated_folds)
    job_builder = JobBuilder(workspace, sweep, encoders, tell, resources.workers, _foreseen(space, encoders))
    return Planner(job_builder, space, resources, wanted, _inherited(sweep, previous, space))


def _identity(space: Space, encoders: dict[str, Encoder]) -> str | None:
    """Of what the space lists. Not of its repeats, so that more of them carry a sweep on."""
    parts = [
        (recipe.settings(), *(encoders[name].revision for name in recipe.encoders), *[votes] * bool(votes))
        for recipe, votes in space.entries().items()
    ]
    return f"{space.name}-{digest(parts)}" if parts else None


def _listed_features(space: Space) -> list[Features]:
    return [
        each for recipe in space.entries() if isinstance(recipe, LinearRecipe) for each in recipe.features
    ]


def _check_depths(space: Space, encoders: dict[str, Encoder]) -> None:
    for each in _listed_features(space):
        if max(each.depths) > (most := encoders[each.encoder].layers * encoders[each.encoder].splittable):
            raise UserError(
                f"The space {space.name!r} lists a linear head above layer {max(each.depths)} of "
                f"{each.encoder}, which has {most} that can be read apart."
            )


def _foreseen(space: Space, encoders: dict[str, Encoder]) -> dict[str, frozenset[TrunkOutput]]:
    """What the space may want of each encoder's trunk, so that one pass can give it all."""
    features = [*space.features(encoders), *_listed_features(space)]
    return {
        name: frozenset(filter(None, (trunk_output(recipe, encoder) for recipe in space.architectures(name))))
        | {
            TrunkOutput(depth, pooled=True)
            for each in features
            if each.encoder == name
            for depth in each.depths
        }
        for name, encoder in encoders.items()
    }


def _inherited(sweep: Sweep, previous: Sweep | None, space: Space) -> list[Recipe]:
    """The best recipes of a sweep of the same targets on other rows, as far as this space has them."""
    if previous is None or space.recipes or previous.design.seed != sweep.design.seed:
        return []
    same_rows = (previous.design.data_hash, previous.share) == (sweep.design.data_hash, sweep.share)
    if same_rows or [each.name for each in previous.targets] != [each.name for each in sweep.targets]:
        return []
    recipes = []
    for trial in sorted(
        (each for each in previous.trials() if each.usable), key=lambda each: -each.history[-1]
    ):
        if isinstance(trial.recipe, Recipe):
            # Some values follow the number of rows, and give way to the space's present ones.
            own = space.first_recipe(trial.recipe.settings())
            recipe = replace(trial.recipe, more_rows=own.more_rows)
            sized = replace(recipe, rows_per_epoch=own.rows_per_epoch)
            derived = move_of(trial) in moves_of(space) and own.encoder == sized.encoder and not sized.plugins
            recipes += [recipe] if derived else [own] if own == sized else []
    return list(dict.fromkeys(recipes))[:MOST_INHERITED]


def _tried_plugins(space: Space, targets: Targets) -> list[str]:
    """The names of the space's plug-ins, once each has worked on a made-up batch."""
    named = [
        (field, name) for field in COMPONENTS for name in space.components(field) if plugins.is_plugin(name)
    ]
    searched = (space.draw(lambda _, case: case.first, {field: name}) for field, name in named)
    for recipe in dict.fromkeys(space.entries() or searched):
        if isinstance(recipe, Recipe) and recipe.plugins:
            try_out(recipe, targets)
    return [name for _, name in named]


def _check_coverage(space: Space, targets: Targets) -> None:
    predicted = set()
    for recipe, votes in space.entries().items():
        own = {
            column
            for output in outputs_of(recipe, targets)
            for column in range(targets.width)[output.columns]
        }
        predicted |= {column for column in own if not votes or votes_by_column(votes, targets)[column]}
    for target in targets.scored:
        for label, column in zip(target.labels, range(targets.width)[targets.columns(target)], strict=False):
            if column not in predicted:
                name = label if target.kind == "multilabel" else target.name
                raise UserError(
                    f"No recipe of the space {space.name!r} predicts {name!r}, so it could make no ensemble. "
                    f"Add one with `only: {name}`."
                )


def encoder_notes(planner: Planner) -> list[str]:
    """Tokenizes the rows, and says what each encoder cuts off or cannot do."""
    space, notes = planner.space, []
    readers: list[Recipe | Features] = [each for each in space.entries() if isinstance(each, Recipe)]
    readers += _listed_features(space)
    for name, encoder in planner.job_builder.encoders.items():
        limits = space.values("max_tokens") or [Recipe.max_tokens]
        listed = [each for each in readers if each.encoder == name]
        for recipe in listed or [space.first_recipe({"encoder": name, "max_tokens": n}) for n in limits]:
            if cut := planner.job_builder.tokens(recipe)[1].truncated:
                notes.append(cut_note(cut, encoder.window(recipe, paired=False), name))
        if encoder.causal and "first" in (space.components("pooling") or ["first"]):
            notes.append(f"{name} is a decoder, so its last token is pooled in place of its first.")
        if name in space.unsplittable and set(space.values("tuned_layers")) - {"all"}:
            why = (
                "was not split in release 1"
                if encoder.splittable
                else "cannot be split into a trunk and tuned layers"
            )
            notes.append(f"{name} {why}, so it is fully fine-tuned.")
    return list(dict.fromkeys(notes))


def resume_notes(planner: Planner, previous: Sweep | None) -> list[str]:
    """`previous` is the task's latest sweep before this call."""
    sweep = planner.sweep
    if planner.trials:
        notes = [f"Carrying on a sweep with {planner.finished} of its trials finished."]
        if planner.wanted and planner.finished >= planner.wanted and not planner.space.recipes:
            notes.append("--trials counts those too, so nothing is trained. Give a higher number for more.")
        return notes
    if previous is None or previous.folder == sweep.folder:
        return []
    changed = [
        words
        for field, words in DESIGN_WORDS.items()
        if getattr(previous.design, field) != getattr(sweep.design, field)
    ]
    if previous.share != sweep.share:
        changed.append("sampled rows")
    if previous.design.folds != sweep.design.folds and "split" in changed:
        changed.remove("split")
    return [
        f"This is a new sweep, with other {'; '.join(dict.fromkeys(changed)) or 'folds'}. "
        f"The last one is kept: other commands take it with --sweep {previous.name}."
    ]
