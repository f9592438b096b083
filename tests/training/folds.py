"""Running one fold, and comparing what two folds stored."""

from dataclasses import dataclass

import numpy as np
import torch
from safetensors.torch import load_file

from orchestrator.execution.runner import run_job
from orchestrator.storage.records import FoldReport
from orchestrator.storage.sweeps import Sweep
from tests.sweeping import FP32


@dataclass
class Trained:
    report: FoldReport
    weights: dict
    probabilities: np.ndarray
    # What the job told its caller.
    shares: list


def trained(job, hardware=FP32):
    shares, sweep = [], Sweep(job.sweep)
    run_job(job, hardware, shares.append)
    weights = load_file(sweep.weights_file(job.trial, job.fold))
    probabilities = np.load(job.output / "probabilities.npy")
    return Trained(sweep.fold_report(job.trial, job.fold), weights, probabilities, shares)


def assert_identical(one, other):
    assert one.report.curve == other.report.curve
    np.testing.assert_array_equal(one.probabilities, other.probabilities)
    torch.testing.assert_close(one.weights, other.weights, rtol=0, atol=0)


def assert_alike(one, other, tolerance):
    np.testing.assert_allclose(one.report.curve, other.report.curve, rtol=0, atol=tolerance)
    np.testing.assert_allclose(one.probabilities, other.probabilities, rtol=0, atol=tolerance)
