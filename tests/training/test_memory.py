import gc
import weakref
from dataclasses import replace

import numpy as np
import pytest
import torch

from orchestrator.execution.runner import run_job
from orchestrator.models.bert import Bert
from orchestrator.models.dropout import Dropout
from orchestrator.models.network import Network
from orchestrator.training import steps
from orchestrator.training.devices import Hardware
from orchestrator.training.memory import MicroBatcher, TooLargeError
from tests.sweeping import FP32
from tests.training.folds import assert_alike, trained

# More than any machine can address, so the allocator itself refuses.
IMPOSSIBLE = 2**60


def exhaust_torch(*_):
    torch.empty(IMPOSSIBLE, dtype=torch.uint8)


def exhaust_numpy():
    np.empty(IMPOSSIBLE, dtype=np.uint8)


def exhaust_gpu():
    raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 20.00 MiB.")


def limit_rows(monkeypatch, module, most):
    """Returns the sizes of the batches that fitted."""
    forward, sizes = module.forward, []

    def limited(self, batch):
        inputs = batch.inputs
        if len(inputs) > most:
            exhaust_torch()
        sizes.append(len(inputs))
        return forward(self, batch)

    monkeypatch.setattr(module, "forward", limited)
    return sizes


@pytest.fixture
def gradients(monkeypatch):
    """Each step's gradient before clipping, which would hide a wrong scale. Dropout is off."""
    monkeypatch.setattr(Dropout, "forward", lambda self, inputs: inputs)
    update, seen = steps._update, []

    def spy(state, step):
        seen.append(torch.cat([p.grad.flatten() for p in state.network.parameters() if p.grad is not None]))
        update(state, step)

    monkeypatch.setattr(steps, "_update", spy)
    return seen


@pytest.mark.parametrize("exhaust", [exhaust_torch, exhaust_numpy, exhaust_gpu])
def test_micro_batches_are_halved_until_they_fit_and_only_for_long_rows(exhaust):
    micro_batches, tried, held = MicroBatcher(), [], weakref.WeakSet()

    def work(cuts):
        assert not held
        held.add(activations := torch.zeros(1))
        tried.append(max(cut.stop - cut.start for cut in cuts))
        if tried[-1] > 3 and len(tried) < 4:
            exhaust()
        return [row for cut in cuts for row in range(10)[cut]], len(activations)

    for length in (100, 100, 30):
        assert micro_batches.run(np.full(10, length), work) == (list(range(10)), 1)
    assert tried == [10, 5, 3, 3, 10]


def test_another_error_is_not_retried():
    with pytest.raises(RuntimeError, match="size"):
        MicroBatcher().run(np.ones(4), lambda cuts: torch.ones(2) @ torch.ones(3))


@pytest.mark.parametrize("tuned_layers", [0, 1])
def test_a_batch_in_micro_batches_has_the_same_gradient(new_fold, gradients, monkeypatch, tuned_layers):
    fields = {"tuned_layers": tuned_layers, "epochs": 1, "pooling": "first", "loss": "weighted"}
    whole, job = trained(new_fold(**fields)), replace(new_fold(**fields), micro_batches=5)
    sizes = limit_rows(monkeypatch, Network, 1000)
    assert_alike(trained(job), whole, 1e-5)
    assert sizes[1:11] == [3, 3, 3, 3, 4] * 2 and len(sizes) == 16
    torch.testing.assert_close(gradients[2:], gradients[:2], atol=1e-5, rtol=0)


def test_running_out_in_training_and_prediction_changes_nothing(new_fold, gradients, monkeypatch):
    whole = trained(new_fold(tuned_layers=0))
    limit_rows(monkeypatch, Network, 3)
    assert_alike(trained(new_fold(tuned_layers=0)), whole, 1e-5)


def test_half_a_backward_pass_leaves_nothing_behind(new_fold, gradients, monkeypatch):
    trained(new_fold(tuned_layers=0, epochs=1))
    backward = torch.Tensor.backward

    def once(self):
        monkeypatch.setattr(torch.Tensor, "backward", backward)
        backward(self)
        exhaust_torch()

    monkeypatch.setattr(torch.Tensor, "backward", once)
    trained(new_fold(tuned_layers=0, epochs=1))
    torch.testing.assert_close(gradients[2:], gradients[:2], atol=1e-5, rtol=0)


def test_the_trunk_is_run_in_micro_batches(new_fold, monkeypatch):
    sizes = limit_rows(monkeypatch, Bert, 40)
    # A prefix of its own, so that its trunk is not there yet.
    in_micro_batches = trained(new_fold(prefix="report "))
    assert sizes
    monkeypatch.undo()
    assert_alike(in_micro_batches, trained(replace(new_fold(prefix="report "), trunk=None)), 1e-3)


def test_a_row_that_does_not_fit_fails_with_the_reason(new_fold, monkeypatch):
    job = new_fold()
    limit_rows(monkeypatch, Network, 0)
    with pytest.raises(TooLargeError, match=r"even for one row at a time, of \d+ tokens; lower max_tokens"):
        run_job(job, FP32, lambda share: None)


def test_a_model_that_does_not_fit_is_not_taken_for_an_overflow(new_fold, monkeypatch):
    job = new_fold(tuned_layers=0)

    def once(*_):
        monkeypatch.undo()
        exhaust_gpu()

    monkeypatch.setattr(Network, "to", once)
    with pytest.raises(TooLargeError, match="out of memory for the model"):
        run_job(job, Hardware(torch.device("cpu"), torch.bfloat16), lambda share: None)


def test_a_folds_network_is_freed_as_it_ends_and_not_by_a_later_collection(new_fold, monkeypatch):
    job, networks, forward = new_fold(), weakref.WeakSet(), Network.forward
    monkeypatch.setattr(Network, "forward", lambda self, batch: networks.add(self) or forward(self, batch))
    gc.disable()
    try:
        assert trained(job).shares and not networks
    finally:
        gc.enable()
