"""Choosing a device, running short of its memory, and a system that is not POSIX."""

import errno
import fcntl
import os
import sys
from types import SimpleNamespace

import pandas as pd
import pytest
import torch

from orchestrator import UserError, load_ensemble
from orchestrator.cli.device import keep_to_device
from orchestrator.serving.ensemble import _Models
from tests.commands.conftest import here  # noqa: F401
from tests.test_public_interface import STORED

TEXTS = [f"north{number % 4} word{number}" for number in range(40)]


@pytest.mark.parametrize(
    ("visible", "device", "kept"),
    [(None, "cuda:1", "1"), ("4,7", "CUDA:1", "7"), ("4,7", "cuda", "4"), ("4,7", "cpu", "-1")],
)
def test_a_device_hides_the_others(monkeypatch, visible, device, kept):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(os, "environ", {"CUDA_VISIBLE_DEVICES": visible} if visible else {})
    keep_to_device(device)
    assert os.environ == {"CUDA_VISIBLE_DEVICES": kept}


def test_a_device_that_is_not_there_is_refused(here, monkeypatch):  # noqa: F811
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    line = "predict", STORED / "ensemble", STORED / "new.csv", "-o", "never.csv", "--device", "cuda:99"
    assert "There is no device 'cuda:99' here. Give cpu" in here(*line, expect=2).stderr
    with pytest.raises(UserError, match="no device 'gpu'"):
        load_ensemble(STORED / "ensemble", device="gpu")


@pytest.mark.parametrize("room", [7, 0])
def test_a_lack_of_memory_means_fewer_texts_at_a_time(monkeypatch, room):
    model, answer = load_ensemble(STORED / "ensemble", device="cpu"), _Models.answer
    expected = model.predict(TEXTS)

    def in_little_room(self, texts):
        if len(texts) > room:
            raise torch.OutOfMemoryError
        return answer(self, texts)

    monkeypatch.setattr(_Models, "answer", in_little_room)
    if room:
        pd.testing.assert_frame_equal(model.predict(TEXTS), expected)
    else:
        with pytest.raises(UserError, match="memory of cpu ran out"):
            model.predict(TEXTS)


def test_on_windows_predict_writes_and_sweep_says_what_it_needs(here, monkeypatch, tmp_path):  # noqa: F811
    def as_windows(descriptor):
        if fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY:
            raise OSError(errno.EBADF, "Bad file descriptor")

    def refusing_folders(path, flags, *rest, opener=os.open, **options):
        if flags == os.O_RDWR and os.path.isdir(path):  # noqa: PTH112
            raise PermissionError(errno.EACCES, "Permission denied")
        return opener(path, flags, *rest, **options)

    monkeypatch.setattr(os, "fsync", as_windows)
    monkeypatch.setattr(os, "open", refusing_folders)
    for module in ("orchestrator.storage.files", "orchestrator.sweep"):
        monkeypatch.setattr(f"{module}.sys", SimpleNamespace(**{**vars(sys), "platform": "win32"}))
    here("predict", STORED / "ensemble", STORED / "new.csv", "-o", tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_bytes() == (STORED / "labelled" / "ensemble.csv").read_bytes()
    assert "needs Linux, macOS or WSL" in here("sweep", "demo", expect=2).stderr
