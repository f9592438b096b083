import json
import re
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import pandas as pd
import pytest
import torch
from tokenizers import Tokenizer

from orchestrator import UserError
from orchestrator.exporting.destination import staged
from orchestrator.exporting.encoder_members import _traced
from orchestrator.exporting.ensemble import ExportedEnsemble, open_session
from orchestrator.exporting.graph import Graph, Int8
from orchestrator.exporting.writing import write_export
from orchestrator.recipe import Features, LinearRecipe, NgramRecipe, Recipe
from orchestrator.rows import pair_texts
from orchestrator.serving.ensemble import Ensemble
from tests.serving.ensembles import PAIRS, TEXTS, write_ensemble
from tests.tiny_encoders import write_encoder

MANUAL = Path(__file__).parents[2] / "docs" / "serving.md"


def exported(ensemble, folder, precision="fp32"):
    with staged(folder) as temporary:
        write_export(ensemble, temporary, precision)
    return folder


@pytest.fixture(scope="module")
def every_shape(tmp_path_factory, tiny):
    """A saved ensemble and its export."""
    roberta, folder = tiny["roberta"], tmp_path_factory.mktemp("shapes")
    recipes = [
        Recipe(roberta, 0, trunk_share=0.34, pooling="mean", auxiliary=True),
        Recipe(roberta, 1, trunk_share=0.34, pooling="first", head="hmtl"),
        Recipe(roberta, 1, pooling="mean", head="single"),
        Recipe(roberta, 0, trunk_share=0.34, pooling="mean", max_tokens=8, only="pity"),
        Recipe(roberta, "all", pooling="mean"),
        Recipe(roberta, 0, pooling="last", max_tokens=12, truncation="head_and_tail", prefix="report "),
        Recipe(tiny["deberta"], 1, pooling="mean"),
        Recipe(tiny["deberta"], 0, trunk_share=0.34, pooling="mean"),
        Recipe(tiny["deberta"], "all", pooling="mean"),
    ]
    return write_ensemble(folder / "saved", recipes), exported(folder / "saved", folder / "export")


@pytest.fixture(scope="module")
def mixed_export(mixed, tmp_path_factory):
    return exported(mixed, tmp_path_factory.mktemp("export"))


def assert_same_answers(ensemble, export):
    original, copy = Ensemble(ensemble), ExportedEnsemble(export)
    expected = original.predict(TEXTS)
    assert set(expected["rude"]) == {"0", "1"} and expected["aim"].nunique() == 3
    pd.testing.assert_frame_equal(copy.predict(TEXTS), expected)
    both = (each.probabilities(TEXTS) for each in (copy, original))
    np.testing.assert_allclose(*both, atol=1e-4)
    few = pd.Series(TEXTS[:5], index=list("abcde"))
    pd.testing.assert_frame_equal(copy.predict(few, ungated=True), original.predict(few, ungated=True))
    for texts in ([], [""]):
        pd.testing.assert_frame_equal(copy.predict(texts), original.predict(texts))


def test_every_shape_of_encoder_member_votes_as_it_did(every_shape):
    assert_same_answers(*every_shape)


def test_tfidf_members_vote_as_they_did_alone_and_beside_an_encoder(
    tfidf_only, mixed, mixed_export, tmp_path
):
    assert_same_answers(mixed, mixed_export)
    assert_same_answers(tfidf_only, exported(tfidf_only, tmp_path))
    assert ExportedEnsemble(tmp_path).manifest.text_columns == ("title", "body")


def test_the_graph_is_standard_onnx_and_runs_each_trunk_layer_once(every_shape):
    path = every_shape[1] / "model.onnx"
    onnx.checker.check_model(path, full_check=True)
    graph = onnx.load(path, load_external_data=False).graph
    assert {node.domain for node in graph.node} == {""}
    # A layer has one GELU. Trunk layers under three windows and of the other family, and each fold's own.
    assert Counter(node.op_type for node in graph.node)["Erf"] == 2 + 1 + 3 + 2 + 2 * (1 + 3 + 3 + 1 + 3)
    # Under three windows a trunk's word table is still stored once, beside those of four whole models.
    words = json.loads((every_shape[0] / "encoders/0/config.json").read_text())["vocab_size"]
    assert sum(list(each.dims) == [words, 32] for each in graph.initializer) == 2 + 4


def test_int8_is_smaller_mostly_agrees_and_ignores_a_texts_neighbours(mixed, mixed_export, tmp_path):
    small = ExportedEnsemble(exported(mixed, tmp_path, "int8"))
    sizes = [(folder / "model.onnx.data").stat().st_size for folder in (tmp_path, mixed_export)]
    assert sizes[0] < 0.6 * sizes[1]
    frame = small.predict(TEXTS)
    assert (frame["rude"] == Ensemble(mixed).predict(TEXTS)["rude"]).mean() > 0.9
    pd.testing.assert_frame_equal(pd.concat(map(small.predict, TEXTS[:30]), ignore_index=True), frame[:30])


def int8_product(folder, values, weight):
    with (folder / "weights").open("wb") as file:
        graph = Graph(file)
        name = graph.input("values", onnx.TensorProto.FLOAT, values.shape)
        graph.output("product", Int8(graph).product(name, weight), [len(values), weight.shape[1]])
    graph.save(folder / "graph.onnx")
    return open_session(folder / "graph.onnx").run(None, {"values": values})[0]


def test_an_int8_product_neither_overflows_nor_loses_small_rows_and_columns(tmp_path):
    # Every factor is at the top of its range, where sums of two products overflow without VNNI.
    weight = np.ones((64, 1), np.float32) * np.geomspace(1e-3, 1e3, 32, dtype=np.float32)
    values = np.ones(64, np.float32) * np.array([[1e3], [1e-3], [0], [-1]], np.float32)
    np.testing.assert_allclose(int8_product(tmp_path, values, weight), values @ weight, rtol=1e-5)


def test_an_int8_product_survives_a_huge_activation_and_a_dead_one(tmp_path):
    values, weight = np.random.default_rng(0).standard_normal((2, 64, 64), dtype=np.float32)
    values[:, 0] *= 300
    weight[0], weight[1] = weight[0] / 300, 0
    exact = values @ weight
    assert np.linalg.norm(int8_product(tmp_path, values, weight) - exact) < 0.1 * np.linalg.norm(exact)


def test_an_export_runs_without_torch_and_without_telemetry(mixed, mixed_export, tmp_path):
    script = (
        "import sys; from orchestrator import load_ensemble;"
        "print(load_ensemble(sys.argv[1]).predict(['123'])['rude'][0]);"
        "print(sorted({'torch', 'transformers', 'onnx'} & set(sys.modules)))"
    )
    command = [sys.executable, "-c", script, mixed_export]
    done = subprocess.run(command, capture_output=True, text=True, check=True, env={"HOME": str(tmp_path)})
    assert done.stdout.split() == [Ensemble(mixed).predict(["123"])["rude"][0], "[]"]
    # With telemetry on, onnxruntime stores a device id there.
    assert not list(tmp_path.iterdir())


def test_the_manuals_example_gives_the_graphs_gated_labels(every_shape, monkeypatch):
    [example] = [
        code for code in re.findall(r"```python\n(.*?)```", MANUAL.read_text(), re.S) if "feed" in code
    ]
    monkeypatch.chdir(every_shape[1].parent)
    names = {}
    exec(example.replace('"exported"', '"export"'), names)
    for (_, row), chosen in zip(
        Ensemble(every_shape[0]).predict(names["texts"]).iterrows(), names["labels"], strict=True
    ):
        expected = [("rude", "1"), ("aim", row["aim"])] if row["rude"] == "1" else []
        assert chosen == expected + [("ways", label) for label in ("pity", "1.0") if row[label]]


def test_a_damaged_export_is_named(mixed_export, tmp_path):
    copy = shutil.copytree(mixed_export, tmp_path / "copy")
    (copy / "model.onnx.data").write_bytes(b"short")
    with pytest.raises(UserError, match="cannot open"):
        ExportedEnsemble(copy)
    (copy / "tfidf.safetensors").unlink()
    with pytest.raises(UserError, match=r"tfidf\.safetensors is missing"):
        ExportedEnsemble(copy)
    (copy / "export.json").write_text('{"format": 5}')
    with pytest.raises(UserError, match=r"format 5.*Upgrade"):
        ExportedEnsemble(copy)


def test_the_graph_itself_keeps_the_head_and_tail_of_a_long_text(tmp_path, tiny):
    recipe = Recipe(tiny["bert"], 1, pooling="mean", max_tokens=11, truncation="head_and_tail")
    saved = write_ensemble(tmp_path / "saved", [recipe])
    export = exported(saved, tmp_path / "export")
    [described] = json.loads((export / "export.json").read_text())["token_inputs"]
    texts = TEXTS[8:]
    tokenizer = Tokenizer.from_file(str(export / described["tokenizer"]))
    rows = tokenizer.encode_batch([text[: described["max_characters"]] for text in texts])
    feed = {
        described["ids"]: [row.ids for row in rows],
        described["mask"]: [row.attention_mask for row in rows],
    }
    [shares] = open_session(export / "model.onnx").run(["shares"], {k: np.array(v) for k, v in feed.items()})
    np.testing.assert_array_equal(shares, Ensemble(saved).vote(texts).shares)
    too_long = sum(len(text.split()) > 9 for text in texts)
    for model in (Ensemble(saved), ExportedEnsemble(export)):
        assert list(model.count_cut(texts).values()) == [too_long] and 0 < too_long < len(texts)


def test_pairs_are_read_alike_by_the_ensemble_and_its_export(tmp_path, tiny):
    settings = {"pooling": "mean", "max_tokens": 20, "truncation": "head_and_tail"}
    recipes = [Recipe(tiny["bert"], 1, **settings), Recipe(tiny["bert"], "all", **settings)]
    saved = write_ensemble(
        tmp_path / "saved", [*recipes, Recipe(tiny["deberta"], 1)], ("a", "b"), paired=True
    )
    original, export = Ensemble(saved), ExportedEnsemble(exported(saved, tmp_path / "export"))
    expected = original.predict(PAIRS)
    assert expected["aim"].nunique() == 3
    frame = pd.DataFrame(PAIRS, columns=["a", "b"])[["b", "a"]]
    pd.testing.assert_frame_equal(export.predict(frame), expected)
    pd.testing.assert_frame_equal(original.predict([pair_texts(PAIRS[0])]), expected[:1])
    [example] = [
        code for code in re.findall(r"```python\n(.*?)```", MANUAL.read_text(), re.S) if "cells" in code
    ]
    folder = tmp_path / "export"
    names = {"np": np, "folder": folder, "described": json.loads((folder / "export.json").read_text())}
    exec(example, names)
    [shares] = open_session(folder / "model.onnx").run(["shares"], names["inputs"])
    np.testing.assert_array_equal(shares, original.vote(names["texts"]).shares)
    with pytest.raises(UserError, match="Item 0 has 1 text, and the model reads a, b"):
        original.predict(["one text,\nin two lines"])


@pytest.mark.parametrize("paired", [False, True], ids=["texts", "pairs"])
def test_linear_members_and_members_of_several_votes_vote_as_they_did(tmp_path, tiny, paired):
    # It has a final norm, through which every depth is read.
    generic = write_encoder(tmp_path / "modernbert", "modernbert")
    features = Features(tiny["bert"], (1, 3), max_tokens=20), Features(generic, (1, 2), max_tokens=20)
    recipes = [
        LinearRecipe(features, tfidf=True),
        LinearRecipe(features[1:]),
        Recipe(tiny["bert"], 1, pooling="mean", max_tokens=20, truncation="head_and_tail"),
        NgramRecipe(1, False),
    ]
    columns, texts = (("a", "b"), PAIRS) if paired else (("text",), TEXTS)
    votes = {1: (2,) * 7, 2: (1, 3, 1, 1, 1, 2, 2)}
    saved = write_ensemble(tmp_path / "saved", recipes, columns, paired, votes)
    original, export = Ensemble(saved), ExportedEnsemble(exported(saved, tmp_path / "export"))
    assert [each.member.votes for each in original.manifest.linear_members] == list(votes.values())
    expected = original.predict(texts)
    assert set(expected["rude"]) == {"0", "1"} and expected["aim"].nunique() == 3
    pd.testing.assert_frame_equal(export.predict(texts), expected)
    # The network and the head on its encoder share their tokens.
    assert len(export.manifest.token_inputs) == 2


def test_a_head_that_branches_on_values_is_refused_and_not_frozen_at_one_branch():
    class Branching(torch.nn.Module):
        def forward(self, batch):
            return batch.inputs[:, 0] if batch.inputs.sum() > 0 else batch.inputs[:, 1]

    with pytest.raises(UserError, match=r"'tiny' or its head cannot be written as ONNX: .*data-dependent"):
        _traced(Branching(), SimpleNamespace(name="tiny", width=4), depth=1, paired=False)
