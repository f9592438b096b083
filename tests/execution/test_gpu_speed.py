import pytest
import torch

from orchestrator.errors import UserError
from orchestrator.execution import gpu_speed
from orchestrator.execution.backends import LocalRay
from orchestrator.search.resources import Card, ResourceRequest


@pytest.fixture
def with_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)


def test_a_sweep_is_sized_by_the_measured_speed_of_its_share_of_the_card(with_gpu, monkeypatch):
    monkeypatch.setattr(gpu_speed, "measure_gpu", lambda _: Card(700, 700, 2**34))
    assert LocalRay(ResourceRequest()).resources().assumed_throughput == 700
    assert LocalRay(ResourceRequest(workers=1, gpus_each=0.5)).resources().assumed_throughput == 350


def test_more_workers_than_cards_share_one_that_has_room(with_gpu, monkeypatch):
    monkeypatch.setattr(gpu_speed, "measure_gpu", lambda _: Card(100, 700, 2**36))
    monkeypatch.setattr("joblib.cpu_count", lambda **_: 8)
    monkeypatch.setattr("orchestrator.search.resources.BYTES_PER_CPU_WORKER", 1)
    assert LocalRay(ResourceRequest(workers=2)).resources().gpus_each == 0.5


def test_a_card_that_cannot_train_is_refused_in_its_own_words(with_gpu, monkeypatch, tmp_path):
    python = tmp_path / "python"
    python.write_text("#!/bin/sh\necho a warning >&2; echo no kernel image is available >&2; exit 1")
    python.chmod(0o755)
    monkeypatch.setattr(gpu_speed.sys, "executable", str(python))
    with pytest.raises(UserError, match=r"training: no kernel image is available\n.*--gpus-per-worker 0"):
        LocalRay(ResourceRequest())
    assert LocalRay(ResourceRequest(gpus_each=0)).resources().gpus_each == 0


def test_a_card_that_torch_cannot_start_is_not_taken_for_no_card(with_gpu, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "-1")
    with pytest.raises(UserError, match=r"failed a short trial of training: \w+Error: .*(CUDA|NVIDIA)"):
        LocalRay(ResourceRequest())


def test_the_trial_of_training_gives_a_speed():
    assert gpu_speed.training_speed(gpu_speed.Hardware.detect(), 8, 4, steps=2) > 0
