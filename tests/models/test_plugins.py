"""A loss, a head and a pooling in a user's own file, from the space that names them to a shipped model."""

import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import yaml

from orchestrator import load_ensemble, plugins
from orchestrator.ensembling.choice import choose
from orchestrator.ensembling.saving import save
from orchestrator.errors import UserError
from orchestrator.exporting.writing import write_export
from orchestrator.metrics import Predictions
from orchestrator.models.network import Network
from orchestrator.recipe import Recipe
from orchestrator.search.space_files import load_space
from orchestrator.search.study import Study
from orchestrator.targets import Target, Targets
from orchestrator.tracking.model_loader import _load_pyfunc
from orchestrator.voting.selection import Rule
from tests.sweeping import LEARNS, plan, run_trials, write_space

CODE = """
from __future__ import annotations

import torch
from torch import nn

from beside import SCALE


def scaled(batch: NotImported, *, alpha=3.0, gamma: float = 0.5, kind: NotImported = "soft"):
    terms = nn.functional.binary_cross_entropy_with_logits(batch.logits, batch.labels, reduction="none")
    return SCALE * alpha * terms


class Attention(nn.Module):
    def __init__(self, width, *, temperature: float = 1.0):
        super().__init__()
        self.query, self.temperature = nn.Linear(width, 1), temperature

    def forward(self, states, mask):
        weights = (self.query(states) / self.temperature).masked_fill(~mask[..., None], -torch.inf).softmax(1)
        return torch.cat([(weights * states).sum(1), states[:, 0]], dim=1)


class Narrow(nn.Module):
    def __init__(self, width, outputs, *, hidden: int = 4, dropout=0.0):
        super().__init__()
        self.each = nn.ModuleList(
            nn.Sequential(nn.Linear(width, hidden), nn.Dropout(dropout), nn.Linear(hidden, output.width))
            for output in outputs
        )

    def forward(self, pooled):
        return [layers(vector) for layers, vector in zip(self.each, pooled)]
"""
ALL_THREE = {"loss": "mine:scaled", "head": "mine:Narrow", "pooling": "mine:Attention"}


def write_code(folder, code=CODE, scale=1):
    folder.mkdir(exist_ok=True)
    (folder / "mine.py").write_text(code)
    (folder / "beside.py").write_text(f"SCALE = {scale}\n")
    return folder


@pytest.fixture
def new_process(monkeypatch):
    """Forgets all that was imported or allowed."""

    def forget():
        for name in ("_allowed", "_sources", "_modules"):
            monkeypatch.setattr(plugins, name, {})

    return forget


def drawn(folder, parameters, count=60):
    space = load_space(write_space(folder, {"encoder": "any", **parameters}), [])
    recipes = list(Study(folder / "optuna.db", space, 0).at_random(0, count))
    assert all(space.locate(recipe) is not None for recipe in recipes)
    return [recipe.settings() for recipe in recipes]


def test_each_component_is_searched_on_the_parameters_that_it_declares(tmp_path):
    parameters = {
        "loss": ["plain", "focal", "dice", "mine:scaled"],
        "head": "mine:Narrow",
        "hidden": {"low": 2, "high": 9},
        "alpha": [{"when": {"loss": "mine:scaled"}, "low": 2, "high": 5}, {"values": 0.6}],
        "smooth": {"low": 0.1, "high": 2, "log": True},
        "kind": ["soft", "hard"],
    }
    by_loss = {}
    for settings in drawn(write_code(tmp_path), parameters):
        by_loss.setdefault(plugins.unpinned(settings["loss"]), []).append(settings)
        assert type(settings["hidden"]) is int and 2 <= settings["hidden"] <= 9
    own = {loss: {"alpha", "gamma", "smooth", "kind"} & set(each[0]) for loss, each in by_loss.items()}
    assert own == {
        "plain": set(),
        "focal": {"alpha", "gamma"},
        "dice": {"smooth"},
        "mine:scaled": {"alpha", "gamma", "kind"},
    }
    assert {(each["alpha"], each["gamma"]) for each in by_loss["focal"]} == {(0.6, 2)}
    assert {(each["gamma"], each["kind"]) for each in by_loss["mine:scaled"]} == {
        (0.5, "soft"),
        (0.5, "hard"),
    }
    assert len({each["alpha"] for each in by_loss["mine:scaled"] if 2 <= each["alpha"] <= 5}) > 5


@pytest.fixture(scope="module")
def swept(tmp_path_factory, tiny, made_up_data):
    """A saved ensemble, whose sweep ran with the user's files already gone."""
    folder = write_code(tmp_path_factory.mktemp("plugins"))
    recipes = [{"tuned_layers": 0, "temperature": 0.5, "epochs": 15}, {"hidden": 8}]
    parameters = LEARNS | ALL_THREE | {"encoder": tiny["bert"]}
    planner = plan(folder, "pcl_sub1", made_up_data, parameters, folds=2, recipes=recipes)
    for name in ("mine.py", "beside.py"):
        (folder / name).unlink()
    plugins._modules.clear()
    plugins._sources.clear()
    sweep = run_trials(planner).sweep
    return sweep, save(planner.job_builder.workspace, sweep, choose(sweep, Rule()), "text")


def test_a_saved_ensemble_runs_its_code_only_when_it_is_allowed_to(swept, new_process, tmp_path, monkeypatch):
    sweep, folder = swept[0], shutil.copytree(swept[1], tmp_path / "ensemble")
    assert min(trial.score for trial in sweep.trials()) > 0.7
    new_process()
    for opening in (
        lambda: load_ensemble(folder),
        lambda: _load_pyfunc(tmp_path),
        lambda: write_export(folder, tmp_path, "fp32"),
    ):
        with pytest.raises(UserError, match=r"mine:Attention, mine:Narrow.*--trust-code"):
            opening()
    assert not plugins._modules and "mine" not in sys.modules

    [(rows, answers)] = load_ensemble(folder, trust_code=True).labeller.answers(sweep.train.texts)
    for (trial, fold), matrix in answers.items():
        own = sweep.folds[rows] == fold
        np.testing.assert_allclose(matrix[own], sweep.out_of_fold(trial, 2)[rows][own], atol=5e-3)
    monkeypatch.setenv("ORCHESTRATOR_TRUST_CODE", "1")
    assert len(_load_pyfunc(tmp_path).predict(pd.DataFrame({"text": ["pity"]}))) == 1


def test_its_export_needs_no_code(swept, new_process, tmp_path):
    sweep, folder = swept
    write_export(folder, tmp_path, "fp32", trust_code=True)
    expected = load_ensemble(folder, trust_code=True).predict(sweep.train.texts)
    new_process()
    pd.testing.assert_frame_equal(load_ensemble(tmp_path).predict(sweep.train.texts), expected)


def test_a_copy_that_was_changed_is_not_run(swept, tmp_path):
    folder = shutil.copytree(swept[1], tmp_path / "ensemble")
    [copy] = folder.glob("code/*/beside.py")
    copy.write_text("SCALE = 2\n")
    with pytest.raises(UserError, match=copy.parent.name):
        load_ensemble(folder, trust_code=True)


def test_an_edit_makes_a_new_recipe_and_a_loss_needs_no_trust(tmp_path, tiny, made_up_data, new_process):
    parameters = LEARNS | {"encoder": tiny["bert"], "loss": "mine:scaled", "epochs": 3}
    for scale in (1, 1, 2):
        write_code(tmp_path, scale=scale)
        planner = run_trials(plan(tmp_path, "pcl_sub1", made_up_data, parameters, folds=2))
    sweep = planner.sweep
    first, second = (sweep.fold_report(trial.number, 0).curve[0][1] for trial in sweep.trials())
    assert second == pytest.approx(2 * first)
    folder = save(planner.job_builder.workspace, sweep, choose(sweep, Rule(), with_tfidf=False), "text")
    new_process()
    assert len(load_ensemble(folder).predict(["pity"])) == 1 and not (folder / "code").exists()


@pytest.mark.parametrize(
    ("parameters", "code", "words"),
    [
        ({"loss": "absent:f"}, "", r"parameters.loss: absent:f cannot be imported.*Put absent.py beside"),
        ({"loss": "sub/mine.py:f"}, "", "is not module:object"),
        ({"loss": "mine.py:f"}, "", "write mine:f"),
        ({"loss": "mine:g"}, "def f(batch): ...", "no function or class 'g'. Choose from: f"),
        ({"loss": "mine:f"}, "x = 1\nimport nowhere", r"No module named 'nowhere' \(mine.py, line 2\)\.$"),
        ({"loss": "mine:f", "gamma": 2}, "def f(batch, **all): ...", r"unknown key 'gamma'.*after a `\*`"),
        ({"loss": ["focal", "mine:f"], "gamma": 2}, "def f(batch, gamma=1): ...", "would never get `gamma`"),
        ({"loss": "mine:f"}, "def f(batch):\n    import beside", "line 2: move this import to the top"),
        ({"loss": "mine:f"}, "open(__file__.replace('mine', 'beside')).close()", "Only code is copied"),
        ({"loss": "mine:f", "w": 1}, "import torch\ndef f(b, *, w: torch.Tensor = None): ...", "Annotate it"),
        ({"loss": "mine:f", "power": "x"}, "def f(batch, *, power=1.0): ...", "valid number"),
        ({"loss": "mine:f"}, "def f(batch, *, epochs=1): ...", "name of a recipe's field"),
        ({"loss": "mine:f"}, "def f(batch, *, power): ...", "missing 1 required keyword-only argument"),
        ({"loss": "mine:f"}, "def f(batch):\n    return batch.logit", r"AttributeError.*\(mine.py, line 2\)"),
        ({"loss": "mine:f"}, "def f(batch): return batch.logits.T", r"the loss gave the shape \(1, 6\)"),
        ({"loss": "mine:f"}, "def f(logits, labels): ...", r"write a loss as `def loss\(batch"),
        ({"loss": "mine:f"}, "def f(batch): batch.log_p", "must return a tensor, and this gave a NoneType"),
        ({"loss": "mine:f"}, "def f(b): return -b.labels * b.logits.log_softmax(-1)", "zero.*one column"),
        ({"loss": "mine:f"}, "def f(b): return b.labels * b.log_p", "lower for wrong answers"),
        ({"head": "mine:Narrow"}, CODE.replace("nn.ModuleList", "list"), "not in its state_dict"),
        ({"loss": "mine:f"}, "def f(batch): return batch.log_p.log()", "not finite"),
        ({"pooling": "mine:f"}, "def f(states, mask): return states", "a vector for each row"),
        ({"pooling": "mine:f"}, "def f(states, mask): return states.mean(1)", "change with its padding"),
        ({"pooling": "mine:f", "loss": "focal"}, "def f(states, mask, *, gamma=1): ...", "`gamma` too"),
    ],
)
def test_a_mistake_is_named_before_any_encoder_is_fetched(tmp_path, made_up_data, parameters, code, words):
    with pytest.raises(UserError, match=words):
        plan(write_code(tmp_path, code), "pcl_sub1", made_up_data, {"encoder": "absent/model", **parameters})
    assert "mine" not in sys.modules and "beside" not in sys.modules


def test_a_loss_may_be_a_class(tmp_path):
    code = """
import torch

class Scaled(torch.nn.Module):
    def __init__(self, *, scale=1.0):
        super().__init__()
        self.register_buffer("scale", torch.tensor(scale))

    def forward(self, batch):
        return self.scale * (batch.logits - batch.labels) ** 2
"""
    [settings] = drawn(write_code(tmp_path, code), {"loss": "mine:Scaled", "scale": 3}, count=1)
    recipe, labels = Recipe.of(**settings), torch.ones(2, 1)
    network = Network(recipe, Targets((Target("a", "binary", ("no", "yes")),)), torch.nn.Identity(), 4)
    [loss] = network.losses(recipe, labels, torch.device("cpu"))
    assert loss(3 * labels, labels) == 12


def test_an_installed_object_is_not_copied_and_a_file_hides_no_library(tmp_path):
    assert plugins.pin("torch.nn.functional:relu", {}, tmp_path) == "torch.nn.functional:relu"
    (tmp_path / "statistics.py").write_text("def own(): return 1\n")
    library = __import__("statistics")
    assert plugins.find(plugins.pin("statistics:own", {}, tmp_path), {})() == 1
    assert sys.modules["statistics"] is library


def test_the_manuals_examples_work(tmp_path, tiny, made_up_data):
    manual = (Path(__file__).parents[2] / "docs" / "extending.md").read_text(encoding="utf-8")
    write_code(tmp_path, "\n\n".join(re.findall(r"```python\n(.*?)```", manual, re.S)))
    parameters = yaml.safe_load(re.search(r"```yaml\n(.*?)```", manual, re.S)[1])["parameters"]
    own = {"pooling": "mine:AttentionPooling", "head": "mine:LinearHead", "loss": "mine:poly"}
    [trial] = run_trials(
        plan(
            tmp_path,
            "olid",
            made_up_data,
            parameters | own | {"encoder": tiny["bert"], "epochs": 3},
            1,
            folds=2,
        )
    ).sweep.trials()
    assert trial.state == "complete" and set(dict(trial.recipe.arguments)) == {"epsilon", "temperature"}
    target = Target("a", "binary", ("no", "yes"))
    predictions = Predictions.of(target, [0, 0, 0, 0, 1, 1], [0, 0, 0, 1, 1, 0])
    scores = [
        plugins.find(plugins.pin(f"mine:{name}", {}, tmp_path), {}) for name in ("balanced_accuracy", "cost")
    ]
    assert [score(predictions) for score in scores] == [(3 / 4 + 1 / 2) / 2, -(5 + 1) / 6]
