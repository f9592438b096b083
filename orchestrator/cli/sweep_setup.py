"""From the flags of `sweep` to a planner, saying on the way what was read and chosen."""

from argparse import Namespace
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from time import time
from typing import TYPE_CHECKING

from orchestrator.cli.flags import task_of
from orchestrator.cli.lookup import data_folder, ensemble_folder
from orchestrator.cli.output import Output
from orchestrator.cli.task_names import check_name
from orchestrator.corpus.bundles import DEFAULT_FOLDS
from orchestrator.corpus.checks.shortcuts import shortcut_warnings
from orchestrator.corpus.folds import assign_folds, check_folds, fold_count, fold_warnings
from orchestrator.corpus.load import load_corpus
from orchestrator.corpus.profile import target_lines
from orchestrator.corpus.task import Task, task_file_text
from orchestrator.errors import UserError
from orchestrator.execution.backends import RayBackend
from orchestrator.exporting.description import is_export
from orchestrator.rows import Corpus
from orchestrator.search import format_1
from orchestrator.storage.files import remove
from orchestrator.storage.provenance import Call, add_call
from orchestrator.storage.sweeps import Sweep
from orchestrator.storage.workspace import LastCall, Workspace

if TYPE_CHECKING:
    from orchestrator.search.planner import Planner


@dataclass(frozen=True)
class LoadedTask:
    task: Task
    data: Path
    corpus: Corpus
    folds: int
    seed: int
    # The saved ensemble of --from.
    model: Path | None


def read_task(arguments: Namespace, workspace: Workspace) -> LoadedTask:
    """Needs no torch and writes nothing, so a mistake in the task shows at once and leaves no trace."""
    output, task = Output(), task_of(arguments)
    data = data_folder(arguments.data, workspace, task.name)
    model = arguments.members_of and _saved_ensemble(arguments, output)
    asked, seed = (
        arguments.folds or task.spec.folds,
        task.spec.seed if arguments.seed is None else arguments.seed,
    )
    begun = format_1.begun_corpus(workspace, task, data, arguments.weak, asked or DEFAULT_FOLDS, seed or 0)
    corpus = begun or load_corpus(task, data, arguments.weak)
    output.say(*check_name(workspace, task, corpus, named=bool(arguments.name)))
    _introduce(corpus, folds := fold_count(corpus, asked), output)
    return LoadedTask(task, data, corpus, folds, seed or 0, model)


def _saved_ensemble(arguments: Namespace, output: Output) -> Path:
    for flag in (flag for flag in ("space", "model", "prefix") if getattr(arguments, flag)):
        raise UserError(f"--from trains a model's members as they are. Leave out --{flag}.")
    if is_export(folder := ensemble_folder(arguments.members_of, arguments.workspace, output.say)):
        raise UserError(f"{folder} is an export, which lists no recipes. Give --from its saved ensemble.")
    return folder


def plan_sweep(
    arguments: Namespace,
    workspace: Workspace,
    source: LoadedTask,
    backend: RayBackend,
    budget: float,
    output: Output,
) -> "Planner":
    # These need torch.
    from orchestrator.search.adapting import SweepRequest, adapt
    from orchestrator.search.members import space_of_model
    from orchestrator.search.preparation import choose_space, encoder_notes, prepare, resume_notes
    from orchestrator.search.sizing import sampled

    name, corpus, resources = source.task.name, source.corpus, backend.resources()
    workspace.set_limits(name, arguments.disk_limit, arguments.trunk_limit)
    previous: Sweep | None = workspace.latest_sweep(name)[0] if workspace.last_call(name) else None
    stored = workspace.sweep_folders(name)

    gpu = resources.gpus_each > 0
    if source.model:
        space, about_space = space_of_model(source.model, corpus.targets, arguments.trust_code)
    else:
        space, about_space = choose_space(arguments.space, arguments.model, gpu, arguments.prefix)
    if arguments.repeats > 1 and not space.recipes:
        raise UserError(
            f"--repeats trains listed recipes again, and the space {space.name!r} searches. "
            "Give a --space with `recipes`, or with `search: grid`."
        )
    space = replace(space, repeats=arguments.repeats)
    output.say(about_space, *["Only the first fold is validated on."] * space.single_split)
    seed, trials = source.seed, arguments.trials
    request = SweepRequest(source.folds, seed, resources, budget, arguments.all_rows, trials)
    output.say(f"Loading {', '.join(arguments.model) or 'the encoders'}.")
    space, sample, notes = adapt(workspace, corpus, space, request, previous)
    rows = sampled(corpus, sample)
    folds = assign_folds(rows, source.folds, seed)
    output.say(
        *notes, *fold_warnings(rows, folds), f"Encoders: {', '.join(space.values('encoder')) or 'none'}."
    )
    planner = prepare(
        workspace,
        corpus,
        folds,
        seed,
        space,
        trials,
        sample,
        resources_for=backend.resources,
        tell=output.say,
        previous=previous,
    )

    if corpus.as_format_1 and planner.sweep.folder not in stored:
        # Another sample or listed system is a new sweep after all, and must not take over the old folds.
        remove(planner.sweep.folder)
        output.say("This call does not carry on the earlier sweep, so the rows are read afresh.")
        source = replace(source, corpus=load_corpus(source.task, source.data, arguments.weak))
        _introduce(source.corpus, source.folds, output)
        return plan_sweep(arguments, workspace, source, backend, budget, output)

    output.say(*[format_1.NOTE] * corpus.as_format_1, *resume_notes(planner, previous))
    _remember(workspace, source, planner.sweep, arguments.weak)
    call = Call(arguments.typed, space.name, space.text, planner.sweep.next_number, len(space.listed()))
    add_call(planner.sweep.folder, call)
    output.say(*encoder_notes(planner))
    planner.job_builder.trim_cache()
    return planner


def _introduce(corpus: Corpus, folds: int, output: Output) -> None:
    """Says what was read, and what may mislead."""
    check_folds(corpus, folds)
    output.say(f"{corpus.name}: {len(corpus.train):,} training rows in {folds} folds.")
    output.say(*target_lines(corpus.targets), *corpus.notes)
    output.say(*(f"Warning: {warning.message}" for warning in shortcut_warnings(corpus)))


def _remember(workspace: Workspace, source: LoadedTask, sweep: Sweep, weak: str | None) -> None:
    task_file = workspace.keep_task(sweep.task, partial(task_file_text, source.task))
    first, *more = source.corpus.text_columns
    id_column, data = source.corpus.table.id_column, str(source.data)
    cells = list(map(asdict, source.corpus.table.label_cells))
    call = LastCall(sweep.folder.name, str(task_file), data, weak, first, time(), more, id_column, cells)
    workspace.remember(sweep.task, call)
