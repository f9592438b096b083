"""Everything that a sweep checks and stores before Ray starts."""

from collections.abc import Callable
from dataclasses import replace

from orchestrator.errors import UserError
from orchestrator.files import digest
from orchestrator.recipe import Recipe
from orchestrator.rows import Corpus
from orchestrator.search.crew import Wishes
from orchestrator.search.local_ray import LocalRay
from orchestrator.search.materials import Materials, fetch_encoders
from orchestrator.search.planner import Planner
from orchestrator.search.sites import Site
from orchestrator.search.space import Space
from orchestrator.search.space_files import load_space
from orchestrator.targets import Indices, Targets
from orchestrator.training.outputs import outputs_of
from orchestrator.workspace.layout import Workspace
from orchestrator.workspace.records import Design, Sample
from orchestrator.workspace.sweeps import data_hash


def choose_space(
    name: str | None, encoders: list[str], gpu: bool, own_table: bool = False
) -> tuple[Space, str]:
    """The named space or this hardware's default, and a sentence that says which it is."""
    on_cpu = "table" if own_table else "cpu"
    default, reason = ("gpu", "the default with a GPU") if gpu else (on_cpu, "the default with no GPU")
    space = load_space(name or default, encoders)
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
    site: Site | None = None,
    tell: Callable[[str], None] = print,
) -> Planner:
    """Fetches the encoders, and begins the sweep or opens it again. `folds` are of the `sample`, if any."""
    space = space.for_corpus(corpus)
    if space.recipes:
        _check_coverage(space, corpus.targets)
    encoders = fetch_encoders(workspace, space.values("encoder"))
    space = replace(space, unsplittable=frozenset(name for name, e in encoders.items() if not e.splittable))
    listed = [(recipe.settings(), encoders[recipe.encoder].revision) for recipe in space.listed()]
    count = int(folds.max()) + 1
    design = Design(
        data_hash=data_hash(corpus),
        seed=seed,
        folds=count,
        validated_folds=1 if space.single_split else count,
        threshold=space.threshold,
        system=f"{space.name}-{digest(listed)}" if listed else None,
        listed=len(set(space.listed())),
    )
    sweep = workspace.begin_sweep(corpus, design, folds, sample)
    for note in sweep.repair():
        tell(note)
    trials = min(filter(None, [wanted, len(listed)]), default=None)
    crew = (site or LocalRay(Wishes())).crew(trials and trials * design.validated_folds)
    return Planner(Materials(workspace, sweep, encoders, tell, crew.workers), space, crew, wanted)


def _check_coverage(space: Space, targets: Targets) -> None:
    outputs = [output for recipe in space.listed() for output in outputs_of(recipe, targets)]
    predicted = {column for output in outputs for column in range(targets.width)[output.columns]}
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
    for name, encoder in planner.materials.encoders.items():
        recipes = [Recipe(name, max_tokens=limit) for limit in space.values("max_tokens")] or [Recipe(name)]
        for limit, recipe in {encoder.max_tokens(recipe): recipe for recipe in recipes}.items():
            _, tokens = planner.materials.tokens(recipe)
            if tokens.truncated:
                notes.append(f"{name} cuts {tokens.truncated:,} of the texts at {limit} tokens.")
        if not encoder.splittable and set(space.values("tuned_layers")) - {"all"}:
            notes.append(f"{name} cannot be split into a trunk and tuned layers, so it is fully fine-tuned.")
    return notes
