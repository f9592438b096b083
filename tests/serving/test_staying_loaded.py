import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import torch

from orchestrator.models.stacked import Stacked
from orchestrator.recipe import Recipe
from orchestrator.serving.batching import Batcher
from orchestrator.serving.ensemble import Ensemble
from orchestrator.training.batches import serving_batches
from tests.serving.ensembles import TEXTS, write_ensemble


@pytest.fixture(scope="module")
def shapes(tmp_path_factory, tiny):
    recipes = [
        Recipe(tiny["roberta"], 1, pooling="first", head="hmtl"),
        Recipe(tiny["roberta"], 1, pooling="first", head="hmtl", epochs=9),
        Recipe(tiny["roberta"], 2, pooling="first", head="single"),
        Recipe(tiny["roberta"], 1, pooling="mean", only="pity"),
        Recipe(tiny["roberta"], 0, pooling="last", auxiliary=True),
        Recipe(tiny["deberta"], 1, pooling="mean"),
    ]
    return write_ensemble(tmp_path_factory.mktemp("stacked") / "model", recipes)


@pytest.mark.parametrize("packed", [False, torch.backends.mkldnn.is_available()])
def test_stacked_models_answer_as_they_do_in_turn_and_read_no_file_again(
    shapes, tmp_path, monkeypatch, packed
):
    monkeypatch.setattr("orchestrator.models.packed.ONEDNN_IS_FASTER", packed)
    loaded, stacks = Ensemble(shutil.copytree(shapes, tmp_path / "copy")), []
    shutil.rmtree(tmp_path / "copy")
    probabilities = Stacked.probabilities
    monkeypatch.setattr(
        Stacked, "probabilities", lambda self, batch: stacks.append(self) or probabilities(self, batch)
    )
    [(_, stacked)] = loaded.answers(TEXTS[:12])
    assert len(set(stacks)) == 4
    monkeypatch.setattr("orchestrator.serving.fold_models.RESIDENT_SHARE", 0)
    [(_, in_turn)] = Ensemble(shapes).answers(TEXTS[:12])
    assert len(set(stacks)) == 4 and stacked.keys() == in_turn.keys()
    for model, matrix in in_turn.items():
        np.testing.assert_allclose(stacked[model], matrix, atol=1e-5)


def test_a_texts_answer_does_not_depend_on_its_company(shapes):
    model = Ensemble(shapes)
    with ThreadPoolExecutor(8) as threads:
        alone = pd.concat(
            threads.map(lambda text: model.predict(text, probabilities=True), TEXTS), ignore_index=True
        )
    pd.testing.assert_frame_equal(alone, model.predict(TEXTS, probabilities=True), atol=1e-4)


def test_requests_that_come_during_a_batch_make_up_the_next_and_fail_alone():
    batches, begun, go_on = [], threading.Event(), threading.Event()

    def run(texts, key):
        batches.append((key, sorted(texts)))
        begun.set()
        go_on.wait()
        return pd.DataFrame({"number": list(map(int, texts))})

    batcher = Batcher(run)
    with ThreadPoolExecutor(5) as threads:
        first = threads.submit(batcher, ["0"], "a")
        begun.wait()
        later = [
            threads.submit(batcher, *each)
            for each in ((["1", "2"], "a"), (["3"], "a"), (["4"], "b"), (["x"], "b"))
        ]
        while len(batcher._waiting) < len(later):
            go_on.wait(0.01)
        go_on.set()
    assert [each.result()["number"].tolist() for each in (first, *later[:3])] == [[0], [1, 2], [3], [4]]
    assert isinstance(later[3].exception(), ValueError)
    assert {("a", "123"), ("b", "4x")} <= {(key, "".join(texts)) for key, texts in batches}


def test_a_servers_batches_all_run_in_one_thread():
    batcher = Batcher(lambda texts, _: pd.DataFrame({"thread": [threading.get_ident()] * len(texts)}))
    batcher.keep_to_one_thread()
    with ThreadPoolExecutor(4) as threads:
        answers = [batcher(["a"], 0), *threads.map(batcher, [["a"], ["b"] * 70] * 8, [0] * 16)]
    assert pd.concat(answers)["thread"].nunique() == 1


def test_a_few_texts_of_many_lengths_are_not_padded_to_the_longest():
    assert [rows.tolist() for rows in serving_batches(np.array([10, 200, 12, 190, 11]))] == [
        [1, 3],
        [2, 4, 0],
    ]
