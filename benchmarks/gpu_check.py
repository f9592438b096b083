"""Prove a GPU: train folds as a worker does, and time training beside `transformers.Trainer`.

python -m benchmarks.gpu_check [MODEL ...] [--precision float16]

Run it in a checkout, with the card to itself. It needs torch, transformers, safetensors, numpy and
scikit-learn, and no network: the encoders are of full size, with random weights. With no GPU it takes the
same steps with tiny ones, on Linux. It exits with 1 if a step fails.
"""

import argparse
import importlib.metadata
import importlib.util
import os
import resource
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from safetensors.torch import load_file
from torch.nn.functional import scaled_dot_product_attention

from benchmarks.random_encoders import MAX_TOKENS, random_encoder, random_rows
from benchmarks.training import CONTENDERS, product_rate, seconds_of, useful_flops
from orchestrator.execution.gpu_speed import measure_card
from orchestrator.execution.runner import run_job
from orchestrator.models.network import blank_network
from orchestrator.recipe import Recipe
from orchestrator.rows import Corpus, Rows
from orchestrator.search.jobs import ChunkJob, TuningJob
from orchestrator.storage.records import Design
from orchestrator.storage.sweeps import Sweep
from orchestrator.targets import Matrix, Target, Targets
from orchestrator.training import memory
from orchestrator.training.checkpoints import Checkpoint
from orchestrator.training.devices import Hardware, dedicate_to_training
from orchestrator.training.fit import predict
from orchestrator.training.trunk_outputs import TrunkOutput

MODELS = ("roberta", "deberta-v3", "modernbert")
TARGETS = Targets((Target("cue", "binary", ("0", "1")),))
FOLDS, COMPARED_ROWS, LEAST_ACCURACY = 4, 32, 0.9
# By device.
FOLD_ROWS, LONG_ROWS = {"cuda": 1600, "cpu": 160}, {"cuda": 512, "cpu": 256}
TIMED_ROWS, WARM_ROWS = {"cuda": 8000, "cpu": 64}, {"cuda": 800, "cpu": 16}
SPARE_BYTES = {"cuda": 8 * 2**30, "cpu": 160 * 2**20}
ATTENDED_TOKENS, ATTENTION_CALLS = {"cuda": 128, "cpu": 8}, {"cuda": 200, "cpu": 2}
LEARNING_RATE = {"cuda": 3e-5, "cpu": 3e-3}
# The largest difference in a probability from the CPU's. Prediction is in fp32, and validation in half.
FP32_GAP, HALF_GAP = 1e-4, 0.05


class Failed(Exception):
    pass


class _Killed(Exception):
    pass


class Check:
    """Each step returns what it saw, or raises."""

    def __init__(self, model: str, folder: Path, hardware: Hardware) -> None:
        self.folder, self.hardware, self.device = folder, hardware, hardware.device.type
        self.encoder = random_encoder(model, folder, tiny=self.device == "cpu")
        self.tokens, self.labels = random_rows(FOLD_ROWS[self.device])
        self.recipe = Recipe(model, pooling="mean", epochs=3, learning_rate=LEARNING_RATE[self.device])
        self._numbers = count()
        self.whole = self._job(self.recipe)

    def train(self) -> str:
        return self._learnt(self.whole)

    def trunk(self) -> str:
        job = self._job(replace(self.recipe, tuned_layers=1, learning_rate=5 * self.recipe.learning_rate))
        outputs = frozenset([TrunkOutput(self.encoder.split(job.recipe).frozen, pooled=False)])
        rows = np.arange(len(self.labels))
        self._run(ChunkJob(self.folder / "chunk", "trunk", 0, job.encoder, job.tokens, rows, outputs))
        return self._learnt(replace(job, trunk=(self.folder / "chunk",)))

    def resume(self) -> str:
        def kill(share: float) -> None:
            if share > 0.5:
                raise _Killed

        job = self._job(self.recipe)
        with patch.object(Checkpoint, "is_due", return_value=True), suppress(_Killed):
            self._run(job, kill)
        outcome, epochs = self._learnt(job), Sweep(job.sweep).fold_report(0, 0).resumed_epochs
        gap = np.abs(_probabilities(job) - _probabilities(self.whole)).max()
        return _require(
            epochs == 1 and gap < HALF_GAP, f"from epoch {epochs}, {outcome}, {gap:.0e} from an unbroken fold"
        )

    def memory(self) -> str:
        rows = LONG_ROWS[self.device]
        job = self._job(replace(self.recipe, epochs=1, batch_size=rows), rows, MAX_TOKENS)
        caught, recognise = list[bool](), memory.is_out_of_memory

        # A mock would keep each error, and with it the failed attempt's tensors.
        def note(error: BaseException) -> bool:
            caught.append(recognise(error))
            return caught[-1]

        with (
            patch.object(memory, "is_out_of_memory", note),
            _leaving(SPARE_BYTES[self.device], self.hardware.device),
        ):
            self._run(job)
        return _require(caught, f"ran out {len(caught)} times, and finished in smaller batches")

    def agree(self) -> str:
        sweep, network = Sweep(self.whole.sweep), blank_network(self.recipe, TARGETS, self.encoder)
        network.load_state_dict(load_file(sweep.weights_file(0, 0)))
        rows = sweep.validation_rows(0)[:COMPARED_ROWS]
        wanted, full = (
            predict(network, self.tokens, rows, Hardware(on, torch.float32), _ignore, memory.MicroBatcher())
            for on in (torch.device("cpu"), self.hardware.device)
        )
        exact, half = (
            np.abs(each - wanted).max() for each in (full, _probabilities(self.whole)[: len(rows)])
        )
        return _require(
            exact < FP32_GAP and half < HALF_GAP,
            f"{exact:.0e} from the CPU's probabilities in fp32, and {half:.0e} as the fold stored them",
        )

    def speed(self) -> str:
        (tokens, labels), rates = random_rows(TIMED_ROWS[self.device]), {}
        for name in ("ours", "trainer"):
            train = CONTENDERS[name](self.encoder, tokens, labels, self.hardware)
            with redirect_stdout(None):
                train(WARM_ROWS[self.device])()
                rates[name] = len(tokens.ids) / seconds_of(train(len(labels)), self.hardware.device)
        flops = useful_flops(self.encoder, tokens, self.encoder.layers - self.encoder.is_bert)
        share = rates["ours"] / len(tokens.ids) * flops / product_rate(self.hardware)
        peer = "the Trainer" if importlib.util.find_spec("accelerate") else "a plain loop"
        return (
            f"{rates['ours']:,.0f} tokens a second, {rates['ours'] / rates['trainer']:.1f} times {peer}'s "
            f"{rates['trainer']:,.0f}, and {share:.0%} of the matrix rate"
        )

    def _job(self, recipe: Recipe, rows: int | None = None, length: int | None = None) -> TuningJob:
        """The first fold, in a sweep of its own."""
        folder = self.folder / f"sweep-{next(self._numbers)}"
        tokens, labels = random_rows(rows or len(self.labels), length)
        names = tuple(map(str, range(len(labels))))
        corpus = Corpus("check", TARGETS, Rows(names, names, labels[:, None].astype(np.float32)))
        design = Design("", seed=0, folds=FOLDS, validated_folds=1, threshold=None, system=None)
        sweep = Sweep.create(folder, corpus, design, np.arange(len(labels)) % FOLDS, None)
        tokens.save(path := folder / "tokens.npz")
        return TuningJob(
            sweep.fold_folder(0, 0), "layers", 0, folder, 0, 0, recipe, self.encoder.folder, path, None
        )

    def _run(self, job: Any, on_progress: Callable[[float], None] | None = None) -> None:
        run_job(job, self.hardware, on_progress or _ignore)
        torch.cuda.empty_cache()

    def _learnt(self, job: TuningJob) -> str:
        self._run(job)
        sweep = Sweep(job.sweep)
        accuracy = np.mean((_probabilities(job)[:, 0] > 0.5) == self.labels[sweep.validation_rows(0)])
        ran_on = sweep.fold_report(0, 0).hardware
        return _require(accuracy >= LEAST_ACCURACY, f"accuracy {accuracy:.2f} in {ran_on}")


STEPS = (Check.train, Check.trunk, Check.resume, Check.memory, Check.agree, Check.speed)


def _ignore(share: float) -> None:
    pass


def _probabilities(job: TuningJob) -> Matrix:
    return Sweep(job.sweep).probabilities(0, 0)


def _require(holds: object, seen: str) -> str:
    if not holds:
        raise Failed(seen)
    return seen


@contextmanager
def _leaving(spare: int, device: torch.device) -> Iterator[None]:
    """Takes away all but `spare` bytes."""
    if device.type == "cuda":
        torch.cuda.empty_cache()
        ballast = torch.empty(max(0, torch.cuda.mem_get_info()[0] - spare), dtype=torch.uint8, device=device)
        try:
            yield
        finally:
            ballast.untyped_storage().resize_(0)
            torch.cuda.empty_cache()
        return
    mapped = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    soft, hard = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (mapped + spare, hard))
    try:
        # oneDNN never recovers from a kernel that it had no room to build.
        with torch.backends.mkldnn.flags(enabled=False, allow_tf32=None):
            yield
    finally:
        resource.setrlimit(resource.RLIMIT_AS, (soft, hard))


def attention(hardware: Hardware) -> str:
    """A mask for the padding rules out the flash kernel."""
    device, seconds = hardware.device, {}
    shape = (Recipe.batch_size, 12, ATTENDED_TOKENS[device.type], 64)
    states = torch.randn(shape, device=device, dtype=hardware.precision, requires_grad=True)

    def attend(mask: torch.Tensor | None) -> None:
        for _ in range(ATTENTION_CALLS[device.type]):
            scaled_dot_product_attention(states, states, states, mask).sum().backward()

    for name, mask in {"with": states.new_zeros(shape[0], 1, 1, shape[2]), "without": None}.items():
        attend(mask)
        seconds[name] = seconds_of(partial(attend, mask), device) / ATTENTION_CALLS[device.type]
    return "A layer's attention takes " + ", and ".join(
        f"{1000 * each:.2f} ms {name} a mask" for name, each in seconds.items()
    )


def passes(check: Check, step: Callable[[Check], str]) -> bool:
    started, passed = time.monotonic(), False
    try:
        seen, passed = step(check), True
    except Failed as failure:
        seen = str(failure)
    except Exception as error:
        traceback.print_exc()
        seen = repr(error)
    verdict = "ok" if passed else "FAILED"
    print(f"  {step.__name__:7}{verdict:7}{time.monotonic() - started:3.0f} s  {seen}", flush=True)
    return passed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("models", nargs="*", metavar="MODEL", help=f"default: {', '.join(MODELS)}")
    parser.add_argument("--precision", choices=("bfloat16", "float16", "float32"))
    arguments, started = parser.parse_args(), time.monotonic()
    if unknown := set(arguments.models) - set(MODELS):
        parser.error(f"there is no model {min(unknown)}")
    # The Trainer would spread a larger batch over every card that it sees.
    os.environ["CUDA_VISIBLE_DEVICES"] = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
    hardware = Hardware.detect()
    if arguments.precision:
        hardware = replace(hardware, precision=getattr(torch, arguments.precision))
    if hardware.device.type == "cuda":
        dedicate_to_training(torch.get_num_threads())
        print(f"{torch.cuda.get_device_name()}: {product_rate(hardware) / 1e12:.0f} TFLOP/s in {hardware}.")
        for tokens in (16, 64, 256):
            card = measure_card(tokens)
            print(
                f"On texts of {tokens} tokens a fold has the speed of {card.speed:.0f} cores, and fills "
                f"{card.speed / card.full_speed:.0%} of the card. A sweep would run {card.workers} at once."
            )
    else:
        torch.set_num_threads(1)
        print("No GPU was found. These steps run on tiny models, and prove nothing about a card.")
    print(f"torch {torch.__version__}, transformers {importlib.metadata.version('transformers')}")
    print(f"{attention(hardware)}.")
    results = []
    for model in arguments.models or MODELS:
        print(model, flush=True)
        with tempfile.TemporaryDirectory() as folder:
            check = Check(model, Path(folder), hardware)
            results += [passes(check, step) for step in STEPS]
    print(f"{sum(results)} of {len(results)} steps passed, in {time.monotonic() - started:.0f} s.")
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
