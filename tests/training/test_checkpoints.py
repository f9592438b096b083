import errno
import resource
from functools import partial
from itertools import count

import pytest
import torch

from orchestrator.execution.runner import run_job
from orchestrator.storage.sweeps import Sweep
from orchestrator.storage.tensor_files import as_arrays, write_arrays
from orchestrator.training import checkpoints
from orchestrator.training.checkpoints import Checkpoint
from orchestrator.training.devices import Hardware
from tests.sweeping import FP32
from tests.training.folds import assert_identical, trained

FP16 = Hardware(torch.device("cpu"), torch.float16)


class KilledError(Exception):
    pass


@pytest.fixture
def long_epochs(monkeypatch):
    monkeypatch.setattr(Checkpoint, "is_due", lambda self, size: True)


@pytest.fixture
def clock(monkeypatch):
    """A list whose one item is the time."""
    now = [0.0]
    monkeypatch.setattr(checkpoints, "monotonic", lambda: now[0])
    return now


def kill(job, reports, hardware=FP32, each=lambda: None):
    """Stops the job at that progress callback, and returns its checkpoint file."""
    calls = count(1)

    def on_progress(fraction):
        each()
        if next(calls) == reports:
            raise KilledError

    with pytest.raises(KilledError):
        run_job(job, hardware, on_progress)
    return Sweep(job.sweep).checkpoint_file(job.trial, job.fold)


@pytest.mark.parametrize(
    ("fields", "hardware"),
    [
        ({"tuned_layers": 0}, FP32),
        ({"tuned_layers": 1, "sampler": "weighted", "pooling": "first"}, FP32),
        ({"tuned_layers": "all"}, FP32),
        ({"tuned_layers": 0, "batch_size": 1, "rows_per_epoch": 2}, FP16),
    ],
)
def test_a_fold_killed_twice_ends_as_one_never_stopped(new_fold, long_epochs, monkeypatch, fields, hardware):
    # So large that the first steps in fp16 overflow, and the scaler has something to remember.
    monkeypatch.setattr(torch.amp, "GradScaler", partial(torch.amp.GradScaler, init_scale=2.0**19))
    whole, job = trained(new_fold(**fields), hardware), new_fold(**fields)
    kill(job, 4, hardware)
    path = kill(job, 3, hardware)
    resumed = trained(job, hardware)
    assert_identical(resumed, whole)
    assert (whole.report.resumed_epochs, resumed.report.resumed_epochs) == (0, 2)
    assert resumed.shares == whole.shares[4:] and resumed.report.hardware == str(hardware)
    assert list(path.parent.iterdir()) == [job.output]


def test_a_fold_with_a_head_start_resumes_as_one_never_stopped(new_fold, long_epochs):
    fields = {"tuned_layers": 2, "pooling": "first", "head_start": 64}
    job = new_fold(**fields)
    kill(job, 6)
    resumed = trained(job)
    assert resumed.report.resumed_epochs
    assert_identical(resumed, trained(new_fold(**fields)))


def test_a_kill_during_the_prediction_costs_no_training(new_fold, long_epochs):
    job = new_fold(tuned_layers=0)
    kill(job, 7)
    resumed = trained(job)
    assert resumed.report.resumed_epochs == 3 and resumed.shares == [1.0]
    assert_identical(resumed, trained(new_fold(tuned_layers=0)))


def test_a_short_fold_writes_nothing(new_fold, clock):
    assert not kill(new_fold(tuned_layers=0), 7).exists()


def test_seconds_are_those_of_the_work_that_was_kept(new_fold, clock):
    job = new_fold(tuned_layers=0)
    kill(job, 6, each=lambda: clock.append(clock.pop() + 6))
    report = trained(job).report
    # The first epoch ended at 12 s, too soon to write, and the second at 24 s.
    assert (report.resumed_epochs, report.seconds) == (2, 24)


def test_slow_writes_are_spaced_out(tmp_path, clock, monkeypatch):
    monkeypatch.setattr(
        checkpoints, "write_arrays", lambda path, *_: (path.touch(), clock.append(clock.pop() + 10))
    )
    saved = Checkpoint(tmp_path / "checkpoint", "")
    clock[0] = 20
    assert saved.is_due(10**6) and not saved.is_due(10**9)
    saved.save(1, {}, {})
    clock[0] += 199
    assert not saved.is_due(10**6)
    clock[0] += 2
    assert saved.is_due(10**6)


@pytest.mark.parametrize(
    "damage",
    [
        lambda stored: b"",
        lambda stored: stored[:-100],
        lambda stored: stored[:-5000] + bytes(5000),
        lambda stored: stored.replace(b'epochs\\": 1', b'epochs\\": 2'),
    ],
)
def test_a_damaged_file_means_starting_again(new_fold, long_epochs, damage):
    job = new_fold(tuned_layers=0)
    path = kill(job, 3)
    path.write_bytes(damage(path.read_bytes()))
    again = trained(job)
    assert again.report.resumed_epochs == 0
    assert_identical(again, trained(new_fold(tuned_layers=0)))


def test_the_file_of_another_recipe_is_not_resumed(new_fold, long_epochs):
    job = new_fold(tuned_layers=0)
    kill(new_fold(tuned_layers=0, learning_rate=0.1), 3).replace(kill(job, 3))
    assert trained(job).report.resumed_epochs == 0


def test_other_shapes_are_not_restored(tmp_path):
    saved = Checkpoint(tmp_path / "checkpoint", "")
    saved.save(1, {"first": torch.ones(2), "second": torch.ones(2)}, {})
    tensors = {"first": torch.zeros(2), "second": torch.zeros(3)}
    assert saved.restore(tensors) is None and not tensors["first"].any()


@pytest.mark.parametrize(("first", "second"), [(FP32, FP16), (FP16, FP32)])
def test_a_worker_with_another_precision_carries_on(new_fold, long_epochs, first, second):
    job = new_fold(tuned_layers=0)
    kill(job, 3, first)
    assert trained(job, second).report.resumed_epochs == 1


def test_with_no_room_for_a_checkpoint_the_fold_still_ends(new_fold, long_epochs, tmp_path):
    whole, job = new_fold(), new_fold()
    expected, limits = trained(whole), resource.getrlimit(resource.RLIMIT_FSIZE)
    room = 2 * Sweep(whole.sweep).weights_file(whole.trial, 0).stat().st_size
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
    try:
        left = list(kill(job, 3).parent.iterdir())
        found = trained(job)
        with pytest.raises(OSError) as caught:
            write_arrays(tmp_path / "large", as_arrays({"zeros": torch.zeros(room)}))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not left and caught.value.errno == errno.EFBIG
    assert_identical(found, expected)


def test_a_checkpoint_gives_its_room_to_the_finished_fold(new_fold, long_epochs, monkeypatch):
    job = new_fold(tuned_layers=0)
    path = kill(job, 3)

    def write(*arguments, **options):
        if path.exists():
            raise OSError(errno.ENOSPC, "No space left on device")
        write_arrays(*arguments, **options)

    monkeypatch.setattr("orchestrator.execution.runner.write_arrays", write)
    assert trained(job).report.resumed_epochs == 1
