"""What a fold's model learns from, and when stored work may be used again."""

from dataclasses import replace

import numpy as np

from orchestrator.corpus.folds import assign_folds
from orchestrator.corpus.load import load_corpus
from orchestrator.search.space_files import load_space
from orchestrator.storage.workspace import Workspace
from tests.sweeping import do, prepare, write_space


def test_other_labels_begin_another_sweep_and_a_fold_never_learns_its_own(tmp_path, tiny, made_up_data):
    recipe = {"encoder": tiny["bert"], "tuned_layers": 0, "loss": "weighted", "sampler": "weighted"}
    space, workspace = load_space(write_space(tmp_path, recipe), []), Workspace(tmp_path / "runs")
    corpus = load_corpus("pcl_sub1", made_up_data)
    folds = assign_folds(corpus, 2, 0)

    def swept(labels):
        given = replace(corpus, train=replace(corpus.train, labels=labels))
        with workspace.sweeping(corpus.name):
            planner = prepare(workspace, given, folds, 0, space, 1)
        jobs = planner.next().jobs
        do([*jobs.chunks, *jobs.folds])
        return planner.sweep

    own, flipped = folds == 0, corpus.train.labels.copy()
    flipped[own, 0] = 1 - flipped[own, 0]
    sweeps = swept(corpus.train.labels), swept(flipped)
    assert sweeps[0].folder != sweeps[1].folder
    before, after = (sweep.out_of_fold(0, 2)[:, 0] for sweep in sweeps)
    np.testing.assert_array_equal(before[own], after[own])
    assert (before[~own] != after[~own]).any()
