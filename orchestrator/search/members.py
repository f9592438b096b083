"""An ensemble's members as a search space, with which they are trained again."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import repeat
from pathlib import Path
from typing import Any

import yaml

from orchestrator.corpus.load import load_task
from orchestrator.corpus.task import portable_text
from orchestrator.errors import UserError
from orchestrator.models.components import COMPONENTS
from orchestrator.models.outputs import output_named
from orchestrator.plugins import is_plugin, unpinned
from orchestrator.recipe import LinearRecipe, Recipe
from orchestrator.search.space import Settings, Space, Votes
from orchestrator.search.space_files import SpaceFile, space_in
from orchestrator.serving.manifest import SPACE, TASK, AnyMember, Manifest
from orchestrator.storage.files import atomic
from orchestrator.storage.sweeps import Sweep
from orchestrator.storage.workspace import LastCall, Workspace
from orchestrator.targets import Targets
from orchestrator.voting.selection import Member
from orchestrator.yaml_files import VERSION, load_yaml, validated


def write_reproduction(
    folder: Path, workspace: Workspace, sweep: Sweep, call: LastCall, manifest: Manifest
) -> None:
    """Into a saved ensemble's folder. There is no task file where the sweep's copy of it is damaged."""
    design = sweep.design
    keys = {
        "threshold": design.threshold,
        "split": "single" if design.validated_folds < design.folds else None,
        "sample": sweep.share if sweep.sampled else None,
    }
    texts = {}
    if manifest.voters:
        collapsed = {trial.number: trial.collapsed_folds for trial in sweep.trials()}
        texts[SPACE] = _as_yaml(
            _space_keys(manifest, collapsed) | {key: each for key, each in keys.items() if each}
        )
    for path in workspace.task_files(sweep.task, sweep.folder)[:1]:
        with suppress(UserError):
            task = load_task(str(path))
            flags = {"folds": design.folds, "seed": design.seed, "weak": call.weak or task.spec.weak}
            texts[TASK] = portable_text(replace(task, spec=task.spec.model_copy(update=flags)))
    for name, text in texts.items():
        with atomic(folder / name) as temporary:
            temporary.write_text(text, encoding="utf-8")


def space_of_model(folder: Path, targets: Targets, trust_code: bool) -> tuple[Space, str]:
    """With a sentence that says what it is."""
    manifest, path = Manifest.read(folder), folder / SPACE
    theirs, ours = (", ".join(each.name for each in own.scored) for own in (manifest.targets, targets))
    if theirs != ours:
        raise UserError(
            f"The model in {folder} predicts {theirs}, and this task {ours}. "
            "Give the same targets, as with --label NAME=COLUMN."
        )
    if not manifest.voters:
        raise UserError(f"The model in {folder} has outside members alone, so there is nothing to train.")
    # Release 1 wrote no such file.
    file = (
        load_yaml(path, SpaceFile) if path.exists() else validated(_space_keys(manifest, {}), SpaceFile, path)
    )
    keys = file.model_dump(mode="json", exclude_defaults=True)
    if set(keys) - {"description", "recipes", "threshold", "split", "sample"}:
        raise UserError(f"{path} is not as `ensemble` wrote it. To sweep it as it is, give it to --space.")
    named = (str(recipe.get(field, "")) for recipe in file.recipes for field in COMPONENTS)
    if (code := sorted(set(filter(is_plugin, named)))) and not trust_code:
        raise UserError(
            f"The members of {folder} name code of their own: {', '.join(code)}. If you trust it, give "
            "--trust-code, and run the command where those modules are."
        )
    about = f"No search: training the members of {folder}."
    if manifest.outside:
        about += f" For {', '.join(manifest.outside)}, give `ensemble` --outside and --members."
    return space_in(file, path, _as_yaml({"version": VERSION, **keys}), []), about


def votes_by_column(votes: Votes, targets: Targets) -> tuple[int, ...]:
    if isinstance(votes, int):
        return (votes,) * targets.width
    by_column = [0] * targets.width
    for name, count in votes.items():
        output = output_named(name, targets, "votes")
        by_column[output.columns] = [count] * output.width
    return tuple(by_column)


def _space_keys(manifest: Manifest, collapsed: Mapping[int, Collection[int]]) -> dict[str, Any]:
    """`collapsed` are folds by trial."""

    def entry(saved: AnyMember) -> Settings:
        # Such a fold votes only in a listed system that gives no `votes`.
        as_it_is = not set(saved.folds).isdisjoint(collapsed.get(saved.member.trial, ()))
        return _settings(saved) | ({} if as_it_is else {"votes": _votes(saved.member, manifest.targets)})

    # In the order of their training, so that the same passes of a trunk serve them.
    voters = sorted(manifest.voters, key=lambda saved: saved.member.trial)
    return {
        "version": VERSION,
        "description": f"The members of an ensemble of {manifest.task}.",
        "recipes": list(map(entry, voters)),
    }


def _settings(saved: AnyMember) -> Settings:
    recipe, settings = saved.recipe, saved.recipe.settings()
    if isinstance(recipe, Recipe):
        names = {field: unpinned(settings[field]) for field in COMPONENTS}
        return settings | names | {"truncation": recipe.truncation}
    if isinstance(recipe, LinearRecipe):
        return {key: each for key, each in settings.items() if key not in ("encoder", "head")}
    return settings


def _votes(member: Member, targets: Targets) -> Votes:
    """In the fewest words."""
    by_column = dict(zip(member.columns, member.votes or repeat(1), strict=False))
    own = {
        t: [by_column.get(column, 0) for column in range(targets.width)[targets.columns(t)]]
        for t in targets.scored
    }
    if len({count for counts in own.values() for count in counts}) == 1:
        return member.most_votes
    votes = {}
    for target, counts in own.items():
        if len(set(counts)) == 1:
            votes[target.name] = counts[0]
        else:
            votes |= {f"{target.name}.{label}": n for label, n in zip(target.labels, counts, strict=True)}
    return {name: count for name, count in votes.items() if count}


def _as_yaml(keys: dict[str, Any]) -> str:
    return yaml.safe_dump(keys, sort_keys=False, allow_unicode=True, width=110)
