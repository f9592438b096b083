"""Sweeps whose jobs run in the test's own process, and the commands as a user runs them."""

import json
import math
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
import yaml

from orchestrator.corpus.folds import assign_folds
from orchestrator.corpus.load import load_corpus
from orchestrator.execution.backends import LocalRay
from orchestrator.execution.runner import run_job
from orchestrator.search import preparation
from orchestrator.search.preparation import encoder_notes
from orchestrator.search.resources import ResourceRequest
from orchestrator.search.scoring import with_next_fold
from orchestrator.search.space_files import load_space
from orchestrator.storage.workspace import LastCall, Workspace
from orchestrator.training.devices import Hardware

FP32 = Hardware(torch.device("cpu"), torch.float32)
# One worker starts sooner than two.
ONE_CORE = os.environ | {"LOKY_MAX_CPU_COUNT": "1"}
# Enough for a tiny encoder to learn the made-up corpora.
LEARNS = {"tuned_layers": 1, "pooling": "mean", "epochs": 6, "batch_size": 16, "learning_rate": 0.01}


def write_space(folder, parameters, **others):
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / "space.yaml"
    path.write_text(yaml.safe_dump({"version": 1, "parameters": parameters, **others}), encoding="utf-8")
    return str(path)


def prepare(*arguments, **options):
    return preparation.prepare(*arguments, resources_for=LocalRay(ResourceRequest()).resources, **options)


def plan(folder, task, data, parameters, trials=None, folds=3, seed=0, weak=None, **others):
    space = load_space(write_space(folder, parameters, **others), [])
    return plan_space(folder / "runs", task, data, space, trials, folds, seed, weak)


def plan_space(root, task, data, space, trials=None, folds=5, seed=0, weak=None):
    workspace, corpus = Workspace(root), load_corpus(task, data, weak)
    with workspace.sweeping(corpus.name):
        previous = workspace.current_sweep(corpus.name) if workspace.last_call(corpus.name) else None
        planner = prepare(
            workspace, corpus, assign_folds(corpus, folds, seed), seed, space, trials, previous=previous
        )
    workspace.remember(
        corpus.name, LastCall(planner.sweep.folder.name, task, str(data), weak, corpus.text_columns[0], 0)
    )
    return planner


def with_cache(root, encoder, data):
    """Gives a workspace the encoder and PCL's tokens, so that a sweep in it need not import transformers."""
    with tempfile.TemporaryDirectory() as scratch:
        encoder_notes(plan(Path(scratch), "pcl_sub1", data, {"encoder": encoder}))
        shutil.copytree(Path(scratch, "runs", "cache"), root / "cache")
    return root


def do(jobs):
    for job in jobs:
        if not job.output.exists():
            run_job(job, FP32, lambda share: None)


def run_trial(planner, assignment):
    trial = assignment.trial
    do(assignment.jobs.chunks)
    while trial.state == "running":
        do([assignment.jobs.folds[trial.folds_done]])
        trial = planner.record(with_next_fold(planner.sweep, trial))
    return trial


def run_trials(planner, seconds_left=math.inf):
    while assignment := planner.next(seconds_left):
        run_trial(planner, assignment)
    return planner


def command_line(name, *arguments):
    return [sys.executable, "-m", f"orchestrator.{name}", *map(str, arguments)]


def command(name, *arguments, expect=0, **options):
    done = subprocess.run(
        command_line(name, *arguments), capture_output=True, text=True, timeout=600, **options
    )
    assert done.returncode == expect, done.stdout + done.stderr
    assert "Traceback" not in done.stdout + done.stderr
    return done


def json_of(name, *arguments):
    return json.loads(command(name, *arguments, "--json").stdout)
