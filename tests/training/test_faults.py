"""Training that goes wrong, from the job to what is recorded."""

from itertools import count

import pytest
import torch

from orchestrator.execution.runner import run_job
from orchestrator.models.network import Network
from orchestrator.search.scoring import with_next_fold
from orchestrator.storage.records import Trial
from orchestrator.storage.sweeps import Sweep
from orchestrator.training.checkpoints import DivergedError
from tests.sweeping import FP32
from tests.training.folds import trained


def test_the_fold_ends_at_the_very_step_whose_loss_is_no_number(new_fold, monkeypatch):
    job, forward, steps, shares = new_fold(tuned_layers=0), Network.forward, count(1), []

    def broken(self, *batch):
        scale = torch.nan if self.training and next(steps) == 4 else 1
        return [logits * scale for logits in forward(self, *batch)]

    monkeypatch.setattr(Network, "forward", broken)
    with pytest.raises(DivergedError, match="the loss became nan at step 4;"):
        run_job(job, FP32, shares.append)
    assert len(shares) == 3 and not job.output.exists()


def test_a_model_that_breaks_in_its_last_update_is_not_stored(new_fold):
    with pytest.raises(DivergedError, match="gives NaN"):
        trained(new_fold(tuned_layers=0, epochs=1, rows_per_epoch=16, learning_rate=1e39))


def test_a_model_with_one_answer_is_marked_as_collapsed(new_fold, monkeypatch):
    def scored(job):
        trained(job)
        return with_next_fold(Sweep(job.sweep), Trial(job.trial, job.recipe, ""))

    assert not scored(new_fold(tuned_layers=0)).collapsed
    monkeypatch.setattr(torch.Tensor, "tanh", lambda hidden: hidden * 0)
    assert scored(new_fold(tuned_layers=0)).collapsed
