"""Naming a metric in a task, and what is said of a mistake."""

import json
import shutil
from pathlib import Path

import pytest

from orchestrator.corpus.load import load_task, read_corpus
from orchestrator.corpus.options import Options, task_with
from orchestrator.corpus.task import task_file_text
from orchestrator.errors import UserError
from orchestrator.metrics import Predictions, evaluate, metric_setting
from orchestrator.storage.sweeps import data_hash
from orchestrator.targets import Targets


@pytest.fixture
def folder(tmp_path):
    shutil.copy(Path(__file__).parents[1] / "voting" / "own_metrics.py", tmp_path / "mine.py")
    rows = (f"text {row},{'fine' if row % 4 else 'abuse'},{'a|b' if row % 3 else 'c'}\n" for row in range(24))
    (tmp_path / "rows.csv").write_text("text,label,tags\n" + "".join(rows))
    return tmp_path


def task_in(folder, keys, target="label"):
    (folder / "task.yaml").write_text(f"train: rows.csv\ntargets:\n  {target}: {{{keys}}}\n")
    return load_task(str(folder / "task.yaml"))


def corpus_in(folder, keys, target="label"):
    return read_corpus(task_in(folder, keys, target), folder)


def test_a_built_in_metric_is_stored_as_it_always_was(folder):
    assert json.dumps(corpus_in(folder, "").targets.to_json()) == (
        '[{"name": "label", "kind": "binary", "labels": ["abuse", "fine"], "metric": "macro_f1", '
        '"parent": null, "when": [], "auxiliary": false}]'
    )


@pytest.mark.parametrize(("flag", "stored"), [("Micro-F1", "micro_f1"), ("label=mine:kappa", "mine:kappa")])
def test_the_flag_takes_both_kinds_of_name(folder, flag, stored):
    task = task_with(str(folder / "rows.csv"), Options(label=["label"], metric=[flag]))
    assert metric_setting(read_corpus(task, folder).targets["label"]) == stored


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ("metric: mine:f_beta", 5 / 9),
        ("metric: mine:f_beta, metric_parameters: {beta: 0.5}", 5 / 6),
        ("metric: mine:cost, metric_parameters: {costs: [[0, 1], [8, 0]]}", -2),
        ("metric: mine:kappa, metric_parameters: {weights: linear}", 0.5),
    ],
)
def test_parameters_reach_the_metric_and_the_rarer_class_is_positive(folder, keys, expected):
    targets = corpus_in(folder, keys).targets
    assert Targets.from_json(json.loads(json.dumps(targets.to_json()))) == targets
    [target] = targets
    assert target.labels == ("fine", "abuse")
    assert evaluate(target, Predictions.of(target, [1, 1, 0, 0], [1, 0, 0, 0])) == pytest.approx(expected)


def test_another_parameter_or_other_code_makes_another_sweep(folder):
    hashes = [data_hash(corpus_in(folder, "metric: mine:f_beta")) for _ in range(2)]
    hashes.append(data_hash(corpus_in(folder, "metric: mine:f_beta, metric_parameters: {beta: 3}")))
    (folder / "mine.py").write_text("def f_beta(p):\n    return p.f1[1]\n")
    hashes.append(data_hash(corpus_in(folder, "metric: mine:f_beta")))
    assert hashes[0] == hashes[1] and len(set(hashes)) == 3


def test_a_copy_of_the_task_file_finds_the_metric_from_elsewhere(folder):
    task = task_in(folder, "metric: mine:cost, metric_parameters: {costs: [[0, 1], [8, 0]]}")
    copy = folder / "elsewhere" / "task.yaml"
    copy.parent.mkdir()
    copy.write_text(task_file_text(task, copy.parent))
    assert read_corpus(load_task(str(copy)), folder).targets == read_corpus(task, folder).targets


def test_loading_a_task_file_runs_no_code(folder):
    (folder / "mine.py").write_text("raise SystemExit")
    task = task_in(folder, "metric: mine:anything")
    assert "metric: mine:anything" in task_file_text(task, folder)


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("import not_installed", "mine:m cannot be imported: ModuleNotFoundError"),
        ("def n(p): ...", "mine has no function or class 'm'"),
        ("def m(y_true, y_pred): ...", "cannot be called with one argument .*y_pred"),
        ("def m(p, *, beta): ...", "cannot be called with one argument .*beta"),
        ("def m(p): return p.f1", "returns a value of type ndarray"),
        ("def m(p): p.f1", "returns a value of type NoneType"),
        ("def m(p): return (p.tp / (p.tp + p.fp)).mean()", "returns nan.*a label is never predicted"),
        ("def m(p): return p.hits", r"AttributeError.*\(mine.py, line 1\)"),
        ("def m(p): return p.fp.sum()", "gives 0 for right predictions and 4 for wrong.*its negative"),
        ("def m(p): return 1", "higher must be better"),
    ],
)
def test_a_mistake_in_a_metric_is_found_at_once(folder, code, message):
    (folder / "mine.py").write_text(code)
    with pytest.raises(UserError, match=message):
        corpus_in(folder, "metric: mine:m")


@pytest.mark.parametrize(
    ("keys", "target", "message"),
    [
        ("metric: acuracy", "label", "Did you mean 'accuracy'"),
        ("metric: mine.py", "label", "name yours as module:object"),
        ("metric: other:m", "label", "Put other.py beside"),
        ("metric: mine:cost, separator: '|'", "tags", "multi-label target has no confusion matrix"),
        ("metric: mine:f_beta, metric_parameters: {betta: 1}", "label", "mean 'beta'"),
        (
            "metric: mine:f_beta, metric_parameters: {beta: high}",
            "label",
            "beta: .*number.* but it is 'high'",
        ),
        ("metric: mcc, metric_parameters: {beta: 1}", "label", "mcc has no keyword-only parameter"),
    ],
)
def test_a_mistake_in_the_task_is_found_at_once(folder, keys, target, message):
    with pytest.raises(UserError, match=message):
        corpus_in(folder, keys, target)
