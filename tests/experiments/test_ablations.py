"""Grids, repeats, `compare`, and naming a sweep."""

import csv
import io
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from orchestrator.cli.paper_tables import as_csv, as_latex, as_markdown
from orchestrator.ensembling.ablation import ablation
from orchestrator.errors import UserError
from orchestrator.search.space_files import load_space
from orchestrator.targets import Target
from tests.sweeping import write_space

GRID = {"loss": ["plain", "focal"], "gamma": [1, 3]}


def test_a_grid_has_every_combination_that_applies_in_the_files_order(tmp_path):
    rates = [{"when": {"encoder": "a"}, "values": [0.1, 0.2]}, {"values": 0.3}]
    parameters = GRID | {"encoder": ["a", "b"], "learning_rate": rates}
    space = load_space(write_space(tmp_path, parameters, search="grid"), [])
    found = [(r.encoder, r.settings().get("gamma"), r.learning_rate) for r in space.listed()]
    assert found[:4] == [("a", None, 0.1), ("a", None, 0.2), ("a", 1, 0.1), ("a", 1, 0.2)]
    assert found[6:] == [("b", None, 0.3), ("b", 1, 0.3), ("b", 3, 0.3)]
    assert [r.training_seed for r in replace(space, repeats=3).listed()] == [None] * 9 + [1] * 9 + [2] * 9
    assert {r.encoder for r in load_space(str(tmp_path / "space.yaml"), ["c"]).listed()} == {"c"}


@pytest.mark.parametrize(
    ("parameters", "others", "message"),
    [
        ({"dropout": {"low": 0, "high": 0.5}}, {}, "parameters.dropout: a grid takes no range"),
        ({}, {"fit_budget": True}, "fit_budget: `search: grid`"),
        ({}, {"recipes": [{"epochs": 1}]}, "recipes: `search: grid`"),
        ({"epochs": list(range(1, 99)), "batch_size": list(range(1, 99))}, {}, "over 1,000 combinations"),
    ],
)
def test_a_mistake_in_a_grid_is_named(tmp_path, parameters, others, message):
    with pytest.raises(UserError, match=message):
        load_space(write_space(tmp_path, {"encoder": "a"} | parameters, search="grid", **others), [])


def test_repeats_carry_a_grid_on_and_compare_groups_them(lab):
    flags = "--folds", 2, "--space", lab.space({"learning_rate": [0.01, 1e-9]}, search="grid")
    lab.sweep(*flags)
    assert "one seed" in lab.run("compare").stderr
    assert "Carrying on a sweep with 2" in lab.sweep(*flags, "--repeats", 3, "--trials", 3).stdout
    assert "Only 3 of the 6 trials" in lab.run("compare").stderr
    lab.sweep(*flags, "--repeats", 3)
    trials = lab.json("status")["trials"]
    assert [each["state"] for each in trials] == ["complete"] * 6
    assert len({lab.current().out_of_fold(number, 2).tobytes() for number in (0, 2, 4)}) == 3

    good, poor = lab.json("compare", "tickets")["rows"]
    assert (good["trials"], poor["trials"], poor["label"]) == ([0, 2, 4], [1, 3, 5], "learning_rate 1e-09")
    scores = [trials[number]["score"] for number in poor["trials"]]
    assert (poor["mean"], poor["sd"]) == pytest.approx((np.mean(scores), np.std(scores, ddof=1)))
    assert (
        poor["low"] < poor["difference"] == pytest.approx(poor["mean"] - good["mean"])
        and poor["difference"] < poor["high"]
    )
    assert (good["difference"], good["p"]) == (0, None) and "training_seed" not in good["recipe"]
    backwards = lab.json("compare", "--trials", "3,0")["rows"]
    assert (backwards[1]["trials"], backwards[1]["p"]) == ([0, 2, 4], pytest.approx(poor["p"]))

    table = pd.read_csv(io.StringIO(lab.run("compare", "--format", "csv").stdout))
    assert table["mean"].tolist() == pytest.approx([good["mean"], poor["mean"]])
    assert f"| learning_rate 0.01 | 3 | {good['mean']:.3f} |" in lab.run("compare").stdout
    assert r"learning\_rate 0.01 & $3$" in lab.run("compare", "--format", "latex").stdout
    assert "There is no trial '9'" in lab.refusal("compare", "--trials", "0,9")
    assert "Did you mean 'label'" in lab.refusal("compare", "--target", "labels")
    # Members are chosen, where a listed system's would all vote.
    assert len(lab.json("ensemble")["members"]) < 6


def test_users_words_stay_words(lab):
    lab.sweep("--folds", 2, "--space", lab.space(recipes=[{"epochs": 1}]))
    words, table = "=a|b_ *c* <i> 5% & \\input{x}\n[1]", ablation([lab.current()], None, None, None)
    table = replace(
        table, rows=[replace(table.rows[0], label=words)], targets=[Target("$x^", "binary", ("a", "b"))]
    )
    assert r"| =a\|b\_ \*c\* \<i\> 5% \& \\input{x} \[1\] |" in as_markdown(table)
    assert (
        r"=a\textbar{}b\_ {*}c{*} \textless{}i\textgreater{} 5\% \& \textbackslash{}input\{x\} {[}1{]} &"
        in as_latex(table)
    )
    assert r"\caption{\$x\textasciicircum{} " in as_latex(table)
    assert list(csv.reader(io.StringIO(as_csv(table))))[1][0] == "'" + words.replace("\n", " ")


def test_repeats_never_meet_a_listed_seed(tmp_path):
    space = load_space(write_space(tmp_path, {"encoder": "a", "training_seed": [1, 2, 3]}, search="grid"), [])
    assert len(replace(space, repeats=3).listed()) == 9


def test_repeats_need_listed_recipes(lab):
    assert (
        "--repeats trains listed recipes"
        in lab.sweep("--space", lab.space(), "--repeats", 2, expect=2).stderr
    )


def test_each_command_takes_an_earlier_sweep_by_its_name(lab, tmp_path):
    flags = "--folds", 2, "--space", lab.space(recipes=[{"epochs": 3}])
    lab.sweep(*flags)
    lab.sweep(*flags, "--seed", 5)
    first, second = lab.json("status")["sweeps"]
    assert (first["latest"], second["latest"], second["seed"], first["space"]) == (False, True, 5, "space")
    assert second["command"].endswith("--seed 5") and "torch" in first["versions"]
    named = "--sweep", first["sweep"]
    assert first["sweep"] in lab.run("status").stdout
    assert lab.json("status", *named)["trials"][0]["score"] == first["best"]
    assert lab.json("compare", *named)["rows"][0]["mean"] == pytest.approx(first["best"])

    latest = lab.json("ensemble")["path"]
    assert "has no ensemble yet" in lab.refusal("predict", "tickets", "test.csv", "-o", "out.csv", *named)
    earlier = lab.json("ensemble", *named)["path"]
    assert earlier in lab.run("predict", "tickets", "test.csv", "-o", "out.csv", *named).stderr
    assert latest in lab.run("predict", "tickets", "test.csv", "-o", "out.csv").stderr
    assert "has several sweeps called 'space'" in lab.refusal("status", "--sweep", "space")
    assert "has no sweep called 'zz'" in lab.refusal("ensemble", "--sweep", "zz")
    assert "not paired" in lab.refusal("compare", *named, "--sweep", second["sweep"])
