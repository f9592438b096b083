"""Small tables, swept in the test's own process with the steps of `sweep`."""

import random
from functools import partial

import pandas as pd

from orchestrator import sweep
from orchestrator.cli.flags import task_of
from orchestrator.cli.task_names import check_name
from orchestrator.corpus.folds import assign_folds
from orchestrator.corpus.load import load_corpus
from orchestrator.corpus.task import task_file_text
from orchestrator.search.space_files import load_space
from orchestrator.storage.workspace import LastCall, Workspace
from tests.sweeping import LEARNS, prepare, run_trials, write_space
from tests.tiny_encoders import WORDS

CUES = ("pity", "plain")


def write_table(path, rows=60, seed=0, labels=("low", "high"), first_id=0, cues=CUES):
    """More `rows` of one seed begin with the fewer. Every seventh label is against its cue."""
    rng, others = random.Random(seed), [word for word in WORDS if word not in CUES]
    records = [
        {
            "id": f"r{first_id + row}",
            "text": " ".join([cues[row % 2], *rng.sample(others, 6)]),
            "label": labels[(row + (row % 7 == 6)) % 2],
            "other": "ab"[row // 2 % 2],
        }
        for row in range(rows)
    ]
    path.parent.mkdir(parents=True, exist_ok=True)
    pd.DataFrame(records).to_csv(path, index=False)
    return path


def sweep_here(root, encoder, table, *flags, trials=1):
    """Returns what it said. With no `trials` it stops once the sweep is remembered."""
    label = [] if "--label" in flags or table.suffix == ".yaml" else ["--label", "label"]
    arguments = sweep.parser().parse_args(map(str, [table, "--folds", 2, *label, *flags]))
    workspace, task = Workspace(root), task_of(arguments)
    corpus = load_corpus(task, table.parent)
    said = check_name(workspace, task, corpus, named=arguments.name is not None)
    parameters = LEARNS | {"encoder": encoder, "epochs": 3, "dropout": [0.0, 0.1]}
    space = load_space(write_space(root.parent, parameters), [])
    with workspace.sweeping(task.name):
        workspace.set_limits(task.name, arguments.disk_limit, arguments.trunk_limit)
        folds = assign_folds(corpus, arguments.folds, seed := arguments.seed or 0)
        planner = prepare(workspace, corpus, folds, seed, space, trials, tell=said.append)
        source = workspace.keep_task(task.name, partial(task_file_text, task))
        calls = (workspace.last_call(name) for name in workspace.tasks())
        started = 1 + max((call.started for call in calls if call), default=0)
        call = LastCall(planner.sweep.folder.name, str(source), str(table.parent), None, "text", started)
        workspace.remember(task.name, call)
        if trials:
            for recipe in {trial.recipe for trial in planner.trials.values()}:
                planner.job_builder.tokens(recipe)
            run_trials(planner)
    return said
