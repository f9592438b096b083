import shutil

import pytest
import torch

from orchestrator.errors import UserError
from orchestrator.execution.runner import run_job
from orchestrator.models.fetching import fetch_encoder
from orchestrator.training.devices import Hardware
from tests.sweeping import LEARNS, plan


def test_offline_a_model_published_as_a_pickle_loads_from_its_cached_conversion(tmp_path, tiny, monkeypatch):
    for module in ("huggingface_hub.constants", "huggingface_hub.utils._cache_manager"):
        monkeypatch.setattr(f"{module}.HF_HUB_CACHE", str(tmp_path / "hub"), raising=False)
    cached = tmp_path / "hub" / "models--owner--model"

    def store(reference, commit, ignore=None):
        shutil.copytree(tiny["bert"], cached / "snapshots" / commit, ignore=ignore)
        (cached / "refs" / reference).parent.mkdir(parents=True, exist_ok=True)
        (cached / "refs" / reference).write_text(commit)

    store("main", "a" * 40, shutil.ignore_patterns("*.safetensors"))
    with pytest.raises(UserError, match="safetensors"):
        fetch_encoder("owner/model", tmp_path / "fetched")
    store("refs/pr/7", "b" * 40)
    assert fetch_encoder("owner/model", tmp_path / "fetched").layers == 3


@pytest.mark.parametrize(("kind", "used"), [("deberta_v1", "cpu float32"), ("deberta", "cpu bfloat16")])
def test_an_encoder_that_overflows_in_half_precision_runs_in_full(tmp_path, tiny, made_up_data, kind, used):
    planner = plan(tmp_path, "pcl_sub1", made_up_data, LEARNS | {"encoder": tiny[kind], "epochs": 1})
    run_job(planner.next().jobs.folds[0], Hardware(torch.device("cpu"), torch.bfloat16), lambda share: None)
    assert planner.sweep.fold_report(0, 0).hardware == used
